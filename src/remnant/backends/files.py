"""Finding and hashing a model's files. No torch is imported, so a wrong name fails at once."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from remnant.errors import InputError, first_line
from remnant.runs.seal import file_digest

GUARD_FILE = "guard.json"
_MODEL_FILES = ("config.json", "adapter_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
"""Both are in the order in which Transformers and PEFT look for them."""
_USUAL_SAVE = re.compile(r"(model|adapter_model).*\.safetensors|(pytorch_model|adapter_model).*\.bin")
_SHARD_NUMBER = re.compile(r"-\d+(?=-of-\d+)")
_OTHER_FORMATS = (".safetensors", ".gguf", ".onnx", ".h5", ".msgpack")
_ONE_MODEL = "Which of them would ship is unclear. Give each a folder of its own."
_FILES_AT_ONCE = 8  # that are downloaded or hashed


def is_model_folder(path: Path) -> bool:
    return any((path / file).is_file() for file in (*_MODEL_FILES, GUARD_FILE))


@dataclass(frozen=True)
class Files:
    """A folder, or a repository on the Hub. Weights are downloaded only when they are first needed."""

    name: str
    folder: Path
    """For a repository: its local snapshot, which is named after the commit and holds the files downloaded so far."""
    on_hub: bool = False

    @classmethod
    def find(cls, name: str, option: str, revision: str | None = None) -> "Files":
        path = Path(name).expanduser()
        if path.is_dir():
            return cls(name, path)
        if "://" in name:
            raise InputError(f"{option} is an address that cannot be used here. Give a folder or a Hub id.")
        if path.exists():
            raise InputError(f"{option} {name} is a file. Give the folder that holds the model.")
        if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
            raise InputError(f"{option} {name}: no such folder. Give a model's folder or a Hub id.")
        why = "it holds no model, or is out of reach and not in the cache"
        try:
            for filename in (*_MODEL_FILES, GUARD_FILE, *_TOKENIZER_FILES):
                if file := _download(name, filename, revision):
                    return cls(name, file.parent, on_hub=True)
        except Exception as error:  # the Hub client raises its own, its HTTP library's and the system's errors
            why = first_line(error)
        raise InputError(
            f"{option} {name}: no such folder, and the Hub did not give it ({why}). Check the name; for a gated "
            "model, accept its terms and run `hf auth login`."
        )

    @classmethod
    def find_model(cls, name: str, option: str, revision: str | None = None) -> "Files":
        """As `find`, and checks that the files are a model, an adapter or a guard."""
        files = cls.find(name, option, revision)
        configs = [file for file in (GUARD_FILE, *_MODEL_FILES) if files.has(file)]
        if not configs:
            raise InputError(f"{option} {name} holds no model: it has no config.json or adapter_config.json.")
        for config in configs:
            files.read_json(config)
        if not files.on_hub:
            files._require_one_kind()
            if not files.is_guard:
                _ = files.weights  # raises if any are absent
        return files

    def has(self, filename: str) -> bool:
        """Whether the file exists. A repository's file is downloaded to find out."""
        file = self.folder / filename
        if self.on_hub and not file.is_file():
            try:
                _download(self.name, filename, self.folder.name)
            except Exception as error:
                raise InputError(f"cannot download {self.name}: {first_line(error)}. Try again.") from None
        return file.is_file()

    def _first_of(self, filenames: Iterable[str]) -> str | None:
        return next(filter(self.has, filenames), None)

    @property
    def pretrained(self) -> dict[str, Any]:
        """Arguments for `from_pretrained`, which pin any further downloads to the same commit."""
        if self.on_hub:
            return {"pretrained_model_name_or_path": self.name, "revision": self.folder.name}
        return {"pretrained_model_name_or_path": self.folder}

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
        return any(map(self.has, _TOKENIZER_FILES))

    def read_json(self, filename: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        if not self.has(filename):
            return {}
        file = self.folder / filename
        try:
            return dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not valid JSON ({first_line(error)}). Save the model again.") from None

    @cached_property
    def weights(self) -> list[Path]:
        """The weight files that are read when the model is loaded."""
        if not self._main_file.endswith(".index.json"):
            return [self.folder / self._main_file]
        weight_map = self.read_json(self._main_file).get("weight_map")
        if not (weight_map and isinstance(weight_map, dict)):
            raise InputError(f"{self.folder / self._main_file} lists no weights. Save the model again.")
        shards = sorted(set(map(str, weight_map.values())))
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            for shard, exists in zip(shards, pool.map(self.has, shards), strict=True):
                if not exists:
                    raise InputError(f"{self.name} lacks {shard}, which its index lists. Save or download it again.")
        return [self.folder / shard for shard in shards]

    @cached_property
    def _main_file(self) -> str:
        """The name of the weight file, or of the index of its shards."""
        named_in_config = self.read_json("config.json").get("transformers_weights")
        filenames: tuple[str, ...] = _WEIGHTS
        if self.is_adapter:
            filenames = _ADAPTER_WEIGHTS
        elif named_in_config:
            filenames = (str(named_in_config),)
        filename = self._first_of(filenames)
        if not filename:
            raise InputError(f"{self.name} has no weights ({', '.join(filenames)}). Save the model again.")
        if self.on_hub:  # no sooner, as the check downloads the weights
            self._require_one_kind()
        return filename

    def _require_one_kind(self) -> None:
        """Refuses a folder with more than one of: full weights, an adapter, a guard. Tools differ on which wins."""
        weights = self._first_of(_WEIGHTS)
        adapter = self._first_of(["adapter_config.json", *_ADAPTER_WEIGHTS])
        guard = self._first_of([GUARD_FILE])
        present = list(filter(None, (weights, adapter, guard)))
        if len(present) > 1:
            raise InputError(f"{self.name} holds two models: {present[0]} and {present[1]}. {_ONE_MODEL}")

    @cached_property
    def other_saves(self) -> list[list[Path]]:
        """The weight files in a local folder that are not loaded, grouped so that shards are together."""
        if self.on_hub:
            return []
        saves = defaultdict(list)
        for file in sorted(self.folder.iterdir()):
            if file in self.weights or file.name.startswith(".") or not file.is_file():
                continue
            if file.suffix in _OTHER_FORMATS or is_usual_save(file):
                saves[_SHARD_NUMBER.sub("", file.name)].append(file)
        return list(saves.values())

    def two_models(self, other: Path) -> InputError:
        return InputError(f"{self.name} holds two models: {self.weights[0].name} and {other.name} differ. {_ONE_MODEL}")

    @cached_property
    def weight_digests(self) -> list[str]:
        return file_digests(self.weights)

    def digest(self) -> str:
        """A hash of the weights, the config and any custom code."""
        others = [self.folder / file for file in _MODEL_FILES if (self.folder / file).is_file()]
        if not self.on_hub:
            others += sorted(self.folder.glob("*.index.json"))
            others += sorted(self.folder.glob("*.py"))
        elif self._main_file.endswith(".index.json"):
            others.append(self.folder / self._main_file)
        digest = joined_digest(self.weight_digests + file_digests(others))
        if self.on_hub and "auto_map" in self.read_json("config.json"):
            # Which other files a snapshot holds depends on earlier use, so its commit id stands in for custom code.
            return joined_digest([digest, self.folder.name])
        return digest


def is_usual_save(file: Path) -> bool:
    """Whether the file has a name that `save_pretrained` gives to weights."""
    return bool(_USUAL_SAVE.fullmatch(file.name))


def file_digests(files: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(file_digest, files))


def digest_of_files(files: Iterable[Path]) -> str:
    return joined_digest(file_digests(files))


def joined_digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _download(repository: str, filename: str, revision: str | None) -> Path | None:
    """Downloads one file, as Transformers does: a mirror may not list a repository, and a cache may be partial."""
    from huggingface_hub.utils.tqdm import tqdm
    from transformers.utils import cached_file

    class Quiet(tqdm):
        """Shows a bar only on a terminal, and only for downloads that take over two seconds."""

        def __init__(self, *args: Any, **options: Any) -> None:
            options.update(disable=None, delay=2)
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    path = cached_file(
        repository, filename, revision=revision, tqdm_class=Quiet, _raise_exceptions_for_missing_entries=False
    )
    return Path(path) if path else None
