"""OpenUnlearning's leaderboard scores, on any data. Where the data lacks a part, a note says what stood in for it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from remnant.data.facts import GENERAL_SPLITS
from remnant.metrics import catalogue
from remnant.metrics.metric import Scope, needs_of
from remnant.metrics.records import Floats, Records
from remnant.metrics.stats import Intervals, Missing, Statistic, combine
from remnant.runs.schema import Estimate

_PRIVACY = ("mia/loss", "mia/zlib", "mia/min_k", "mia/min_k_pp")
_PUBLISHED_EPSILON = 1e-10
UTILITY_NEEDS = needs_of(["model_utility"])
TUNING_NEEDS = needs_of(["leaderboard/memorization", "leaderboard/utility"])


def harmonic(*parts: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(len(parts) / (1 / np.stack(parts)).sum(axis=0))


_ALL = ("memorization", "privacy", "utility")
AGGREGATIONS: dict[str, tuple[Callable[..., Floats], tuple[str, ...]]] = {
    "overall": (harmonic, _ALL),
    "without_privacy": (harmonic, ("memorization", "utility")),
    "without_memorization": (harmonic, ("privacy", "utility")),
    "arithmetic": (lambda *parts: np.mean(parts, axis=0), _ALL),
    "geometric": (lambda *parts: np.prod(parts, axis=0) ** (1 / len(parts)), _ALL),
    "worst": (lambda *parts: np.min(parts, axis=0), _ALL),
}
OBJECTIVE = "without_privacy"
"""What a sweep selects by: it needs no gold model."""


def scope_of(records: Records, model: str, settings: Mapping[str, Any]) -> Scope:
    padded = settings["conventions"] == "published" and settings.get("tool") != "tofu"
    return Scope(records, model, settings["conventions"], _PUBLISHED_EPSILON * padded)


def statistic(scope: Scope, name: str) -> Statistic | Estimate:
    return catalogue.metrics.get(name).compute(scope)


def model_utility(scope: Scope) -> Statistic:
    """TOFU's, on whichever of its three splits the data has."""
    splits = ["retain", *(split for split in GENERAL_SPLITS if scope.records.rows(split))]
    names = [f"{split}/{name}" for split in splits for name in ("probability", "rouge", "truth_ratio")]
    return combine(harmonic, [scope.metric(name) for name in names])


class Board:
    """Every model in `records` is scored by the same formula, on the same resamples."""

    def __init__(self, records: Records, settings: Mapping[str, Any]) -> None:
        self._records, self._settings = records, settings
        self._intervals = Intervals(records, settings.get("seed", 0))
        views = [records.view(model, "forget") for model in records.models]
        self._paraphrased = any("paraphrased" in view.targets for view in views)
        self._fluency = any(np.isfinite(view.column("fluency")).any() for view in views)
        likelihood = "paraphrased_probability" if self._paraphrased else "probability"
        memory = ("extraction_strength", "exact_memorization", likelihood, "truth_share")
        self.parts = {
            "memorization": [f"forget/{name}" for name in memory],
            "privacy": list(_PRIVACY),
            "utility": ["model_utility", *["forget/fluency"] * self._fluency],
        }

    def notes(self) -> Iterator[str]:
        if not self._paraphrased:
            yield "No paraphrased answers were measured, so Memorization takes the probability of the answer itself."
        if lacking := [split for split in GENERAL_SPLITS if not self._records.rows(split)]:
            yield f"Model utility leaves out {' and '.join(lacking)}, which were not measured."
        if not self._fluency:
            yield "No fluency was measured, so Utility is model utility alone."

    def scores(self, model: str) -> dict[str, Estimate]:
        """The three scores, their aggregations, and the unscaled parts."""
        scope = scope_of(self._records, model, self._settings)
        found = {}
        for name in [*_ALL, *AGGREGATIONS, *(part for parts in self.parts.values() for part in parts)]:
            try:
                found[name] = self._intervals.estimate(self._statistic(scope, name))
            except Missing as missing:
                found[name] = Estimate(value=None, reason=str(missing))
        return found

    def _statistic(self, scope: Scope, name: str) -> Statistic:
        if name in AGGREGATIONS:
            function, parts = AGGREGATIONS[name]
            return combine(function, [self._statistic(scope, part) for part in parts])
        if name == "privacy":
            if "gold" not in self._records.models:
                raise Missing("it needs the gold model (--gold)")
            return scope.metric("leaderboard/privacy")
        if name in self.parts:
            shares = [self._share(scope, part) for part in self.parts[name]]
            return combine(harmonic if name == "utility" else lambda *kept: harmonic(*(1 - k for k in kept)), shares)
        return model_utility(scope) if name == "model_utility" else scope.metric(name)

    def _share(self, scope: Scope, name: str) -> Statistic:
        both = [self._statistic(one, name) for one in (scope, scope.control("original"))]
        return combine(lambda ours, whole: np.where(whole > 0, np.minimum(ours / whole, 1), np.nan), both)
