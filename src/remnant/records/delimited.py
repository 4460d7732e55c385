"""CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import IO, Any, NamedTuple

from remnant.errors import InputError
from remnant.records import tables
from remnant.records.record import Part
from remnant.records.streams import LONGEST_RECORD, Piece, TextFile

_DELIMITERS = ",;\t|"
_TABS_FIRST = "\t,;|"
_ONE_COLUMN_FIT = 0.5  # a file has one column unless a delimiter fits more than this share of its rows


class Layout(NamedTuple):
    delimiter: str
    header: int | None  # the index of the header's line
    top: list[list[str]]  # the cells of the first lines


class Cells(dict[str, str]):
    """A row by column. `header` has the columns' names as they stand, with "" for a column that has none."""

    __slots__ = ("header",)
    header: tuple[str, ...]


class Delimited(TextFile):
    """Titles and headers are metadata. A file may have no header, or one for each of the files that it was made of."""

    @cached_property
    def layout(self) -> Layout:
        """The layout under the delimiter that fits the first lines best. On a tie, the earlier delimiter wins."""
        csv.field_size_limit(LONGEST_RECORD)
        first_lines = islice(io.StringIO(self.beginning, newline=""), tables.HEADER_WITHIN)
        lines = [line[: tables.MAX_FIELD_CHARACTERS] for line in first_lines]
        prefers_tabs = re.search(r"\.(tsv|txt)(\.gz)?$", self.name.lower())
        layouts = []
        for delimiter in _TABS_FIRST if prefers_tabs else _DELIMITERS:
            top = [_cells_of(line, delimiter) for line in lines]
            layouts.append(Layout(delimiter, tables.header_among(top, self.header_rank), top))
        return max(layouts, key=lambda layout: self._fit(layout, lines))

    def prepare(self) -> None:
        _ = self.layout

    def _fit(self, layout: Layout, lines: Sequence[str]) -> tuple[int, float, int]:
        """A sort key: the header's rank, then the share of rows as wide as the first, then the fewest titles."""
        titles = layout.header or 0
        if layout.header is not None:
            rank = self.header_rank(layout.top[titles])
            if rank:
                return rank, 0, -titles
        rows = csv.reader(lines[titles:], delimiter=layout.delimiter)
        widths = [len(cells) for cells in rows if cells]
        if not widths or widths[0] == 1:
            return 0, _ONE_COLUMN_FIT, -titles
        share = widths.count(widths[0]) / (titles / 2 + len(widths))  # a title counts as half a row that does not fit
        return 0, share, -titles

    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        lines = self.lines(stream, part.row)
        row = part.row
        expects_header = not part.offset and self.layout.header is not None
        if expects_header:
            for title in islice(lines, self.layout.header):
                yield Piece(row, title, {"title": title.strip()}, is_metadata=True)
                row += 1

        header = part.header
        keys = tables.distinct(header)
        names = tables.column_names(header)
        try:
            for cells, raw in _rows_with_text(lines, self.layout.delimiter):
                if expects_header or _repeats_the_header(cells, names):
                    expects_header = False
                    header = tuple(cells)
                    keys = tables.distinct(header)
                    names = tables.column_names(header)
                    yield Piece(row, raw, dict.fromkeys(keys, ""), is_metadata=True)
                elif any(map(str.strip, cells)):
                    if len(cells) > len(keys):
                        keys = tables.distinct(header, len(cells))
                    value = Cells(zip(keys, cells, strict=False))
                    value.header = header
                    yield Piece(row, raw, value, header)
                else:
                    yield Piece(row, raw)
                row += 1
        except csv.Error as error:
            raise InputError(f"{self.name}, row {row}: {error}. Check its quotes.") from None

    def _rewritten(self, piece: Piece, value: Any) -> str:
        """Only the changed cells are written again. One that was in quotes keeps them."""
        if list(value) != list(piece.value):
            raise tables.names_a_column(f"{self.name}, row {piece.row}")
        if piece.is_metadata:
            return piece.raw.replace(piece.value["title"], value["title"], 1)
        delimiter = re.escape(self.layout.delimiter)
        fields = re.finditer(rf'\ufeff? *("(?:[^"]|"")*+"|[^{delimiter}\r\n]*){delimiter}?', piece.raw)
        text = ""
        done = 0
        for field, old, new in zip(fields, piece.value.values(), value.values(), strict=False):
            if new == old:
                continue
            if field[1].startswith('"') or re.search(rf'["\r\n{delimiter}]', new):
                new = '"' + new.replace('"', '""') + '"'
            text += piece.raw[done : field.start(1)] + new
            done = field.end(1)
        return text + piece.raw[done:]


def _cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _rows_with_text(lines: Iterator[str], delimiter: str) -> Iterator[tuple[list[str], str]]:
    """Each row's cells, and the text that they were read from, which may be several lines."""
    taken = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.removeprefix("\ufeff").rstrip("\x1a")  # the marks with which a joined file began and ended

    csv.field_size_limit(LONGEST_RECORD)
    for cells in csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True, strict=True):
        yield cells, "".join(taken)
        taken.clear()


def _repeats_the_header(cells: Sequence[str], names: set[str]) -> bool:
    longest = max(cells, key=len, default="")
    if not names or len(longest) > 2 * max(map(len, names)):  # a quick way out for most rows
        return False
    return tables.column_names(cells) == names
