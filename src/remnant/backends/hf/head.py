"""The log-probability of each true token and its gradient, without ever holding the logits of a whole batch.

The vocabulary is taken in blocks. With s the softmax of a token's logits and g the gradient that reaches its
log-probability, the gradient of its logits is g * (onehot(target) - s). Each block's logits are made again for that.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from remnant.backends.hf.matmul import linear, weight_gradient

_LOGITS_IN_A_BLOCK = {"cpu": 2**20, "other": 2**25}
"""On a CPU a block stays in the cache. A GPU needs large ones to be kept busy."""
_NARROWEST_BLOCK = 256
_FLOOR = -60
"""A log-probability below this adds nothing in float32. Clamping to it avoids subnormal numbers, which are slow."""
_LOG2_E = math.log2(math.e)


def fills_blocks(tokens: int, weight: Tensor) -> bool:
    """Whether the batch has more logits than one block. If not, making them twice would save no memory."""
    return tokens * len(weight) > _logits_in_a_block(weight)


def _logits_in_a_block(weight: Tensor) -> int:
    return _LOGITS_IN_A_BLOCK["cpu" if weight.is_cpu else "other"]


def token_logprobs(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """(tokens,): `log_softmax(states @ weight.T + bias)` at each token's target, in float32."""
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    logprobs: Tensor = _TokenLogprobs.apply(states.to(dtype), weight, bias, targets)  # type: ignore[no-untyped-call]
    return logprobs


def _blocks(states: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each block of the vocabulary: its place, its weights, and its logits in float32."""
    size = _logits_in_a_block(weight) // len(states)
    size = max(1, size // _NARROWEST_BLOCK) * _NARROWEST_BLOCK
    for start in range(0, len(weight), size):
        block = slice(start, start + size)
        block_weight = weight[block].to(states.dtype)
        block_bias = None if bias is None else bias[block].to(states.dtype)
        yield block, block_weight, linear(states, block_weight, block_bias).float()


def _exp(shifted: Tensor) -> Tensor:
    """In place. exp2 is twice as fast as exp on AMD processors."""
    return shifted.clamp_(min=_FLOOR).mul_(_LOG2_E).exp2_()


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        block_totals = []
        true_logits = states.new_zeros(len(states), dtype=torch.float32)
        for block, _, logits in _blocks(states, weight, bias):
            columns, is_here = _columns(targets, block, logits)
            true_logits = torch.where(is_here, logits.gather(1, columns)[:, 0], true_logits)
            highest = logits.amax(-1)
            block_totals.append(highest + _exp(logits.sub_(highest[:, None])).sum(-1).log())
        totals = torch.stack(block_totals).logsumexp(0)
        context.save_for_backward(states, weight, bias, targets, totals)
        return true_logits - totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, bias, targets, totals = context.saved_tensors
        _, needs_weight, needs_bias, _ = context.needs_input_grad
        of_states = torch.zeros_like(states, dtype=torch.float32)
        of_weight = torch.empty_like(weight) if needs_weight else None
        of_bias = torch.empty_like(bias) if needs_bias else None
        scale = -gradient[:, None]
        scaled_states = (scale * states).to(states.dtype)
        for block, block_weight, logits in _blocks(states, weight, bias):
            columns, is_here = _columns(targets, block, logits)
            errors = _exp(logits.sub_(totals[:, None]))  # s
            errors.scatter_add_(1, columns, -is_here[:, None].float())  # s - onehot
            errors = errors.to(states.dtype)
            of_states += linear(errors, block_weight.T)
            if of_weight is not None:
                of_weight[block] = weight_gradient(errors, scaled_states)
            if of_bias is not None:
                of_bias[block] = (scale * errors).sum(0)
        return (scale * of_states).to(states.dtype), of_weight, of_bias, None


def _columns(targets: Tensor, block: slice, logits: Tensor) -> tuple[Tensor, Tensor]:
    """(tokens, 1): each target's column in the block, or any column; and (tokens,): whether it is in the block."""
    columns = targets - block.start
    inside = columns.clamp(0, logits.shape[1] - 1)
    return inside[:, None], inside == columns
