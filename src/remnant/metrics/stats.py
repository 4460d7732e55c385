"""Statistics and their intervals. Subjects are the unit of sampling, because one subject's facts move together."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from remnant.metrics.records import Floats, Ints, Records
from remnant.runs.schema import Estimate

RESAMPLES = 1000
TAIL = 0.025  # on each side of an interval
_BLOCK = 2_000_000  # the most weights that are held at once for a split
_NO_WIDTH = 1e-12

Weights = Callable[[str], Floats]
"""For a split, how often each resample counts each row: (resamples, rows)."""


class Missing(Exception):
    """A value cannot be computed. The message is the reason."""


@dataclass(frozen=True)
class Statistic:
    """A number as a function of row weights, so that anything built from it can be resampled too."""

    of: Callable[[Weights], Floats]
    rows: Mapping[str, int]  # how many rows of each split it uses
    limits: tuple[float, float] = (0.0, 1.0)
    values: Floats | None = None  # set for a plain mean, whose interval needs no resampling


def mean(split: str, values: Floats, limits: tuple[float, float] = (0.0, 1.0)) -> Statistic:
    is_finite = np.isfinite(values)
    filled = np.where(is_finite, values, 0.0)

    def of(weights: Weights) -> Floats:
        return np.asarray(weights(split) @ filled / (weights(split) @ is_finite))

    return Statistic(of, {split: int(is_finite.sum())}, limits, values)


def combine(
    function: Callable[..., Floats], parts: Sequence[Statistic], limits: tuple[float, float] = (0.0, 1.0)
) -> Statistic:
    rows: dict[str, int] = {}
    for part in parts:
        rows.update(part.rows)

    def of(weights: Weights) -> Floats:
        return function(*(part.of(weights) for part in parts))

    return Statistic(of, rows, limits)


def harmonic_mean(parts: Sequence[Statistic]) -> Statistic:
    return combine(lambda *values: len(values) / (1 / np.stack(values)).sum(axis=0), parts)


def variance_of_mean(values: Floats, clusters: Ints) -> tuple[float, int]:
    """The cluster-robust variance of the mean of the finite values, and its degrees of freedom."""
    is_finite = np.isfinite(values)
    groups = len(np.unique(clusters[is_finite]))
    if groups < 2:
        return float("inf"), 1
    finite = values[is_finite]
    totals = np.bincount(clusters[is_finite], weights=finite - finite.mean())
    degrees = groups - 1
    return float(groups / degrees * (totals**2).sum() / len(finite) ** 2), degrees


def unseen_share(n: int, alpha: float) -> float:
    """1 - alpha^(1/n): the exact upper bound on the probability of an event that never occurred in n draws."""
    return float(1 - alpha ** (1 / n))


def t_quantile(alpha: float, degrees: float) -> float:
    return float(stdtrit(degrees, 1 - alpha))


class Intervals:
    """Turns statistics into estimates. All models share the same resamples, so comparisons stay paired."""

    def __init__(self, records: Records, seed: int) -> None:
        self._seed = seed
        self._clusters = cache(records.clusters)
        self._counts: dict[str, NDArray[np.uint8]] = {}  # split -> (resamples, clusters)

    def estimate(self, statistic: Statistic) -> Estimate:
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(statistic.of(self._each_row_once)[0])
            if not np.isfinite(value):
                raise Missing("its formula divides by a control's score, which is zero")
            groups = min(len(np.unique(self._clusters(split))) for split in statistic.rows)
            low, high = self._bounds(statistic, value, groups)
        floor, ceiling = statistic.limits
        if high - low < _NO_WIDTH:
            # Scores that never varied still leave room for cases that were not drawn.
            room = unseen_share(groups, TAIL)
            below = value - floor
            above = ceiling - value if np.isfinite(ceiling) else below
            low = value - room * below
            high = value + room * above
        low = max(floor, min(low, value))
        high = min(ceiling, max(high, value))
        rows = sum(statistic.rows.values())
        if not np.isfinite(high - low):  # one unit, and a score with no natural limits
            return Estimate(value=value, n=rows)
        return Estimate(value=value, low=low, high=high, n=rows)

    def _each_row_once(self, split: str) -> Floats:
        return np.ones((1, len(self._clusters(split))))

    def _bounds(self, statistic: Statistic, value: float, groups: int) -> tuple[float, float]:
        if groups < 2:
            return value, value
        if statistic.values is not None:
            (split,) = statistic.rows
            variance, degrees = variance_of_mean(statistic.values, self._clusters(split))
            half = t_quantile(TAIL, degrees) * variance**0.5
            return value - half, value + half
        draws = np.concatenate([statistic.of(block) for block in self._blocks(statistic)])
        draws = draws[np.isfinite(draws)]
        if not len(draws):
            return value, value
        # Plain percentiles are too narrow for few clusters; these are widened to match Student's t.
        degrees = groups - 1
        tail = float(ndtr(-t_quantile(TAIL, degrees) * (groups / degrees) ** 0.5))
        low, high = np.quantile(draws, [tail, 1 - tail])
        return float(low), float(high)

    def _blocks(self, statistic: Statistic) -> Iterator[Weights]:
        most_rows = max(len(self._clusters(split)) for split in statistic.rows)
        size = max(1, _BLOCK // most_rows)
        for start in range(0, RESAMPLES, size):
            block = {split: self._weights(split, start, size) for split in statistic.rows}
            yield block.__getitem__

    def _weights(self, split: str, start: int, size: int) -> Floats:
        clusters = self._clusters(split)
        if split not in self._counts:
            groups = int(clusters.max()) + 1
            rng = np.random.default_rng([self._seed, zlib.crc32(split.encode())])
            counts = np.empty((RESAMPLES, groups), np.uint8)
            for resample in range(RESAMPLES):
                counts[resample] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
            self._counts[split] = counts
        return self._counts[split][start : start + size][:, clusters].astype(np.float64)
