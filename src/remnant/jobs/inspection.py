"""`check-data` and `list`. They make no run, and return plain data."""

from inspect import getdoc
from typing import Any

from remnant.errors import unknown, validated
from remnant.facts import loading
from remnant.facts.benchmarks.registry import benchmarks
from remnant.facts.describe import describe
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.sources import DataArgument
from remnant.runs.redaction import Redactor
from remnant.steps.options import PathLike, Settings


def check_data(
    data: DataArgument,
    *,
    data_dir: PathLike | None = None,
    columns: ColumnsArgument | None = None,
    encoding: str | None = None,
    pseudonyms: bool = False,
) -> dict[str, Any]:
    """Reads data without any model, and describes it.

    Args:
        data: A file, a folder, `SPLIT=FILE` values or a benchmark's name.
        data_dir, columns, encoding: How to read it, as in `audit`.
        pseudonyms: Whether to add what `redact=True` calls each subject.
    Returns: The data's `name`, counts for its `splits`, its secrets' `fields`, and `notes` on what is missing.
    """
    options = {"data_dir": data_dir, "columns": columns, "encoding": encoding}
    dataset = validated(Settings, options, "option", "--").load_data(data)
    if not dataset.metrics:
        loading.require_something_to_forget(dataset)
    return describe(dataset) | ({"pseudonyms": Redactor(dataset).subjects} if pseudonyms else {})


def list_available(kind: str | None = None) -> dict[str, dict[str, str]]:
    """Lists what can be chosen by name.

    Args:
        kind: One kind, such as `metrics`, `methods` or `policies`. By default, all.
    Returns: Kind -> name -> a sentence about it.
    """
    from remnant.gate.checks import RULES
    from remnant.gate.policy import policies
    from remnant.measure.probes import probes
    from remnant.metrics.catalogue import metrics
    from remnant.steps.training.methods import about, methods

    found = {
        "benchmarks": {name: getdoc(reader) or "" for name, reader in benchmarks},
        "metrics": {name: metric.about for name, metric in metrics},
        "probes": {name: getdoc(probe) or "" for name, probe in probes},
        "checks": {name: f"{rule.title} ({rule.axis})." for name, rule in RULES.items()},
        "methods": {name: about(method) for name, method in methods},
        "policies": {
            name: f"{policy.threat_model} Requires {', '.join(policy.required)}." for name, policy in policies
        },
    }
    if kind is None:
        return found
    if kind not in found:
        raise unknown("kind", kind, found)
    return {kind: found[kind]}
