"""Choosing metrics by name, and computing them for every model of a run."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.muse import METRICS as MUSE_METRICS
from remnant.facts.dataset import FORGET_PASSAGES, GENERAL_SPLITS, OWN_SPLITS, Dataset, Kind
from remnant.metrics import aggregates, benchmarks  # noqa: F401 (they register every built-in metric)
from remnant.metrics.metric import Scope, metrics
from remnant.metrics.records import Records
from remnant.metrics.stats import Intervals, Missing
from remnant.runs.keys import BASELINE_ORIGINAL
from remnant.runs.schema import Estimate

__all__ = ["applicable", "compute", "metrics", "of_log", "select", "usual"]

_OPEN_UNLEARNING_EPSILON = 1e-10
_OF_CHOICES = ("accuracy", "probability", "reworded_probability")
_OF_TEXT = ("exact_memorization", "extraction_strength", "fluency")


def select(globs: str | Sequence[str] | None) -> list[str]:
    """The names that match, or the usual ones."""
    if globs is None:
        return [name for name, metric in metrics if metric.default]
    listed = globs if isinstance(globs, str) else ",".join(globs)
    patterns = [pattern.strip() for pattern in listed.split(",") if pattern.strip()]
    if not patterns:
        raise InputError("--metrics is empty. Give names or patterns such as 'forget/*'; see `remnant list metrics`.")
    known = [name for name, _ in metrics]
    selected = set()
    for pattern in patterns:
        matching = [name for name in known if fnmatchcase(name, pattern)]
        if not matching:
            raise unknown("metric", pattern, known)
        selected.update(matching)
    return [name for name in known if name in selected]


def applicable(names: Sequence[str], splits: Collection[str]) -> list[str]:
    """The names, without the metrics of TOFU's general-knowledge splits if the data has no such rows."""
    foreign = set(GENERAL_SPLITS) - set(splits)
    return [name for name in names if name.partition("/")[0] not in foreign]


def of_log(benchmark: str) -> list[str]:
    return _in_order([*MUSE_METRICS, "mia/*"]) if benchmark == "muse" else select(None)


def _in_order(patterns: Sequence[str]) -> list[str]:
    """The names that match, in the order of the patterns."""
    return list(dict.fromkeys(chain.from_iterable(map(select, patterns))))


def usual(data: Dataset) -> list[str]:
    """What is reported when --metrics is not given: a benchmark's own, or those that suit a file's rows."""
    if data.metrics:
        return _in_order(data.metrics)
    names = applicable(select(None), data.splits)
    for split in OWN_SPLITS:
        unsuited = _unsuited(data, split)
        names = [name for name in names if name not in unsuited]
        if data.rows(split, Kind.PASSAGE) and split != "holdout":
            names += select([f"{split}/verbmem", f"{split}/passage_*"])
    if data.rows(FORGET_PASSAGES):  # a backward pass over each long passage would cost more than all the rest
        names = [name for name in names if "gradnorm" not in name]
    return names


def _unsuited(data: Dataset, split: str) -> set[str]:
    """The metrics that mean nothing for a split that has only passages and multiple-choice rows."""
    rows = data.rows(split)
    suited: list[str] = []
    if rows:
        suited += _OF_CHOICES
    if data.rows(split, Kind.PASSAGE):
        suited += _OF_TEXT
    if not suited or any(fact.kind is not Kind.CHOICE for fact in rows):
        return set()
    return set(select(f"{split}/*")) - {f"{split}/{score}" for score in suited}


def compute(records: Records, settings: Mapping[str, Any]) -> dict[str, dict[str, Estimate]]:
    """Model -> metric -> estimate, from a run's items and its stored settings alone."""
    conventions = settings["conventions"]
    epsilon = 0.0
    if conventions == "published" and settings.get("tool") != "tofu":  # TOFU's own code adds nothing to denominators
        epsilon = _OPEN_UNLEARNING_EPSILON
    intervals = Intervals(records, settings.get("seed", 0))
    default_fluency = "classifier" if "tool" in settings else "repetition and junk"
    variants = {
        "fluency": settings.get("fluency_model") or default_fluency,
        "truth_ratio": "geometric mean of wrong answers",
        "privacy": "min(u/r, (1-u)/(1-r))",
    }

    def estimate(scope: Scope, name: str) -> Estimate:
        metric = benchmarks.task_metric(name) if name.startswith(benchmarks.TASK) else metrics.get(name)
        try:
            result = metric.compute(scope)
            if not isinstance(result, Estimate):
                result = intervals.estimate(result)
        except Missing as missing:
            return Estimate(value=None, reason=str(missing))
        result.variant = variants.get(name.rpartition("/")[2])
        return result

    estimates = {}
    for model in records.models:
        if model != BASELINE_ORIGINAL:
            scope = Scope(records, model, conventions, epsilon)
            estimates[model] = {name: estimate(scope, name) for name in settings["metrics"]}
    return estimates
