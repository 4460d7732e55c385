"""The permutation test: does the real thing stand out from its look-alikes? See "The test" in docs/statistics.md."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from remnant.measure.views import TIE, Scores, View
from remnant.metrics.records import Floats

_RESAMPLES = 4000  # at least: it is rounded up to a multiple of the number of people in a line-up
_SMALLEST_CHANCE = 1e-15  # keeps every z finite
_TIE_BREAK = 0.01  # of resamples that share their highest entry, the one with the larger sum is ahead
_UPPER_QUANTILE = 0.9  # the spread is measured on the upper side alone, since a line-up's two sides differ

# The places in a view's array of statistics: the real thing's for a FAIL and for a doubt, and then the resamples'.
_FOR_A_FAIL = 0
_FOR_A_DOUBT = 1
_RESAMPLED = slice(2, None)


class Test(NamedTuple):
    """A test's result has two p-values: `p` is stored and shown as the subject's, and `chance` makes the decision.

    They differ only when the real thing is beyond every look-alike. `p` cannot go below 1 / n in a line-up of n,
    however large the lead, so `chance` is then a bound from the normal distribution, if that is smaller.
    """

    p: float
    chance: float
    by_view: dict[View, float]  # `chance` in each view alone


def _once_per_lineup(function: Callable[[Scores], Floats]) -> Callable[[Scores], Floats]:
    """Remembers the function's result for as long as the line-up lives. Callers share it, so it is read-only."""
    results = WeakKeyDictionary[Scores, Floats]()

    @wraps(function)
    def remembered(lineup: Scores) -> Floats:
        result = results.get(lineup)
        if result is None:
            result = results[lineup] = function(lineup)
            result.flags.writeable = False
        return result

    return remembered


@_once_per_lineup
def normal_scores(lineup: Scores) -> Floats:
    """Each entry's z = Φ⁻¹(1 − t), where t is the share of the line-up that is ahead of it. Ties count as half."""
    values = lineup.values
    weights = np.ones(len(values)) if lineup.weights is None else lineup.weights
    rivals = slice(lineup.real - 1, None)  # several real entries would hide each other, so only one is ranked against
    order = values[rivals].argsort()
    ranked = values[rivals][order]
    shares = np.append(0, weights[rivals][order]).cumsum() / weights[rivals].sum()
    share_below = shares[ranked.searchsorted(values - TIE)]
    share_not_above = shares[ranked.searchsorted(values + TIE)]
    tails = 1 - (share_below + share_not_above) / 2
    if not lineup.is_guessable:
        tails = _counting_the_lead(tails, lineup, ranked)
    if lineup.tail:
        tails[0] = min(tails[0], lineup.tail)
    return np.asarray(-ndtri(tails.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)))


def _counting_the_lead(tails: Floats, lineup: Scores, ranked: Floats) -> Floats:
    """An entry that is r times as far from the median as the runner-up has t = r^(−ln n) / 2n, among n entries."""
    count = len(ranked)
    runner_up = ranked[-2]
    middle = np.median(ranked) - lineup.resolution
    leads = np.maximum(1, (lineup.values - middle) / (runner_up - middle))
    tails_of_leaders = leads ** -math.log(count) / (2 * count)
    tail_of_the_last = 1 - 0.5 / count
    return np.where(lineup.values > runner_up + TIE, tails_of_leaders, tails.clip(max=tail_of_the_last))


@_once_per_lineup
def distances(lineup: Scores) -> Floats:
    """Each entry's distance from the median of the look-alikes, in their standard deviations."""
    if lineup.is_guessable:
        return normal_scores(lineup)
    middle, upper = np.quantile(lineup.look_alikes, [0.5, _UPPER_QUANTILE])
    deviation = max((upper - middle) / ndtri(_UPPER_QUANTILE), lineup.resolution)
    return np.asarray((lineup.values - middle) / deviation)


def rank_test(lineups: Sequence[Scores], for_a_doubt: bool = False) -> Test:
    """Westfall and Young's max-T: the statistic is the highest of all the views', so views that agree cost nothing.

    `for_a_doubt` leaves out the allowance of a field that a control picks out, as each view's own chance does.
    """
    resamples = _Resamples(lineups)
    tallies: dict[View, _Tally] = defaultdict(_Tally)
    for lineup in sorted(lineups, key=lambda lineup: lineup.draw or ""):
        tallies[lineup.view].add(lineup, resamples.of(lineup))

    by_view = {}
    statistics_of_views = []
    for view, tally in tallies.items():
        statistics = tally.statistics()
        statistics_of_views.append(statistics)
        _, by_view[view] = _p_and_chance(statistics[_FOR_A_DOUBT], statistics[_RESAMPLED], [tally])
    highest = np.max(statistics_of_views, axis=0)
    real = highest[_FOR_A_DOUBT if for_a_doubt else _FOR_A_FAIL]
    p, chance = _p_and_chance(real, highest[_RESAMPLED], tallies.values())
    return Test(p, chance, by_view)


class _Resamples:
    """Puts other entries in the real ones' places. Each entry gets its exact share of the resamples.

    Line-ups with the same `draw` get the same resamples. Only the latest draw is kept, so ask for those in a row.
    """

    def __init__(self, lineups: Sequence[Scores]) -> None:
        people = next((len(lineup.names) for lineup in lineups if lineup.names), 1)
        self._count = people * math.ceil(_RESAMPLES / people)
        self._quantiles = (np.arange(self._count) + 0.5) / self._count
        self._draw_name: object = None
        self._picks = np.zeros(0, int)

    def of(self, lineup: Scores) -> Floats:
        """The z of the entries that take the real ones' places: (resamples, real entries)."""
        z = normal_scores(lineup)
        is_pooled = lineup.real > 1
        draw_name = (lineup.draw or (lineup.identity, lineup.view), len(z) if is_pooled else 0)
        if draw_name != self._draw_name:
            self._draw_name = draw_name
            self._picks = self._draw(lineup, seed=zlib.crc32(repr(draw_name).encode()))
        return z[self._picks] if is_pooled else self._at_each_quantile(lineup, z)[self._picks]

    def _draw(self, lineup: Scores, seed: int) -> np.ndarray:
        """For each resample, one of the quantiles; or for a line-up with several real entries, as many entries."""
        rng = np.random.default_rng(seed)
        if lineup.real > 1:
            return np.array([rng.choice(len(lineup.values), lineup.real, replace=False) for _ in range(self._count)])
        return rng.permutation(self._count)[:, None]

    def _at_each_quantile(self, lineup: Scores, z: Floats) -> Floats:
        """The z of the entry that each quantile falls on, with the entries laid end to end from 0 to 1."""
        if lineup.weights is not None:
            ends = lineup.weights.cumsum() / lineup.weights.sum()
            return np.asarray(z[ends.searchsorted(self._quantiles)])
        # The views share only the first round. An entry's rank there picks a place in this view's whole line-up.
        first_round = lineup.first_round or len(z)
        ranks = z[:first_round].argsort().argsort()
        fractions, entries = np.modf(self._quantiles * first_round)
        places = (ranks[entries.astype(int)] + fractions) * len(z) / first_round
        return np.asarray(np.sort(z).take(places.astype(int), mode="clip"))  # rounding can carry the last place over


class _Tally:
    """The sum and the maximum of z over one view's line-ups, for the real entries and for each resample."""

    def __init__(self) -> None:
        self._sum: Floats | float = 0.0
        self._highest: Floats | float = -math.inf
        self._highest_look_alike = -math.inf
        self._entries = 0

    def add(self, lineup: Scores, resampled: Floats) -> None:
        z = normal_scores(lineup)
        beyond_level = z[: lineup.real] - lineup.level
        for_a_fail = beyond_level - lineup.allowance
        # A field that a control picks out can still be doubted. Choices and decoys always lean the real one's way.
        always_leans = lineup.view.among != "alternatives" and lineup.view.score not in ("low", "shunned", "lead")
        for_a_doubt = for_a_fail if always_leans else beyond_level

        table = np.vstack([for_a_fail, for_a_doubt, resampled])
        sums = table.sum(axis=1)
        self._sum += sums - sums[_RESAMPLED].mean()
        self._highest = np.maximum(self._highest, table.max(axis=1))
        self._highest_look_alike = max(self._highest_look_alike, z[lineup.real :].max())
        self._entries += lineup.real

    def statistics(self) -> Floats:
        """The larger of Φ⁻¹(Φ(max z)^m) and Σz / √m, for m entries.

        Entries that move together widen the sum's spread. If it is above √m, it takes that one's place.
        """
        lower, upper = np.quantile(self._sum, ndtr([-1, 1]))
        of_the_sum = self._sum / max(self._entries**0.5, (upper - lower) / 2)
        of_the_highest = self._as_highest(self._highest) + _TIE_BREAK * np.tanh(of_the_sum)
        return np.asarray(np.maximum(of_the_highest, of_the_sum))

    def is_beyond_every_look_alike(self, statistic: float) -> bool:
        return bool(statistic > self._as_highest(self._highest_look_alike) + _TIE_BREAK)

    def _as_highest(self, z: Floats | float) -> Floats:
        """Φ⁻¹(Φ(z)^m): how surprising z is as the highest of m entries."""
        return np.asarray(ndtri_exp(self._entries * log_ndtr(z)))


def _p_and_chance(real: float, resampled: Floats, tallies: Collection[_Tally]) -> tuple[float, float]:
    """p is the share of resamples whose statistic is at least the real one, S.

    If S is beyond every look-alike in all V views, the chance is min(p, 2V Φ(−S)). That is Bonferroni's bound over
    the two statistics of each view.
    """
    at_least_as_high = int((resampled >= real - TIE).sum())
    p = max(1, at_least_as_high) / len(resampled)
    if all(tally.is_beyond_every_look_alike(real) for tally in tallies):
        return p, min(p, 2 * len(tallies) * float(ndtr(-real)))
    return p, p
