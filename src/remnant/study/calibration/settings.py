"""The keys of a calibration's YAML file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from remnant.gate.policy import DEFAULT
from remnant.study.studyfile import Strict


class Group(Strict):
    subjects: int = Field(default=40, ge=1, le=1000)
    control: Literal["gold", "holdout", "decoys", "none"] = "gold"
    """With `none`, the audit has neither a gold model nor holdout rows."""
    worlds: int = Field(default=10, ge=1, le=1000)


class CalibrationSettings(Strict):
    format: Literal[1] = 1
    policy: str = DEFAULT
    seed: int = Field(default=0, ge=0, lt=2**50)
    """The first world's seed. The others count up from it."""
    honest: int = Field(default=4, ge=0, le=100)
    """Honest retrainings in each world."""
    cheats: tuple[str, ...] | None = None
    groups: tuple[Group, ...] = Field(default=(Group(), Group(control="holdout")), min_length=1)
    stop_early: bool = False
    """A cheat that fails the basic checks gets no others, since no further check can turn that into a PASS."""


class PretrainedSettings(CalibrationSettings):
    """The keys with --base."""

    honest: int = Field(default=2, ge=0, le=100)
    groups: tuple[Group, ...] = Field(default=(Group(subjects=1, control="none", worlds=3),), min_length=1)
    copies: tuple[Annotated[int, Field(ge=1, le=256)], ...] = Field(default=(1, 4, 16), min_length=1)
    """How many times a person's rows stand in the training data."""
    requests: int = Field(default=2, ge=1, le=1000)
    """In each world and group, the audits of one model for each number of copies."""
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Options of `finetune`."""

    @property
    def forgotten(self) -> int:
        """The people to remove in each world, for each number of copies."""
        return self.requests * max(group.subjects for group in self.groups)
