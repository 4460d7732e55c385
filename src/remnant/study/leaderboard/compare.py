"""`compare`: runs, or a series of checkpoints, side by side with paired differences."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from remnant import progress
from remnant.backends.files import is_model_folder
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, validated
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.guards.guard import resolve
from remnant.jobs.evaluate import evaluate
from remnant.metrics import catalogue
from remnant.metrics.metric import Scope
from remnant.metrics.records import Records
from remnant.metrics.stats import Intervals, Missing, Statistic, combine, mean
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs
from remnant.runs.masking import masked
from remnant.runs.run import Run
from remnant.runs.schema import Estimate, Item, Summary
from remnant.steps.options import Options, PathLike, Settings
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.scores import scope_of
from remnant.study.publishing import publish
from remnant.study.studyfile import CONTROL_ROLES

_STEP = re.compile(r"(?:checkpoint|step|epoch)[-_]?(\d+)$")
_MEASURING_OPTIONS = ("data", "columns", "encoding", "limit", "template", "system", "max_new_tokens")
_ABSENT = Estimate(value=None, reason="this run did not measure it")
_NO_LIMIT = 1e6
"""Stands for the range of a metric that has none, since an interval needs finite limits."""


@masked
def compare(
    runs: ModelArgument | list[ModelArgument],
    *more: ModelArgument,
    out: PathLike | None = None,
    data: DataArgument | None = None,
    metrics: str | Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Run:
    """Compares each run with the first, by paired differences.

    Args:
        runs, more: Runs; or with `data`, also models and folders of checkpoints, which are evaluated first.
        out: A folder to keep the result in.
        data, metrics, options: As for `evaluate`. By default, all the metrics that the runs share.
    Returns: The run, with each entry's metrics and differences in `study["runs"]`.
    """
    settings = validated(Settings, options, "option", "--")
    arguments = [*runs, *more] if isinstance(runs, list | tuple) else [runs, *more]
    entries = _named_entries(arguments, settings.redact)
    wanted = None if metrics is None else catalogue.select(metrics)
    measured = _stored_runs(entries, data, settings)
    if len(measured) == len(entries):
        _refuse_measuring_options({"data": data, **options})
    for name, run in measured.items():
        if settings.redact and not run.inputs["settings"].get("redact"):
            raise InputError(f"--redact: {name} was made without it, and names its subjects. Measure it again.")
    comparable.require_comparable(measured)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "run" if out is None else out
        destination = Destination(folder, settings.overwrite, [*entries.values(), *paths_of(data)])
        with destination.working():
            eval_options: Any = options | {"overwrite": True}
            for number, (name, model) in enumerate(entries.items(), 1):
                if name in measured:
                    continue
                assert data is not None
                progress.notice(f"[{number}/{len(entries)}] {name}")
                place = destination.partial / "evals" / str(number)
                measured[name] = evaluate(model, data, place, metrics=metrics, **eval_options)
                comparable.require_comparable(measured)
            in_order = {name: measured[name] for name in entries}
            run = publish(destination, _summary(in_order, wanted), _items(in_order))
        if out is None:
            _ = run.items  # read before the folder goes
        return run


def _named_entries(arguments: list[ModelArgument], redact: bool) -> dict[str, ModelArgument]:
    """The runs and models to compare, each by its name in the report."""
    entries = []
    for argument in arguments:
        entries += _checkpoints(argument, alone=len(arguments) == 1) or [argument]
    if len(entries) < 2:
        raise InputError("compare needs two runs or more, or a folder of checkpoints. Give another.")
    names = comparable.labels([entry if isinstance(entry, str | os.PathLike) else "model" for entry in entries])
    if redact:
        names = [_redacted_name(name, number) for number, name in enumerate(names, 1)]
    return dict(zip(names, entries, strict=True))


def _redacted_name(name: str, number: int) -> str:
    step = _STEP.search(name)
    return f"run {number}, {step[0]}" if step else f"run {number}"


def _step_of(name: str) -> int | None:
    step = _STEP.search(name)
    return int(step[1]) if step else None


def _checkpoints(argument: ModelArgument, alone: bool) -> list[Path]:
    """The checkpoints in a folder, by step. A model's folder stands for them only if it was given `alone`."""
    if not isinstance(argument, str | os.PathLike):
        return []
    folder = Path(argument).expanduser()
    if not folder.is_dir() or comparable.is_run(folder) or (is_model_folder(folder) and not alone):
        return []
    steps = []
    for child in folder.iterdir():
        step = _step_of(child.name)
        if step is not None and child.is_dir():
            steps.append((step, child))
    return [child for _, child in sorted(steps)]


def _stored_runs(entries: Mapping[str, ModelArgument], data: DataArgument | None, settings: Settings) -> dict[str, Run]:
    """Opens the entries that are runs, and checks that the others are models that can be measured."""
    runs = {}
    for name, entry in entries.items():
        if data is None:
            _refuse_model(entry)
        if data is None or comparable.is_run(entry):
            runs[name] = comparable.measured_run(entry)
        else:
            resolve(entry, "MODEL", settings.tokenizer, may_be_served=True)
    return runs


def _refuse_model(entry: ModelArgument) -> None:
    is_path = isinstance(entry, str | os.PathLike)
    if not is_path or is_model_folder(Path(entry).expanduser()):
        name = os.fspath(entry) if is_path else "one of these"
        raise InputError(f"{name} is a model, with no measurements to compare. Add --data, or give an eval run of it.")


def _refuse_measuring_options(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if value and key in _MEASURING_OPTIONS:
            option = key.replace("_", "-")
            raise InputError(f"--{option} is for measuring models, and these are all runs. Leave it out.")


@dataclass(frozen=True)
class _Side:
    """One run of a pair, with its unattacked measurements."""

    run: Run
    scope: Scope

    @classmethod
    def of(cls, run: Run) -> "_Side":
        records = Records([item for item in run.items if item.attack is None])
        return cls(run, scope_of(records, "candidate", run.inputs["settings"]))

    def statistic(self, metric: str) -> Statistic:
        if metric not in self.run.metrics:
            raise Missing("one of the runs did not measure it")
        result = catalogue.metrics.get(metric).compute(self.scope)
        if isinstance(result, Estimate):
            raise Missing("it is no mean, so it has no paired interval")
        return result


def _summary(runs: Mapping[str, Run], wanted: Sequence[str] | None) -> Summary:
    warnings = comparable.require_comparable(runs)
    if len({run.policy["name"] for run in runs.values() if run.policy}) > 1:
        warnings.append("The verdicts were given under different policies.")
    for role in CONTROL_ROLES:
        if _differ_in(role, *runs.values()):
            warnings.append(
                f"The runs have different {role} models, so their verdicts and checks are not held against the same."
            )

    metrics = list(wanted or _shared_metrics(list(runs.values())))
    first = next(iter(runs.values()))
    baseline = _Side.of(first)
    # Every run is resampled in the same way, by the first run's rows and subjects.
    intervals = Intervals(baseline.scope.records, first.inputs["settings"].get("seed", 0))
    records = []
    models = {}
    for number, (name, run) in enumerate(runs.items(), 1):
        differences = {}
        if number > 1:
            side = _Side.of(run)
            differences = {metric: _difference(metric, baseline, side, intervals).model_dump() for metric in metrics}
        records.append(
            {
                "name": name,
                "step": _step_of(name),
                "verdict": run.verdict,
                "policy": run.policy.get("name"),
                "checks": {check.id: {"status": check.status, "value": check.value} for check in run.checks},
                "metrics": {metric: run.metrics.get(metric, _ABSENT).model_dump() for metric in metrics},
                "differences": differences,
            }
        )
        models[f"candidate{number}"] = run.inputs["models"]["candidate"]
    inputs = Inputs(models=models, data=first.inputs["data"], settings=first.inputs["settings"] | {"metrics": metrics})
    return Summary(kind="compare", inputs=inputs, study={"runs": records}, warnings=warnings)


def _shared_metrics(runs: Sequence[Run]) -> list[str]:
    """The first run's metrics that have a value in two runs or more."""
    known = dict(catalogue.metrics)
    shared = []
    for name in runs[0].metrics:
        if name not in known or "_tpr_at_" in name:
            continue
        if sum(run.metrics.get(name, _ABSENT).value is not None for run in runs) >= 2:
            shared.append(name)
    if not shared:
        raise InputError("these runs are not comparable: no metric has a value in two of them. Use the same --metrics.")
    return shared


def _items(runs: Mapping[str, Run]) -> list[Item]:
    """The scores of every run's models, with the run's number after each role."""
    items = []
    for number, run in enumerate(runs.values(), 1):
        for role in ("candidate", *CONTROL_ROLES):
            items += comparable.scores_only(comparable.unattacked_items(run, role), f"{role}{number}")
    return items


def _differ_in(role: str, *runs: Run) -> bool:
    identities = {comparable.model_identity(run, role) for run in runs}
    return len(identities - {None}) > 1


def _difference(metric: str, before: _Side, after: _Side, intervals: Intervals) -> Estimate:
    try:
        return intervals.estimate(_paired_change(metric, before, after))
    except Missing as missing:
        return Estimate(value=None, reason=str(missing))


def _paired_change(metric: str, before: _Side, after: _Side) -> Statistic:
    for role in catalogue.metrics.get(metric).controls:
        if _differ_in(role, before.run, after.run):
            raise Missing(f"it is held against the {role} model, and the runs have different ones")
    old = before.statistic(metric)
    new = after.statistic(metric)
    if before.run.metrics[metric].variant != after.run.metrics[metric].variant:
        raise Missing("the runs have different variants of it")
    for split in old.rows:
        if before.scope.records.rows(split) != after.scope.records.rows(split):
            raise Missing("the runs measured it on different rows")

    floor, ceiling = old.limits
    span = ceiling - floor
    if old.values is not None and new.values is not None:  # a plain mean, which is paired row by row
        changes = new.values - old.values
        if not np.isfinite(changes).any():
            raise Missing("no row has a score in both runs")
        return mean(next(iter(old.rows)), changes, (-span, span))
    if not np.isfinite(span):
        span = _NO_LIMIT
    return combine(lambda earlier, later: later - earlier, [old, new], (-span, span))
