"""Following the sentences of a subject's own records to their copies. Each is either hers, or stock text."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import regex

from remnant.scan.claims import Case, Claim
from remnant.scan.holders import Held
from remnant.scan.keys import is_a_persons_id
from remnant.scan.name_forms import Form
from remnant.scan.reading import SYSTEM, Reading
from remnant.scan.spans import Cut, apart_from, cut_of, merged, starting_in
from remnant.scan.text import UNSPACED
from remnant.scan.value_links import FEW_UNNAMED
from remnant.scan.values import Value
from remnant.scan.vocabulary import Rarity

_SEARCHED_WORDS = 5  # a shorter sentence is not searched for
_LONG_WORDS = 8  # and one with fewer than these is never hers
_LONG_CHARACTERS = 20  # the same in a script without spaces
_MOST_WORDS = 100  # a longer sentence is searched for in pieces
_FEWEST_RARE_WORDS = 2
_WITNESSES = 3  # for each sentence of stock text
_END_OF_A_LABEL = regex.compile(r":(?!\d|//)")
_A_COPY = "it names nobody, and has a sentence of the subject's"


def link_by_sentences(case: Case) -> None:
    """Adds to what the case has found, which is by now without any namesake's records."""
    if not case.subject.is_remembered:
        _Copies(case).follow()


def _sentences_of(claim: Claim) -> Iterator[Value]:
    """A copy may lack a label such as "Message:", her name or a value, so each of those ends a sentence too."""
    reading = claim.reading
    breaks = [cut_of(name) for name in claim.cast.hers]
    breaks += [cut_of(value) for value in reading.values if value.links]
    for cell in reading.text_cells():
        plain = reading.plains[cell]
        if len(plain.words) < _SEARCHED_WORDS:
            continue
        gaps = [(end, end) for _, end in plain.sentences]
        gaps += [match.span() for match in _END_OF_A_LABEL.finditer(plain.text)]
        gaps += [(cut.start, cut.end) for cut in breaks if cut.cell == cell]
        done = 0
        for start, end in sorted(gaps):
            stop = plain.first_word_from(start)
            for first in range(plain.first_word_from(done), stop - _SEARCHED_WORDS + 1, _MOST_WORDS):
                after = min(stop, first + _MOST_WORDS)
                text = plain.phrase(first, after)
                key = "".join(plain.folded[first:after])
                if not key.isdigit():
                    yield Value(text, "sentence", (key,), True, cell, *plain.bounds(first, after))
            done = max(done, end)


def _is_long(reading: Reading, sentence: Value) -> bool:
    words = reading.folded(sentence)
    fewest = _LONG_CHARACTERS if UNSPACED.search(sentence.text) else _LONG_WORDS
    return sum(not word.isdigit() for word in words) >= fewest


def _with_its_marks(copy: Held) -> Cut:
    """A copy that has all the words of a sentence takes that sentence's full stop and quotes with it."""
    reading, span = copy
    whole = Cut(span.cell, *reading.sentence_of(span))
    return whole if reading.folded(whole) == reading.folded(span) else cut_of(span)


class _Copies:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._found = found = case.found
        self._claims = {claim.reading: claim for claim in found.claims + found.either}
        self._sources: dict[str, Held] = {}  # by key: where each sentence first stands in her records
        self._her_fields: set[str] = set()
        for claim in found.claims:
            if claim.is_own:
                self._her_fields.update(value.field for value in claim.values)
                for sentence in _sentences_of(claim):
                    self._sources.setdefault(sentence.key, Held(claim.reading, sentence))
        self._copied: dict[Reading, list[Cut]] = defaultdict(list)  # where her sentences stand in other records

    def follow(self) -> None:
        found = self._found
        seldom_copied = {}
        for source in self._sources.values():
            found.sentences.append(source.value)
            holders = set()
            copies = []
            for copy in self._uncut_copies(source.value):
                holders.add(copy.reading)
                copies.append(copy)
                self._copied[copy.reading].append(cut_of(copy.value))
                if len(holders) > FEW_UNNAMED:
                    break
            if 0 < len(holders) <= FEW_UNNAMED and source.value.key not in self._case.too_common:
                seldom_copied[source] = copies

        for source, copies in seldom_copied.items():
            if _is_long(*source) and not any(self._is_anothers(copy.reading) for copy in copies):
                self._cut(copies, default=self._seems_hers(source))
        found.claims.sort(key=lambda claim: claim.reading.record.place)

        for sentence in found.sentences:
            kept = (copy.reading for copy in self._uncut_copies(sentence))
            # The audit takes what stands beside a subject's name for that subject's.
            witnesses = (reading for reading in kept if all(name.form != Form.FULL for name in reading.names))
            found.with_stock_text += islice(witnesses, _WITNESSES)

    def _uncut_copies(self, sentence: Value) -> Iterator[Held]:
        for copy in self._case.holders[sentence]:
            claim = self._claims.get(copy.reading)
            is_cut = claim and (claim.is_own or not any(apart_from([copy.value], merged(claim.cuts))))
            if not (is_cut or copy.reading.record.is_metadata):
                yield copy

    def _is_anothers(self, reading: Reading) -> bool:
        """By an id, or by a name. One that was copied with her words does not count."""
        if any(is_a_persons_id(value) and value.field in self._her_fields for value in reading.values):
            return True
        cast = self._case.cast(reading)
        return cast.owner is not None and any(apart_from(cast.others, merged(self._copied[reading])))

    @cached_property
    def _rarity(self) -> Rarity:
        """In a small corpus, the copies alone would make her words common."""
        unnamed = [reading for reading in self._copied if not self._is_anothers(reading)]
        return self._case.vocabulary.outside({*self._claims, *unnamed})

    def _seems_hers(self, source: Held) -> bool:
        """Whether it has rare words, and is no system prompt and no text around a shared value, such as a helpline."""
        reading, sentence = source
        values = starting_in(reading.values, sentence.cell, *reading.sentence_of(sentence))
        if reading.speaker_of(sentence) == SYSTEM or self._found.unshared(values) != values:
            return False
        runs = self._rarity.runs(reading, self._case.subject.words)
        rare_words = reading.folded(*starting_in(runs, sentence.cell, sentence.start, sentence.end))
        return sum(not word.isdigit() for word in rare_words) >= _FEWEST_RARE_WORDS

    def _cut(self, copies: list[Held], default: bool) -> None:
        for copy in copies:
            reading = copy.reading
            cut = _with_its_marks(copy)
            if not self._case.should_cut(reading, _A_COPY, cut, default):
                continue
            if reading not in self._claims:
                self._claims[reading] = Claim(self._case.cast(reading))
                self._found.claims.append(self._claims[reading])
            self._claims[reading].cuts.append(cut)
