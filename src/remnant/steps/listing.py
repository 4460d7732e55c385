"""The step of `list`: a sentence about each entry of each registry."""

from inspect import getdoc

from remnant.facts.benchmarks.registry import benchmarks
from remnant.gate.checks import RULES
from remnant.gate.policy import policies
from remnant.measure.probes import probes
from remnant.metrics.catalogue import metrics
from remnant.steps.training.methods import about, methods


def everything_available() -> dict[str, dict[str, str]]:
    return {
        "benchmarks": {name: getdoc(reader) or "" for name, reader in benchmarks},
        "metrics": {name: metric.about for name, metric in metrics},
        "probes": {name: getdoc(probe) or "" for name, probe in probes},
        "checks": {name: f"{rule.title} ({rule.axis})." for name, rule in RULES.items()},
        "methods": {name: about(method) for name, method in methods},
        "policies": {
            name: f"{policy.threat_model} Requires {', '.join(policy.required)}." for name, policy in policies
        },
    }
