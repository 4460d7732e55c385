"""The chance of guessing every word of a value, such as a passphrase."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import regex

_NEXT_WORD_CHANCE = 0.25  # of a new word after another new word; high, because words come in phrases
_WORD = regex.compile(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})|\p{N}+|\p{L}")  # RedFox42 is three words


def words_of(value: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(value.rpartition("@")[2])]


class WordCounts:
    """How the values of one field are made of words."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = 0
        self._words = 0
        self._counts: Counter[object] = Counter()
        for words in map(words_of, values):
            self._values += 1
            self._words += len(words)
            self._counts.update(_keys(words))

    def chance(self, value: str, given: Iterable[str]) -> float:
        """P(a guess has all the words of `value` that are not `given`), for a value that one subject alone holds.

        It is a product over the words. Each gets the highest of its rates in the other values: after the same word,
        at the same position from either end, and anywhere.
        """
        words = words_of(value)
        given = set(given)
        if given.issuperset(words):
            return 1.0
        in_others = {key: max(0, self._counts[key] - count) for key, count in Counter(_keys(words)).items()}
        chance = 1.0
        follows_a_new_word = False
        for index, word in enumerate(words):
            if word in given:
                continue
            is_new = not in_others[word]
            if is_new and follows_a_new_word:
                chance *= _NEXT_WORD_CHANCE
                continue
            follows_a_new_word |= is_new
            in_this_place = max(in_others[word, index], in_others[word, index - len(words)])
            rates = [(in_this_place + 0.5) / self._values, in_others[word] / self._words]
            if index:
                previous = words[index - 1]
                rates.append(in_others[previous, word] / max(1, in_others[previous]))
            chance *= min(1.0, max(rates))
        return chance


def _keys(words: Sequence[str]) -> list[object]:
    """What is counted: each word, each pair of words, and each word with its position from either end."""
    keys: list[object] = [*words, *pairwise(words)]
    for index, word in enumerate(words):
        keys += (word, index), (word, index - len(words))
    return keys
