"""Reading a user's files, or the rows of a user's benchmark function, into a `Dataset`."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Passage
from remnant.facts.files import sources
from remnant.facts.files.chats import chat_facts, form_after
from remnant.facts.files.choices import with_keys
from remnant.facts.files.columns import Columns, ColumnsArgument
from remnant.facts.files.conversations import is_chat, turns_in
from remnant.facts.files.doubts import warnings_about
from remnant.facts.files.formats import json_rows, rows_of
from remnant.facts.files.rows import cell_text, to_fact, to_marking
from remnant.facts.files.sources import DataFile
from remnant.facts.files.splits import split_label
from remnant.facts.layouts import completion_format
from remnant.facts.people import passages_with_subjects, with_subjects
from remnant.records import tables
from remnant.records.decoding import require_encoding
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.records.record import JsonText, Record

_SPLIT_NAMES = (*OWN_SPLITS, "train", "test", "validation", "keep", "remove", "delete")
_NOT_BESIDE_CHOICES = (
    "{count} multiple-choice [row has|rows have] a system prompt or earlier turns ({where}), which are left out."
)


def read_files(values: Sequence[str], columns: ColumnsArgument | None, encoding: str | None, redact: bool) -> Dataset:
    """`values` are the values of --data."""
    if encoding is not None:
        require_encoding(encoding)
    reader = _Reader(columns, redact)
    files = sources.find_files(values, reader.notes)
    digests = {file.name: reader.read(file, encoding) for file in files}
    # Unlike `resolve`, `abspath` leaves a link its own name.
    names = [Path(os.path.abspath(path)).name for path in sources.paths_of(values)]  # noqa: PTH100
    paths = tuple(str(file.path.absolute()) for file in files)
    return reader.dataset(" + ".join(dict.fromkeys(names)), digests, paths)


def read_generated(name: str, json_lines: bytes, columns: ColumnsArgument | None, redact: bool) -> Dataset:
    reader = _Reader(columns, redact)
    lines = enumerate(json_lines.decode().split("\n"), 1)
    records = (Record(name, row - 1, row, JsonText(line)) for row, line in lines if line.strip())
    reader.add_rows(DataFile(Path(name), name, None), json_rows(records, reader.notes))
    return reader.dataset(name, {name: hashlib.sha256(json_lines).hexdigest()})


class _Reader:
    """Collects the facts and passages of one or more files."""

    def __init__(self, columns: ColumnsArgument | None, redact: bool) -> None:
        self.notes = Notes(redact)
        self._columns = Columns(columns, self.notes)
        self._facts: dict[str, list[Fact]] = {split: [] for split in OWN_SPLITS}
        self._passages: dict[str, list[Passage]] = defaultdict(list)
        self._unused: dict[str, None] = {}  # columns, in order
        self._count = 0  # of rows

    def read(self, file: DataFile, encoding: str | None) -> str:
        """Adds the file's rows, and returns its digest."""
        tables.require_readable_whole(file.path)
        kind = kind_of(file.path)
        if kind is None:
            raise InputError(f"{file.path}: cannot read this kind of file. Save it as .csv, .jsonl, .parquet or .xlsx.")
        source = kind(file.path, file.name, encoding, self._columns.header_rank, self.notes)
        has_split = bool(file.split or split_label(file.stem))
        self.add_rows(file, rows_of(source, self._columns, has_split))
        return source.digest()

    def add_rows(self, file: DataFile, rows: Iterable[tables.Row]) -> None:
        before = self._count
        for where, cells in rows:
            if any(map(tables.is_filled, cells.values())):
                self._count += 1
                tables.require_within_limits(file.name, self._count)
                self._add(file, self._columns.renamed(cells), where)
        if self._count == before:
            raise InputError(f"{file.name} has no rows. Add one row for each fact, with split, question and answer.")

    def _add(self, file: DataFile, cells: dict[str, Any], where: str) -> None:
        row, unused = self._columns.standard(cells, where)
        split = self._split(file, cells, where)
        self._unused.update(dict.fromkeys(unused))
        self._note_doubtful_cells(row, where)
        if "text" in row:
            text = cell_text(row["text"], "text", where)
            subject = cell_text(row.get("subject"), "subject", where)
            self._passages[split].append(Passage(text, subject, where, to_marking(row, text, where)))
            return
        facts = self._facts_in(row, where)
        if facts and facts[-1].choices and facts[-1].form:
            self.notes.count(_NOT_BESIDE_CHOICES, where)
        self._facts[split] += facts

    def _note_doubtful_cells(self, row: dict[str, Any], where: str) -> None:
        for cell in row.values():
            for value in cell if isinstance(cell, list) else [cell]:
                if isinstance(value, tables.Doubtful):
                    self.notes.count(value.note, where)

    def _facts_in(self, row: dict[str, Any], where: str) -> list[Fact]:
        if "prefix" in row:
            fact = to_fact(row | {"question": row["prefix"]}, where, self.notes)
            return [replace(fact, form=completion_format(fact.question))]
        if is_chat(row):
            return chat_facts(row, where, self.notes)
        fact = to_fact(row, where, self.notes)
        earlier = turns_in(row.get("earlier_turns"), "earlier_turns", where, self.notes)
        return [replace(fact, form=form_after(earlier, where))]

    def _split(self, file: DataFile, cells: dict[str, Any], where: str) -> str:
        """The row's split: from --data or its folder, else from its split column, else from the file's name."""
        cell = cell_text(cells.get("split"), "split", where)
        label = split_label(cell)
        if file.split:
            if label and label != file.split:
                raise InputError(
                    f"{where}: split is {label}, and the file is given as {file.split}. To go by its split column, "
                    f"give it as --data {file.path}."
                )
            if cell and not label:
                self._unused["split"] = None
            return file.split
        if label:
            return label
        if "split" in cells:
            raise InputError(
                f"{where}: split is {self.notes.mistyped(cell, _SPLIT_NAMES)}; expected forget, retain or "
                "holdout. If the whole file is one split, give it as --data forget=FILE."
            )
        by_name = split_label(file.stem)
        if by_name:
            return by_name
        raise InputError(
            f"{where}: split is missing, and there is no split column. Its columns are {self.notes.listed(cells)}. "
            "Give a file for each split, as in --data forget=FILE --data retain=FILE, or --columns split=NAME."
        )

    def dataset(self, name: str, digests: dict[str, str], paths: tuple[str, ...] = ()) -> Dataset:
        self._columns.require_mapped_found()
        keyed = with_keys([fact for fact in chain.from_iterable(self._facts.values()) if fact.choices])
        splits = {}
        for split, facts in self._facts.items():
            splits[split] = [keyed[fact] if fact.choices else fact for fact in facts]

        notes = [*warnings_about(splits), *self.notes]
        if self._unused:
            notes.append(f"These columns are not used: {self.notes.listed(self._unused)}.")

        named = with_subjects(splits)
        passages = {split: passages_with_subjects(rows, named.get(split, ())) for split, rows in self._passages.items()}
        forget_rows: Sequence[Fact | Passage] = splits["forget"] or self._passages.get("forget", ())
        has_subjects = any(row.subject for row in forget_rows)
        return Dataset(name, named, digests, has_subjects, tuple(notes), passages, own=True, paths=paths)
