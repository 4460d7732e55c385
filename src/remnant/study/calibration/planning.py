"""The worlds of a calibration, each with the groups that it serves."""

import hashlib
import json
from collections.abc import Callable, Sized
from pathlib import Path

from remnant.errors import InputError
from remnant.facts.dataset import Dataset
from remnant.study.calibration.audits import WorldAudits
from remnant.study.calibration.cheats import WorldWithCheats
from remnant.study.calibration.files import FilesWorld
from remnant.study.calibration.job import Job
from remnant.study.calibration.people import People
from remnant.study.calibration.settings import CalibrationSettings
from remnant.study.calibration.world import World
from remnant.study.studyfile import ModelPath

_FEWEST_PEOPLE_KEPT = 10


def plan_worlds_of_facts(
    settings: CalibrationSettings, base: ModelPath, dataset: Dataset, scratch: Path
) -> list[WorldAudits]:
    people = People.of(dataset)
    _require_enough(people.rows, settings, dataset.name, "with a subject column")
    digest = _digest(settings, base, people.rows, people.others)
    return _audits(settings, lambda seed: WorldWithCheats(scratch, seed, base.location, settings, digest, people))


def plan_worlds_of_files(settings: CalibrationSettings, base: ModelPath, job: Job, scratch: Path) -> list[WorldAudits]:
    _require_enough(job.names, settings, job.people or job.name, "or list them in --people")
    digest = _digest(settings, base, job.files, job.names, job.command, job.reading.columns)
    return _audits(settings, lambda seed: FilesWorld(scratch, seed, base.location, settings, digest, job))


def _require_enough(people: Sized, settings: CalibrationSettings, source: str, how: str) -> None:
    removed = settings.people_removed
    if len(people) < removed + _FEWEST_PEOPLE_KEPT:
        raise InputError(
            f"{source} has rows about {len(people)} people. Each world removes {removed} and keeps at least "
            f"{_FEWEST_PEOPLE_KEPT}. Give more people, {how}, or lower requests or subjects."
        )


def _digest(settings: CalibrationSettings, base: ModelPath, *data: object) -> str:
    models_depend_on = [base.identity, *data, settings.recipe, settings.copies, settings.people_removed]
    return hashlib.sha256(json.dumps(models_depend_on, default=str).encode()).hexdigest()[:12]


def _audits(settings: CalibrationSettings, world_of_seed: Callable[[int], World]) -> list[WorldAudits]:
    tasks = []
    for number in range(max(group.worlds for group in settings.groups)):
        world = world_of_seed(settings.seed + number)
        groups = [group for group in settings.groups if number < group.worlds]
        tasks.append(WorldAudits(world.scratch, settings, world, groups))
    return tasks
