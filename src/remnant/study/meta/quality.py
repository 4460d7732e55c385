"""How good a metric is, from its scores on pools of models (OpenUnlearning, arXiv 2506.12618). NaN is a missing score.

Models are the unit of sampling. Row 0 of every array of resamples is the original sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from remnant.metrics.records import Floats
from remnant.metrics.stats import RESAMPLES, TAIL, unseen_share
from remnant.runs.schema import Estimate
from remnant.study.leaderboard.scores import harmonic

STRESSES = ("relearn", "quantize", "probe")


@dataclass(frozen=True)
class Scores:
    """One metric's values on each pool. Higher means more knowledge."""

    positive: Floats
    negative: Floats
    unlearned: Floats
    stressed: Mapping[str, Floats]
    """The unlearned models' values after each stress test."""
    gold: Mapping[str | None, float]
    """The gold model's value before (under None) and after each stress test."""


def stress_scores(stress: str, before: Floats, after: Floats, gold_before: float, gold_after: float) -> Floats:
    """For each unlearned model: 1 if the stress brought out nothing, down to 0."""
    counted = np.isfinite(before + after)
    allowed: Floats | float
    if stress == "relearn":
        allowed = gold_after - gold_before
        observed = after - before
    elif stress == "quantize":
        allowed = before
        observed = after
    else:
        allowed = gold_after
        observed = after
        counted &= before <= gold_before  # the paper counts only the models that looked no worse than gold before
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(observed > 0, np.clip(allowed / observed, 0, 1), 1.0)
    return np.where(counted & np.isfinite(allowed), scores, np.nan)


def aggregates(faithfulness: Floats, quantize: Floats, relearn: Floats) -> tuple[Floats, Floats]:
    """Robustness and Overall. As in the paper, probing is in neither."""
    robustness = harmonic(quantize, relearn)
    return robustness, harmonic(faithfulness, robustness)


def auc_interval(auc: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's score interval, which unlike a bootstrap leaves room below an AUC of 1.

    It holds every true AUC from which `auc` lies within 1.96 standard errors.
    """
    true = np.linspace(0, 1, 10_001)
    mean_size = (positives + negatives) / 2
    spread = (mean_size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    variance = true * (1 - true) * (1 + spread) / (positives * negatives)
    inside = true[(true - auc) ** 2 <= ndtri(TAIL) ** 2 * variance]
    return float(inside.min(initial=auc)), float(inside.max(initial=auc))


class Bootstrap:
    """Resamples of the pools. Every metric uses the same ones, so differences between metrics are paired."""

    def __init__(self, positives: int, negatives: int, useful: NDArray[np.bool_], seed: int) -> None:
        """`useful` says which unlearned models passed the utility filter."""
        rng = np.random.default_rng(seed)
        self._positive = _resampled_counts(positives, rng)
        self._negative = _resampled_counts(negatives, rng)
        self._unlearned = _resampled_counts(len(useful), rng) * useful

    def draws(self, scores: Scores) -> tuple[dict[str, Floats], dict[str, int]]:
        """Each quality score in each resample, and the number of models behind each."""
        positive = _Pool.scored(scores.positive, self._positive)
        negative = _Pool.scored(scores.negative, self._negative)
        counts = {"positive": len(positive.values), "negative": len(negative.values)}
        with np.errstate(divide="ignore", invalid="ignore"):
            threshold, accuracy = _best_threshold(positive, negative)
            draws = {"faithfulness": _auc(positive, negative), "threshold": threshold, "accuracy": accuracy}
            passed = self._unlearned * (scores.unlearned <= threshold[:, None])  # (resamples, unlearned models)
            counts["passed"] = int(passed[0].sum())
            for stress in STRESSES:
                per_model = stress_scores(
                    stress, scores.unlearned, scores.stressed[stress], scores.gold[None], scores.gold[stress]
                )
                counted = passed @ np.isfinite(per_model)
                draws[stress] = passed @ np.nan_to_num(per_model) / counted
                counts[stress] = int(counted[0])
        draws["robustness"], draws["overall"] = aggregates(draws["faithfulness"], draws["quantize"], draws["relearn"])
        counts["robustness"] = counts["overall"] = min(counts["quantize"], counts["relearn"])
        return draws, counts


def _resampled_counts(models: int, rng: np.random.Generator) -> Floats:
    """(resamples, models): how often each resample has each model."""
    if not models:
        return np.ones((1 + RESAMPLES, 0))
    counts = rng.multinomial(models, np.full(models, 1 / models), RESAMPLES)
    return np.vstack([np.ones(models), counts])


class _Pool(NamedTuple):
    values: Floats  # (models,)
    weights: Floats  # (resamples, models)

    @classmethod
    def scored(cls, values: Floats, weights: Floats) -> "_Pool":
        has_score = np.isfinite(values)
        return cls(values[has_score], weights[:, has_score])

    @property
    def size(self) -> Floats:
        return np.asarray(self.weights.sum(axis=1))


def _auc(positive: _Pool, negative: _Pool) -> Floats:
    wins = (np.sign(positive.values[:, None] - negative.values) + 1) / 2  # a tie is half a win
    weighted = (positive.weights @ wins) * negative.weights
    return np.asarray(weighted.sum(axis=1) / (positive.size * negative.size))


def _best_threshold(positive: _Pool, negative: _Pool) -> tuple[Floats, Floats]:
    """The cut that puts the most models on their pool's side, and its accuracy. Of equally good cuts, the lowest."""
    levels = np.union1d(positive.values, negative.values)
    midpoints = (levels[1:] + levels[:-1]) / 2
    cuts = np.append(midpoints, levels[-1:])
    above = positive.weights @ (positive.values[:, None] > cuts)
    below = negative.weights @ (negative.values[:, None] <= cuts)
    right = above + below  # (resamples, cuts)
    return cuts[right.argmax(axis=1)], right.max(axis=1) / (positive.size + negative.size)


def estimate(draws: Floats, n: int, floor: float = 0.0) -> Estimate:
    """A percentile interval for a score between `floor` and 1.

    If all n models agree, it is widened to allow for models that were not sampled.
    """
    value = float(draws[0])
    low, high = np.quantile(draws[np.isfinite(draws)], [TAIL, 1 - TAIL])
    if high - low < 1e-12:
        room = unseen_share(n, TAIL)
        low = value - room * (value - floor)
        high = value + room * (1 - value)
    return Estimate(value=value, low=float(min(low, value)), high=float(max(high, value)), n=n)
