"""Whether "she" or "he" can mean a subject. It only decides which sentences of somebody else's record are cut."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from remnant.pronouns import GENDERS
from remnant.scan.cast import Cast
from remnant.scan.first_names import gender_of
from remnant.scan.names import name_words
from remnant.scan.text import fold


class Gender:
    """It is worked out only if it is asked for, as the lists of first names are slow to load."""

    def __init__(self, name: str, own_records: Sequence[Cast]) -> None:
        self._name = name
        self._own_records = own_records

    @cached_property
    def known(self) -> str | None:
        """By the subject's own records that name nobody else, or else by their first name."""
        counts = Counter(_first_gender(cast) for cast in self._own_records if not cast.others)
        if counts["she"] != counts["he"]:
            return max(GENDERS, key=counts.__getitem__)
        first_name = name_words(self._name)[0]
        return gender_of(fold(first_name))


def _first_gender(cast: Cast) -> str | None:
    """That of the title before the name, or of the first pronoun after it."""
    name = cast.her_name
    plain = cast.reading.plains[name.cell]
    word_before = max(0, plain.first_word_from(name.start) - 1)
    for word in plain.words[word_before:]:
        kind = cast.reading.pronoun(name.cell, word)
        if kind in GENDERS:
            return kind
    return None
