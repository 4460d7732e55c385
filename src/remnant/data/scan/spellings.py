"""Finding names and identifiers in any letter case, with or without accents, and however a number is spelled."""

import string
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import phonenumbers
import regex
from ahocorasick_rs import AhoCorasick

from remnant.data.names import UNSPACED_SCRIPTS
from remnant.data.secrets.identifiers import DIGIT_NAMES

_ASCII_SEPARATORS = bytes(code for code in range(128) if not chr(code).isalnum())
_SEPARATORS = regex.compile(r"[^\p{L}\p{N}]+")
_SPACE = regex.compile(r"\p{Zs}")
_ESCAPED_SPACE = regex.compile(r"&nbsp;|%20|\\[nrt]")
_MIDDLE_NAMES = regex.compile(r"(?: \p{Lu}\p{L}+){1,2} ")
_LONGEST_MIDDLE = 30  # letters
_OTHER_DIGIT = regex.compile(r"(?![0-9])\p{Nd}")
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}]|[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+|\p{{N}}+", regex.V1)
_WIDEST_SEPARATOR = 3
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_PART_OF_A_LONGER_NAME = (regex.compile(r"(?<=\p{Lu}\p{Ll}+-)"), regex.compile(r"-\p{Lu}\p{Ll}|,? (?:Jr|Sr)\b"))
_NEXT_TO_A_NAME = (regex.compile(r"(?<=\p{Lu}\p{Ll}+ )"), regex.compile(r" \p{Lu}\p{Ll}"))
_PHONE_DIGITS = range(9, 16)


def with_plain_spaces(text: str) -> str:
    """No-break spaces, and the spaces of HTML, URLs and JSON, as plain ones. Every character keeps its place."""
    text = text if text.isascii() else _SPACE.sub(" ", text)
    is_escaped = "\\" in text or "&" in text or "%" in text
    return _ESCAPED_SPACE.sub(lambda one: " " * len(one[0]), text) if is_escaped else text


def fold(text: str) -> str:
    """The letters, in lower case and without accents, and the digits."""
    if text.isascii():
        return text.encode().lower().translate(None, _ASCII_SEPARATORS).decode()
    plain = _SEPARATORS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return plain if plain.isascii() else _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), plain)


@lru_cache(maxsize=65536)
def national_number(text: str) -> str:
    """A phone number's digits without its country code and trunk prefix: 7700900123 for +44 (0)7700 900123."""
    digits = fold(text)
    has_country = text.lstrip("( ").startswith("+") or digits.startswith("00")
    if has_country or (len(digits) > 10 and digits[0] != "0"):
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse("+" + digits.lstrip("0"))
            if has_country or phonenumbers.is_possible_number(number):
                return phonenumbers.national_significant_number(number).lstrip("0")
    return digits.lstrip("0")


def value_spellings(text: str, may_be_phone: bool) -> set[str]:
    """Folded. A phone number stands with any country code or none, and any number may have its digits in words."""
    found = {digits := fold(text)}
    if not (digits.isascii() and digits.isdigit()):
        return found
    national = national_number(text) if may_be_phone and len(digits) in _PHONE_DIGITS else None
    found |= {national, f"0{national}"} if national else set()
    for zero in ("zero", "oh"):
        names = (zero, *DIGIT_NAMES[1:])
        found |= {"".join(names[int(digit)] for digit in one) for one in found if one.isdigit()}
    codes = phonenumbers.COUNTRY_CODE_TO_REGION_CODE if national else ()
    return found | {form.format(code, national) for code in codes for form in ("{}{}", "00{}{}", "{}0{}")}


class Wanted(NamedTuple):
    """What a spelling stands for: a person's folded name, or a value's key."""

    key: str
    is_name: bool = False
    is_reversed: bool = False  # the surname comes first


def _surname_last(name: str) -> str:
    surname, comma, given = name.partition(",")
    return f"{given} {surname}" if comma else name


def name_spellings(name: str) -> Iterator[tuple[str, Wanted]]:
    """As given; with the surname first; without middle names, or with any middle initial."""
    key, in_order = fold(name), _surname_last(name)
    for spelled in {in_order, unicodedata.normalize("NFC", in_order).lower().translate(_UMLAUTS)}:
        words = list(filter(None, map(fold, spelled.split())))
        yield "".join(words), Wanted(key, True)
        if len(words) > 1:
            middles = ("", *string.ascii_lowercase)
            yield from ((words[0] + middle + words[-1], Wanted(key, True)) for middle in middles)
            yield from (("".join(words[at:] + words[:at]), Wanted(key, True, True)) for at in range(1, len(words)))


def first_and_last(name: str) -> tuple[str, str]:
    """As written. Both are the whole of a name that has one word."""
    words = _surname_last(name).split()
    return words[0], words[-1]


class Match(NamedTuple):
    start: int
    end: int
    wanted: Wanted


class Finder:
    def __init__(self, spellings: Iterable[tuple[str, Wanted]], names: Collection[str] = ()) -> None:
        """`names` are found in all their spellings, and with any middle names."""
        self._first_names: dict[str, dict[str, str]] = defaultdict(dict)  # surname -> first name -> key
        for name in names:
            first, last = map(fold, first_and_last(name))
            if first and last and first != last:
                self._first_names[last][first] = fold(name)
        self._surnames = list(self._first_names)
        self._surname_automaton = AhoCorasick(self._surnames)
        wanted: dict[str, set[Wanted]] = defaultdict(set)
        for spelling, one in chain(spellings, *map(name_spellings, names)):
            wanted[spelling].add(one)
        wanted.pop("", None)
        # Where two names share a spelling, it goes to the one that is spelled so in full.
        self._wanted = [
            min(some, key=lambda one: (one.key != text, one.is_reversed, one)) for text, some in wanted.items()
        ]
        self._automaton = AhoCorasick(list(wanted))

    def candidates(self, text: str) -> set[str]:
        """The keys that the text may hold. It is fast, as it ignores where words begin and end."""
        folded = fold(with_plain_spaces(text))
        keys = {self._wanted[at].key for at, _, _ in self._automaton.find_matches_as_indexes(folded, True)}
        return keys | {key for key, _ in self._around_middle_names(folded)}

    def _around_middle_names(self, folded: str) -> Iterator[tuple[str, tuple[int, int, int, int]]]:
        """A key, and the bounds of its first name and of its surname, wherever the one soon follows the other."""
        for at, begin, stop in self._surname_automaton.find_matches_as_indexes(folded, True):
            for first, key in self._first_names[self._surnames[at]].items():
                if (start := folded.rfind(first, max(0, begin - _LONGEST_MIDDLE - len(first)), begin)) >= 0:
                    yield key, (start, start + len(first), begin, stop)

    def matches(self, text: str) -> list[Match]:
        """Whole words only. Of two matches that overlap, the longer is taken."""
        text = with_plain_spaces(text)
        words = [(one.span(), folded) for one in _WORD.finditer(text) if (folded := fold(one[0]))]
        bounds = {offset: at for at, offset in enumerate(accumulate((len(word) for _, word in words), initial=0))}
        found, letters = [], "".join(word for _, word in words)
        for key, edges in self._around_middle_names(letters):
            if all(edge in bounds for edge in edges):
                first, middle, last, end = (bounds[edge] for edge in edges)
                match = Match(words[first][0][0], words[end - 1][0][1], Wanted(key, True))
                between = text[words[middle - 1][0][1] : words[last][0][0]]
                found += [match] * bool(_MIDDLE_NAMES.fullmatch(between) and _fits(match, text, 3))
        for at, begin, stop in self._automaton.find_matches_as_indexes(letters, True):
            if begin in bounds and stop in bounds:
                spans = [span for span, _ in words[bounds[begin] : bounds[stop]]]
                match = Match(spans[0][0], spans[-1][1], self._wanted[at])
                gaps = (text[before[1] : after[0]].strip(" ") for before, after in pairwise(spans))
                if all(len(gap) <= _WIDEST_SEPARATOR for gap in gaps) and _fits(match, text, len(spans)):
                    found.append(match if match.wanted.is_name else _with_its_opening(match, text))
        taken: list[Match] = []
        for match in sorted(found, key=lambda one: one.start - one.end):
            if not any(match.start < other.end and other.start < match.end for other in taken):
                taken.append(match)
        return sorted(taken)


def _fits(match: Match, text: str, words: int) -> bool:
    """Ann Lee is not in "Mary-Ann Lee", "Ann Lee-Roy", "Leeann", "Bo Lee, Ann Roy" or "met Lee. Ann said"."""
    if not match.wanted.is_name:
        return True
    before, after = _PART_OF_A_LONGER_NAME
    if before.match(text, match.start) or after.match(text, match.end):
        return False
    before, after = _NEXT_TO_A_NAME
    is_cut = words == 1 or ". " in text[match.start : match.end]
    return not match.wanted.is_reversed or not (
        is_cut or (before.match(text, match.start) and after.match(text, match.end))
    )


def _with_its_opening(match: Match, text: str) -> Match:
    before = text[match.start - 1 : match.start]
    return match._replace(
        start=match.start - (before == "+" or (before == "(" and ")" in text[match.start : match.end]))
    )
