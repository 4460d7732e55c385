"""Files to rows: encodings, delimiters and headers. Knows nothing of what the columns mean."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from remnant.errors import InputError, first_line

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 1_000_000
MAX_FIELD_CHARACTERS = 100_000
HEADER_WITHIN = 30
_ANOTHER_SCRIPT = re.compile(r"[^\x00-\x7f]{5}")
"""No Western word has so many accents in a row, but Cyrillic or Japanese does when it is read as Windows-1252."""
_DELIMITERS = ",;\t|"

Row = tuple[str, dict[str, Any]]
"""Where the row stands, and its cells by column name."""


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB; use a part of it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def require_within_limits(name: str, rows: int = 0, unpacked: int = 0) -> None:
    if rows > MAX_ROWS or unpacked > 4 * MAX_FILE_BYTES:
        what = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{4 * MAX_FILE_BYTES // 2**20} MiB once unpacked"
        raise InputError(f"{name} is past the limit of {what}; use a part of it.")


def decode(raw: bytes, name: str) -> str:
    try:
        text = raw.decode("utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    # Legacy code pages cannot be told apart reliably, and a wrong guess would change the secrets under test.
    best = from_bytes(raw, cp_isolation=["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]).best()
    if best is None or "\0" in str(best) or (best.encoding == "cp1252" and _ANOTHER_SCRIPT.search(str(best))):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(best).removeprefix("\ufeff")


def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", header).strip().lower())


def json_rows(text: str, name: str) -> Iterator[Row]:
    """The objects of a JSON Lines file or a JSON array. Numbers keep the spelling they were given."""
    require_within_limits(name, text.count("\n{"))
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=named_cells
    )
    for where, cells in json_values(text, name, decoder):
        if not isinstance(cells, dict):
            raise InputError(f'{where}: expected an object such as {{"split": ..., "question": ..., "answer": ...}}.')
        yield where, cells


def json_values(text: str, name: str, decoder: json.JSONDecoder) -> Iterator[tuple[str, Any]]:
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    blank = re.compile(r"[\s\ufeff]*")
    position, line = 0, 1
    while (start := blank.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        where = f"{name}, row {line}"
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = f"{name}, line {error.lineno}" if text[start] == "[" else where
            raise InputError(
                f"{at}: not valid JSON ({error.msg}). Give one object on each line, or one list of objects, with no "
                "comment, code fence or trailing comma."
            ) from None
        except RecursionError:
            raise InputError(f"{where}: nested too deeply. Each line must be one flat JSON object.") from None
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        line += text.count("\n", start, position)
        listed = isinstance(value, list)
        for number, cells in enumerate(value if listed else [value], 1):
            yield f"{name}, row {number}" if listed else where, cells


def parquet_records(raw: bytes, name: str) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet  # slow to import

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
        unpacked = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
        require_within_limits(name, file.metadata.num_rows, unpacked)
        for batch in file.iter_batches(1024):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a readable Parquet file ({first_line(error)}). Save it again.") from None


def headless_rows(text: str, name: str) -> Iterator[list[str]]:
    try:
        yield from filter(any, csv.reader(io.StringIO(text, newline=""), strict=True))
    except csv.Error as error:
        raise InputError(f"{name}: {error}. Check its quotes.") from None


def named_cells(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for header, value in pairs:
        if (column := column_name(header)) in cells:
            raise InputError(f'the column "{column}" appears twice; keep one.')
        if column:
            cells[column] = value
    return cells


def delimited_rows(text: str, name: str, headers: Sequence[tuple[str, ...]]) -> Iterator[Row]:
    """The rows below the header, which is the first line that holds all the columns of one of `headers`."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    skipped, delimiter = _find_header(lines, name, headers)
    if len(lines) > MAX_ROWS:  # a cell may have many lines
        with suppress(csv.Error):
            require_within_limits(name, sum(1 for _ in csv.reader(lines[skipped + 1 :], delimiter=delimiter)))
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped
    header: list[str] = []
    try:
        for number, cells in enumerate(reader, skipped + 1):
            if not header:
                header = cells
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{len(cells)} cells under {len(header)} columns. Put quotes around text that holds {delimiter!r}."
                )
            elif cells != header:
                yield f"{name}, row {number}", named_cells(list(zip(header, cells, strict=False)))
    except csv.Error as error:
        advice = f"The limit is {MAX_FIELD_CHARACTERS:,} characters" if "limit" in str(error) else "Check its quotes"
        raise InputError(f"{name}, row {number + 1}: {error}. {advice}.") from None
    except InputError as error:
        raise InputError(f"{name}, row {number}: {error}") from None


def _find_header(lines: list[str], name: str, headers: Sequence[tuple[str, ...]]) -> tuple[int, str]:
    nearest: set[str] = set()
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            found = {column_name(cell.strip().strip('"')) for cell in line.split(delimiter)}
            if any(found.issuperset(required) for required in headers):
                return index, delimiter
            nearest = max(nearest, found.intersection(headers[0]), key=len)
    raise no_header(name, headers, nearest)


def no_header(name: str, headers: Sequence[tuple[str, ...]], nearest: set[str]) -> InputError:
    absent = " or ".join(column for column in headers[0] if column not in nearest)
    return InputError(
        f"{name} has no {absent} column. Its header row must name {'; or '.join(map(', '.join, headers))}."
    )
