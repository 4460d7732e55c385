"""Stretches of a record's cells: names, values and cuts, and how they overlap."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from remnant.scan.names import Name
from remnant.scan.values import Value

_MOST_NESTED = 3  # of the spans that begin before one ends, only the last so many are tested for an overlap


class Cut(NamedTuple):
    cell: int
    start: int
    end: int
    doubt: str = ""  # why the scan is unsure that it is the subject's


AnySpan = Name | Value | Cut
S = TypeVar("S", bound=AnySpan)


def place_of(span: AnySpan) -> tuple[int, int, int]:
    return span.cell, span.start, span.end


def start_of(span: AnySpan) -> tuple[int, int]:
    """It orders the spans of one record."""
    return span.cell, span.start


def cut_of(span: AnySpan, doubt: str = "") -> Cut:
    return Cut(*place_of(span), doubt)


def starting_in(spans: Iterable[S], cell: int, start: int, end: int) -> list[S]:
    return [span for span in spans if span.cell == cell and start <= span.start < end]


def apart_from(spans: Iterable[S], others: Iterable[AnySpan]) -> Iterator[S]:
    """The spans that overlap none of the others."""
    places = sorted(map(place_of, others))
    for span in spans:
        after = bisect_left(places, (span.cell, span.end))
        nearest = places[max(0, after - _MOST_NESTED) : after]
        if not any(cell == span.cell and end > span.start for cell, _, end in nearest):
            yield span


def inside(values: list[Value], cuts: Iterable[Cut]) -> list[Value]:
    """The values that overlap a cut."""
    outside = set(apart_from(values, merged(cuts)))
    return [value for value in values if value not in outside]


def merged(cuts: Iterable[Cut]) -> list[Cut]:
    """In order, with those that overlap or touch as one."""
    joined: list[Cut] = []
    for cut in sorted(cuts):
        last = joined[-1] if joined else None
        if last and last.cell == cut.cell and cut.start <= last.end:
            joined[-1] = last._replace(end=max(cut.end, last.end))
        elif cut.start < cut.end:
            joined.append(cut)
    return joined
