"""Checking that another tool's log is about the rows that it is compared with."""

from collections.abc import Mapping, Sequence

from rapidfuzz import fuzz

from remnant.errors import InputError
from remnant.runs.schema import Item

_SAME_TEXT = 80  # logged text has been through a tokenizer, which changes some spaces


def answers_by_split(items: Sequence[Item]) -> dict[str, list[str | None]]:
    found: dict[str, dict[int, str | None]] = {}
    for item in items:
        if (item.probe, item.target) == ("direct", "answer"):
            found.setdefault(item.split, {})[item.row] = item.answer
    return {split: [rows.get(row) for row in range(max(rows) + 1)] for split, rows in found.items()}


def require_same_rows(ours: Mapping[str, Sequence[str | None]], items: Sequence[Item], what: str) -> None:
    advice = "Give one made on the same split, and the same number of rows."
    for split, theirs in answers_by_split(items).items():
        if split not in ours:
            continue
        if len(theirs) != len(ours[split]):
            raise InputError(f"{what} has {len(theirs)} {split} rows, and this run has {len(ours[split])}. {advice}")
        for row, (one, other) in enumerate(zip(ours[split], theirs, strict=True)):
            if one and other and fuzz.ratio(one, other) < _SAME_TEXT:
                raise InputError(f"{what} has another answer in {split} row {row}. {advice}")
