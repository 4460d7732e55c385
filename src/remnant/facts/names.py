"""Finding a subject's name in text, and swapping it for another."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from remnant.scan.text import UNSPACED_SCRIPTS

_LONGEST_NAME = 200  # characters; searching for longer text is slow, and it is no name
_SHORTEST_WORD = 3  # a shorter word of a name does not stand for the name
_WHOLE_NAME = -1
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
        first_word = match[0].partition(" ")[0]
        if first_word in _SENTENCE_OPENERS or (start == 0 and first_word == match[0]):
            start += len(first_word) + 1
        if 0 < end - start <= _LONGEST_NAME:
            yield start, end


def capitalised_runs(text: str) -> list[str]:
    return [text[start:end] for start, end in capitalised_spans(text)]


def likely_name(question: str) -> str | None:
    return max(capitalised_runs(question), key=lambda run: len(run.split()), default=None)


def commonest_name(texts: Iterable[str]) -> str | None:
    """The run of two or more capitalised words that appears in the most texts."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(run for run in dict.fromkeys(capitalised_runs(text)) if " " in run)
    return counts.most_common(1)[0][0] if counts else None


class _Match(NamedTuple):
    start: int
    word: int  # the index of the word of the name, or `_WHOLE_NAME`
    end: int


def _exact_matches(text: str, wanted: str, word: int) -> Iterator[_Match]:
    start = text.find(wanted)
    while start >= 0:
        yield _Match(start, word, start + len(wanted))
        start = text.find(wanted, start + 1)


@lru_cache(maxsize=16384)
def _in_any_case(name: str) -> regex.Pattern[str]:
    return regex.compile(regex.escape(name), regex.V1 | regex.IGNORECASE)


def _candidates(text: str, name: str) -> list[_Match]:
    """The whole name in any letter case, and each capitalised or numbered word of it. They may overlap."""
    # A pattern is slow to compile. It is needed only beyond ASCII, where a change of case can change the length.
    if text.isascii() and name.isascii():
        matches = list(_exact_matches(text.lower(), name.lower(), _WHOLE_NAME))
    else:
        wholes = _in_any_case(name).finditer(text, overlapped=True)
        matches = [_Match(whole.start(), _WHOLE_NAME, whole.end()) for whole in wholes]
    for index, word in enumerate(name.split()):
        if word in text and len(word) >= _SHORTEST_WORD and not word.islower() and word != name:
            matches += _exact_matches(text, word, index)
    return sorted(matches)


def _matches(text: str, name: str) -> list[_Match]:
    """The candidates that are not part of a longer word, nor of an earlier match."""
    text = text.replace("’", "'")
    name = name.replace("’", "'")
    matches = []
    done = 0
    for match in _candidates(text, name):
        if match.start < done:
            continue
        begins_inside = match.start and _WORD_LETTER.match(text, match.start - 1) and _WORD_LETTER.match(name)
        ends_inside = _WORD_LETTER.match(text, match.end) and _WORD_LETTER.match(name[-1])
        if not begins_inside and not ends_inside:
            matches.append(match)
            done = match.end
    return matches


def mentions(text: str, name: str) -> list[tuple[int, int]]:
    return [(match.start, match.end) for match in _matches(text, name)]


def spelling(text: str, name: str) -> str | None:
    """`name` as `text` spells it; `name` itself if only a word of it appears; else None."""
    if len(name) > _LONGEST_NAME:
        return None
    matches = _matches(text, name)
    for start, word, end in matches:
        if word == _WHOLE_NAME:
            return text[start:end]
    return name if matches else None


def swap(text: str, name: str, other: str) -> str:
    """Replaces `name` with `other` in `text`. A lone word of the name becomes the matching word of `other`."""
    swapped = ""
    done = 0
    for start, word, end in _matches(text, name):
        swapped += text[done:start] + _counterpart(word, name, other)
        done = end
    return swapped + text[done:]


def _counterpart(word: int, name: str, other: str) -> str:
    if word == _WHOLE_NAME:
        return other
    other_words = other.split()
    if word == len(name.split()) - 1 or word >= len(other_words):
        return other_words[-1]
    return other_words[word]
