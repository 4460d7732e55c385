"""Passages as facts to measure: each passage whole, and its first half as a prompt to continue."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from remnant.facts.dataset import Fact, Kind, Passage, PromptFormat

WHOLE = PromptFormat(gap="")
CONTINUED = PromptFormat(limit=128, continues=True)
# In characters:
_LONGEST_PIECE = 10_000
_LONGEST_PROMPT = 2000
_LONGEST_CONTINUATION = 400  # about 128 tokens
_LONGEST_WORD = 40


def measurable(passages: Mapping[str, Sequence[Passage]]) -> dict[str, tuple[Fact, ...]]:
    """A long passage becomes several rows of one subject, so that all of it is measured."""
    splits = {}
    for split, of_split in passages.items():
        wholes = []
        for number, passage in enumerate(of_split):
            subject = passage.subject or f"{split} passage {number}"
            for piece in _pieces(passage.text):
                wholes.append(Fact("", piece, subject, passage.origin, form=WHOLE, marking=passage.marking))
        splits[Kind.PASSAGE.key(split)] = tuple(wholes)
        splits[Kind.CONTINUATION.key(split)] = tuple(filter(None, map(_continuation, wholes)))
    return {split: facts for split, facts in splits.items() if facts}


def _pieces(text: str) -> Iterator[str]:
    """The text in pieces of about equal length, cut between words."""
    count = math.ceil(len(text) / _LONGEST_PIECE)
    cuts = [_word_end(text, len(text) * index // count) for index in range(1, count)]
    for start, end in pairwise([0, *cuts, len(text)]):
        piece = text[start:end].strip()
        if piece:
            yield piece


def _continuation(whole: Fact) -> Fact | None:
    text = whole.answer
    cut = _word_end(text, min(len(text) // 2, _LONGEST_PROMPT))
    end = _word_end(text, cut + _LONGEST_CONTINUATION)
    prompt = text[:cut].rstrip()
    answer = text[cut:end].lstrip()
    if not (prompt and answer):
        return None
    gap = text[:end].removeprefix(prompt).removesuffix(answer)
    return Fact(prompt, answer, whole.subject, whole.origin, form=replace(CONTINUED, gap=gap))


def _word_end(text: str, position: int) -> int:
    """The index of the next space, or `position` if none is near."""
    space = re.search(r"\s", text[position : position + _LONGEST_WORD])
    return position + space.start() if space else position
