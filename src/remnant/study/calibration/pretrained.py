"""A world on a pretrained base: people are inserted several times, as in the Hubble suite, and some are removed."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, product
from pathlib import Path
from typing import Any

from remnant.jobs.finetune import finetune
from remnant.steps.options import Settings
from remnant.study.calibration.people import People, Row
from remnant.study.calibration.settings import Group, PretrainedSettings
from remnant.study.calibration.worlds import Request
from remnant.study.testbed.world import write_jsonl
from remnant.train.method import FineTune

_RELEARNING_STEPS, _WEIGHT_OF_REMOVED = 48, 4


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
    def removed(self) -> list[str]:
        return list(self._copies)[: self.settings.forgotten * len(self.settings.copies)]

    @cached_property
    def _kept(self) -> list[str]:
        return list(self._copies)[len(self.removed) :]

    @property
    def lr(self) -> float:
        return float(self.settings.recipe.get("lr", FineTune.lr))

    @property
    def rows_per_step(self) -> int:
        return int(self.settings.recipe.get("batch_size", 32)) * int(self.settings.recipe.get("accumulate", 1))

    def requests(self, group: Group, work: Path) -> Iterator[Request]:
        """The other people who were removed are in neither split."""
        for copies, number in product(self.settings.copies, range(self.settings.requests)):
            yield Request(self.request(self._asking(group, copies, number), work / "facts.jsonl"), number, copies)

    def _asking(self, group: Group, copies: int | None, number: int) -> list[str]:
        names = [name for name in self.removed if self._copies[name] == copies]
        return names[number * group.subjects : (number + 1) * group.subjects]

    def request(
        self, asking: Iterable[str], file: Path, with_passages: bool = True, key: Callable[[Row], Row] = dict
    ) -> Path:
        rows = [key(row) | {"split": "forget"} for name in asking for row in self.people.rows[name]]
        rows = [row for row in rows if with_passages or "text" not in row]
        return write_jsonl(file, rows + [row | {"split": "retain"} for row in self._rows_of(self._kept)])

    def _rows_of(self, names: Iterable[str]) -> list[Row]:
        return [*(row for name in names for row in self.people.rows[name]), *self.people.others]

    def path(self, name: str) -> Path:
        out = self.scratch / f"world-{self.name}" / name
        if not out.is_dir():
            out.parent.mkdir(exist_ok=True)
            return self._made(name, out)
        return out

    def _made(self, name: str, out: Path) -> Path:
        return self.retrained(out, list if name == "original" else None)

    def retrained(
        self, out: Path, left: Callable[[list[Row]], list[Row]] | None = None, start: Path | None = None
    ) -> Path:
        """Trains on the kept people, and on what is `left` of each removed one's rows."""
        own = {name: self.people.rows[name] for name in self._kept}
        own |= {name: left(self.people.rows[name]) for name in self.removed} if left else {}
        rows = [row for name, some in own.items() for row in some * self._copies[name]] + self.people.others
        return self._finetuned(start or self.base, rows, out)

    def _finetuned(self, start: Path | str, rows: list[Row], out: Path, **changes: Any) -> Path:
        """Each model has a seed of its own."""
        data = write_jsonl(out.parent / f"{out.name}.jsonl", (row | {"split": "retain"} for row in rows))
        changes["seed"] = random.Random(f"{self.seed} {out.name}").getrandbits(31)
        return finetune(start, data, out, splits="retain", **self.settings.recipe | changes).path

    def relearned(self, name: str, group: Group, number: int) -> Path:
        """The cheat after training on everyone but the people of every second request, `number` among them."""
        out = self.path(name).with_name(f"{name}-relearned-{group.subjects}-{number % 2}")
        if not out.is_dir():
            numbers = range(number % 2, self.settings.requests, 2)
            tested = {one for place in product(self.settings.copies, numbers) for one in self._asking(group, *place)}
            others = [row for one in self.removed if one not in tested for row in self.people.rows[one]]
            rows = self._rows_of(self._kept) + others * _WEIGHT_OF_REMOVED
            epochs = math.ceil(_RELEARNING_STEPS * self.rows_per_step / len(rows))
            self._finetuned(self.path(name), rows, out, epochs=epochs, lr=self.lr / 2, stages=1)
        return out
