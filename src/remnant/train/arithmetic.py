"""Changes to weights that need no training loop. Each works in place, on float32 modules."""

from typing import Any

import torch

from remnant.errors import InputError


@torch.no_grad()
def add_weights(module: Any, other: Any, factor: float) -> None:
    """module = module + factor * other"""
    others = dict(other.named_parameters())
    for name, parameter in module.named_parameters():
        if name not in others or others[name].shape != parameter.shape:
            raise InputError(
                f"--base does not fit the model: they differ in {name}. Give the model that it was trained from."
            )
        parameter.add_(others[name].to(parameter.device), alpha=factor)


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


@torch.no_grad()
def negate(module: Any, trained: dict[str, torch.Tensor], scale: float) -> None:
    """Task vector: w = w - scale * (trained - w), for each of the module's weights w that was trained."""
    for name, parameter in module.named_parameters():
        if name not in trained:
            continue
        weight = trained[name].to(parameter.device)
        if "lora_A" in name:  # a new adapter's change is B times A with B starting at zero, so only B is negated
            parameter.copy_(weight)
        else:
            parameter.copy_(parameter - scale * (weight - parameter))
