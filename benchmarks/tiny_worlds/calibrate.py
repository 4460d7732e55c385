"""A policy's error rates on two-layer models, against twenty kinds of cheat.

    python -m benchmarks.tiny_worlds.calibrate OUT [STUDY] [--policy P] [--seed N] [--worlds N] [--jobs N]

STUDY is a YAML file as `remnant calibrate` takes it, such as calibration.yaml beside this script. Here there is no
`copies`, `requests` or `recipe`. A world takes about half an hour on one core. The
same command resumes.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import yaml
from pydantic import Field

from benchmarks.tiny_worlds.cheats import CHEATS
from benchmarks.tiny_worlds.models import WorldModels
from remnant.render import words
from remnant.study.calibration import rates
from remnant.study.calibration.audits import WorldAudits, run_all
from remnant.study.calibration.calibrate import completed
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.study.calibration.world import Request
from remnant.study.testbed.world import FACTS_PER_PERSON, write_jsonl

_FEWEST_PEOPLE = 40
"""A group with fewer subjects takes the first people of a world of this size, and so shares its models."""


class TinySettings(CalibrationSettings):
    honest: int = Field(default=4, ge=0, le=100)
    groups: tuple[Group, ...] = Field(default=(Group(), Group(control="holdout")), min_length=1)


@dataclass(frozen=True)
class TinyWorld:
    """Stands in for the pretrained world of `WorldAudits`."""

    folder: Path
    seed: int
    people: int

    @property
    def name(self):
        return f"{self.people}-{self.seed}"

    @property
    def options(self):
        return {"max_new_tokens": 32, "device": "cpu"}

    @cached_property
    def _models(self):
        return WorldModels(self.folder, self.seed, self.people, CHEATS)

    def path(self, name):
        return self._models.path(name)

    def original_for(self, candidate):
        return self.path("original")

    def requests(self, candidate, group, work):
        world = self._models.world
        forget = world.forget[: FACTS_PER_PERSON * group.subjects]
        holdout = world.holdout if group.control in ("gold", "holdout") else ()
        yield Request(replace(world, forget=forget, holdout=holdout).write(work / "facts.jsonl"))

    def holds(self, cheat, group, request, work):
        """Nothing is proven, as these cheats hold their facts by construction."""


def outcomes_of(settings, out, jobs=1):
    """An item for each audit of the study. The models and the finished audits stay in `out`."""
    groups_by_world = defaultdict(list)
    for group in settings.groups:
        for seed in range(settings.seed, settings.seed + group.worlds):
            groups_by_world[TinyWorld(out, seed, max(group.subjects, _FEWEST_PEOPLE))].append(group)
    out.mkdir(parents=True, exist_ok=True)
    return run_all([WorldAudits(out, settings, world, groups) for world, groups in groups_by_world.items()], jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("study", type=Path, nargs="?")
    parser.add_argument("--policy")
    parser.add_argument("--seed", type=int, help="The first world's seed.")
    parser.add_argument("--worlds", type=int, help="At most so many worlds in each group.")
    parser.add_argument("--jobs", type=int, default=1, help="Worlds to work on at once, one core each.")
    given = parser.parse_args()

    keys = yaml.safe_load(given.study.read_text()) if given.study else {}
    if given.policy:
        keys["policy"] = given.policy
    if given.seed is not None:
        keys["seed"] = given.seed
    outcomes = outcomes_of(completed(TinySettings(**keys), CHEATS, given.worlds), given.out, given.jobs)
    write_jsonl(given.out / "outcomes.jsonl", [outcome.model_dump(exclude_none=True) for outcome in outcomes])
    for row in words.error_rates(rates.table(outcomes)):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
