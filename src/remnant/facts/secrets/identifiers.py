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
_HEAD = 8
_WIDEST_SEPARATOR = 3


def identifiers(text: str) -> Iterator[tuple[Span, str]]:
    """Each email address, date, street address, code and long number, with its kind."""
    return (((start, end), kind) for start, end, kind, score in formats_in(text) if score >= LIKELY)


@lru_cache(maxsize=65536)
def is_date(text: str) -> bool:
    return any((date.start, date.end) == (0, len(text)) for date in dates_in(text))


@lru_cache(maxsize=65536)
def canonical(text: str) -> str:
    """Letters and digits in lower case, so that `900-51-4344` is `900514344`, and `May 3, 1984` is `1984-05-03`."""
    text = _DATE.sub(lambda date: f"{date['year']}{MONTHS.index(date['month']) + 1:02}{int(date['day']):02}", text)
    return _NOT_A_LETTER_OR_DIGIT.sub("", unicodedata.normalize("NFKC", in_ascii_digits(text)).casefold())


def in_ascii_digits(text: str) -> str:
    return _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def in_the_digits_of(example: str, text: str) -> str:
    """`text` with its digits in the script that `example` writes them in."""
    if not (digit := _FOREIGN_DIGIT.search(example)):
        return text
    zero = ord(digit[0]) - int(digit[0])
    return text.translate({ord("0") + value: zero + value for value in range(10)})


def digit_runs(text: str) -> list[str]:
    """Every three digits in a row. Numbers that share one, as a phone and a fax do, hint at each other."""
    return regex.findall(r"\d{3}", canonical(text), overlapped=True)


def holders(values: Iterable[str], texts: Iterable[str]) -> dict[str, list[int]]:
    """For each value that some text contains, the indices of those texts. Each text is read once for each length of
    value up to `_HEAD`, and not once for each value."""
    by_head: dict[str, set[str]] = defaultdict(set)
    for value in filter(None, values):
        by_head[value[:_HEAD]].add(value)
    sizes, found = set(map(len, by_head)), defaultdict(list)
    for number, text in enumerate(texts):
        heads = by_head.keys() & {text[at : at + size] for size in sizes for at in range(len(text))}
        for value in (value for head in heads for value in by_head[head] if value in text):
            found[value].append(number)
    return dict(found)


def _spellings(wanted: str, text: str) -> Iterator[Span]:
    letters = [(letter, one.span()) for one in _CHARACTER.finditer(text) for letter in canonical(one[0])]
    plain, at = "".join(letter for letter, _ in letters), -1
    while (at := plain.find(wanted, at + 1)) >= 0:
        spans = [span for _, span in letters[at : at + len(wanted)]]
        start, end = spans[0][0], spans[-1][1]
        is_close = all(after[0] - before[1] <= _WIDEST_SEPARATOR for before, after in pairwise(spans))
        if is_close and not (_INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, end)):
            yield start, end


def places(value: str, text: str) -> list[Span]:
    """The spans where `text` holds `value` as whole words, in any letter case and with any separators."""
    wanted = canonical(value)
    if not wanted or wanted not in canonical(text):
        return []
    dates = [date.span() for date in _DATE.finditer(text) if canonical(date[0]) == wanted]
    found = _spellings(wanted, text)
    return dates or [(start - (text[start - 1 : start] == "(" and ")" in text[start:end]), end) for start, end in found]
