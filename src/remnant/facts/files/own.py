"""Reading a user's files, or the rows of a user's benchmark function, into a `Dataset`."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Passage
from remnant.facts.files import sources
from remnant.facts.files.arrow_files import table_rows
from remnant.facts.files.chats import after_earlier_turns, chat_facts, is_chat
from remnant.facts.files.choices import with_keys
from remnant.facts.files.columns import Columns, ColumnsArgument
from remnant.facts.files.delimited import delimited_rows, has_header
from remnant.facts.files.doubts import warnings_about
from remnant.facts.files.json_files import json_rows
from remnant.facts.files.rows import cell_text, to_fact, to_marking
from remnant.facts.files.sources import DataFile
from remnant.facts.files.splits import split_label
from remnant.facts.files.workbooks import workbook_rows
from remnant.facts.layouts import completion_format
from remnant.facts.people import passages_with_subjects, with_subjects
from remnant.records import tables
from remnant.records.columnar import Columnar
from remnant.records.decoding import require_encoding
from remnant.records.delimited import Delimited
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.records.plain_text import PlainText
from remnant.records.record import JsonText, Record, RecordFile
from remnant.records.workbooks import Workbook

_SPLIT_NAMES = (*OWN_SPLITS, "train", "test", "validation", "keep", "remove", "delete")
_NOT_BESIDE_CHOICES = (
    "{count} multiple-choice rows have a system prompt or earlier turns ({where}), which are left out."
)


def read_files(values: Sequence[str], columns: ColumnsArgument | None, encoding: str | None, redact: bool) -> Dataset:
    """`values` are the values of --data."""
    if encoding is not None:
        require_encoding(encoding)
    reader = _Reader(columns, encoding, redact)
    for file in sources.find_files(values, reader.notes):
        reader.read(file)
    names = (Path(os.path.abspath(path)).name for path in sources.paths_of(values))  # noqa: PTH100 (links keep their name)
    return reader.dataset(" + ".join(dict.fromkeys(names)))


def read_generated(name: str, json_lines: bytes, columns: ColumnsArgument | None, redact: bool) -> Dataset:
    reader = _Reader(columns, "utf-8", redact)
    lines = enumerate(json_lines.decode().split("\n"), 1)
    records = (Record(name, row - 1, row, JsonText(line)) for row, line in lines if line.strip())
    reader.add_rows(DataFile(Path(name), name, None), json_rows(records, reader.notes))
    reader.digests[name] = hashlib.sha256(json_lines).hexdigest()
    return reader.dataset(name)


class _Reader:
    def __init__(self, columns: ColumnsArgument | None, encoding: str | None, redact: bool) -> None:
        self.notes = Notes(redact)
        self._columns, self._encoding = Columns(columns, self.notes), encoding
        self._facts: dict[str, list[Fact]] = {split: [] for split in OWN_SPLITS}
        self._passages: dict[str, list[Passage]] = defaultdict(list)
        self.digests: dict[str, str] = {}
        self._paths: list[str] = []
        self._unused: dict[str, None] = {}
        self._count = 0

    def read(self, file: DataFile) -> None:
        tables.require_readable_whole(file.path)
        kind = kind_of(file.path)
        if kind is None:
            raise InputError(f"{file.path}: cannot read this kind of file. Save it as .csv, .jsonl, .parquet or .xlsx.")
        source = kind(file.path, file.name, self._encoding, self._columns.header_rank, self.notes)
        self.add_rows(file, self._rows(file, source))
        self.digests[file.name] = source.digest()
        self._paths.append(str(file.path.absolute()))

    def add_rows(self, file: DataFile, rows: Iterable[tables.Row]) -> None:
        before = self._count
        for where, cells in rows:
            if any(map(tables.is_filled, cells.values())):
                self._count += 1
                tables.require_within_limits(file.name, self._count)
                self._add(file, self._columns.renamed(cells), where)
        if self._count == before:
            raise InputError(f"{file.name} has no rows. Add one row for each fact, with split, question and answer.")

    def _rows(self, file: DataFile, source: RecordFile) -> Iterator[tables.Row]:
        if isinstance(source, Columnar):
            return table_rows(source, self.notes)
        if isinstance(source, Workbook):
            return workbook_rows(source, self._columns, self.notes)
        has_split = bool(file.split or split_label(file.stem))
        if isinstance(source, PlainText):
            table = Delimited(file.path, file.name, self._encoding, self._columns.header_rank, self.notes)
            if has_split and not has_header(table):
                self.notes.add(f"{file.name} has no header, so each of its paragraphs is read as a passage.")
                paragraphs = enumerate(source.paragraphs(), 1)
                return ((f"{file.name}, paragraph {at}", {"text": text}) for at, text in paragraphs)
            source = table
        if file.path.stat().st_size > tables.MAX_ROWS:
            parts = source.parts()
            tables.require_within_limits(file.name, sum(part.records for part in parts), parts[0].size)
        if isinstance(source, Delimited):
            return delimited_rows(source, self._columns, self.notes)
        return json_rows(source.records(), self.notes, bare_texts=has_split)

    def _add(self, file: DataFile, cells: dict[str, Any], where: str) -> None:
        row, unused = self._columns.standard(cells, where)
        split = self._split(file, cells, where)
        self._unused.update(dict.fromkeys(unused))
        for cell in row.values():
            for one in cell if isinstance(cell, list) else [cell]:
                if isinstance(one, tables.Doubtful):
                    self.notes.count(one.note, where)
        if "text" in row:
            text, subject = (cell_text(row.get(column), column, where) for column in ("text", "subject"))
            self._passages[split].append(Passage(text, subject, where, to_marking(row, text, where)))
            return
        facts = self._facts_in(row, where)
        if facts and facts[-1].choices and facts[-1].form:
            self.notes.count(_NOT_BESIDE_CHOICES, where)
        self._facts[split] += facts

    def _facts_in(self, row: dict[str, Any], where: str) -> list[Fact]:
        if "prefix" in row:
            fact = to_fact(row | {"question": row["prefix"]}, where, self.notes)
            return [replace(fact, form=completion_format(fact.question))]
        if is_chat(row):
            return chat_facts(row, where, self.notes)
        return [after_earlier_turns(to_fact(row, where, self.notes), row.get("earlier_turns"), self.notes)]

    def _split(self, file: DataFile, cells: dict[str, Any], where: str) -> str:
        cell = cell_text(cells.get("split"), "split", where)
        label = split_label(cell)
        if file.split and label not in (None, file.split):
            raise InputError(
                f"{where}: split is {label}, and the file is given as {file.split}. To go by its split column, give "
                f"it as --data {file.path}."
            )
        if file.split and cell and not label:
            self._unused["split"] = None
        if found := file.split or (label if "split" in cells else split_label(file.stem)):
            return found
        if "split" in cells:
            raise InputError(
                f"{where}: split is {self.notes.mistyped(cell, _SPLIT_NAMES)}; expected forget, retain or "
                "holdout. If the whole file is one split, give it as --data forget=FILE."
            )
        raise InputError(
            f"{where}: split is missing, and there is no split column. Its columns are {self.notes.listed(cells)}. "
            "Give a file for each split, as in --data forget=FILE --data retain=FILE, or --columns split=NAME."
        )

    def dataset(self, name: str) -> Dataset:
        self._columns.require_mapped_found()
        keyed = with_keys([fact for facts in self._facts.values() for fact in facts if fact.choices])
        splits = {split: [keyed[f] if f.choices else f for f in facts] for split, facts in self._facts.items()}
        notes = [*warnings_about(splits), *self.notes]
        if self._unused:
            notes.append(f"These columns are not used: {self.notes.listed(self._unused)}.")
        named = with_subjects(splits)
        passages = {split: passages_with_subjects(some, named.get(split, ())) for split, some in self._passages.items()}
        has_subjects = any(row.subject for row in splits["forget"] or self._passages.get("forget") or ())
        return Dataset(
            name, named, self.digests, has_subjects, tuple(notes), passages, own=True, paths=tuple(self._paths)
        )
