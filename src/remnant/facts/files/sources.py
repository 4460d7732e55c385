"""Finding the files that the values of --data name."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.dataset import OWN_SPLITS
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
        return [f"{split}={value}" for split, paths in data.items() for value in values_of(paths)]
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if not (isinstance(data, Sequence) and all(isinstance(one, str | os.PathLike) for one in data)):
        raise InputError(f"DATA is a {type(data).__name__}; expected a path, several, or a mapping of split to path.")
    return [os.fspath(one) for one in data]


def split_and_path(value: str) -> tuple[str | None, str]:
    """(split, path) for `SPLIT=PATH`. (None, value) for any other value, or if a file has that exact name."""
    split, equals, path = value.partition("=")
    if equals and split.isidentifier() and not os.path.exists(value):  # noqa: PTH110 (Path.exists raises for a long name)
        return split.lower(), path
    return None, value


def plugin_file(value: str) -> str | None:
    """The file in `FILE.py:NAME` or `FILE.py:NAME:PART`, unless `value` is a path that exists, or `SPLIT=PATH`."""
    found = re.fullmatch(r"(.+?\.py):\w+(:.*)?", value)
    return found[1] if found and not (os.path.exists(value) or split_and_path(value)[0]) else None  # noqa: PTH110


def paths_of(data: DataArgument | None) -> list[str]:
    """The paths that DATA names. A command must not overwrite them."""
    return [] if data is None else [plugin_file(value) or split_and_path(value)[1] for value in values_of(data)]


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
        files += _in_folder(path, split, notes) if path.is_dir() else [DataFile(path, path.name, split)]
    for path, count in Counter(file.path.resolve() for file in files).items():
        if count > 1:
            raise InputError(f"--data gives {path} twice. Give each file once.")
    depth = 1
    while len({file.path.absolute().parts[-depth:] for file in files}) < len(files):
        depth += 1
    return [replace(file, name="/".join(file.path.absolute().parts[-depth:])) for file in files]


def _in_folder(folder: Path, split: str | None, notes: Notes) -> list[DataFile]:
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        return [DataFile(path, path.name, split) for path in _saved_files(folder)]
    try:
        entries = [
            path
            for path in sorted(folder.iterdir())
            if (path.is_dir() or (kind_of(path) and path.suffix.lower() != ".md") or _split_named(path))
            and not _NO_DATA.fullmatch(path.name)
        ]
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}. Check the path.") from None
    chosen: dict[Path, str | None]
    chosen = {path: name for path in entries if (name := _split_named(path)) and split in (None, name)}
    if chosen:
        _require_one_for_each_split(folder, chosen)
    elif (folder / "dataset_dict.json").is_file() and not any(map(_split_named, entries)):
        chosen = {path: split for path in entries if (path / "state.json").is_file()}
    elif split:
        chosen = {path: split for path in entries if path.is_file() and not _split_named(path)}
    if not chosen:
        held = f" It holds {notes.listed(path.name for path in entries)}." * bool(entries)
        raise InputError(
            f"the folder {folder} has no {split or 'forget'}.jsonl, {split or 'forget'}.csv or the like.{held} Name "
            "the files, as in --data forget=FILE --data retain=FILE."
        )
    if others := [path.name for path in entries if path not in chosen and not _split_named(path)]:
        notes.add(f"These files and folders are named after no split, and are not read: {notes.listed(others)}.")
    return [
        file
        for path, name in chosen.items()
        for file in (_in_folder(path, name, notes) if path.is_dir() else [DataFile(path, path.name, name)])
    ]


def _split_named(path: Path) -> str | None:
    """`forget`, for `forget.csv`, `forget/` and `forget-00000-of-00002.parquet`."""
    name = _SHARD.sub("", path.name.partition(".")[0]).lower()
    return name if name in OWN_SPLITS else None


def _require_one_for_each_split(folder: Path, chosen: Mapping[Path, str | None]) -> None:
    for split in OWN_SPLITS:
        names = [path.name for path, name in chosen.items() if name == split]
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
        return [folder / Path(one["filename"]).name for one in json.loads(raw)["_data_files"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{state} does not list the dataset's files. Write it again with save_to_disk.") from None
