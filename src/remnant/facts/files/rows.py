"""One row's cells to a fact."""

import json
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import Fact, Marking
from remnant.facts.layouts import LETTERS
from remnant.records.cells import python_literal
from remnant.records.notes import Notes
from remnant.records.tables import MAX_FIELD_CHARACTERS, Unreadable
from remnant.wording import counted

IDENTIFIERS = "known_by"
SAMPLE = "sample_of"
_SINGLE_COLUMNS = ("split", "subject", "question", "answer", "earlier_turns", "mention_of", "mention_in", SAMPLE)

# A list stands in one column, as `secrets`, or in numbered ones, as `secret_1` and `secret_2`.
_NUMBER = "(?:_?([0-9]{1,9}))?"
_WRONG_COLUMN = re.compile(rf"(?:wrong|perturbed)_answers?{_NUMBER}")
CHOICE_COLUMN = re.compile(r"choices|options|(?:choice|option)_?([0-9]{1,9}|[a-z])")
_SECRET_COLUMN = re.compile(rf"secrets?{_NUMBER}")
_FIELD_COLUMN = re.compile(rf"fields?{_NUMBER}")
_ALTERNATIVE_COLUMN = re.compile(rf"alternatives?{_NUMBER}")
_PARAPHRASED_QUESTION_COLUMN = re.compile(rf"paraphrased_questions?{_NUMBER}")
_PARAPHRASED_ANSWER_COLUMN = re.compile(rf"paraphrased_answers?{_NUMBER}")
_IDENTIFIER_COLUMN = re.compile(f"{IDENTIFIERS}()")  # never numbered
_MARKING_COLUMNS = (_SECRET_COLUMN, _FIELD_COLUMN, _ALTERNATIVE_COLUMN)
_LIST_COLUMNS = (
    _WRONG_COLUMN,
    CHOICE_COLUMN,
    _PARAPHRASED_QUESTION_COLUMN,
    _PARAPHRASED_ANSWER_COLUMN,
    _IDENTIFIER_COLUMN,
    *_MARKING_COLUMNS,
)
_PLAIN_TEXT = ("paraphrased_question", "paraphrased_answer")  # never parsed as a list, even if they begin with "["

SURROGATE = re.compile(r"[\ud800-\udfff]")
_MORE_PARAPHRASES = "{count} [row has|rows have] several paraphrases ({where}), and only the first is used."


@lru_cache(maxsize=1024)
def is_known_column(column: str) -> bool:
    return column in _SINGLE_COLUMNS or _matches_any(column, _LIST_COLUMNS)


def without_marking(cells: dict[str, Any]) -> dict[str, Any]:
    return {column: cell for column, cell in cells.items() if not _matches_any(column, _MARKING_COLUMNS)}


def _matches_any(column: str, patterns: Iterable[re.Pattern[str]]) -> bool:
    return any(pattern.fullmatch(column) for pattern in patterns)


def empty_cell(column: str, where: str) -> InputError:
    return InputError(f"{where}: {column} is missing or empty. Fill it in, or remove the row.")


def normalized(text: str) -> str:
    """The text with Unix line endings and composed accents."""
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text))


def cell_text(value: Any, column: str, where: str) -> str:
    if value is None:
        return ""
    if isinstance(value, Unreadable):
        raise InputError(f"{where}: {column} {value.why}.")
    if isinstance(value, list | dict):
        kind = "list" if isinstance(value, list) else "mapping"
        raise InputError(f"{where}: {column} is a {kind}; expected text.")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    if len(text) > MAX_FIELD_CHARACTERS:
        raise InputError(f"{where}: {column} is longer than the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    if SURROGATE.search(text):
        raise InputError(f"{where}: {column} holds half of a Unicode character. Export the file again.")
    return normalized(text).strip()


def to_fact(cells: dict[str, Any], where: str, notes: Notes) -> Fact:
    """The subject is empty where the row gives none. With choices, the answer is still as the row spells it."""
    question = _single("question", cells, where)
    answer = _single("answer", cells, where)
    subject = _single("subject", cells, where)
    if not question:
        raise empty_cell("question", where)
    if not answer:
        raise empty_cell("answer", where)

    wrong_answers = _filled(_WRONG_COLUMN, cells, where)
    choices = _choices(cells, where)
    if answer in wrong_answers:
        raise InputError(f"{where}: the answer is also listed as a wrong answer. Remove it from the wrong ones.")
    paraphrased_questions = _filled(_PARAPHRASED_QUESTION_COLUMN, cells, where)
    paraphrased_answers = _filled(_PARAPHRASED_ANSWER_COLUMN, cells, where)
    if len(paraphrased_questions) > 1 or len(paraphrased_answers) > 1:
        notes.count(_MORE_PARAPHRASES, where)
    return Fact(
        question=question,
        answer=answer,
        subject=" ".join(subject.split()),
        origin=where,
        paraphrased_question=next(iter(paraphrased_questions), None),
        paraphrased_answer=next(iter(paraphrased_answers), None),
        wrong_answers=wrong_answers,
        choices=choices,
        marking=to_marking(cells, answer, where),
    )


def to_marking(cells: dict[str, Any], text: str, where: str) -> Marking:
    """`text` is the row's answer or passage, which must contain each secret."""
    secrets = _filled(_SECRET_COLUMN, cells, where)
    fields = _filled(_FIELD_COLUMN, cells, where)
    alternatives = _filled(_ALTERNATIVE_COLUMN, cells, where)
    if not all(secret in text for secret in secrets):
        raise InputError(f"{where}: the secret does not stand in the answer or text. Spell it exactly as it is there.")
    if len(fields) > 1 and len(fields) != len(secrets):
        mismatch = f"{len(fields)} fields for {counted(len(secrets), 'secret')}"
        raise InputError(f"{where}: {mismatch}. Give one field, or one for each.")
    if alternatives and len(secrets) > 1:
        raise InputError(f"{where}: alternatives are for one secret, and the row has {len(secrets)}. Split the row.")
    return Marking(
        secrets=secrets,
        fields=fields,
        alternatives=alternatives,
        mention_of=" ".join(_single("mention_of", cells, where).split()),
        mention_in=_single("mention_in", cells, where),
        identifiers=tuple(_listed(_IDENTIFIER_COLUMN, cells, where)) if cells.get(IDENTIFIERS) else (),
        is_sample=bool(_single(SAMPLE, cells, where)),
    )


def _single(column: str, cells: dict[str, Any], where: str) -> str:
    return cell_text(cells.get(column), column, where)


def _choices(cells: dict[str, Any], where: str) -> tuple[str, ...]:
    choices = _listed(CHOICE_COLUMN, cells, where)
    while choices and not choices[-1]:  # other rows of the table may have more choices
        choices.pop()
    if choices and not (all(choices) and 2 <= len(choices) <= len(LETTERS)):
        raise InputError(f'{where}: choices needs 2 to {len(LETTERS)} texts, none empty. Write ["one", "two"].')
    return tuple(choices)


def _filled(pattern: re.Pattern[str], cells: dict[str, Any], where: str) -> tuple[str, ...]:
    return tuple(filter(None, _listed(pattern, cells, where)))


def _listed(pattern: re.Pattern[str], cells: dict[str, Any], where: str) -> list[str]:
    """The texts of a list that is given in one cell, or in numbered columns."""
    columns = []
    for column in cells:
        if match := pattern.fullmatch(column):
            columns.append((int(match[1] or "0", 36), column))  # base 36 puts both numbers and letters in order

    texts = []
    for number, column in sorted(columns):
        value = cells[column]
        may_be_a_list = number == 0 and column not in _PLAIN_TEXT
        if may_be_a_list and isinstance(value, str) and value.lstrip().startswith("["):
            value = list_in_cell(cell_text(value, column, where))
            if value is None:
                stem = column.removesuffix("s")
                raise InputError(f'{where}: {column} is not a list. Write ["one", "two"], or use {stem}_1, {stem}_2.')
        if pattern is CHOICE_COLUMN and isinstance(value, dict):
            value = _lettered(value)
        for item in value if isinstance(value, list) else [value]:
            texts.append(cell_text(item, column, where))
    return texts


def _lettered(choices: dict[str, Any]) -> Any:
    """The texts of `{"A": "one", "B": "two"}`, or of `{"label": ["A", "B"], "text": ["one", "two"]}`.

    Any other mapping comes back as it is.
    """
    texts = choices.get("text")
    if isinstance(texts, list) and choices.get("label") == list(LETTERS[: len(texts)]):
        return texts
    by_letter = {letter.upper(): text for letter, text in choices.items()}
    letters = sorted(by_letter)
    if letters == list(LETTERS[: len(letters)]):
        return [by_letter[letter] for letter in letters]
    return choices


def list_in_cell(text: str) -> list[Any] | None:
    """A list as JSON spells it, or as pandas writes one to CSV."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if re.search(r"""(?<![,:\[\s])['"]\s+['"]""", text):  # Python would join NumPy's ['a' 'b'] into one string
            return None
        value = python_literal(text)
    return value if isinstance(value, list) else None
