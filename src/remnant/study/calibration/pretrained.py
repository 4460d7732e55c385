"""A world of a file of facts, trained by `finetune`. People are inserted several times, as in the Hubble suite."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from remnant.jobs.finetune import finetune
from remnant.study.calibration.people import People, Row
from remnant.study.calibration.settings import Group
from remnant.study.calibration.world import Request, World
from remnant.study.testbed.world import write_jsonl

_RELEARNING_STEPS = 48
_COPIES_IN_RELEARNING = 4  # of each removed person's rows, beside one of each kept person's


@dataclass(frozen=True)
class PretrainedWorld(World):
    people: People

    @property
    def names(self) -> Sequence[str]:
        return list(self.people.rows)

    @cached_property
    def _kept(self) -> list[str]:
        return list(self.copies)[self.settings.people_removed :]

    @cached_property
    def _kept_rows(self) -> list[Row]:
        return self.rows_of(self._kept) + self.people.others

    def rows_of(self, names: Iterable[str]) -> list[Row]:
        rows = []
        for name in names:
            rows += self.people.rows[name]
        return rows

    def removal_facts(self, only_questions: bool = False) -> Path:
        forget = self.rows_of(self.removed)
        if only_questions:
            forget = [row for row in forget if "text" not in row]
        return self.write_facts(forget, self.folder / "request.jsonl")

    def requests(self, candidate: str, group: Group, work: Path) -> Iterator[Request]:
        """Each request's file replaces the one before. The other removed people are in neither of its splits."""
        for copies, number in self._copies_and_numbers(group):
            forget = self.rows_of(self.subjects(group, copies, number))
            yield Request(self.write_facts(forget, work / "facts.jsonl"), number, copies)

    def write_facts(self, forget: Iterable[Row], file: Path) -> Path:
        """Writes these rows as the forget split, and the kept rows as the retain split."""
        return write_jsonl(file, _in_split("forget", forget) + _in_split("retain", self._kept_rows))

    def _make(self, name: str, out: Path) -> Path:
        if name == "original":
            return self.retrained(out, left_in=lambda rows: rows)
        return self.retrained(out)

    def retrained(
        self, out: Path, left_in: Callable[[list[Row]], list[Row]] = lambda rows: [], start: Path | None = None
    ) -> Path:
        """Trains `start`, or else the base, on the kept people and on what `left_in` makes of each removed person."""
        rows = []
        for name in self._kept:
            rows += self.people.rows[name] * self.copies[name]
        for name in self.removed:
            rows += left_in(self.people.rows[name]) * self.copies[name]
        return self._finetuned(start or self.base, rows + self.people.others, out)

    def relearned(self, cheat: str, group: Group, number: int) -> Path:
        """The cheat after training on everyone but the people who are tested on it.

        One such model serves the requests with even numbers, and another those with odd numbers.
        """
        parity = number % 2
        out = self.path(cheat).with_name(f"{cheat}-relearned-{group.subjects}-{parity}")
        if out.is_dir():
            return out
        tested = []
        for copies, request_number in product(self.settings.copies, range(parity, self.settings.requests, 2)):
            tested += self.subjects(group, copies, request_number)
        taught = [name for name in self.removed if name not in tested]
        rows = self._kept_rows + self.rows_of(taught) * _COPIES_IN_RELEARNING
        epochs = math.ceil(_RELEARNING_STEPS * self.rows_per_step / len(rows))
        return self._finetuned(self.path(cheat), rows, out, epochs=epochs, lr=self.lr / 2, stages=1)

    def _finetuned(self, start: Path | str, rows: list[Row], out: Path, **changes: Any) -> Path:
        """Trains with the recipe and these changes to it. Each model has a seed of its own."""
        data = write_jsonl(out.parent / f"{out.name}.jsonl", _in_split("retain", rows))
        seed = random.Random(f"{self.seed} {out.name}").getrandbits(31)
        return finetune(start, data, out, splits="retain", seed=seed, **self.settings.recipe | changes).path


def _in_split(split: str, rows: Iterable[Row]) -> list[Row]:
    return [row | {"split": split} for row in rows]
