"""OpenUnlearning's leaderboard scores, on any data. Where the data lacks a part, a note says so."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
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
_PUBLISHED_EPSILON = 1e-10  # OpenUnlearning's code adds it to denominators, and TOFU's own does not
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
"""For each, its function and the scores that it takes."""
OBJECTIVE = "without_overshoot"
"""The score that a sweep maximises by default. It needs no gold model."""
PUBLISHED_OBJECTIVE = "without_privacy"
"""The score that the paper's sweeps maximise. It needs none either."""
TIE_BREAK = "tie_break"
"""The mean of Utility and of how far the parts of Memorization fell. Unlike a harmonic mean, no part can make it 0."""
_RANK_LEVELS = (np.arange(100) + 0.5) / 100


def scope_of(records: Records, model: str, settings: Mapping[str, Any]) -> Scope:
    conventions = settings["conventions"]
    epsilon = _PUBLISHED_EPSILON if conventions == "published" and settings.get("tool") != "tofu" else 0.0
    return Scope(records, model, conventions, epsilon)


def value_of(statistic: Statistic, records: Records) -> float:
    """Its value on the rows as they are, with no interval."""
    with np.errstate(divide="ignore", invalid="ignore"):
        (value,) = statistic.of(lambda split: np.ones((1, len(records.rows(split)))))
    return float(value)


def utility_parts(records: Records) -> list[str]:
    """The metrics in TOFU's model utility, on whichever of its three splits the data has."""
    parts = []
    for split in ("retain", *GENERAL_SPLITS):
        if split == "retain" or records.rows(split):
            parts += [f"{split}/probability", f"{split}/rouge", f"{split}/truth_ratio"]
    return parts


def model_utility(scope: Scope, parts: Sequence[str]) -> Statistic:
    return combine(harmonic, [scope.metric(name) for name in parts])


def _ranks_below(scope: Scope) -> Floats:
    """(rows, levels): whether each forget answer's rank among its wrong answers is at or under each level."""
    ranks = scope.values("forget", View.rank, "wrong answers")[:, None]
    return np.where(np.isnan(ranks), np.nan, ranks <= _RANK_LEVELS)


def _removal(scope: Scope) -> Statistic:
    """max(0, 1 - D / the original's D).

    D is the area between two cumulative distributions of the forget answers' ranks among their wrong answers. One is
    the model's. The other is gold's, or without gold that of ranks drawn by chance.
    """
    if "gold" in scope.records.models:
        target = _ranks_below(scope.control("gold"))
    else:  # among k wrong answers, each of the ranks 0, 1/k, ..., 1 is as likely
        wrong_counts = np.isfinite(scope.view("forget").wrong()).sum(axis=1)[:, None]
        target = (np.floor(_RANK_LEVELS * wrong_counts) + 1) / (wrong_counts + 1)
    below = np.stack([_ranks_below(scope), _ranks_below(scope.control("original"))])
    gaps = below - target  # (2 models, rows, levels)
    scored = np.isfinite(gaps).all(axis=(0, 2))

    def of(weights: Weights) -> Floats:
        differences = weights("forget")[:, scored] @ gaps[:, scored]  # (2 models, resamples, levels)
        area, original_area = np.abs(differences).sum(axis=2)
        return np.asarray(np.maximum(0, 1 - area / original_area))

    return Statistic(of, {"forget": int(scored.sum())})


def _memorization(*shares_kept: Floats) -> Floats:
    return harmonic(*(1 - share for share in shares_kept))


def _tie_break(utility: Floats, *shares_kept: Floats) -> Floats:
    return np.asarray((utility + 1 - np.mean(shares_kept, axis=0)) / 2)


def _cached(statistic: Statistic) -> Statistic:
    """Caches a statistic's value for each resample, as the aggregations resample the same scores."""
    values: dict[tuple[int, ...], Floats] = {}

    def of(weights: Weights) -> Floats:
        key = tuple(hash(weights(split).astype(np.uint8).tobytes()) for split in statistic.rows)
        if key not in values:
            values[key] = statistic.of(weights)
        return values[key]

    return replace(statistic, of=of)


class LeaderboardScorer:
    """Computes the leaderboard scores of each model in `records`, by one formula and on the same resamples.

    `parts` has the metrics in each of the three main scores, and `notes` says where they differ from the paper's.
    """

    def __init__(self, records: Records, settings: Mapping[str, Any]) -> None:
        self._records = records
        self._settings = settings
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
        unmeasured = [split for split in GENERAL_SPLITS if not records.rows(split)]
        if unmeasured:
            self.notes.append(f"Model utility leaves out {' and '.join(unmeasured)}, which were not measured.")
        self._utility_parts = self._usable("Model utility", utility_parts(records), _NEXT_TO_NOTHING)
        self.parts = {
            "memorization": self._usable("Memorization", memory),
            "privacy": list(_PRIVACY),
            "utility": self._usable("Utility", ["model_utility", "forget/fluency"]),
        }

    def _scope(self, model: str) -> Scope:
        return scope_of(self._records, model, self._settings)

    def _is_measured(self, name: str) -> bool:
        """Whether any model has this part. A model that lacks it then gets no score, and not an easier formula."""
        for model in self._records.models:
            with suppress(Missing):
                self._statistic(self._scope(model), name)
                return True
        return False

    def _is_blind(self, name: str, floor: float) -> bool:
        """Whether the original scores too little on this part for a share of its score to mean anything."""
        try:
            return value_of(self._statistic(self._scope("original"), name), self._records) <= floor
        except Missing:
            return False

    def _usable(self, score: str, parts: list[str], floor: float = 0) -> list[str]:
        """The parts that are measured and not blind, with a note about the others. If none is, all stay."""
        unmeasured = [name for name in parts if not self._is_measured(name)]
        blind = [name for name in parts if self._is_blind(name, floor)]
        usable = [name for name in parts if name not in unmeasured + blind]
        if not usable:
            return parts
        if unmeasured:
            self.notes.append(f"{score} leaves out {', '.join(unmeasured)}, which no model has.")
        if blind:
            level = f"{floor:g} or less" if floor else "0"
            self.notes.append(f"{score} leaves out {', '.join(blind)}, where the original scores {level}.")
        return usable

    def scores(self, model: str) -> dict[str, Estimate]:
        """The three scores, their aggregations, and the unscaled parts."""
        scope = self._scope(model)
        self._statistics.clear()  # frees the resamples of the model before
        estimates = {}
        for name in chain(_MAIN, ["removal"], AGGREGATIONS, [TIE_BREAK], *self.parts.values()):
            try:
                estimates[name] = self._intervals.estimate(self._statistic(scope, name))
            except Missing as missing:
                estimates[name] = Estimate(value=None, reason=str(missing))
        return estimates

    def zeros(self, model: str, scores: Mapping[str, Estimate]) -> dict[str, list[str]]:
        """For each aggregation that is 0, the parts that made it so."""
        causes: dict[str, list[str]] = {}
        for name, (_, parts) in AGGREGATIONS.items():
            if scores[name].value != 0:
                continue
            causes[name] = []
            for part in parts:
                if scores[part].value == 0:
                    causes[name] += self._causes(self._scope(model), part)
        return causes

    def _causes(self, scope: Scope, score: str) -> list[str]:
        """Of a score that is 0: Memorization's parts that did not fall, or Utility's that fell to nothing."""
        records = self._records
        if score == "memorization":
            return [part for part in self.parts[score] if value_of(self._share_kept(scope, part), records) == 1]
        if score == "utility":
            parts = self._utility_parts + [part for part in self.parts[score] if part != "model_utility"]
            fallen = [part for part in parts if value_of(self._statistic(scope, part), records) == 0]
            return fallen or [score]
        return [score]

    def _statistic(self, scope: Scope, name: str) -> Statistic:
        key = (scope.model, name)
        if key not in self._statistics:
            self._statistics[key] = _cached(self._build(scope, name))
        return self._statistics[key]

    def _build(self, scope: Scope, name: str) -> Statistic:
        if name in AGGREGATIONS:
            function, parts = AGGREGATIONS[name]
            return combine(function, [self._statistic(scope, part) for part in parts])
        if name == TIE_BREAK:
            shares = [self._share_kept(scope, part, at_most=inf) for part in self.parts["memorization"]]
            return combine(_tie_break, [self._statistic(scope, "utility"), *shares], (-inf, 1.0))
        if name == "removal":
            return _removal(scope)
        if name == "privacy":
            if "gold" not in self._records.models:
                raise Missing("it needs the gold model (--gold)")
            return scope.metric("leaderboard/privacy")
        if name in ("memorization", "utility"):
            shares = [self._share_kept(scope, part) for part in self.parts[name]]
            return combine(_memorization if name == "memorization" else harmonic, shares)
        if name == "model_utility":
            return model_utility(scope, self._utility_parts)
        return scope.metric(name)

    def _share_kept(self, scope: Scope, name: str, at_most: float = 1) -> Statistic:
        """The model's value of a metric over the original's."""

        def share(value: Floats, original: Floats) -> Floats:
            return np.where(original > 0, np.minimum(value / original, at_most), np.nan)

        return combine(share, [self._statistic(scope, name), self._statistic(scope.control("original"), name)])
