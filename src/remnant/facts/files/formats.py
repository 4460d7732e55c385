"""The records of a file of any format, as rows of named cells."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS
from remnant.facts.files.columns import Columns
from remnant.facts.files.delimited import delimited_rows, has_header
from remnant.facts.files.workbooks import workbook_rows
from remnant.records import tables, typed
from remnant.records.columnar import Columnar
from remnant.records.delimited import Delimited
from remnant.records.notes import Notes
from remnant.records.plain_text import PlainText
from remnant.records.record import Record, RecordFile
from remnant.records.workbooks import Workbook

_WHOLE_IN_FLOAT32 = 2**24  # above this, a 32-bit float cannot hold every whole number


def rows_of(file: RecordFile, columns: Columns, has_split: bool) -> Iterator[tables.Row]:
    """`has_split` says that the whole file is of one split. Only then may it hold bare texts, with no columns."""
    if isinstance(file, Columnar):
        return _columnar_rows(file)
    if isinstance(file, Workbook):
        return workbook_rows(file, columns)
    if isinstance(file, PlainText):
        table = Delimited(file.path, file.name, file.given_encoding, file.header_rank, file.notes)
        if has_split and not has_header(table):
            return _paragraph_rows(file)
        file = table
    if file.path.stat().st_size > tables.MAX_ROWS:  # counting is quick, and reading a million rows is not
        parts = file.parts()
        tables.require_within_limits(file.name, sum(part.records for part in parts), parts[0].size)
    if isinstance(file, Delimited):
        return delimited_rows(file, columns)
    return json_rows(file.records(), file.notes, bare_texts=has_split)


def _paragraph_rows(file: PlainText) -> Iterator[tables.Row]:
    file.notes.add(f"{file.name} has no header, so each of its paragraphs is read as a passage.")
    for number, text in enumerate(file.paragraphs(), 1):
        yield f"{file.name}, paragraph {number}", {"text": text}


def json_rows(records: Iterable[Record], notes: Notes, bare_texts: bool = False) -> Iterator[tables.Row]:
    """Numbers keep the spelling they were given. With `bare_texts`, a string is a row that has only `text`."""
    decoder = json.JSONDecoder(
        parse_int=str,
        parse_float=str,
        parse_constant=lambda _: None,
        object_pairs_hook=partial(tables.named_cells, notes=notes),
    )
    for record in records:
        if record.is_metadata:
            continue
        where = f"{record.file}, {record.sheet} row {record.row}" if record.sheet else record.origin
        split = tables.column_name(record.sheet)  # as in {"forget": [...], "retain": [...]}
        value = record.parsed(decoder.decode)
        if not isinstance(value, list):
            rows = [value]
        elif any(isinstance(turn, dict) and "role" in turn for turn in value):
            rows = [{"messages": value}]
        else:
            rows = value
        for row in rows:
            if bare_texts and isinstance(row, str):
                row = {"text": row}
            if not isinstance(row, dict):
                example = '{"split": ..., "question": ..., "answer": ...}'
                raise InputError(f"{where}: expected an object such as {example}.")
            if split in OWN_SPLITS:
                row = {"split": split} | row
            yield where, row


def _columnar_rows(file: Columnar) -> Iterator[tables.Row]:
    """Rows with each cell as text."""
    tables.require_within_limits(file.name, *file.size())
    schema = file.schema()
    labels = _class_labels(schema)
    with file.reading():
        names = schema.names
        types = schema.types
        for record in file.records():
            if record.is_metadata:
                continue
            cells = []
            for name, kind, value in zip(names, types, record.value.values(), strict=True):
                if name.startswith("__index"):  # the row numbers that pandas writes
                    continue
                if name in labels and isinstance(value, int):
                    value = labels[name].get(value, value)
                cells.append((name, _as_text(value, kind)))
            yield record.origin, tables.named_cells(cells, file.notes, f"{file.name}: ")


def _class_labels(schema: Any) -> dict[str, dict[int, str]]:
    """Column -> number -> name. The `datasets` library stores a ClassLabel as a number, and the names in the schema."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        labels = {}
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                labels[column] = dict(enumerate(map(str, feature["names"])))
        return labels
    return {}


def _as_text(value: Any, kind: Any) -> Any:
    """`kind` is the value's Arrow type, if that is known."""
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        value = json.loads(value)
    if isinstance(value, list):
        return [_as_text(item, getattr(kind, "value_type", None)) for item in value]
    if isinstance(value, dict):
        return {key: _as_text(item, None) for key, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return tables.Unreadable("holds bytes that are not UTF-8. Store it as a string")
    if isinstance(value, float):
        bits = getattr(getattr(kind, "value_type", kind), "bit_width", 64)
        if bits < 64:
            return _narrow_float(value, bits)
    return typed.as_text(value)


def _narrow_float(value: float, bits: int) -> Any:
    """The shortest decimal that gives this float: 0.1, and not 0.100000001490116."""
    import numpy

    shortest = str(numpy.dtype(f"float{bits}").type(value))
    text = typed.as_text(float(shortest))
    return tables.Doubtful.of(text, typed.LOST_DIGITS) if abs(value) > _WHOLE_IN_FLOAT32 else text
