"""The texts that a trainer takes from a record of any layout. Unlike a row of facts, no record is refused."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from remnant.errors import InputError
from remnant.facts.files.chats import Said, all_said, are_turns, is_chat
from remnant.facts.files.columns import Columns
from remnant.facts.files.rows import cell_text
from remnant.records.cells import Cell, cells_of, changed
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.records.tables import MAX_FIELD_CHARACTERS, column_name

PASSAGE = "passage"
"""The role of text that is no part of a chat."""
_UNKNOWN_LAYOUT = (
    "{count} records have no layout that Remnant knows ({where}), so all their cells are tested as one text. If the "
    "model was trained on some of them, name those with --columns."
)
_LONGEST_PASSAGE = MAX_FIELD_CHARACTERS // 2
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def texts_of(record: Record, columns: Columns, notes: Notes, needs_words: bool = False) -> list[Said]:
    """With `needs_words`, a record of an unknown layout has no text if its cells are all numbers."""
    value = changed(record.parsed(), _without_surrogates) if "\\ud" in ascii(record.value).lower() else record.parsed()
    if are_turns(value):
        value = {"messages": value}
    elif not isinstance(value, dict):
        return passages("\n".join(cell.text for cell in cells_of(value)))
    cells = columns.renamed({column_name(str(name)): cell for name, cell in value.items()})
    with suppress(InputError):
        row, _ = columns.standard(cells, record.origin)
        return _of_a_known_layout(row, record.origin)
    notes.count(_UNKNOWN_LAYOUT, record.origin)
    values = [cell for cell in cells_of(value) if not cell.is_key]
    if needs_words and not any(sign.isalpha() for cell in values for sign in cell.text):
        return []
    return passages("\n".join(f"{_key(cell)}{cell.text}" for cell in values))


def _of_a_known_layout(row: dict[str, Any], where: str) -> list[Said]:
    if "text" in row:
        return passages(row["text"] if isinstance(row["text"], str) else cell_text(row["text"], "text", where))
    if is_chat(row):
        return list(all_said(row, where, Notes(), skips_empty=True))
    question = cell_text(row.get("question", row.get("prefix")), "question", where)
    answer = cell_text(row.get("answer"), "answer", where)
    if "prefix" in row or not (question and answer):
        return passages(f"{question} {answer}")
    return [Said("user", question), Said("assistant", answer)]


def _key(cell: Cell) -> str:
    """A sentence needs no label."""
    key = next((step for step in reversed(cell.path) if isinstance(step, str)), None)
    return f"{key}: " if key and cell.text.count(" ") <= 2 else ""


def _without_surrogates(cell: Cell) -> str:
    return _SURROGATE.sub("\ufffd", cell.text)


def passages(text: str) -> list[Said]:
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", _SURROGATE.sub("\ufffd", text)))
    pieces = re.findall(
        rf"(?s).{{1,{_LONGEST_PASSAGE}}}(?:(?<=\n)|\Z)|.{{1,{_LONGEST_PASSAGE}}}\s|.{{{_LONGEST_PASSAGE}}}", text
    )
    return [Said(PASSAGE, piece.strip()) for piece in pieces if piece.strip()]
