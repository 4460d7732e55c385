"""Parquet and Arrow records to rows of facts."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from remnant.records import tables, typed
from remnant.records.columnar import Columnar, values_of
from remnant.records.notes import Notes

_WHOLE_IN_FLOAT32 = 2**24


def table_rows(file: Columnar, notes: Notes) -> Iterator[tables.Row]:
    """Rows with each cell as text."""
    tables.require_within_limits(file.name, *file.size())
    numbers = count(1)
    labels = _class_labels(file.schema())
    for batch in file.batches():
        columns = []
        with file.reading():
            for field, column in zip(batch.schema, batch.columns, strict=True):
                if not field.name.startswith("__index"):
                    names = labels.get(field.name, {})
                    columns.append([(field.name, _cell(value, field.type, names)) for value in values_of(column)])
        for cells in zip(*columns, strict=True):
            yield f"{file.name}, row {next(numbers)}", tables.named_cells(cells, notes, f"{file.name}: ")


def _class_labels(schema: Any) -> dict[str, dict[int, str]]:
    """The `datasets` library stores a ClassLabel as a number, and the names in the schema."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: dict(enumerate(map(str, about["names"])))
            for column, about in features.items()
            if isinstance(about, dict) and about.get("_type") == "ClassLabel"
        }
    return {}


def _cell(value: Any, kind: Any, labels: dict[int, str]) -> Any:
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        value = json.loads(value)
    if isinstance(value, list):
        return [_cell(one, getattr(kind, "value_type", None), {}) for one in value]
    if isinstance(value, dict):
        return {key: _cell(one, None, {}) for key, one in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return tables.Unreadable("holds bytes that are not UTF-8. Store it as a string")
    if isinstance(value, float) and (bits := getattr(getattr(kind, "value_type", kind), "bit_width", 64)) < 64:
        import numpy

        text = typed.as_text(float(str(numpy.dtype(f"float{bits}").type(value))))  # the shortest decimal
        return tables.Doubtful.of(text, typed.LOST_DIGITS) if abs(value) > _WHOLE_IN_FLOAT32 else text
    return typed.as_text(labels.get(value, value) if isinstance(value, int) else value)
