"""The options that commands share, checked before any work starts."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from remnant.backends.source import ModelArgument, Source
from remnant.errors import validated
from remnant.facts import loading
from remnant.facts.dataset import ALL_SPLITS, USUAL_REPLY_TOKENS, Dataset
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.sources import DataArgument
from remnant.guards.guard import resolve
from remnant.runs.inputs import StoredSettings
from remnant.train.steps import Optimizer

PathLike = str | os.PathLike[str]
_KEYS_THAT_REMNANT_SETS = {"model", "messages", "prompt", "stream", "max_tokens", "max_completion_tokens"}


def split_names(names: str | Sequence[str] | None) -> list[str]:
    """The distinct names in a list, or in text with commas."""
    if isinstance(names, str):
        names = [names]
    parts = ",".join(map(str, names or ())).split(",")
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _as_text(name: PathLike | None) -> str | None:
    return None if name is None else str(name)


Names = Annotated[list[str], BeforeValidator(split_names)]
"""A setting that is given as a list, as text with commas, or as None."""
ModelName = Annotated[str | None, BeforeValidator(_as_text)]
"""A setting that is given as text or as a path."""


class Options(TypedDict, total=False):
    """The keyword arguments of every function that runs a model. Each is a command-line option too."""

    data_dir: PathLike | None
    columns: ColumnsArgument | None
    encoding: str | None
    template: str
    system: str | None
    tokenizer: Any
    limit: int | None
    max_new_tokens: int
    dtype: str
    device: str
    seed: int
    cache_dir: PathLike | None
    no_cache: bool
    overwrite: bool
    trust_remote_code: bool
    concurrency: int
    timeout: float
    extra_body: str | Mapping[str, Any] | None
    redact: bool
    in_clear: bool


class Settings(BaseModel):
    """`Options`, checked and with their defaults. Fields with `exclude=True` are not stored in the run."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    data_dir: Path | None = Field(default=None, exclude=True)
    columns: str | list[str] | dict[str, str] | None = Field(default=None, exclude=True)
    encoding: str | None = Field(default=None, exclude=True)
    template: Literal["auto", "chat", "qa"] = "auto"
    system: str | None = None
    tokenizer: Any = Field(default=None, exclude=True)
    limit: int | None = Field(default=None, ge=1)
    max_new_tokens: int = Field(default=USUAL_REPLY_TOKENS, ge=1, le=32768)
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    seed: int = Field(default=0, ge=0, lt=2**63)
    cache_dir: Path | None = Field(default=None, exclude=True)
    no_cache: bool = Field(default=False, exclude=True)
    overwrite: bool = Field(default=False, exclude=True)
    trust_remote_code: bool = False
    concurrency: int = Field(default=8, ge=1, le=256, exclude=True)
    timeout: float = Field(default=120, gt=0, le=86400, exclude=True)
    extra_body: dict[str, Any] | None = Field(default=None, exclude=True)
    redact: bool = False
    in_clear: bool = Field(default=False, exclude=True)

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|split|cuda(:\d{1,2})?", device):
            raise ValueError("should be auto, cpu, cuda, cuda:N, split or mps")
        return device

    @field_validator("extra_body", mode="before")
    @classmethod
    def _json_object(cls, body: Any) -> Any:
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        if body is None:
            return None
        if not isinstance(body, Mapping) or not isinstance(body.get("chat_template_kwargs", {}), dict):
            raise ValueError('should be a JSON object, such as {"reasoning_effort": "low"}')
        if taken := _KEYS_THAT_REMNANT_SETS.intersection(body):
            raise ValueError(f"should leave out {min(taken)}, which Remnant sets")
        return body

    @classmethod
    def checked(cls, /, **options: Any) -> Self:
        """Raises an `InputError` that spells a wrong option as it is on the command line."""
        return validated(cls, options, "option", "--")

    def stored(self) -> StoredSettings:
        return cast(StoredSettings, self.model_dump(mode="json"))

    def load_data(
        self, data: DataArgument, splits: Collection[str] = ALL_SPLITS, training: bool = False, teaching: bool = False
    ) -> Dataset:
        """Reads DATA as these options say."""
        return loading.load(
            data,
            self.data_dir,
            splits,
            training,
            teaching,
            columns=self.columns,
            encoding=self.encoding,
            redact=self.redact,
        )

    def source_of(self, model: ModelArgument, option: str) -> Source:
        """Finds a model to measure, which may be served or guarded. `option` is what errors call it."""
        return resolve(model, option, self.tokenizer, may_be_served=True)


class TrainingOptions(Options, total=False):
    """The further keyword arguments of `finetune` and `unlearn`."""

    epochs: int | None
    lr: float | None
    batch_size: int
    lora: int | None
    accumulate: int
    schedule: str | None
    warmup: float
    weight_decay: float
    chunk_tokens: int | None
    stages: int
    optimizer: str
    gradient_checkpointing: bool
    parallel: str
    save_every: int | None
    eval_every: int | None
    tensorboard: PathLike | None
    track: str | Sequence[str] | None
    sign: PathLike | None


class TrainingSettings(Settings):
    epochs: int = Field(ge=1)
    lr: float = Field(gt=0)
    batch_size: int = Field(default=32, ge=1)
    lora: int | None = Field(default=None, ge=1)
    accumulate: int = Field(default=1, ge=1)
    schedule: Literal["linear", "cosine", "constant"]
    warmup: float = Field(default=0.1, ge=0, lt=1)
    weight_decay: float = Field(default=0.01, ge=0)
    chunk_tokens: int | None = Field(default=None, ge=8)
    stages: int = Field(default=1, ge=1, le=64)
    optimizer: Optimizer = "adamw"
    gradient_checkpointing: bool = False
    parallel: Literal["ddp", "fsdp"] = "ddp"
    save_every: int | None = Field(default=None, ge=1)
    eval_every: int | None = Field(default=None, ge=1)
    tensorboard: Path | None = Field(default=None, exclude=True)
    track: str | list[str] | None = Field(default=None, exclude=True)
    sign: Path | None = Field(default=None, exclude=True)
