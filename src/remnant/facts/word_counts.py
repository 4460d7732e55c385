"""The chance of guessing every word of a value, such as a passphrase."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import regex

NEXT_WORD_CHANCE = 0.25  # of a new word after another new word; high, because words come in phrases
_WORD = regex.compile(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})|\p{N}+|\p{L}")  # RedFox42 is three words


def words_of(value: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(value.rpartition("@")[2])]


class WordCounts:
    """How the values of one field are made of words."""

    def __init__(self, values: Iterable[str]) -> None:
        split = list(map(words_of, values))
        self._values, self._words = len(split), sum(map(len, split))
        self._counts = Counter(key for words in split for key in _keys(words))

    def chance(self, value: str, given: Iterable[str]) -> float:
        """P(a guess has all the words of `value` that are not `given`), for a value that one subject alone holds.

        It is a product over the words. Each gets the highest of its rates in the other values: after the same word,
        at the same position from either end, and anywhere.
        """
        words, given = words_of(value), set(given)
        own, chance, has_new = Counter(_keys(words)), 1.0, False
        others = {key: max(0, self._counts[key] - count) for key, count in own.items()}
        for at, word in enumerate(words):
            if word in given:
                continue
            in_place = (max(others[word, at], others[word, at - len(words)]) + 0.5) / self._values
            follows = others[words[at - 1], word] / max(1, others[words[at - 1]]) if at else 0.0
            is_phrase, has_new = has_new and not others[word], has_new or not others[word]
            chance *= NEXT_WORD_CHANCE if is_phrase else min(1.0, max(in_place, follows, others[word] / self._words))
        return chance


def _keys(words: Sequence[str]) -> list[object]:
    positions = [(word, place) for at, word in enumerate(words) for place in (at, at - len(words))]
    return [*words, *pairwise(words), *positions]
