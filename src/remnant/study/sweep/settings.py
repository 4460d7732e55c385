"""The keys of a sweep's file, for one benchmark."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, ValidationInfo, field_validator

from remnant.gate.policy import DEFAULT
from remnant.study.studyfile import Data, OneOrMore, StudySettings


class SweepSettings(StudySettings):
    model: Any = Field(validation_alias=AliasChoices("model", "original"))
    data: Data
    methods: Any
    gold: OneOrMore[Any] = Field(default_factory=list)
    """Only the winners' audits use them."""
    base: Any = None
    """The model before fine-tuning, for the methods that start from it."""
    recipe: dict[str, Any] = Field(default_factory=dict)
    """The training options that made the model, for those methods, if no run records them."""
    metrics: OneOrMore[str] = Field(default_factory=list)
    """In place of the benchmark's own columns."""
    tuning: Data | None = None
    policy: str | Path = DEFAULT
    search: Literal["grid", "optuna"] = "grid"
    trials: int = Field(default=27, ge=1, le=10_000)
    """The budget of each method."""
    keep: int = Field(default=1, ge=1)
    """The number of checkpoints to keep of each method."""
    score: Literal["removal", "published"] = "removal"
    """What tunes and ranks the methods. The paper's scores reward a model that shuns the answers."""
    objective: str | None = None
    """A metric that scores the trials in place of `score`. The lowest value wins, unless `maximize` is set."""
    maximize: bool = False
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] | None = None
    """The training seeds of each winner's runs in the leaderboard."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any, info: ValidationInfo) -> Any:
        if isinstance(seeds, int) and 2 <= seeds <= 100:
            first = info.data.get("seed", 0)
            return list(range(first, first + seeds))
        if isinstance(seeds, list) and len(seeds) >= 2:
            distinct = set(map(str, seeds))  # as text, since the elements are not validated yet
            if len(distinct) == len(seeds):
                return seeds
        raise ValueError("should be a number of training runs from 2 to 100, or a list of different seeds")
