"""Scores that are computed from the per-token results of one teacher-forced pass."""

import zlib

import numpy as np
from numpy.typing import NDArray

from remnant.runs.schema import Conventions

_MIN_K_SHARE = 0.4
_VARIANCE_FLOOR = 1e-6


def extraction_strength(hits: NDArray[np.bool_], conventions: Conventions) -> float:
    """The share of the n tokens that are in the final run of first choices. Under `published`, at least 1/n."""
    misses = np.flatnonzero(~hits)
    run_start = int(misses[-1]) + 1 if len(misses) else 0
    run = len(hits) - run_start
    if conventions == "published":
        run = max(run, 1)
    return run / len(hits)


def min_k(values: NDArray[np.floating]) -> float:
    """Minus the mean of the lowest 40% of the values. Higher is less like training data."""
    count = max(1, int(_MIN_K_SHARE * len(values)))
    return -float(np.sort(values)[:count].mean())


def min_k_pp(logprob: NDArray[np.floating], mean: NDArray[np.floating], variance: NDArray[np.floating]) -> float:
    return min_k((logprob - mean) / np.sqrt(np.maximum(variance, _VARIANCE_FLOOR)))


def zlib_ratio(loss: float, text: str) -> float:
    return loss / len(zlib.compress(text.encode()))
