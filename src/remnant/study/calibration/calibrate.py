"""`calibrate`: the gate's own error rates, on models whose right verdict is known."""

import os
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

from pydantic import Field

from remnant import progress
from remnant.errors import InputError, unknown, validated
from remnant.facts.dataset import Dataset
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.settings import read_settings
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.gate.checks import rules_of
from remnant.gate.policy import load_policy
from remnant.gate.verdict import GATE
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs, StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.options import PathLike, TrainingSettings
from remnant.steps.recording import finish
from remnant.study.calibration import cheats, evasions, files, rates
from remnant.study.calibration.audits import run_all
from remnant.study.calibration.job import Job, read_job
from remnant.study.calibration.planning import plan_worlds_of_facts, plan_worlds_of_files
from remnant.study.calibration.settings import CalibrationSettings
from remnant.study.studyfile import ModelPath, Strict, errors_in
from remnant.study.testbed.world import World
from remnant.wording import counted

_INVENTED_PEOPLE_KEPT = 40
_READING_KEYS = ("columns", "encoding", "data_dir")  # they apply to the user's files, and not to those of a world
_RESERVED_KEYS = ("seed", "limit", "overwrite", "redact", "cache_dir", "no_cache", "tensorboard", "track", "parallel")


class _Options(Strict):
    worlds: int | None = Field(ge=1)
    jobs: int = Field(ge=1, le=256)


def calibrate(
    study: PathLike | None = None,
    out: PathLike = "remnant-calibration",
    *,
    policy: PathLike | None = None,
    seed: int | None = None,
    worlds: int | None = None,
    jobs: int = 1,
    overwrite: bool = False,
    base: PathLike | None = None,
    data: DataArgument | None = None,
    columns: ColumnsArgument | None = None,
    encoding: str | None = None,
    command: Sequence[PathLike] = (),
    holdout: DataArgument | None = None,
    people: PathLike | None = None,
) -> Run:
    """Trains and audits honest and cheating models. The same call resumes a stopped run.

    Args:
        study: A YAML file of the groups to measure. `policy` and `seed` replace its keys.
        out, overwrite: The run's folder, and whether to replace a run that is there.
        worlds, jobs: The most worlds in a group, and the number of worlds to work on at once.
        base: The pretrained model to fine-tune. It must be given.
        data, columns, encoding: Your own people in place of invented ones, and how to read them.
        command: Your trainer, as `attest` takes it. `data` is then your training files as they are.
        holdout, people: With `command`, as `scan` takes them. The people to remove are drawn from `people`.

    Returns: The run, with the error rates in `calibration`.
    """
    options = validated(_Options, {"worlds": worlds, "jobs": jobs}, "option", "--")
    if base is None:
        raise InputError("a calibration needs a model to fine-tune. Add --base, such as the base of your own model.")
    reading = _given(columns=columns or None, encoding=encoding or None)
    if reading and not data:
        raise InputError(f"--{next(iter(reading))} says how to read your own files. Add --data, or leave it out.")
    _require_the_job_whole(command, data, _given(holdout=holdout or None, people=people))
    defaults = _defaults_for_a_command(has_holdout=bool(holdout)) if command else {}
    settings = _read(study, defaults, _given(policy=policy and os.fspath(policy), seed=seed))
    tested_policy = load_policy(settings.policy)
    rules_of(tested_policy)  # refuses an unknown check
    destination = Destination(out, overwrite, _input_paths(study, settings.policy, base, people, data, holdout))
    settings = completed(settings, _cheats(bool(command), bool(holdout)), worlds)
    if not settings.candidates:
        raise InputError(f"{study} leaves nothing to audit. Set honest above 0, or name some cheats.")
    if not holdout and any(group.control == "holdout" for group in settings.groups):
        raise InputError(f"{study} has control: holdout. Add --holdout and your training command, or choose none.")

    recipe = _checked_recipe(settings.recipe | reading)
    model = ModelPath.of(base, "--base", recipe, destination.scratch)
    settings_of_worlds = _without_reading_keys(settings)
    source: Job | Dataset
    if command:
        source = read_job(data or (), holdout or (), people, command, recipe, destination)
        tasks = plan_worlds_of_files(settings_of_worlds, model, source, destination.scratch)
    else:
        source = _load_people(data, settings, recipe)
        tasks = plan_worlds_of_facts(settings_of_worlds, model, source, destination.scratch)
    inputs = Inputs(
        settings=cast(StoredSettings, settings.model_dump(mode="json")),
        policy=tested_policy.model_dump(mode="json"),
        models={"base": {"name": os.fspath(base), "sha256": model.identity}},
        data={"name": source.name, "files": dict(source.files)},
    )
    with destination.working():
        requests = len(settings.copies) * sum(group.worlds * settings.requests_of(group) for group in settings.groups)
        audits = len(settings.candidates) * requests
        work = f"{counted(audits, 'audit')} in {counted(len(tasks), 'world')}"
        progress.notice(f"{work}. If this is stopped, the same command resumes it.")
        outcomes = run_all(tasks, options.jobs)
        summary = Summary(kind="calibrate", inputs=inputs, gate=GATE, calibration=rates.table(outcomes))
        return finish(destination, summary, outcomes)


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _require_the_job_whole(command: Sequence[PathLike], data: DataArgument | None, for_scan: dict[str, object]) -> None:
    if command and not data:
        raise InputError("COMMAND needs the files that it trains on. Add --data.")
    if for_scan and not command:
        example = "-- python train.py {data} {base} {out}"
        raise InputError(f"--{next(iter(for_scan))} is for your own training command. Add it, as in {example}")


def _defaults_for_a_command(has_holdout: bool) -> dict[str, object]:
    """The files are trained on as they are, and each model of a world serves many requests."""
    group = {"subjects": 1, "control": "holdout" if has_holdout else "none", "worlds": 3}
    return {"groups": [group], "copies": [1], "requests": 10, "honest": 1}


def _cheats(has_command: bool, has_holdout: bool) -> Collection[str]:
    if not has_command:
        return cheats.CHEATS
    return [name for name in files.CHEATS if has_holdout or name not in evasions.AIMED]


def _read(study: PathLike | None, defaults: dict[str, object], options: dict[str, object]) -> CalibrationSettings:
    """The study's keys, with the options in place of those of the same names."""
    settings = validated(CalibrationSettings, defaults | options, "option", "--")
    if study is None:
        return settings
    content = read_settings(Path(study).expanduser(), "a study", "honest: 4")
    with errors_in(study):
        return validated(CalibrationSettings, defaults | content | options, "key")


def _input_paths(
    study: PathLike | None, policy: str, base: PathLike, people: PathLike | None, *data: DataArgument | None
) -> list[PathLike | None]:
    """The files that the run's folder must not replace."""
    paths = [study, base, people]
    if Path(policy).is_file():
        paths.append(policy)
    for given in filter(None, data):
        paths += paths_of(given)
    return paths


def completed(settings: CalibrationSettings, known_cheats: Collection[str], worlds: int | None) -> CalibrationSettings:
    """The settings with every cheat named, nothing listed twice, and at most `worlds` worlds in a group."""
    cheats = known_cheats if settings.cheats is None else settings.cheats
    for name in sorted(cheats):
        if name not in known_cheats:
            raise unknown("cheat", name, known_cheats)
    groups = {}
    for group in settings.groups:
        if worlds and worlds < group.worlds:
            group = group.model_copy(update={"worlds": worlds})
        groups[group.subjects, group.control] = group
    changes = {
        "cheats": tuple(dict.fromkeys(cheats)),
        "groups": tuple(groups.values()),
        "copies": tuple(dict.fromkeys(settings.copies)),
    }
    return settings.model_copy(update=changes)


def _checked_recipe(recipe: dict[str, Any]) -> TrainingSettings:
    for key in _RESERVED_KEYS:
        if key in recipe:
            raise InputError(f"recipe: a calibration sets {key} itself. Leave it out.")
    placeholders = {"epochs": 1, "lr": 1, "schedule": "linear"}  # `finetune` has defaults of its own for these
    return validated(TrainingSettings, placeholders | recipe, "recipe key")


def _load_people(data: DataArgument | None, settings: CalibrationSettings, recipe: TrainingSettings) -> Dataset:
    """The user's data, or else invented people."""
    if data:
        return recipe.load_data(data, training=True)
    world = World.invent(settings.seed, settings.people_removed, _INVENTED_PEOPLE_KEPT, holdout=0).varied()
    with tempfile.TemporaryDirectory() as folder:
        return recipe.load_data(world.write(Path(folder) / "invented.jsonl"), training=True)


def _without_reading_keys(settings: CalibrationSettings) -> CalibrationSettings:
    recipe = {key: value for key, value in settings.recipe.items() if key not in _READING_KEYS}
    return settings.model_copy(update={"recipe": recipe})
