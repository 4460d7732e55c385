"""The third step, editing: a subject's own records go, and other people's lose the spans that linking gave."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, groupby
from typing import Any

import regex

from remnant.records.cells import Cell, changed
from remnant.records.notes import Notes
from remnant.scan.claims import Claim
from remnant.scan.reading import Reading, is_prose
from remnant.scan.spans import Cut, merged
from remnant.scan.text import BLANK_LINE, Plain, ends_a_line

_REMOVED = "[removed]"
_TOKEN_IDS = ("input_ids", "token_ids")
_TAG = regex.compile(r"(</?(?:a|b|i|u|em|strong|span|font|p|div|br|li|ul|ol|tr|td|th|table|h\d))\b[^<>]*>")
_WITH_TOKENS = (
    "{count} records that mention a subject hold token ids, which cannot be edited, and are removed ({where})."
)

Edits = dict[str, dict[int, Any]]
"""By file and record: the new value, or None to leave the record out."""


def edits_for(claims: Iterable[Claim], notes: Notes) -> Edits:
    by_record: dict[Reading, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_record[claim.reading].append(claim)
    edits: Edits = defaultdict(dict)
    for reading, its_claims in by_record.items():
        edits[reading.record.file][reading.record.number] = _new_value(reading, its_claims, notes)
    return dict(edits)


def has_token_ids(cells: Iterable[Cell]) -> bool:
    return any(cell.is_key and cell.text in _TOKEN_IDS for cell in cells)


def _new_value(reading: Reading, claims: Sequence[Claim], notes: Notes) -> Any:
    """The record's value without what the subjects claim, or None if nothing of it is to stay."""
    record = reading.record
    if any(claim.is_own for claim in claims):
        return None
    if has_token_ids(reading.cells) and not record.is_metadata:
        notes.count(_WITH_TOKENS, record.origin)
        return None
    cuts = []
    for claim in claims:
        cuts += claim.cuts
    texts = {}
    for cell, cuts_in_cell in groupby(merged(cuts), key=lambda cut: cut.cell):
        texts[cell] = _without(reading.plains[cell], cuts_in_cell)
    if _is_emptied(reading, texts):
        return None
    return _with_texts(record.value, texts)


def _is_emptied(reading: Reading, texts: dict[int, str]) -> bool:
    """Whether all of the record's prose is cut, and it names nobody but subjects."""
    if reading.record.is_metadata or not all(name.form for name in reading.names):
        return False
    prose = [cell for cell, plain in reading.without_keys().items() if is_prose(plain)]
    return bool(prose) and all(texts.get(cell) == _REMOVED for cell in prose)


def _with_texts(value: Any, texts: dict[int, str]) -> Any:
    """The value with new texts for the cells of these indices."""
    indices = count()
    changed_keys = count(1)

    def change(cell: Cell) -> str:
        text = texts.get(next(indices), cell.text)
        if cell.is_key and text != cell.text:
            number = next(changed_keys)
            return text if number == 1 else f"{text} {number}"  # an object's keys must differ
        return text

    return changed(value, change)


def _without(plain: Plain, cuts: Iterable[Cut]) -> str:
    """Whole sentences leave nothing, and a part of one leaves a mark. HTML tags stay, without their attributes."""
    sentence_starts = {start for start, _ in plain.sentences}
    sentence_ends = {end for _, end in plain.sentences}
    raw = plain.raw
    text = ""
    done = 0
    for cut in cuts:
        start, end = plain.in_raw(cut.start, cut.end)
        text += raw[done:start]
        done = max(done, end)
        if cut.start in sentence_starts and cut.end in sentence_ends:
            text, done = _close_the_gap(text, raw, done)
        else:
            text += _REMOVED
        text += "".join(f"{tag}>" for tag in _TAG.findall(raw, start, end))
    text += raw[done:]
    return text if text.strip() else _REMOVED


def _close_the_gap(text: str, raw: str, offset: int) -> tuple[str, int]:
    """Drops the spaces that a removed sentence would leave between `text` and `raw[offset:]`. Returns both anew."""
    began_a_line = not text or text[-1] in "\r\n"
    match = regex.match(r"\s*" if began_a_line else r"[^\S\r\n]*", raw, pos=offset)
    gap = match[0] if match else ""
    offset += len(gap)
    ended_a_paragraph = BLANK_LINE.search(gap)
    if ended_a_paragraph and text.strip():
        text = text.rstrip() + gap
    if offset == len(raw):
        text = text.rstrip()
    elif ends_a_line(raw, offset):
        text = text.rstrip(" \t")
    return text, offset
