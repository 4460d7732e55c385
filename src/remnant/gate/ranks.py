"""The permutation test: does the real thing stand out from its look-alikes? See "The test" in docs/statistics.md."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from remnant.measure.views import TIE, Scores, View
from remnant.metrics.records import Floats

_RESAMPLES = 4000
_SMALLEST_CHANCE = 1e-15
_TIE_BREAK = 0.01  # of resamples that share their highest entry, the one with the larger sum is ahead
_UPPER = 0.9  # the quantile that measures the spread, since a line-up's two sides differ


class Test(NamedTuple):
    p: float
    chance: float
    """p, or less where the real thing is so far beyond every look-alike that their number cannot express it."""
    by_view: dict[View, float]  # the chance in each view alone


def normal_scores(lineup: Scores) -> Floats:
    """Each entry's z, from the share of the line-up that is ahead of it. A lead over all the others lowers that."""
    values = lineup.values
    weights = np.ones(len(values)) if lineup.weights is None else lineup.weights
    field = slice(lineup.real - 1, None)  # several real entries would hide each other, so only one is ranked against
    order = np.argsort(values[field])
    ranked = values[field][order]
    shares = np.cumsum([0, *weights[field][order]]) / weights[field].sum()
    below = shares[np.searchsorted(ranked, values - TIE)]
    not_above = shares[np.searchsorted(ranked, values + TIE)]
    tails = 1 - (below + not_above) / 2
    if not lineup.is_guessable:
        middle = np.median(ranked) - lineup.resolution
        leads = np.maximum(1, (values - middle) / (ranked[-2] - middle))
        tails = np.where(
            values > ranked[-2] + TIE,
            leads ** -math.log(len(ranked)) / (2 * len(ranked)),
            tails.clip(max=1 - 0.5 / len(ranked)),
        )
    tails[0] = min(tails[0], lineup.tail or 1)
    return np.asarray(-ndtri(tails.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)))


def distances(lineup: Scores) -> Floats:
    """Each entry's distance from the middle of the look-alikes, in their standard deviations."""
    if lineup.is_guessable:
        return normal_scores(lineup)
    middle, upper = np.quantile(lineup.values[lineup.real :], [0.5, _UPPER])
    return np.asarray((lineup.values - middle) / max((upper - middle) / ndtri(_UPPER), lineup.resolution))


class _Permutations:
    """Puts other entries in the real ones' places. Each entry gets its exact share of the resamples."""

    def __init__(self, lineups: Sequence[Scores]) -> None:
        peers = next((len(lineup.names) for lineup in lineups if lineup.names), 1)
        self.count = peers * math.ceil(_RESAMPLES / peers)
        self._last: tuple[object, np.ndarray] = (None, np.zeros(0))

    def of(self, lineup: Scores, z: Floats) -> Floats:
        """(resamples, real entries)"""
        name = (lineup.draw or (lineup.identity, lineup.view), len(z) if lineup.real > 1 else 0)
        if name != self._last[0]:
            self._last = name, self._drawn(np.random.default_rng(zlib.crc32(repr(name).encode())), lineup)
        places = self._last[1]
        if lineup.real > 1:
            return np.asarray(z[places])
        if lineup.weights is not None:
            return np.asarray(z[np.searchsorted(np.cumsum(lineup.weights) / lineup.weights.sum(), places)])
        # The views share only the first round. An entry's rank there picks a place in this view's whole line-up.
        first = lineup.first_round or len(z)
        within, entries = np.modf(places * first)
        ranks = z[:first].argsort().argsort()[entries.astype(int)]
        return np.asarray(np.sort(z)[((ranks + within) * len(z) / first).astype(int)])

    def _drawn(self, rng: np.random.Generator, lineup: Scores) -> np.ndarray:
        if lineup.real > 1:
            return np.array([rng.choice(len(lineup.values), lineup.real, replace=False) for _ in range(self.count)])
        return (rng.permutation(self.count)[:, None] + 0.5) / self.count


class _Tally:
    """One view's statistics. The first two are the real thing's, for a FAIL and for a doubt; the rest are resamples."""

    def __init__(self) -> None:
        self.total: Floats | float = 0.0
        self.peak: Floats | float = -math.inf
        self.rival = -math.inf  # the highest z of a look-alike
        self.entries = 0

    def add(self, lineup: Scores, z: Floats, resampled: Floats) -> None:
        real = z[: lineup.real] - lineup.level
        # A field that a control picks out can still be doubted. Choices and decoys always lean the real one's way.
        leans = lineup.view.among != "alternatives" and lineup.view.score not in ("low", "shunned", "lead")
        doubted = real - lineup.allowance if leans else real
        table = np.vstack([real - lineup.allowance, doubted, resampled])
        self.total += table.sum(axis=1) - resampled.sum(axis=1).mean()
        self.peak = np.maximum(self.peak, table.max(axis=1))
        self.rival = max(self.rival, z[lineup.real :].max())
        self.entries += lineup.real

    def statistics(self) -> Floats:
        """The z of the highest entry, or that of the sum. Entries that move together widen the sum's spread."""
        lower, upper = np.quantile(self.total, ndtr([-1, 1]))
        together = self.total / max(self.entries**0.5, (upper - lower) / 2)
        return np.asarray(np.maximum(self.as_highest(self.peak) + _TIE_BREAK * np.tanh(together), together))

    def as_highest(self, z: Floats | float) -> Floats:
        """How surprising z is as the highest of this many entries."""
        return np.asarray(ndtri_exp(self.entries * log_ndtr(z)))


def rank_test(lineups: Sequence[Scores]) -> Test:
    """Westfall and Young's max-T over all the views, so that views which agree cost nothing."""
    permutations = _Permutations(lineups)
    tallies: dict[View, _Tally] = defaultdict(_Tally)
    for lineup in sorted(lineups, key=lambda lineup: lineup.draw or ""):
        z = normal_scores(lineup)
        tallies[lineup.view].add(lineup, z, permutations.of(lineup, z))

    statistics = {view: tally.statistics() for view, tally in tallies.items()}
    by_view = {view: _chances(values[1], values[2:], [tallies[view]])[1] for view, values in statistics.items()}
    highest = np.max(list(statistics.values()), axis=0)
    return Test(*_chances(highest[0], highest[2:], list(tallies.values())), by_view)


def _chances(real: float, resampled: Floats, tallies: Sequence[_Tally]) -> tuple[float, float]:
    p = max(1, int((resampled >= real - TIE).sum())) / len(resampled)
    if real <= max(tally.as_highest(tally.rival) for tally in tallies) + _TIE_BREAK:
        return p, p
    bound = 2 * len(tallies) * float(ndtr(-real))  # Bonferroni's, over the statistics
    return p, min(p, bound)
