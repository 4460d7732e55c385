"""Whether the words that match a subject's name are that name, by the words beside them."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

import regex
from rapidfuzz.distance import Prefix

from remnant.scan.cues import AND, CUSTOMERS, ROLES, TITLES
from remnant.scan.formats import STREETS
from remnant.scan.language import (
    EVERYDAY,
    GRAMMAR,
    ORDINARY,
    UNLISTED,
    Language,
    is_given_name,
    is_nickname,
    other_forms,
)
from remnant.scan.text import Plain

UNMISTAKABLE = 11  # letters: a full name this long counts inside a longer word too, as in a user name
SHORTEST_NAME_WORD = 2  # letters: one alone is an initial
_SHORTEST_STEM = 3
_CHANGING_LETTERS = ((7, 3), (5, 2))  # in a word of at least so many letters, so many may change; else only the last
_STEM_THAT_STANDS_ALONE = 5  # letters: a shorter one counts only beside the first name
_LONGEST_ENDING = 5
_MOST_MIDDLE_NAMES = 3
_TELLING_UNSPACED_SURNAME = 3  # characters: many people share a shorter one
_PARTNER_WITHIN = 3  # words from her first name to the surname, in "Ann and Bo Lee"
_WITHIN_A_NAME = regex.compile(r"[\"'”’)]?\.?[^\S\r\n]*(?:\r?\n)?[\"'“‘(]?|[-_]")
_ENDS_A_SENTENCE = regex.compile(r"\p{L}{2}[.!?]\s")
_ALL_LOWER_CASE = regex.compile(r"[\p{Ll}, ]+")
_TWO_CAPITALISED = regex.compile(r"\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+")
_JOINS_BEFORE = regex.compile(r"(?<=\p{Lu}\p{Ll}+-)")
_JOINS_AFTER = regex.compile(r"-\p{Lu}\p{Ll}|,? (?:Jr|Sr)\b")
_AFTER_A_NUMBER = regex.compile(r"(?<=\d )")
_BEFORE_A_STREET = regex.compile(rf"(?i) (?:{STREETS})\b(?!:)")


class Form(StrEnum):
    """How a name was found, from the surest to the least sure. All but FULL leave a doubt."""

    FULL = "the full name"
    CHANGED = "the name with other endings, another word, or a shared surname"
    SHORT = "the surname with a nickname or an initial"
    SIMILAR = "a longer or similar name"
    SURNAME = "the surname alone"
    WITH_ANOTHER = "the surname with another first name"


WEAK_FORMS = (Form.SIMILAR, Form.SURNAME, Form.WITH_ANOTHER)
"""A name in one of these may well be somebody else's."""


class Order(StrEnum):
    """How a spelling is made of a name's words."""

    GIVEN = "as given, or without the middle names"
    REVERSED = "with the surname first"
    FIRST_SURNAME = "without the last of two surnames"
    TAIL = "without the first of two given names"
    USER_NAME = "the initial and the surname in one word"


class Parts(NamedTuple):
    """A subject's name in words."""

    key: str
    words: tuple[str, ...]  # folded, with the surname last
    is_unspaced: bool

    @property
    def given(self) -> str:
        return self.words[0]

    @property
    def surname(self) -> str:
        return self.words[-1]

    @property
    def is_one_word(self) -> bool:
        return len(self.words) == 1


class Match(NamedTuple):
    first: int  # the index of its first word
    after: int  # and of the word after its last
    form: Form


def stem(word: str) -> str:
    """What every inflected form begins with: "maki" for Mäkinen and Mäkiselle."""
    changing = next((letters for length, letters in _CHANGING_LETTERS if len(word) >= length), 1)
    return word[: max(_SHORTEST_STEM, len(word) - changing)]


def is_inflected(form: str, word: str, least_shared: int = 0) -> bool:
    """Whether `form` is `word` with another ending."""
    shared = Prefix.similarity(form, word)
    has_its_stem = shared >= max(least_shared, len(stem(word)))
    return has_its_stem and len(form) - shared <= _LONGEST_ENDING


def _is_a_capital_letter(word: str) -> bool:
    return len(word) == 1 and word.isupper()


class Surroundings:
    """One cell. Its language is worked out only if it is asked for."""

    def __init__(self, plain: Plain, language: Callable[[], Language]) -> None:
        self.plain = plain
        self.language = language

    def form_of(self, first: int, after: int, parts: Parts, order: Order) -> Form | None:
        """For words that spell the name. Ann Lee is not in "Leeann", "Bo Lee, Ann Roy" or "met Lee. Ann said"."""
        if parts.is_unspaced:
            return Form.FULL
        text = self.plain.phrase(first, after)
        is_one_word = after - first == 1
        if order == Order.USER_NAME:
            return Form.SHORT if is_one_word and self._rank(first) == UNLISTED else None
        if _ENDS_A_SENTENCE.search(text):
            return None
        if order == Order.REVERSED and is_one_word and len(text) < UNMISTAKABLE:
            return None
        if self.plain.has_case and _ALL_LOWER_CASE.fullmatch(text) and self._are_ordinary_words(first, after):
            return None if parts.is_one_word else Form.SIMILAR  # "the onions will brown"
        if parts.is_one_word:
            return Form.FULL
        if self._is_in_a_longer_name(first, after) or self._may_be_anothers(first, after, parts, order):
            return Form.SIMILAR
        return Form.CHANGED if self._may_be_a_second_surname(after) else Form.FULL

    def around_the_surname(self, first: int, after: int, parts: Parts, is_exact: bool) -> Iterator[Match]:
        """Whose the surname in these words is. If it is not exact, it has another ending."""
        if parts.is_unspaced:
            if is_exact:
                is_telling = len(parts.surname) >= _TELLING_UNSPACED_SURNAME
                yield Match(first, after, Form.SIMILAR if is_telling else Form.WITH_ANOTHER)
            return
        for word in self._places_of_a_first_name(first, after, parts):
            form = self._form_with(word, first, after, parts.given, is_exact)
            name_first = min(word, first)
            name_after = max(word + 1, after)
            if form == Form.FULL and self._may_be_a_second_surname(name_after):
                form = Form.CHANGED
            if form and not self._is_in_a_longer_name(name_first, name_after):
                yield Match(name_first, name_after, form)
        stands_alone = Prefix.similarity(self.plain.folded[first], parts.surname) >= _STEM_THAT_STANDS_ALONE
        if is_exact or (stands_alone and self.language().inflects_names):
            yield from self._without_her_first_name(first, after, parts.given)

    def _rank(self, word: int) -> int:
        return self.language().rank(self.plain.folded[word])

    def _are_ordinary_words(self, first: int, after: int) -> bool:
        limit = UNLISTED if after - first == 1 else ORDINARY
        return all(self._rank(word) < limit for word in range(first, after))

    def _is_like_a_name(self, word: int) -> bool:
        plain = self.plain
        if not 0 <= word < len(plain.words):
            return False
        start, _, folded = plain.words[word]
        if not folded.isalpha() or len(folded) < SHORTEST_NAME_WORD:
            return False
        if folded in TITLES or folded in ROLES or folded in CUSTOMERS:
            return False
        if not plain.has_case:
            return is_given_name(folded) or self._rank(word) > ORDINARY
        if not plain.text[start].isupper():
            return False
        if not plain.opens_a_sentence(start):
            return True
        return self._rank(word) > EVERYDAY or is_given_name(folded) or is_nickname(folded)

    def _goes_on_with_a_name(self, after: int) -> bool:
        return self.plain.gap_before(after) == " " and self._is_like_a_name(after)

    def _may_be_a_second_surname(self, after: int) -> bool:
        """Whether a capitalised word follows the name. It may as well be the next word of a heading."""
        return self._goes_on_with_a_name(after) and self.plain.spelled(after).istitle()

    def _is_in_a_longer_name(self, first: int, after: int) -> bool:
        """As Ann Lee is in Mary-Ann Lee, Ann Lee-Roy, Ann Lee Jr. and 4 Ann Lee Road."""
        text = self.plain.text
        start, end = self.plain.bounds(first, after)
        if _AFTER_A_NUMBER.match(text, start) and _BEFORE_A_STREET.match(text, end):
            return True
        name = text[start:end]
        if "-" in name and " " not in name:  # hyphens stand for spaces, as in a file's name
            return False
        return bool(_JOINS_BEFORE.match(text, start) or _JOINS_AFTER.match(text, end))

    def _may_be_anothers(self, first: int, after: int, parts: Parts, order: Order) -> bool:
        """Whether the order of the words, or a name beside them, suggests somebody else."""
        if order == Order.TAIL:
            return True
        plain = self.plain
        before = first - 1
        follows_a_name = plain.gap_before(first) == " " and self._is_like_a_name(before)
        if follows_a_name and is_given_name(plain.folded[before]) and self._rank(before) > GRAMMAR:
            return True
        if order == Order.FIRST_SURNAME:
            return self._goes_on_with_a_name(after)
        if order != Order.REVERSED:
            return False
        if _TWO_CAPITALISED.fullmatch(plain.phrase(first, after)) and all(map(is_given_name, parts.words)):
            return True  # Martin James and James Martin
        return follows_a_name and self._goes_on_with_a_name(after)

    def _form_with(self, word: int, first: int, after: int, given: str, is_exact: bool) -> Form | None:
        """What this word makes with the surname, which stands from `first` to `after`."""
        plain = self.plain
        folded = plain.folded[word]
        is_before = word < first
        is_next = word in (first - 1, after)
        if folded == given and is_exact:
            return None if is_next else Form.FULL  # side by side, they are found as the whole name

        # Beside an unchanged surname only the last letter may differ, or Marek would be a form of Marta.
        least_shared = len(given) - 1 if is_exact else 0
        if is_inflected(folded, given, least_shared):
            return Form.CHANGED if self.language().inflects_names else Form.SIMILAR
        if not is_next or not (is_exact or self.language().inflects_names):
            return None

        has_a_stop = plain.gap_before(word + 1).startswith(".")
        is_initial = folded == given[0] and (has_a_stop or (is_before and plain.spelled(word).isupper()))
        if is_initial or (is_before and folded in other_forms(given)):
            return Form.SHORT
        may_have_another_stem = not is_exact and folded[0] == given[0] and self._is_like_a_name(word)  # Лев, Льву
        return Form.SIMILAR if may_have_another_stem else None

    def _without_her_first_name(self, first: int, after: int, given: str) -> Iterator[Match]:
        plain = self.plain
        gap = plain.gap_before(first)
        before = first - 1
        is_in_a_word = not gap and first > 0 and plain.folded[before].isalpha()
        if is_in_a_word or (plain.has_case and plain.spelled(first).islower()):
            return
        follows_an_initial = gap == ". " and _is_a_capital_letter(plain.spelled(before))
        if follows_an_initial or (gap in (" ", "-") and self._is_like_a_name(before)):
            yield Match(before, after, Form.WITH_ANOTHER)
            for word in range(max(0, first - _PARTNER_WITHIN), before):  # "Ann and Bo Lee"
                between = plain.text[plain.words[word].end : plain.words[before].start]
                if plain.folded[word] == given and AND.fullmatch(between):
                    yield Match(word, word + 1, Form.CHANGED)
        elif plain.gap_before(after) in (" ", "-") and self._is_like_a_name(after):
            yield Match(first, after + 1, Form.WITH_ANOTHER)
        else:
            yield Match(first, after, Form.SURNAME)

    def _places_of_a_first_name(self, first: int, after: int, parts: Parts) -> Iterator[int]:
        """The word after the surname, and those before it with only middle names between."""
        plain = self.plain
        if after < len(plain.words) and plain.gap_before(after) in (" ", ", "):
            yield after
        earliest = max(0, first - 1 - _MOST_MIDDLE_NAMES)
        for word in reversed(range(earliest, first)):
            gap = plain.gap_before(word + 1)
            ends_a_sentence = gap.startswith(". ") and len(plain.folded[word]) >= SHORTEST_NAME_WORD
            if not gap or not _WITHIN_A_NAME.fullmatch(gap) or ends_a_sentence:
                return
            yield word
            if "\n" in gap or not self._is_a_middle_name(word, parts):
                return

    def _is_a_middle_name(self, word: int, parts: Parts) -> bool:
        """If the subject was given with middle names, it must be like one of those."""
        folded = self.plain.folded[word]
        middle_names = parts.words[1:-1]
        if not middle_names:
            return len(folded) < SHORTEST_NAME_WORD or self._is_like_a_name(word)
        for name in middle_names:
            if name.startswith(folded) or folded.startswith(name) or is_inflected(folded, name):
                return True
        return False
