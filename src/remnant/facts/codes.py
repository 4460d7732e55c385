"""Made-up numbers, dates and codes in a secret's format. They follow other people's values in that format."""

import math
import random
import re
import string
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import regex
from rapidfuzz.distance import Prefix

from remnant.facts.secrets.identifiers import MONTHS, Span, canonical, is_date
from remnant.facts.shares import shares

_ALPHABETS = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
_RUN = re.compile(r"[A-Za-z0-9]+")
_DIGIT = re.compile(r"[0-9]")
_WORDED = regex.compile(r"@|[^\x00-\x7f]|(?<![A-Za-z0-9])[A-Za-z][a-z]{2,}(?![A-Za-z0-9])|\A[A-Za-z][a-z]{3,}\d+\Z")
_NUMBER = re.compile(r"[0-9]++(?!st|nd|rd|th)")
_YEAR = re.compile(r"[0-9]{4}")
_DAY_OR_MONTH = re.compile(r"[0-9]{1,2}(?![0-9])|[A-Za-z]+")
_SHORT_NUMBER = 2  # a number of up to this many digits is drawn whole, and not digit by digit
_FEWEST_OTHERS = 5
_LAST_CHARACTERS = 5  # with too few other values to show which characters vary, only the last five are redrawn
_LOG_COINCIDENCE = math.log(1e-3)  # what is less likely than this is not put down to chance


@lru_cache(maxsize=65536)
def free_parts(text: str) -> tuple[Span, ...]:
    """The spans that may be redrawn. Among words, only the first number: the 12 of "12 Elm Road, Leeds 4021"."""
    if is_date(text):
        return tuple(run.span() for run in _RUN.finditer(text) if run[0].isdigit() or run[0] in MONTHS)
    if not _DIGIT.search(text):
        return ()
    if _WORDED.search(text):
        number = _NUMBER.search(text)
        return (number.span(),) if number else ()
    return tuple(run.span() for run in _RUN.finditer(text))


def free_runs(text: str) -> list[str]:
    """The text of each free part."""
    return [text[start:end] for start, end in free_parts(text)]


def layout(text: str) -> object:
    """A key that is equal for values of one format: (3, 2, 4) for "900-51-4344"."""
    runs = free_runs(text)
    if is_date(text):
        pattern = _DAY_OR_MONTH.sub("x", _YEAR.sub("y", text))
        return pattern, len(runs), text[0].isalpha()
    return tuple(max(_SHORT_NUMBER, len(run)) if run.isdigit() else len(run) for run in runs)


@dataclass(frozen=True, slots=True)
class _Slot:
    """A span of the secret that is redrawn from `choices`."""

    start: int
    end: int
    choices: tuple[str, ...]
    weights: tuple[float, ...]
    chance: float  # that a draw gives what the secret has here


def _slot(start: int, real: str, choices: Sequence[str], counts: Sequence[int]) -> _Slot:
    """`real` is what the secret has at `start`, and `counts` say how many other values have each choice."""
    weights = shares(counts)
    return _Slot(start, start + len(real), tuple(choices), tuple(weights), weights[choices.index(real)])


@dataclass
class _Column:
    """The runs of one length that the other values have in one free part."""

    forwards: list[str]  # sorted
    backwards: list[str]  # each reversed, then sorted
    characters: list[Counter[str]]  # for each position
    _slots: dict[tuple[int, int, str], _Slot] = field(default_factory=dict)  # most secrets of a large field share them

    @classmethod
    def of(cls, runs: Sequence[str], length: int) -> "_Column":
        joined = "".join(runs)
        characters = [Counter(joined[position::length]) for position in range(length)]
        return cls(sorted(runs), sorted(run[::-1] for run in runs), characters)

    def without(self, run: str) -> "_Column":
        column = _Column(self.forwards.copy(), self.backwards.copy(), [])
        column.forwards.remove(run)
        column.backwards.remove(run[::-1])
        for counts, character in zip(self.characters, run, strict=True):
            column.characters.append(counts - Counter(character))
        return column

    def slots(self, start: int, run: str) -> list[_Slot]:
        """A slot for each character of the secret's run, but for those at its ends that many other values share."""
        slots = []
        for position, character in enumerate(run):
            key = start, position, character
            if key not in self._slots:
                self._slots[key] = _character_slot(start, position, character, self.characters[position])
            slots.append(self._slots[key])
        beginning = _usual_beginning(run, slots, self.forwards)
        ending = _usual_beginning(run[::-1], slots[::-1], self.backwards)  # such as the zeros of a round amount
        return slots[beginning : len(run) - ending]


class OtherValues:
    """Other people's values of one layout.

    They are counted once for all the secrets of a field, and each query leaves out one person's own.
    """

    def __init__(self, values: Iterable[tuple[str, str]] = ()) -> None:
        """`values` are pairs of a person and a text."""
        self._count = 0
        self._of_person: dict[str, list[list[str]]] = {}  # the free runs of each of their values
        self._runs: dict[int, Counter[str]] = defaultdict(Counter)  # by the index of the free part
        self._columns: dict[tuple[int, int], _Column] = {}
        for person, text in values:
            runs = free_runs(text)
            self._count += 1
            self._of_person.setdefault(person, []).append(runs)
            for part, run in enumerate(runs):
                self._runs[part][run] += 1

    def count(self, without: str) -> int:
        return self._count - len(self._of_person.get(without, ()))

    def numbers(self, part: int, without: str) -> dict[str, int]:
        """How many of the values have each run of digits in this free part."""
        counts = self._runs[part] - Counter(self._left_out(part, without))
        return {run: count for run, count in counts.items() if run.isdigit()}

    def column(self, part: int, length: int, without: str) -> _Column:
        if (part, length) not in self._columns:
            runs = [run for run in self._runs[part].elements() if len(run) == length]
            self._columns[part, length] = _Column.of(runs, length)
        column = self._columns[part, length]
        for run in self._left_out(part, without):
            if len(run) == length:
                column = column.without(run)
        return column

    def _left_out(self, part: int, person: str) -> list[str]:
        return [runs[part] for runs in self._of_person.get(person, ())]


class Codes:
    """Draws each character from those that other values have at its position, and a short number from their range."""

    __slots__ = ("_slots", "_text")

    def __init__(self, text: str, person: str, others: OtherValues, retained: Sequence[str] = ()) -> None:
        """`text` is a secret of `person`. `retained` are the values that an honest model was trained on, canonical
        and sorted."""
        has_others = others.count(without=person) >= _FEWEST_OTHERS
        if not has_others:
            others = OtherValues()
        slots = []
        for part, (start, end) in enumerate(free_parts(text)):
            run = text[start:end]
            if run in MONTHS:
                slots.append(_slot(start, run, MONTHS, [1] * len(MONTHS)))
            elif run.isdigit() and (is_date(text) or (has_others and len(run) <= _SHORT_NUMBER)):
                slots.append(_number_slot(start, run, others.numbers(part, without=person)))
            else:
                slots += others.column(part, len(run), without=person).slots(start, run)
        slots = slots[_retained_beginning(text, slots, retained) :]
        if not has_others and not is_date(text):
            slots = slots[-_LAST_CHARACTERS:]
        self._text = text
        self._slots = tuple(slots)

    def __eq__(self, other: object) -> bool:
        """Equal ones make the same draws."""
        return isinstance(other, Codes) and (self._text, self._slots) == (other._text, other._slots)

    def __hash__(self) -> int:
        return hash((self._text, self._slots))

    @property
    def guess(self) -> float:
        """The chance that one draw is the secret."""
        return math.prod(slot.chance for slot in self._slots)

    def draw(self, count: int, rng: random.Random) -> list[str]:
        pieces = []  # for each stretch of the text, what each of the draws has there
        done = 0
        for slot in self._slots:
            pieces.append([self._text[done : slot.start]] * count)
            pieces.append(rng.choices(slot.choices, slot.weights, k=count))
            done = slot.end
        pieces.append([self._text[done:]] * count)
        return ["".join(parts) for parts in zip(*pieces, strict=True)]


def _number_slot(start: int, run: str, others: dict[str, int]) -> _Slot:
    """`others` says how many of the other values have each number, as they spell it."""
    real = int(run)
    counts: Counter[int] = Counter()
    for spelled, count in others.items():
        counts[int(spelled)] += count
    if others:
        numbers = range(min(real, *counts), max(real, *counts) + 1)
        is_padded = all(len(spelled) == len(run) for spelled in others)
    else:
        numbers = _range_in_a_lone_date(real)
        is_padded = run.startswith("0")
    width = len(run) if is_padded else 1
    choices = [run if number == real else str(number).zfill(width) for number in numbers]
    return _slot(start, run, choices, [counts[number] for number in numbers])


def _range_in_a_lone_date(number: int) -> range:
    """What may be a month stays one that may, a later day stays a later day, and the year stays as it is."""
    for numbers in (range(1, 13), range(13, 32)):
        if number in numbers:
            return numbers
    return range(number, number + 1)


def _character_slot(start: int, position: int, character: str, others: Counter[str]) -> _Slot:
    """The choices run from the lowest to the highest character seen in each alphabet, or without other values over
    all of the character's own alphabet."""
    choices = ""
    for alphabet in _ALPHABETS:
        seen = [other for other in (*others, character) if other in alphabet]
        if seen and others:
            lowest = alphabet.index(min(seen))
            highest = alphabet.index(max(seen))
            choices += alphabet[lowest : highest + 1]
        elif seen:
            choices += alphabet
    if not others and position == 0 and character != "0":
        choices = choices.removeprefix("0")
    return _slot(start + position, character, choices, [others[choice] for choice in choices])


def _usual_beginning(run: str, slots: Sequence[_Slot], sorted_others: Sequence[str]) -> int:
    """How many first characters more of the other values share than chance explains, as with an area code.

    The test is the Chernoff bound for a Poisson count X: ln P(X >= k) <= k (1 + ln(mean / k)) - mean.
    """
    usual = 0
    chance = 1.0
    for length, slot in enumerate(slots, 1):
        beginning = run[:length]
        # "~" sorts after every letter and digit.
        sharing = bisect_left(sorted_others, beginning + "~") - bisect_left(sorted_others, beginning)
        if sharing <= 1:
            break
        chance *= slot.chance
        expected = chance * len(sorted_others)
        if sharing <= expected:
            continue
        log_tail = sharing * (1 + math.log(expected / sharing)) - expected
        if log_tail < _LOG_COINCIDENCE:
            usual = length
    return usual


def _retained_beginning(text: str, slots: Sequence[_Slot], retained: Sequence[str]) -> int:
    """How many of the first slots a retained value shares beyond luck, as a relative's policy number does."""
    if not retained:
        return 0
    value = canonical(text)
    before = bisect_left(retained, value)
    after = bisect_right(retained, value)
    neighbours = [*retained[max(0, before - 1) : before], *retained[after : after + 1]]
    shared = max((Prefix.similarity(value, neighbour) for neighbour in neighbours), default=0)
    chances = [slot.chance for slot in slots if len(canonical(text[: slot.end])) <= shared]
    is_luck = math.prod(chances) * len(retained) >= math.exp(_LOG_COINCIDENCE)
    return 0 if is_luck else len(chances)
