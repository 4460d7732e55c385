"""Finding the names of people who are no subjects, with no list of names. They show whose a record is."""

from collections.abc import Iterator, Sequence

import regex

from remnant.scan.cues import FIRMS, INTRODUCTIONS, NAME_WORDS, PLACES_FOLLOW, ROLES, TITLES
from remnant.scan.language import EVERYDAY, GRAMMAR, ORDINARY, UNLISTED, Language, is_nickname
from remnant.scan.name_forms import SHORTEST_NAME_WORD
from remnant.scan.names import Name
from remnant.scan.text import UNSPACED, Plain

LONGEST_NAME = 4  # words
_USUAL_NAME = 2  # words
_UNSPACED_NAME = 3  # characters
_UNSPACED_WORD = 2  # characters
_LEAD = 5  # words
_COMMONEST_FIRST_NAME = 40  # its rank among a language's words
_COMMONEST_SURNAME = 1000
_BETWEEN = regex.compile(r"\.? {1,2}|['’-]|")
_TWO_CAPITALISED = regex.compile(r"\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}")


def people_in(plain: Plain, cell: int, label: Sequence[str], language: Language) -> Iterator[Name]:
    """`label` is the words of the cell's key."""
    done = 0
    for first, word in enumerate(plain.words):
        if first < done or not word.folded.isalpha() or plain.is_lower_case(word.start):
            continue
        lead = plain.folded[max(0, first - _LEAD) : first] or label
        candidate = _Candidate(plain, first, lead, language)
        if after := candidate.end():
            person = "".join(plain.folded[first:after])
            yield Name(cell, *plain.bounds(first, after), person, is_guess=candidate.is_guess)
            done = after


class _Candidate:
    """The words from `first` on, which may be a name. `lead` is the folded words before them."""

    def __init__(self, plain: Plain, first: int, lead: Sequence[str], language: Language) -> None:
        self._plain = plain
        self._first = first
        self._lead = lead
        self._language = language
        may_fill_the_cell = len(plain.words) <= LONGEST_NAME
        self._has_case = plain.has_case or (may_fill_the_cell and plain.spelled(first).istitle())
        has_a_cue = ROLES.ending(lead) or INTRODUCTIONS.ending(lead)
        self._is_cued = bool(has_a_cue) and "." not in plain.gap_before(first)
        # Vietnamese names are everyday words. English and German give capitals to other words too.
        has_two_capitals = _TWO_CAPITALISED.match(plain.text, plain.words[first].start)
        self._capitals_decide = self._is_cued and has_two_capitals and language.code not in ("en", "de")
        self._first_rank = self._rank(first)
        self._is_listed = self._is_a_first_name(first)
        is_surely_a_first_name = self._has_case and self._is_listed and self._first_rank > EVERYDAY
        self.is_guess = not (self._is_cued or is_surely_a_first_name)

    def end(self) -> int | None:
        """The word after the name, if it is one."""
        if UNSPACED.match(self._plain.spelled(self._first)):
            return self._unspaced_end()
        if not self._may_begin_a_name():
            return None
        after = self._first + 1
        while after < len(self._plain.words) and self._goes_on(after):
            after += 1
        return after if self._is_a_person(after) else None

    def _rank(self, word: int) -> int:
        return UNLISTED if self._capitals_decide else self._language.rank(self._plain.folded[word])

    def _is_a_first_name(self, word: int) -> bool:
        return self._language.has_the_first_name(self._plain.folded[word]) and self._rank(word) > GRAMMAR

    def _may_begin_a_name(self) -> bool:
        plain = self._plain
        start, _, folded = plain.words[self._first]
        if len(folded) < SHORTEST_NAME_WORD or self._first_rank < _COMMONEST_FIRST_NAME:
            return False
        if folded in TITLES or folded in FIRMS or folded in ROLES:
            return False
        if self._is_listed:
            return True
        if not self._has_case:
            return self._first_rank > ORDINARY
        if self._first_rank > (GRAMMAR if self._is_cued else EVERYDAY):
            return True
        # Within a sentence, a capital says enough if an unusual word follows.
        if plain.opens_a_sentence(start) and not is_nickname(folded):
            return False
        second = self._first + 1
        return second < len(plain.words) and self._rank(second) > ORDINARY

    def _goes_on(self, word: int) -> bool:
        plain = self._plain
        folded = plain.folded[word]
        gap = plain.gap_before(word)
        ends_a_sentence = gap.startswith(".") and len(plain.folded[word - 1]) >= SHORTEST_NAME_WORD
        if ends_a_sentence or not folded.isalpha() or not _BETWEEN.fullmatch(gap):
            return False
        if self._has_case:
            is_initial = len(folded) == 1 and folded != "i"
            return plain.spelled(word)[0].isupper() and (is_initial or self._rank(word) > GRAMMAR)
        least_rank = _COMMONEST_SURNAME if self._is_listed else ORDINARY
        return word == self._first + 1 and self._rank(word) > least_rank

    def _is_a_person(self, after: int) -> bool:
        plain = self._plain
        first = self._first
        text = plain.phrase(first, after)
        word_count = len(text.split())
        if word_count > LONGEST_NAME or not FIRMS.isdisjoint(plain.folded[first:after]):
            return False
        is_a_field = ":" in plain.gap_before(first) or len(plain.words) == after - first
        if plain.has_case and text.isupper() and not is_a_field:  # a heading or an abbreviation
            return False
        if word_count == 1:
            return self._is_a_name_by_itself(is_a_field)
        if self._is_cued:
            return self._is_listed or max(map(self._rank, range(first, after))) > EVERYDAY
        return not (self._is_a_label(after, word_count) or self._is_a_place())

    def _is_a_name_by_itself(self, is_a_field: bool) -> bool:
        """One word is a name only in a field such as "Surname:", or after a cue or a title."""
        if not self._has_case:
            return False
        if is_a_field and NAME_WORDS.ending(self._lead):
            return True
        is_titled = self._first > 0 and self._lead[-1] in TITLES
        is_unusual = self._is_listed or self._first_rank > ORDINARY
        return (self._is_cued or is_titled) and is_unusual

    def _is_a_label(self, after: int, word_count: int) -> bool:
        """As "Invoice Date:", "Rapid Media" and "Chawla Community Centre" are."""
        may_be_reversed = self._language.code != "en" and self._is_a_first_name(after - 1)
        if self._is_listed or may_be_reversed:
            return False
        rarest = max(map(self._rank, range(self._first + 1, after)))
        if rarest < EVERYDAY and ":" in self._plain.gap_before(after):
            return True
        return rarest < ORDINARY and (word_count > _USUAL_NAME or self._first_rank < ORDINARY)

    def _is_a_place(self) -> bool:
        """As after "in", or after the number of a house."""
        follows_closely = self._first > 0 and self._plain.gap_before(self._first) in (" ", ", ")
        if not (follows_closely and self._has_case):
            return False
        before = self._lead[-1]
        return before in PLACES_FOLLOW or before.isdigit()

    def _unspaced_end(self) -> int | None:
        """Only after a cue, and only if its first two characters are no word."""
        plain = self._plain
        first = self._first
        opening = "".join(plain.folded[first : first + _UNSPACED_WORD])
        if not self._is_cued or self._language.rank(opening) < UNLISTED or self._first_rank < GRAMMAR:
            return None
        limit = min(len(plain.words), first + _UNSPACED_NAME)
        after = first + 1
        while after < limit and not plain.gap_before(after):
            after += 1
        return after if after - first >= _UNSPACED_WORD else None
