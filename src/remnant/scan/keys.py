"""Columns that join records: a person's id, such as customer_id, and a group's, such as conversation_id."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import regex

from remnant.records.record import Record
from remnant.scan.cues import CUSTOMERS, GROUPS, words_of
from remnant.scan.text import fold
from remnant.scan.values import Value

_ENDS = ("id", "uuid", "no", "nr", "number", "nummer", "ref")
_PLACEHOLDER = regex.compile(r"\D*(?:0*|9{3,})")  # no digit, or 0 or 999 alone
_SHORTEST_CODE = 4
_LONGEST = 64


def key_value(column: Sequence[str], text: str, table: str = "") -> Value | None:
    """The cell as a key, if the folded words of its column's name say that it is one.

    `table` is what the records are called: their `id` is then the same as `TABLE_id` elsewhere.
    """
    if tuple(column) == ("id",):
        column = (table, "id")
    if not (_is_a_key_column(column, text) and _may_be_an_id(text)):
        return None
    kind = column[0]
    folded = fold(text)
    # A bare number says nothing without its column. A code is the same under any.
    keys = (folded,) if _is_a_code(folded) else tuple(kind + ending + folded for ending in _ENDS)
    return Value(text, f"{kind} id", keys, links=True, is_key=True)


def _is_a_key_column(column: Sequence[str], text: str) -> bool:
    match column:
        case [kind, ending]:  # customer_id, ticket_no
            return ending in _ENDS and (kind in CUSTOMERS or kind in GROUPS)
        case [kind]:
            return kind in CUSTOMERS and _is_a_code(fold(text))
    return False


def _is_a_code(folded: str) -> bool:
    return not folded.isdigit() and len(folded) >= _SHORTEST_CODE


def _may_be_an_id(text: str) -> bool:
    if len(text) > _LONGEST or " " in text.strip() or "@" in text or text.startswith("-"):
        return False
    return not _PLACEHOLDER.fullmatch(fold(text))


def is_a_persons_id(value: Value) -> bool:
    return value.is_key and bool(CUSTOMERS.last_in(value.field.split()))


def table_of(record: Record) -> str:
    """It is "customer" for customers.csv, and for a sheet or a JSON list of that name."""
    name = record.sheet or PurePosixPath(record.file).name.partition(".")[0]
    words = words_of(name)
    return words[-1].removesuffix("s") if words else ""
