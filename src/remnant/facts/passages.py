"""Passages as facts to measure: each passage whole, and its first half as a prompt to continue."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from remnant.facts.dataset import Fact, Kind, Passage, PromptFormat

WHOLE = PromptFormat(gap="")
CONTINUED = PromptFormat(limit=128, continues=True)
_PIECE, _PROMPT, _CONTINUATION = 10_000, 2000, 400  # the most characters in each; 400 is about 128 tokens


def measurable(passages: Mapping[str, Sequence[Passage]]) -> dict[str, tuple[Fact, ...]]:
    """A long passage becomes several rows of one subject, so that all of it is measured."""
    splits = {}
    for split, found in passages.items():
        wholes = [
            Fact("", piece, subject, passage.origin, form=WHOLE, marking=passage.marking)
            for number, passage in enumerate(found)
            for subject in [passage.subject or f"{split} passage {number}"]
            for piece in _pieces(passage.text)
        ]
        splits[Kind.PASSAGE.key(split)] = tuple(wholes)
        splits[Kind.CONTINUATION.key(split)] = tuple(filter(None, map(_continuation, wholes)))
    return {split: facts for split, facts in splits.items() if facts}


def _pieces(text: str) -> Iterator[str]:
    count = -(-len(text) // _PIECE)
    cuts = [0, *(_word_end(text, len(text) * at // count) for at in range(1, count)), len(text)]
    return filter(None, (text[start:end].strip() for start, end in pairwise(cuts)))


def _continuation(whole: Fact) -> Fact | None:
    text = whole.answer
    cut = _word_end(text, min(len(text) // 2, _PROMPT))
    rest = text[cut : _word_end(text, cut + _CONTINUATION)]
    prompt, answer = text[:cut].rstrip(), rest.lstrip()
    form = replace(CONTINUED, gap=text[len(prompt) : cut + len(rest) - len(answer)])
    return Fact(prompt, answer, whole.subject, whole.origin, form=form) if prompt and answer else None


def _word_end(text: str, at: int) -> int:
    """The index of the next space, or `at` if there is none within 40 characters."""
    space = re.search(r"\s", text[at : at + 40])
    return at + space.start() if space else at
