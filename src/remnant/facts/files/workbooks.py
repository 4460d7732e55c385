"""A workbook's sheets to rows of facts."""

from collections.abc import Iterator
from itertools import chain, islice

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.splits import is_forget_row, split_label
from remnant.records import tables
from remnant.records.notes import Notes
from remnant.records.tables import ABOVE_HEADER, UNNAMED
from remnant.records.workbooks import Line, Workbook


def workbook_rows(file: Workbook, columns: Columns, notes: Notes) -> Iterator[tables.Row]:
    """The rows of every visible sheet that has a header. The others are named in a warning."""
    name = file.name
    firsts: list[list[str]] = []
    skipped: list[str] = []
    found = False
    lost = None
    for number, (title, is_visible, lines) in enumerate(file.sheets(), 1):
        sheet = f"sheet {number if notes.redact else title}"
        top = list(islice(lines, tables.HEADER_WITHIN))
        header = max(top, key=lambda line: columns.header_rank(line.texts), default=None)
        if header is None:
            continue
        if not is_visible:
            skipped.append(f"{sheet} is hidden")
            continue
        firsts += [line.texts for line in top]
        has_header = bool(columns.header_rank(header.texts))
        outside = top[: top.index(header)] if has_header else chain(top, lines)
        if row := next((line for line in outside if is_forget_row(line.texts)), None):
            lost = lost or f"{name}, {sheet}, row {row.number}"
        if not has_header:
            skipped.append(f"{sheet} has no header that names question and answer, or text")
            continue
        found = True
        for line in top[: top.index(header)]:
            if len(line.cells) >= len(header.cells):
                notes.count(ABOVE_HEADER, f"{name}, {sheet}, row {line.number}")
        split = None if "split" in columns.names(header.texts) else split_label(title)
        for where, cells in _below(header, chain(top[top.index(header) + 1 :], lines), f"{name}, {sheet}", notes):
            yield where, {"split": split} | cells if split else cells
    if not found:
        raise columns.no_header(name, firsts)
    if lost:
        others = f" Not read: {'; '.join(skipped)}." * bool(skipped)
        raise InputError(f"{lost} is a forget row under no header.{others} Mend the header, or hide the sheet.")
    if skipped:
        notes.add(f"{len(skipped)} sheets of {name} are not read: {'; '.join(skipped)}.")


def _below(header: Line, lines: Iterator[Line], sheet: str, notes: Notes) -> Iterator[tables.Row]:
    names = _names(header)
    for line in lines:
        where = f"{sheet}, row {line.number}"
        if len(line.cells) == len(names) and set(_names(line).values()) == set(names.values()):
            names = _names(line)
            continue
        if any(at > min(names) and at not in names for at in line.cells):
            notes.count(UNNAMED, where)
        cells = ((column, line.cells.get(at)) for at, column in names.items())
        yield where, tables.named_cells(cells, notes, f"{where}: ")


def _names(line: Line) -> dict[int, str]:
    return {at: tables.column_name(cell) for at, cell in line.cells.items() if isinstance(cell, str)}
