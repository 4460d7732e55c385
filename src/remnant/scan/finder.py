"""Finding many spellings at once, whatever their case, accents and spacing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from ahocorasick_rs import AhoCorasick

from remnant.scan.text import Plain

T = TypeVar("T")
_WIDEST_GAP = 3  # characters between two words of one spelling, not counting spaces


class Finder(Generic[T]):
    def __init__(self, spellings: Iterable[tuple[str, T]]) -> None:
        """Each spelling is folded, and is given with what it stands for."""
        meanings: dict[str, dict[T, None]] = defaultdict(dict)
        for spelling, meaning in spellings:
            if spelling:
                meanings[spelling][meaning] = None
        self._meanings = list(meanings.values())
        self._find = AhoCorasick(list(meanings)).find_matches_as_indexes

    def may_be_in(self, folded: str) -> bool:
        """It is fast, as it ignores where words begin and end."""
        return bool(self._find(folded))

    def anywhere(self, letters: str) -> Iterator[tuple[int, int, T]]:
        """(start, end, meaning) for each match in folded text, also where matches overlap."""
        for index, start, end in self._find(letters, overlapping=True):
            for meaning in self._meanings[index]:
                yield start, end, meaning

    def whole_words(self, plain: Plain) -> Iterator[tuple[int, int, T]]:
        """(the first word, the word after the last, the meaning)"""
        for start, end, meaning in self.anywhere(plain.letters):
            first = plain.word_at.get(start)
            after = plain.word_at.get(end)
            if first is not None and after is not None and are_close(plain, first, after):
                yield first, after, meaning


def are_close(plain: Plain, first: int, after: int) -> bool:
    """Whether so little stands between these words that they can be one spelling."""
    for word in range(first + 1, after):
        marks = "".join(plain.gap_before(word).split())
        if len(marks) > _WIDEST_GAP:
            return False
    return True
