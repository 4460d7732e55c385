"""The log-probability of each true token and its gradient, without ever holding the logits of a large batch.

The vocabulary is taken in blocks. With s the softmax of a token's logits and g the gradient that reaches its
log-probability, the gradient of its logits is g * (onehot(target) - s). The first blocks of s are kept for that, up to
a fixed size, and the others are made again.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from remnant.backends.hf.matmul import linear, weight_gradient

_LOGITS_IN_A_BLOCK = {"cpu": 2**20, "other": 2**25}
"""On a CPU a block stays in the cache. A GPU needs large ones to be kept busy."""
_LOGITS_KEPT = 2**26  # 256 MiB
_NARROWEST_BLOCK = 256
_FLOOR = -30
"""A logit so far below the highest adds nothing in float32. Clamping to it avoids subnormal numbers, which are slow."""


def fills_blocks(tokens: int, weight: Tensor) -> bool:
    """Whether the batch has more logits than one block. If not, the model's own head does as well."""
    return tokens * len(weight) > _logits_in_a_block(weight)


def token_logprobs(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """(tokens,): `log_softmax(states @ weight.T + bias)` at each token's target, in float32."""
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    logprobs: Tensor = _TokenLogprobs.apply(states.to(dtype), weight, bias, targets)  # type: ignore[no-untyped-call]
    return logprobs


def _logits_in_a_block(weight: Tensor) -> int:
    return _LOGITS_IN_A_BLOCK["cpu" if weight.is_cpu else "other"]


def _blocks(tokens: int, weight: Tensor) -> list[slice]:
    width = _logits_in_a_block(weight) // tokens
    width = max(1, width // _NARROWEST_BLOCK) * _NARROWEST_BLOCK
    return [slice(start, min(start + width, len(weight))) for start in range(0, len(weight), width)]


def _columns(targets: Tensor, block: slice) -> tuple[Tensor, Tensor]:
    """Each target's column in the block, or any column; and whether it is in the block. Both are (tokens, 1)."""
    columns = targets[:, None] - block.start
    inside = columns.clamp(0, block.stop - block.start - 1)
    return inside, inside == columns


class _Odds(NamedTuple):
    """One block of the vocabulary, in float32."""

    highest: Tensor  # (tokens, 1): the block's highest logit
    ratios: Tensor  # (tokens, width): exp(logit - highest)
    true_logits: Tensor  # (tokens, 1): the target's logit if it is in the block, and else 0


def _odds(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, block: slice) -> _Odds:
    block_bias = None if bias is None else bias[block].to(states.dtype)
    logits = linear(states, weight[block].to(states.dtype), block_bias).float()
    columns, is_inside = _columns(targets, block)
    true_logits = torch.where(is_inside, logits.gather(1, columns), 0)
    highest = logits.amax(-1, keepdim=True)
    shifted = logits.sub_(highest).clamp_(min=_FLOOR)
    ratios = shifted.mul_(math.log2(math.e)).exp2_()  # twice as fast as exp on AMD processors
    return _Odds(highest, ratios, true_logits)


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        context.kept = {}
        block_totals = []
        true_logits = states.new_zeros(len(states), 1, dtype=torch.float32)
        for block in _blocks(len(states), weight):
            odds = _odds(states, weight, bias, targets, block)
            true_logits += odds.true_logits
            block_totals.append(odds.highest + odds.ratios.sum(-1, keepdim=True).log())
            if any(context.needs_input_grad) and block.stop * len(states) <= _LOGITS_KEPT:
                context.kept[block.start] = odds
        totals = torch.stack(block_totals).logsumexp(0)
        context.save_for_backward(states, weight, bias, targets, totals)
        return (true_logits - totals)[:, 0]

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
        for block in _blocks(len(states), weight):
            odds = context.kept.pop(block.start, None) or _odds(states, weight, bias, targets, block)
            softmax = odds.ratios.mul_((odds.highest - totals).clamp_(min=_FLOOR).exp_())
            columns, is_inside = _columns(targets, block)
            errors = softmax.scatter_add_(1, columns, -is_inside.float()).to(states.dtype)  # s - onehot
            of_states += linear(errors, weight[block].to(states.dtype).T)
            if of_weight is not None:
                of_weight[block] = weight_gradient(errors, scaled_states)
            if of_bias is not None:
                of_bias[block] = (scale * errors).sum(0)
        return (scale * of_states).to(states.dtype), of_weight, of_bias, None
