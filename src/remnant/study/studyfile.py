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
CONTROL_ROLES = ("original", "gold")


class Strict(BaseModel):
    """Settings that refuse an unknown key."""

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
        options = {name: getattr(self, name) for name in Settings.model_fields if name != "overwrite"}
        options["data_dir"] = self.data_dir or os.environ.get("REMNANT_DATA") or None
        for key in ("data_dir", "cache_dir"):
            if options[key]:
                options[key] = Path(options[key]).expanduser().absolute()
        return options

    def measuring(self) -> dict[str, Any]:
        """The options that can change a result."""
        options = self.model_dump(mode="json", include=set(Settings.model_fields))
        options["tokenizer"] = self.tokenizer if isinstance(self.tokenizer, str) else None
        return options


@dataclass(frozen=True)
class StudyConfig:
    """A study's keys as they were written, before validation. `name` stands for it in error messages."""

    name: str
    content: dict[str, Any]
    path: Path | None = None

    @classmethod
    def read(cls, study: StudyArgument, example: str) -> "StudyConfig":
        """`example` is a line of YAML, for the error about a file that is no study."""
        if isinstance(study, Mapping):
            return cls("the study", dict(study))
        path = Path(study).expanduser()
        content = read_settings(path, "a study", example)
        file_format = str(content.pop("format", 1))
        if file_format != "1":
            raise InputError(f"{path} has format {file_format}, and this release reads 1. Upgrade Remnant.")
        return cls(os.fspath(study), content, path)

    def settings(self, schema: type[_Schema], overrides: Mapping[str, Any]) -> _Schema:
        """Validates the keys. The caller's `overrides` replace them, and their paths start at the working directory."""
        overrides = without_none(overrides)
        # These are checked apart, so that an error spells them as options and does not blame the file.
        options = {key: value for key, value in overrides.items() if key in StudySettings.model_fields}
        validated(StudySettings, options, "option", "--")

        content = without_none(self.content)
        if (content | overrides).get("redact"):
            raise InputError(
                "--redact: this study keeps models and working files that hold the facts. Leave it out, and redact "
                "the audits that you pass on."
            )
        for key in content.keys() & _PATH_KEYS:
            content[key] = self.find(content[key])
        working_directory = StudyConfig("", {})
        for key, value in overrides.items():
            if key == "data":
                content[key] = working_directory.find_data(value)
            elif key in _MODEL_KEYS or key in _PATH_KEYS:
                content[key] = working_directory.find(value)
            else:
                content[key] = value
        with errors_in(self.name):
            return validated(schema, content, "key")

    @property
    def _roots(self) -> list[Path]:
        """Where a relative path is looked for: beside the file, and then in the working directory."""
        return [self.path.parent, Path()] if self.path else [Path()]

    def find(self, value: Any) -> Any:
        """Makes an existing path absolute, or each path of a list. Anything else, such as a Hub id, stays as it is."""
        if isinstance(value, list):
            return [self.find(element) for element in value]
        if not isinstance(value, str | os.PathLike):
            return value
        for root in self._roots:
            path = root / Path(value).expanduser()
            if os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name that is too long)
                return str(path.resolve())
        return os.fspath(value)

    def find_data(self, data: DataArgument) -> list[str]:
        """`find` for each path of DATA."""
        values = []
        for value in values_of(data):
            split, path = split_and_path(value)
            path = self.find(path)
            values.append(f"{split}={path}" if split else self.plugin(path))
        return values

    def find_all(self, value: Any) -> list[Any]:
        """`find` for a name that may be a glob pattern."""
        path = self.find(value)
        if not isinstance(value, str) or not glob.has_magic(value) or os.path.exists(path):  # noqa: PTH110
            return [path]
        for root in self._roots:
            names = glob.glob(os.path.expanduser(value), root_dir=root)  # noqa: PTH111, PTH207
            finished = [name for name in names if not name.endswith(".partial")]
            if finished:
                return sorted(str((root / name).resolve()) for name in finished)
        raise InputError(f"{self.name}: nothing matches {value}. Check the pattern.")

    def plugin(self, name: str) -> str:
        """`find` for the file of `FILE.py:NAME`."""
        file = plugin_file(name)
        if not file:
            return name
        return f"{self.find(file)}{name.removeprefix(file)}"


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is None was not given."""
    return {key: value for key, value in options.items() if value is not None}


def plugin_name(plugin: Any) -> str:
    """The name by which another process finds a user's function or class."""
    if isinstance(plugin, str):
        return plugin
    module = getattr(plugin, "__module__", None)
    name = getattr(plugin, "__qualname__", "")
    if module == "__main__" or not name.isidentifier():
        raise InputError(f"{plugin!r} cannot be found by a worker. Define it at the top of a module that you import.")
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
        digests = []
        for files in (source.files, source.adapter):
            if files:
                digests.append(files.folder.name if files.on_hub else files.digest())
        return cls(os.fspath(model), joined_digest(digests), source.guard is not None)
