"""Reading the files until no record brings anything new to look for. Only the hits and a sample stay in memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from remnant.errors import InputError
from remnant.records.corpus import Corpus
from remnant.records.record import Part, Record, RecordFile
from remnant.scan import passes
from remnant.scan.cast import Cast, may_be_a_full_name
from remnant.scan.claims import Case, Found
from remnant.scan.finder import Finder
from remnant.scan.holders import Holders
from remnant.scan.linking import linked
from remnant.scan.passes import Hits, Query, Who
from remnant.scan.reading import Reading
from remnant.scan.recognizers import Recognizer
from remnant.scan.review import Review
from remnant.scan.spans import starting_in
from remnant.scan.subjects import People, Subject
from remnant.scan.text import fold
from remnant.scan.values import Value
from remnant.scan.vocabulary import Vocabulary
from remnant.scan.workers import Workers

MOST_HITS = 200_000
SAMPLED_RECORDS = 1000
_SAMPLED_BYTES = 2**20
_FEWEST_SAMPLED = 50
_MOST_OF_A_SURNAME = 200  # records with the surname and not the first name
_MOST_OF_A_CODE = 40  # records with a value that may be a thing's
_MOST_OF_A_VALUE = 2000  # records with one phone, customer_id or the like
_READ_AT_ONCE = 100  # records in one task


def _surveyed(file: RecordFile) -> tuple[list[Part], str]:
    return file.parts(), file.digest()


class Files:
    """A corpus, in parts that workers can search. `parts`, `digests` and `counts` of records are by file name."""

    def __init__(self, corpus: Corpus, workers: Workers) -> None:
        self.corpus = corpus
        self.workers = workers
        self.parts: dict[str, list[Part]] = {}
        self.digests: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        tasks = [(file,) for file in corpus.files]
        surveys = list(workers.map("counting records", _surveyed, tasks, [1] * len(tasks)))
        for file, (parts, digest) in zip(corpus.files, surveys, strict=True):
            self.parts[file.name] = parts
            self.digests[file.name] = digest
            self.counts[file.name] = sum(part.records for part in parts)

    def all_parts(self) -> Iterator[tuple[RecordFile, Part]]:
        for file in self.corpus.files:
            for part in self.parts[file.name]:
                yield file, part

    def part_sizes(self) -> list[int]:
        """The records in each of `all_parts`."""
        return [part.records for _, part in self.all_parts()]

    def share_for(self, records: int, size: float = math.inf) -> float:
        """The share of the records that makes a sample of at most so many, and of about so many bytes."""
        total_records = max(1, sum(self.counts.values()))
        total_size = max(1, sum(part.size for _, part in self.all_parts()))
        by_size = max(size / total_size, _FEWEST_SAMPLED / total_records)
        return min(records / total_records, by_size)

    def search(self, label: str, query: Query, known: Iterable[tuple[str, int]] = ()) -> Hits:
        """The hits of all parts, but for the `known` places. A key with more records than its limit brings none."""
        known_numbers = defaultdict(set)
        for name, number in known:
            known_numbers[name].add(number)
        tasks = [(file, part, query, known_numbers[file.name]) for file, part in self.all_parts()]
        total = Hits()
        for hits in self.workers.map(label, passes.search, tasks, self.part_sizes()):
            total.add(hits, query)
            if len(total.sure) + len(total.limited) > MOST_HITS:
                raise InputError(f"over {MOST_HITS:,} records match. Give a full name, or scan for fewer people.")
        return total

    def read(self, records: Sequence[Record], who: Who) -> list[Reading]:
        batches = [records[start : start + _READ_AT_ONCE] for start in range(0, len(records), _READ_AT_ONCE)]
        tasks = [(batch, who) for batch in batches]
        results = self.workers.map("reading records", passes.read, tasks, list(map(len, batches)))
        return list(chain.from_iterable(results))


def recognize(readings: Sequence[Reading], recognizers: Sequence[Recognizer]) -> None:
    """Adds what the recognizers find. A text that many records have, such as a system prompt, is read once."""
    if not recognizers:
        return
    places = defaultdict(list)
    for reading in readings:
        for cell, plain in reading.without_keys().items():
            if plain.words:
                places[plain.text].append((reading, cell))
    if not places:
        return
    texts = list(places)
    for recognizer in recognizers:
        by_record = defaultdict(list)
        for span in recognizer.find(texts):
            for reading, cell in places[texts[span.text]]:
                by_record[reading].append(span._replace(text=cell))
        for reading, spans in by_record.items():
            reading.add(spans)


class Search:
    """After `run`, it has the `sample` of the records, their `vocabulary`, and `who` was searched for."""

    def __init__(self, files: Files, people: People, recognizers: Sequence[Recognizer], review: Review) -> None:
        self._files = files
        self._people = people
        self._recognizers = recognizers
        self._review = review
        self._too_common: set[str] = set()

    def run(self, subjects: list[Subject], loose: Sequence[Value]) -> list[Found]:
        """`loose` identifiers go to whomever their records are about, who is added to `subjects` if they are new."""
        given = list(loose)
        listed = []
        for subject in subjects:
            given += subject.identifiers
            listed += subject.listed
        self._first_pass(subjects, given, listed)

        asked_for = len(subjects)
        for identifier in loose:
            self._subject_of(identifier, subjects).identifiers.append(identifier)
        if any(subject.is_named for subject in subjects[asked_for:]):
            self._first_pass(subjects, given, listed)

        while True:  # each pass adds values, and the files have only so many
            findings = self._link(subjects)
            new_values = []
            new_sentences = []
            for found in findings:
                new_values += [value for value in found.wanted if value not in self._holders]
                new_sentences += [sentence for sentence in found.sentences if sentence not in self._holders]
            if not (new_values or new_sentences):
                return findings
            keys = dict.fromkeys(sentence.key for sentence in new_sentences)
            query = _query(Who(), [], new_values)._replace(sentences=tuple(keys))
            self._search("searching for their values", query, new_values + new_sentences)

    def _first_pass(self, subjects: Sequence[Subject], given: list[Value], listed: list[Value]) -> None:
        """Searches for the names and the user's values, and draws the sample."""
        names = {subject.key: subject.name for subject in subjects if subject.is_named}
        finder = Finder((key, None) for key in names)
        longer = [key for key in self._people if key not in names and finder.may_be_in(key)]
        self.who = Who(tuple(names.values()), tuple(longer))
        self._readings: dict[tuple[str, int], Reading] = {}
        self._holders = Holders()
        share = self._files.share_for(SAMPLED_RECORDS, _SAMPLED_BYTES)
        query = _query(self.who, given, listed, share)
        linking = [value for value in given + listed if value.links]
        self.sample = self._search("searching for their names", query, linking)
        self.vocabulary = Vocabulary(self.sample)

    def _search(self, label: str, query: Query, values: Sequence[Value]) -> list[Reading]:
        """Reads the new records that the query finds, and notes where these values stand. Returns its sample."""
        hits = self._files.search(label, query, self._readings)
        self._too_common |= {key for key, count in hits.counts.items() if count > query.limits[key]}
        self._too_common |= {key for key, copies in hits.copies.items() if len(copies) == passes.MOST_COPIES}
        records = {record.place: record for record in hits.records()}
        only_sampled = [record for record in hits.sample if record.place not in records]
        readings = self._files.read([*records.values(), *only_sampled], self.who)
        by_place = {reading.record.place: reading for reading in readings}
        new_readings = [by_place[place] for place in sorted(records)]
        recognize(new_readings, self._recognizers)
        self._readings |= {place: by_place[place] for place in records}
        self._holders.add(new_readings, values)
        return [by_place[record.place] for record in hits.sample]

    def _link(self, subjects: Sequence[Subject]) -> list[Found]:
        named = defaultdict(list)
        for _, reading in sorted(self._readings.items()):
            keys = {name.person for name in reading.names if name.form}
            for key in keys | reading.filed_under:
                named[key].append(reading)
        self._review.doubts.clear()
        findings = []
        for subject in subjects:
            case = Case(subject, self.vocabulary, self._holders, self._too_common, self._review)
            findings.append(linked(case, named[subject.key]))
        return findings

    def _subject_of(self, identifier: Value, subjects: list[Subject]) -> Subject:
        """The subject whose name most often goes with the identifier. If none does, a new one is added."""
        names = self._names_beside(identifier)
        by_key = {subject.key: subject for subject in subjects}
        for name, _ in names.most_common():
            if fold(name) in by_key:
                return by_key[fold(name)]
        if full_names := list(filter(may_be_a_full_name, names)):
            subject = Subject(max(full_names, key=lambda name: (names[name], name.istitle())))
        else:
            subject = Subject(f"subject {len(subjects) + 1}", is_named=False)
        subjects.append(subject)
        return subject

    def _names_beside(self, identifier: Value) -> Counter[str]:
        """Wherever it stands, the last name before it in its sentence, or else the owner of the record."""
        if not self._holders[identifier]:
            raise InputError(f"no record holds --identifier {identifier.text}. Check it, or give --subject NAME alone.")
        names = Counter[str]()
        for reading, value in self._holders[identifier]:
            cast = Cast(reading, self.vocabulary)
            start, _ = reading.sentence_of(value)
            names_before = starting_in(cast.others, value.cell, start, value.start)
            holder = names_before[-1] if names_before else cast.owner
            if holder:
                names[cast.spelled(holder)] += 1
        return names


def _query(who: Who, given: list[Value], learned: list[Value], share: float | None = None) -> Query:
    """Every record with a value that the user has `given` is wanted. Other values, and surnames, have a limit."""
    needles = []
    for value in given + learned:
        if value.links:
            needles += [(needle, value.key) for needle in value.needles()]
    limits = dict.fromkeys(map(fold, who.names), _MOST_OF_A_SURNAME)
    for value in learned:
        limits[value.key] = _MOST_OF_A_VALUE if value.is_personal else _MOST_OF_A_CODE
    for value in given:
        limits.pop(value.key, None)
    return Query(who, tuple(dict.fromkeys(needles)), limits, share)
