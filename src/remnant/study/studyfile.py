"""The YAML file of a `sweep` or `meta` study: shared keys, and resolving the paths that it names."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from remnant.backends.files import joined_digest
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, validated
from remnant.facts.files.settings import read_settings
from remnant.facts.files.sources import DataArgument, plugin_file, split_and_path, values_of
from remnant.guards.guard import resolve
from remnant.steps.options import Options, PathLike, Settings

StudyArgument = PathLike | Mapping[str, Any]
"""A YAML file, or its content."""
_Schema = TypeVar("_Schema", bound=BaseModel)
T = TypeVar("T")

OneOrMore = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
"""A list, which may be written as a single value."""
Data = Annotated[list[str], BeforeValidator(values_of)]
"""DATA, as it would be typed after --data."""
_MODEL_KEYS = ("model", "original", "base", "gold", "positive", "negative", "unlearned")
_PATH_KEYS = ("data_dir", "cache_dir", "tokenizer")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Slurm(Strict):
    """The resources that each task requests."""

    partition: str | None = None
    account: str | None = None
    minutes: int = Field(default=240, ge=1)
    cpus: int = Field(default=1, ge=1)
    gpus: int = Field(default=0, ge=0, le=1)
    memory: str | None = Field(default=None, pattern=r"^\d+[KMGT]B?$")
    setup: OneOrMore[str] = Field(default_factory=list)
    """Shell lines to run first, such as `module load cuda`."""
    sbatch: dict[str, str | int] = Field(default_factory=dict)
    """Any other option of sbatch."""


class StudyOptions(Options, total=False):
    """The keyword arguments of `sweep` and `meta`. They replace the file's keys of the same names."""

    executor: str
    jobs: int


class StudySettings(Settings):
    format: Literal[1] = 1
    executor: Literal["local", "inline", "slurm"] = "local"
    jobs: int | None = Field(default=None, ge=1, le=10_000)
    """Tasks at once. By default one on this machine, and 256 on a cluster."""
    slurm: Slurm = Slurm()

    def options(self) -> dict[str, Any]:
        """Keyword arguments for the commands that a study runs, with absolute paths."""
        found = {name: getattr(self, name) for name in Settings.model_fields if name != "overwrite"}
        found["data_dir"] = self.data_dir or os.environ.get("REMNANT_DATA") or None
        return found | {
            key: Path(found[key]).expanduser().absolute() for key in ("data_dir", "cache_dir") if found[key]
        }

    def measuring(self) -> dict[str, Any]:
        """The options that can change a result."""
        stored = self.model_dump(mode="json", include=set(Settings.model_fields))
        return stored | {"tokenizer": self.tokenizer if isinstance(self.tokenizer, str) else None}


@dataclass(frozen=True)
class StudyConfig:
    """A study's keys as they were written, before validation. `name` stands for it in error messages."""

    name: str
    content: dict[str, Any]
    path: Path | None = None

    @classmethod
    def read(cls, study: StudyArgument, example: str) -> "StudyConfig":
        if isinstance(study, Mapping):
            return cls("the study", dict(study))
        path = Path(study).expanduser()
        content = read_settings(path, "a study", example)
        if (stored := str(content.pop("format", 1))) != "1":
            raise InputError(f"{path} has format {stored}, and this release reads 1. Upgrade Remnant.")
        return cls(os.fspath(study), content, path)

    def settings(self, schema: type[_Schema], given: Mapping[str, Any]) -> _Schema:
        """Validates the keys. The options in `given` replace them, and their paths start at the working directory."""
        given = {key: value for key, value in given.items() if value is not None}
        validated(StudySettings, {key: given[key] for key in given.keys() & StudySettings.model_fields}, "option", "--")
        content = {key: value for key, value in self.content.items() if value is not None}
        if (content | given).get("redact"):
            raise InputError(
                "--redact: this study keeps models and working files that hold the facts. Leave it out, and redact "
                "the audits that you pass on."
            )
        here = StudyConfig("", {})
        given |= {key: here.find(given[key]) for key in (*_MODEL_KEYS, *_PATH_KEYS) if key in given}
        given |= {"data": here.find_data(given["data"])} if "data" in given else {}
        content |= {key: self.find(content[key]) for key in _PATH_KEYS if key in content}
        with errors_in(self.name):
            return validated(schema, content | given, "key")

    def find(self, value: Any) -> Any:
        """Makes an existing path absolute, looking beside the file and then in the working directory."""
        if isinstance(value, list):
            return [self.find(one) for one in value]
        if not isinstance(value, str | os.PathLike):
            return value
        path = Path(value).expanduser()
        places = [self.path.parent / path, path] if self.path else [path]
        return next((str(place.resolve()) for place in places if os.path.exists(place)), os.fspath(value))  # noqa: PTH110

    def find_data(self, data: DataArgument) -> list[str]:
        """`find` for each path of DATA."""
        parts = map(split_and_path, values_of(data))
        return [f"{split}={self.find(path)}" if split else self.plugin(self.find(path)) for split, path in parts]

    def find_all(self, value: Any) -> list[Any]:
        """`find` for a name that may be a glob pattern."""
        if not isinstance(value, str) or not glob.has_magic(value) or os.path.exists(self.find(value)):  # noqa: PTH110
            return [self.find(value)]
        for root in [self.path.parent, Path()] if self.path else [Path()]:
            names = glob.glob(os.path.expanduser(value), root_dir=root)  # noqa: PTH111, PTH207
            if found := sorted(str((root / name).resolve()) for name in names if not name.endswith(".partial")):
                return found
        raise InputError(f"{self.name}: nothing matches {value}. Check the pattern.")

    def plugin(self, name: str) -> str:
        """`find` for the file of `FILE.py:NAME`."""
        file = plugin_file(name)
        return self.find(file) + name.removeprefix(file) if file else name


def plugin_name(thing: Any) -> str:
    """The name by which another process finds a user's function or class."""
    if isinstance(thing, str):
        return thing
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "<")
    if module == "__main__" or not name.isidentifier():
        raise InputError(f"{thing!r} cannot be found by a worker. Define it at the top of a module that you import.")
    return f"{module}:{name}"


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@dataclass(frozen=True)
class ModelPath:
    """A model that another process can load."""

    location: str
    identity: str
    """Changes with the weights. For a Hub id it is the revision, which takes no download."""
    is_guard: bool = False

    @classmethod
    def of(cls, model: ModelArgument, option: str, settings: Settings, scratch: Path) -> "ModelPath":
        """A loaded model is saved under `scratch`."""
        source = resolve(model, option, settings.tokenizer)
        if source.loaded is not None:
            from remnant.backends.hf.model import Model
            from remnant.train import weights

            loaded = Model(source)
            folder = scratch / "given" / loaded.digest[:20]
            weights.save(source.loaded, loaded.tokenizer, folder)
            return cls(str(folder), loaded.digest)
        parts = [one.folder.name if one.on_hub else one.digest() for one in (source.files, source.adapter) if one]
        return cls(os.fspath(model), joined_digest(parts), source.guard is not None)
