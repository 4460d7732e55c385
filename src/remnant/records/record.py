"""A record, and what every kind of file can do."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from remnant.errors import InputError
from remnant.records.notes import Notes

JSON_ADVICE = "Give one object on each line, or one list of objects, with no comment, code fence or trailing comma."
TOO_DEEP = "nested too deeply. Each line must be one flat JSON object."

Edits = Mapping[int, Any]
"""A record's number -> its new value, None to leave it out, or `Followed`."""
HeaderRank = Callable[[Sequence[str]], int]
"""How much a line's cells look like a header. 0 means that it names no known column."""


class Followed(NamedTuple):
    """An edit that leaves a record as it is, and adds others of its layout after it."""

    by: list[Any]


class JsonText(str):
    """A record as its file spells it. Parsing would round its numbers, and lose a key that it has twice."""

    __slots__ = ()


class Record(NamedTuple):
    file: str
    number: int  # its place in the file, which no other record there has
    row: int  # as an editor or a spreadsheet counts, from 1
    value: Any  # a JsonText, or a mapping of cells
    sheet: str = ""  # or the key of the JSON list that holds it
    is_metadata: bool = False  # a title, a comment or a property: searched and edited, and never trained on

    @property
    def place(self) -> tuple[str, int]:
        return self.file, self.number

    @property
    def origin(self) -> str:
        parts = [self.file]
        if self.sheet:
            parts.append(self.sheet if self.is_metadata else f"sheet {self.sheet}")
        if self.row:
            parts.append(f"row {self.row}")
        return ", ".join(parts)

    def parsed(self, decode: Callable[[str], Any] = json.loads) -> Any:
        if not isinstance(self.value, JsonText):
            return self.value
        try:
            return decode(self.value)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None
        except ValueError as error:
            raise InputError(f"{self.origin}: not valid JSON ({getattr(error, 'msg', error)}). {JSON_ADVICE}") from None
        except RecursionError:
            raise InputError(f"{self.origin}: {TOO_DEEP}") from None


class Part(NamedTuple):
    """A run of a file's records that one worker can read alone. In a text file, `Part()` is all of it."""

    records: int = 0  # how many, without metadata
    size: int = 0  # in bytes
    offset: int = 0  # where it begins in the file
    number: int = 0  # of its first record
    row: int = 1  # of its first record
    header: tuple[str, ...] = ()  # the columns, where the part begins in the middle of a table
    is_last: bool = True


def _knows_no_column(cells: Sequence[str]) -> int:
    return 0


@dataclass(frozen=True)
class RecordFile(ABC):
    path: Path
    name: str
    given_encoding: str | None = None
    header_rank: HeaderRank = _knows_no_column
    notes: Notes = field(default_factory=Notes)

    @abstractmethod
    def records(self, part: Part | None = None) -> Iterator[Record]:
        """The records of one part, or of the whole file."""

    @abstractmethod
    def write(self, target: Path, edits: Edits, parts: Sequence[Part]) -> None:
        """Writes the file with these edits. All else comes out as it went in."""

    def prepare(self) -> None:  # noqa: B027 (most kinds need nothing)
        """Settles how the file is read, so that its warnings are given before workers take copies of it."""

    def parts(self) -> list[Part]:
        """The file's parts. They depend on the file alone, and not on the number of workers."""
        count = sum(not record.is_metadata for record in self.records())
        return [Part(count, self.path.stat().st_size)]

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
