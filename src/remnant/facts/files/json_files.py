"""JSON records to rows of facts."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS
from remnant.records import tables
from remnant.records.notes import Notes
from remnant.records.record import Record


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
        value = record.parsed(decoder.decode)
        if isinstance(value, list) and any(isinstance(turn, dict) and "role" in turn for turn in value):
            value = {"messages": value}
        for row in value if isinstance(value, list) else [value]:
            if bare_texts and isinstance(row, str):
                row = {"text": row}
            if not isinstance(row, dict):
                example = '{"split": ..., "question": ..., "answer": ...}'
                raise InputError(f"{where}: expected an object such as {example}.")
            split = tables.column_name(record.sheet)
            yield where, {"split": split} | row if split in OWN_SPLITS else row
