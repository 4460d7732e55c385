"""Finding the subjects' names: in any order, case and script form, inflected, shortened, or in two cells."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from remnant.records.cells import Cell, Path
from remnant.scan.cues import TITLES
from remnant.scan.finder import Finder, are_close
from remnant.scan.language import Language, is_given_name
from remnant.scan.name_forms import (
    UNMISTAKABLE,
    WEAK_FORMS,
    Form,
    Match,
    Order,
    Parts,
    Surroundings,
    is_inflected,
    stem,
)
from remnant.scan.text import BLANK_LINE, UNSPACED, Plain, fold

_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_WORDS_OF_A_NAME = 2  # a first name and a surname
_LONGEST_TITLE = 4  # characters, as in "Mrs."
_UNSPACED_TAIL = 2  # the last characters of a Chinese name, which are searched for as a surname is
_LONGEST_PARTICLE = 3  # "van", "de"
_LONGEST_PREFIX = 2  # letters that Arabic or Hebrew attaches to a name, for "and" or "to"
_SHORTEST_IN_A_USER_NAME = 6  # letters of a surname
_LINES_APART = 3  # between a first and a last name in a form
_ATTACHES_PREFIXES = regex.compile(r"[\p{Arabic}\p{Hebrew}]")
_FIELD = regex.compile(r"(?:[^\r\n\t:=<>|;&\"',]|,(?= )|(?<=\w)'(?=\w))+")
_SUREST_FIRST = list(Form)


class Name(NamedTuple):
    cell: int
    start: int
    end: int
    person: str  # a subject's key, or anybody else's folded name
    form: Form | None = None  # None for somebody who is no subject
    is_guess: bool = False  # only its capitals or its rarity suggest that it is a person's


def name_words(name: str) -> list[str]:
    """With the surname last, and without a title."""
    surname, comma, given = name.partition(",")
    if comma:
        name = f"{given} {surname}"
    words = [word for word in name.split() if fold(word)]
    if len(words) > _WORDS_OF_A_NAME and _is_a_title(words[0]):
        return words[1:]
    return words


def _is_a_title(word: str) -> bool:
    return fold(word) in TITLES and len(word) <= _LONGEST_TITLE


def _parts_of(name: str) -> Iterator[Parts]:
    """As it is given, and with "ue" for "ü"."""
    without_umlauts = unicodedata.normalize("NFC", name).lower().translate(_UMLAUTS)
    for spelled in dict.fromkeys((name.lower(), without_umlauts)):
        words = name_words(spelled)
        first = words[0]
        is_unspaced = bool(UNSPACED.match(first))
        if is_unspaced and len(words) == 1 and len(first) > _UNSPACED_TAIL:
            words = [first[:-_UNSPACED_TAIL], first[-_UNSPACED_TAIL:]]
        yield Parts(fold(name), tuple(map(fold, words)), is_unspaced)


def _spellings(parts: Parts) -> Iterator[tuple[str, Order]]:
    words = parts.words
    yield "".join(words), Order.GIVEN
    if parts.is_unspaced or parts.is_one_word:
        return
    for split in range(1, len(words)):
        yield "".join(words[split:] + words[:split]), Order.REVERSED
    if len(parts.surname) >= _SHORTEST_IN_A_USER_NAME:
        yield parts.given[0] + parts.surname, Order.USER_NAME
    if middle_names := words[1:-1]:
        yield parts.given + parts.surname, Order.GIVEN
        yield "".join(words[1:]), Order.TAIL
        if len(middle_names[-1]) > _LONGEST_PARTICLE and not is_given_name(middle_names[-1]):
            yield "".join(words[:-1]), Order.FIRST_SURNAME


class Names:
    def __init__(self, names: Iterable[str], longer: Iterable[str] = ()) -> None:
        """`longer` are other people's names that hold one of these, as Mary Ann Lee holds Ann Lee."""
        whole = []
        stems = []
        for name in names:
            for parts in _parts_of(name):
                whole += [(spelling, (parts, order)) for spelling, order in _spellings(parts)]
                if not parts.is_one_word:
                    surname = parts.surname if parts.is_unspaced else stem(parts.surname)
                    stems.append((surname, parts))
        self._whole = Finder(whole)
        self._stems = Finder(stems)
        self._longer = Finder((fold(name), None) for name in longer)
        self.may_be_in = Finder((spelling, None) for spelling, _ in (*whole, *stems)).may_be_in

    def find(self, cells: Sequence[Cell], plains: Sequence[Plain], language: Callable[[], Language]) -> list[Name]:
        names: set[Name] = set()
        weak = []
        for cell, plain in enumerate(plains):
            if self.may_be_in(fold(plain.text)):
                in_cell = list(self._in_cell(cell, Surroundings(plain, language)))
                names.update(in_cell)
                weak += [name for name in in_cell if name.form in WEAK_FORMS]
        if not weak:
            return sorted(names)

        # A surname may have its first name in another field.
        fields = _Fields(cells, plains)
        for name in weak:
            letters = fold(plains[name.cell].text[name.start : name.end])
            for _, _, parts in self._stems.anywhere(letters):
                if parts.key != name.person:
                    continue
                if halves := fields.split_name(name, parts):
                    names.discard(name)
                    names.update(halves)
        return sorted(names)

    def _in_cell(self, cell: int, surroundings: Surroundings) -> Iterator[Name]:
        """Of two matches that overlap, the surer is taken, and then the longer. Equal ones may be two subjects'."""
        plain = surroundings.plain
        matches = {*self._whole_names(surroundings), *self._around_surnames(surroundings)}
        taken: dict[int, Match | None] = {}  # by word; None in somebody else's longer name
        for first, after, _ in self._longer.whole_words(plain):
            taken |= dict.fromkeys(range(first, after))
        for match, key in sorted(matches, key=_precedence):
            words = range(match.first, match.after)
            if all(taken.get(word, match) == match for word in words):
                taken |= dict.fromkeys(words, match)
                yield Name(cell, *plain.bounds(match.first, match.after), key, match.form)

    def _whole_names(self, surroundings: Surroundings) -> Iterator[tuple[Match, str]]:
        plain = surroundings.plain
        for start, end, (parts, order) in self._whole.anywhere(plain.letters):
            first = _word_around(plain, start)
            after = _word_around(plain, end - 1) + 1
            extra_letters = sum(map(len, plain.folded[first:after])) - (end - start)
            is_the_name = not extra_letters or _may_have_affix(surroundings, parts, start, end, extra_letters)
            is_in_a_user_name = after - first == 1 and end - start >= UNMISTAKABLE and not parts.is_one_word
            if not (is_the_name or is_in_a_user_name) or not are_close(plain, first, after):
                continue
            if form := surroundings.form_of(first, after, parts, order):
                yield Match(first, after, form), parts.key

    def _around_surnames(self, surroundings: Surroundings) -> Iterator[tuple[Match, str]]:
        plain = surroundings.plain
        for start, _, parts in self._stems.anywhere(plain.letters):
            if start not in plain.word_at:
                continue
            first = plain.word_at[start]
            end = start + len(parts.surname)
            is_exact = plain.letters.startswith(parts.surname, start) and end in plain.word_at
            after = plain.word_at[end] if is_exact else first + 1
            if (is_exact and are_close(plain, first, after)) or is_inflected(plain.folded[first], parts.surname):
                for match in surroundings.around_the_surname(first, after, parts, is_exact):
                    yield match, parts.key


def _may_have_affix(surroundings: Surroundings, parts: Parts, start: int, end: int, extra_letters: int) -> bool:
    """Whether the letters of its words that are not the name's may be an attached "and" or "to", or a genitive."""
    plain = surroundings.plain
    if end in plain.word_at:
        return extra_letters <= _LONGEST_PREFIX and bool(_ATTACHES_PREFIXES.match(parts.given))
    ends_in_s = extra_letters == 1 and plain.letters[end] == "s"
    return ends_in_s and surroundings.language().code != "en"


def _precedence(keyed: tuple[Match, str]) -> tuple[int, int, Match, str]:
    match, key = keyed
    length = match.after - match.first
    return _SUREST_FIRST.index(match.form), -length, match, key


def _word_around(plain: Plain, offset: int) -> int:
    """The word that has this one of `plain.letters`."""
    while offset not in plain.word_at:
        offset -= 1
    return plain.word_at[offset]


class _Fields:
    """A record's whole cells, and the values in its forms. Two of one object or one chat can make a name."""

    def __init__(self, cells: Sequence[Cell], plains: Sequence[Plain]) -> None:
        self._cells = cells
        self._plains = plains
        self._fields: dict[tuple[Path, str], list[Name]] = defaultdict(list)  # by container and folded text
        for cell, plain in enumerate(plains):
            if cells[cell].is_key:
                continue
            for field in _FIELD.finditer(plain.text):
                if words := plain.words_in(*field.span()):
                    letters = "".join(word.folded for word in words)
                    name = Name(cell, words[0].start, words[-1].end, letters)
                    self._fields[self._container(cell), letters].append(name)

    def _container(self, cell: int) -> Path:
        """The path of the cell's object, or for a turn, that of its chat."""
        path = self._cells[cell].path
        parent = path[:-1]
        return parent[:-1] if path[-1:] == ("content",) else parent

    def split_name(self, surname: Name, parts: Parts) -> list[Name]:
        """The subject's name in two fields, of which the second holds this surname; or nothing."""
        container = self._container(surname.cell)
        for split in range(1, len(parts.words)):
            last = self._field_around(surname, "".join(parts.words[split:]))
            if last is None:
                continue
            for given in ("".join(parts.words[:split]), parts.given):
                for first in self._fields[container, given]:
                    if self._are_near(first, last):
                        return [half._replace(person=parts.key, form=Form.FULL) for half in (first, last)]
        return []

    def _field_around(self, name: Name, letters: str) -> Name | None:
        for field in self._fields[self._container(name.cell), letters]:
            if field.cell == name.cell and field.start <= name.start < field.end:
                return field
        return None

    def _are_near(self, first: Name, last: Name) -> bool:
        if first.cell != last.cell:
            return True
        start = min(first.end, last.end)
        end = max(first.start, last.start)
        between = self._plains[first.cell].text[start:end]
        return between.count("\n") <= _LINES_APART and not BLANK_LINE.search(between)
