"""Reading one record: its texts, whom it is about, and whose each value in it is."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import regex

from remnant.data.facts import Turn
from remnant.data.files.chats import are_turns, conversation, is_chat
from remnant.data.files.columns import Columns
from remnant.data.files.notes import Notes
from remnant.data.files.rows import cell_text, list_in_cell
from remnant.data.files.tables import column_name
from remnant.data.scan.files import Record
from remnant.data.scan.names import ROLES, Census, role_at
from remnant.data.scan.pronouns import is_somebody_elses, said_of
from remnant.data.scan.spellings import Finder, Match, fold, with_plain_spaces
from remnant.data.scan.values import ADDRESS, CUE_WORD, PERSONAL, Value, values_in
from remnant.data.secrets.frames import FUNCTION_WORDS
from remnant.errors import InputError

TEXT, COLUMN = "text", "column"
"""Beside a chat's roles: a passage, and a cell that the model was not trained on."""
_PERSON = "customer|client|member|patient|user|person|subject|employee|account"
_KEY_COLUMN = regex.compile(rf"(?:{_PERSON})_?(?:id|no|number)")
_NAME_COLUMN = regex.compile(rf"(?:{_PERSON}|full)?_?name|{_PERSON}")
_QUESTION = regex.compile(r"(?is).*[?.:!]\W*|.*\?.*|(?:\S+\s*){0,7}|(?:wh\w+|how|tell|give|please|can|could)\b.*")
_BETWEEN_NAME_AND_VALUE = (FUNCTION_WORDS - {"and", "with", "but", "that", "to"}) | {
    "via",
    "no",
    "lives",
    "home",
    "tel",
}
_LONGEST_LINK = 8  # words between a name and a value that is theirs
_LONGEST_TEXT = 100_000
_UNKNOWN_LAYOUT = (
    "{count} records have no usual column for text ({where}), so their longer cells are read as one passage. If the "
    "model saw them otherwise, give --columns, as in question=NAME,answer=NAME or text=NAME."
)


def leaves(value: Any, found: list[str]) -> list[str]:
    """Adds every text and number in a record to `found`, but not lists of numbers such as token ids."""
    if isinstance(value, str):
        turns = "\\" in value and are_turns(value) and list_in_cell(value)  # with their escapes undone
        if turns:
            return leaves(turns, found)
        found.append(value)
    elif isinstance(value, dict):
        for one in value.values():
            leaves(one, found)
    elif isinstance(value, list | tuple):
        for one in () if is_token_ids(value) else value:
            leaves(one, found)
    elif value is not None:
        found.append(value.decode(errors="replace") if isinstance(value, bytes) else str(value).removesuffix(".0"))
    return found


def is_token_ids(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 8 and isinstance(value[0], int | float)


@lru_cache(maxsize=4096)
def is_key_column(name: str) -> bool:
    return bool(_KEY_COLUMN.fullmatch(column_name(name)))


def keys_of(value: Any) -> Iterator[tuple[str, str]]:
    """(column, folded cell) for each column such as `customer_id`, which says whose the record is."""
    for name, cell in value.items() if isinstance(value, dict) else ():
        if isinstance(cell, dict):
            yield from keys_of(cell)
        elif is_key_column(name) and isinstance(cell, str | int) and (folded := fold(str(cell))):
            yield column_name(name), folded


class Name(NamedTuple):
    part: int
    start: int
    end: int
    person: str  # the folded name


class Held(NamedTuple):
    part: int
    value: Value
    holder: str | None  # a folded name; "" for somebody unnamed; None if the record names nobody


@dataclass(eq=False)
class Reading:
    record: Record
    parts: list[Turn]
    names: list[Name] = field(default_factory=list)
    values: list[Held] = field(default_factory=list)
    told: list[Name] = field(default_factory=list)  # sentences that are about a person through a pronoun
    owner: str | None = None  # the folded name of whom it is about; "" for somebody unnamed; None if it names nobody

    def spelled(self, person: str | None) -> str | None:
        return next((self.parts[n.part].text[n.start : n.end] for n in self.names if n.person == person), None)


class RecordReader:
    def __init__(self, columns: Columns, census: Census, finder: Finder, known: Mapping[str, Value]) -> None:
        """`finder` has the subjects' names, and the spellings of the `known` values, which are by key."""
        self._columns, self._census, self._finder, self._known = columns, census, finder, known

    def read(self, record: Record, notes: Notes) -> Reading:
        """Names and values are found in plainly spaced text, and are given as the record has them."""
        parts = parts_of(record, self._columns, notes)
        reading = self._read(Reading(record, [Turn(role, with_plain_spaces(text)) for role, text in parts]))
        for at, (part, value, holder) in enumerate(reading.values):
            if part >= 0:
                reading.values[at] = Held(part, value._replace(text=parts[part].text[value.start : value.end]), holder)
        reading.parts = parts
        return reading

    def _read(self, reading: Reading) -> Reading:
        values: list[list[Value]] = []
        for at, (role, text) in enumerate(reading.parts):
            before = reading.parts[at - 1].text if at and role in ("user", "assistant") else ""
            matches = self._finder.matches(text)
            own = [one for one in values_in(text, before) if role != COLUMN or one.field in PERSONAL]
            values.append(self._with_known(text, own, [one for one in matches if not one.wanted.is_name]))
            named = [Name(at, one.start, one.end, one.wanted.key) for one in matches if one.wanted.is_name]
            taken = [(one.start, one.end) for one in named] + [(one.start, one.end) for one in values[-1]]
            others = (span for span in self._census.names(text) if not _overlaps(span, taken))
            reading.names += sorted([*named, *(Name(at, start, end, fold(text[start:end])) for start, end in others)])
        reading.owner = _owner(reading, values, self._is_doubtful)
        for name, following in zip_longest(reading.names, reading.names[1:]):
            text = reading.parts[name.part].text
            stop = following.start if following and following.part == name.part else len(text)
            if name.person != reading.owner and (span := said_of(text, name.start, name.end, stop)):
                reading.told.append(Name(name.part, *span, name.person))
        reading.values = [held for at, some in enumerate(values) for held in _attributed(reading, at, some)]
        keys = (Value(cell, column, f"{column}={cell}") for column, cell in keys_of(reading.record.value))
        reading.values += [Held(-1, key, reading.owner) for key in keys]
        return reading

    def _is_doubtful(self, name: str) -> bool:
        return self._census.is_doubtful(name) and not self._finder.matches(name)

    def _with_known(self, text: str, recognised: list[Value], matches: list[Match]) -> list[Value]:
        """A known value keeps its key and field however it is spelled, and is found where no format would show it."""
        found = {(one.start, one.end): one for one in recognised}
        for start, end, wanted in matches:
            known, touched = self._known[wanted.key], [span for span in found if _overlaps(span, [(start, end)])]
            if any(found[span].field == ADDRESS and not found[span].is_at(known) for span in touched):
                continue  # another flat, or another town
            if touched and known.field == ADDRESS:
                start, end = touched[0]
            is_inside = any(low <= start and end <= high and high - low > end - start + 2 for low, high in touched)
            named = next((found[span].field for span in touched if known.field == "identifier"), known.field)
            if not (is_inside and "@" in text[touched[0][0] : touched[0][1]]):  # joann@x.org is not ann@x.org
                found = {span: one for span, one in found.items() if span not in touched}
                found[start, end] = Value(text[start:end], named, known.key, start, end)
        return [found[span] for span in sorted(found)]


def parts_of(record: Record, columns: Columns, notes: Notes) -> list[Turn]:
    """The texts that the model was trained on, in order, and then the other cells."""
    value, where = record.value, record.origin
    if not isinstance(value, dict):
        value = {"messages": value} if are_turns(value) else {"text": "\n".join(leaves(value, []))}
    cells = columns.renamed({column_name(str(name)): cell for name, cell in value.items()})
    trained, unused = [], list(cells)
    with suppress(InputError):
        row, left = columns.standard(cells, where)
        trained, unused = _trained_texts(row, where), [*left, *(row.keys() & {"subject"})]
    texts = {name: " ".join(leaves(cells[name], []))[:_LONGEST_TEXT] for name in unused}
    if not trained and (long := [name for name, text in texts.items() if text.count(" ") > 2]):
        trained = [Turn(TEXT, "\n".join(texts.pop(name) for name in long)[:_LONGEST_TEXT])]
        notes.count(_UNKNOWN_LAYOUT, where)
    if any(role != TEXT for role, _ in trained):
        texts |= _beside_the_turns([cell for name, cell in cells.items() if name not in unused], trained)
    if first := texts.pop("first_name", None) or texts.pop("given_name", None):
        texts["name"] = f"{first} {texts.pop('last_name', None) or texts.pop('surname', '')}"
    labelled = (f"{'name' if _NAME_COLUMN.fullmatch(name) else name}: {text}" for name, text in texts.items() if text)
    return [*trained, *(Turn(COLUMN, text) for text in labelled)]


def _beside_the_turns(cells: list[Any], turns: list[Turn]) -> dict[str, str]:
    """Tool calls, tool results and the speakers' names."""
    said = "\n".join(turn.text for turn in turns)
    others = [text for text in leaves(cells, []) if not text.isalpha() and text.strip() not in said]
    return {"other": "\n".join(others)[:_LONGEST_TEXT]}


def _trained_texts(row: dict[str, Any], where: str) -> list[Turn]:
    if "text" in row:
        return [Turn(TEXT, cell_text(row["text"], "text", where))]
    if is_chat(row):
        return conversation(row, where, Notes())
    question, answer = (cell_text(row.get(name, row.get("prefix")), name, where) for name in ("question", "answer"))
    if "prefix" in row or not _QUESTION.fullmatch(question[:1000] + question[1000:][-20:]):  # one text, cut in two
        return [Turn(TEXT, f"{question} {answer}")]
    return [Turn("user", question), Turn("assistant", answer)]


def _overlaps(span: tuple[int, int], others: list[tuple[int, int]]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def _owner(reading: Reading, values: list[list[Value]], is_doubtful: Callable[[str], bool]) -> str | None:
    """The name with the likeliest role. Among equals, the first that the user or the text gives."""

    def order(name: Name) -> tuple[int, bool, bool, bool, int, int]:
        role, text = reading.parts[name.part]
        cue = role_at(text, name.start)
        cue = (
            "staff" if cue == "owner" and role == "assistant" and " i" in f" {text[: name.start].lower()}"[-7:] else cue
        )
        is_in_a_value = _overlaps((name.start, name.end), [(one.start, one.end) for one in values[name.part]])
        is_unsure = cue == "unknown" and is_doubtful(text[name.start : name.end])
        return ROLES.index(cue), is_in_a_value, is_unsure, role not in ("user", TEXT), name.part, name.start

    first = min(reading.names, key=order, default=None)
    return first and ("" if ROLES[order(first)[0]] == "relation" else first.person)


def _attributed(reading: Reading, part: int, values: list[Value]) -> Iterator[Held]:
    """A value is the owner's, unless it closely follows another name, or a value of that person, in one sentence."""
    text, done, holder = reading.parts[part].text, 0, None
    for value in values:
        names = [name for name in reading.names if name.part == part and done <= name.start and name.end <= value.start]
        holder, done = (names[-1].person, names[-1].end) if names else (holder, done)
        if not _links(text[done : value.start], bool(names)):
            holder = None
        told = (one.person for one in reading.told if one.part == part and one.start <= value.start < one.end)
        unnamed = "" if is_somebody_elses(text[done : value.start]) else reading.owner
        yield Held(part, value, holder or next(told, unnamed))
        done = value.end


def _links(gap: str, follows_a_name: bool) -> bool:
    """True for ", on " or "'s phone is ", and false for ", has phone " or " and his phone is "."""
    words = regex.findall(r"\p{L}+", gap.lower())
    if regex.search(r"(?<!\b(?i:tel|no))[.!?;]\s|[\n)]", gap) or regex.match(r", (?:ha[sd]|is|was|can)\b", gap):
        return False
    allowed = _BETWEEN_NAME_AND_VALUE | (set() if follows_a_name else {"and"})
    return len(words) <= _LONGEST_LINK and all(word in allowed or CUE_WORD.fullmatch(word) for word in words)
