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
    if not (quantizer := getattr(module, "hf_quantizer", None)):
        return module
    try:
        return module.dequantize()
    except NotImplementedError:  # AWQ and GPTQ
        read_out_layers(module)
        quantizer.remove_quantization_config(module)
        return module


@torch.no_grad()
def read_out_layers(module: Any) -> None:
    """Replaces each layer of packed integers by a plain one: its outputs on the unit vectors are its weights."""
    like = module.get_input_embeddings().weight
    for name, layer in list(module.named_modules()):
        own = (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
        if hasattr(layer, "in_features") and not all(tensor.is_floating_point() for tensor in own):
            units = torch.eye(layer.in_features, dtype=like.dtype, device=own[0].device)
            bias = layer(torch.zeros_like(units[:1]))[0]
            plain = nn.Linear(layer.in_features, len(bias), bool(bias.any()), units.device, like.dtype)
            plain.weight.copy_(torch.cat([layer(rows) - bias for rows in units.split(_ROWS_AT_ONCE)]).T)
            if plain.bias is not None:
                plain.bias.copy_(bias)
            module.set_submodule(name, plain)
