"""Shared by the readers of all file formats: limits, column names, and cells that are not plain text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import median_high
from typing import Any

from remnant.errors import InputError
from remnant.records.notes import Notes
from remnant.records.record import HeaderRank

MAX_FILE_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
MAX_ROWS = 1_000_000
MAX_FIELD_CHARACTERS = 100_000
HEADER_WITHIN = 30  # lines
UNNAMED = (
    "{count} [cell stands|cells stand] in a column that has no name ({where}), and [is|are] not read. If [it|one] is "
    "the end of the cell before it, join them, within quotes in a text file."
)
ABOVE_HEADER = (
    "{count} [line|lines] above the header [is|are] as wide as it is ({where}), and [is|are] not read. "
    "Move any rows below it."
)
_LONGEST_NAME = 60  # characters, for a column that is not known
_LIKE_DATA = re.compile(r"\d{5}|@|\w{4}\.(?: |$)|(?:\S+ ){4}\S+[.!?]$")

Row = tuple[str, dict[str, Any]]  # (origin, column name -> cell)


class Doubtful(str):
    """The text of a date or number whose original spelling is unknown. `note` is the warning for `Notes.count`."""

    note: str

    @classmethod
    def of(cls, text: object, note: str) -> "Doubtful":
        cell = cls(text)
        cell.note = note
        return cell


@dataclass(frozen=True)
class Unreadable:
    """A cell that has no text. It is an error only in a column that is used."""

    why: str


def require_readable_whole(path: Path) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB; use a part of it.")


def read_bytes(path: Path) -> bytes:
    try:
        require_readable_whole(path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def require_within_limits(name: str, rows: int = 0, unpacked: int = 0) -> None:
    if rows > MAX_ROWS:
        limit = f"{MAX_ROWS:,} rows"
    elif unpacked > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES // 2**20} MiB once unpacked"
    else:
        return
    raise InputError(f"{name} is past the limit of {limit}; use a part of it.")


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    """The name by which a column is known: `wrong_answer_1` for "Wrong answer-1"."""
    plain = unicodedata.normalize("NFKC", header).replace("\ufeff", "").strip().lower()
    return re.sub(r"[\s_-]+", "_", plain)


def column_names(header: Iterable[str]) -> set[str]:
    return set(map(column_name, header)) - {""}


def named_cells(pairs: Iterable[tuple[str, Any]], notes: Notes, prefix: str = "") -> dict[str, Any]:
    """The cells by their column's name, without those whose column has none. `prefix` begins the error message."""
    cells: dict[str, Any] = {}
    for header, value in pairs:
        column = column_name(header)
        if column in cells:
            raise InputError(f"{prefix}the column {notes.quoted(column)} appears twice; keep one.")
        if column:
            cells[column] = value
    return cells


def is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell not in (None, [], {})


def header_among(lines: Sequence[Sequence[str]], rank: HeaderRank) -> int | None:
    """The index of the header among a table's first lines, or None if it has none.

    It is the line that names known columns. Failing that, it is the first line that is more than half as wide as the
    usual row, unless that line looks like data.
    """
    if not lines:
        return None
    ranks = list(map(rank, lines))
    if any(ranks):
        return ranks.index(max(ranks))
    widths = [sum(map(is_filled, cells)) for cells in lines]
    first = 0
    if any(widths):
        usual_width = median_high(filter(None, widths))
        first = next(index for index, width in enumerate(widths) if 2 * width > usual_width)
    is_data = any(len(cell) > _LONGEST_NAME or _LIKE_DATA.search(cell) for cell in lines[first])
    return None if is_data else first


def distinct(header: Sequence[str], width: int = 0) -> list[str]:
    """A key for each column, and for at least `width`. An empty or repeated name gets its place: "id column 3"."""
    keys: dict[str, None] = {}
    for index in range(max(width, len(header))):
        name = header[index] if index < len(header) else ""
        if not name or name in keys:
            name = f"{name} column {index + 1}".strip()
        keys[name] = None
    return list(keys)


def names_a_column(where: str) -> InputError:
    return InputError(
        f"{where}: a column is named after a subject, and a header cannot be edited. Delete that column, or add a "
        "header if this row is none."
    )
