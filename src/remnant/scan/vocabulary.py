"""What is common in the records, by a sample of them. Whatever is rare outside a person's records is that person's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import regex

from remnant.scan.cues import FIELDS, PIN, TITLES
from remnant.scan.language import GRAMMAR
from remnant.scan.name_forms import Form
from remnant.scan.reading import Reading
from remnant.scan.recognizers import RARE_WORDS
from remnant.scan.spans import AnySpan, apart_from
from remnant.scan.text import UNSPACED, Plain, Word, fold
from remnant.scan.values import Value

MAJORITY = 0.5
_RARE_SHARE = 0.01  # of the other records
_COMMON_SHARE = 0.02  # for a short number, which records share by chance
_SHARED_BY_CHANCE = 2  # records: so many may have the value, however small the sample
_LABEL_SHARE = 0.05  # of the records: a word in more of them is a label, and a name may be one of the staff's
_NAME_SHARE = 0.2  # the same for a word that is unusual in the language, and so may be a common name
_NEVER_FREQUENT = 4  # records, however small the sample
_MOST_PEOPLE = 4  # of a record, from the first on
_TOP_WORDS = 1000  # of a language: no secret is made of these
_LONGEST_RUN = 36  # characters
_LONGEST_NUMBER_IN_A_RUN = 6
_SHORTEST_TELLING_WORD = 3  # letters: a run needs one such word to be a secret
_JOINS = regex.compile(r" {1,2}|\r?\n(?=\p{Lu})|['’-]|")
_GUESSABLE = regex.compile(r"(?:19|20)\d\d|\d+00|(\d)\1+")  # a year, or a round number


class Vocabulary:
    def __init__(self, sample: Sequence[Reading]) -> None:
        self._sample = {reading.record.place: reading for reading in sample}
        self._counts = _count_terms(sample)
        self._companions: dict[str, list[str]] = defaultdict(list)  # for each record of a person, the first other one
        for reading in sample:
            people = list(dict.fromkeys(name.person for name in reading.names))[:_MOST_PEOPLE]
            for person in people:
                companion = next((other for other in people if other != person), "")
                self._companions[person].append(companion)

    def _is_frequent(self, records: int, share: float) -> bool:
        return records > max(_NEVER_FREQUENT, share * len(self._sample))

    def is_staff(self, person: str) -> bool:
        """Whether the name stands in many records, mostly beside another one each time."""
        companions = self._companions.get(person, [])
        if not self._is_frequent(len(companions), _LABEL_SHARE):
            return False
        return len(set(companions) - {""}) > MAJORITY * len(companions)

    def is_label(self, words: Iterable[str], are_unusual: bool) -> bool:
        """Whether each folded word stands in so many records that they are no name, as "Ticket Summary" is not."""
        share = _NAME_SHARE if are_unusual else _LABEL_SHARE
        return all(self._is_frequent(self._counts[word], share) for word in words)

    def leads_to_other_values(self, lead: Sequence[str], value: Value) -> bool:
        """Whether these words also stand without this value. If they never do, the value is a part of stock text."""
        letters = "".join(lead)
        for reading in self._sample.values():
            for plain in reading.plains:
                if letters in plain.letters and not any(key in plain.letters for key in value.keys):
                    return True
        return False

    def outside(self, readings: Iterable[Reading]) -> "Rarity":
        places = [reading.record.place for reading in readings]
        sampled = [self._sample[place] for place in places if place in self._sample]
        return Rarity(self._counts, _count_terms(sampled), len(self._sample))


def _count_terms(readings: Iterable[Reading]) -> Counter[str]:
    """In how many of the records each word and each value stands."""
    counts = Counter[str]()
    for reading in readings:
        terms = set(map(_term_of, reading.values))
        for plain in reading.plains:
            terms.update(word.folded for word in _whole_words(plain))
        counts.update(terms)
    return counts


def _term_of(value: Value) -> str:
    """No folded word has an equals sign, so the two are counted apart."""
    return f"={value.key}"


def _whole_words(plain: Plain) -> list[Word]:
    """In a script without spaces, a run of characters up to the next punctuation stands for a word."""
    if plain.text.isascii():
        return plain.words
    words: list[Word] = []
    run = None  # the last of `words`, if it is in such a script
    for word in plain.words:
        is_unspaced = UNSPACED.match(plain.text, word.start)
        if run and is_unspaced and run.end == word.start and run.end - run.start < _LONGEST_RUN:
            words[-1] = Word(run.start, word.end, run.folded + word.folded)
        else:
            words.append(word)
        run = words[-1] if is_unspaced else None
    return words


@dataclass
class Rarity:
    """What is rare outside one person's records."""

    everybodys: Counter[str]  # for each term, the sampled records that have it
    persons: Counter[str]  # those of them that are this person's
    sample_size: int

    def _in_other_records(self, term: str) -> int:
        return self.everybodys[term] - self.persons[term]

    def holds_a_secret(self, value: Value) -> bool:
        if _GUESSABLE.fullmatch(fold(value.text)) and not value.links and value.field != PIN:
            return False
        most = max(_SHARED_BY_CHANCE, _COMMON_SHARE * self.sample_size)
        return self._in_other_records(_term_of(value)) <= most

    def is_rare(self, folded: str, reading: Reading, least_rank: int) -> bool:
        is_rare_here = self._in_other_records(folded) <= _RARE_SHARE * self.sample_size
        return is_rare_here and reading.language.rank(folded) > least_rank

    def runs(self, reading: Reading, name_words: Collection[str]) -> Iterator[Value]:
        """The runs of rare words, with any short number beside them. `name_words` are folded, and are left out."""
        run: list[Value] = []
        for word in _free_words(reading):
            fits = self._fits_in_a_run(word, reading, name_words)
            if run and not (fits and _extends(run, word, reading)):
                yield from _as_a_secret(run, reading)
                run = []
            if fits:
                run.append(word)
        yield from _as_a_secret(run, reading)

    def _fits_in_a_run(self, word: Value, reading: Reading, name_words: Collection[str]) -> bool:
        if word.key.isdigit():
            return len(word.key) <= _LONGEST_NUMBER_IN_A_RUN
        if word.key in name_words or word.key in TITLES or word.key in FIELDS:
            return False
        plain = reading.plains[word.cell]
        is_capitalised = plain.has_case and plain.text[word.start].isupper() and not plain.opens_a_sentence(word.start)
        return self.is_rare(word.key, reading, GRAMMAR if is_capitalised else _TOP_WORDS)


def _free_words(reading: Reading) -> Iterator[Value]:
    """The words of the record's text that are in no value and in no subject's full name, each as a value."""
    words = []
    for cell in reading.text_cells():
        for start, end, folded in _whole_words(reading.plains[cell]):
            words.append(Value("", RARE_WORDS, (folded,), links=False, cell=cell, start=start, end=end))
    taken: list[AnySpan] = [name for name in reading.names if name.form == Form.FULL]
    taken += reading.values
    return apart_from(words, taken)


def _extends(run: Sequence[Value], word: Value, reading: Reading) -> bool:
    last = run[-1]
    if last.cell != word.cell or word.end - run[0].start > _LONGEST_RUN:
        return False
    return bool(_JOINS.fullmatch(reading.plains[word.cell].text, last.end, word.start))


def _as_a_secret(run: Sequence[Value], reading: Reading) -> Iterator[Value]:
    """The run as one value, unless it has only numbers and short words."""
    if any(word.key.isalpha() and len(word.key) >= _SHORTEST_TELLING_WORD for word in run):
        whole = run[0]._replace(end=run[-1].end)
        text = reading.text_of(whole)
        yield whole._replace(text=text, keys=(fold(text),))
