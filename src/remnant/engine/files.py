"""Finding a model's files, and hashing them. Imports no torch, so a wrong name costs a second."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from remnant.errors import InputError, first_line

GUARD_FILE = "guard.json"
_MODEL_MARKS = ("config.json", "adapter_config.json")
_TOKENIZER_MARKS = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
_WEIGHTS = (
    ("model*.safetensors", "adapter_model.safetensors"),
    ("*.safetensors",),
    ("pytorch_model*.bin", "adapter_model.bin"),
)


def is_model_folder(path: Path) -> bool:
    return any((path / mark).is_file() for mark in (*_MODEL_MARKS, GUARD_FILE))


@dataclass(frozen=True)
class Files:
    """A folder, or a repository on the Hub. Weights are downloaded only when they are first needed."""

    name: str
    folder: Path
    """Holds every file but, for a repository, the weights."""
    on_hub: bool = False

    @classmethod
    def find(cls, name: str, option: str) -> "Files":
        path = Path(name).expanduser()
        if path.is_dir():
            return cls(name, path)
        if "://" in name:
            raise InputError(f"{option} is an address that cannot be used here. Give a folder or a Hub id.")
        if path.exists():
            raise InputError(f"{option} {name} is a file. Give the folder that holds the model.")
        if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
            raise InputError(f"{option} {name}: no such folder. Give a model's folder or a Hub id.")
        try:
            return cls(name, _download(name, _SMALL_FILES), on_hub=True)
        except Exception as error:  # the Hub client raises its own, its HTTP library's and the system's errors
            raise InputError(
                f"{option} {name}: no such folder, and the Hub did not give it ({first_line(error)}). "
                "Check the name; for a gated model, run `hf auth login`."
            ) from None

    @classmethod
    def find_model(cls, name: str, option: str) -> "Files":
        files = cls.find(name, option)
        if not is_model_folder(files.folder):
            raise InputError(f"{option} {name} holds no model: it has no config.json or adapter_config.json.")
        if files.is_guard:
            return files
        files.read_json(next(mark for mark in _MODEL_MARKS if (files.folder / mark).is_file()))
        if not files.on_hub:
            _ = files.weights
        return files

    @property
    def location(self) -> str:
        """A name that finds these files from any working directory."""
        return self.name if self.on_hub else str(self.folder.resolve())

    @property
    def is_guard(self) -> bool:
        return (self.folder / GUARD_FILE).is_file()

    @property
    def is_adapter(self) -> bool:
        return (self.folder / "adapter_config.json").is_file()

    @property
    def has_tokenizer(self) -> bool:
        return any((self.folder / mark).is_file() for mark in _TOKENIZER_MARKS)

    def read_json(self, filename: str) -> dict[str, Any]:
        file = self.folder / filename
        try:
            return dict(json.loads(file.read_bytes())) if file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not valid JSON ({first_line(error)}). Save the model again.") from None

    @cached_property
    def weights(self) -> list[Path]:
        for patterns in _WEIGHTS:
            if self.on_hub:
                try:
                    _download(self.name, list(patterns), revision=self.folder.name)
                except Exception as error:
                    raise InputError(f"cannot download {self.name}: {first_line(error)}. Try again.") from None
            if found := {file for pattern in patterns for file in self.folder.glob(pattern)}:
                for index in self.folder.glob("*.index.json"):
                    shards = self.read_json(index.name).get("weight_map", {}).values()
                    found |= {self.folder / shard for shard in shards if (self.folder / shard).is_file()}
                return sorted(found)
        raise InputError(f"{self.name} has no weights (*.safetensors or pytorch_model*.bin). Save the model again.")

    def digest(self) -> str:
        """A hash of the weights and of all that decides how they are run."""
        settings = [self.folder / mark for mark in _MODEL_MARKS if (self.folder / mark).is_file()]
        code = [*sorted(self.folder.glob("*.index.json")), *sorted(self.folder.glob("*.py"))]
        return digest_of_files([*self.weights, *settings, *code])


def digest_of_files(files: Iterable[Path]) -> str:
    with ThreadPoolExecutor(8) as pool:
        return joined_digest(pool.map(_file_digest, files))


def joined_digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Quiet(tqdm):
        """Bars only where someone is watching, and only for downloads that take a while."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": None, "delay": 2})  # type: ignore[no-untyped-call]

    return Path(
        snapshot_download(
            repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=Quiet
        )
    )
