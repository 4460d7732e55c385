"""Whom to look for, from --subject, --identifier and --people."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from remnant.errors import InputError
from remnant.records.cells import flat_text
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.records.tables import MAX_ROWS, column_name
from remnant.scan.cues import BIRTH, words_of
from remnant.scan.keys import key_value
from remnant.scan.names import name_words
from remnant.scan.text import Plain, fold
from remnant.scan.values import PERSONAL, Value, given, recognized

_LONGEST = 200  # characters in a name or an identifier
_NAME_COLUMNS = ("name", "full_name", "subject", "customer", "customer_name", "patient", "patient_name", "person")
_NAME_PARTS = ("first_name", "given_name", "last_name", "surname", "family_name")
_SHORTEST_DETAIL = 3
_WIDER_THAN_A_TITLE = 2  # columns


@dataclass
class Subject:
    name: str
    identifiers: list[Value] = field(default_factory=list)  # from --identifier, so surely theirs
    listed: list[Value] = field(default_factory=list)  # from their row of --people, and maybe a household's
    is_named: bool = True  # false if only an identifier is known, and the name is made up
    is_remembered: bool = False  # they are from the register, so nobody is at hand to say which values are theirs
    namesakes_keys: set[str] = field(default_factory=set)  # of the values of a namesake who was known then

    @property
    def key(self) -> str:
        return fold(self.name)

    @property
    def words(self) -> list[str]:
        """Of the name, folded, with the surname last."""
        return [fold(word) for word in name_words(self.name)]

    @property
    def values(self) -> list[Value]:
        """All that are known before the search."""
        return self.identifiers + self.listed


@dataclass(frozen=True)
class Person:
    """A row of --people."""

    name: str
    origin: str
    cells: dict[str, str]  # by column, without the name

    def ids(self) -> Iterator[tuple[str, Value | None]]:
        """The cells of `id` and of columns such as customer_id, each with its value as a key if it is one."""
        for column, cell in self.cells.items():
            key = key_value(words_of(column), cell)
            if key or column == "id":
                yield cell, key

    def values(self) -> Iterator[Value]:
        for cell, key in self.ids():
            if key:
                yield key
            if not (cell.isdigit() or cell.isalpha()):
                yield given(cell)
        for column, cell in self.cells.items():
            for value in recognized(Plain(cell), words_of(column)):
                if value.field in PERSONAL or value.field == BIRTH:
                    yield value

    def details(self) -> Iterator[tuple[str, str]]:
        """(field, text) for every cell that could be a secret."""
        for column, cell in self.cells.items():
            if column != "id" and len(fold(cell)) >= _SHORTEST_DETAIL:
                yield column.replace("_", " "), cell

    def has(self, identifier: Value) -> bool:
        if fold(identifier.text) in map(fold, self.cells.values()):
            return True
        return any(map(identifier.is_same, self.values()))


People = dict[str, list[Person]]
"""The rows of --people, by folded name."""


def checked(texts: Sequence[str], option: str) -> list[str]:
    """The option's texts with single spaces, and each only once."""
    by_letters = {fold(text): " ".join(text.split()) for text in texts}
    for letters, text in by_letters.items():
        if not letters or len(text) > _LONGEST:
            raise InputError(f"{option} needs a letter or a digit, and at most {_LONGEST} characters. Mend it.")
    return list(by_letters.values())


def _rank_as_header(cells: Sequence[str]) -> int:
    """A header has a column for the name. A title may be "Customer" too, so a wider line counts for more."""
    columns = set(map(column_name, cells)) - {""}
    if columns.isdisjoint(_NAME_COLUMNS + _NAME_PARTS):
        return 0
    return min(len(columns), _WIDER_THAN_A_TITLE)


def read_people(path: str, encoding: str | None, notes: Notes, are_subjects: bool) -> People:
    people: People = defaultdict(list)
    columns: dict[str, None] = {}
    nameless = []
    corpus = Corpus([path], "--people", encoding, _rank_as_header, notes)
    for count, record in enumerate(corpus.records()):
        if count > MAX_ROWS:
            raise InputError(f"--people is past the limit of {MAX_ROWS:,} rows; use a part of it.")
        cells = _filled_cells(record)
        columns |= dict.fromkeys(cells)
        name = _pop_name(cells)
        if len(name) > _LONGEST:
            raise InputError(f"{record.origin}: the name has more than {_LONGEST} characters. Check the column.")
        if fold(name):
            people[fold(name)].append(Person(name, record.origin, cells))
        elif cells:
            nameless.append(record.origin)
    if not people:
        raise InputError(f"--people {path} has no name column. Its columns are {notes.listed(columns)}. Call one name.")
    if nameless and are_subjects:
        raise InputError(f"{nameless[0]} has no name. Add it, or take the row out and give its value as --identifier.")
    return dict(people)


def _filled_cells(record: Record) -> dict[str, str]:
    row = record.parsed()
    if not isinstance(row, dict):
        return {}
    cells = {}
    for column, cell in row.items():
        if cell not in (None, ""):
            text = " ".join(flat_text(cell).split())
            cells[column_name(column)] = text.removesuffix(" 00:00:00")  # a spreadsheet's date has a time
    return cells


def _pop_name(cells: dict[str, str]) -> str:
    """Takes the name out of a row's cells."""
    column = next((column for column in _NAME_COLUMNS if column in cells), None)
    whole = cells.pop(column) if column else ""
    parts = [cells.pop(column) for column in _NAME_PARTS if column in cells]
    return whole or " ".join(parts)


def requested(names: Sequence[str], identifiers: Sequence[Value], people: People) -> tuple[list[Subject], list[Value]]:
    """The subjects, and the identifiers whose owner only the records can show. With neither given, all of `people`.

    Of the rows of `people` that have a subject's name, only the one that is meant stays.
    """
    if not (names or identifiers or people):
        raise InputError("say whom to look for: give --subject NAME, --identifier VALUE or --people FILE.")
    subjects, rows = _subjects_and_rows(names, identifiers, people)
    chosen = _one_row_each(rows)
    for key, row in chosen.items():
        subject = subjects.setdefault(key, Subject(row.name))
        subject.listed += row.values()
        people[key] = [row]
    loose = []
    for identifier in identifiers:
        owners = [key for key, row in chosen.items() if row.has(identifier)]
        if len(subjects) == 1:
            owners = list(subjects)
        if owners:
            subjects[owners[0]].identifiers.append(identifier)
        else:
            loose.append(identifier)
    return list(subjects.values()), loose


def _subjects_and_rows(
    names: Sequence[str], identifiers: Sequence[Value], people: People
) -> tuple[dict[str, Subject], list[Person]]:
    """The subjects that were given by name, by their key, and the rows of `people` that the options point to."""
    everyone = list(chain.from_iterable(people.values()))
    if not (names or identifiers):
        return {}, everyone
    by_id = {}
    for person in everyone:
        for cell, _ in person.ids():
            by_id[fold(cell)] = person
    subjects = {}
    rows = []
    for name in names:
        key = fold(name)
        if key in by_id and key not in people:  # --subject gave an id
            rows.append(by_id[key])
        else:
            subjects[key] = Subject(name)
            namesakes = people.get(key, [])
            rows += _having_any(namesakes, identifiers) or namesakes
    if not subjects:
        rows += _having_any(everyone, identifiers)
    return subjects, rows


def _having_any(rows: Sequence[Person], identifiers: Sequence[Value]) -> list[Person]:
    return [row for row in rows if any(map(row.has, identifiers))]


def _one_row_each(rows: Sequence[Person]) -> dict[str, Person]:
    """By folded name."""
    chosen: dict[str, Person] = {}
    for row in rows:
        first = chosen.setdefault(fold(row.name), row)
        if first.cells != row.cells:
            raise InputError(
                f"--people has two people called {row.name} ({first.origin} and {row.origin}). Give --subject with an "
                "--identifier from the row that you mean."
            )
    return chosen
