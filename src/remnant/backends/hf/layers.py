"""Finding the parts of a transformer, whatever its architecture calls them."""

import re
from typing import Any

from torch import Tensor, nn

from remnant.errors import InputError

_DOWN_PROJECTION = re.compile(r"(mlp\.(down_proj|c_proj|dense_4h_to_h|fc_out)|(mlp\.)?fc2|feed_forward\.w2)")
_OTHER_SENSES = re.compile(r"(^|[._])(vision|visual|audio|multi_modal)[._]")


def blocks(module: Any) -> nn.ModuleList:
    """The decoder blocks, first to last."""
    depth = module.config.get_text_config().num_hidden_layers
    for part in module.get_decoder().modules():
        if isinstance(part, nn.ModuleList) and len(part) == depth:
            return part
    raise InputError(
        f"cannot find the decoder blocks of this {module.config.model_type} model. Choose another method or policy."
    )


def down_projections(block: nn.Module) -> list[nn.Module]:
    """The MLP's layer that writes back to the residual stream."""
    return [part for name, part in block.named_modules() if _DOWN_PROJECTION.fullmatch(name)]


def stacked_experts(module: nn.Module) -> list[str]:
    """The names of the parameters that each hold one matrix for every expert of a mixture."""
    return [name for name, parameter in module.named_parameters() if parameter.ndim == 3 and "expert" in name]


def freeze_other_senses(module: nn.Module) -> None:
    """Text never reaches a model's image or sound encoder, and DDP would wait for its gradients."""
    for name, parameter in module.named_parameters():
        if _OTHER_SENSES.search(name):
            parameter.requires_grad_(False)


def states_of(output: Any) -> Tensor:
    """A block's hidden states: some blocks return them alone, and some first in a tuple."""
    states: Tensor = output[0] if isinstance(output, tuple) else output
    return states


def with_states(output: Any, states: Tensor) -> Any:
    """A block's output with other hidden states, in the form that the block returned."""
    return (states, *output[1:]) if isinstance(output, tuple) else states
