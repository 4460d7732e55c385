"""The built-in recognizer: email addresses, dates, street addresses, codes and numbers, by their shape.

It only finds where a value begins and ends. `number_kinds.py` asks the libraries what kind of number it is.
"""

from collections.abc import Callable, Iterator

import regex

from remnant.scan.dates import dates_in
from remnant.scan.text import UNSPACED_SCRIPTS, Bounds, fold

SURE = 1.0
LIKELY = 0.8
POSSIBLE = 0.4
_NO_VALUE_SCORE = 0  # of a span that is only hidden from the later steps, such as a price
Shape = tuple[int, int, str, float]  # start, end, kind, score

DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
AT_WORDS = ("at", "ät", "arroba", "arobase", "chiocciola", "apenstaartje", "małpa", "собака")
DOT_WORDS = ("dot", "punkt", "punto", "ponto", "point", "punt", "kropka", "точка")
SPELLED_AT = rf"\s?[(\[{{]\s?(?:@|{'|'.join(AT_WORDS)})\s?[)\]}}]\s?|\s(?:@|{'|'.join(AT_WORDS)})\s"
SPELLED_DOT = rf"\s?[(\[{{]\s?(?:\.|{'|'.join(DOT_WORDS)})\s?[)\]}}]\s?|\s(?:{'|'.join(DOT_WORDS)})\s"
_SIGN = rf"[[\w+\\-]--[{UNSPACED_SCRIPTS}\p{{Hangul}}]]"
_EMAIL = regex.compile(
    rf"(?<!{_SIGN})(?:{_SIGN}|[.'](?=\w)){{1,64}}@{_SIGN}{{1,63}}(?:\.{_SIGN}{{1,63}}){{1,4}}", regex.V1
)
_SPELLED_EMAIL = regex.compile(
    rf"(?i)\b(?P<box>[a-z\d_+-]{{1,40}}+(?:(?:\.|{SPELLED_DOT})[a-z\d_+-]{{1,40}}+){{0,3}})(?:{SPELLED_AT}|@)"
    rf"(?:[a-z\d-]{{2,40}}+(?:\.|(?P<dot>{SPELLED_DOT}))){{1,3}}"
    r"(?:(?P<known>com|org|net|edu|gov|info|example|uk)|[a-z]{2})\b"
)
_MAY_SPELL_AN_EMAIL = regex.compile(rf"(?i)(?:{SPELLED_AT}|@)[\w-]+(?:\.\w|{SPELLED_DOT})")
_LIKE_A_MAILBOX = regex.compile(r"[\d._]")
_BRACKET_OR_AT_SIGN = regex.compile(r"[(\[{@]")

STREETS = "street|st|road|rd|avenue|ave|lane|boulevard|blvd|terrace|crescent|grove|gardens|mews|parkway"
_ALSO_STREETS = "Drive|Place|Court|Way|Close|Circle|Square|Row|Hill|Walk"  # as ordinary words too, they need a capital
_STREETS_BEFORE = r"calle|avenida|rua|viale|ulic[ay]|ul\.|улиц[аеы]|в?ул\.|jl\.|jalan|đường|شارع"
_ALSO_STREETS_BEFORE = "plaza|paseo|rue|avenue|chemin|piazza|corso"  # the name after these needs a capital
_STREET_ENDINGS = (
    r"stra(?:ße|sse|at)|str\.|weg|gasse|platz|allee|laan|gatan|vägen|vej|veien|katu| utca| caddes[iİ]| sokak"
)
_HOUSE = r"\d{1,5}[A-Za-z]?"
_NUMBERED = rf"(?i:д\. ?|no[.:] ?)?{_HOUSE}"
_CAPITALISED = r"[\p{Lu}\d][\p{L}\p{M}\d'’-]{0,30}"
_ANY_CASE = r"(?!(?i:the|an?|to|of|on|in|at|and|for|my|is)\s)[\p{L}\d][\p{L}\p{M}\d'’-]{0,20}"
STREET_LAST = regex.compile(
    rf"(?<![\w.,/:-]){_HOUSE}(?:,(?! \d))?(?:"
    rf"(?: St\.)?(?:\s{_CAPITALISED}){{1,4}}\s(?:{_ALSO_STREETS}|{_ALSO_STREETS.upper()}|(?=\p{{Lu}})(?i:{STREETS}))"
    rf"|(?: (?!\d+ ){_ANY_CASE}){{1,3}}?\s(?:{STREETS}))\b"
)
_STREET_FIRST = regex.compile(
    rf"\b(?:(?:(?i:{_STREETS_BEFORE}|{_ALSO_STREETS_BEFORE})|Via|via(?= de))(?: \p{{Ll}}{{1,5}}){{0,2}}"
    rf"(?: \p{{Lu}}[\p{{L}}'’-]+){{1,3}}|(?i:{_STREETS_BEFORE})(?: [\p{{L}}'’-]+){{1,2}}),? {_NUMBERED}\b"
    rf"|\b{_HOUSE},? (?i:(?:bis |ter )?(?:{_STREETS_BEFORE}|{_ALSO_STREETS_BEFORE}))(?: \p{{Ll}}{{1,3}}){{0,2}} "
    rf"[\p{{L}}'’-]+(?: \p{{Lu}}[\p{{L}}-]+){{0,2}}"
    rf"|\b(?:\p{{Lu}}\p{{L}}+er )?[\p{{L}}-]{{0,40}}(?i:{_STREET_ENDINGS}) {_NUMBERED}\b"
    r"|\p{Han}{2}[路街道巷]\d{1,5}[号號]|\p{Han}{1,3}\d{1,2}丁目\d{1,3}(?:番|-)\d{0,3}号?"
)

_IBAN = regex.compile(r"(?i)\b[A-Z]{2}\d\d(?:\s\n?[A-Z\d]{4}){2,7}(?:\s\n?[A-Z\d]{1,3}\b)?")
_FEWEST_IBAN_GROUPS = 3
_NO_VALUE = regex.compile(
    r"(?<![\w.,-])(?:"
    r"\p{Sc} ?\d[\d.,]*[a-z]{0,2}|\d[\d.,]* ?[\p{Sc}%]|(?!\d{7,}\.0\b)\d+[.,]\d\d?[a-z]{0,2}"  # amounts
    r"|\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d{1,3}(?:\.\d{3})+,\d+"
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|(?:19|20)\d\d[-/](?:19|20)?\d\d"  # times and years
    r"|[vV]?\d\d?\.\d\d?\.\d+(?:[-+]\w+)*|20[12]\d[01]\d[0-3]\d[-._]\d{1,3}"  # versions and builds
    r")(?![\w-]|[.,/]\d)"
)
_TIME_OF_A_DATE = regex.compile(r"T\d\d:\d\d[\d:.+-]*Z?")
_CODE = regex.compile(r"(?<![A-Za-z\d])@?[A-Za-z\d]{1,64}+(?:[-_./!#$*][A-Za-z\d]{1,64}+){0,8}(?![A-Za-z\d])")
_WORD_WITH_A_NUMBER = regex.compile(r"(?i)\d+(?:[-/]?[a-z]+)+|[a-z]+-\d\d?|[\d.-]+x\d+")  # 21st, 500mg, covid-19
_NUMBER = regex.compile(
    r"(?<![A-Za-z\d])(?P<before>[A-Z]{1,2} (?=\d{1,4} \d))?\+?(?:\(\d{1,5}\) ?)?\d{1,30}+"
    r"(?:(?:[ ./-]|\r?\n| ?\(\d{1,4}\) ?| [a-z] )\d{1,30}+){0,9}(?:x\d{1,5})?(?(before) [A-Z]\b|)(?![A-Za-z\d])"
)
_STRAY_DIGIT = regex.compile(r"(?<=\d{3})(?: \d|\.0)\Z")  # "07700 900123 2 times", or a number that pandas wrote
_FEWEST_DIGITS = 4
_LIKELY_DIGITS = 6
_MOST_DIGITS = 19  # a card's; more are several numbers
_SHORTEST_CODE = 5
_LIKELY_CODE_LENGTH = 6
_LIKELY_CODE_DIGITS = 3
_DIMENSIONS = regex.compile(r"[\d.-]+x\d+")  # 1920x1080, or a phone number with its extension
_SIGN_OF_A_CODE = regex.compile(r"[\d!#$*@]")
_MAY_HAVE_A_CODE = regex.compile(r"[\d@]|\w[!#$*]\w")


def formats_in(text: str) -> list[Shape]:
    """Each step sees only what the steps before it have left."""
    steps: list[Callable[[str], Iterator[Shape]]] = [_emails]
    if _MAY_HAVE_A_CODE.search(text):
        steps += [_dates, _ibans, _international_phones, _addresses, _no_values, _codes, _numbers]
    shapes = []
    for step in steps:
        left = ""
        done = 0
        for start, end, kind, score in sorted(step(text)):
            if start < done:
                continue
            left += text[done:start] + "\0" * (end - start)
            done = end
            if score != _NO_VALUE_SCORE:
                shapes.append((start, end, kind, score))
        text = left + text[done:]
    return sorted(shapes)


def _emails(text: str) -> Iterator[Shape]:
    if "@" in text:
        for match in _EMAIL.finditer(text):
            yield *match.span(), "email", SURE
    if _MAY_SPELL_AN_EMAIL.search(text):
        for match in filter(_spells_an_email, _SPELLED_EMAIL.finditer(text)):
            yield *match.span(), "email", SURE


def _spells_an_email(match: regex.Match[str]) -> bool:
    """Prose such as "look at example.org" or "the result at that point of" does not."""
    if _LIKE_A_MAILBOX.search(match["box"]) or _BRACKET_OR_AT_SIGN.search(match[0]):
        return True
    if not match["dot"]:
        return False
    return bool(match["known"]) or match["dot"].strip() not in ("point", "dot")


def _dates(text: str) -> Iterator[Shape]:
    for start, end, _ in dates_in(text):
        if time := _TIME_OF_A_DATE.match(text, end):
            yield start, time.end(), "date", _NO_VALUE_SCORE
        else:
            yield start, end, "date", SURE


def _ibans(text: str) -> Iterator[Shape]:
    for match in _IBAN.finditer(text):
        from stdnum import iban

        lengths = [group.end() for group in regex.finditer(r"\S+", match[0])]
        for length in reversed(lengths[_FEWEST_IBAN_GROUPS - 1 :]):  # the last groups may be words
            if iban.is_valid(fold(match[0][:length]), check_country=False):
                yield match.start(), match.start() + length, "code", SURE
                break


def _international_phones(text: str) -> Iterator[Shape]:
    if regex.search(r"\+ ?\d", text):
        import phonenumbers

        for match in phonenumbers.PhoneNumberMatcher(text, None, phonenumbers.Leniency.POSSIBLE):
            yield match.start, match.end, "number", SURE


def _addresses(text: str) -> Iterator[Shape]:
    """The street and the house, without the town."""
    for pattern in (STREET_LAST, _STREET_FIRST):
        for match in pattern.finditer(text):
            yield *match.span(), "address", SURE


def _no_values(text: str) -> Iterator[Shape]:
    for match in _NO_VALUE.finditer(text):
        yield *match.span(), "", _NO_VALUE_SCORE


def _codes(text: str) -> Iterator[Shape]:
    for match in _CODE.finditer(text):
        code = match[0]
        if code.isalpha() or len(code) < _SHORTEST_CODE or not any(map(str.isalpha, code)):
            continue
        is_long_enough = len(code) >= _LIKELY_CODE_LENGTH and _count_digits(code) >= _LIKELY_CODE_DIGITS
        if is_long_enough and not _DIMENSIONS.fullmatch(code):
            yield *match.span(), "code", LIKELY
        elif _SIGN_OF_A_CODE.search(code) and not _WORD_WITH_A_NUMBER.fullmatch(code):
            yield *match.span(), "code", POSSIBLE


def _numbers(text: str) -> Iterator[Shape]:
    for match in _NUMBER.finditer(text):
        for start, end in _single_numbers(text, *match.span()):
            if stray := _STRAY_DIGIT.search(text, start, end):
                end = stray.start()
            digits = _count_digits(text[start:end])
            if digits >= _FEWEST_DIGITS:
                score = LIKELY if digits >= _LIKELY_DIGITS else POSSIBLE
                yield start, end, "number", score


def _single_numbers(text: str, start: int, end: int) -> Iterator[Bounds]:
    """A line break parts two numbers unless it wraps a sentence, and a space does if they are too long for one."""
    line_pattern = r"(?s).+" if _is_wrapped(text, start, end) else r"[^\r\n]+"
    for line in regex.finditer(line_pattern, text, pos=start, endpos=end):
        if _count_digits(line[0]) <= _MOST_DIGITS:
            yield line.span()
            continue
        for group in regex.finditer(r"\S+", text, pos=line.start(), endpos=line.end()):
            yield group.span()


def _is_wrapped(text: str, start: int, end: int) -> bool:
    is_in_a_sentence = text.endswith(" ", 0, start) and text.startswith((" ", ".", ",", ";"), end)
    if not is_in_a_sentence or text.count("\n", start, end) != 1:
        return False
    return text[start] in "0+(" or not text.islower()


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))
