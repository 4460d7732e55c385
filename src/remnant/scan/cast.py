"""The people in one record, and whom it is about."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import regex

from remnant.pronouns import GENDERS
from remnant.scan.cues import NAME_WORDS, OWNER, RELATION, STAFF
from remnant.scan.first_names import gender_of
from remnant.scan.language import ORDINARY
from remnant.scan.name_forms import Form
from remnant.scan.names import Name
from remnant.scan.people import LONGEST_NAME
from remnant.scan.reading import ASSISTANT, SYSTEM, TOOL, USER, Reading
from remnant.scan.roles import role_of
from remnant.scan.spans import apart_from, place_of, start_of
from remnant.scan.text import fold
from remnant.scan.vocabulary import Vocabulary

MOST_CONSIDERED = 200  # names, from the first on
NEAR = 200  # characters
LABEL_WORDS = 2  # the words before a name or a value that say what it is, as "first name" does
_WORDS_OF_A_TITLE = 1  # they may stand beside a name that fills its cell
_PROSE_OR_A_FIELD = regex.compile(r"\b\p{Ll}{2}|[:@]")


class Slot(NamedTuple):
    """Where a name stands. Names in one slot play the same part."""

    path: tuple[str, ...]
    before: str  # the word before it in its sentence
    after: str  # the mark after it; "word" for a word, and nothing at the end of a line

    @property
    def is_whole_line(self) -> bool:
        return not (self.before or self.after)


class Cast:
    """A record's people, as seen from one subject. `hers` are the subject's names in the record, if any."""

    def __init__(self, reading: Reading, vocabulary: Vocabulary, hers: Sequence[Name] = ()) -> None:
        self.reading = reading
        self.hers = hers
        self._vocabulary = vocabulary
        self._roles: dict[Name, str | None] = {}

    @property
    def her_name(self) -> Name:
        """Where she is first named."""
        return self.hers[0]

    @cached_property
    def others(self) -> list[Name]:
        """Everybody else, without the guesses that are more likely a heading or a firm."""
        return [name for name in self._possible_others if not name.is_guess or self._is_likely_a_person(name)]

    @cached_property
    def their_words(self) -> set[str]:
        """The folded words of everybody else's names."""
        return set(self.reading.folded(*self.others))

    @cached_property
    def _possible_others(self) -> list[Name]:
        subject = self.her_name.person if self.hers else None
        names = [name for name in self.reading.names if name.form in (None, Form.FULL) and name.person != subject]
        names = [name for name in names if not self._is_hers_again(name, names)]
        alike = list(self._in_cells_like_hers())
        names = [*alike, *apart_from(names, alike)]
        return sorted(apart_from(names, self.hers), key=place_of)

    @cached_property
    def _people(self) -> set[str]:
        return {name.person for name in (*self.hers, *self._possible_others)}

    def _is_hers_again(self, name: Name, names: Sequence[Name]) -> bool:
        """As "Ms Lee" is after "Ann Lee", unless the record has a Bo Lee too."""
        if not self.hers:
            return False
        reading = self.reading
        her_name = self.her_name
        if start_of(name) < start_of(her_name) or name.person not in reading.folded(her_name):
            return False
        for other in names[:MOST_CONSIDERED]:
            if name.person in other.person and name.person != other.person:
                return False
        title = reading.word_before(name)
        gender = reading.pronoun(name.cell, title) if title else None
        first_name = fold(reading.text_of(her_name).split()[0])
        return gender not in GENDERS or gender_of(first_name) in (None, gender)

    def _in_cells_like_hers(self) -> Iterator[Name]:
        """Where her name fills a cell in a list of objects, the same cell of the others holds a name too."""
        reading = self.reading
        columns = {self._column(name.cell) for name in self.hers if self.fills_its_cell(name)}
        if not columns:
            return
        her_paths = set(map(reading.path_of, self.hers))
        for cell, (path, _, is_key) in enumerate(reading.cells):
            is_a_field = path and isinstance(path[-1], str) and not is_key
            if not is_a_field or reading.is_turn(path[:-1]):
                continue
            if path in her_paths or self._column(cell) not in columns:
                continue
            plain = reading.plains[cell]
            if 0 < len(plain.words) <= LONGEST_NAME:
                yield Name(cell, *plain.bounds(0, len(plain.words)), plain.letters)

    def _is_likely_a_person(self, name: Name) -> bool:
        reading = self.reading
        words = reading.folded(name)
        is_unusual = all(reading.language.rank(word) > ORDINARY for word in words)
        if reading.speaker(name.cell) == SYSTEM or self._vocabulary.is_label(words, is_unusual):
            return False
        if self.fills_its_cell(name) or not reading.plains[name.cell].has_case or self.role(name):
            return True
        beside = self._rest_of_sentence(name)
        has_her_markup = beside.strip() and self.hers and beside == self._rest_of_sentence(self.her_name)
        if has_her_markup or _PROSE_OR_A_FIELD.search(beside):
            return True
        # A line of capitalised words is mostly a letterhead or an address.
        if any(map(str.isdigit, beside)):
            return False
        return "," in beside or (is_unusual and not beside.strip(" .*#-"))

    def _nearby(self, name: Name) -> tuple[int, int]:
        """The bounds of the name's sentence, or of the part of it that is near the name."""
        start, end = self.reading.sentence_of(name)
        return max(start, name.start - NEAR), min(end, name.end + NEAR)

    def _rest_of_sentence(self, name: Name) -> str:
        text = self.reading.plains[name.cell].text
        start, end = self._nearby(name)
        return f"{text[start : name.start]} {text[name.end : end]}"

    def fills_its_cell(self, name: Name) -> bool:
        plain = self.reading.plains[name.cell]
        words_beside = len(plain.words) - plain.count_words(name.start, name.end)
        return words_beside <= _WORDS_OF_A_TITLE

    def role(self, name: Name) -> str | None:
        if name not in self._roles:
            role = role_of(self.reading, name, is_alone=self._people <= {name.person})
            if name.form is None and role != RELATION and self._vocabulary.is_staff(name.person):
                role = STAFF
            self._roles[name] = role
        return self._roles[name]

    def has_a_stake(self, name: Name) -> bool:
        """Whether the record may be about this person."""
        return self.role(name) not in (STAFF, RELATION)

    def _column(self, cell: int) -> tuple[str, ...]:
        """The keys that lead to the cell, without the indices of lists."""
        path, _, is_key = self.reading.cells[cell]
        if is_key:
            path = path[:-1]
        return tuple(step for step in path if isinstance(step, str))

    def slot(self, name: Name) -> Slot:
        plain = self.reading.plains[name.cell]
        start, end = self._nearby(name)
        words_before = reversed(plain.folded_in(start, name.start))
        before = next(filter(str.isalpha, words_before), "")
        after = plain.text[name.end : end].strip()[:1]
        if after.isalpha():
            after = "word"
        return Slot(self._column(name.cell), before, after)

    @cached_property
    def owner(self) -> Name | None:
        """The name that a cue calls the customer or the speaker, or else the first. It is never staff or a relation."""
        names = [*self.hers[:MOST_CONSIDERED], *self.others[:MOST_CONSIDERED]]
        sidelined = {name.person for name in names if not self.has_a_stake(name)}
        candidates = []
        for name in names:
            is_her_first_mention = name in self.hers[:1] and self.has_a_stake(name)
            if self.role(name) == OWNER or name.person not in sidelined or is_her_first_mention:
                candidates.append(name)
        return min(candidates, key=self._precedence, default=None)

    def _precedence(self, name: Name) -> tuple[bool, bool, Name]:
        return self.role(name) != OWNER, self._gives_way(name), name

    def _gives_way(self, name: Name) -> bool:
        """Whether it is too weak a guess to take the record from the subject, though it comes first."""
        if not (name.is_guess and self.hers):
            return False
        reading = self.reading
        her_name = self.her_name
        slot = self.slot(name)
        speaker = reading.speaker_of(name)
        if reading.speaker_of(her_name) in (USER, TOOL) or speaker in (ASSISTANT, TOOL):
            return bool(slot.before) or speaker != USER
        if reading.plains[name.cell].has_case or slot.is_whole_line:
            return False
        if self.slot(her_name).is_whole_line:
            return True
        is_in_her_sentence = name.cell == her_name.cell and reading.sentence_of(name) == reading.sentence_of(her_name)
        return is_in_her_sentence and bool(slot.before)

    def spelled(self, name: Name) -> str:
        """The name as it stands, joined with the next one if a form gives the first name and the surname apart."""
        reading = self.reading
        text = " ".join(reading.text_of(name).split())
        following = next((other for other in self.others if start_of(other) > start_of(name)), None)
        if " " in text or following is None or " " in reading.text_of(following):
            return text
        label = reading.lead(name, LABEL_WORDS)
        next_label = reading.lead(following, LABEL_WORDS)
        if label != next_label and NAME_WORDS.last_in(label) and NAME_WORDS.last_in(next_label):
            return f"{text} {reading.text_of(following)}"
        return text


def may_be_a_full_name(spelled: str) -> bool:
    """Outside ASCII, a full name may have no space."""
    return " " in spelled or not spelled.isascii()
