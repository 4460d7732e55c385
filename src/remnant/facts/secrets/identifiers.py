"""Finding identifiers in text by their format, and finding a value however it is spelled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import regex

from remnant.scan.dates import dates_in
from remnant.scan.formats import LIKELY, formats_in
from remnant.scan.text import UNSPACED_SCRIPTS

Span = tuple[int, int]

MONTHS = tuple(
    regex.findall(r"\w+", "January February March April May June July August September October November December")
)
_MONTH = "|".join(MONTHS)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WRITTEN_DATE = rf"(?:(?P<month>{_MONTH}) {_DAY}|{_DAY} (?:of )?(?P<month>{_MONTH})),? (?P<year>\d{{4}})"
_DATE = regex.compile(_WRITTEN_DATE)
_CHARACTER = regex.compile(r"\X")
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
_NOT_A_LETTER_OR_DIGIT = regex.compile(r"[^\p{L}\p{M}\p{N}]")
_INSIDE_A_WORD = regex.compile(r"(?<={0})(?={0})".format(rf"[[\p{{L}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]"), regex.V1)
_THREE_DIGITS = regex.compile(r"\d{3}")
_INDEXED_CHARACTERS = 8  # of each value, in `holders`
_WIDEST_SEPARATOR = 3


@lru_cache(maxsize=65536)
def identifiers(text: str) -> tuple[tuple[Span, str], ...]:
    """Each email address, date, street address, code and long number, with its kind."""
    return tuple(((start, end), kind) for start, end, kind, score in formats_in(text) if score >= LIKELY)


def overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


@lru_cache(maxsize=65536)
def is_date(text: str) -> bool:
    return any((date.start, date.end) == (0, len(text)) for date in dates_in(text))


@lru_cache(maxsize=65536)
def canonical(text: str) -> str:
    """Letters and digits in lower case, so that `900-51-4344` is `900514344`, and `May 3, 1984` is `1984-05-03`."""
    text = in_ascii_digits(_DATE.sub(_date_in_digits, text))
    return _NOT_A_LETTER_OR_DIGIT.sub("", unicodedata.normalize("NFKC", text).casefold())


def _date_in_digits(date: regex.Match[str]) -> str:
    month = MONTHS.index(date["month"]) + 1
    return f"{date['year']}{month:02}{int(date['day']):02}"


def in_ascii_digits(text: str) -> str:
    return _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def in_the_digits_of(example: str, text: str) -> str:
    """`text` with its digits in the script that `example` writes them in."""
    digit = _FOREIGN_DIGIT.search(example)
    if not digit:
        return text
    zero = ord(digit[0]) - int(digit[0])
    return text.translate({ord("0") + value: zero + value for value in range(10)})


def digit_runs(text: str) -> list[str]:
    """Every three digits in a row. Numbers that share one, as a phone and a fax do, hint at each other."""
    return _THREE_DIGITS.findall(canonical(text), overlapped=True)


def holders(values: Iterable[str], texts: Iterable[str]) -> dict[str, list[int]]:
    """For each value that some text contains, the indices of those texts.

    The values are indexed by their first few characters, so that a text is not searched once for each of them.
    """
    by_beginning: dict[str, set[str]] = defaultdict(set)
    for value in filter(None, values):
        by_beginning[value[:_INDEXED_CHARACTERS]].add(value)
    lengths = set(map(len, by_beginning))
    indices = defaultdict(list)
    for index, text in enumerate(texts):
        for length in lengths:
            pieces = {text[start : start + length] for start in range(len(text) - length + 1)}
            for beginning in by_beginning.keys() & pieces:
                for value in by_beginning[beginning]:
                    if value in text:
                        indices[value].append(index)
    return dict(indices)


def places(value: str, text: str) -> list[Span]:
    """The spans where `text` holds `value` as whole words, in any letter case and with any separators."""
    wanted = canonical(value)
    if not wanted or wanted not in canonical(text):
        return []
    return list(_spans(wanted, text))


@lru_cache(maxsize=65536)
def _spans(wanted: str, text: str) -> tuple[Span, ...]:
    dates = [date.span() for date in _DATE.finditer(text) if canonical(date[0]) == wanted]
    return tuple(dates or _spellings(wanted, text))


def _spellings(wanted: str, text: str) -> Iterator[Span]:
    letters = ""
    sources: list[Span] = []  # for each of those letters, the character of `text` that it comes from
    for character in _CHARACTER.finditer(text):
        for letter in canonical(character[0]):
            letters += letter
            sources.append(character.span())
    index = letters.find(wanted)
    while index >= 0:
        spans = sources[index : index + len(wanted)]
        start = spans[0][0]
        end = spans[-1][1]
        is_close = all(after[0] - before[1] <= _WIDEST_SEPARATOR for before, after in pairwise(spans))
        if is_close and not _INSIDE_A_WORD.match(text, start) and not _INSIDE_A_WORD.match(text, end):
            if text[start - 1 : start] == "(" and ")" in text[start:end]:  # as in "(212) 555-0100"
                start -= 1
            yield start, end
        index = letters.find(wanted, index + 1)
