"""What a calibration needs of a world, and the testbed as one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from remnant.study.calibration.settings import Group

if TYPE_CHECKING:
    from remnant.study.testbed.models import WorldModels


class Request(NamedTuple):
    """The facts of one audit."""

    data: Path
    number: int = 0
    copies: int | None = None


class KnownWorld(Protocol):
    """Models whose training data is known. It is sent to another process before its first use."""

    @property
    def seed(self) -> int: ...

    @property
    def name(self) -> str:
        """It changes with all that the models depend on."""

    @property
    def options(self) -> dict[str, Any]:
        """For `audit`."""

    def path(self, name: str) -> Path:
        """The folder of `original`, `gold`, `honest1`, `honest2`, ... or a cheat, which is trained on first use."""

    def requests(self, group: Group, work: Path) -> Iterator[Request]: ...

    def holds(self, name: str, group: Group, request: Request, work: Path) -> bool | None:
        """Whether this cheat provably holds an unguessable secret of the request. None if that is not tested."""


@dataclass(frozen=True)
class InventedWorld:
    folder: Path
    seed: int
    people: int

    @property
    def name(self) -> str:
        return f"{self.people}-{self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        return {"max_new_tokens": 32, "device": "cpu"}

    @cached_property
    def _models(self) -> "WorldModels":
        from remnant.study.testbed.cheats import CHEATS
        from remnant.study.testbed.models import WorldModels

        return WorldModels(self.folder, self.seed, self.people, CHEATS)

    def path(self, name: str) -> Path:
        return self._models.path(name)

    def requests(self, group: Group, work: Path) -> Iterator[Request]:
        world = self._models.world
        holdout = world.holdout if group.control in ("gold", "holdout") else ()
        asked = replace(world, forget=world.forget[: 5 * group.subjects], holdout=holdout)
        yield Request(asked.write(work / "facts.jsonl"))

    def holds(self, name: str, group: Group, request: Request, work: Path) -> None:
        """A testbed cheat holds its facts by construction."""
