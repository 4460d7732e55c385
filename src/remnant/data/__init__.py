"""Benchmarks and users' files to facts."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from remnant.data.facts import GENERAL_SPLITS, OWN_SPLITS, Dataset
from remnant.data.own import read_own
from remnant.data.tofu import read_tofu
from remnant.data.wrong import with_wrong_answers
from remnant.errors import InputError
from remnant.registry import Registry

Benchmark = Callable[[str, Path | None, Collection[str], bool], Dataset]
"""Takes the text after the colon, the data folder, the splits wanted, and whether they are for training."""

benchmarks = Registry[Benchmark]("benchmark")
benchmarks.add("tofu", read_tofu)


def load(
    data: str | os.PathLike[str],
    data_dir: Path | None = None,
    splits: Collection[str] = OWN_SPLITS + GENERAL_SPLITS,
    training: bool = False,
) -> Dataset:
    """Reads DATA. A benchmark reads only the files of `splits`; a user's file is read whole."""
    path = Path(data).expanduser()
    name, colon, part = str(data).partition(":")
    if not path.exists() and colon and len(name) > 1 and name.isidentifier():
        if data_dir is None and (folder := os.environ.get("REMNANT_DATA")):
            data_dir = Path(folder)
        return benchmarks.get(name)(part.strip().lower(), data_dir and data_dir.expanduser(), splits, training)
    if not path.is_file():
        raise InputError(f"--data {data}: no such file. Give a .csv or .jsonl file, or a benchmark like tofu:forget10.")
    return read_own(path) if training else with_wrong_answers(read_own(path))


def require_rows(data: Dataset, split: str) -> None:
    if data.passages.get(split) and not data.rows(split):
        raise InputError(f"the {split} rows of {data.name} are passages, and this needs questions. Add question rows.")
    if not data.rows(split):
        raise InputError(f'{data.name} has no {split} rows. Add rows whose split is "{split}".')
