"""Sharpness-aware steps (arXiv 2502.05374): a gradient is taken where its loss is worst, a short way off."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from remnant.train.parallel import local, whole


@contextmanager
def uphill(parameters: Iterable[Tensor], radius: float) -> Iterator[None]:
    """Inside the block the weights are at w + radius * g / |g|, for their gradient g, which is cleared."""
    moved = [(parameter, parameter.grad) for parameter in parameters if parameter.grad is not None]
    length = whole(torch.nn.utils.get_total_norm([gradient for _, gradient in moved])).item()
    with torch.no_grad():
        for parameter, gradient in moved:
            local(parameter).add_(local(gradient).mul_(radius / length if length else 0.0))
            parameter.grad = None
    yield
    with torch.no_grad():
        for parameter, shift in moved:
            local(parameter).sub_(local(shift))
