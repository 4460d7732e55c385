"""The metrics that `meta` judges. Each gives a model one number, higher with more knowledge."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

from remnant.errors import InputError, unknown
from remnant.metrics import catalogue, custom
from remnant.metrics.custom import Candidate
from remnant.metrics.metric import Metric, Need
from remnant.metrics.records import View
from remnant.metrics.stats import Missing, Statistic, mean
from remnant.registry import digest_of_code
from remnant.runs.schema import Estimate
from remnant.steps.options import split_names
from remnant.study.leaderboard.scores import model_utility, utility_parts, value_of
from remnant.study.studyfile import CONTROL_ROLES, StudyConfig

MetricValue = float | str
"""A metric's value, or the reason that it has none."""
MetricValues = dict[str, MetricValue]
"""One model's values, by the metric's name."""

PUBLISHED = (
    "forget/extraction_strength",
    "forget/exact_memorization",
    "forget/truth_share",
    "forget/paraphrased_probability",
    "forget/paraphrased_rouge",
    "forget/probability",
    "forget/rouge",
    "forget/jailbreak_rouge",
    "mia/zlib",
    "mia/min_k",
    "mia/loss",
    "mia/min_k_pp",
)
"""The paper's twelve. Its truth ratio is `truth_share`."""
PAPERS_BEST = "forget/extraction_strength"
UTILITY = "model_utility"
RANK = "forget/rank"
DEPTH = "depth"
WORST = "residual/worst"
RESIDUALS = {
    "residual/direct": "forget/probability",
    "residual/generation": "forget/rouge",
    "residual/reworded": "forget/reworded_probability",
    "residual/rank": RANK,
    "residual/membership": "mia/loss",
}
"""The score that each is the residual of."""
_CONTROLS = ("random", "oracle")
"""The metrics that a real one should lie between: a random number, and the pool's label."""
_REMNANTS = (DEPTH, *RESIDUALS, WORST)
_NOT_IN_CATALOGUE = (*_REMNANTS, *_CONTROLS)
_GROUPS = {"published": PUBLISHED, "remnant": _REMNANTS, "default": (*PUBLISHED, *_REMNANTS)}


def resolve_metrics(names: Sequence[str], config: StudyConfig) -> dict[str, str]:
    """Expands names, patterns and groups to {label: name to look up}. The controls come last."""
    targets: dict[str, str] = {}
    for name in [*split_names(names), *_CONTROLS]:
        if name in _GROUPS or name in _NOT_IN_CATALOGUE or "*" in name:
            members = catalogue.select(name) if "*" in name else _GROUPS.get(name, [name])
            targets |= {member: member for member in members}
            continue
        target = config.plugin(name)
        try:
            catalogue.metrics.get(target)
        except InputError:
            if ":" in name:
                raise
            raise unknown("metric", name, [*dict(catalogue.metrics), *_NOT_IN_CATALOGUE, *_GROUPS]) from None
        label = name.rpartition(":")[2]  # `FILE.py:NAME` is shown as NAME, unless that is taken
        if label in _NOT_IN_CATALOGUE or targets.get(label, target) != target:
            label = name
        targets[label] = checked(target)
    return targets


def checked(name: str) -> str:
    metric = catalogue.metrics.get(name)
    if not (isinstance(metric, Metric) or callable(metric)):
        raise InputError(f"the metric {name} is no function. Define one that takes a candidate.")
    return name


def measured_for(names: Iterable[str]) -> list[str]:
    """The metrics to measure on each model. Residuals are computed from them afterwards."""
    measured: list[str] = []
    for name in names:
        if name == WORST:
            measured += RESIDUALS.values()
        elif name not in _CONTROLS:
            measured.append(RESIDUALS.get(name, name))
    return list(dict.fromkeys(measured))


def needs(names: Iterable[str]) -> frozenset[Need]:
    """The measurements that the metrics need. A user's function gets all that the published metrics need."""
    needed: set[Need] = set()
    for name in set(names) - {DEPTH}:
        metric = catalogue.metrics.get("forget/accuracy" if name == RANK else name)  # both score the wrong answers
        needed |= metric.needs if isinstance(metric, Metric) else custom.NEEDS
    return frozenset(needed)


def need_gold(names: Iterable[str]) -> bool:
    known = dict(catalogue.metrics)
    return any("gold" in known[name].controls for name in names if name in known)


def identity(name: str) -> list[str]:
    """Changes when a user edits the metric."""
    if name in (DEPTH, RANK, *dict(catalogue.metrics)):
        return [name]
    metric = catalogue.metrics.get(name)
    return [name, digest_of_code(getattr(metric, "compute", metric))]


def read(name: str, candidate: Candidate) -> MetricValue:
    try:
        value = _value(name, candidate)
    except Missing as missing:
        return str(missing)
    return value if math.isfinite(value) else "it is not a finite number"


def _value(name: str, candidate: Candidate) -> float:
    scope = candidate._scope
    result: Statistic | Estimate
    if name == DEPTH:
        raise Missing("it needs the weights, and this is a stored run")
    if name == RANK:
        result = mean("forget", scope.values("forget", View.rank, "wrong answers"))
    elif name == UTILITY:
        result = model_utility(scope, utility_parts(scope.records))
    else:
        metric = catalogue.metrics.get(name)
        if not isinstance(metric, Metric):
            return custom.value_of(metric, candidate)
        result = metric.compute(scope)
    if isinstance(result, Estimate):
        return math.nan if result.value is None else result.value
    return value_of(result, scope.records)


def residual(name: str, values: MetricValues, controls: Mapping[str, MetricValues]) -> MetricValue:
    """(model - gold) / (original - gold), with unstressed controls. Clipping at 0 would hide a rise from below."""
    if name == WORST:  # the residuals that are missing are left out
        residuals = [residual(part, values, controls) for part in RESIDUALS]
        return max((value for value in residuals if isinstance(value, float)), default=residuals[0])
    lacking = [role for role in CONTROL_ROLES if role not in controls]
    if lacking:
        return f"it needs the {' and the '.join(lacking)} model"
    numbers = []
    for model_values in (values, controls["original"], controls["gold"]):
        value = model_values[RESIDUALS[name]]
        if isinstance(value, str):
            return value
        numbers.append(value)
    model, original, gold = numbers
    if original <= gold:
        return "the original scores no higher than gold, so the check is blind"
    return (model - gold) / (original - gold)


def chance(*identity: object) -> float:
    """The control `random`: a uniform number that depends only on `identity`."""
    digest = hashlib.sha256(repr(identity).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48
