"""Finding the files that the values of --data name."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.dataset import OWN_SPLITS
from remnant.records.corpus import require_each_once, shortest_names
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.records.tables import read_bytes

PathLike = str | os.PathLike[str]
DataArgument = PathLike | Sequence[PathLike] | Mapping[str, PathLike | Sequence[PathLike]]
"""A benchmark, a file or a folder; several, each of which may be `SPLIT=PATH`; or split -> path."""

_SHARD = re.compile(r"-\d+-of-\d+.*")
_NO_DATA = re.compile(r"(?i)[.~].*|(readme|licen[cs]e|notice|dataset_dict|dataset_infos?)\..*")


@dataclass(frozen=True)
class DataFile:
    path: Path
    name: str  # the end of the path, just long enough to be unique
    split: str | None  # the split of all its rows, if --data or its folder gives one

    @property
    def stem(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem


def values_of(data: DataArgument) -> list[str]:
    """DATA as the strings that would be typed after --data."""
    if isinstance(data, Mapping):
        values = []
        for split, paths in data.items():
            values += [f"{split}={value}" for value in values_of(paths)]
        return values
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if not (isinstance(data, Sequence) and all(isinstance(path, str | os.PathLike) for path in data)):
        raise InputError(f"DATA is a {type(data).__name__}; expected a path, several, or a mapping of split to path.")
    return [os.fspath(path) for path in data]


def split_and_path(value: str) -> tuple[str | None, str]:
    """(split, path) for `SPLIT=PATH`. (None, value) for any other value, or if a file has that exact name."""
    split, equals, path = value.partition("=")
    if equals and split.isidentifier() and not os.path.exists(value):  # noqa: PTH110 (Path.exists raises for a long name)
        return split.lower(), path
    return None, value


def plugin_file(value: str) -> str | None:
    """The file in `FILE.py:NAME` or `FILE.py:NAME:PART`, unless `value` is a path that exists, or `SPLIT=PATH`."""
    match = re.fullmatch(r"(.+?\.py):\w+(:.*)?", value)
    split, _ = split_and_path(value)
    if not match or split or os.path.exists(value):  # noqa: PTH110
        return None
    return match[1]


def paths_of(data: DataArgument | None) -> list[str]:
    """The paths that DATA names. A command must not overwrite them."""
    if data is None:
        return []
    return [plugin_file(value) or split_and_path(value)[1] for value in values_of(data)]


def find_files(values: Sequence[str], notes: Notes) -> list[DataFile]:
    files: list[DataFile] = []
    for value in values:
        split, text = split_and_path(value)
        if split is not None and split not in OWN_SPLITS:
            raise unknown("split in --data", split, OWN_SPLITS)
        path = Path(os.path.expanduser(text))  # noqa: PTH111
        if not (text and (os.path.isfile(path) or os.path.isdir(path))):  # noqa: PTH112, PTH113
            raise InputError(
                f"--data {value}: no such file or folder. Give a file of facts, a folder of forget.* and retain.*, or "
                "by itself a benchmark like tofu:forget10 or FILE.py:NAME."
            )
        files += _files_at(path, split, notes)
    require_each_once([file.path for file in files], "--data")
    names = shortest_names([file.path.absolute().parts for file in files])
    return [replace(file, name=name) for file, name in zip(files, names, strict=True)]


def _files_at(path: Path, split: str | None, notes: Notes) -> list[DataFile]:
    if not path.is_dir():
        return [DataFile(path, path.name, split)]
    if (path / "state.json").is_file() and (path / "dataset_info.json").is_file():
        return [DataFile(file, file.name, split) for file in _saved_files(path)]

    entries = _entries(path)
    chosen = _chosen(path, entries, split)
    if not chosen:
        wanted = split or "forget"
        held = f" It holds {notes.listed(entry.name for entry in entries)}." if entries else ""
        raise InputError(
            f"the folder {path} has no {wanted}.jsonl, {wanted}.csv or the like.{held} Name the files, as in "
            "--data forget=FILE --data retain=FILE."
        )
    others = [entry.name for entry in entries if entry not in chosen and not _split_named(entry)]
    if others:
        notes.add(f"These files and folders are named after no split, and are not read: {notes.listed(others)}.")
    files = []
    for entry in chosen:
        files += _files_at(entry, _split_named(entry) or split, notes)
    return files


def _entries(folder: Path) -> list[Path]:
    """The files and folders in it that may hold data."""
    try:
        return list(filter(_may_hold_data, sorted(folder.iterdir())))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}. Check the path.") from None


def _may_hold_data(path: Path) -> bool:
    if _NO_DATA.fullmatch(path.name):
        return False
    if path.is_dir() or _split_named(path):
        return True
    return kind_of(path) is not None and path.suffix.lower() != ".md"


def _chosen(folder: Path, entries: Sequence[Path], split: str | None) -> list[Path]:
    """The entries that are named after `split`, or after any split if it is None.

    Failing that, the datasets of a saved DatasetDict. Failing that, if a split is given, the files named after none.
    """
    named = list(filter(_split_named, entries))
    wanted = [path for path in named if split in (None, _split_named(path))]
    if wanted:
        _require_one_for_each_split(folder, wanted)
        return wanted
    if (folder / "dataset_dict.json").is_file() and not named:
        return [path for path in entries if (path / "state.json").is_file()]
    if split:
        return [path for path in entries if path.is_file() and not _split_named(path)]
    return []


def _split_named(path: Path) -> str | None:
    """`forget`, for `forget.csv`, `forget/` and `forget-00000-of-00002.parquet`."""
    name = _SHARD.sub("", path.name.partition(".")[0]).lower()
    return name if name in OWN_SPLITS else None


def _require_one_for_each_split(folder: Path, paths: Sequence[Path]) -> None:
    for split in OWN_SPLITS:
        names = [path.name for path in paths if _split_named(path) == split]
        if len(names) > 1 and not all(map(_SHARD.search, names)):
            raise InputError(
                f"{folder} holds both {names[0]} and {names[-1]}. Keep one, or name those that you mean, as in "
                f"--data {split}=FILE."
            )


def _saved_files(folder: Path) -> list[Path]:
    """The data files that `save_to_disk` lists. The other files in its folder are caches."""
    state = folder / "state.json"
    raw = read_bytes(state)
    try:
        return [folder / Path(entry["filename"]).name for entry in json.loads(raw)["_data_files"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{state} does not list the dataset's files. Write it again with save_to_disk.") from None
