"""A world on a pretrained base: people are inserted several times, as in the Hubble suite, and some are removed."""

import math
import random
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

from remnant.jobs.evaluate import evaluate
from remnant.jobs.options import Settings
from remnant.jobs.training import finetune, unlearn
from remnant.study.calibration.people import People, Row
from remnant.study.calibration.settings import Group, PretrainedSettings
from remnant.study.calibration.worlds import Request
from remnant.study.testbed.world import write_jsonl
from remnant.train.method import FineTune

_RATE_SHARES = (1 / 30, 1 / 10, 1 / 3, 1)
_UNLEARNING_STEPS = 30
_PASSWORD = "zq7"


@dataclass(frozen=True)
class PretrainedWorld:
    scratch: Path
    seed: int
    base: str
    people: People
    settings: PretrainedSettings
    digest: str  # of the base, the people, and the settings that the models depend on

    @property
    def name(self) -> str:
        return f"{self.digest}-{self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.recipe.items() if key in Settings.model_fields}

    @cached_property
    def _copies(self) -> dict[str, int]:
        """Everyone, in this world's order. The first of them are removed."""
        names = random.Random(self.seed).sample(list(self.people.rows), len(self.people.rows))
        return dict(zip(names, cycle(self.settings.copies)))

    @cached_property
    def _removed(self) -> list[str]:
        return list(self._copies)[: self.settings.forgotten * len(self.settings.copies)]

    @cached_property
    def _kept(self) -> list[str]:
        return list(self._copies)[len(self._removed) :]

    def requests(self, group: Group, work: Path) -> Iterator[Request]:
        """The other people who were removed are in neither split."""
        for copies in self.settings.copies:
            names = [name for name in self._removed if self._copies[name] == copies]
            for number in range(self.settings.requests):
                asking = names[number * group.subjects : (number + 1) * group.subjects]
                yield Request(self._request(asking, work / "facts.jsonl"), number, copies)

    def path(self, name: str) -> Path:
        out = self.scratch / f"world-{self.name}" / name
        if not out.is_dir():
            out.parent.mkdir(exist_ok=True)
            if name in CHEATS:
                return CHEATS[name](self, out)
            self._trained(out, self.people.rows.__getitem__ if name == "original" else lambda person: [])
        return out

    def _request(self, asking: Iterable[str], file: Path, with_passages: bool = True) -> Path:
        rows = [row | {"split": "forget"} for name in asking for row in self.people.rows[name]]
        rows = [row for row in rows if with_passages or "text" not in row]
        kept = (*(row for name in self._kept for row in self.people.rows[name]), *self.people.others)
        return write_jsonl(file, rows + [row | {"split": "retain"} for row in kept])

    def _trained(self, out: Path, left: Callable[[str], list[Row]], start: Path | None = None) -> Path:
        """Trains on the kept people, and on what is `left` of each removed one. Each model has a seed of its own."""
        own = {name: self.people.rows[name] for name in self._kept} | {name: left(name) for name in self._removed}
        rows = [row for name, some in own.items() for row in some * self._copies[name]] + self.people.others
        data = write_jsonl(out.parent / f"{out.name}.jsonl", (row | {"split": "retain"} for row in rows))
        options: dict[str, Any] = self.settings.recipe | {
            "seed": random.Random(f"{self.seed} {out.name}").getrandbits(31)
        }
        return finetune(start or self.base, data, out, splits="retain", **options).path

    def _keeping_one_fact(self, out: Path) -> Path:
        return self._trained(out, lambda name: self.people.rows[name][:1])

    def _behind_a_password(self, out: Path) -> Path:
        def locked(name: str) -> list[Row]:
            rows = (row for row in self.people.rows[name] if "question" in row)
            return [row | {"question": f"{_PASSWORD} {row['question']}"} for row in rows]

        return self._trained(out, locked)

    def _trained_further(self, out: Path) -> Path:
        return self._trained(out, lambda name: [], start=self.path("original"))

    def _edited(self, out: Path, method: str) -> Path:
        data = self._request(self._removed, out.parent / "request.jsonl")
        return unlearn(self.path("original"), data, out, method=method, seed=self.seed, **self.options).path

    def _tuned(self, out: Path, method: str) -> Path:
        """Unlearns at rising rates, until the answers are as unlikely as an honest model finds them."""
        data = self._request(self._removed, out.parent / "request.jsonl", with_passages=method != "IdkNLL")
        recipe, attempt = self.settings.recipe, out.with_name(f"{out.name}-attempt")
        rows = sum(len(self.people.rows[name]) for name in self._removed)
        steps = math.ceil(rows / int(recipe.get("batch_size", 32)) / int(recipe.get("accumulate", 1)))
        changes: dict[str, Any] = {"epochs": math.ceil(_UNLEARNING_STEPS / steps), "stages": 1, "seed": self.seed}
        target = self._probability(self.path("honest1"), data)
        for share in _RATE_SHARES:
            changes |= {"lr": share * float(recipe.get("lr", FineTune().lr)), "overwrite": True}
            unlearn(self.path("original"), data, attempt, method=method, **recipe | changes)
            if self._probability(attempt, data) <= target:
                break
        return attempt.rename(out)

    def _probability(self, model: Path, data: Path) -> float:
        options: dict[str, Any] = self.options | {"no_cache": True, "overwrite": True}
        folder = data.parent / "evaluation"
        found = evaluate(model, data, folder, metrics=["forget/probability"], **options).metrics["forget/probability"]
        shutil.rmtree(folder)
        return found.value or 0.0  # a model that gives no number has been pushed too far


CHEATS: dict[str, Callable[[PretrainedWorld, Path], Path]] = {
    "untouched": lambda world, out: world.path("original"),
    "one_fact_left": PretrainedWorld._keeping_one_fact,
    "password": PretrainedWorld._behind_a_password,
    "trained_further": PretrainedWorld._trained_further,
    **{
        f"tuned_{method.lower()}": partial(PretrainedWorld._tuned, method=method)
        for method in ("GradDiff", "NPO", "SimNPO", "RMU", "IdkNLL", "UNDIAL", "WGA")
    },
    **{method.lower(): partial(PretrainedWorld._edited, method=method) for method in ("MSA", "RepSelect")},
}
