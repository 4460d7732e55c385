"""XLSX workbooks. Sheets are read as streams: one stray cell can make a sheet's rectangle billions of cells."""

import io
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from remnant.errors import InputError, first_line
from remnant.records import tables, typed, workbook_parts
from remnant.records.record import Edits, Followed, Part, Record, RecordFile

_LAST_ROW = 2**20
_MAX_CELLS = 50_000_000
_NO_VALUE = "is a formula with no stored value. Open the workbook in a spreadsheet program, and save it"
_ZERO = (
    "{count} [formula has|formulas have] the stored value 0 ({where}), which some libraries write without computing "
    "it. If it is wrong, open the workbook in a spreadsheet program, and save it."
)
_ERROR = "holds a spreadsheet's error value. Mend its formula"


class Line(NamedTuple):
    number: int
    cells: dict[int, Any]  # column index -> cell, without the empty ones
    formulas: dict[int, str]

    @property
    def texts(self) -> list[str]:
        return [cell for cell in self.cells.values() if isinstance(cell, str)]


class Sheet(NamedTuple):
    title: str
    is_visible: bool
    part: str  # its file in the workbook's archive
    lines: Iterator[Line]  # those that are not empty


class _Row(NamedTuple):
    record: Record
    part: str  # of its sheet
    columns: dict[str, int]  # the column's index for each key of the record


class Workbook(RecordFile):
    """Every sheet is read, hidden ones too. Comments, properties and the like are metadata, a record to each part."""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # a damaged file raises whatever the zip, XML or number parser raises
            why = first_line(error)
            raise InputError(f"{self.name} is not a readable workbook ({why}). Save it again as .xlsx.") from None

    def sheets(self) -> list[Sheet]:
        import openpyxl  # slow to import

        raw = tables.read_bytes(self.path)
        with self._reading(), warnings.catch_warnings(action="ignore"):
            members = zipfile.ZipFile(io.BytesIO(raw)).filelist
            tables.require_within_limits(self.name, unpacked=sum(member.file_size for member in members))
            # The library gives a cell's stored value or its formula, and never both, so the file is opened twice.
            stored = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False)
            written = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=False, keep_links=False)
        return [
            Sheet(sheet.title, sheet.sheet_state == "visible", sheet._worksheet_path, self._lines(sheet, with_formulas))
            for sheet, with_formulas in zip(stored.worksheets, written.worksheets, strict=True)
        ]

    def _lines(self, stored: Any, written: Any) -> Iterator[Line]:
        cells_seen = 0
        with self._reading():
            # Some programs state a size that leaves rows out.
            stored.reset_dimensions()
            written.reset_dimensions()
            for number, (cells, sources) in enumerate(zip(stored.rows, written.rows, strict=True), 1):
                cells_seen += len(cells)
                if number > _LAST_ROW or cells_seen > _MAX_CELLS:
                    raise InputError(
                        f"{self.name} is past the limit of {_MAX_CELLS:,} cells a sheet. Clear the stray ones."
                    )
                if cells:
                    line = _line(number, cells, sources)
                    if line.cells:
                        yield line

    def _rows(self) -> Iterator[_Row]:
        numbers = count()
        sheets = self.sheets()
        for sheet in sheets:
            top = list(islice(sheet.lines, tables.HEADER_WITHIN))
            index = tables.header_among([line.texts for line in top], self.header_rank)
            header = Line(0, {}, {}) if index is None else top[index]
            width = max(header.cells, default=-1) + 1
            keys = tables.distinct([str(header.cells.get(column, "")) for column in range(width)])
            title = sheet.title if len(sheets) > 1 else ""
            with zipfile.ZipFile(self.path) as book:
                merged = workbook_parts.merged_down(book.read(sheet.part))
            for line in _filled_down(chain(top, sheet.lines), merged):
                value, columns = _keyed(line, keys)
                is_metadata = line.number <= header.number
                yield _Row(
                    Record(self.name, next(numbers), line.number, value, title, is_metadata), sheet.part, columns
                )

    def _metadata(self) -> Iterator[Record]:
        """These records are numbered -1, -2 and so on, by the part's place in the archive."""
        with self._reading(), zipfile.ZipFile(self.path) as book:
            for place, name in enumerate(book.namelist(), 1):
                if workbook_parts.is_opaque(name):
                    raise InputError(
                        f"{self.name} holds {name}, which cannot be searched. Delete the workbook's pictures, "
                        "macros, pivot tables and embedded files, or save its sheets as CSV."
                    )
                texts = workbook_parts.metadata(name, book.read(name))
                if texts:
                    yield Record(self.name, -place, 0, texts, name, is_metadata=True)

    def records(self, part: Part | None = None) -> Iterator[Record]:
        for row in self._rows():
            yield row.record
        yield from self._metadata()

    def write(self, target: Path, edits: Edits, parts: Sequence[Part]) -> None:
        rows: dict[str, workbook_parts.RowEdits] = defaultdict(dict)
        for record, sheet_part, columns in self._rows():
            if record.number not in edits:
                continue
            new = edits[record.number]
            if isinstance(new, Followed):
                raise InputError(f"no record can be added to the workbook {self.name}. Save it as CSV.")
            rows[sheet_part][record.row] = None if new is None else _changed_cells(record, new, columns)
        texts = {record.sheet: edits[record.number] for record in self._metadata() if record.number in edits}
        workbook_parts.write(self.path, target, rows, texts)


def _keyed(line: Line, keys: Sequence[str]) -> tuple[dict[str, str], dict[str, int]]:
    """(the text of each key, the column of each key). A formula has a key of its own, after that of its value."""
    texts = {}
    columns = {}
    for column, cell in line.cells.items():
        key = keys[column] if column < len(keys) else f"column {column + 1}"
        texts[key] = str(cell) if isinstance(cell, str | bool) else ""
        columns[key] = column
        if column in line.formulas:
            key = f"formula of {key}"
            texts[key] = line.formulas[column]
            columns[key] = column
    return texts, columns


def _changed_cells(record: Record, new: dict[str, str], columns: dict[str, int]) -> dict[int, str]:
    """The new text of each column that changed. If its formula changed, the cell's value takes the formula's place."""
    if list(new) != list(record.value):
        raise tables.names_a_column(record.origin)
    values: dict[int, str] = {}
    changed = {}
    for key, text in new.items():
        value = values.setdefault(columns[key], text)
        if text != record.value[key]:
            changed[columns[key]] = value
    return changed


def _filled_down(lines: Iterator[Line], merged: dict[int, dict[int, int]]) -> Iterator[Line]:
    """A cell that is merged over several rows is a part of each."""
    running: dict[int, tuple[int, Any]] = {}  # column -> (its last row, its cell)
    for line in lines:
        from_above = {column: cell for column, (last_row, cell) in running.items() if line.number <= last_row}
        for column, last_row in merged.get(line.number, {}).items():
            running[column] = last_row, line.cells.get(column, "")
        if from_above:
            cells = from_above | line.cells
            line = line._replace(cells=dict(sorted(cells.items())))
        yield line


def _line(number: int, cells: Sequence[Any], sources: Sequence[Any]) -> Line:
    """`cells` have the row's stored values, and `sources` its formulas."""
    from openpyxl.cell.read_only import EMPTY_CELL

    line = Line(number, {}, {})
    for column, cell in enumerate(cells):
        if cell is EMPTY_CELL:
            continue
        source = sources[column]
        text = _cell(cell, has_formula=source.data_type == "f")
        if not tables.is_filled(text):
            continue
        line.cells[column] = text
        if source.data_type == "f":
            line.formulas[column] = str(getattr(source.value, "text", source.value))  # an array formula has `text`
    return line


def _cell(cell: Any, has_formula: bool) -> Any:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return tables.Unreadable(_ERROR)
    if isinstance(cell.value, str):
        return unescape(cell.value)
    if cell.data_type != "n":
        return typed.as_text(cell.value)
    if cell.value is None:
        return tables.Unreadable(_NO_VALUE) if has_formula else None
    if has_formula and cell.value == 0:
        return tables.Doubtful.of(typed.formatted(0, cell.number_format), _ZERO)
    return typed.formatted(cell.value, cell.number_format)
