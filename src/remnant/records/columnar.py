"""Parquet, and the Arrow files of `save_to_disk`. pyarrow is slow to import, so it is imported late."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from remnant.errors import InputError, first_line
from remnant.records import tables
from remnant.records.record import Edits, Followed, Part, Record, RecordFile
from remnant.records.streams import PART_BYTES

_BATCH_ROWS = 1024
_COLUMN_NAMES = -1  # the number of the record that holds them
_METADATA = -2  # the number of the record that holds the metadata of the table, and then of each column


class Columnar(RecordFile):
    @property
    def _is_parquet(self) -> bool:
        return self.path.suffix.lower() == ".parquet"

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns the errors of a damaged file into a message."""
        import pyarrow

        try:
            yield
        except InputError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            kind = "Parquet" if self._is_parquet else "Arrow"
            raise InputError(
                f"{self.name} is not a readable {kind} file ({first_line(error)}). Save it again."
            ) from None

    def _parquet(self) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(self.path)

    def _is_stream(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(6) != b"ARROW1"

    def _table(self) -> Any:
        import pyarrow.ipc

        opener = pyarrow.ipc.open_stream if self._is_stream() else pyarrow.ipc.open_file
        return opener(pyarrow.memory_map(os.fspath(self.path))).read_all()

    def schema(self) -> Any:
        with self.reading():
            return self._parquet().schema_arrow if self._is_parquet else self._table().schema

    def _groups(self) -> list[tuple[int, int]]:
        """(rows, bytes once unpacked) for each run of rows that can be read alone."""
        with self.reading():
            if not self._is_parquet:
                return [(batch.num_rows, batch.nbytes) for batch in self._table().to_batches()]
            metadata = self._parquet().metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            return [(group.num_rows, group.total_byte_size) for group in groups]

    def size(self) -> tuple[int, int]:
        """(rows, bytes once unpacked)"""
        parts = self.parts()
        return sum(part.records for part in parts), sum(part.size for part in parts)

    def parts(self) -> list[Part]:
        """A part's offset is the index of its first group."""
        parts = [Part()]
        for index, (rows, size) in enumerate(self._groups()):
            last = parts[-1]
            if last.size >= PART_BYTES:
                parts.append(Part(rows, size, offset=index, number=last.number + last.records))
            else:
                parts[-1] = last._replace(records=last.records + rows, size=last.size + size)
        return parts

    def _whole(self) -> Part:
        return Part(*self.size())

    def _batches(self, part: Part) -> Iterator[Any]:
        with self.reading():
            if self._is_parquet:
                file = self._parquet()
                groups = list(range(part.offset, file.num_row_groups))
                batches = file.iter_batches(_BATCH_ROWS, groups, use_threads=False) if groups else ()
            else:
                batches = self._table().slice(part.number).to_batches(_BATCH_ROWS)
            rows_left = part.records
            for batch in batches:
                if rows_left <= 0:
                    return
                batch.validate(full=True)  # pyarrow would otherwise follow damaged offsets
                yield batch.slice(0, rows_left)
                rows_left -= batch.num_rows

    def records(self, part: Part | None = None) -> Iterator[Record]:
        part = part or self._whole()
        number = part.number
        if number == 0:
            schema = self.schema()
            names = schema.to_string(show_field_metadata=False, show_schema_metadata=False)
            yield Record(self.name, _COLUMN_NAMES, 0, [names], "its columns", is_metadata=True)
            entries = [_entries(holder.metadata) for holder in (schema, *schema)]
            yield Record(self.name, _METADATA, 0, entries, "its metadata", is_metadata=True)
        for batch in self._batches(part):
            keys = tables.distinct(batch.schema.names)
            with self.reading():
                columns = list(map(_values_of, batch.columns))
            for cells in zip(*columns, strict=True):
                yield Record(self.name, number, number + 1, dict(zip(keys, cells, strict=True)))
                number += 1

    def write(self, target: Path, edits: Edits, parts: Sequence[Part]) -> None:
        import pyarrow.ipc
        import pyarrow.parquet

        if _COLUMN_NAMES in edits:
            raise tables.names_a_column(self.name)
        schema = self.schema()
        if _METADATA in edits:
            of_table, *of_columns = edits[_METADATA]
            fields = [field.with_metadata(entries) for field, entries in zip(schema, of_columns, strict=True)]
            schema = pyarrow.schema(fields, of_table or None)

        if self._is_parquet:
            writer = pyarrow.parquet.ParquetWriter
        elif self._is_stream():
            writer = pyarrow.ipc.new_stream
        else:
            writer = pyarrow.ipc.new_file
        first = 0
        with self.reading(), writer(os.fspath(target), schema) as copy:
            for batch in self._batches(self._whole()):
                batch_edits = {row: edits[first + row] for row in range(batch.num_rows) if first + row in edits}
                columns = [_edited(column, index, batch_edits) for index, column in enumerate(batch.columns)]
                copy.write_batch(pyarrow.RecordBatch.from_arrays(columns, schema=schema))
                first += batch.num_rows


def _entries(metadata: dict[bytes, bytes] | None) -> dict[str, bytes]:
    return {key.decode(errors="replace"): value for key, value in (metadata or {}).items()}


def _values_of(column: Any) -> Any:
    """The column as a list. Python has no type for nanoseconds, so those are given as text."""
    if getattr(column.type, "unit", None) == "ns":
        column = column.cast("string")
    return column.to_pylist()


def _edited(column: Any, column_index: int, edits: Edits) -> Any:
    """One column of a batch after its edits, which are keyed by the row's index in the batch."""
    import pyarrow

    old_cells = _values_of(column) if edits else []
    sources: list[int] = []  # for each new row, the old row that it is made from
    new_cells = {}  # by new row
    for row in range(len(column)):
        edit = edits.get(row, Followed([]))
        if not edit:
            continue
        if isinstance(edit, Followed):
            sources.append(row)
            written = edit.by
        else:
            written = [edit]
        for value in written:
            cell = list(value.values())[column_index]
            if repr(cell) != repr(old_cells[row]):  # by repr, since NaN is not equal to itself
                new_cells[len(sources)] = cell
            sources.append(row)

    # A dictionary or a view would keep the removed texts, though no row points to them.
    keeps_removed = "dictionary<" in str(column.type) or "_view" in str(column.type)
    if new_cells or keeps_removed:
        cells = column.to_pylist()
        values = [new_cells.get(row, cells[source]) for row, source in enumerate(sources)]
        return pyarrow.array(values, _storage(column.type)).cast(column.type)
    if edits:
        return column.take(pyarrow.array(sources, "int64"))
    return column


def _storage(kind: Any) -> Any:
    """The type without extensions, such as JSON, which pyarrow cannot build from Python's values."""
    import pyarrow

    if isinstance(kind, pyarrow.BaseExtensionType):
        return _storage(kind.storage_type)
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_storage(field.type)) for field in kind])
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return pyarrow.large_list(_storage(kind.value_type))
    return kind
