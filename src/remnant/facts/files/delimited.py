"""Delimited text to rows of facts, with checks for the slips that would change a fact."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.splits import is_forget_row, split_label
from remnant.records import tables
from remnant.records.delimited import Delimited
from remnant.records.notes import Notes
from remnant.records.tables import ABOVE_HEADER, UNNAMED

_ROWS_IN_A_CELL = "{count} cells have lines that look like rows ({where}). If they are, close the quotation mark."


def headerless_rows(text: str, name: str) -> Iterator[list[str]]:
    try:
        yield from filter(any, csv.reader(io.StringIO(text, newline=""), strict=True))
    except csv.Error as error:
        raise InputError(f"{name}: {error}. Check its quotes.") from None


def has_header(file: Delimited) -> bool:
    """Prose may have "text" between two commas, so a header must name two of our columns, or be the first line."""
    _, at, top = file.layout
    if at is None:
        return False
    is_all_of_the_first_line = len(top[at]) == 1 and not any(map(any, top[:at]))
    return file.header_rank(top[at]) > (0 if is_all_of_the_first_line else 1)


def delimited_rows(file: Delimited, columns: Columns, notes: Notes) -> Iterator[tables.Row]:
    """The rows below the header. Lines above it are titles."""
    _check_top(file, columns, notes)
    delimiter = file.layout.delimiter
    header: list[str] = []
    widths: dict[int, int] = {}
    for record in file.records():
        if record.is_metadata:
            continue
        cells = list(record.value.values())
        header = list(map(tables.column_name, record.value.header))
        try:
            _check_cells(cells, header, delimiter, record.origin, notes)
            named = tables.named_cells(zip(header, [*cells, *[""] * len(header)], strict=False), notes)
        except InputError as error:
            raise InputError(f"{record.origin}: {error}") from None
        widths.setdefault(len(cells), record.row)
        yield record.origin, named
    if widths and delimiter in ",;":
        _note_uneven_rows(widths, header, f"{file.name}, row", delimiter, notes)


def _check_top(file: Delimited, columns: Columns, notes: Notes) -> None:
    _, at, top = file.layout
    if at is None or not columns.header_rank(top[at]):
        raise columns.no_header(file.name, top)
    for row, cells in enumerate(top[:at], 1):
        if is_forget_row(cells):
            raise InputError(f"{file.name}, row {row} is a forget row above the header. Move the header up.")
        if sum(map(bool, cells)) >= sum(map(bool, top[at])):
            notes.count(ABOVE_HEADER, f"{file.name}, row {row}")


def _check_cells(cells: Sequence[str], header: Sequence[str], delimiter: str, where: str, notes: Notes) -> None:
    """Catches a stray delimiter, which cuts a cell in two, and a stray quote, which pulls whole rows into a cell."""
    named = max(at for at, column in enumerate(header, 1) if column)
    for at, cell in enumerate(cells):
        if at >= named and cell.strip():
            cuts_a_number = delimiter == "," and cell[0].isdigit() and cells[at - 1][-1:].isdigit()
            if at >= len(header) or cuts_a_number:
                raise InputError(
                    f"{len(cells)} cells under {named} columns. Put quotes around text that holds {delimiter!r}."
                )
        if at and cell.strip() and not header[at]:  # the first may be the row numbers that pandas writes
            notes.count(UNNAMED, where)
        if "\n" in cell or "\r" in cell:
            first, *inner = (line.split(delimiter) for line in re.split(r"[\r\n]+", cell))
            split = header.index("split") if "split" in header else None
            if split is not None and any(len(line) > max(split, 1) and split_label(line[split]) for line in inner):
                raise InputError("a quotation mark opens a cell, and the next rows are inside it. Check its quotes.")
            # Such a cell holds whole rows, or else the rest of its own row and the start of another.
            is_cut = (len(first), len(inner[-1])) == (named - at, at + 1)
            is_prose = cell.count(delimiter) == cell.count(f"{delimiter} ")
            if not is_prose and (is_cut or any(len(line) == named for line in inner)):
                notes.count(_ROWS_IN_A_CELL, where)


def _note_uneven_rows(widths: dict[int, int], header: Sequence[str], rows: str, delimiter: str, notes: Notes) -> None:
    """Warns of uneven rows, which can hide a stray delimiter. `widths` maps a number of cells to its first row."""
    named = max(at for at, column in enumerate(header, 1) if column)
    fewest, most = min(widths, default=named), max(widths, default=named)
    if fewest < named or most > max(fewest, len(header)):
        other = f", and row {widths[most]} has {most}" if most > fewest else ""
        notes.add(
            f"{rows} {widths[fewest]} has {fewest} cells under {named} columns{other}. An unquoted {delimiter!r} in a "
            "text would cut it in two unseen: put quotes around such text, and give every row one cell for each column."
        )
