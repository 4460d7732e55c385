"""`compare`: runs, or a series of checkpoints, side by side with paired differences."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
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

_STEP = re.compile(r"(?:checkpoint|step|epoch)[-_]?(\d+)$")
_FOR_MODELS = ("data", "columns", "encoding", "limit", "template", "system", "max_new_tokens")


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
    named = [*(runs if isinstance(runs, list | tuple) else [runs]), *more]
    given = [found for one in named for found in _series(one, alone=len(named) == 1)]
    if len(given) < 2:
        raise InputError("compare needs two runs or more, or a folder of checkpoints. Give another.")
    wanted = None if metrics is None else catalogue.select(metrics)
    names = comparable.labels([one if isinstance(one, str | os.PathLike) else "model" for one in given])
    if settings.redact:
        names = [f"run {at}" + (f", {m[0]}" if (m := _STEP.search(name)) else "") for at, name in enumerate(names, 1)]
    stored = {n: comparable.measured_run(one) for n, one in zip(names, given, strict=True) if _is_run(one, data)}
    for name, one in zip(names, given, strict=True):
        if name not in stored:
            resolve(one, "MODEL", settings.tokenizer, may_be_served=True)
    unused = [key for key, value in {"data": data, **options}.items() if value and key in _FOR_MODELS]
    if unused and len(stored) == len(given):
        option = unused[0].replace("_", "-")
        raise InputError(f"--{option} is for measuring models, and these are all runs. Leave it out.")
    plain = [name for name, run in stored.items() if not run.inputs["settings"].get("redact")]
    if settings.redact and plain:
        raise InputError(f"--redact: {plain[0]} was made without it, and names its subjects. Measure it again.")
    comparable.require_comparable(stored)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "run" if out is None else out
        destination = Destination(folder, settings.overwrite, [*given, *paths_of(data)])
        with destination.working():
            measured: dict[str, Run] = {}
            for number, (name, one) in enumerate(zip(names, given, strict=True), 1):
                if name not in stored:
                    progress.notice(f"[{number}/{len(given)}] {name}")
                    assert data is not None
                    own: Any = options | {"overwrite": True}
                    place = destination.partial / "evals" / str(number)
                    stored[name] = evaluate(one, data, place, metrics=metrics, **own)
                    comparable.require_comparable(stored)
                measured[name] = stored[name]
            run = publish(destination, *_compared(measured, wanted))
        if out is None:
            _ = run.items  # read before the folder goes
        return run


def _is_run(value: ModelArgument, data: DataArgument | None) -> bool:
    if data is not None:
        return comparable.is_run(value)
    if not isinstance(value, str | os.PathLike) or is_model_folder(Path(value).expanduser()):
        name = os.fspath(value) if isinstance(value, str | os.PathLike) else "one of these"
        raise InputError(f"{name} is a model, with no measurements to compare. Add --data, or give an eval run of it.")
    return True


def _series(value: ModelArgument, alone: bool) -> list[ModelArgument]:
    """Expands a folder into its checkpoints, by step. A model's folder is expanded only if it was given `alone`."""
    folder = Path(value).expanduser() if isinstance(value, str | os.PathLike) else None
    if folder is None or not folder.is_dir() or (is_model_folder(folder) and not alone) or comparable.is_run(folder):
        return [value]
    steps = [(int(match[1]), one) for one in folder.iterdir() if one.is_dir() and (match := _STEP.search(one.name))]
    return [one for _, one in sorted(steps)] or [value]


def _compared(runs: Mapping[str, Run], wanted: Sequence[str] | None) -> tuple[Summary, list[Item]]:
    warnings = comparable.require_comparable(runs)
    first = next(iter(runs.values()))
    plain = {name: [item for item in run.items if item.attack is None] for name, run in runs.items()}
    scopes = {name: scope_of(Records(plain[name]), "candidate", run.inputs["settings"]) for name, run in runs.items()}
    # Every run is resampled in the same way, by the first run's rows and subjects.
    intervals = Intervals(next(iter(scopes.values())).records, first.inputs["settings"].get("seed", 0))
    known = dict(catalogue.metrics)
    names = [
        name
        for name in wanted or [name for name in first.metrics if name in known and "_tpr_at_" not in name]
        if sum(name in run.metrics and run.metrics[name].value is not None for run in runs.values()) >= 2 or wanted
    ]
    if not names:
        raise InputError("these runs are not comparable: no metric has a value in two of them. Use the same --metrics.")

    absent = Estimate(value=None, reason="this run did not measure it")
    steps = [int(match[1]) if (match := _STEP.search(name)) else None for name in runs]
    entries: list[dict[str, Any]] = []
    for (label, run), step in zip(runs.items(), steps, strict=True):
        pair = (first, next(iter(scopes.values()))), (run, scopes[label])
        entries.append(
            {
                "name": label,
                "step": step,
                "verdict": run.verdict,
                "policy": run.policy.get("name"),
                "checks": {check.id: {"status": check.status, "value": check.value} for check in run.checks},
                "metrics": {name: run.metrics.get(name, absent).model_dump() for name in names},
                "differences": {name: _difference(name, *pair, intervals).model_dump() for name in names if entries},
            }
        )
    if len({run.policy["name"] for run in runs.values() if run.policy}) > 1:
        warnings.append("The verdicts were given under different policies.")
    warnings += [
        f"The runs have different {role} models, so their verdicts and checks are not held against the same."
        for role in ("original", "gold")
        if _differ_in(role, *runs.values())
    ]
    models = {f"candidate{number}": run.inputs["models"]["candidate"] for number, run in enumerate(runs.values(), 1)}
    inputs = Inputs(models=models, data=first.inputs["data"], settings=first.inputs["settings"] | {"metrics": names})
    items = [
        copy
        for number, some in enumerate(plain.values(), 1)
        for role in ("candidate", "original", "gold")
        for copy in comparable.scores_only([item for item in some if item.model == role], f"{role}{number}")
    ]
    return Summary(kind="compare", inputs=inputs, study={"runs": entries}, warnings=warnings), items


def _differ_in(role: str, *runs: Run) -> bool:
    return len({comparable.model_identity(run, role) for run in runs} - {None}) > 1


def _difference(name: str, before: tuple[Run, Scope], after: tuple[Run, Scope], intervals: Intervals) -> Estimate:
    try:
        for role in catalogue.metrics.get(name).controls:
            if _differ_in(role, before[0], after[0]):
                raise Missing(f"it is held against the {role} model, and the runs have different ones")
        old, new = (_statistic(name, *one) for one in (before, after))
        if before[0].metrics[name].variant != after[0].metrics[name].variant:
            raise Missing("the runs have different variants of it")
        if any(before[1].records.rows(split) != after[1].records.rows(split) for split in old.rows):
            raise Missing("the runs measured it on different rows")
        span = old.limits[1] - old.limits[0]
        if old.values is not None and new.values is not None:
            if not np.isfinite(change := new.values - old.values).any():
                raise Missing("no row has a score in both runs")
            paired = mean(next(iter(old.rows)), change)
            return intervals.estimate(Statistic(paired.of, paired.rows, (-span, span), change))
        span = span if np.isfinite(span) else 1e6
        return intervals.estimate(combine(lambda one, other: other - one, [old, new], (-span, span)))
    except Missing as missing:
        return Estimate(value=None, reason=str(missing))


def _statistic(name: str, run: Run, scope: Scope) -> Statistic:
    if name not in run.metrics:
        raise Missing("one of the runs did not measure it")
    found = catalogue.metrics.get(name).compute(scope)
    if isinstance(found, Estimate):
        raise Missing("it is no mean, so it has no paired interval")
    return found
