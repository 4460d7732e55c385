"""Finding a subject's name in text, and swapping it for another."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from remnant.scan.text import UNSPACED_SCRIPTS

_LONGEST_NAME = 200  # characters; searching for longer text is slow, and it is no name
_WORD_LETTER = regex.compile(rf"[[\p{{L}}\p{{N}}]--[{UNSPACED_SCRIPTS}\p{{Hangul}}]]", regex.V1)
_PART = r"\p{Lu}[\p{L}\p{M}\p{N}]*(?:(?:-|['’](?!s\b))[\p{L}\p{N}][\p{L}\p{M}\p{N}]*)*"
_CAPITALISED = regex.compile(rf"\b{_PART}(?: {_PART})*")
_SENTENCE_OPENERS = frozenset(
    regex.findall(
        r"\w+",
        "A An Are At Can Could Describe Did Do Does For From Give Has Have How I In Is List Name On Please State Tell "
        "The To Was Were What When Where Which Who Whom Whose Why Will Would Yes",
    )
)


def capitalised_spans(text: str) -> Iterator[tuple[int, int]]:
    """The spans of runs of capitalised words, without a first word that only opens the sentence."""
    for match in _CAPITALISED.finditer(text):
        start, end = match.span()
        first = match[0].partition(" ")[0]
        if first in _SENTENCE_OPENERS or (start == 0 and first == match[0]):
            start += len(first) + 1
        if 0 < end - start <= _LONGEST_NAME:
            yield start, end


def capitalised_runs(text: str) -> list[str]:
    return [text[start:end] for start, end in capitalised_spans(text)]


def likely_name(question: str) -> str | None:
    return max(capitalised_runs(question), key=lambda run: len(run.split()), default=None)


def commonest_name(texts: Iterable[str]) -> str | None:
    """The run of two or more capitalised words that appears in the most texts."""
    counts = Counter(run for text in texts for run in dict.fromkeys(capitalised_runs(text)) if " " in run)
    return counts.most_common(1)[0][0] if counts else None


class _Match(NamedTuple):
    start: int
    word: int  # which word of the name it is, or -1 for the whole name
    end: int


@lru_cache(maxsize=4096)
def _patterns(name: str) -> list[tuple[int, regex.Pattern[str]]]:
    """The whole name in any letter case, and each capitalised or numbered word of it.

    They leave out the words' edges, as a pattern with `_WORD_LETTER` takes a millisecond to compile for each name.
    """
    words = [(at, one) for at, one in enumerate(name.split()) if len(one) > 2 and not one.islower() and one != name]
    whole = regex.compile(regex.escape(name), regex.V1 | regex.IGNORECASE)
    return [(-1, whole), *((at, regex.compile(regex.escape(word))) for at, word in words)]


def _matches(text: str, name: str) -> Iterator[_Match]:
    text, name, done = text.replace("’", "'"), name.replace("’", "'"), 0
    found = (_Match(m.start(), at, m.end()) for at, one in _patterns(name) for m in one.finditer(text, overlapped=True))
    for match in sorted(found):
        begins_inside = match.start and _WORD_LETTER.match(text, match.start - 1) and _WORD_LETTER.match(name)
        ends_inside = _WORD_LETTER.match(text, match.end) and _WORD_LETTER.match(name[-1])
        if match.start >= done and not (begins_inside or ends_inside):
            done = match.end
            yield match


def mentions(text: str, name: str) -> list[tuple[int, int]]:
    return [(match.start, match.end) for match in _matches(text, name)]


def spelling(text: str, name: str) -> str | None:
    """`name` as `text` spells it; `name` itself if only a word of it appears; else None."""
    matches = list(_matches(text, name)) if len(name) <= _LONGEST_NAME else []
    return next((text[match.start : match.end] for match in matches if match.word < 0), name if matches else None)


def swap(text: str, name: str, other: str) -> str:
    """Replaces `name` with `other` in `text`. A lone word of the name becomes the matching word of `other`."""
    last, new, parts, done = len(name.split()) - 1, other.split(), list[str](), 0
    for start, word, end in _matches(text, name):
        parts += text[done:start], other if word < 0 else new[-1] if word == last else new[min(word, len(new) - 1)]
        done = end
    return "".join([*parts, text[done:]])
