"""Mapping a file's column names ("theirs") to Remnant's ("ours"), by --columns or by common training formats."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS
from remnant.facts.files.rows import CHOICE_COLUMN, cell_text, is_known_column
from remnant.records.notes import Notes
from remnant.records.tables import column_name, is_filled

_QUESTIONS = ("question", "instruction", "prompt", "query", "input")
_ANSWERS = ("answer", "output", "completion", "response", "target")
_CHATS = ("messages", "conversations", "conversation")
_SYSTEMS = ("system", "system_prompt")
_BESIDES_A_FACT = ("text", "messages", "system", "history", "prefix")
_EXAMPLE = "--columns question=src,answer=tgt"

ColumnsArgument = str | Sequence[str] | Mapping[str, str]
"""Remnant's name -> the file's name, as a mapping or as `OURS=YOURS,...`."""


class Columns:
    def __init__(self, given: ColumnsArgument | None, notes: Notes) -> None:
        self._notes = notes
        self._theirs = _parsed(given or {})
        self._found: dict[str, None] = {}

    def renamed(self, cells: dict[str, Any]) -> dict[str, Any]:
        """The cells with --columns applied. A mapping is skipped where the row lacks its column."""
        if not self._theirs:
            return cells
        self._found.update(dict.fromkeys(cells))
        kept = {column: cell for column, cell in cells.items() if column not in self._theirs.values()}
        return kept | {ours: cells[theirs] for ours, theirs in self._theirs.items() if theirs in cells}

    def require_mapped_found(self) -> None:
        for ours, theirs in self._theirs.items():
            if theirs not in self._found:
                raise InputError(
                    f"--columns {ours}={theirs}: there is no such column. The columns are "
                    f"{self._notes.listed(self._found)}."
                )

    def header_rank(self, cells: Sequence[str]) -> int:
        """How much a line looks like a header, from 0 (not at all) to 3. A title such as "Text" gets only 1."""
        names = self.names(cells)
        asks = not (names.isdisjoint((*_QUESTIONS, "prefix")) or names.isdisjoint(_ANSWERS))
        if not asks and names.isdisjoint(("text", *_CHATS)):
            return 0
        return 3 if "split" in names else 2 if sum(map(_is_expected, names)) > 1 else 1

    def names(self, cells: Sequence[str]) -> set[str]:
        """A header's column names, with --columns applied."""
        names = set(filter(None, map(column_name, cells)))
        return names - {*self._theirs.values()} | {ours for ours, theirs in self._theirs.items() if theirs in names}

    def no_header(self, name: str, lines: Sequence[Sequence[str]]) -> InputError:
        """The error for a table in which none of `lines` is a header."""

        def likeness(cells: Sequence[str]) -> tuple[int, int]:
            names = self.names(cells)
            return sum(map(_is_expected, names)), len(names)

        nearest = [cell.strip() for cell in max(lines, key=likeness, default=()) if cell.strip()]
        if not nearest:
            return InputError(f"{name} has no rows. Add a header, and one row for each fact.")
        if any(cell.lower() in OWN_SPLITS for cell in nearest):
            return InputError(f"{name} has no header. Add a first row such as split,subject,question,answer.")
        return self._missing_column(name, self.names(nearest), nearest)

    def _missing_column(self, where: str, names: Collection[str], found: Collection[str]) -> InputError:
        absent = [kind[0] for kind in (_QUESTIONS, _ANSWERS) if not any(name in names for name in kind)]
        option = ",".join(f"{column}=NAME" for column in absent)
        return InputError(
            f"{where} has no {' or '.join(absent)} column. Its columns are {self._notes.listed(found)}. Map them with "
            f"--columns {option}, or with --columns text=NAME for passages."
        )

    def standard(self, cells: dict[str, Any], where: str) -> tuple[dict[str, Any], list[str]]:
        """(the row with `answer` and `question` or `prefix`, or with `messages` or `text`; its unused columns)."""
        filled = {column for column, cell in cells.items() if is_filled(cell)}
        ours = self._layout(cells, filled, where)
        if "question" in ours and {"a", "b"} <= cells.keys() and not any(map(CHOICE_COLUMN.fullmatch, filled)):
            ours |= {f"choice_{letter}": letter for letter in takewhile(cells.__contains__, ascii_lowercase)}
        if ours.keys().isdisjoint(("text", "prefix")):
            ours |= self._earlier_turns(cells, filled)
        row = {column: cell for column, cell in cells.items() if is_known_column(column)}
        row |= {column: cells[theirs] for column, theirs in ours.items()}
        if extra := row.pop("input", None):
            row["question"] = cell_text(row["question"], "instruction", where) + "\n" + cell_text(extra, "input", where)
        blank = {*_QUESTIONS, *_ANSWERS, *_CHATS, *_BESIDES_A_FACT} - filled
        used = {*row, *ours.values(), *blank}
        return row, [column for column in cells if column not in used]

    def _earlier_turns(self, cells: dict[str, Any], filled: set[str]) -> dict[str, str]:
        """Ours -> theirs for the system prompt and the history. A `history` that is no list is not a conversation."""
        system = next((column for column in _SYSTEMS if column in filled), None)
        ours = {"system": system} if system else {}
        if system and "question" in filled and "system" not in self._theirs:
            self._notes.add(f"The column {system} is read as each row's system prompt. If it is none, rename it.")
        history = cells.get("history")
        is_list = isinstance(history, list) or (isinstance(history, str) and history.lstrip().startswith("["))
        return ours | ({"history": "history"} if is_list else {})

    def _layout(self, cells: dict[str, Any], filled: set[str], where: str) -> dict[str, str]:
        """Ours -> theirs, for the columns that hold the row's text."""
        if "text" in self._theirs and "text" in filled and filled.isdisjoint({"question", "answer"} & {*self._theirs}):
            return {"text": "text"}
        if {"prefix", "answer"} <= filled and filled.isdisjoint((*_QUESTIONS, *_CHATS)):
            return {"prefix": "prefix", "answer": "answer"}
        if {"question", "answer"} <= cells.keys() and filled & {"question", "answer"}:
            return {"question": "question", "answer": "answer"}
        question, answer, chat = (
            next((name for name in kind if name in filled), None) for kind in (_QUESTIONS, _ANSWERS, _CHATS)
        )
        if chat:
            return {"messages": chat}
        if question and answer:
            material = next((name for name in ("input", "context") if name in filled), None)
            alpaca = {"input": material} if material and question == "instruction" else {}
            return {"question": question, "answer": answer} | alpaca
        if "text" in filled and filled.isdisjoint(("question", "answer")):
            if "labels" not in cells or isinstance(cells["labels"], list):  # a list is of token ids
                return {"text": "text"}
            self._notes.add("text and labels are read as question and answer. For passages, give --columns text=text.")
            return {"question": "text", "answer": "labels"}
        asks = not (cells.keys().isdisjoint(_QUESTIONS) or cells.keys().isdisjoint(_ANSWERS))
        if not asks and (question or answer or cells.keys().isdisjoint(("text", *_CHATS))):
            raise self._missing_column(where, cells, cells)
        wanted = _ANSWERS if question else (*_QUESTIONS, "text", *_CHATS)
        empty = next((name for name in wanted if name in cells), wanted[0])
        raise InputError(f"{where}: {empty} is missing or empty. Fill it in, or remove the row.")


def _is_expected(column: str) -> bool:
    return is_known_column(column) or column in (*_QUESTIONS, *_ANSWERS, *_CHATS, *_BESIDES_A_FACT, "id", "labels")


def _parsed(given: ColumnsArgument) -> dict[str, str]:
    if isinstance(given, Mapping):
        pairs = [(str(ours), str(theirs)) for ours, theirs in given.items()]
    else:
        parts = (part for one in ([given] if isinstance(given, str) else given) for part in one.split(","))
        pairs = [part.partition("=")[::2] for part in parts if part.strip()]
    found: dict[str, str] = {}
    for ours, theirs in ((column_name(ours), column_name(theirs)) for ours, theirs in pairs):
        if not (theirs and (is_known_column(ours) or ours in _BESIDES_A_FACT)):
            raise InputError(
                f'--columns has "{ours}={theirs}"; expected split, subject, question, answer, text or another of '
                f"Remnant's columns, and then your name for it, as in {_EXAMPLE}."
            )
        if found.setdefault(ours, theirs) != theirs:
            raise InputError(f"--columns maps {ours} twice. Keep one.")
    return found
