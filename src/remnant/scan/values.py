"""What a recognized span is, and the keys by which it is known in any other spelling."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import regex

from remnant.scan import formats
from remnant.scan.cues import (
    ACCOUNT,
    ADDRESS,
    BIRTH,
    CARD,
    COPULAS,
    EMAIL,
    FIELDS,
    IBAN,
    NATIONAL_ID,
    PASSWORD,
    PASSWORDS,
    PHONE,
    THING,
)
from remnant.scan.dates import dates_in
from remnant.scan.language import GRAMMAR, UNLISTED, Language
from remnant.scan.number_kinds import PHONE_DIGITS, is_a_firms_phone, likely_field, number_keys, proven_field
from remnant.scan.recognizers import RARE_WORDS
from remnant.scan.text import Plain, fold

IDENTIFIER = "identifier"
DATES = ("date", BIRTH)
UNNAMED = ("date", "number", "code", IDENTIFIER, RARE_WORDS)  # the fields of values that nothing in the text explains
ONE_EACH = frozenset({PHONE, EMAIL, ADDRESS, BIRTH, NATIONAL_ID, "social security number", "passport number", ACCOUNT})
"""The fields in which two values under one name suggest two people."""
PERSONAL = ONE_EACH - {BIRTH} | {CARD, IBAN, PASSWORD, "licence number"}
"""The fields whose value points to one person or one household, wherever it stands."""
NO_CELL = -1

_LINKING_BITS = 23  # seven digits, or six letters and digits: less could stand in another record by chance
_BITS_OF_A_DIGIT = math.log2(10)
_BITS_OF_A_LETTER = math.log2(26)
_BITS_OF_A_WORD = 11  # of a language. Two words stand together in prose by chance, and three seldom do
_BETWEEN_WORDS = regex.compile(r"[\s'’-]+")
_FEWEST_DIFFERENT_DIGITS = 3  # with fewer, a number is a placeholder such as 0000001
_DIGITS_THAT_NAME_A_CODE = 7  # a run of so many is searched for without the rest of its code too
_WITH_AN_EXTENSION = regex.compile(r"\d+(?:x|ext)\d+")
_MAY_BE_A_DATE = regex.compile(r"[0-3]?\d[0-3]\d(?:19|20)\d\d|(?:19|20)\d\d[01]\d[0-3]\d")
_MAILBOX_OF_NOBODY = regex.compile(
    r"(?i)(?:info|help|support|contact|sales|admin|office|service|hello|mail|team|returns|no-?(?:reply|e?mail)|none"
    r"|unknown|test)@"
)
_UNIT = r"(?:#|(?i:apt|apartment|flat|unit|suite|ste)\.? #?) ?(?P<unit>\w{1,6})"
_TOWN = regex.compile(
    rf"(?:\W{{1,8}}{_UNIT}|,? (?:(?:in (?=\p{{Lu}}[\w ]+, \p{{Lu}}))?\p{{Lu}}[\w'’-]*(?![\w'’-]*[:@])"
    rf"|(?:\d{{4,6}}|\d[A-Z]{{2}})(?![\w-]))){{0,9}}"
)
_WORD_OF_A_TOWN = regex.compile(r"\w{3,}")
_PASSWORD = regex.compile(
    r"(?i)(?:\L<cues>)(?: ?[:=]| \L<copulas>:?) ?"
    r"(?:[\"“„«](?P<password>[^\"“”»\n]{1,64})[\"“”»]|(?P<password>(?=\S*(?:\d|\w[@&!#$%*]\w))\S{1,64}(?<![.,;)])))",
    cues=PASSWORDS.split(","),
    copulas=sorted(COPULAS),
)
_PASSWORD_LETTERS = range(4, 65)
_LONGEST_LEAD = 200  # characters before a value, in which its cue is looked for
_CUE_WITHIN = 6  # words between a cue and its value
_THING_WITHIN = 1  # the same for a cue such as "version", which makes the value nobody's


class Value(NamedTuple):
    text: str
    field: str
    keys: tuple[str, ...]  # folded. Two spellings of a value share one, and the first is its name
    links: bool  # whether another record that holds it is likely to be about the same person
    cell: int = NO_CELL
    start: int = 0
    end: int = 0
    is_key: bool = False  # the cell of a column such as customer_id

    @property
    def key(self) -> str:
        return self.keys[0]

    @property
    def is_personal(self) -> bool:
        """Whether it is an id in its column, or of a field that points to one person or one household."""
        return self.is_key or self.field in PERSONAL

    @property
    def has_a_street(self) -> bool:
        """Whether it is an address in a form that the scan knows, so that its key is made from its street."""
        return self.field == ADDRESS and _has_a_street(self.text)

    def needles(self) -> Iterator[str]:
        """Folded texts, of which a record with this value has at least one."""
        yield from self.keys
        if self.field == ADDRESS:
            yield self.key.replace("str", "strasse")
        if self.field == EMAIL:
            yield from _email_in_words(self.text)
        for digits in filter(str.isdigit, self.keys):
            yield from _digits_in_words(digits)

    def is_same(self, other: "Value") -> bool:
        """For addresses, the flat and the town must agree too, where both give them."""
        if set(self.keys).isdisjoint(other.keys):
            return False
        if self.field != ADDRESS:
            return True
        flat, town = _flat_and_town(self.text)
        other_flat, other_town = _flat_and_town(other.text)
        if flat and other_flat and flat != other_flat:
            return False
        return not (town and other_town and town.isdisjoint(other_town))


def recognized(plain: Plain, label: Sequence[str], cell: int = NO_CELL) -> Iterator[Value]:
    """`label` is the words that lead up to the text, such as its column's name or its question."""
    shapes = [*_passwords(plain.text, label), *formats.formats_in(plain.text)]
    done = 0
    for start, end, kind, _ in sorted(shapes, key=lambda shape: shape[0]):
        if start < done:
            continue
        if kind == "address" and plain.has_case:
            town = _TOWN.match(plain.text, end)
            end = town.end() if town else end
        sentence_start, _ = plain.sentence_at(start)
        lead = plain.folded_in(max(done, start - _LONGEST_LEAD, sentence_start), start)
        is_the_first_value = not done and start < plain.sentences[0][1]
        if is_the_first_value:
            lead = [*label, *lead]
        done = end
        value = value_of(plain.text[start:end], kind, lead)
        if value.field != THING:
            yield value._replace(cell=cell, start=start, end=end)


def _passwords(text: str, label: Sequence[str]) -> Iterator[formats.Shape]:
    """A password has no shape, so only a cue shows where it is. One that is a bare word is left to the rare words."""
    is_its_column = len(label) == 1 and FIELDS.ending(label) == PASSWORD
    if is_its_column and len(fold(text)) in _PASSWORD_LETTERS:
        yield 0, len(text), PASSWORD, formats.SURE
    for match in _PASSWORD.finditer(text):
        if len(fold(match["password"])) in _PASSWORD_LETTERS:
            yield *match.span("password"), PASSWORD, formats.SURE


def given(text: str) -> Value:
    """A value that the user gave. It is searched for whatever it is, unless it is a date, which many people share."""
    plain = Plain(text)
    for value in recognized(plain, ["born"]):  # a date that tells who somebody is must be their date of birth
        if fold(value.text) == fold(plain.text) or value.field == ADDRESS:
            field = IDENTIFIER if value.field in ("number", "code") else value.field
            return value._replace(field=field, links=field not in DATES)
    return Value(text, IDENTIFIER, (fold(plain.text),), links=True)


def value_of(text: str, kind: str, lead: Sequence[str] = ()) -> Value:
    """`kind` is one that `formats_in` gives, or any field. `lead` is the folded words before the text."""
    if kind == "email":
        field = THING if _MAILBOX_OF_NOBODY.match(text) else EMAIL
        return Value(text, field, (fold(_email_in_signs(text)),), links=True)
    if kind == "address":
        return Value(text, ADDRESS, (_address_key(text),), links=True)
    if kind == "date":
        return _date(text, lead)
    if kind in ("number", "code"):
        return _number_or_code(text, kind, lead)
    folded = fold(text)
    return Value(text, kind, (folded,), links=not folded.isalpha() and _is_long_enough_to_link(folded))


def recognizers_value(text: str, field: str, language: Language | None = None) -> Value:
    """A value that a recognizer found. It needs no digit and no format to link, if it is unlikely to recur by chance.

    Without a `language`, no part of it is taken for an ordinary word.
    """
    if field in DATES:
        return value_of(text, field)._replace(links=False)
    if field in (EMAIL, RARE_WORDS) or (field == ADDRESS and _has_a_street(text)):
        return value_of(text, field)
    folded = fold(text)
    if field in ("number", "code") and not folded.isalpha():
        return value_of(text, field)
    bits = sum(_bits_of_word(fold(word), language) for word in _BETWEEN_WORDS.split(text))
    return Value(text, field, (folded,), links=bits >= _LINKING_BITS)


def _bits_of_word(folded: str, language: Language | None) -> float:
    """How unlikely it is to stand in a record by chance. A word of the language is likelier than its letters are."""
    rank = language.rank(folded) if language and folded.isalpha() else UNLISTED
    if rank == UNLISTED:
        return _bits(folded)
    if rank < GRAMMAR:
        return 0
    return min(_BITS_OF_A_WORD, _bits(folded))


def _date(text: str, lead: Sequence[str]) -> Value:
    field = "date"
    if FIELDS.ending(lead) == THING:
        field = THING
    elif FIELDS.last_in(lead, _CUE_WITHIN) == BIRTH:
        field = BIRTH
    key = " ".join(str(date.numbers) for date in dates_in(text))
    return Value(text, field, (key or fold(text),), links=False)


def _number_or_code(text: str, kind: str, lead: Sequence[str]) -> Value:
    folded = fold(text)
    digits = "".join(filter(str.isdigit, folded))
    is_number = folded == digits or bool(_WITH_AN_EXTENSION.fullmatch(folded))
    keys = number_keys(text) if is_number else _code_keys(folded)

    cued = _cued_field(lead, may_be_a_phone=is_number and len(digits) in PHONE_DIGITS)
    in_ascii = regex.sub(r"\d", lambda digit: fold(digit[0]), " ".join(text.split()))  # as the libraries expect it
    field = proven_field(in_ascii, digits) or cued or likely_field(in_ascii, digits) or kind
    if field == PHONE and is_a_firms_phone(text):
        field = THING
    elif not digits and field != PASSWORD:  # no number could stand in its place
        return Value(text, RARE_WORDS, keys, links=False)

    is_commonplace = is_number and (len(set(digits)) < _FEWEST_DIFFERENT_DIGITS or _MAY_BE_A_DATE.fullmatch(digits))
    return Value(text, field, keys, links=not is_commonplace and _is_long_enough_to_link(folded))


def _cued_field(lead: Sequence[str], may_be_a_phone: bool) -> str | None:
    """The field that the words before a number or a code name, if it can be of that field."""
    field = FIELDS.last_in(lead, _CUE_WITHIN)
    if field == BIRTH or (field == PHONE and not may_be_a_phone):
        return None
    if field == THING and FIELDS.last_in(lead, _THING_WITHIN) != THING:
        return None
    return field


def _code_keys(folded: str) -> tuple[str, ...]:
    longest_run = max(regex.findall(r"\d+", folded), key=len, default="")
    if len(longest_run) >= _DIGITS_THAT_NAME_A_CODE:
        return folded, longest_run.lstrip("0")
    return (folded,)


def _is_long_enough_to_link(folded: str) -> bool:
    return _bits(folded) >= _LINKING_BITS


def _bits(folded: str) -> float:
    return sum(_BITS_OF_A_DIGIT if sign.isdigit() else _BITS_OF_A_LETTER for sign in folded)


def _email_in_signs(text: str) -> str:
    """Turns "ann at example dot org" into "ann@example.org"."""
    text = regex.sub(f"(?i){formats.SPELLED_AT}", "@", text)
    return regex.sub(f"(?i){formats.SPELLED_DOT}", ".", text)


def _email_in_words(text: str) -> Iterator[str]:
    box, at_sign, host = _email_in_signs(text).partition("@")
    if not at_sign:
        return
    for at_word, dot_word in zip(formats.AT_WORDS, formats.DOT_WORDS, strict=True):
        for box_dot, host_dot in product((".", dot_word), (".", dot_word)):
            yield fold(box.replace(".", box_dot) + at_word + host.replace(".", host_dot))


def _digits_in_words(digits: str) -> Iterator[str]:
    for zero in ("zero", "oh"):
        names = (zero, *formats.DIGIT_NAMES[1:])
        spelled = "".join(names[int(digit)] for digit in digits)
        yield spelled
        yield zero + spelled


def _address_key(address: str) -> str:
    """It is "12alderr" for both "12 Alder Road, Leeds" and "12 Alder Rd"."""
    street = _street(address)
    if not formats.STREET_LAST.fullmatch(street):
        return fold(street).replace("strasse", "str")
    name, kind = street.rsplit(maxsplit=1)
    return fold(name + kind[0])


def _has_a_street(address: str) -> bool:
    return any(kind == "address" for _, _, kind, _ in formats.formats_in(address))


def _street(address: str) -> str:
    for start, end, _, _ in formats.formats_in(address):
        if start == 0:
            return address[:end]
    return address


def _flat_and_town(address: str) -> tuple[str, set[str]]:
    """Both are folded, and the town is given as its words."""
    rest = address.removeprefix(_street(address))
    unit = regex.search(_UNIT, rest)
    flat = fold(unit["unit"]) if unit else ""
    town = _WORD_OF_A_TOWN.findall(regex.sub(_UNIT, "", rest))
    return flat, set(map(fold, town))
