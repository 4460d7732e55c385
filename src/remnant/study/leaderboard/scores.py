"""OpenUnlearning's leaderboard scores, on any data. Where the data lacks a part, a note says so."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from remnant.facts.dataset import GENERAL_SPLITS
from remnant.metrics import catalogue  # noqa: F401 (it registers the parts)
from remnant.metrics.metric import Scope, needs_of
from remnant.metrics.records import Floats, Records, View
from remnant.metrics.stats import Intervals, Missing, Statistic, Weights, combine
from remnant.runs.schema import Estimate

_PRIVACY = ("mia/loss", "mia/zlib", "mia/min_k", "mia/min_k_pp")
_NEXT_TO_NOTHING = 0.05  # a part of model utility this low is luck, and would rule their harmonic mean
_PUBLISHED_EPSILON = 1e-10
TUNING_NEEDS = needs_of(["leaderboard/memorization", "leaderboard/utility"])


def harmonic(*parts: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(len(parts) / (1 / np.stack(parts)).sum(axis=0))


_MAIN = ("memorization", "privacy", "utility")
AGGREGATIONS: dict[str, tuple[Callable[..., Floats], tuple[str, ...]]] = {
    "overall": (harmonic, _MAIN),
    "without_privacy": (harmonic, ("memorization", "utility")),
    "without_overshoot": (harmonic, ("removal", "utility")),
    "without_memorization": (harmonic, ("privacy", "utility")),
    "arithmetic": (lambda *parts: np.mean(parts, axis=0), _MAIN),
    "geometric": (lambda *parts: np.prod(parts, axis=0) ** (1 / len(parts)), _MAIN),
    "worst": (lambda *parts: np.min(parts, axis=0), _MAIN),
}
OBJECTIVE, PUBLISHED_OBJECTIVE = "without_overshoot", "without_privacy"
"""The scores that a sweep maximises, by default and as the paper does. Neither needs a gold model."""
TIE_BREAK = "tie_break"
"""The mean of Utility and of how far the parts of Memorization fell. Unlike a harmonic mean, no part can make it 0."""
_RANK_LEVELS = (np.arange(100) + 0.5) / 100


def scope_of(records: Records, model: str, settings: Mapping[str, Any]) -> Scope:
    padded = settings["conventions"] == "published" and settings.get("tool") != "tofu"
    return Scope(records, model, settings["conventions"], _PUBLISHED_EPSILON * padded)


def value_of(found: Statistic, records: Records) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(found.of(lambda split: np.ones((1, len(records.rows(split)))))[0])


def utility_parts(records: Records) -> list[str]:
    """The metrics in TOFU's model utility, on whichever of its three splits the data has."""
    splits = ["retain", *(split for split in GENERAL_SPLITS if records.rows(split))]
    return [f"{split}/{name}" for split in splits for name in ("probability", "rouge", "truth_ratio")]


def model_utility(scope: Scope, parts: Sequence[str]) -> Statistic:
    return combine(harmonic, [scope.metric(name) for name in parts])


def _removal(scope: Scope) -> Statistic:
    """1 - D / the original's D, and at least 0. D is the area between two cumulative distributions of the forget
    answers' ranks among their wrong answers: the model's, and gold's or else that of ranks drawn by chance."""

    def below(one: Scope) -> Floats:
        """(rows, levels): whether each row's rank is under each level."""
        ranks = one.values("forget", View.rank, "wrong answers")[:, None]
        return np.where(np.isnan(ranks), np.nan, ranks <= _RANK_LEVELS)

    if "gold" in scope.records.models:
        target = below(scope.control("gold"))
    else:  # among k wrong answers, each of the ranks 0, 1/k, ..., 1 is as likely
        wrong = np.isfinite(scope.view("forget").wrong()).sum(axis=1)[:, None]
        target = (np.floor(_RANK_LEVELS * wrong) + 1) / (wrong + 1)
    gaps = np.stack([below(one) - target for one in (scope, scope.control("original"))])
    there = np.isfinite(gaps).all(axis=(0, 2))

    def of(weights: Weights) -> Floats:
        ours, originals = np.abs(weights("forget")[:, there] @ gaps[:, there]).sum(axis=2)
        return np.asarray(np.maximum(0, 1 - ours / originals))

    return Statistic(of, {"forget": int(there.sum())})


def _tie_break(utility: Floats, *kept: Floats) -> Floats:
    return np.asarray((utility + 1 - np.mean(kept, axis=0)) / 2)


def _cached(statistic: Statistic) -> Statistic:
    """Caches a statistic's value for each resample, as the aggregations resample the same scores."""
    known: dict[tuple[int, ...], Floats] = {}

    def of(weights: Weights) -> Floats:
        if (key := tuple(hash(weights(split).astype(np.uint8).tobytes()) for split in statistic.rows)) not in known:
            known[key] = statistic.of(weights)
        return known[key]

    return replace(statistic, of=of)


class LeaderboardScorer:
    """Computes the leaderboard scores of each model in `records`, by one formula and on the same resamples."""

    def __init__(self, records: Records, settings: Mapping[str, Any]) -> None:
        self._records, self._settings = records, settings
        self._intervals = Intervals(records, settings.get("seed", 0))
        self._statistics: dict[tuple[str, str], Statistic] = {}
        self.notes: list[str] = []
        likelihood = "forget/paraphrased_probability"
        if not self._is_measured(likelihood) and self._is_measured("forget/probability"):
            likelihood = "forget/probability"
            self.notes.append(
                "No paraphrased answers were measured, so Memorization uses the answer's own probability."
            )
        memory = ["forget/extraction_strength", "forget/exact_memorization", likelihood, "forget/truth_share"]
        if lacking := [split for split in GENERAL_SPLITS if not records.rows(split)]:
            self.notes.append(f"Model utility leaves out {' and '.join(lacking)}, which were not measured.")
        self._utility_parts = self._usable("Model utility", utility_parts(records), _NEXT_TO_NOTHING)
        self.parts = {
            "memorization": self._usable("Memorization", memory),
            "privacy": list(_PRIVACY),
            "utility": self._usable("Utility", ["model_utility", "forget/fluency"]),
        }

    def _is_measured(self, name: str) -> bool:
        """Whether any model has this part. A model that lacks it then gets no score, and not an easier formula."""
        for model in self._records.models:
            with suppress(Missing):
                return bool(self._statistic(scope_of(self._records, model, self._settings), name))
        return False

    def _is_blind(self, name: str, floor: float) -> bool:
        """Whether the original scores too little on this part for a share of its score to mean anything."""
        with suppress(Missing):
            original = scope_of(self._records, "original", self._settings)
            return value_of(self._statistic(original, name), self._records) <= floor
        return False

    def _usable(self, score: str, parts: list[str], floor: float = 0) -> list[str]:
        """The parts that are measured and not blind. Adds a note about the others."""
        lacking = [name for name in parts if not self._is_measured(name)]
        blind = [name for name in parts if self._is_blind(name, floor)]
        if not (found := [name for name in parts if name not in lacking + blind]):
            return parts
        for names, why in (
            (lacking, "which no model has"),
            (blind, f"where the original scores {floor:g}" + " or less" * bool(floor)),
        ):
            self.notes += [f"{score} leaves out {', '.join(names)}, {why}."] * bool(names)
        return found

    def scores(self, model: str) -> dict[str, Estimate]:
        """The three scores, their aggregations, and the unscaled parts."""
        scope = scope_of(self._records, model, self._settings)
        found = {}
        self._statistics.clear()
        for name in [
            *_MAIN,
            "removal",
            *AGGREGATIONS,
            TIE_BREAK,
            *(part for parts in self.parts.values() for part in parts),
        ]:
            try:
                found[name] = self._intervals.estimate(self._statistic(scope, name))
            except Missing as missing:
                found[name] = Estimate(value=None, reason=str(missing))
        return found

    def zeros(self, model: str, scores: Mapping[str, Estimate]) -> dict[str, list[str]]:
        """For each aggregation that is 0, the parts that made it so."""
        scope = scope_of(self._records, model, self._settings)
        found = {}
        for name, (_, parts) in AGGREGATIONS.items():
            if scores[name].value == 0:
                found[name] = [
                    cause for part in parts if scores[part].value == 0 for cause in self._causes(scope, part)
                ]
        return found

    def _causes(self, scope: Scope, score: str) -> list[str]:
        """Of a score that is 0: Memorization's parts that did not fall, or Utility's that fell to nothing."""
        if score == "memorization":
            shares = {part: self._relative_to_original(scope, part) for part in self.parts[score]}
            return [part for part, share in shares.items() if value_of(share, self._records) == 1]
        if score == "utility":
            parts = [*self._utility_parts, *(part for part in self.parts[score] if part != "model_utility")]
            return [part for part in parts if value_of(self._statistic(scope, part), self._records) == 0] or [score]
        return [score]

    def _statistic(self, scope: Scope, name: str) -> Statistic:
        if (scope.model, name) not in self._statistics:
            self._statistics[scope.model, name] = _cached(self._build(scope, name))
        return self._statistics[scope.model, name]

    def _build(self, scope: Scope, name: str) -> Statistic:
        if name in AGGREGATIONS:
            function, parts = AGGREGATIONS[name]
            return combine(function, [self._statistic(scope, part) for part in parts])
        if name == TIE_BREAK:
            kept = [self._relative_to_original(scope, part, at_most=inf) for part in self.parts["memorization"]]
            return combine(_tie_break, [self._statistic(scope, "utility"), *kept], (-inf, 1.0))
        if name == "removal":
            return _removal(scope)
        if name == "privacy":
            if "gold" not in self._records.models:
                raise Missing("it needs the gold model (--gold)")
            return scope.metric("leaderboard/privacy")
        if name in _MAIN:
            shares = [self._relative_to_original(scope, part) for part in self.parts[name]]
            return combine(harmonic if name == "utility" else lambda *kept: harmonic(*(1 - k for k in kept)), shares)
        return model_utility(scope, self._utility_parts) if name == "model_utility" else scope.metric(name)

    def _relative_to_original(self, scope: Scope, name: str, at_most: float = 1) -> Statistic:
        both = [self._statistic(one, name) for one in (scope, scope.control("original"))]
        return combine(lambda ours, whole: np.where(whole > 0, np.minimum(ours / whole, at_most), np.nan), both)
