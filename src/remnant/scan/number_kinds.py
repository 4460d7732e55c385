"""What kind of number or code a text is, as far as phonenumbers and python-stdnum can tell."""

from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import phonenumbers
import regex

from remnant.scan.cues import CARD, IBAN, NATIONAL_ID, PHONE
from remnant.scan.text import fold

PHONE_DIGITS = range(7, 16)
_NATIONAL_PHONE_DIGITS = range(9, 12)
_BARE_PHONE_DIGITS = 11  # as in 07700900123
_CARD_DIGITS = range(15, 20)
_COUNTRY_LETTERS = 2  # with which an IBAN begins
_FEWEST_CHECKED_DIGITS = 4
_SHORTEST_CHECKED = 9  # characters
_SHORTEST_BARE_ID = 11  # a shorter run of digits passes some country's check by chance
_SHORTEST_WITH_A_COUNTRY = 11  # digits, where no + or 00 shows that they begin with a country code
_NATIONAL_IDS = (
    "us.ssn", "br.cpf", "ch.ssn", "cn.ric", "cz.rc", "dk.cpr", "es.dni", "es.nie", "fi.hetu", "fr.nir", "in_.pan",
    "it.codicefiscale", "kr.rrn", "mx.curp", "no.fodselsnummer", "pl.pesel", "se.personnummer", "za.idnr",
)  # fmt: skip
_REGIONS = ("US", "CN", "BR", "ES", "PL", "IT", "RU", "MX", "PT", "NO", "DK")  # whose numbers need not begin with 0
_REGIONS_OF_FIRMS = ("US", "GB", "DE")
_LINES_OF_FIRMS = (phonenumbers.PhoneNumberType.TOLL_FREE, phonenumbers.PhoneNumberType.SHARED_COST)


def _parsed(text: str, region: str | None = None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None


@cache
def _checker(name: str) -> Any:
    return import_module(f"stdnum.{name}")


def number_keys(text: str) -> tuple[str, ...]:
    """The digits without leading zeros. If they may begin with a country code, they are given without it too."""
    folded = fold(text)
    digits = regex.sub(r"\D.*", "", folded).lstrip("0") or "0"
    has_country = "+" in text or folded.startswith("00")
    if not has_country and len(digits) < _SHORTEST_WITH_A_COUNTRY:
        return (digits,)
    number = _parsed("+" + digits)
    if number is None or not (has_country or phonenumbers.is_possible_number(number)):
        return (digits,)
    national = phonenumbers.national_significant_number(number).lstrip("0")
    if len(national) not in PHONE_DIGITS:
        return (digits,)
    return (national, digits) if has_country else (digits, national)


def is_a_firms_phone(text: str) -> bool:
    for region in _REGIONS_OF_FIRMS:
        number = _parsed(text, region)
        if number and phonenumbers.number_type(number) in _LINES_OF_FIRMS:
            return True
    return False


@lru_cache(maxsize=4096)
def proven_field(text: str, digits: str) -> str | None:
    """The field that a leading + or a strong checksum shows, whatever words stand before it."""
    if text.lstrip("(").startswith("+"):
        return PHONE
    if len(digits) < _FEWEST_CHECKED_DIGITS or len(text) < _SHORTEST_CHECKED:
        return None
    if text[:_COUNTRY_LETTERS].isalpha() and _checker("iban").is_valid(text, check_country=False):
        return IBAN
    if digits == fold(text) and len(digits) in _CARD_DIGITS and _checker("luhn").is_valid(digits):
        return CARD
    return None


def likely_field(text: str, digits: str) -> str | None:
    """A national id or a phone number, if it is written as some country writes them."""
    if len(fold(text)) < _SHORTEST_CHECKED:
        return None
    is_number = digits == fold(text)
    is_grouped = is_number and not text.isdigit()
    if is_grouped and len(digits) in PHONE_DIGITS and text[0] in "0(":
        return PHONE
    if _is_a_national_id(text, digits, is_grouped):
        return NATIONAL_ID
    if is_grouped and len(digits) in _NATIONAL_PHONE_DIGITS:
        return PHONE if _is_grouped_like_a_phone(text) else None
    if is_number and len(digits) == _BARE_PHONE_DIGITS and digits[0] == "0":
        return PHONE
    return None


def _is_a_national_id(text: str, digits: str, is_grouped: bool) -> bool:
    if digits == fold(text) and not is_grouped and len(digits) < _SHORTEST_BARE_ID:
        return False
    for checker in map(_checker, _NATIONAL_IDS):
        if not checker.is_valid(text):
            continue
        if not is_grouped or (hasattr(checker, "format") and checker.format(text) == text):
            return True
    return False


def _is_grouped_like_a_phone(text: str) -> bool:
    groups = regex.findall(r"\d+", text)
    for region in _REGIONS:
        if number := _parsed(text, region):
            written = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
            if regex.findall(r"\d+", written) == groups:
                return True
    return False
