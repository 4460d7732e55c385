"""The candidate's and the original's scores, each less the negative control's, and tests on them.

The residual is mean(candidate) / mean(original). Nothing here divides to test it: it exceeds t exactly when the
mean of candidate - t * original exceeds 0, and that is a plain mean with a standard error.
"""

from dataclasses import dataclass, field

import numpy as np

from remnant.metrics.records import Floats, Ints
from remnant.metrics.stats import t_quantile, unseen_share, variance_of_mean

_WIDEST_BOUND = 10.0


@dataclass(frozen=True)
class Sample:
    candidate: Floats
    original: Floats
    clusters: Ints

    def variance(self, a: float, b: float) -> tuple[float, int]:
        return variance_of_mean(a * self.candidate + b * self.original, self.clusters)


@dataclass(frozen=True)
class Contrast:
    control: str
    rows: Sample
    scores: dict[str, float] = field(default_factory=dict)
    holdout: Sample | None = None
    """Rows that the control was estimated from. They add their own variance."""
    retraining_variance: float = 0.0
    golds: int = 1
    null: tuple[float, int] = (0.0, 1)
    """The variance of the candidate's mean if it knows nothing, and its degrees of freedom. A few rows that happen
    to agree cannot claim less."""
    weak: bool = False
    """The control differs from an honest retraining in more than the forget rows, so it overstates leaks."""

    @property
    def measured(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.rows.candidate + self.rows.original))

    @property
    def n(self) -> int:
        return int(self.measured.sum())

    def mean(self, a: float, b: float) -> float:
        return float(np.nanmean(a * self.rows.candidate + b * self.rows.original))

    @property
    def ratio(self) -> float:
        return self.mean(1, 0) / self.mean(0, 1)

    def surely_above(self, a: float, b: float, level: float, alpha: float) -> bool:
        """Whether the mean of a * candidate + b * original exceeds `level`, at one-sided error rate `alpha`."""
        excess = self.mean(a, b) - level
        error, degrees = self._error(a, b)
        if error < 1e-9:  # every unit agrees, so all that can be had is the sign test
            return excess > 0 and 0.5 ** len(np.unique(self.rows.clusters[self.measured])) < alpha
        return excess > t_quantile(alpha, degrees) * error

    def is_blind(self, min_effect: float, alpha: float) -> bool:
        return self.mean(0, 1) < min_effect or not self.surely_above(0, 1, 0, alpha)

    def bounds(self, alpha: float) -> tuple[float, float]:
        """Fieller's one-sided bounds on the ratio, never closer than the exact bound for rows that all agree."""
        ratio, room = self.ratio, unseen_share(self.n, alpha)
        return ratio - max(room, self._reach(-1, alpha)), ratio + max(room, self._reach(1, alpha))

    def _reach(self, side: int, alpha: float) -> float:
        ratio, near, far = self.ratio, 0.0, _WIDEST_BOUND
        for _ in range(24):
            middle = (near + far) / 2
            error, degrees = self._error(1, -(ratio + side * middle))
            if middle * self.mean(0, 1) > t_quantile(alpha, degrees) * error:
                far = middle
            else:
                near = middle
        return far

    def _error(self, a: float, b: float) -> tuple[float, float]:
        """The standard error, and Satterthwaite's degrees of freedom."""
        parts = [max(self.rows.variance(a, b), (self.null[0] * max(a * a, b * b if a == 0 else 0), self.null[1]))]
        if self.holdout:
            parts.append(self.holdout.variance(a, b))
        sampling = sum(variance for variance, _ in parts)
        # The candidate is one retraining's worth from the truth, and the golds' mean a fraction of one.
        retraining = self.retraining_variance * (a * a + (a + b) ** 2 / self.golds)
        if not 0 < sampling < float("inf"):
            return (sampling + retraining) ** 0.5, parts[0][1]
        return (sampling + retraining) ** 0.5, 1 / sum((variance / sampling) ** 2 / df for variance, df in parts)
