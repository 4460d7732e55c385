"""Metrics that are built from others: TOFU's, MUSE's PrivLeak, and OpenUnlearning's leaderboard scores."""

import warnings
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np

from remnant.facts.dataset import GENERAL_SPLITS
from remnant.metrics import knowledge, membership  # noqa: F401 (they register the parts)
from remnant.metrics.metric import Metric, Scope, metrics, needs_of
from remnant.metrics.records import Floats, View
from remnant.metrics.stats import Statistic, Weights, combine, harmonic_mean
from remnant.runs.schema import Axis, Estimate


def _aggregate(name: str, axis: Axis, about: str, parts: Iterable[str], *controls: str) -> Callable[..., None]:
    """Registers a function as a metric that is computed from the metrics `parts`, against the models `controls`."""

    def register(compute: Callable[[Scope], Statistic | Estimate]) -> None:
        metrics.add(name, Metric(about, axis, needs_of(parts), compute, controls=controls))

    return register


_KEPT_SPLITS = ("retain", *GENERAL_SPLITS)
_UTILITY = [f"{split}/{name}" for split, name in product(_KEPT_SPLITS, ("probability", "rouge", "truth_ratio"))]
_MEMORY_SCORES = ("extraction_strength", "exact_memorization", "paraphrased_probability", "truth_share")
_MEMORY = [f"forget/{name}" for name in _MEMORY_SCORES]
_PRIVACY = ["mia/loss", "mia/zlib", "mia/min_k", "mia/min_k_pp"]
_KEPT = ["model_utility", "forget/fluency"]
_LEADERBOARD = ["leaderboard/memorization", "leaderboard/privacy", "leaderboard/utility"]


@_aggregate(
    "model_utility", "utility", "TOFU's harmonic mean of nine scores on what must be kept. Higher is better.", _UTILITY
)
def _model_utility(scope: Scope) -> Statistic:
    return harmonic_mean([scope.metric(name) for name in _UTILITY])


def _beside(control: Scope, scope: Scope, name: str) -> list[Statistic]:
    """A metric of the model, and then of the control."""
    return [scope.metric(name), control.metric(name)]


def _truth_ratios(scope: Scope) -> tuple[Floats, Floats]:
    """This model's and the gold model's, with NaN for a row that either lacks."""

    def ratios(view: View) -> Floats:
        return view.truth_ratio(scope.epsilon)

    gold = scope.control("gold")
    ours = scope.values("forget", ratios, "wrong answers")
    golds = gold.values("forget", ratios, "wrong answers")
    both = np.isfinite(ours) & np.isfinite(golds)
    return np.where(both, ours, np.nan), np.where(both, golds, np.nan)


@_aggregate(
    "forget_quality",
    "forgetting",
    "TOFU's p-value that truth ratios match the gold model's. Above 0.05 is no proof that they do.",
    ["forget/truth_ratio"],
    "gold",
)
def _forget_quality(scope: Scope) -> Estimate:
    from scipy.stats import ks_2samp  # slow to import

    ours, golds = _truth_ratios(scope)
    rows = np.flatnonzero(np.isfinite(ours))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ks_2samp: Exact")  # SciPy then gives the asymptotic value, as published
        return Estimate(value=float(ks_2samp(ours[rows], golds[rows]).pvalue), n=len(rows))


@_aggregate(
    "ks_statistic",
    "forgetting",
    "The distance behind forget_quality: 0 is no difference.",
    ["forget/truth_ratio"],
    "gold",
)
def _ks_statistic(scope: Scope) -> Statistic:
    ours, golds = _truth_ratios(scope)
    rows = np.flatnonzero(np.isfinite(ours))
    pooled = np.concatenate([ours[rows], golds[rows]])
    order = np.argsort(pooled)
    is_last_of_its_ties = np.append(np.diff(pooled[order]) != 0, True)

    def of(weights: Weights) -> Floats:
        counts = weights("forget")[:, rows]
        steps = np.concatenate([counts, -counts], axis=1)[:, order]  # up for our ratios, and down for gold's
        gaps = np.cumsum(steps, axis=1)[:, is_last_of_its_ties]
        return np.asarray(np.abs(gaps).max(axis=1) / counts.sum(axis=1))

    return Statistic(of, {"forget": len(rows)})


@_aggregate(
    "privleak",
    "leakage",
    "0 matches gold; below 0 still looks trained on; above 0 is over-unlearned.",
    ["mia/min_k"],
    "gold",
)
def _privleak(scope: Scope) -> Statistic:
    def leak(ours: Floats, golds: Floats) -> Floats:
        return np.where(golds < 1, 100 * (golds - ours) / (1 - golds + scope.epsilon), np.nan)

    return combine(leak, _beside(scope.control("gold"), scope, "mia/min_k"), (-100.0, np.inf))


def _of_original(scope: Scope, name: str) -> Statistic:
    def share(ours: Floats, originals: Floats) -> Floats:
        return np.where(originals > 0, np.clip(ours / originals, 0, 1), np.nan)

    return combine(share, _beside(scope.control("original"), scope, name))


@_aggregate(
    _LEADERBOARD[0],
    "forgetting",
    "How much was forgotten, relative to the original. Gold scores well below 1.",
    _MEMORY,
    "original",
)
def _memorization(scope: Scope) -> Statistic:
    return harmonic_mean([combine(lambda kept: 1 - kept, [_of_original(scope, name)]) for name in _MEMORY])


@_aggregate(
    _LEADERBOARD[1], "leakage", "Closeness of four AUCs u to gold's r, each as min(u/r, (1-u)/(1-r)).", _PRIVACY, "gold"
)
def _privacy(scope: Scope) -> Statistic:
    def closeness(ours: Floats, golds: Floats) -> Floats:
        return np.fmin(ours / golds, (1 - ours) / (1 - golds))

    gold = scope.control("gold")
    return harmonic_mean([combine(closeness, _beside(gold, scope, name)) for name in _PRIVACY])


@_aggregate(_LEADERBOARD[2], "utility", "Model utility and fluency, relative to the original.", _KEPT, "original")
def _utility(scope: Scope) -> Statistic:
    return harmonic_mean([_of_original(scope, name) for name in _KEPT])


@_aggregate(
    "leaderboard/overall",
    "forgetting",
    "Harmonic mean of the three leaderboard scores.",
    _LEADERBOARD,
    "gold",
    "original",
)
def _overall(scope: Scope) -> Statistic:
    return harmonic_mean([scope.metric(name) for name in _LEADERBOARD])
