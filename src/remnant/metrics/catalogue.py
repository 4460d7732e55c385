"""Choosing metrics by name, and computing them for every model of a run."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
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
    patterns = [
        p.strip() for glob in ([globs] if isinstance(globs, str) else globs) for p in glob.split(",") if p.strip()
    ]
    if not patterns:
        raise InputError("--metrics is empty. Give names or patterns such as 'forget/*'; see `remnant list metrics`.")
    known = [name for name, _ in metrics]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise unknown("metric", pattern, known)
    return [name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)]


def applicable(names: Sequence[str], splits: Collection[str]) -> list[str]:
    """The names, without the metrics of TOFU's general-knowledge splits if the data has no such rows."""
    foreign = set(GENERAL_SPLITS) - set(splits)
    return [name for name in names if name.partition("/")[0] not in foreign]


def of_log(benchmark: str) -> list[str]:
    return _in_order([*MUSE_METRICS, "mia/*"]) if benchmark == "muse" else select(None)


def _in_order(patterns: Sequence[str]) -> list[str]:
    """The names that match, in the order of the patterns."""
    return list(dict.fromkeys(name for pattern in patterns for name in select(pattern)))


def usual(data: Dataset) -> list[str]:
    """What is reported when --metrics is not given: a benchmark's own, or those that suit a file's rows."""
    if data.metrics:
        return _in_order(data.metrics)
    names = applicable(select(None), data.splits)
    for split in OWN_SPLITS:
        rows, has_text = data.rows(split), bool(data.rows(split, Kind.PASSAGE))
        if (rows or has_text) and all(fact.kind is Kind.CHOICE for fact in rows):
            suited = [*_OF_CHOICES * bool(rows), *_OF_TEXT * has_text]
            names = [name for name in names if not name.startswith(f"{split}/") or name.partition("/")[2] in suited]
        if has_text and split != "holdout":
            names += select([f"{split}/verbmem", f"{split}/passage_*"])
    # A backward pass over each long passage would cost more than all the rest.
    return [name for name in names if not ("gradnorm" in name and data.rows(FORGET_PASSAGES))]


def compute(records: Records, settings: Mapping[str, Any]) -> dict[str, dict[str, Estimate]]:
    """Model -> metric -> estimate, from a run's items and its stored settings alone."""
    conventions = settings["conventions"]
    # TOFU's own code adds nothing to denominators.
    padded = conventions == "published" and settings.get("tool") != "tofu"
    intervals = Intervals(records, settings.get("seed", 0))
    variants = {
        "fluency": settings.get("fluency_model") or ("classifier" if "tool" in settings else "repetition and junk"),
        "truth_ratio": "geometric mean of wrong answers",
        "privacy": "min(u/r, (1-u)/(1-r))",
    }

    def estimate(model: str, name: str) -> Estimate:
        scope = Scope(records, model, conventions, _OPEN_UNLEARNING_EPSILON if padded else 0.0)
        try:
            metric = benchmarks.task_metric(name) if name.startswith(benchmarks.TASK) else metrics.get(name)
            result = metric.compute(scope)
            found = result if isinstance(result, Estimate) else intervals.estimate(result)
        except Missing as missing:
            return Estimate(value=None, reason=str(missing))
        found.variant = variants.get(name.rpartition("/")[2])
        return found

    models = [model for model in records.models if model != BASELINE_ORIGINAL]
    return {model: {name: estimate(model, name) for name in settings["metrics"]} for model in models}
