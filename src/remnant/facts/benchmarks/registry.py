"""Finding and calling the benchmark that --data names: a built-in one, an entry point, or a user's function."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from remnant.errors import InputError, described
from remnant.facts.benchmarks.mmlu import read_mmlu
from remnant.facts.benchmarks.muse import read_muse
from remnant.facts.benchmarks.rwku import read_rwku
from remnant.facts.benchmarks.tofu import read_tofu
from remnant.facts.benchmarks.wmdp import read_wmdp
from remnant.facts.dataset import Dataset, Use
from remnant.facts.files.sources import plugin_file
from remnant.records.tables import MAX_ROWS
from remnant.registry import Registry, installed_plugins

Benchmark = Callable[..., Dataset | Iterable[Mapping[str, Any]]]
"""Takes nothing, `(part)` or `(part, data_dir, splits, use)`, and returns a Dataset or rows as dicts."""

BUILT_IN = {"tofu": read_tofu, "muse": read_muse, "wmdp": read_wmdp, "mmlu": read_mmlu, "rwku": read_rwku}
benchmarks = Registry[Benchmark]("benchmark")
for _name, _reader in BUILT_IN.items():
    benchmarks.add(_name, _reader)


def name_and_part(value: str) -> tuple[str, str] | None:
    """("tofu", "forget10") or ("my.py:facts", ""). None if `value` is a path, which wins if it exists."""
    if os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111 (Path raises for a long name)
        return None
    file = plugin_file(value)
    if file:
        function, _, part = value.removeprefix(f"{file}:").partition(":")
        return f"{file}:{function}", part

    head, colon, rest = value.partition(":")
    if len(head) < 2:  # a Windows drive
        return None
    if (colon and head.lower() in BUILT_IN) or head in installed_plugins("benchmark").names:
        return head, rest
    package = head.partition(".")[0]
    function, _, part = rest.partition(":")
    if package.isidentifier() and function.isidentifier() and (package in sys.modules or find_spec(package)):
        return f"{head}:{function}", part
    if colon and head.isidentifier():  # a typo, for which the registry suggests a name
        return head, rest
    return None


def run(name: str, part: str, folder: Path | None, splits: Collection[str], use: Use, redact: bool) -> Dataset | bytes:
    """The benchmark's Dataset, or its rows as JSON Lines, to be read like a user's file."""
    reader = None
    try:
        reader = benchmarks.get(name)
        result = reader(*_arguments(reader, part, folder, splits, use))
        if isinstance(result, Dataset):
            return result
        rows = islice(result, MAX_ROWS + 1)  # one too many, so that reading them reports the limit
        return "\n".join(_json_line(number, row) for number, row in enumerate(rows, 1)).encode()
    except (Exception, SystemExit) as error:  # the user's code runs here, and its own message may quote a row
        if name.lower() in BUILT_IN or (isinstance(error, InputError) and (reader or not redact)):
            raise
        if redact:
            raise InputError("the benchmark in --data failed. Leave out --redact to see why.") from None
        raise InputError(f"the benchmark {name} failed. It raised {described(error)}.") from None


def _arguments(reader: Benchmark, part: str, folder: Path | None, splits: Collection[str], use: Use) -> list[object]:
    """All four arguments if the function takes them. Otherwise the part, if there is one."""
    arguments: list[object] = [part.strip().lower(), folder, splits, use]
    try:
        inspect.signature(reader).bind(*arguments)
    except TypeError:
        return [part] if part else []
    return arguments


def _json_line(number: int, row: object) -> str:
    where = f"the benchmark's row {number}"
    if not isinstance(row, Mapping):
        raise InputError(f"{where} is a {type(row).__name__}; expected a dict with split, question and answer.")
    try:
        return json.dumps(dict(row), default=lambda cell: cell.tolist())  # NumPy's arrays and numbers
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{where} has a cell that is not text, a number or a list. Convert it to text.") from None
