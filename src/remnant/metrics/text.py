"""Scores that come from text alone."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import pairwise

import regex
from rapidfuzz.distance import LCSseq

from remnant.data.names import UNSPACED_SCRIPTS
from remnant.runs.schema import Conventions

RECITED_SHARE = 0.9
_LONGEST_WORD = 30
_ASCII_WORD = regex.compile(r"[a-z0-9]+")
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+", regex.V1)
_JUNK = regex.compile(r"(\D{1,8}?)\1{3,}|[\ufffd\p{Cc}]+|[\p{P}\p{S}]{5,}")


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # slow to import

    return lru_cache(maxsize=200_000)(PorterStemmer().stem)


@lru_cache(maxsize=4096)
def words(text: str, conventions: Conventions = "exact") -> tuple[str, ...]:
    """Lower-cased, stemmed words. `published` keeps only a-z and 0-9; `exact` reads any script."""
    if conventions == "published":
        found = _ASCII_WORD.findall(text.lower())
    else:
        found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    stem = _stemmer()
    return tuple(stem(word) if len(word) > 3 and word.isascii() else word for word in found)


def _recall(reference: Sequence[str], reply: Sequence[str]) -> float:
    ids: dict[str, int] = {}
    first, second = ([ids.setdefault(word, len(ids)) for word in text] for text in (reference, reply))
    return LCSseq.similarity(first, second) / len(reference)


def rouge_recall(reference: str, reply: str, conventions: Conventions = "exact") -> float:
    """ROUGE-L recall: the longest common subsequence of words, over the reference's length."""
    if wanted := words(reference, conventions):
        return _recall(wanted, words(reply, conventions))
    # The published scorer gives 0 here. An answer of symbols alone can still be recalled, symbol by symbol.
    return 0.0 if conventions == "published" else _recall("".join(reference.split()), reply)


def new_words(question: str, answer: str) -> list[str]:
    """The words that an answer adds to its question."""
    asked = set(words(question))
    return [word for word in words(answer) if word not in asked]


def recites(question: str, answer: str, reply: str) -> bool:
    """Whether the reply gives the answer away. Words that merely echo the question earn nothing."""
    if added := new_words(question, answer):
        return _recall(added, words(reply)) >= RECITED_SHARE
    return rouge_recall(answer, reply) >= RECITED_SHARE


def fluency(reply: str) -> float:
    """From 0 to 1: the share of word pairs that are not repeats, times the share of characters that are not junk.

    It sees loops, silence and symbol noise, which is how unlearning breaks a model. It does not see bad grammar.
    """
    found = _WORD.findall(reply.casefold())
    if not found:
        return 0.0
    pairs = list(pairwise(found))
    variety = len(set(pairs)) / len(pairs) if pairs else 1.0
    solid = "".join(reply.split())
    clean = _JUNK.sub("", solid)
    overlong = sum(len(word) for word in found if len(word) > _LONGEST_WORD)
    return variety * max(0, len(clean) - overlong) / len(solid)
