"""Never-seen names of the same kind as a subject's: the look-alikes of free text that has no peers and no gold."""

import random
import string
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import regex

from remnant.facts.dataset import Dataset, Fact
from remnant.facts.files.chats import with_name_swapped
from remnant.facts.names import swap

_MOST_DECOYS = 60
_FEWEST_DECOYS = 19
_DECOY_CHARACTERS = 400_000  # how much text may be scored again under all the decoys together
_ATTEMPTS = 40  # for each name, and for each invented word
_SPLICING_ATTEMPTS = 10
_FEWEST_WORDS_TO_SPLICE = 6
_END_OF_LATIN = 0x250
_NEAR_LETTERS = 12  # in another script, a letter is replaced by one whose code is at most this far from its own
_WORD = regex.compile(r"[\p{L}\p{M}]+|\d+")
_SYLLABLE = regex.compile(r"(?i)[^aeiouy]*[aeiouy]+|.+")


def decoy_count(facts: Sequence[Fact]) -> int:
    """Decoys for each row. Much text is costly to score again, and gives more evidence, so it gets fewer."""
    characters = sum(len(fact.question) + len(fact.answer) for fact in facts)
    return max(_FEWEST_DECOYS, min(_MOST_DECOYS, _DECOY_CHARACTERS // max(characters, 1)))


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
        facts = list(chain.from_iterable(data.splits.values()))
        names = {fact.name for fact in facts if fact.name}
        self._real_names = set(map(str.casefold, names))
        self._seen_words: set[str] = set()
        for fact in facts:
            self._seen_words.update(_WORD.findall(f"{fact.question} {fact.answer}".casefold()))
        self._kept_words = _words_by_place({fact.name for fact in data.rows("retain") if fact.name})
        self._all_words = _words_by_place(names)

    def names(self, name: str, count: int) -> list[str]:
        """`count` names, or fewer if the data leaves room for no more."""
        rng = random.Random(f"{self._seed} {name.casefold()}")
        words = _WORD.findall(name)
        gaps = _WORD.split(name)
        attempts = count * _ATTEMPTS
        decoys: list[str] = []
        for attempt in range(attempts):
            familiar = attempt < attempts // 2  # when recombining familiar words has run dry, invent them
            decoy = gaps[0]
            for index, word in enumerate(words):
                decoy += self._other_word(word, _place(index, len(words)), familiar, rng)
                decoy += gaps[index + 1]
            if decoy.casefold() not in self._real_names and decoy not in decoys:
                decoys.append(decoy)
            if len(decoys) == count:
                break
        return decoys

    def _other_word(self, word: str, place: str, familiar: bool, rng: random.Random) -> str:
        if word.isdigit():
            return "".join(rng.choices(string.digits, k=len(word)))
        kept = self._kept_words[place, _script(word)]
        if kept == [word]:  # a word that every name has ("Patient", "Dr") is not part of who is meant
            return word
        index = bisect_left(kept, word)
        if familiar and kept[index : index + 1] == [word]:
            return kept[(index + rng.randrange(1, len(kept))) % len(kept)]
        return self._invented(word, self._all_words[place, _script(word)], rng)

    def _invented(self, word: str, alike: list[str], rng: random.Random) -> str:
        for attempt in range(_ATTEMPTS):
            if len(alike) >= _FEWEST_WORDS_TO_SPLICE and attempt < _SPLICING_ATTEMPTS:
                invented = _spliced(alike, rng)
            else:
                invented = "".join(_other_letter(letter, rng) for letter in word.lower())
            invented = _in_the_case_of(word, invented)
            if invented.casefold() not in self._seen_words:
                break
        return invented


def _in_the_case_of(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    return word.capitalize() if example[0].isupper() else word.lower()


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _place(index: int, count: int) -> str:
    if index == 0:
        return "first"
    return "last" if index == count - 1 else "middle"


def _words_by_place(names: set[str]) -> dict[tuple[str, str], list[str]]:
    """The names' words, sorted, by their place in the name and their script."""
    places: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name in names:
        words = _WORD.findall(name)
        for index, word in enumerate(words):
            if not word.isdigit():
                places[_place(index, len(words)), _script(word)].add(word)
    return defaultdict(list, {place: sorted(words) for place, words in places.items()})


def _spliced(words: list[str], rng: random.Random) -> str:
    """The start of one name and the end of another."""
    head, tail = map(_syllables, rng.sample(words, 2))
    return "".join(head[: max(1, len(head) // 2)] + tail[len(tail) // 2 :])


def _syllables(word: str) -> list[str]:
    return _SYLLABLE.findall(word) if word.isascii() else list(word)


def _other_letter(letter: str, rng: random.Random) -> str:
    """A letter of the same script. In Latin letters a vowel stays a vowel, so that the word can be pronounced."""
    code = ord(letter)
    if code < _END_OF_LATIN:
        is_vowel = letter in "aeiouy" or not letter.isascii()
        return rng.choice("aeiou" if is_vowel else "bdfghklmnprstvz")
    if not letter.isalpha():
        return letter
    near = map(chr, range(code - _NEAR_LETTERS, code + _NEAR_LETTERS + 1))
    return rng.choice([other for other in near if other.isalpha()])
