"""Muon (arXiv 2502.16982): steps in which every direction of a matrix moves equally far, so rare rows learn sooner."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from remnant.launch import group
from remnant.train import parallel

_MOMENTUM = 0.7  # lower than is usual in pre-training, as a fine-tuning has few steps
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAMW_STEP = 0.2  # the usual root mean square of the entries of AdamW's step, at a rate of 1


def _orthogonalised(matrix: Tensor) -> Tensor:
    """About U V^T for the matrix U S V^T, by Newton-Schulz iteration.

    The matrix is scaled to norm 1. Each iteration then turns every singular value s into a s + b s^3 + c s^5.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return _orthogonalised(matrix.mT).mT
    a, b, c = _POLYNOMIAL
    dtype = matrix.dtype
    matrix = matrix / matrix.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)
    if matrix.is_cuda:
        matrix = matrix.bfloat16()  # as PyTorch's own Muon does, to use the tensor cores
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.mT
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix.to(dtype)


def _orthogonalised_by_all(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each process orthogonalises one of these whole matrices, and sends it to the others."""
    results = [matrix.contiguous() for matrix in matrices]
    if group.rank < len(results):
        results[group.rank] = _orthogonalised(results[group.rank]).contiguous()
    if group.size > 1:
        for rank, matrix in enumerate(results):
            torch.distributed.broadcast(matrix, rank)
    return results


class Muon(torch.optim.AdamW):
    """Muon for `matrices`, and AdamW for the other weights. Its steps are scaled to AdamW's, so both take one rate."""

    def __init__(self, groups: list[dict[str, Any]], matrices: Iterable[Tensor], lr: float) -> None:
        super().__init__(groups, lr=lr, fused=True)
        self._matrices = set(matrices)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for settings in self.param_groups:
            weights = [weight for weight in settings["params"] if weight in self._matrices and weight.grad is not None]
            for start in range(0, len(weights), group.size):
                self._update(weights[start : start + group.size], settings["lr"], settings["weight_decay"])
        super().step()

    def _update(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        """Steps at most one matrix for each process."""
        directions = _orthogonalised_by_all([self._nesterov_gradient(weight) for weight in weights])
        for weight, direction in zip(weights, directions, strict=True):
            scale = _ADAMW_STEP * max(weight.shape[-2:]) ** 0.5
            change = parallel.sharded_like(weight, direction) * scale
            weight.mul_(1 - lr * weight_decay).sub_(change, alpha=lr)
            weight.grad = None  # so that AdamW leaves it alone

    def _nesterov_gradient(self, weight: Any) -> Any:
        """Updates the weight's momentum, and returns its whole gradient with that momentum mixed in."""
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}
        state["step"] += 1
        momentum = state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
        return parallel.whole(weight.grad.lerp(momentum, _MOMENTUM))
