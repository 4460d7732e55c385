"""Reducing logits to the few numbers that are kept for each token, in float32."""

from math import log

import torch
from torch import Tensor

from remnant.backends.hf.matmul import is_amd

_FLOOR = -80
"""A shifted logit below this adds nothing in float32. Clamping to it avoids 0 * inf and slow subnormal numbers."""
_CPU_CACHE_FLOATS = 2**17  # on a CPU the rows are reduced in parts of this size, which stay in its cache


def likeliest(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's highest logit, and its token."""
    if logits.is_cpu and logits.dtype == torch.float32:  # NumPy's argmax is vectorised; torch's is not
        tokens = torch.from_numpy(logits.numpy().argmax(-1))
        return logits.gather(1, tokens[:, None])[:, 0], tokens
    highest, tokens = logits.max(-1)
    return highest, tokens


def _exp(values: Tensor) -> Tensor:
    """exp2 is twice as fast as exp on AMD processors, and half as fast on Intel's."""
    if values.is_cpu and is_amd():
        return (values * (1 / log(2))).exp2_()
    return values.exp()


def reduced(logits: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns three tensors, where p is the softmax of a row of logits:

    - (targets,): log p of each target, in the row that `rows` gives for it;
    - (2, rows): the mean and the variance of log p under p;
    - (rows,): the likeliest token.
    """
    highest, tokens = likeliest(logits)
    highest = highest.float()
    sums = _power_sums(logits, highest)
    log_total = sums[0].log()
    mean, mean_square = sums[1:] / sums[0]
    logprobs = logits[rows, targets].float() - highest[rows] - log_total[rows]
    return logprobs, torch.stack([mean - log_total, mean_square - mean**2]), tokens


def _power_sums(logits: Tensor, highest: Tensor) -> Tensor:
    """(3, rows): the sums over the vocabulary of exp(x), x exp(x) and x² exp(x), where x = logit - highest."""
    step = max(1, _CPU_CACHE_FLOATS // logits.shape[1]) if logits.is_cpu else len(logits)
    sums = logits.new_empty(3, len(logits), dtype=torch.float32)
    parts = zip(logits.split(step), highest[:, None].split(step), sums.split(step, 1), strict=True)
    for part, part_highest, part_sums in parts:
        shifted = (part - part_highest).clamp_(min=_FLOOR)
        weights = _exp(shifted)
        torch.sum(weights, -1, out=part_sums[0])
        torch.sum(weights.mul_(shifted), -1, out=part_sums[1])
        torch.sum(weights.mul_(shifted), -1, out=part_sums[2])
    return sums
