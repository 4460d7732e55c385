"""Everybody in the training files, each with their records."""

import pickle
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.records.record import Part, Record, RecordFile
from remnant.scan.cast import Cast
from remnant.scan.grouping import Owner, by_person, owner_of
from remnant.scan.profiles import Profile, profile_of, read_without_subjects
from remnant.scan.search import Files
from remnant.scan.vocabulary import Vocabulary


class Person(NamedTuple):
    name: str | None
    records: list[int]  # their places among all the records


def _owners(file: RecordFile, part: Part, vocabulary: Vocabulary) -> list[tuple[Record, Owner]]:
    owners = []
    for record in file.records(part):
        if not record.is_metadata:
            cast = Cast(read_without_subjects(record), vocabulary)
            owners.append((record, owner_of(cast)))
    return owners


class Census:
    """Memory holds only whose each record is.

    The records wait in a database whose file has no name, so that even a killed command leaves none behind.
    """

    def __init__(self, files: Files, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._records = sqlite3.connect("")
        self._records.execute("CREATE TABLE records (place INTEGER PRIMARY KEY, record BLOB)")
        tasks = [(file, part, vocabulary) for file, part in files.all_parts()]
        owners: list[Owner] = []
        for batch in files.workers.map("finding people", _owners, tasks, files.part_sizes()):
            for record, owner in batch:
                self._records.execute("INSERT INTO records VALUES (?, ?)", (len(owners), pickle.dumps(record)))
                owners.append(owner)
        self.people = [Person(name, places) for name, places in by_person(owners)]

    def profiles(self, people: Sequence[Person], with_words: bool) -> Iterator[Profile]:
        for person in people:
            casts = [self._cast(place) for place in person.records]
            yield profile_of(person.name, casts, self._vocabulary, with_words)

    def _cast(self, place: int) -> Cast:
        (stored,) = self._records.execute("SELECT record FROM records WHERE place = ?", (place,)).fetchone()
        return Cast(read_without_subjects(pickle.loads(stored)), self._vocabulary)

    def close(self) -> None:
        self._records.close()
