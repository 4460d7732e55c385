"""Text as it is compared: without escapes, in one Unicode form, and in words that know where they came from."""

import html
import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}ー]")
BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
Bounds = tuple[int, int]

_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_WITH_A_STROKE = {"ł": "l", "ø": "o", "đ": "d", "ı": "i", "ħ": "h", "æ": "ae", "œ": "oe", "ـ": "", "ʼ": ""}
_SMALL = rf"[[\p{{L}}\p{{M}}]--[\p{{Lu}}{UNSPACED_SCRIPTS}\p{{Hangul}}]]"
_WORD = regex.compile(rf"\p{{N}}+|{UNSPACED.pattern}\p{{M}}*|\p{{Lu}}[\p{{Lu}}\p{{M}}]*{_SMALL}*|{_SMALL}+", regex.V1)
_INLINE_TAGS = "b|i|u|em|strong|span|a|font|small|mark|code"
_BLOCK_TAGS = "p|div|br|li|ul|ol|tr|table|h[1-6]"
_ESCAPE = re.compile(
    r"&(?:#[xX]?[0-9a-fA-F]{1,7}|[a-zA-Z]{2,12}\d?);|(?:%[0-9a-fA-F]{2})+|(?:=[89A-F][0-9A-F]){2,}"
    r"|(?:\\+u[0-9a-fA-F]{4})+|(?:\\x[0-9a-f]{2})+|\\+[nrt_.*/\"-]|\x1b\[[\d;]*m"
    rf"|</?(?:(?P<inline>{_INLINE_TAGS})|(?P<block>{_BLOCK_TAGS})|t[dh]) ?/?>"
)
_PATH = re.compile(r"\\[A-Za-mo-qsv-wyz]")  # with such a backslash nearby, \t may begin a folder's name
_PATH_NEARBY = 100  # characters
_ESCAPES_IN_ESCAPES = 3
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_CODE_OR_EMAIL = regex.compile(r"\S*[\d@]\S*")
_SENTENCE_END = regex.compile(
    r"(?<!(?m:^) *\d\d?|\b(?:\p{L}|(?i:mrs?|ms|dr|prof|st|apt|tel|n[or]|hr|fr|sra?|ul|ул|ing)))[.]+[\"'”’)]*(?=\s)"
    rf"|[!?]+[\"'”’)]*(?=\s|{UNSPACED.pattern})|[。।؟]|(?=[\r\n])"
)
_WRAPPED = regex.compile(r"(?<=[^\n]{30}[\p{L}\p{N},-])\r?\n(?=[\p{Ll}\d][\w'’-]*,? \S)")


class _FoldingTable(dict[int, str]):
    """A table for `str.translate` that works out each character when it is first seen."""

    def __missing__(self, code: int) -> str:
        lowered = unicodedata.normalize("NFKD", chr(code)).casefold()
        folded = ""
        for letter in unicodedata.normalize("NFKD", lowered):
            # From Devanagari to Khmer, a combining mark is a vowel and no accent.
            is_a_vowel_sign = unicodedata.category(letter) in ("Mc", "Mn") and "\u0900" <= letter <= "\u17ff"
            if letter.isdecimal():
                folded += str(int(letter))
            elif letter.isalnum() or is_a_vowel_sign:
                folded += _WITH_A_STROKE.get(letter, letter)
        self[code] = folded
        return folded


_FOLDING = _FoldingTable()


def fold(text: str) -> str:
    """The letters, in lower case and without accents, and the digits, in ASCII."""
    if text.isascii():
        return text.encode().lower().translate(None, _NOT_ALPHANUMERIC).decode()
    return text.translate(_FOLDING)


def _meaning_of_escape(match: re.Match[str]) -> str:
    escape = match[0]
    if match["inline"] or escape[0] == "\x1b":  # the second is a terminal's colour
        return ""
    if match["block"]:
        return "\n"
    if escape[0] == "<":  # a table's cell
        return "\t"
    if escape[0] == "&":
        return html.unescape(escape)
    if escape.startswith(("%", "=", "\\x")):
        return _meaning_of_bytes(escape)
    return _meaning_of_backslash(match)


def _meaning_of_bytes(escape: str) -> str:
    raw = bytes.fromhex(re.sub(r"[%=]|\\x", "", escape))
    try:
        return raw.decode()
    except UnicodeDecodeError:
        is_surely_an_escape = escape.isupper() or escape[0] == "\\"
        return raw.decode("latin-1") if is_surely_an_escape else escape


def _meaning_of_backslash(match: re.Match[str]) -> str:
    escape = re.sub(r"\\+", r"\\", match[0])
    letter = escape[1]
    if letter not in "unrt":
        return letter
    start = max(0, match.start() - _PATH_NEARBY)
    end = match.end() + _PATH_NEARBY
    if letter != "u" and _PATH.search(match.string, start, end):
        return match[0]
    return str(json.loads(f'"{escape}"'))


def _compatible(match: re.Match[str]) -> str:
    """Full-width letters become ordinary ones, and invisible characters nothing."""
    if unicodedata.category(match[0]) == "Cf":
        return ""
    return unicodedata.normalize("NFKC", match[0])


def _may_have_escapes(text: str) -> bool:
    return "\\" in text or "%" in text or "&" in text or "<" in text or "=" in text or "\x1b" in text


def unescaped(text: str) -> str:
    """Faster than `Plain`, as it does not remember where each character came from."""
    for _ in range(_ESCAPES_IN_ESCAPES):
        if not _may_have_escapes(text):
            break
        decoded = _ESCAPE.sub(_meaning_of_escape, text)
        if decoded == text:
            break
        text = decoded
    return text


def ends_a_line(text: str, offset: int) -> bool:
    """Whether a line break or the end of the text comes next."""
    return offset >= len(text) or text[offset] in "\r\n"


class Word(NamedTuple):
    start: int
    end: int
    folded: str


class Plain:
    """`text` is `raw` without its escapes and its plain HTML tags.

    `start`, `end` and `offset` count characters of `text`. `word`, `first` and `after` are indices of `words`, where
    `after` is the word after the last one that is meant.
    """

    def __init__(self, raw: str) -> None:
        self.raw = self.text = raw
        self._origins: list[Bounds] | None = None  # for each character of `text`, its place in `raw`
        for _ in range(_ESCAPES_IN_ESCAPES):
            if not (_may_have_escapes(self.text) and self._replace(_ESCAPE, _meaning_of_escape)):
                break
        is_normal = self.text.isascii() or (self.text.isprintable() and unicodedata.is_normalized("NFKC", self.text))
        if not is_normal:
            self._replace(_NOT_ASCII, _compatible)

    def _replace(self, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> bool:
        """Returns whether the text changed."""
        changes = []
        for match in pattern.finditer(self.text):
            new = replacement(match)
            if new != match[0]:
                changes.append((match.span(), new))
        if not changes:
            return False

        old_origins = self._origins or list(pairwise(range(len(self.text) + 1)))
        origins = []
        text = ""
        done = 0
        for (start, end), new in changes:
            text += self.text[done:start] + new
            origin = (old_origins[start][0], old_origins[end - 1][1])
            origins += old_origins[done:start]
            origins += [origin] * len(new)
            done = end
        self._origins = origins + old_origins[done:]
        self.text = text + self.text[done:]
        return True

    def in_raw(self, start: int, end: int) -> Bounds:
        if self._origins is None:
            return start, end
        return self._origins[start][0], self._origins[end - 1][1]

    @cached_property
    def words(self) -> list[Word]:
        """A run of digits is a word, and so is each character of a script without spaces. "IlseVarnok" is two."""
        words = []
        for match in _WORD.finditer(self.text):
            if folded := fold(match[0]):
                words.append(Word(*match.span(), folded))
        return words

    @cached_property
    def folded(self) -> list[str]:
        """Each of `words`, folded."""
        return [word.folded for word in self.words]

    @cached_property
    def letters(self) -> str:
        return "".join(self.folded)

    @cached_property
    def word_at(self) -> dict[int, int]:
        """An offset in `letters` -> the index of the word that begins there, or the count of words at its end."""
        offsets = accumulate(map(len, self.folded), initial=0)
        return {offset: word for word, offset in enumerate(offsets)}

    @cached_property
    def has_case(self) -> bool:
        """Whether the prose has both capital and small letters, so that a capital can mark a name."""
        prose = _CODE_OR_EMAIL.sub("", self.text)
        return prose not in (prose.lower(), prose.upper())

    @cached_property
    def sentences(self) -> list[Bounds]:
        """Without the spaces around them. A line break ends one, unless it only wraps the line."""
        text = self.text
        if self.has_case:  # or else a small letter after the break says nothing
            text = _WRAPPED.sub(lambda match: " " * len(match[0]), text)
        ends = [match.end() for match in _SENTENCE_END.finditer(text)]
        sentences = []
        for start, end in pairwise([0, *ends, len(text)]):
            sentence = text[start:end]
            if sentence.strip():
                trimmed_start = end - len(sentence.lstrip())
                trimmed_end = start + len(sentence.rstrip())
                sentences.append((trimmed_start, trimmed_end))
        return sentences

    def bounds(self, first: int, after: int) -> Bounds:
        return self.words[first].start, self.words[after - 1].end

    def spelled(self, word: int) -> str:
        start, end, _ = self.words[word]
        return self.text[start:end]

    def phrase(self, first: int, after: int) -> str:
        """These words as the text spells them, with whatever stands between them."""
        start, end = self.bounds(first, after)
        return self.text[start:end]

    def gap_before(self, word: int) -> str:
        """What stands between this word and the one before it. `word` may be the count of words."""
        start = self.words[word - 1].end if word else 0
        end = self.words[word].start if word < len(self.words) else None
        return self.text[start:end]

    def first_word_from(self, offset: int) -> int:
        return bisect_left(self.words, (offset,))

    def words_in(self, start: int, end: int) -> list[Word]:
        return self.words[self.first_word_from(start) : self.first_word_from(end)]

    def count_words(self, start: int, end: int) -> int:
        return len(self.words_in(start, end))

    def folded_in(self, start: int, end: int) -> list[str]:
        return self.folded[self.first_word_from(start) : self.first_word_from(end)]

    def sentence_at(self, offset: int) -> Bounds:
        following = bisect_right(self.sentences, (offset, len(self.text)))
        return self.sentences[max(0, following - 1)]

    def opens_a_sentence(self, offset: int) -> bool:
        return self.sentence_at(offset)[0] == offset

    def is_in_the_first_sentence(self, offset: int) -> bool:
        """Sentences without a word, such as a line of dashes, do not count."""
        start, _ = self.sentence_at(offset)
        return self.first_word_from(start) == 0

    def is_lower_case(self, offset: int) -> bool:
        """Whether a small letter stands here, in a text whose names would have a capital."""
        return self.has_case and self.text[offset].islower()
