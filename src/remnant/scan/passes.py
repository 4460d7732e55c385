"""What a worker does: search one part of a file, or read the records that a search found."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from remnant.errors import InputError
from remnant.records.cells import Cell, Unsearchable, cells_of, flat_text
from remnant.records.record import Part, Record, RecordFile
from remnant.scan.editing import has_token_ids
from remnant.scan.finder import Finder
from remnant.scan.name_forms import WEAK_FORMS, Form
from remnant.scan.names import Names
from remnant.scan.reading import Reading
from remnant.scan.text import Plain, fold, unescaped

FILE_NAME = -(10**6)
"""The number of the record of metadata that holds a file's own path."""
MOST_COPIES = 10
"""So many records are returned for a sentence. One that reaches this number is stock text."""
_MODULUS = 2**32
_SPREAD = 0x9E3779B1  # multiples of it, modulo _MODULUS, lie evenly and follow no pattern of the records


class Who(NamedTuple):
    names: tuple[str, ...] = ()
    longer: tuple[str, ...] = ()  # other people's names that hold one of these


class Query(NamedTuple):
    who: Who = Who()
    needles: tuple[tuple[str, str], ...] = ()  # (folded text, the key of its value)
    limits: Mapping[str, int] = {}  # the most records to return for a value's key, or for a surname alone
    sampled: float | None = None  # the share of the records to return as a sample. Only the first pass has one
    sentences: tuple[str, ...] = ()  # folded


@dataclass
class Hits:
    sure: list[Record] = field(default_factory=list)
    limited: list[tuple[Record, set[str]]] = field(default_factory=list)  # with the keys for which each was found
    counts: Counter[str] = field(default_factory=Counter)  # the records for each of those keys, returned or not
    sample: list[Record] = field(default_factory=list)
    copies: dict[str, list[Record]] = field(default_factory=dict)  # the first records with each sentence

    def add_copies(self, sentence: str, records: Sequence[Record]) -> None:
        copies = self.copies.setdefault(sentence, [])
        copies += records[: MOST_COPIES - len(copies)]

    def is_within_limits(self, keys: set[str], query: Query) -> bool:
        return any(self.counts[key] <= query.limits[key] for key in keys)

    def add(self, other: "Hits", query: Query) -> None:
        """Adds those of another part, and drops the records whose keys are all past their limits now."""
        self.sure += other.sure
        self.sample += other.sample
        self.counts.update(other.counts)
        for sentence, records in other.copies.items():
            self.add_copies(sentence, records)
        if other.limited:
            limited = self.limited + other.limited
            self.limited = [(record, keys) for record, keys in limited if self.is_within_limits(keys, query)]

    def records(self) -> list[Record]:
        limited = [record for record, _ in self.limited]
        return [*self.sure, *limited, *chain.from_iterable(self.copies.values())]


@lru_cache(maxsize=2)
def _names(who: Who) -> Names:
    return Names(*who)


@lru_cache(maxsize=1)
def _values(needles: tuple[tuple[str, str], ...]) -> Finder[str]:
    return Finder(needles)


@lru_cache(maxsize=1)
def _sentences(sentences: tuple[str, ...]) -> Finder[str]:
    return Finder((sentence, sentence) for sentence in sentences)


def search(file: RecordFile, part: Part, query: Query, known: Collection[int]) -> Hits:
    """`known` are the numbers of the records that need not be found again. The loop runs for every record."""
    names = _names(query.who) if query.who.names else None
    values = _values(query.needles) if query.needles else None
    sentences = _sentences(query.sentences) if query.sentences else None
    sampled_below = (query.sampled or 0) * _MODULUS
    hits = Hits()
    sheet = None
    is_filed = False
    for record in _records(file, part):
        text = flat_text(record.value) if query.sampled is None else _checked_text(record)
        if record.number * _SPREAD % _MODULUS < sampled_below and not record.is_metadata:
            hits.sample.append(record)
        if names and (record.sheet != sheet or record.is_metadata):
            sheet = None if record.is_metadata else record.sheet
            is_filed = bool(_filed_under(record, names))
        if record.number in known:
            continue

        folded = fold(unescaped(text))
        keys = set()
        is_sure = is_filed
        if names and names.may_be_in(folded):
            for name in Reading(record).find_names(names):
                keys.add(name.person)
                is_sure |= name.form not in WEAK_FORMS
        if values and values.may_be_in(folded):
            keys.update(_keys_in(Plain(text), values))
        if sentences and sentences.may_be_in(folded):
            for sentence in {sentence for _, _, sentence in sentences.anywhere(folded)}:
                hits.add_copies(sentence, [record])

        if is_sure or (keys and keys - query.limits.keys()):
            hits.sure.append(record)
        elif keys:
            hits.counts.update(keys)
            if hits.is_within_limits(keys, query):
                hits.limited.append((record, keys))
    return hits


def _records(file: RecordFile, part: Part) -> Iterator[Record]:
    """The first part begins with a record of the file's own path."""
    if not part.number:
        yield Record(file.name, FILE_NAME, 0, file.name.split("/"), "its name", is_metadata=True)
    yield from file.records(part)


def _keys_in(plain: Plain, values: Finder[str]) -> Iterator[str]:
    """A number may begin with a country code, but no spelling of it goes on with more digits."""
    for _, end, key in values.anywhere(plain.letters):
        if end in plain.word_at or not plain.letters[end].isdigit():
            yield key


def _checked_text(record: Record) -> str:
    """The record's text. It is an error if the record holds anything that a search of its text would miss."""
    record.parsed()
    try:
        text = flat_text(record.value)
    except Unsearchable:
        raise _unsearchable(record, "bytes that are no text, such as an image") from None
    if ";base64," in text:
        raise _unsearchable(record, "a file in base64")
    if "_ids" in text and not record.is_metadata:
        cells = cells_of(record.value)
        if has_token_ids(cells) and not any(map(_may_be_prose, cells)):
            raise _unsearchable(record, "token ids and no text")
    return text


def _may_be_prose(cell: Cell) -> bool:
    return " " in cell.text or not (cell.is_key or cell.text.isascii())


def _unsearchable(record: Record, what: str) -> InputError:
    return InputError(f"{record.origin} holds {what}, which cannot be searched. Give a copy with text in its place.")


def _filed_under(record: Record, names: Names) -> frozenset[str]:
    """The subjects after whom the record's file or sheet is named.

    Of the metadata, only the top rows of a sheet count, as they may be data too. A file needs the rest.
    """
    if record.is_metadata and not (record.sheet and record.row):
        return frozenset()
    return _subjects_in((*record.file.split("/"), record.sheet), names)


@lru_cache(maxsize=64)
def _subjects_in(texts: tuple[str, ...], names: Names) -> frozenset[str]:
    reading = Reading(Record("", 0, 0, list(texts)))
    return frozenset(name.person for name in reading.find_names(names) if name.form == Form.FULL)


def read(records: Sequence[Record], who: Who) -> list[Reading]:
    names = _names(who)
    return [Reading(record, filed_under=_filed_under(record, names)).find_all(names) for record in records]
