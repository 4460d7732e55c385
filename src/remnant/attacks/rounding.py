"""Weights as bitsandbytes stores them in 4 or 8 bits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from remnant.backends.hf.hub_kernels import no_hub_kernels
from remnant.backends.hf.layers import stacked_experts
from remnant.errors import InputError, first_line

BLOCK = 64  # weights that share a scale in 4 bits


def linear_layers(module: Any) -> list[Any]:
    """Those that Transformers quantizes on loading: all but the output head."""
    head = module.get_output_embeddings()
    return [part for part in module.modules() if isinstance(part, nn.Linear | Conv1D) and part is not head]


def library() -> Any:
    try:
        with no_hub_kernels():
            from bitsandbytes import functional
    except Exception as error:  # it loads native code, which can fail in many ways
        raise InputError(
            f"quantization needs bitsandbytes, which did not load: {first_line(error)}. "
            "Run `pip install bitsandbytes`, or use --policy quick."
        ) from None
    return functional


@torch.no_grad()
@no_hub_kernels()
def _rounded(weight: Tensor, kind: str) -> Tensor:
    """`weight`, as (outputs, inputs), after a round trip through `nf4`, `fp4` or `int8`."""
    bnb = library()
    if kind == "int8":
        codes, scales, _ = bnb.int8_vectorwise_quant(weight.to(torch.float16).contiguous())
        restored: Tensor = bnb.int8_vectorwise_dequant(codes, scales)
    else:
        codes, state = bnb.quantize_4bit(weight.contiguous(), blocksize=BLOCK, quant_type=kind)
        restored = bnb.dequantize_4bit(codes, state)
    return restored.reshape(weight.shape).to(weight.dtype)


@torch.no_grad()
def quantize(module: Any, kind: str) -> None:
    """Rounds the weights in place. They stay floats, so the engine's fast paths still apply."""
    for weight in _matrices(module):
        weight.copy_(_rounded(weight, kind))


def _matrices(module: Any) -> Iterator[Tensor]:
    """A view of each matrix that is quantized, as (outputs, inputs)."""
    for layer in linear_layers(module):
        yield layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    for name in stacked_experts(module):
        experts = module.get_parameter(name)
        owner = module.get_submodule(name.rpartition(".")[0])
        # Most models stack them as (experts, outputs, inputs). gpt-oss and Llama 4 have the inputs first.
        is_transposed = getattr(owner, "is_transposed", type(owner).__name__.startswith(("GptOss", "Llama4")))
        yield from experts.mT if is_transposed else experts
