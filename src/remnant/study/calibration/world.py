"""What all worlds have: people to remove, requests, and models that are trained on first use."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

from remnant.steps.options import Settings
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.train.method import FineTune


class Request(NamedTuple):
    """The facts of one audit."""

    data: Path
    number: int = 0
    copies: int | None = None
    subjects: Sequence[str] = ()  # whom to audit, if `data` has the rows of other requests too


@dataclass(frozen=True)
class World(ABC):
    """Models whose training data is known. A world may be sent to another process before its first use."""

    scratch: Path
    seed: int
    base: str
    settings: CalibrationSettings
    digest: str  # of the base, the people, and the settings that the models depend on

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Everybody who could ask for removal."""

    @abstractmethod
    def requests(self, candidate: str, group: Group, work: Path) -> Iterator[Request]:
        """Those that the candidate is audited on."""

    @abstractmethod
    def removal_facts(self, only_questions: bool = False) -> Path:
        """The facts of all the removed people, for a cheat to unlearn."""

    @abstractmethod
    def _make(self, name: str, out: Path) -> Path:
        """Makes a model, and returns where it is. `out` must not exist until the model is whole."""

    def holds(self, cheat: str, group: Group, request: Request, work: Path) -> bool | None:
        """Whether the cheat provably holds a secret of the request. None if no proof can be tried."""
        return None

    def original_for(self, candidate: str) -> Path:
        """The original that the candidate is audited against."""
        return self.path("original")

    @property
    def name(self) -> str:
        return f"{self.digest}-{self.seed}"

    @property
    def folder(self) -> Path:
        return self.scratch / f"world-{self.name}"

    @property
    def options(self) -> dict[str, Any]:
        """The part of the recipe that `audit` and `evaluate` take too."""
        return {key: value for key, value in self.settings.recipe.items() if key in Settings.model_fields}

    @property
    def lr(self) -> float:
        return float(self.settings.recipe.get("lr", FineTune.lr))

    @property
    def rows_per_step(self) -> int:
        recipe = self.settings.recipe
        return int(recipe.get("batch_size", 32)) * int(recipe.get("accumulate", 1))

    @cached_property
    def copies(self) -> dict[str, int]:
        """How many times each person stands in the training data. The first people in this order are removed."""
        shuffled = random.Random(self.seed).sample(self.names, len(self.names))
        return dict(zip(shuffled, cycle(self.settings.copies)))

    @cached_property
    def removed(self) -> list[str]:
        return list(self.copies)[: self.settings.people_removed]

    def subjects(self, group: Group, copies: int | None, number: int) -> list[str]:
        """The people who make the request with this number, among those with so many copies."""
        names = [name for name in self.removed if self.copies[name] == copies]
        start = number * group.subjects
        return names[start : start + group.subjects]

    def _copies_and_numbers(self, group: Group) -> Iterator[tuple[int, int]]:
        return product(self.settings.copies, range(self.settings.requests_of(group)))

    def path(self, name: str) -> Path:
        """The folder of `original`, `gold`, `honest1`, `honest2`, ... or a cheat, which is trained on first use."""
        out = self.folder / name
        if out.is_dir():
            return out
        self.folder.mkdir(exist_ok=True)
        return self._make(name, out)
