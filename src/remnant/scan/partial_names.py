"""Whether a nickname, an initial or a surname alone means the subject."""

from collections.abc import Iterator, Sequence

from remnant.pronouns import GENDERS
from remnant.scan.cast import Cast
from remnant.scan.cues import ALIASES, GREETINGS, NAME_WORDS, TITLES
from remnant.scan.first_names import gender_of
from remnant.scan.gender import Gender
from remnant.scan.language import ORDINARY, UNLISTED, is_given_name
from remnant.scan.name_forms import Form
from remnant.scan.names import Name
from remnant.scan.reading import Reading
from remnant.scan.spans import start_of
from remnant.scan.subjects import Subject

_ALIAS_WITHIN = 20  # words from her name
_MANY_RELATIVES = 3  # a surname that so many other people have is a common one
_FEWEST_IN_A_SENTENCE = 2  # words beside the surname
_OPENS_A_QUOTE = tuple("\"“„«('")
_CLOSES_A_QUOTE = tuple("\"”“»)'")


class PartialNames:
    """A relative, here, is anybody else with the subject's surname."""

    def __init__(
        self, subject: Subject, named: Sequence[Reading], own_records: Sequence[Cast], gender: Gender, is_common: bool
    ) -> None:
        """`named` are the records with any form of her name, and `own_records` those that are surely hers."""
        self._surname = subject.words[-1]
        self._gender = gender
        self._aliases: set[str] = set()
        for cast in own_records:
            self._aliases.update(_aliases(cast))
        self._relatives = set()  # their first names
        for reading in named:
            for name in reading.names_of(subject.key):
                if is_a_relatives(reading, name):
                    self._relatives.add(reading.folded(name)[0])
        self._relatives -= self._aliases
        self._is_common = is_common or len(self._relatives) >= _MANY_RELATIVES

    def is_likely_hers(self, reading: Reading, name: Name) -> bool:
        """It is if her surname is rare, in the language and in these records, and no relative fits as well."""
        first_word = reading.folded(name)[0]
        if first_word in self._aliases or name.form == Form.CHANGED:
            return True
        if self._is_common or reading.language.rank(self._surname) < ORDINARY:
            return False
        if name.form == Form.SHORT:
            is_initial = len(first_word) == 1
            return not (is_initial and any(relative.startswith(first_word) for relative in self._relatives))
        if name.form != Form.SURNAME:
            return False
        title = reading.word_before(name)
        if title and title.folded in TITLES - GREETINGS:
            return self._is_her_title(reading.pronoun(name.cell, title))
        return not self._relatives and not is_given_name(self._surname) and self._is_in_a_sentence(reading, name)

    def _is_her_title(self, gender: str | None) -> bool:
        if gender not in GENDERS:
            return not self._relatives
        fits_a_relative = any(gender_of(relative) in (None, gender) for relative in self._relatives)
        return self._gender.known in (None, gender) and not fits_a_relative

    def _is_in_a_sentence(self, reading: Reading, name: Name) -> bool:
        """On a line of its own, after a label or before "&", a surname may as well be a firm's."""
        plain = reading.plains[name.cell]
        start, end = plain.sentence_at(name.start)
        capital_says_nothing = not plain.has_case or start == name.start
        if capital_says_nothing and reading.language.rank(self._surname) < UNLISTED:  # it may be an ordinary word
            return False
        word = plain.first_word_from(name.start)
        follows_a_label = plain.gap_before(word).strip().endswith(":")
        if follows_a_label or "&" in plain.gap_before(word + 1):
            return False
        beside = plain.text[start : name.start] + plain.text[name.end : end]
        return len(beside.split()) >= _FEWEST_IN_A_SENTENCE


def is_a_relatives(reading: Reading, name: Name) -> bool:
    """Whether the surname has another first name, before it or in a field of its own."""
    if name.form != Form.SURNAME:
        return name.form == Form.WITH_ANOTHER
    labelled = [other for other in reading.names if NAME_WORDS.ending(reading.lead(other))]
    if name not in labelled:
        return False
    return any(other.form is None and start_of(other) != start_of(name) for other in labelled)


def _aliases(cast: Cast) -> Iterator[str]:
    """Peggy, of "Margaret Lee, who goes by Peggy" and of 'Margaret Lee ("Peggy")'."""
    name = cast.her_name
    plain = cast.reading.plains[name.cell]
    first = plain.first_word_from(name.start)
    after = min(len(plain.words), first + _ALIAS_WITHIN)
    for word in range(first + 1, after):
        opens = plain.gap_before(word).endswith(_OPENS_A_QUOTE)
        is_quoted = opens and plain.gap_before(word + 1).startswith(_CLOSES_A_QUOTE)
        is_cued = ALIASES.ending(plain.folded[first:word])
        if (is_quoted or is_cued) and plain.folded[word].isalpha():
            yield plain.folded[word]
