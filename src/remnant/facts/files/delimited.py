"""Delimited text to rows of facts, with checks for the slips that would change a fact."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.splits import is_forget_row, split_label
from remnant.records import tables
from remnant.records.delimited import Delimited
from remnant.records.tables import ABOVE_HEADER, UNNAMED
from remnant.wording import counted

_ROWS_IN_A_CELL = (
    "{count} [cell has|cells have] lines that look like rows ({where}). If they are, close the quotation mark."
)


def has_header(file: Delimited) -> bool:
    """Prose may have "text" between two commas, so a header must name two of our columns, or be the first line."""
    _, index, top = file.layout
    if index is None:
        return False
    is_all_of_the_first_line = len(top[index]) == 1 and not any(map(any, top[:index]))
    lowest_rank = 1 if is_all_of_the_first_line else 2
    return file.header_rank(top[index]) >= lowest_rank


def delimited_rows(file: Delimited, columns: Columns) -> Iterator[tables.Row]:
    """The rows below the header. Lines above it are titles."""
    _check_top(file, columns)
    header: list[str] = []
    first_rows: dict[int, int] = {}  # a number of cells -> the first row that has so many
    for record in file.records():
        if record.is_metadata:
            continue
        where = record.origin
        cells = list(record.value.values())
        header = list(map(tables.column_name, record.value.header))
        _check_cells(file, cells, header, where)
        first_rows.setdefault(len(cells), record.row)
        yield where, tables.named_cells(zip_longest(header, cells, fillvalue=""), file.notes, f"{where}: ")
    if first_rows and file.layout.delimiter in ",;":
        _note_uneven_rows(file, first_rows, header)


def _check_top(file: Delimited, columns: Columns) -> None:
    _, index, top = file.layout
    if index is None or not columns.header_rank(top[index]):
        raise columns.no_header(file.name, top)
    header_width = sum(map(bool, top[index]))
    for row, cells in enumerate(top[:index], 1):
        where = f"{file.name}, row {row}"
        if is_forget_row(cells):
            raise InputError(f"{where} is a forget row above the header. Move the header up.")
        if sum(map(bool, cells)) >= header_width:
            file.notes.count(ABOVE_HEADER, where)


def _named_width(header: Sequence[str]) -> int:
    """The number of columns up to the last that has a name."""
    return max(place for place, column in enumerate(header, 1) if column)


def _check_cells(file: Delimited, cells: Sequence[str], header: Sequence[str], where: str) -> None:
    """Catches a stray delimiter, which cuts a cell in two."""
    delimiter = file.layout.delimiter
    width = _named_width(header)
    for index, cell in enumerate(cells):
        if index >= width and cell.strip():
            cuts_a_number = delimiter == "," and cell[0].isdigit() and cells[index - 1][-1:].isdigit()
            if index >= len(header) or cuts_a_number:
                raise InputError(
                    f"{where}: {len(cells)} cells under {counted(width, 'column')}. Put quotes around text that holds "
                    f"{delimiter!r}."
                )
        if index > 0 and cell.strip() and not header[index]:  # the first may be the row numbers that pandas writes
            file.notes.count(UNNAMED, where)
        if "\n" in cell or "\r" in cell:
            _check_lines_in_cell(file, cell, index, header, where)


def _check_lines_in_cell(file: Delimited, cell: str, index: int, header: Sequence[str], where: str) -> None:
    """Catches a stray quote, which pulls the next rows into a cell. `index` is the cell's column."""
    delimiter = file.layout.delimiter
    first, *later = (line.split(delimiter) for line in re.split(r"[\r\n]+", cell))
    if "split" in header:
        split = header.index("split")
        if any(len(line) > max(split, 1) and split_label(line[split]) for line in later):
            raise InputError(
                f"{where}: a quotation mark opens a cell, and the next rows are inside it. Check its quotes."
            )
    if cell.count(delimiter) == cell.count(f"{delimiter} "):  # prose has a space after each comma
        return
    width = _named_width(header)
    holds_a_whole_row = width in map(len, later)
    joins_two_rows = len(first) == width - index and len(later[-1]) == index + 1
    if holds_a_whole_row or joins_two_rows:
        file.notes.count(_ROWS_IN_A_CELL, where)


def _note_uneven_rows(file: Delimited, first_rows: dict[int, int], header: Sequence[str]) -> None:
    """Warns of uneven rows, which can hide a stray delimiter."""
    width = _named_width(header)
    fewest = min(first_rows)
    most = max(first_rows)
    if fewest < width or most > max(fewest, len(header)):
        other = f", and row {first_rows[most]} has {most}" if most > fewest else ""
        shape = f"{counted(fewest, 'cell')} under {counted(width, 'column')}"
        file.notes.add(
            f"{file.name}, row {first_rows[fewest]} has {shape}{other}. An unquoted "
            f"{file.layout.delimiter!r} in a text would cut it in two unseen: put quotes around such text, and give "
            "every row one cell for each column."
        )
