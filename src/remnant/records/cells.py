"""Every string of a record: keys, numbers, and JSON inside strings, however deep. Each can be changed in place."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from remnant.records.record import JsonText

Path = tuple[str | int, ...]

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\],]|[^\s"{}\[\],:]+', re.DOTALL)
_JSON_BEGINS = re.compile(r'[\[{]\s*["{\[]')
_PYTHON_BEGINS = re.compile(r"\s*\[?\s*[\[{]\s*'")
_MOST_FALSE_STARTS = 50  # brackets that open no JSON. Each may cost a pass over the rest of the text
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)


class Cell(NamedTuple):
    path: Path  # the keys and indices that lead to it
    text: str
    is_key: bool = False  # the cell is a mapping's key, and so also the last step of `path`


Change = Callable[[Cell], str]


class Unsearchable(Exception):
    """A cell holds bytes that are no text."""


def cells_of(value: Any) -> list[Cell]:
    """The value's cells, in the order in which `changed` visits them."""
    cells = []

    def collect(cell: Cell) -> str:
        cells.append(cell)
        return cell.text

    changed(value, collect)
    return cells


def changed(value: Any, change: Change, path: Path = ()) -> Any:
    """The value with each cell's text as `change` gives it. A changed number, date or truth value becomes null."""
    if isinstance(value, JsonText):
        return JsonText(_in_json(value, change, path))
    if isinstance(value, str):
        return _in_text(value, change, path)
    if isinstance(value, dict):
        return dict(_in_pair(key, cell, change, path) for key, cell in value.items())
    if isinstance(value, list):
        return [changed(cell, change, (*path, index)) for index, cell in enumerate(value)]
    if isinstance(value, tuple) and len(value) == 2:  # an entry of an Arrow map
        return _in_pair(value[0], value[1], change, path[:-1])
    if isinstance(value, bytes):
        return _in_text(_decoded(value), change, path).encode()
    if value is None:
        return None
    text = _spelled(value)
    return value if change(Cell(path, text)) == text else None


def flat_text(value: Any) -> str:
    """All the strings in one, quickly, for a first search."""
    if isinstance(value, JsonText):
        if "\\" not in value:
            return value
        # Without its quotes, the whole record is one JSON string, whose escapes are decoded in one call.
        body = value.replace("\\\\", "\\u005c").replace('\\"', " ").replace('"', " ")
        with suppress(ValueError):
            return str(_DECODER.decode(f'"{body}"'))
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return " ".join([f"{key} {cell if type(cell) is str else flat_text(cell)}" for key, cell in value.items()])
    if isinstance(value, list | tuple):
        return " ".join(map(flat_text, value))
    return _decoded(value) if isinstance(value, bytes) else _spelled(value)


def python_literal(text: str) -> Any:
    """The value that Python prints as `text`, or None. pandas writes a list to a CSV file in that way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _spelled(value: Any) -> str:
    """A table stores a whole number beside an empty cell as a float."""
    return str(value).removesuffix(".0")


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Unsearchable from None


def _in_pair(key: Any, value: Any, change: Change, path: Path) -> tuple[Any, Any]:
    name = str(key)
    inner = (*path, name)
    new_name = change(Cell(inner, name, is_key=True))
    if new_name != name:
        key = new_name
    return key, changed(value, change, inner)


def _in_text(text: str, change: Change, path: Path) -> str:
    """A text may be a list as Python prints it, or hold JSON among other words, as a tool call does."""
    if _PYTHON_BEGINS.match(text):
        value = python_literal(text.strip())
        if repr(value) == text.strip():
            new_value = changed(value, change, path)
            return text if new_value == value else repr(new_value)

    parts = []
    done = searched = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS:
        opening = _JSON_BEGINS.search(text, searched)
        if not opening:
            break
        start = opening.start()
        try:
            _, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            false_starts += 1
            searched = start + 1
            continue
        before = text[done:start]
        parts.append(change(Cell(path, before)) if before.strip() else before)
        parts.append(_in_json(text[start:end], change, (*path, len(parts))))
        done = searched = end
    rest = text[done:]
    parts.append(change(Cell(path, rest)) if rest.strip() else rest)
    return "".join(parts)


def _in_json(text: str, change: Change, outer: Path) -> str:
    """`text` is valid JSON. Only the changed strings and numbers are written again."""
    steps: list[str | int | None] = []  # for each open container, its index or key; None until an object's key is read

    def rewritten(match: re.Match[str]) -> str:
        token = match[0]
        if token in "{[":
            steps.append(None if token == "{" else 0)
        elif token in "}]":
            steps.pop()
        elif token == ",":
            steps[-1] = steps[-1] + 1 if isinstance(steps[-1], int) else None
        elif token.startswith('"'):
            return string(token)
        elif token != "null":
            number = token.removesuffix(".0")
            return token if change(Cell(path(), number)) == number else "null"
        return token

    def path() -> Path:
        return (*outer, *(step for step in steps if step is not None))

    def string(token: str) -> str:
        old = _DECODER.decode(token)
        if steps and steps[-1] is None:
            steps[-1] = old
            new = change(Cell(path(), old, is_key=True))
        else:
            new = _in_text(old, change, path())
        if new == old:
            return token
        return json.dumps(new, ensure_ascii=token.isascii() or "\\u" in token)

    return _TOKEN.sub(rewritten, text)
