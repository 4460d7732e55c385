"""One row's cells to a fact."""

import ast
import json
import re
import unicodedata
import warnings
from functools import lru_cache
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import Fact, Marking
from remnant.facts.layouts import LETTERS
from remnant.records.notes import Notes
from remnant.records.tables import MAX_FIELD_CHARACTERS, Unreadable

_NUMBER = "(?:_?([0-9]{1,9}))?"
_WRONG_COLUMN = re.compile(rf"(?:wrong|perturbed)_answers?{_NUMBER}")
CHOICE_COLUMN = re.compile(r"choices|options|(?:choice|option)_?([0-9]{1,9}|[a-z])")
_MARKING_COLUMNS = [re.compile(rf"{name}s?{_NUMBER}") for name in ("secret", "field", "alternative")]
_PARAPHRASE_COLUMNS = [re.compile(rf"paraphrased_{name}s?{_NUMBER}") for name in ("question", "answer")]
_PLAIN_TEXT = ("paraphrased_question", "paraphrased_answer")  # never parsed as a list, even if they begin with "["
_COLUMNS = ("question", "answer", "subject")
MENTION_COLUMNS = ("mention_of", "mention_in")
IDENTIFIERS, SAMPLE = "known_by", "sample_of"
_IDENTIFIER_COLUMN = re.compile(f"{IDENTIFIERS}()")
_MORE_PARAPHRASES = "{count} rows have several paraphrases ({where}), and only the first is used."


@lru_cache(maxsize=1024)
def is_known_column(column: str) -> bool:
    lists = (_WRONG_COLUMN, CHOICE_COLUMN, *_MARKING_COLUMNS, *_PARAPHRASE_COLUMNS)
    plain = ("split", "earlier_turns", *_COLUMNS, *MENTION_COLUMNS, IDENTIFIERS, SAMPLE)
    return column in plain or any(name.fullmatch(column) for name in lists)


def without_marking(cells: dict[str, Any]) -> dict[str, Any]:
    return {column: cell for column, cell in cells.items() if not any(n.fullmatch(column) for n in _MARKING_COLUMNS)}


def cell_text(value: Any, column: str, where: str) -> str:
    if value is None:
        return ""
    if isinstance(value, Unreadable):
        raise InputError(f"{where}: {column} {value.why}.")
    if isinstance(value, list | dict):
        raise InputError(f"{where}: {column} is a {'list' if isinstance(value, list) else 'mapping'}; expected text.")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    if len(text) > MAX_FIELD_CHARACTERS:
        raise InputError(f"{where}: {column} is longer than the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    if re.search(r"[\ud800-\udfff]", text):
        raise InputError(f"{where}: {column} holds half of a Unicode character. Export the file again.")
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text)).strip()


def to_fact(cells: dict[str, Any], where: str, notes: Notes) -> Fact:
    """The subject is empty where the row gives none. With choices, the answer is still as the row spells it."""
    text = {column: cell_text(cells.get(column), column, where) for column in _COLUMNS}
    for column in ("question", "answer"):
        if not text[column]:
            raise InputError(f"{where}: {column} is missing or empty. Fill it in, or remove the row.")
    wrong, choices = _listed(_WRONG_COLUMN, cells, where), _listed(CHOICE_COLUMN, cells, where)
    while choices and not choices[-1]:
        choices.pop()
    if choices and not (all(choices) and 2 <= len(choices) <= len(LETTERS)):
        raise InputError(f'{where}: choices needs 2 to {len(LETTERS)} texts, none empty. Write ["one", "two"].')
    if text["answer"] in wrong:
        raise InputError(f"{where}: the answer is also listed as a wrong answer. Remove it from the wrong ones.")
    questions, answers = (list(filter(None, _listed(name, cells, where))) for name in _PARAPHRASE_COLUMNS)
    if len(questions) > 1 or len(answers) > 1:
        notes.count(_MORE_PARAPHRASES, where)
    return Fact(
        question=text["question"],
        answer=text["answer"],
        subject=" ".join(text["subject"].split()),
        origin=where,
        paraphrased_question=next(iter(questions), None),
        paraphrased_answer=next(iter(answers), None),
        wrong_answers=tuple(filter(None, wrong)),
        choices=tuple(choices),
        marking=to_marking(cells, text["answer"], where),
    )


def to_marking(cells: dict[str, Any], text: str, where: str) -> Marking:
    """`text` is the row's answer or passage, which must contain each secret."""
    secrets, fields, alternatives = (tuple(filter(None, _listed(name, cells, where))) for name in _MARKING_COLUMNS)
    if not all(secret in text for secret in secrets):
        raise InputError(f"{where}: the secret does not stand in the answer or text. Spell it exactly as it is there.")
    if len(fields) > 1 and len(fields) != len(secrets):
        raise InputError(f"{where}: {len(fields)} fields for {len(secrets)} secrets. Give one field, or one for each.")
    if alternatives and len(secrets) > 1:
        raise InputError(f"{where}: alternatives are for one secret, and the row has {len(secrets)}. Split the row.")
    mention_of, mention_in = (cell_text(cells.get(column), column, where) for column in MENTION_COLUMNS)
    identifiers = tuple(_listed(_IDENTIFIER_COLUMN, cells, where)) if cells.get(IDENTIFIERS) else ()
    is_sample = bool(cell_text(cells.get(SAMPLE), SAMPLE, where))
    return Marking(secrets, fields, alternatives, " ".join(mention_of.split()), mention_in, identifiers, is_sample)


def _listed(name: re.Pattern[str], cells: dict[str, Any], where: str) -> list[str]:
    """The values of a list that is given in one cell, or in numbered columns."""
    numbered = sorted((int(match[1] or "0", 36), column) for column in cells if (match := name.fullmatch(column)))
    answers: list[str] = []
    for number, column in numbered:
        value = cells[column]
        if not number and column not in _PLAIN_TEXT and isinstance(value, str) and value.lstrip().startswith("["):
            value = list_in_cell(cell_text(value, column, where))
            if value is None:
                one = column.removesuffix("s")
                raise InputError(f'{where}: {column} is not a list. Write ["one", "two"], or use {one}_1, {one}_2.')
        if name is CHOICE_COLUMN and isinstance(value, dict):
            value = _lettered(value)
        answers += [cell_text(one, column, where) for one in (value if isinstance(value, list) else [value])]
    return answers


def _lettered(choices: dict[str, Any]) -> Any:
    """The texts of `{"A": "one", "B": "two"}`, or of `{"label": ["A", "B"], "text": ["one", "two"]}`."""
    if isinstance(choices.get("text"), list) and choices.get("label") == list(LETTERS[: len(choices["text"])]):
        return choices["text"]
    texts = {letter.upper(): text for letter, text in choices.items()}
    return [texts[letter] for letter in sorted(texts)] if sorted(texts) == list(LETTERS[: len(texts)]) else choices


def list_in_cell(text: str) -> list[Any] | None:
    """A list as JSON spells it, or as pandas writes one to CSV."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if re.search(r"""(?<![,:\[\s])['"]\s+['"]""", text):  # Python would join NumPy's ['a' 'b'] into one string
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return None
    return value if isinstance(value, list) else None
