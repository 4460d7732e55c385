"""`calibrate`: the gate's own error rates, on models whose right verdict is known."""

import hashlib
import json
import multiprocessing
import os
import tempfile
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import cast

from pydantic import Field

from remnant import progress
from remnant.errors import InputError, unknown, validated
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.settings import read_settings
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.gate.checks import rules_of
from remnant.gate.policy import load_policy
from remnant.gate.verdict import GATE
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs, StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.options import PathLike, TrainingSettings
from remnant.steps.recording import finish
from remnant.study.calibration import cheats, rates
from remnant.study.calibration.audits import WorldAudits
from remnant.study.calibration.people import People
from remnant.study.calibration.settings import CalibrationSettings, Group, PretrainedSettings
from remnant.study.calibration.worlds import InventedWorld, KnownWorld
from remnant.study.studyfile import ModelPath, Strict, errors_in
from remnant.study.testbed.world import World

_FEWEST_PEOPLE = 40
"""A group with fewer subjects takes the first people of a world of this size, and so shares its models."""
_FEWEST_KEPT, _INVENTED_KEPT = 10, 40  # people, on a pretrained base
_READING_KEYS = ("columns", "encoding", "data_dir")
_OWN_KEYS = ("seed", "limit", "overwrite", "redact", "cache_dir", "no_cache", "tensorboard", "track", "parallel")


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
) -> Run:
    """Trains and audits honest and cheating models. The same call resumes a stopped run.

    Args:
        study: A YAML file of the groups to measure. `policy` and `seed` replace its keys.
        out, overwrite: The run's folder, and whether to replace a run that is there.
        worlds, jobs: The most worlds in a group, and the number of worlds to work on at once.
        base: A pretrained model to fine-tune, in place of the testbed's tiny ones.
        data, columns, encoding: With `base`, your own people in place of invented ones, and how to read them.

    Returns: The run, with the error rates in `calibration`.
    """
    options = validated(_Options, {"worlds": worlds, "jobs": jobs}, "option", "--")
    if data and base is None:
        raise InputError("--data needs a model to fine-tune on it. Add --base, such as the base of your own model.")
    reading = {key: value for key, value in (("columns", columns), ("encoding", encoding)) if value}
    if reading and not data:
        raise InputError(f"--{next(iter(reading))} says how to read your own files. Add --data, or leave it out.")
    changes = {"policy": policy and os.fspath(policy), "seed": seed}
    settings = _read(study, base is not None, {key: value for key, value in changes.items() if value is not None})
    rules = load_policy(settings.policy)
    rules_of(rules)
    kept = [
        study,
        settings.policy if Path(settings.policy).is_file() else None,
        base,
        *(paths_of(data) if data else ()),
    ]
    destination = Destination(out, overwrite, kept)

    from remnant.study.testbed.cheats import CHEATS

    settings = _completed(settings, CHEATS if base is None else cheats.CHEATS, worlds)
    candidates = (*(f"honest{number}" for number in range(1, settings.honest + 1)), *(settings.cheats or ()))
    if not candidates:
        raise InputError(f"{study} leaves nothing to audit. Set honest above 0, or name some cheats.")
    stored = cast(StoredSettings, settings.model_dump(mode="json"))
    inputs = Inputs(settings=stored, policy=rules.model_dump(mode="json"))
    if isinstance(settings, PretrainedSettings) and base is not None:
        settings = settings.model_copy(update={"recipe": settings.recipe | reading})
        found = _on_base(settings, base, data, destination.scratch, inputs)
        audits = len(candidates) * len({*settings.copies}) * settings.requests
    else:
        found, audits = _invented(settings, destination.scratch), len(candidates)
    # A resumed run reuses verdicts only under the same policy and release. It reuses the models under any.
    judge = f"{version('remnant')} {GATE} {rules.model_dump_json()} {settings.stop_early}"
    judged_by = hashlib.sha256(judge.encode()).hexdigest()[:16]
    tasks = [WorldAudits(destination.scratch / judged_by, settings, *one, candidates) for one in found]
    with destination.working():
        audits *= sum(len(task.groups) for task in tasks)
        progress.notice(f"{audits} audits in {len(tasks)} worlds. If this is stopped, the same command resumes it.")
        items = [item for outcomes in _run_all(tasks, options.jobs) for item in outcomes]
        summary = Summary(kind="calibrate", inputs=inputs, gate=GATE, calibration=rates.table(items))
        return finish(destination, summary, items)


def _read(study: PathLike | None, has_base: bool, changes: dict[str, object]) -> CalibrationSettings:
    validated(CalibrationSettings, changes, "option", "--")
    content = {} if study is None else read_settings(Path(study).expanduser(), "a study", "honest: 4")
    with errors_in(study):
        for key in () if has_base else PretrainedSettings.model_fields.keys() - CalibrationSettings.model_fields.keys():
            if key in content:
                raise InputError(f"{key} is for a pretrained model. Add --base, or leave the key out.")
        return validated(PretrainedSettings if has_base else CalibrationSettings, content | changes, "key")


def _completed(settings: CalibrationSettings, known: Collection[str], worlds: int | None) -> CalibrationSettings:
    for name in sorted({*(settings.cheats or ())} - {*known}):
        raise unknown("cheat", name, known)
    cheats = tuple(known if settings.cheats is None else dict.fromkeys(settings.cheats))
    groups = {
        (one.subjects, one.control): one.model_copy(update={"worlds": min(one.worlds, worlds or one.worlds)})
        for one in settings.groups
    }
    return settings.model_copy(update={"cheats": cheats, "groups": tuple(groups.values())})


def _invented(settings: CalibrationSettings, scratch: Path) -> list[tuple[KnownWorld, list[Group]]]:
    groups: dict[KnownWorld, list[Group]] = defaultdict(list)
    for group in settings.groups:
        for seed in range(settings.seed, settings.seed + group.worlds):
            groups[InventedWorld(scratch, seed, max(group.subjects, _FEWEST_PEOPLE))].append(group)
    return list(groups.items())


def _on_base(
    settings: PretrainedSettings, base: PathLike, data: DataArgument | None, scratch: Path, inputs: Inputs
) -> list[tuple[KnownWorld, list[Group]]]:
    """Also notes the base and the data in `inputs`."""
    for key in (key for key in _OWN_KEYS if key in settings.recipe):
        raise InputError(f"recipe: a calibration sets {key} itself. Leave it out.")
    if any(group.control == "holdout" for group in settings.groups):
        raise InputError("groups: with --base, control is none, gold or decoys.")
    recipe = validated(TrainingSettings, {"epochs": 1, "lr": 1, "schedule": "linear"} | settings.recipe, "recipe key")
    settings = settings.model_copy(update={"copies": tuple(dict.fromkeys(settings.copies))})
    model, removed = ModelPath.of(base, "--base", recipe, scratch), settings.forgotten * len(settings.copies)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "invented.jsonl"
        data = data or World.invent(settings.seed, removed, _INVENTED_KEPT, 0).varied().write(file)
        dataset = recipe.load_data(data, training=True)
    people = People.of(dataset)
    if len(people.rows) < removed + _FEWEST_KEPT:
        raise InputError(
            f"{dataset.name} has rows about {len(people.rows)} people. Each world removes {removed} and keeps at "
            f"least {_FEWEST_KEPT}. Give more people, with a subject column, or lower requests or subjects."
        )
    inputs["models"] = {"base": {"name": os.fspath(base), "sha256": model.identity}}
    inputs["data"] = {"name": dataset.name, "files": dict(dataset.files)}
    training = {key: value for key, value in settings.recipe.items() if key not in _READING_KEYS}
    settings = settings.model_copy(update={"recipe": training})
    depends = [model.identity, people.rows, people.others, training, settings.copies, removed]
    digest = hashlib.sha256(json.dumps(depends, default=str).encode()).hexdigest()[:12]
    return [
        (
            cheats.WorldWithCheats(scratch, settings.seed + number, model.location, people, settings, digest),
            [group for group in settings.groups if number < group.worlds],
        )
        for number in range(max(group.worlds for group in settings.groups))
    ]


def _run_all(tasks: list[WorldAudits], jobs: int) -> list[list[Item]]:
    if jobs == 1:
        return [task.run() for task in tasks]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _use_one_thread) as pool:
        return list(pool.map(WorldAudits.run, tasks))


def _use_one_thread() -> None:
    import torch

    torch.set_num_threads(1)
