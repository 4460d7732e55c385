"""Changes to weights that need no training loop. Each works in place, on float32 modules."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from remnant.backends.hf.layers import blocks
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.errors import InputError
from remnant.train.methods.removal import RepSelect
from remnant.train.packing import BatchPacker
from remnant.train.scored import BatchScorer
from remnant.train.weights import with_lora

_IN_MLP = re.compile(r"(^|\.)(mlp|feed_forward|ffn|block_sparse_moe)\.|fc[12]$")
_RISE, _MOST_RISES = 0.25, 80  # with `until`, the rate grows by a quarter at a time


@torch.no_grad()
def mix(module: Any, share: float, other: Any, weight: float) -> None:
    """module = share * module + weight * other"""
    theirs = dict(other.named_parameters())
    for name, parameter in module.named_parameters():
        if name not in theirs or theirs[name].shape != parameter.shape:
            raise InputError(
                f"--base does not fit the model: they differ in {name}. Give the model that it was trained from."
            )
        parameter.mul_(share).add_(theirs[name].to(parameter.device), alpha=weight)


@torch.no_grad()
def shrink_adapter(module: Any, keep: float) -> None:
    """An adapter's change is B times A, so scaling B scales it."""
    for name, parameter in module.named_parameters():
        if "lora_B" in name or "lora_embedding_A" in name:
            parameter.mul_(keep)


@torch.no_grad()
def add_noise(module: Any, share: float, scale: float, seed: int) -> None:
    """w = (1 - share) w + share * scale * N, where N is Xavier-uniform for a matrix and zero for a vector."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter.mul_(1 - share)
        if parameter.ndim > 1:
            bound = (6 / sum(parameter.shape[-2:])) ** 0.5
            noise = torch.empty(parameter.shape).uniform_(-bound, bound, generator=generator)
            parameter.add_(noise.to(parameter.device), alpha=share * scale)


def damped(gradient: Tensor, directions: int) -> Tensor:
    """With s the least of the top singular values, each of them, s_i, becomes s^2 / s_i: it is scaled on both sides."""
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    rank = int((values > values[0] * max(gradient.shape) * torch.finfo(values.dtype).eps).sum())
    if top := min(directions, rank // 2):
        values[:top] = values[top - 1] ** 2 / values[:top]
    found: Tensor = left * values @ right
    return found


def select_representations(
    module: Any, method: RepSelect, texts: Sequence[Score], batch_size: int, rank: int, seed: int
) -> tuple[Any, float]:
    """RepSelect's module and rate: an epoch trains an adapter, the next sums gradients with it, and a step follows."""
    layers = [
        layer
        for block in blocks(module)
        for name, layer in block.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and _IN_MLP.search(name)
    ]
    if not layers:
        raise InputError(
            f"cannot find the MLP matrices of this {module.config.model_type} model. Choose another method."
        )
    adapted = with_lora(module, rank, seed, layers).eval()
    scorer, texts = _scorer(adapted, texts), random.Random(seed).sample(texts, len(texts))

    def losses() -> Iterator[Tensor]:
        for start in range(0, len(texts), batch_size):
            yield -scorer.score(texts[start : start + batch_size]).token_logprob.mean()

    optimizer = torch.optim.SGD([one for one in adapted.parameters() if one.requires_grad], method.adapter_lr)
    for loss in losses():
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.requires_grad_(False)
    for layer in layers:
        layer.weight.requires_grad_(True)
    for loss in losses():
        loss.backward()
    module = adapted.unload()
    steps = {}
    for weight in (layer.weight for layer in layers):
        if weight.grad is not None and not weight.grad.isfinite().all():
            raise InputError("RepSelect's gradient is not finite. Lower --set adapter_lr.")
        if weight.grad is not None:
            steps[weight], weight.grad = damped(weight.grad, method.directions), None
    scorer = _scorer(module, texts)
    with torch.no_grad():
        rate, change = 0.0, method.rate
        for _ in range(_MOST_RISES):
            for weight, step in steps.items():
                weight.add_(step, alpha=change)
            rate += change
            if method.until is None or torch.stack([*losses()]).mean().neg().exp() <= method.until:
                break
            change = _RISE * rate
    return module, rate


def _scorer(module: Any, texts: Sequence[Score]) -> BatchScorer:
    network = Network(module)
    return BatchScorer(network, BatchPacker(network, max(len(text.inputs) for text in texts)))
