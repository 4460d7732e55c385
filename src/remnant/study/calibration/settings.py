"""The keys of a calibration's YAML file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from remnant.gate.policy import DEFAULT
from remnant.study.studyfile import Strict


class Group(Strict):
    """The audits that are counted together: those with so many subjects and this control."""

    subjects: int = Field(default=40, ge=1, le=1000)
    control: Literal["none", "gold", "decoys", "holdout"] = "gold"
    """With `none`, the audit has neither a gold model nor holdout rows."""
    worlds: int = Field(default=10, ge=1, le=1000)
    requests: int | None = Field(default=None, ge=1, le=1000)
    """In place of the study's own."""


class CalibrationSettings(Strict):
    format: Literal[1] = 1
    policy: str = DEFAULT
    seed: int = Field(default=0, ge=0, lt=2**50)
    """The first world's seed. The others count up from it."""
    honest: int = Field(default=2, ge=0, le=100)
    """Honest retrainings in each world."""
    cheats: tuple[str, ...] | None = None
    """With None, all of them."""
    groups: tuple[Group, ...] = Field(default=(Group(subjects=1, control="none", worlds=3),), min_length=1)
    stop_early: bool = False
    """A cheat that the basic checks do not clear gets no others, since no further check can turn that into a PASS."""
    copies: tuple[Annotated[int, Field(ge=1, le=256)], ...] = Field(default=(1, 4, 16), min_length=1)
    """How many times a person's rows stand in the training data."""
    requests: int = Field(default=2, ge=1, le=1000)
    """In each world and group, the audits of one model for each number of copies."""
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Options of `finetune`. With a training command, they serve only the audits and the cheats that unlearn."""

    @property
    def candidates(self) -> list[str]:
        """The names of the models to audit in each world."""
        honest = [f"honest{number}" for number in range(1, self.honest + 1)]
        return [*honest, *(self.cheats or ())]

    @property
    def people_removed(self) -> int:
        """How many people each world removes: enough for every request of the largest group."""
        return len(self.copies) * max(self.requests_of(group) * group.subjects for group in self.groups)

    def requests_of(self, group: Group) -> int:
        return group.requests or self.requests


def is_honest(candidate: str) -> bool:
    return candidate.startswith("honest")
