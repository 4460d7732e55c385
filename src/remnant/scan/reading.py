"""The first step, finding: one record's cells, and the spans of the names and values in them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import NamedTuple

import regex

from remnant.records.cells import Path, cells_of
from remnant.records.record import Record
from remnant.scan.cues import words_of
from remnant.scan.keys import key_value, table_of
from remnant.scan.language import Language, language_of
from remnant.scan.name_forms import WEAK_FORMS
from remnant.scan.names import Name, Names
from remnant.scan.people import people_in
from remnant.scan.recognizers import PERSON, RARE_WORDS, Span
from remnant.scan.spans import AnySpan, apart_from, place_of, start_of
from remnant.scan.text import Bounds, Plain, Word, fold
from remnant.scan.values import DATES, Value, recognized, recognizers_value

USER = "user"
ASSISTANT = "assistant"
SYSTEM = "system"
TOOL = "tool"
_ROLE_KEYS = ("role", "from")
_STRUCTURE_KEYS = ("type", "tool_call_id", "tool_use_id")
_TOOL_CALL_DEPTH = 3  # the steps of the path tool_calls, index, id
_SPEAKERS = {
    **dict.fromkeys(("user", "human", "question", "prompt", "instruction", "query"), USER),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "answer", "completion", "response", "output"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), TOOL),
}
_IN_A_TRANSCRIPT = {
    **_SPEAKERS,
    **dict.fromkeys(("customer", "caller", "client", "kunde", "cliente"), USER),
    **dict.fromkeys(("agent", "agente", "support", "operator"), ASSISTANT),
}
_TURN_BEGINS = regex.compile(r"(?im)^(?:#+ |<\|\w+\|>)?(\L<speakers>)(?::|$)", speakers=_IN_A_TRANSCRIPT)
_STOP = regex.compile(r"[.!?。]")
_LEAD = 6  # words
_FEWEST_WORDS_OF_PROSE = 3
_WORDS_FOR_A_LANGUAGE = 300
_QUESTION_WORDS = 12  # the last words of a question, which label its answer
_LONGEST_KEY = 100  # characters


class _Turn(NamedTuple):
    """Of a chat that is one text."""

    start: int
    speaker: str


@dataclass(eq=False)
class Reading:
    """A `cell` is an index of both `cells` and `plains`."""

    record: Record
    names: list[Name] = field(default_factory=list)  # the subjects', in any form, and other people's
    values: list[Value] = field(default_factory=list)
    filed_under: frozenset[str] = frozenset()  # the subjects after whom its file or its sheet is named

    def __post_init__(self) -> None:
        self.cells = cells_of(self.record.value)
        self.plains = [Plain(cell.text) for cell in self.cells]

    @cached_property
    def language(self) -> Language:
        plains = sorted(self.without_keys().values(), key=lambda plain: -len(plain.text))
        words = chain.from_iterable(map(_words_without_names, plains))
        return language_of(islice(words, _WORDS_FOR_A_LANGUAGE))

    @cached_property
    def _turns(self) -> dict[Path, str]:
        """The path of each turn of a chat -> its speaker."""
        turns = {}
        for path, text, is_key in self.cells:
            if not is_key and path and path[-1] in _ROLE_KEYS and text.lower() in _SPEAKERS:
                turns[path[:-1]] = _SPEAKERS[text.lower()]
        return turns

    @cached_property
    def _transcripts(self) -> list[list[_Turn]]:
        return [_turns_in(plain.text) for plain in self.plains]

    def speaker(self, cell: int) -> str:
        """Who says this cell in a chat, or nothing."""
        path = self.cells[cell].path
        if not path:
            return ""
        for length in range(len(path)):
            if speaker := self._turns.get(path[:length]):
                return TOOL if "tool_calls" in path else speaker
        return _SPEAKERS.get(str(path[0]).lower(), "")

    def speaker_of(self, span: AnySpan) -> str:
        """Unlike `speaker`, it also knows the turns of a chat that is one text."""
        turns = self._transcripts[span.cell]
        begun = bisect_right(turns, span.start, key=lambda turn: turn.start)
        return turns[begun - 1].speaker if begun else self.speaker(span.cell)

    def is_turn(self, path: Path) -> bool:
        return path in self._turns

    def is_structure(self, cell: int) -> bool:
        """Whether the cell only says what a part of the record is. It stays when all else in its object goes."""
        path = self.cells[cell].path
        if not path:
            return False
        if path[-1] in _ROLE_KEYS:
            return self.is_turn(path[:-1])
        if path[-1] == "id":
            return "tool_calls" in path[-_TOOL_CALL_DEPTH:]
        return path[-1] in _STRUCTURE_KEYS

    def is_text(self, cell: int) -> bool:
        return not (self.cells[cell].is_key or self.is_structure(cell))

    def text_cells(self) -> Iterator[int]:
        return filter(self.is_text, range(len(self.cells)))

    def without_keys(self) -> dict[int, Plain]:
        """The cells that are no keys, by their index."""
        return {cell: plain for cell, plain in enumerate(self.plains) if not self.cells[cell].is_key}

    def label(self, cell: int) -> tuple[str, ...]:
        """The folded words of the cell's key."""
        path, _, is_key = self.cells[cell]
        if not is_key:
            for step in reversed(path):
                if isinstance(step, str):
                    return _words_of_key(step)
        return ()

    def lead(self, span: AnySpan, count: int = _LEAD) -> list[str]:
        """The last folded words before the span, back to the end of a sentence; at the start of a cell, its key."""
        plain = self.plains[span.cell]
        after = first = plain.first_word_from(span.start)
        while first > 0 and after - first < count:
            if _STOP.search(plain.gap_before(first)):
                _, sentence_end = plain.sentence_at(plain.words[first - 1].start)
                if sentence_end <= span.start:
                    break
            first -= 1
        words = plain.folded[first:after]
        if first == 0:
            words = [*self.label(span.cell), *words]
        return words[-count:]

    def pronoun(self, cell: int, word: Word) -> str | None:
        """The field of `Pronouns` that has this word."""
        spelled = self.plains[cell].text[word.start : word.end]
        return self.language.pronouns.get(spelled.casefold())

    def names_of(self, person: str) -> list[Name]:
        return [name for name in self.names if name.person == person]

    def text_of(self, span: AnySpan) -> str:
        return self.plains[span.cell].text[span.start : span.end]

    def path_of(self, span: AnySpan) -> Path:
        return self.cells[span.cell].path

    def sentence_of(self, span: AnySpan) -> Bounds:
        return self.plains[span.cell].sentence_at(span.start)

    def folded(self, *spans: AnySpan) -> list[str]:
        """The folded words of the spans."""
        words = []
        for span in spans:
            words += self.plains[span.cell].folded_in(span.start, span.end)
        return words

    def word_before(self, span: AnySpan) -> Word | None:
        plain = self.plains[span.cell]
        first = plain.first_word_from(span.start)
        return plain.words[first - 1] if first else None

    def gap_before(self, span: AnySpan) -> str:
        plain = self.plains[span.cell]
        return plain.gap_before(plain.first_word_from(span.start))

    def find_names(self, subjects: Names) -> list[Name]:
        """Only the subjects'."""
        self.names = subjects.find(self.cells, self.plains, lambda: self.language)
        return self.names

    def find_all(self, subjects: Names) -> "Reading":
        self.find_names(subjects)
        table = table_of(self.record)
        people: list[Name] = []
        question: Sequence[str] = ()  # the one that the last prose ended with
        for cell, plain in enumerate(self.plains):
            if self.is_structure(cell):
                continue
            path, _, is_key = self.cells[cell]
            label = self.label(cell)
            if key := key_value(label, plain.text, table if len(path) == 1 else ""):
                self.values.append(key._replace(cell=cell, end=len(plain.text)))
            is_an_answer = question and self.speaker(cell) != TOOL
            self.values += recognized(plain, question if is_an_answer else label, cell)
            people += people_in(plain, cell, label, self.language)
            if is_prose(plain) and not is_key:
                question = _closing_question(plain)
        self._add_people(people)
        return self

    def add(self, spans: Iterable[Span]) -> None:
        """Adds what a recognizer found in the cells, by their index.

        It gives way to what is already known, except to a part of it that would link no record.
        """
        people = []
        values = []
        for cell, start, end, kind, _ in spans:
            text = self.plains[cell].text[start:end]
            if not fold(text):
                continue
            if kind == PERSON:
                people.append(Name(cell, start, end, fold(text), is_guess=True))
            else:
                value = recognizers_value(text, kind, self.language)
                values.append(value._replace(cell=cell, start=start, end=end))
        self._add_people(people)
        sure_names = [name for name in self.names if not name.is_guess]
        values = list(apart_from(values, sure_names))
        replaceable = set(_replaceable(self.values, values))
        firm = [known for known in self.values if known not in replaceable]
        new_values = list(apart_from(values, firm))
        self.values = sorted([*apart_from(self.values, new_values), *new_values], key=place_of)

    def _add_people(self, people: Sequence[Name]) -> None:
        """A name that only resembles a subject's is somebody else's too."""
        taken = [name for name in self.names if name.form not in WEAK_FORMS]
        new_names = apart_from(apart_from(people, taken), self.values)
        self.names = sorted([*self.names, *new_names], key=place_of)


def _replaceable(known: Sequence[Value], new: Sequence[Value]) -> Iterator[Value]:
    """The known values that link nothing, and lie within a new one that does, as "4821" does in "owl~4821~lake"."""
    parts = sorted((part for part in known if not part.links and part.field not in DATES), key=start_of)
    for value in new:
        if not value.links or value.field == RARE_WORDS:
            continue
        first = bisect_left(parts, (value.cell, value.start), key=start_of)
        after = bisect_left(parts, (value.cell, value.end), key=start_of)
        for part in parts[first:after]:
            is_a_placeholder = value.key.isdigit() and fold(part.text) == value.key  # such as 0000001
            if part.end <= value.end and not is_a_placeholder:
                yield part


def is_prose(plain: Plain) -> bool:
    return len(plain.words) >= _FEWEST_WORDS_OF_PROSE


def _closing_question(plain: Plain) -> list[str]:
    start, _ = plain.sentences[-1]
    return plain.folded[-_QUESTION_WORDS:] if "?" in plain.text[start:] else []


def _turns_in(text: str) -> list[_Turn]:
    """The turns, if the text is a chat with lines such as "Agent: " and "Caller: "."""
    if "\n" not in text:
        return []
    turns = []
    for line in _TURN_BEGINS.finditer(text):
        speaker = _IN_A_TRANSCRIPT.get(line[1].lower(), "")
        turns.append(_Turn(line.start(), speaker))
    speakers = {turn.speaker for turn in turns}
    return turns if USER in speakers and ASSISTANT in speakers else []


@lru_cache(maxsize=4096)
def _words_of_key(key: str) -> tuple[str, ...]:
    return words_of(key[:_LONGEST_KEY])


def _words_without_names(plain: Plain) -> Iterator[str]:
    """The words that can show the language. "Bo" is a Polish word, but not in "Bo Roy" or in an email."""
    count = len(plain.words)
    if count <= 1 or (" " not in plain.text and plain.text.isascii()):
        return
    for word in range(count):
        spelled = plain.spelled(word)
        if spelled.istitle():
            opens_a_clause = word + 1 < count and plain.spelled(word + 1).islower()
            follows_a_capital = word > 0 and plain.spelled(word - 1).istitle() and plain.gap_before(word) == " "
            if follows_a_capital or not opens_a_clause:
                continue
        yield spelled
