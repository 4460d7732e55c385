"""Parquet and XLSX, whose cells have types. Each becomes the text that a CSV file would have."""

import datetime
import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from remnant.data import tables
from remnant.errors import InputError, first_line


class Date(str):
    """The file does not say how it was spelled."""


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    if isinstance(value, datetime.datetime):
        return Date(value.date() if value.time() == datetime.time() else value)
    if isinstance(value, datetime.date):
        return Date(value)
    if isinstance(value, float):  # a whole number beside an empty cell is stored as a float, and that cell as NaN
        return None if math.isnan(value) else str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, bytes):
        return tables.decode(value, "a cell")
    return value if value is None or isinstance(value, str | bool | dict) else str(value)


def _row(where: str, cells: Sequence[tuple[Any, Any]]) -> tables.Row:
    try:
        return where, tables.named_cells([(str(name), _as_text(value)) for name, value in cells])
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def parquet_rows(raw: bytes, name: str) -> Iterator[tables.Row]:
    for number, record in enumerate(tables.parquet_records(raw, name), 1):
        yield _row(f"{name}, row {number}", [pair for pair in record.items() if not pair[0].startswith("__index")])


def workbook_rows(raw: bytes, name: str, headers: Sequence[tuple[str, ...]]) -> Iterator[tables.Row]:
    """The rows of every visible sheet that has a header. Other sheets are taken for notes."""
    nearest: set[str] = set()
    found = False
    for sheet, lines in _sheets(raw, name):
        for at, header in enumerate(lines[: tables.HEADER_WITHIN]):
            names = {tables.column_name(str(cell)) for cell in header}
            nearest = max(nearest, names.intersection(headers[0]), key=len)
            if any(names.issuperset(required) for required in headers):
                found = True
                for number, cells in enumerate(lines[at + 1 :], at + 2):
                    if cells != header:
                        yield _row(f"{name}, sheet {sheet}, row {number}", list(zip(header, cells, strict=True)))
                break
    if not found:
        raise tables.no_header(name, headers, nearest)


def _sheets(raw: bytes, name: str) -> Iterator[tuple[str, list[list[Any]]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        tables.require_within_limits(
            name, unpacked=sum(one.file_size for one in zipfile.ZipFile(io.BytesIO(raw)).filelist)
        )
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        for about in book.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name)
                tables.require_within_limits(name, sheet.height)
                yield about.name, sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is not a readable workbook ({first_line(error)}). Save it again as .xlsx.") from None
