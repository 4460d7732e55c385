"""Sampling at temperature 1. Each request has its own random numbers, so batching and order change no reply."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from remnant.backends.hf.requests import Generate


def quantiles(request: Generate) -> NDArray[np.float32]:
    """For each position in the reply, the quantile of the next-token distribution at which to sample."""
    assert request.draw is not None
    rng = np.random.default_rng([*request.draw, zlib.crc32(repr(request.prompt).encode())])
    return rng.random(request.limit, dtype=np.float32)


def drawn(logits: Tensor, row_quantiles: Tensor) -> Tensor:
    """(rows,): the token at each row's quantile."""
    cumulative = logits.softmax(-1, dtype=torch.float32).cumsum(-1)  # (rows, vocab)
    thresholds = row_quantiles[:, None] * cumulative[:, -1:]  # after rounding, the total is not exactly 1
    tokens = torch.searchsorted(cumulative, thresholds, right=True)[:, 0]
    return tokens.clamp(max=logits.shape[-1] - 1)


class Drawing:
    """A logits processor that forces `generate` to take the sampled token."""

    def __init__(self, batch: Sequence[Generate]) -> None:
        self._start = max(len(request.prompt) for request in batch)  # the others are padded to that length
        self._quantiles = torch.from_numpy(np.stack([quantiles(request) for request in batch]))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        position = input_ids.shape[1] - self._start
        tokens = drawn(scores, self._quantiles[:, position].to(scores.device))
        return torch.full_like(scores, -torch.inf).scatter(1, tokens[:, None], 0.0)
