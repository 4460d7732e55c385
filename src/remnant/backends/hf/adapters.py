"""Loading a PEFT adapter onto its base, and refusing one that loads only in part."""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from remnant.backends.files import Files
from remnant.errors import InputError
from remnant.wording import counted

_WHOLE_MATRIX = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
"""What PEFT calls an embedding's matrix, depending on how the layer is wrapped."""


def saved_vocabulary(adapter: Files, skeleton: Any) -> int | None:
    """The vocabulary size of the adapter's own embeddings, if it has any. Added tokens make it exceed the base's."""
    embeddings = _embeddings(skeleton)
    endings: tuple[str, ...] = ()
    for name, layer in skeleton.named_modules():
        if layer in embeddings:
            endings += tuple(f".{name}.{matrix}" for matrix in _WHOLE_MATRIX)
    tensors = load_state_dict(adapter.weights[0], map_location="meta")
    sizes = [len(tensor) for key, tensor in tensors.items() if key.endswith(endings)]
    return max(sizes, default=None)


@torch.no_grad()
def with_adapter(base: Any, adapter: Files, name: str, vocabulary: int | None) -> Any:
    """The base with the adapter applied but not merged: in half precision, merging rounds small updates away."""
    ids = torch.arange(1, 9, device=base.device)[None]
    logits_before = base(input_ids=ids).logits[:, -1]
    base_vocabulary = len(base.get_input_embeddings().weight)
    if vocabulary not in (None, base_vocabulary):
        base.resize_token_embeddings(vocabulary, mean_resizing=False)
        for layer in _embeddings(base):
            layer.weight[base_vocabulary:] = torch.nan  # so that a row which the adapter does not fill shows

    module = _loaded_whole(base, adapter, name)
    logits = module(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[:, -1]
    if vocabulary and vocabulary > base_vocabulary and _has_unfilled_rows(module, logits, base_vocabulary, vocabulary):
        raise InputError(
            f"the adapter {name} has {vocabulary} tokens and its base {base_vocabulary}, but it does not hold both "
            "embeddings of the new ones. Save it with the input and output embeddings in modules_to_save."
        )
    if torch.equal(logits_before, logits):
        raise InputError(
            f"the adapter {name} does not change its base model's output. Check that it was trained, and that "
            "base_model_name_or_path in adapter_config.json is right."
        )
    return module


def _embeddings(module: Any) -> tuple[Any, Any]:
    return module.get_input_embeddings(), module.get_output_embeddings()


def _loaded_whole(base: Any, adapter: Files, name: str) -> Any:
    from peft import PeftModel

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PEFT only warns of what is refused below
        module = PeftModel.from_pretrained(base, adapter.folder).eval()
        # `from_pretrained` does not tell which weights it loaded, and loading them again does.
        report = module.load_adapter(adapter.folder, module.active_adapter, torch_device="cpu")
    advice = "Check that adapter_config.json and base_model_name_or_path in it are right, or save the adapter again."
    if absent := report.missing_keys:
        raise InputError(f"the adapter {name} lacks {len(absent)} of its weights, such as {min(absent)}. {advice}")
    if unused := report.unexpected_keys:
        weights = counted(len(unused), "weight")
        raise InputError(f"the adapter {name} has {weights} with no place in its base, such as {min(unused)}. {advice}")
    return module


def _has_unfilled_rows(module: Any, logits: Tensor, first: int, end: int) -> bool:
    """Whether the input or the output embedding of any token from `first` to `end` is still NaN."""
    inputs = module.get_input_embeddings()(torch.arange(first, end, device=module.device))
    return bool(inputs.isnan().any() or logits[:, first:].isnan().any())
