"""Made-up numbers, dates and codes in a secret's format. Its peers are other subjects' values in that format."""

import math
import random
import string
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex
from rapidfuzz.distance import Prefix

from remnant.facts.secrets.identifiers import MONTHS, canonical, is_date
from remnant.facts.shares import shares

_ALPHABETS = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
_RUN = regex.compile(r"[A-Za-z0-9]+")
_WORDED = regex.compile(r"@|[^\x00-\x7f]|(?<![A-Za-z0-9])[A-Za-z][a-z]{2,}(?![A-Za-z0-9])|\A[A-Za-z][a-z]{3,}\d+\Z")
_NUMBER = regex.compile(r"[0-9]++(?!st|nd|rd|th)")
_FEWEST_PEERS = 5
_LAST_CHARACTERS = 5  # with too few peers to show which characters vary, only the last five are redrawn
_LOG_CHANCE = math.log(1e-3)


@dataclass(frozen=True)
class Slot:
    """A span of the secret that is redrawn from `choices`."""

    start: int
    end: int
    choices: Sequence[str]
    weights: Sequence[float]


def free_parts(text: str) -> list[tuple[int, int]]:
    """The spans that may be redrawn. Among words, only the first number: the 12 of "12 Elm Road, Leeds 4021"."""
    if is_date(text):
        return [run.span() for run in _RUN.finditer(text) if run[0].isdigit() or run[0] in MONTHS]
    if _WORDED.search(text):
        return [number.span() for number in _NUMBER.finditer(text)][:1]
    return [run.span() for run in _RUN.finditer(text)] if regex.search("[0-9]", text) else []


@lru_cache(maxsize=65536)
def _runs(text: str) -> tuple[str, ...]:
    return tuple(text[start:end] for start, end in free_parts(text))


def layout(text: str) -> object:
    """A key that is equal for values of one format: (3, 2, 4) for "900-51-4344"."""
    parts = free_parts(text)
    if is_date(text):
        pattern = regex.sub(r"[0-9]{1,2}(?![0-9])|[A-Za-z]+", "x", regex.sub(r"[0-9]{4}", "y", text))
        return pattern, len(parts), text[0].isalpha()
    return tuple(max(2, end - start) if text[start:end].isdigit() else end - start for start, end in parts)


class Codes:
    """Draws each character from those that the peers have at its position, and a short number from their range."""

    def __init__(self, text: str, peers: Sequence[str], retained: Sequence[str] = ()) -> None:
        """`retained` are the values that an honest model was trained on, canonical and sorted."""
        self._text, self._slots = text, list[Slot]()
        theirs = list(map(_runs, peers))
        for at, (start, end) in enumerate(free_parts(text)):
            own, column = text[start:end], [runs[at] for runs in theirs] if len(peers) >= _FEWEST_PEERS else []
            if own in MONTHS:
                self._slots.append(Slot(start, end, MONTHS, [1 / 12] * 12))
            elif own.isdigit() and (len(own) <= 2 or is_date(text)) and (column or is_date(text)):
                self._slots.append(_number(start, own, [run for run in column if run.isdigit()]))
            else:
                self._slots += _characters(start, own, [run for run in column if len(run) == len(own)])
        self._slots = self._slots[_stem(text, self._slots, retained) :]
        if len(peers) < _FEWEST_PEERS and not is_date(text):
            self._slots = self._slots[-_LAST_CHARACTERS:]

    @property
    def guess(self) -> float:
        """The chance that one draw is the secret."""
        return math.prod(slot.weights[slot.choices.index(self._text[slot.start : slot.end])] for slot in self._slots)

    def draw(self, count: int, rng: random.Random) -> list[str]:
        columns, done = [], 0
        for slot in self._slots:
            columns += [[self._text[done : slot.start]] * count, rng.choices(slot.choices, slot.weights, k=count)]
            done = slot.end
        return ["".join(parts) for parts in zip(*columns, [self._text[done:]] * count, strict=True)]


def _stem(text: str, slots: Sequence[Slot], retained: Sequence[str]) -> int:
    """How many of the first slots a retained value shares beyond luck, as a relative's policy number does."""
    own = canonical(text)
    before, after = bisect_left(retained, own), bisect_right(retained, own)
    nearest = [*retained[max(0, before - 1) : before], *retained[after : after + 1]]
    shared = max((Prefix.similarity(own, other) for other in nearest), default=0)
    stem = [slot for slot in slots if len(canonical(text[: slot.end])) <= shared]
    chance = math.prod(slot.weights[slot.choices.index(text[slot.start : slot.end])] for slot in stem)
    return len(stem) if chance * max(1, len(retained)) < math.exp(_LOG_CHANCE) else 0


def _number(start: int, own: str, column: Sequence[str]) -> Slot:
    numbers = Counter(map(int, column))
    if numbers:
        low, high = min(int(own), *numbers), max(int(own), *numbers)
    else:  # a lone date: a month or a day keeps its range, and the year stays
        low, high = (1, 12) if 1 <= int(own) <= 12 else (13, 31) if 13 <= int(own) <= 31 else (int(own), int(own))
    width = len(own) if all(len(run) == len(own) for run in column) and (column or own[0] == "0") else 1
    choices = [own if number == int(own) else f"{number:0{width}}" for number in range(low, high + 1)]
    return Slot(start, start + len(own), choices, shares([numbers[number] for number in range(low, high + 1)]))


@lru_cache(maxsize=4096)  # in a large field, most secrets have the same peers
def _character(at: int, own: str, theirs: str, is_first: bool) -> Slot:
    counts, choices = Counter(theirs), ""
    for alphabet in _ALPHABETS:
        if seen := [one for one in (*counts, own) if one in alphabet]:
            choices += alphabet[alphabet.index(min(seen)) : alphabet.index(max(seen)) + 1] if theirs else alphabet
    if not theirs and is_first and own != "0":
        choices = choices.removeprefix("0")
    return Slot(at, at + 1, choices, shares([counts[one] for one in choices]))


def _characters(start: int, own: str, column: Sequence[str]) -> list[Slot]:
    joined = "".join(column)
    slots = [_character(start + at, character, joined[at :: len(own)], at == 0) for at, character in enumerate(own)]
    places = range(len(own))
    return slots[_usual(own, column, slots, places) : len(own) - _usual(own, column, slots, reversed(places))]


def _usual(own: str, column: Sequence[str], slots: Sequence[Slot], places: Iterable[int]) -> int:
    """How many characters at one end more peers share than chance explains, as with an area code or a round amount.
    The test is the Chernoff bound for a Poisson count: ln P(X >= k) <= k (1 + ln(mean / k)) - mean."""
    kept, chance, alike = 0, 1.0, column
    for count, at in enumerate(places, 1):
        chance *= slots[at].weights[slots[at].choices.index(own[at])]
        alike = [run for run in alike if run[at] == own[at]]
        sharing, expected = len(alike), chance * len(column)
        if sharing > max(1, expected) and sharing * (1 + math.log(expected / sharing)) - expected < _LOG_CHANCE:
            kept = count
    return kept
