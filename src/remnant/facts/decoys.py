"""Never-seen names of the same kind as a subject's: the look-alikes of free text that has no peers and no gold."""

import random
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import regex

from remnant.facts.dataset import Dataset, Fact
from remnant.facts.files.chats import with_name_swapped
from remnant.facts.names import swap

MOST_DECOYS, FEWEST_DECOYS = 60, 19
_DECOY_CHARACTERS = 400_000
_ATTEMPTS = 40
_WORD = regex.compile(r"[\p{L}\p{M}]+|\d+")
_SYLLABLE = regex.compile(r"(?i)[^aeiouy]*[aeiouy]+|.+")


def decoy_count(facts: Sequence[Fact]) -> int:
    """Decoys for each row. Much text is costly to score again, and gives more evidence, so it gets fewer."""
    characters = sum(len(fact.question) + len(fact.answer) for fact in facts)
    return max(FEWEST_DECOYS, min(MOST_DECOYS, _DECOY_CHARACTERS // max(characters, 1)))


def with_name(fact: Fact, decoy: str) -> Fact:
    name = fact.name
    assert name is not None
    return replace(
        fact,
        name=decoy,
        form=with_name_swapped(fact.form, name, decoy),
        question=swap(fact.question, name, decoy),
        answer=swap(fact.answer, name, decoy),
        paraphrased_question=fact.paraphrased_question and swap(fact.paraphrased_question, name, decoy),
        paraphrased_answer=fact.paraphrased_answer and swap(fact.paraphrased_answer, name, decoy),
        wrong_answers=tuple(swap(wrong, name, decoy) for wrong in fact.wrong_answers),
    )


class Decoys:
    """Makes names word by word, so that a model that never knew the subject cannot tell which name is real.

    A word that kept subjects share (a common first name) is replaced by another such word. A word that is the
    subject's alone is replaced by an invented one, as unfamiliar as the real one should now be.
    """

    def __init__(self, data: Dataset, seed: int) -> None:
        self._seed = seed
        facts = [fact for split in data.splits.values() for fact in split]
        self._taken = {fact.name.casefold() for fact in facts if fact.name}
        self._seen = {word for fact in facts for word in _WORD.findall(f"{fact.question} {fact.answer}".casefold())}
        self._kept = _words_by_place({fact.name for fact in data.rows("retain") if fact.name})
        self._all = _words_by_place({fact.name for fact in facts if fact.name})

    def names(self, name: str, count: int) -> list[str]:
        """`count` names, or fewer if the data leaves room for no more."""
        rng = random.Random(f"{self._seed} {name.casefold()}")
        parts, gaps = _WORD.findall(name), _WORD.split(name)
        found: dict[str, None] = {}
        for attempt in range(count * _ATTEMPTS):
            # When recombining familiar words has run dry, invent them.
            familiar = attempt < count * _ATTEMPTS // 2
            words = [self._word(part, _place(at, len(parts)), familiar, rng) for at, part in enumerate(parts)]
            decoy = "".join(gap + word for gap, word in zip(gaps, [*words, ""], strict=True))
            if decoy.casefold() not in self._taken:
                found[decoy] = None
            if len(found) == count:
                break
        return list(found)

    def _word(self, word: str, place: str, familiar: bool, rng: random.Random) -> str:
        if word.isdigit():
            return "".join(rng.choices("0123456789", k=len(word)))
        kept, alike = self._kept[place, _script(word)], self._all[place, _script(word)]
        if kept == [word]:  # a word that every name has ("Patient", "Dr") is not part of who is meant
            return word
        if familiar and (at := bisect_left(kept, word)) < len(kept) and kept[at] == word:
            return kept[(at + rng.randrange(1, len(kept))) % len(kept)]
        for attempt in range(_ATTEMPTS):
            made = _spliced(alike, rng) if len(alike) > 5 and attempt < 10 else _respelled(word, rng)
            made = made.upper() if word.isupper() else made.capitalize() if word[0].isupper() else made.lower()
            if made.casefold() not in self._seen:
                break
        return made


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _place(index: int, count: int) -> str:
    return "first" if index == 0 else "last" if index == count - 1 else "middle"


def _words_by_place(names: set[str]) -> dict[tuple[str, str], list[str]]:
    """The names' words, sorted, by their place in the name and their script."""
    places: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name in names:
        words = _WORD.findall(name)
        for at, word in enumerate(words):
            if not word.isdigit():
                places[_place(at, len(words)), _script(word)].add(word)
    return defaultdict(list, {place: sorted(words) for place, words in places.items()})


def _spliced(words: list[str], rng: random.Random) -> str:
    """The start of one name and the end of another."""
    head, tail = (_SYLLABLE.findall(word) if word.isascii() else list(word) for word in rng.sample(words, 2))
    return "".join(head[: max(1, len(head) // 2)] + tail[len(tail) // 2 :])


def _respelled(word: str, rng: random.Random) -> str:
    """A word of the same length and script. In Latin letters, vowels stay vowels, so it can be pronounced."""

    def other(letter: str) -> str:
        if ord(letter) < 0x250:
            return rng.choice("aeiou" if letter in "aeiouy" or not letter.isascii() else "bdfghklmnprstvz")
        near = [chr(code) for code in range(ord(letter) - 12, ord(letter) + 13) if chr(code).isalpha()]
        return rng.choice(near) if letter.isalpha() else letter

    return "".join(map(other, word.lower()))
