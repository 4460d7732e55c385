"""The texts that a trainer takes from a record of any layout. Unlike a row of facts, no record is refused."""

import re
from contextlib import suppress
from typing import Any

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.conversations import Said, all_said, are_turns, is_chat
from remnant.facts.files.rows import SURROGATE, cell_text, normalized
from remnant.records.cells import Cell, cells_of, changed
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.records.tables import MAX_FIELD_CHARACTERS, column_name

PASSAGE = "passage"
"""The role of text that is no part of a chat."""
_UNKNOWN_LAYOUT = (
    "{count} [record has|records have] no layout that Remnant knows ({where}), so all [its|their] cells are tested "
    "as one text. If the model was trained on some of them, name those with --columns."
)
_LONGEST_PASSAGE = MAX_FIELD_CHARACTERS // 2
# A piece of a long text ends at a line's end if it can, else after a space, else anywhere.
_PIECE = re.compile(rf"(?s).{{1,{_LONGEST_PASSAGE}}}(?:(?<=\n)|\Z)|.{{1,{_LONGEST_PASSAGE}}}\s|.{{{_LONGEST_PASSAGE}}}")
_MOST_SPACES_IN_A_VALUE = 2


def texts_of(record: Record, columns: Columns, notes: Notes, needs_words: bool = False) -> list[Said]:
    """With `needs_words`, a record of an unknown layout has no text if its cells are all numbers."""
    value = record.parsed()
    if "\\ud" in ascii(record.value).lower():
        value = changed(value, lambda cell: _without_surrogates(cell.text))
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
    if needs_words and not any(map(str.isalpha, "".join(cell.text for cell in values))):
        return []
    return passages("\n".join(map(_labelled, values)))


def _of_a_known_layout(row: dict[str, Any], where: str) -> list[Said]:
    if "text" in row:
        text = row["text"]  # of any length, which `cell_text` would refuse
        return passages(text if isinstance(text, str) else cell_text(text, "text", where))
    if is_chat(row):
        return list(all_said(row, where, Notes(), skips_empty=True))
    question = cell_text(row.get("question", row.get("prefix")), "question", where)
    answer = cell_text(row.get("answer"), "answer", where)
    if "prefix" in row or not (question and answer):
        return passages(f"{question} {answer}")
    return [Said("user", question), Said("assistant", answer)]


def _labelled(cell: Cell) -> str:
    """A short value with its key, as in "phone: 07700 900123". A sentence needs no label."""
    keys = [step for step in cell.path if isinstance(step, str)]
    if keys and keys[-1] and cell.text.count(" ") <= _MOST_SPACES_IN_A_VALUE:
        return f"{keys[-1]}: {cell.text}"
    return cell.text


def _without_surrogates(text: str) -> str:
    return SURROGATE.sub("\ufffd", text)


def passages(text: str) -> list[Said]:
    """The text, in pieces if it is too long for one cell."""
    pieces = map(str.strip, _PIECE.findall(normalized(_without_surrogates(text))))
    return [Said(PASSAGE, piece) for piece in pieces if piece]
