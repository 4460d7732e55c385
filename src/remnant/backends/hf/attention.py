"""Replacing a model's attention function, so that many texts can pass through it as one row with no padding."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from remnant.backends.hf.network import Network

_IMPLEMENTATION = "remnant"
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which takes tens of milliseconds to plan each new shape, and nearly every step here has one."""


class Layer(NamedTuple):
    """One attention layer's call. The tensors are (tokens, heads, dim)."""

    module: Any
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None
    cap: float | None  # a soft cap on the attention logits, as Gemma 2 has


_current: ContextVar[Callable[[Layer], Tensor]] = ContextVar("attention")


@contextmanager
def attending(network: Network, attend: Callable[[Layer], Tensor]) -> Iterator[None]:
    """Inside the block, every attention layer calls `attend`, which returns (tokens, heads, dim)."""
    config = network.config
    usual = config._attn_implementation
    token = _current.set(attend)
    config._attn_implementation = _IMPLEMENTATION
    try:
        with sdpa_kernel(_KERNELS):
            yield
    finally:
        config._attn_implementation = usual
        _current.reset(token)


def aligned(keys: int) -> int:
    """Rounds up to a multiple of 16 keys, as the fused kernels need."""
    return math.ceil(keys / 16) * 16


class AttentionMask:
    """Which keys each query of a group of rows may see, in the form that the fused kernels take."""

    def __init__(self, visible: Tensor) -> None:
        self._visible = visible  # (rows, queries, keys)
        self._biases: dict[tuple[torch.device, int], Tensor] = {}

    def mix(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Queries and the result are (rows, queries, heads, dim); keys and values are (rows, heads, keys, dim)."""
        rows, length, heads, dim = queries.shape
        heads_per_key = heads // keys.shape[1]
        # Query heads that share a key head are stacked along the length, which spares copying the keys.
        stacked = queries.transpose(1, 2).reshape(rows, -1, heads_per_key * length, dim)
        bias = self._bias(queries, heads_per_key if length > 1 else 1)  # a single query's bias broadcasts
        if layer.cap is None:
            mixed = scaled_dot_product_attention(stacked, keys, values, bias, scale=layer.scale)
        else:
            scale = layer.scale or dim**-0.5
            logits = layer.cap * torch.tanh(stacked @ keys.mT * scale / layer.cap)
            mixed = (logits + bias).softmax(-1, dtype=torch.float32).to(values.dtype) @ values
        return mixed.reshape(rows, heads, length, -1).transpose(1, 2)

    def _bias(self, like: Tensor, repeats: int) -> Tensor:
        """(rows, 1, repeats * queries, keys): 0 where a key is visible, and -inf elsewhere. The layers share it."""
        variant = like.device, repeats
        if variant not in self._biases:
            hidden = ~self._visible.to(like.device).repeat(1, repeats, 1)[:, None]
            self._biases[variant] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._biases[variant]


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    """What Transformers calls. Its tensors are (1, heads, tokens, dim), and it expects (1, tokens, heads, dim)."""
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("attention with sinks or a position bias")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    layer = Layer(module, query, key, value, options.get("scaling"), options.get("softcap"))
    attend = _current.get()
    return attend(layer)[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)
