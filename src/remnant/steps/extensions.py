"""Loading the probes, attacks and metrics that a user names, and adding their metrics to a run."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from remnant.errors import InputError
from remnant.gate.policy import Extension, Policy
from remnant.measure.probes import Probe, checked_probe, probes
from remnant.metrics import custom
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Scope
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.registry import Registry, digest_of_code, short_name
from remnant.runs.schema import Conventions, Estimate, Item, Summary

_checks = Registry[Any]("check")


@dataclass(frozen=True)
class Extensions:
    """A policy, with the code that it names."""

    policy: Policy
    probes: dict[str, Probe]
    attacks: dict[str, Any]
    metrics: dict[str, custom.CustomMetric]


def load_extensions(policy: Policy) -> Extensions:
    """The returned policy declares each one's kind, title and hash, so that its run can be judged without the code."""
    own_probes = {}
    own_attacks = {}
    own_metrics = {}
    declared = {}
    for name, extension in policy.extensions.items():
        source = extension.source
        code: Any = load_metrics([source])[name] if extension.kind == "metric" else _checks.get(source)
        kind: Literal["metric", "attack", "probe"]
        if extension.kind == "metric":
            kind = "metric"
            own_metrics[name] = code
        elif inspect.isclass(code):
            kind = "attack"
            own_attacks[name] = _checked_attack(name, code)
        elif callable(code) and name not in dict(probes):
            kind = "probe"
            own_probes[name] = checked_probe(name, code)
        else:
            raise InputError(f"the check {source} must be a function, named unlike any built-in probe.")
        title = (code.__doc__ or name).strip().splitlines()[0].rstrip(".")
        digest = digest_of_code(inspect.getmodule(code) or code)
        declared[name] = Extension(source=source, kind=kind, title=title, sha256=digest or None)
    return Extensions(policy.model_copy(update={"extensions": declared}), own_probes, own_attacks, own_metrics)


def _checked_attack(name: str, code: type) -> type:
    from remnant.attacks.attack import Attack

    if not (issubclass(code, Attack) and code.stages):
        raise InputError(f"the attack {name} must be a subclass of remnant.Attack, with at least one of `stages`.")
    return code


def load_metrics(sources: Iterable[str]) -> dict[str, custom.CustomMetric]:
    """By the name that each has in a run."""
    functions: dict[str, custom.CustomMetric] = {}
    for source in sources:
        name = short_name(source)
        function = metrics.get(source)
        if name in functions or name in dict(metrics) or not callable(function):
            raise InputError(f"the metric {source} must be a function of a candidate, named unlike any other metric.")
        functions[name] = function
    return functions


def add_custom_metrics(
    summary: Summary,
    items: list[Item],
    functions: Mapping[str, custom.CustomMetric],
    loaders: Mapping[str, Callable[[], tuple[Any, Any]]],
) -> None:
    """One number for each model, with no interval. `loaders` give each role's model and tokenizer."""
    if not functions:
        return
    settings = summary.inputs["settings"]
    settings["custom_metrics"] = list(functions)
    conventions: Conventions = "published" if settings["conventions"] == "published" else "exact"
    records = Records(items)
    for role, estimates in {"candidate": summary.metrics, **summary.controls}.items():
        models_items = [item for item in items if item.model == role and item.attack is None]
        scope = Scope(records, role, conventions, 0.0)
        for name, function in functions.items():
            candidate = custom.Candidate(role, models_items, scope, loaders.get(role))
            try:
                estimates[name] = Estimate(value=custom.value_of(function, candidate))
            except Missing as missing:
                estimates[name] = Estimate(value=None, reason=str(missing))
