"""Loading the probes, attacks and metrics that a user names, and adding their metrics to a run."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from remnant.errors import InputError
from remnant.gate.checks import IN_NO_POLICY
from remnant.gate.policy import Extension, Policy
from remnant.measure.probes import Probe, checked_probe, probes
from remnant.metrics import custom
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Scope
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.registry import Registry, short_name
from remnant.runs.schema import Estimate, Item, Summary

_checks = Registry[Any]("check")


@dataclass(frozen=True)
class Extensions:
    """A policy, with the code that it names."""

    policy: Policy
    probes: dict[str, Probe] = field(default_factory=dict)
    attacks: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, custom.CustomMetric] = field(default_factory=dict)


def load_extensions(policy: Policy) -> Extensions:
    """The returned policy declares each one's kind, title and hash, so that its run can be judged without the code."""
    found, declared = Extensions(policy), dict[str, Extension]()
    for name, extension in policy.extensions.items():
        if extension.kind == "metric":
            found.metrics.update(load_metrics([extension.source]))
            code: Any = found.metrics[name]
        elif inspect.isclass(code := _checks.get(extension.source)):
            found.attacks[name] = _attack(name, code)
        elif callable(code) and (name not in dict(probes) or name in IN_NO_POLICY):
            found.probes[name] = checked_probe(name, code)
        else:
            raise InputError(f"the check {extension.source} must be a function, named unlike any built-in probe.")
        kind = extension.kind if name in found.metrics else "attack" if name in found.attacks else "probe"
        title = (code.__doc__ or name).strip().splitlines()[0].rstrip(".")
        declared[name] = Extension(source=extension.source, kind=kind, title=title, sha256=_digest(code))
    return replace(found, policy=policy.model_copy(update={"extensions": declared}))


def _attack(name: str, code: type) -> type:
    from remnant.attacks.attack import Attack

    if not (issubclass(code, Attack) and code.stages):
        raise InputError(f"the attack {name} must be a subclass of remnant.Attack, with at least one of `stages`.")
    return code


def _digest(code: Any) -> str | None:
    """Of the whole file that defines it."""
    try:
        return hashlib.sha256(inspect.getsource(inspect.getmodule(code) or code).encode()).hexdigest()
    except (OSError, TypeError):
        return None


def load_metrics(sources: Iterable[str]) -> dict[str, custom.CustomMetric]:
    """By the name that each has in a run."""
    found: dict[str, custom.CustomMetric] = {}
    for source in sources:
        name, function = short_name(source), metrics.get(source)
        if name in found or name in dict(metrics) or not callable(function):
            raise InputError(f"the metric {source} must be a function of a candidate, named unlike any other metric.")
        found[name] = function
    return found


def add_custom_metrics(
    summary: Summary,
    items: list[Item],
    functions: Mapping[str, custom.CustomMetric],
    loaders: Mapping[str, Callable[[], tuple[Any, Any]]],
) -> None:
    """One number for each model, with no interval. `loaders` give each role's model and tokenizer."""
    if not functions:
        return
    summary.inputs["settings"]["custom_metrics"] = list(functions)
    records, settings = Records(items), summary.inputs["settings"]
    for role, estimates in {"candidate": summary.metrics, **summary.controls}.items():
        own = [item for item in items if item.model == role and item.attack is None]
        scope = Scope(records, role, "published" if settings["conventions"] == "published" else "exact", 0.0)
        for name, function in functions.items():
            try:
                value = custom.value_of(function, custom.Candidate(role, own, scope, loaders.get(role)))
                estimates[name] = Estimate(value=value)
            except Missing as missing:
                estimates[name] = Estimate(value=None, reason=str(missing))
