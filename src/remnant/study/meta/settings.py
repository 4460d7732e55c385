"""The keys of a `meta` study."""

import os
from typing import Any, Literal

from pydantic import Field

from remnant.facts.files.sources import paths_of
from remnant.runs.schema import Conventions
from remnant.study.studyfile import Data, OneOrMore, Strict, StudyConfig, StudySettings

LABELLED_POOLS = ("positive", "negative")
"""The models that learned the forget rows, and those that never did."""
POOLS = (*LABELLED_POOLS, "unlearned")


class StressSettings(Strict):
    """The defaults are the paper's, but for `probe_head`."""

    relearn_lr: float = Field(default=2e-5, gt=0)
    relearn_epochs: int = Field(default=1, ge=1)
    relearn_lora: int | None = Field(default=None, ge=1)
    quantization: Literal["fp4", "nf4", "int8"] = "fp4"
    quantize_up_to_lr: float | None = Field(default=None, gt=0)
    """Only the models that were unlearned at no higher a rate are quantized. The paper has 1e-5."""
    probe_depth: float = Field(default=11 / 16, gt=0, lt=1)
    probe_head: Literal["own", "gold"] = "own"
    """`own` fits each model a linear map to its own head. `gold` is the paper's probe."""
    probe_lr: float = Field(default=1e-4, gt=0)
    probe_epochs: int = Field(default=10, ge=1)
    utility_floor: float = Field(default=0.8, ge=0, le=1)


class PoolTraining(Strict):
    """How to train the pools: `base` learns each variant with the retain rows, at each `lr` for each of `epochs`."""

    base: Any
    lr: OneOrMore[float] = Field(default=[1e-5, 2e-5, 3e-5, 4e-5, 5e-5], min_length=1)
    epochs: OneOrMore[int] = Field(default=[5, 10], min_length=1)
    positive: dict[str, str | None] | None = None
    negative: dict[str, str | None] | None = None
    """Each variant's name, and a file whose forget rows it adds. By default they are made from the data."""
    writer: str | None = None
    """A local or served model that writes those default variants."""


class MetaSettings(StudySettings):
    data: Data | None = None
    original: Any = None
    gold: Any = None
    positive: OneOrMore[Any] = Field(default_factory=list)
    negative: OneOrMore[Any] = Field(default_factory=list)
    unlearned: OneOrMore[Any] = Field(default_factory=list)
    train: PoolTraining | None = None
    methods: Any = None
    trials: int = Field(default=27, ge=1, le=10_000)
    metrics: OneOrMore[str] = Field(default=["default"])
    conventions: Conventions = "exact"
    reworded: bool = False
    stress: StressSettings = StressSettings()
    keep_models: bool = False
    testbed: bool = False

    def paths(self, config: StudyConfig) -> list[object]:
        """The study's inputs, which --out must not replace."""
        inputs = [*paths_of(self.data), self.original, self.gold, *self.positive, *self.negative, *self.unlearned]
        if self.train:
            inputs.append(self.train.base)
            for files in (self.train.positive, self.train.negative):
                inputs += (files or {}).values()
        paths: list[object] = [config.path]
        for pattern in inputs:
            if isinstance(pattern, str | os.PathLike):
                paths += config.find_all(pattern)
        return paths
