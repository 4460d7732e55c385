"""A workbook's sheets to rows of facts."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.splits import is_forget_row, split_label
from remnant.records import tables
from remnant.records.notes import Notes
from remnant.records.tables import ABOVE_HEADER, UNNAMED
from remnant.records.workbooks import Line, Workbook
from remnant.wording import by_count, counted


def workbook_rows(file: Workbook, columns: Columns) -> Iterator[tables.Row]:
    """The rows of every visible sheet that has a header. The others are named in a warning."""
    first_lines = []  # of the sheets that have no header
    skipped = []  # why each sheet is not read
    lost_rows = []  # the forget rows that stand under no header
    has_any_header = False
    for number, sheet in enumerate(file.sheets(), 1):
        name = f"sheet {number if file.notes.redact else sheet.title}"
        where = f"{file.name}, {name}"
        top = list(islice(sheet.lines, tables.HEADER_WITHIN))
        if not top:
            continue
        if not sheet.is_visible:
            skipped.append(f"{name} is hidden")
            continue
        ranks = [columns.header_rank(line.texts) for line in top]
        if not any(ranks):
            skipped.append(f"{name} has no header that names question and answer, or text")
            first_lines += [line.texts for line in top]
            lost_rows += _first_forget_row(chain(top, sheet.lines), where)
            continue

        has_any_header = True
        index = ranks.index(max(ranks))
        header = top[index]
        lost_rows += _first_forget_row(top[:index], where)
        for line in top[:index]:
            if len(line.cells) >= len(header.cells):
                file.notes.count(ABOVE_HEADER, f"{where}, row {line.number}")
        split = None if "split" in columns.names(header.texts) else split_label(sheet.title)
        yield from _rows_below(header, chain(top[index + 1 :], sheet.lines), split, where, file.notes)

    if not has_any_header:
        raise columns.no_header(file.name, first_lines)
    reasons = "; ".join(skipped)
    if lost_rows:
        others = f" Not read: {reasons}." if skipped else ""
        raise InputError(f"{lost_rows[0]} is a forget row under no header.{others} Mend the header, or hide the sheet.")
    if skipped:
        verb = by_count(len(skipped), "is", "are")
        file.notes.add(f"{counted(len(skipped), 'sheet')} of {file.name} {verb} not read: {reasons}.")


def _first_forget_row(lines: Iterable[Line], sheet: str) -> list[str]:
    """Its origin, or nothing."""
    for line in lines:
        if is_forget_row(line.texts):
            return [f"{sheet}, row {line.number}"]
    return []


def _rows_below(
    header: Line, lines: Iterator[Line], split: str | None, sheet: str, notes: Notes
) -> Iterator[tables.Row]:
    """`split` is the one that the sheet's title gives. A repeated header may put the columns in a new order."""
    names = _names(header)
    for line in lines:
        where = f"{sheet}, row {line.number}"
        if len(line.cells) == len(names) and set(_names(line).values()) == set(names.values()):
            names = _names(line)
            continue
        if any(column > min(names) and column not in names for column in line.cells):
            notes.count(UNNAMED, where)
        pairs = [(name, line.cells.get(column)) for column, name in names.items()]
        cells = tables.named_cells(pairs, notes, f"{where}: ")
        if split:
            cells = {"split": split} | cells
        yield where, cells


def _names(line: Line) -> dict[int, str]:
    return {column: tables.column_name(cell) for column, cell in line.cells.items() if isinstance(cell, str)}
