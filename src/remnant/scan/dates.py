"""Dates in any language. dateparser knows the months' names, and is imported when one of them is not English."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import regex

_DAY = r"(?P<day>\d\d?)(?:\.|st|nd|rd|th|er|º)?"
_MONTH = r"(?P<name>\p{L}[\p{L}\p{M}]{2,14})\.?"
_YEAR = r"(?P<year>(?:1[89]|20)\d\d)"
_ANY_YEAR = r"(?P<year>\d{4})"
_DATE = regex.compile(
    r"(?<![A-Za-z\d]|\d[-./])(?:"
    rf"{_YEAR}(?P<mark>[-./])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)"
    rf"|(?P<day>\d\d?)(?P<mark>[-./]) ?(?P<month>\d\d?)(?P=mark) ?{_YEAR}"
    r"|(?P<day>\d\d?)/(?P<month>\d\d?)/(?P<year>\d\d)"
    rf"|{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]"
    rf"|{_DAY}[\s-](?:(?:of|de)\s)?{_MONTH},?[\s-](?:del?\s)?{_ANY_YEAR}"
    rf"|{_MONTH}\s{_DAY},?\s{_ANY_YEAR}"
    rf"|{_YEAR}\.\s{_MONTH}\s(?P<day>\d\d?)"
    r")(?![A-SU-Za-z\d]|[-./]\d)",
    regex.IGNORECASE,
)
_ENGLISH = "january february march april may june july august september october november december".split()  # noqa: SIM905
_LAST_DAY = 31
_CENTURY = 100  # it is left out, as many dates give only two digits of the year
_ANY_DAY = 15  # of a made-up date, by which dateparser is asked for a month
_MOST_LANGUAGES = 50  # dateparser lists them by the number of their speakers


class Date(NamedTuple):
    start: int
    end: int
    numbers: tuple[int, ...]  # sorted, as the order of day and month is often open


def dates_in(text: str) -> Iterator[Date]:
    offset = 0
    while match := _DATE.search(text, offset):
        day = int(match["day"])
        month = int(match["month"]) if match["month"] else _month(match["name"].casefold())
        if month and _are_day_and_month(day, month):
            year = int(match["year"]) % _CENTURY
            yield Date(*match.span(), tuple(sorted((day, month, year))))
            offset = match.end()
        else:
            offset = match.start() + 1


def _are_day_and_month(*numbers: int) -> bool:
    """In either order."""
    return 0 < min(numbers) <= len(_ENGLISH) and max(numbers) <= _LAST_DAY


@cache
def _parser() -> Any:
    from dateparser.data.languages_info import language_order
    from dateparser.date import DateDataParser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    return DateDataParser(languages=language_order[:_MOST_LANGUAGES], settings=settings)


@lru_cache(maxsize=4096)
def _month(word: str) -> int | None:
    for number, name in enumerate(_ENGLISH, 1):
        if name.startswith(word):
            return number
    date = _parser().get_date_data(f"{_ANY_DAY} {word} 2001").date_obj
    return date.month if date and date.day == _ANY_DAY else None
