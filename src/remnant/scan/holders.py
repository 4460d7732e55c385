"""Which records hold a value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from remnant.scan.cues import ADDRESS, EMAIL
from remnant.scan.finder import Finder
from remnant.scan.reading import Reading
from remnant.scan.spans import apart_from
from remnant.scan.text import fold
from remnant.scan.values import Value

_SHORTEST_IN_TEXT = 4  # a shorter identifier is looked for only in columns such as customer_id


class Held(NamedTuple):
    """A value where it stands in a record."""

    reading: Reading
    value: Value


class Holders:
    """Remembers where each value that was asked for stands in the records that have been read."""

    def __init__(self) -> None:
        self._readings: list[Reading] = []
        self._values: dict[tuple[str, ...], Value] = {}
        self._held: dict[tuple[str, ...], list[Held]] = defaultdict(list)

    def __contains__(self, value: Value) -> bool:
        return value.keys in self._values

    def __getitem__(self, value: Value) -> list[Held]:
        """An address's key is only its street, so one in another flat or town is left out here."""
        places = self._held[value.keys]
        if value.field != ADDRESS:
            return places
        return [held for held in places if value.is_same(held.value)]

    def add(self, readings: Sequence[Reading], values: Iterable[Value]) -> None:
        """Looks for the earlier values in the new records, and for the new values in all records."""
        self._search(readings, self._values.values())
        new = {value.keys: value for value in values if value not in self}
        self._readings += readings
        self._values |= new
        self._search(self._readings, new.values())

    def _search(self, readings: Sequence[Reading], values: Iterable[Value]) -> None:
        wanted = Wanted(values)
        for reading in readings:
            for value, span in wanted.in_record(reading):
                self._held[value.keys].append(Held(reading, span))


class Wanted:
    """Values to look for."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._by_key: dict[str, list[Value]] = defaultdict(list)
        spellings = []
        for value in values:
            for key in value.keys:
                self._by_key[key].append(value)
            if _may_stand_in_any_text(value):
                spellings += [(needle, value) for needle in value.needles() if len(needle) >= _SHORTEST_IN_TEXT]
        self._finder = Finder(spellings)

    def in_record(self, reading: Reading) -> Iterator[tuple[Value, Value]]:
        """(the wanted value, the same as it stands in the record). It may stand where no format shows it."""
        taken = []
        for span in reading.values:
            for value in self._equal_to(span):
                taken.append(span)
                yield value, span
        # joann@example.org does not hold ann@example.org.
        taken += [span for span in reading.values if span.field == EMAIL]
        for cell, plain in enumerate(reading.plains):
            if not self._finder.may_be_in(plain.letters):
                continue
            for first, after, value in self._finder.whole_words(plain):
                start, end = plain.bounds(first, after)
                span = value._replace(text=plain.text[start:end], cell=cell, start=start, end=end, is_key=False)
                if any(apart_from([span], taken)):
                    yield value, span

    def _equal_to(self, span: Value) -> list[Value]:
        keys = (*span.keys, fold(span.text)) if span.is_key else span.keys
        values: list[Value] = []
        for key in keys:
            values += self._by_key.get(key, ())
        return list(dict.fromkeys(values))


def _may_stand_in_any_text(value: Value) -> bool:
    """An id that is a code may. One that is a bare number has a key for each name of its column, and may not."""
    if value.is_key:
        return len(value.keys) == 1
    return not value.has_a_street
