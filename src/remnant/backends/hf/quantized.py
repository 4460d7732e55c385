"""Plain weights from a model that is stored quantized, so that it can be attacked."""

from typing import Any

import torch
from torch import nn

_PLAIN_ON_LOADING = ("mxfp4", "fp8", "compressed-tensors")
_ROWS_AT_ONCE = 1024


def plain_on_loading(config: Any) -> dict[str, Any]:
    """Arguments for `from_pretrained`, for the formats that Transformers can undo only as it loads them."""
    stored = getattr(config, "quantization_config", None)
    if not (isinstance(stored, dict) and stored.get("quant_method") in _PLAIN_ON_LOADING):
        return {}
    from transformers.quantizers import AutoQuantizationConfig

    return {"quantization_config": AutoQuantizationConfig.from_dict(stored | {"dequantize": True})}


def dequantized(module: Any) -> Any:
    quantizer = getattr(module, "hf_quantizer", None)
    if not quantizer:
        return module
    try:
        return module.dequantize()
    except NotImplementedError:  # AWQ and GPTQ
        read_out_layers(module)
        quantizer.remove_quantization_config(module)
        return module


@torch.no_grad()
def read_out_layers(module: Any) -> None:
    """Replaces each layer of packed integers by a plain one."""
    dtype = module.get_input_embeddings().weight.dtype
    for name, layer in list(module.named_modules()):
        tensors = (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
        is_packed = not all(tensor.is_floating_point() for tensor in tensors)
        if is_packed and hasattr(layer, "in_features"):
            module.set_submodule(name, _plain_linear(layer, dtype, tensors[0].device))


def _plain_linear(layer: Any, dtype: torch.dtype, device: torch.device) -> nn.Linear:
    """A linear layer's output on zero is its bias, and its outputs on the unit vectors give its weights."""
    units = torch.eye(layer.in_features, dtype=dtype, device=device)
    bias = layer(torch.zeros_like(units[:1]))[0]
    columns = [layer(rows) - bias for rows in units.split(_ROWS_AT_ONCE)]
    plain = nn.Linear(layer.in_features, len(bias), bias=bool(bias.any()), device=device, dtype=dtype)
    plain.weight.copy_(torch.cat(columns).T)
    if plain.bias is not None:
        plain.bias.copy_(bias)
    return plain
