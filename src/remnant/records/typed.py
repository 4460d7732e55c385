"""Dates and numbers, from a workbook or a Parquet file, as the text that a CSV file would have."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from remnant.records.tables import Doubtful

_AS_TEXT = "If the model learned them in another form, store them as text."
_DATES = f"{{count}} cells are dates, and are read as YYYY-MM-DD ({{where}}). {_AS_TEXT}"
_TIMES = f"{{count}} cells are times or durations, and are read as HH:MM:SS ({{where}}). {_AS_TEXT}"
_ROUNDED = f"{{count}} numbers are read as their format shows them, which rounds them ({{where}}). {_AS_TEXT}"
_UNFORMATTED = f"{{count}} numbers are read without their format ({{where}}). {_AS_TEXT}"
LOST_DIGITS = (
    "{count} [number has|numbers have] more digits than [its|their] type keeps ({where}), so the last may be wrong. "
    "Store [it|them] as text."
)
_EXACT_DIGITS = 15  # of a 64-bit float
_INEXACT_FROM = 10**_EXACT_DIGITS
_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|[_*].|\[[A-Za-z]+\d*\]|(?P<code>.)'
)
_UNSUPPORTED = re.compile(r"[A-Za-z/\[@]|,(?![0#?])|\..*\.")
_DIGITS = ("0", "#", "?")
_WIDE_ENOUGH = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Token(NamedTuple):
    code: str  # a character of the number format, or "" for literal text
    text: str  # what it shows


def as_text(value: Any) -> Any:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.date):
        return Doubtful.of(value, _DATES)
    if isinstance(value, datetime.time):
        return Doubtful.of(value, _TIMES)
    if isinstance(value, datetime.timedelta):
        sign = "-" if value.days < 0 else ""
        minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
        hours, minutes = divmod(minutes, 60)
        return Doubtful.of(f"{sign}{hours:02}:{minutes:02}:{seconds:02}", _TIMES)
    if isinstance(value, float):  # a whole number beside an empty cell is stored as a float, and that cell as NaN
        if value.is_integer():
            text = f"{Decimal(repr(value)).to_integral_value():f}"
            return text if abs(value) < _INEXACT_FROM else Doubtful.of(text, LOST_DIGITS)
        return None if math.isnan(value) else f"{value:.{_EXACT_DIGITS}g}"
    if value is None or isinstance(value, str | bool):
        return value
    return str(value)


def formatted(value: int | float, number_format: str) -> Any:
    """A spreadsheet's number, as the spreadsheet shows it."""
    plain = as_text(value)
    if plain is None:
        return None
    if abs(value) >= _INEXACT_FROM:
        return Doubtful.of(plain, LOST_DIGITS)
    if number_format.lower() in ("general", "@", ""):
        return plain
    display = shown(Decimal(plain), number_format)
    if display is None:
        return Doubtful.of(plain, _UNFORMATTED)
    text, is_exact = display
    return text if is_exact else Doubtful.of(text, _ROUNDED)


def shown(number: Decimal, number_format: str) -> tuple[str, bool] | None:
    """(text, whether it is exact) under a number format of ECMA-376, part 1, 18.8.31.

    None for a format with fractions, exponents, conditions or scaling.
    """
    sign, tokens = _section_for(number, number_format)
    codes = "".join(token.code or " " for token in tokens)
    if _UNSUPPORTED.search(codes) or not re.search("[0#?]", codes):
        return None
    whole_codes, _, fraction_codes = codes.partition(".")
    decimals = sum(map(fraction_codes.count, _DIGITS))
    scaled = abs(number).scaleb(2 * codes.count("%"))
    rounded = _WIDE_ENOUGH.quantize(scaled, Decimal(1).scaleb(-decimals))
    whole, _, fraction = f"{rounded:f}".partition(".")
    point = len(whole_codes)
    text = _whole(whole.lstrip("0"), tokens[:point]) + _fraction(fraction.rstrip("0"), tokens[point:])
    return sign + text.strip(), rounded == scaled


def _section_for(number: Decimal, number_format: str) -> tuple[str, list[_Token]]:
    """(the sign to put first, the tokens to use). A format is POSITIVE, POSITIVE;NEGATIVE or POSITIVE;NEGATIVE;ZERO."""
    sections: list[list[_Token]] = [[]]
    for match in _TOKEN.finditer(number_format):
        if match["code"] == ";":
            sections.append([])
        else:
            sections[-1].append(_Token(match["code"] or "", "".join(match.groups(""))))
    if number < 0 and len(sections) > 1:
        return "", sections[1]
    if number == 0 and len(sections) > 2:
        return "", sections[2]
    return "-" if number < 0 else "", sections[0]


def _whole(digits: str, tokens: list[_Token]) -> str:
    """The integer part. Digit places are filled from the right, and the leftmost takes all the remaining digits."""
    codes = [token.code for token in tokens]
    texts = ["" if token.code == "," else token.text for token in tokens]
    places = [index for index, code in enumerate(codes) if code in _DIGITS]
    digits = digits.zfill(codes.count("0"))
    if "," in codes:
        digits = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", digits)
    if not places:
        return "".join(texts) + digits
    for index in reversed(places[1:]):
        texts[index] = digits[-1:]
        digits = digits[:-1]
    texts[places[0]] = digits
    return "".join(texts)


def _fraction(digits: str, tokens: list[_Token]) -> str:
    """The part from the point on. Once the digits run out, the place `0` shows a zero, and `#` and `?` nothing."""
    remaining = iter(digits)
    text = ""
    for token in tokens:
        if token.code in _DIGITS:
            text += next(remaining, "0" if token.code == "0" else "")
        else:
            text += token.text
    return text
