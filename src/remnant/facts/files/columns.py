"""Mapping a file's column names ("theirs") to Remnant's ("ours"), by --columns or by common training formats."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS
from remnant.facts.files.rows import CHOICE_COLUMN, cell_text, empty_cell, is_known_column
from remnant.records.notes import Notes
from remnant.records.tables import column_name, column_names, is_filled

_QUESTIONS = ("question", "instruction", "prompt", "query", "input")
_ANSWERS = ("answer", "output", "completion", "response", "target")
_CHATS = ("messages", "conversations", "conversation")
_SYSTEMS = ("system", "system_prompt")
_WHOLE_TEXTS = ("text", *_CHATS)  # each needs no other column beside it
_BESIDES_A_FACT = ("text", "messages", "system", "history", "prefix")  # ours, though `to_fact` does not read them
_TEXT_COLUMNS = {*_QUESTIONS, *_ANSWERS, *_CHATS, *_BESIDES_A_FACT}
_EXAMPLE = "--columns question=src,answer=tgt"

ColumnsArgument = str | Sequence[str] | Mapping[str, str]
"""Remnant's name -> the file's name, as a mapping or as `OURS=YOURS,...`."""


class Columns:
    def __init__(self, given: ColumnsArgument | None, notes: Notes) -> None:
        self._notes = notes
        self._theirs = _parsed(given or {})
        self._seen: dict[str, None] = {}  # their columns, in order

    def renamed(self, cells: dict[str, Any]) -> dict[str, Any]:
        """The cells with --columns applied. A mapping is skipped where the row lacks its column."""
        if not self._theirs:
            return cells
        self._seen.update(dict.fromkeys(cells))
        return self._mapped(cells)

    def _mapped(self, cells: dict[str, Any]) -> dict[str, Any]:
        unmapped = {column: cell for column, cell in cells.items() if column not in self._theirs.values()}
        mapped = {ours: cells[theirs] for ours, theirs in self._theirs.items() if theirs in cells}
        return unmapped | mapped

    def require_mapped_found(self) -> None:
        for ours, theirs in self._theirs.items():
            if theirs not in self._seen:
                raise InputError(
                    f"--columns {ours}={theirs}: there is no such column. The columns are "
                    f"{self._notes.listed(self._seen)}."
                )

    def header_rank(self, cells: Sequence[str]) -> int:
        """How much a line looks like a header, from 0 (not at all) to 3. A title such as "Text" gets only 1."""
        names = self.names(cells)
        asks = _first_of((*_QUESTIONS, "prefix"), names) and _first_of(_ANSWERS, names)
        if not asks and names.isdisjoint(_WHOLE_TEXTS):
            return 0
        if "split" in names:
            return 3
        return 2 if _count_expected(names) > 1 else 1

    def names(self, cells: Sequence[str]) -> set[str]:
        """A header's column names, with --columns applied."""
        return set(self._mapped(dict.fromkeys(column_names(cells))))

    def no_header(self, name: str, lines: Sequence[Sequence[str]]) -> InputError:
        """The error for a table in which none of `lines` is a header."""

        def likeness(cells: Sequence[str]) -> tuple[int, int]:
            names = self.names(cells)
            return _count_expected(names), len(names)

        nearest_line = max(lines, key=likeness, default=())
        cells = list(filter(None, map(str.strip, nearest_line)))
        if not cells:
            return InputError(f"{name} has no rows. Add a header, and one row for each fact.")
        if any(cell.lower() in OWN_SPLITS for cell in cells):
            return InputError(f"{name} has no header. Add a first row such as split,subject,question,answer.")
        return self._missing_column(name, self.names(cells), cells)

    def _missing_column(self, where: str, names: Collection[str], as_spelled: Collection[str]) -> InputError:
        absent = []
        if not _first_of(_QUESTIONS, names):
            absent.append("question")
        if not _first_of(_ANSWERS, names):
            absent.append("answer")
        option = ",".join(f"{column}=NAME" for column in absent)
        return InputError(
            f"{where} has no {' or '.join(absent)} column. Its columns are {self._notes.listed(as_spelled)}. Map them "
            f"with --columns {option}, or with --columns text=NAME for passages."
        )

    def standard(self, cells: dict[str, Any], where: str) -> tuple[dict[str, Any], list[str]]:
        """(the row under our names, its unused columns)

        The row has `question` and `answer`, or `prefix` and `answer`, or `messages`, or `text`.
        """
        filled = {column for column, cell in cells.items() if is_filled(cell)}
        layout = self._layout(cells, filled, where)
        if "question" in layout:
            layout |= _lettered_choices(cells, filled)
        if "text" not in layout and "prefix" not in layout:
            layout |= self._earlier_turns(cells, filled)

        row = {column: cell for column, cell in cells.items() if is_known_column(column)}
        for ours, theirs in layout.items():
            row[ours] = cells[theirs]
        material = row.pop("input", None)
        if material:
            instruction = cell_text(row["question"], "instruction", where)
            row["question"] = instruction + "\n" + cell_text(material, "input", where)
        used = {*row, *layout.values()} | (_TEXT_COLUMNS - filled)
        return row, [column for column in cells if column not in used]

    def _earlier_turns(self, cells: dict[str, Any], filled: set[str]) -> dict[str, str]:
        """Ours -> theirs for the system prompt and the history. A `history` that is no list is not a conversation."""
        layout = {}
        system = _first_of(_SYSTEMS, filled)
        if system:
            layout["system"] = system
            if "question" in filled and "system" not in self._theirs:
                self._notes.add(f"The column {system} is read as each row's system prompt. If it is none, rename it.")
        history = cells.get("history")
        if isinstance(history, list) or (isinstance(history, str) and history.lstrip().startswith("[")):
            layout["history"] = "history"
        return layout

    def _layout(self, cells: dict[str, Any], filled: set[str], where: str) -> dict[str, str]:
        """Ours -> theirs, for the columns that hold the row's text. The first layout that fits is taken."""
        filled_of_a_fact = filled & {"question", "answer"}
        question = _first_of(_QUESTIONS, filled)
        answer = _first_of(_ANSWERS, filled)
        chat = _first_of(_CHATS, filled)

        if "text" in self._theirs and "text" in filled and filled_of_a_fact.isdisjoint(self._theirs):
            return {"text": "text"}
        if "prefix" in filled and "answer" in filled and not (question or chat):
            return {"prefix": "prefix", "answer": "answer"}
        if "question" in cells and "answer" in cells and filled_of_a_fact:
            return {"question": "question", "answer": "answer"}
        if chat:
            return {"messages": chat}
        if question and answer:
            layout = {"question": question, "answer": answer}
            material = _first_of(("input", "context"), filled)
            if material and question == "instruction":  # as in Alpaca and Dolly
                layout["input"] = material
            return layout
        if "text" in filled and not filled_of_a_fact:
            if "labels" not in cells or isinstance(cells["labels"], list):  # a list is of token ids
                return {"text": "text"}
            self._notes.add("text and labels are read as question and answer. For passages, give --columns text=text.")
            return {"question": "text", "answer": "labels"}

        # No layout fits, so either a column is missing or a cell is empty.
        has_both_columns = _first_of(_QUESTIONS, cells) and _first_of(_ANSWERS, cells)
        if not has_both_columns and (question or answer or not _first_of(_WHOLE_TEXTS, cells)):
            raise self._missing_column(where, cells, cells)
        wanted = _ANSWERS if question else (*_QUESTIONS, *_WHOLE_TEXTS)
        raise empty_cell(_first_of(wanted, cells) or wanted[0], where)


def _first_of(names: Sequence[str], columns: Collection[str]) -> str | None:
    for name in names:
        if name in columns:
            return name
    return None


def _lettered_choices(cells: dict[str, Any], filled: set[str]) -> dict[str, str]:
    """Ours -> theirs for columns named A, B, C and so on, unless the row gives its choices in another way."""
    if "a" not in cells or "b" not in cells or any(map(CHOICE_COLUMN.fullmatch, filled)):
        return {}
    return {f"choice_{letter}": letter for letter in takewhile(cells.__contains__, ascii_lowercase)}


def _count_expected(names: set[str]) -> int:
    return sum(is_known_column(name) or name in _TEXT_COLUMNS or name in ("id", "labels") for name in names)


def _parsed(given: ColumnsArgument) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in _pairs(given):
        ours, theirs = map(column_name, pair)
        if not (theirs and (is_known_column(ours) or ours in _BESIDES_A_FACT)):
            raise InputError(
                f'--columns has "{ours}={theirs}"; expected split, subject, question, answer, text or another of '
                f"Remnant's columns, and then your name for it, as in {_EXAMPLE}."
            )
        if mapping.setdefault(ours, theirs) != theirs:
            raise InputError(f"--columns maps {ours} twice. Keep one.")
    return mapping


def _pairs(given: ColumnsArgument) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        return [(str(ours), str(theirs)) for ours, theirs in given.items()]
    text = given if isinstance(given, str) else ",".join(given)
    pairs = []
    for part in text.split(","):
        if part.strip():
            ours, _, theirs = part.partition("=")
            pairs.append((ours, theirs))
    return pairs
