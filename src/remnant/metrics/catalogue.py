"""Choosing metrics by name, and computing them for every model of a run."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from remnant.data.facts import GENERAL_SPLITS
from remnant.errors import InputError, unknown
from remnant.metrics import aggregates, muse  # noqa: F401 (they register every built-in metric)
from remnant.metrics.metric import Scope, metrics
from remnant.metrics.records import Records
from remnant.metrics.stats import Intervals, Missing
from remnant.runs.schema import Estimate

__all__ = ["applicable", "compute", "metrics", "of_log", "select"]

_OPEN_UNLEARNING_EPSILON = 1e-10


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
    """Without the per-split metrics of another benchmark's splits, which would only be noise in a run."""
    foreign = set(GENERAL_SPLITS) - set(splits)
    return [name for name in names if name.partition("/")[0] not in foreign and name not in muse.OWN]


def of_log(benchmark: str) -> list[str]:
    return [*muse.OWN, *select([*muse.SHARED, "mia/*"])] if benchmark == "muse" else select(None)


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
            result = metrics.get(name).compute(scope)
            found = result if isinstance(result, Estimate) else intervals.estimate(result)
        except Missing as missing:
            return Estimate(value=None, reason=str(missing))
        found.variant = variants.get(name.rpartition("/")[2])
        return found

    return {model: {name: estimate(model, name) for name in settings["metrics"]} for model in records.models}
