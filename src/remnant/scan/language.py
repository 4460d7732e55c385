"""Which words are ordinary in a text's language. The lists are those of wordfreq and nicknames, loaded on first use."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import chain, islice

from remnant.pronouns import PRONOUNS, Pronouns
from remnant.scan.first_names import first_names
from remnant.scan.text import fold

# A word's rank in its language, from the most frequent one.
GRAMMAR = 150  # "the", "with"
EVERYDAY = 1500  # "street", "bank"
ORDINARY = 5000  # "customer", "screen"
UNLISTED = 10**6
_TELLING = 300  # words up to this rank tell a language from the others; those with accents do up to EVERYDAY
_TELLING_LETTER = 15  # a word of one ASCII letter must rank below this
_WEIGHT_OF_FREQUENCY = 0.5  # a word's vote is 1 + this * ln(_TELLING / rank), and at least 1
_IN_EVERY_LANGUAGE = ("a", "e", "i", "o", "s")
_HEAD_START_OF_ENGLISH = 2
_LONG_WORD = 4  # letters
_FOREIGN_SHARE = 0.75  # of the long words: a text with so many that English lacks is not English
_FEWEST_FOREIGN = 2  # one such word may be a typo
_NAMES_STAY_AS_THEY_ARE = frozenset("en de nl fr es ca it pt sv da nb id ms fil vi zh ja ko".split())  # noqa: SIM905


def _frequent_words(code: str) -> Iterable[str]:
    import wordfreq

    # Its own getters would keep every language's list in memory.
    return chain.from_iterable(wordfreq.read_cBpack(wordfreq.available_languages("small")[code]))


def _is_telling(word: str, rank: int) -> bool:
    if not word.isalpha() or word in _IN_EVERY_LANGUAGE:
        return False
    if not word.isascii():
        return True
    return rank < _TELLING_LETTER if len(word) == 1 else rank <= _TELLING


@cache
def _votes() -> dict[str, dict[str, float]]:
    """A word -> how strongly it points to each language."""
    import wordfreq

    votes: dict[str, dict[str, float]] = defaultdict(dict)
    for code in sorted(wordfreq.available_languages("small")):
        for rank, word in enumerate(islice(_frequent_words(code), EVERYDAY), 1):
            if _is_telling(word, rank):
                bonus = _WEIGHT_OF_FREQUENCY * math.log(_TELLING / rank)
                votes[word].setdefault(code, 1 + max(0, bonus))
    return dict(votes)


@cache
def _nicknames() -> dict[str, set[str]]:
    import nicknames

    return nicknames.NickNamer().nickname_lookup


def is_given_name(folded: str) -> bool:
    return folded in _nicknames()


@cache
def is_nickname(folded: str) -> bool:
    return any(folded in short for short in _nicknames().values())


@cache
def other_forms(given_name: str) -> frozenset[str]:
    """Peggy for Margaret, and Margaret for Peggy."""
    longer = (name for name, short in _nicknames().items() if given_name in short)
    shorter = _nicknames().get(given_name, ())
    return frozenset(chain(longer, shorter))


class Language:
    """Use `language` or `language_of`. An empty code stands for one that is not known."""

    def __init__(self, code: str) -> None:
        self.code = code

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return language, (self.code,)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        ranks: dict[str, int] = {}
        if self.code:
            for rank, word in enumerate(_frequent_words(self.code)):
                ranks.setdefault(fold(word), rank)
        return ranks

    def rank(self, folded: str) -> int:
        """Records in any language have English words too, so the lower of the two ranks counts."""
        in_english = language("en")._ranks.get(folded, UNLISTED)
        return min(self._ranks.get(folded, UNLISTED), in_english)

    def has_the_first_name(self, folded: str) -> bool:
        return is_given_name(folded) or (self.code != "en" and folded in first_names(self.code))

    @property
    def inflects_names(self) -> bool:
        return self.code not in _NAMES_STAY_AS_THEY_ARE

    @cached_property
    def pronouns(self) -> dict[str, str]:
        """A word in lower case -> the field of `Pronouns` that has it."""
        kinds: dict[str, str] = {}
        for kind, words in PRONOUNS.get(self.code, Pronouns())._asdict().items():
            kinds |= dict.fromkeys(words.split(), kind)
        return kinds


@cache
def language(code: str) -> Language:
    return Language(code)


def language_of(words: Iterable[str]) -> Language:
    """`words` are as the text spells them."""
    spelled = {word.casefold() for word in words}
    votes = Counter[str]()
    if all(map(str.isascii, spelled)):
        votes["en"] = _HEAD_START_OF_ENGLISH
    for word in sorted(spelled):
        votes.update(_votes().get(word, {}))
    if _cannot_be_english(spelled):
        del votes["en"]
    winner = max(sorted(votes), key=votes.__getitem__, default="")
    return language(winner)


def _cannot_be_english(words: Iterable[str]) -> bool:
    long_words = [word for word in words if len(word) >= _LONG_WORD and word.isalpha()]
    foreign = sum(language("en").rank(word) == UNLISTED for word in long_words)
    return foreign >= max(_FEWEST_FOREIGN, _FOREIGN_SHARE * len(long_words))
