"""Matrix products through oneDNN on AMD processors, where PyTorch's usual library leaves AVX-512 unused."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_MULTIPLICATIONS = 2**22
"""oneDNN compiles a kernel for each new shape, which takes longer than it saves on a product smaller than this."""
_FEWEST_WEIGHTS = 2**12
_KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")  # oneDNN's own, and PyTorch's
_KERNELS_KEPT = 64
"""Each kernel takes 0.6 MiB and nearly each batch needs new ones, so the usual 1,024 only hold memory."""


@cache
def is_amd() -> bool:
    """Kernels are chosen by the CPU's vendor and not by timing, so that a machine always gives the same results."""
    listing = Path("/proc/cpuinfo")
    processor = listing.read_text(errors="replace") if listing.is_file() else platform.processor()
    return "AuthenticAMD" in processor


@cache
def gains_from_onednn() -> bool:
    for variable in _KERNEL_CACHES:
        os.environ.setdefault(variable, str(_KERNELS_KEPT))
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise") and is_amd()


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`states @ weight.T + bias`, as `torch.nn.functional.linear`."""
    if not _suits_onednn(states, weight):
        return nn.functional.linear(states, weight, bias)
    if torch.is_grad_enabled():
        product: Tensor = _OneDnnLinear.apply(states, weight, bias)  # type: ignore[no-untyped-call]
        return product
    return _onednn(states, weight, bias)


def _suits_onednn(states: Tensor, weight: Tensor) -> bool:
    return (
        states.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS
        and states.is_cpu
        and states.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and gains_from_onednn()
    )


def _onednn(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return product


def weight_gradient(output_gradient: Tensor, states: Tensor) -> Tensor:
    """`output_gradient.T @ states`. oneDNN copies a transposed first operand, so the narrower goes first."""
    if output_gradient.shape[1] <= states.shape[1]:
        return linear(output_gradient.T, states.T)
    return linear(states.T, output_gradient.T).T


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(states, weight)
        return _onednn(states, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = context.saved_tensors
        needs_states, needs_weight, needs_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            linear(gradient, weight.T) if needs_states else None,
            weight_gradient(rows, states.flatten(0, -2)) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )


def is_plain_linear(layer: Any) -> bool:
    """Whether nothing has wrapped, replaced, sharded or quantized the layer."""
    if type(layer) is not nn.Linear or type(layer.weight) is not nn.Parameter:
        return False
    own_forward = vars(layer).get("forward")
    return own_forward is None or getattr(own_forward, "func", None) is _forward


@contextmanager
def fastest_linear_layers(module: Any) -> Iterator[None]:
    """Runs the module's plain linear layers through `linear`."""
    replaced = []
    for layer in module.modules() if gains_from_onednn() else ():
        if is_plain_linear(layer) and layer.weight.numel() >= _FEWEST_WEIGHTS and "forward" not in vars(layer):
            vars(layer)["forward"] = partial(_forward, layer)
            replaced.append(layer)
    try:
        yield
    finally:
        for layer in replaced:
            del vars(layer)["forward"]


def _forward(layer: nn.Linear, states: Tensor) -> Tensor:
    return linear(states, layer.weight, layer.bias)
