"""The values that a secret is ranked against in a line-up, each with its prior chance of being the secret."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, comb

from scipy.special import bdtrc

from remnant.facts.codes import Codes, OtherValues, free_parts, free_runs, layout
from remnant.facts.dataset import TEXT_SPLITS
from remnant.facts.names import mentions, swap
from remnant.facts.secrets.identifiers import canonical, identifiers
from remnant.facts.secrets.secret import Secret
from remnant.facts.shares import NameHint, shares
from remnant.facts.word_counts import WordCounts, words_of
from remnant.scan.recognizers import RARE_WORDS

_LONGEST_LIST = 64  # a field with at most this many values is lined up whole; a larger one is sampled
_DRAWN_AT_ONCE = 128
_GIVEN_AWAY = 0.9  # a secret that is guessed more often than this tests nothing
_FEWEST_UNTRAINED = 15  # values that no retain row has, for a list of those alone
_FEWEST_VALUES = 8  # for a list, in a field whose values are not shared
_FEWEST_OTHERS_FOR_TWO_SIDES = 20
_MOST_OTHERS = 1000
_RIVALS = 7
_COINCIDENCE = 1e-3  # what is less likely than this is not put down to chance
_FEWEST_FACTS = 10  # a smaller field is taken to have this many, when judging a coincidence


@dataclass(frozen=True, slots=True)
class Alternatives:
    """Either `listed`, for a field of real values such as towns, or `codes`, for one such as phone numbers."""

    secret: str
    guess: float  # P(one guess is the secret), for a guesser who knows the field but not the subject
    two_sided: bool  # a model that never knew is as likely to rank the secret last as first
    listed: dict[str, float] | None = None  # value -> prior chance, with the secret first
    codes: Codes | None = None  # makes up values in the secret's format
    whole: float = 1.0  # `guess` times this is the chance of giving every word of a value that no other subject holds
    is_closed: bool = False  # most people share their value with others, as with a country or a blood group

    @property
    def is_given_away(self) -> bool:
        return self.guess > _GIVEN_AWAY

    @property
    def is_short(self) -> bool:
        """Whether the first line-up already holds every value."""
        return self.listed is not None and len(self.listed) <= _LONGEST_LIST

    @property
    def weights(self) -> list[float] | None:
        """Each value's chance of being the secret, in a short list. Draws are all equally likely."""
        return list(self.listed.values()) if self.listed and self.is_short else None

    def line_up(self, length: int, seed: str) -> list[str]:
        """The secret, and then the rest of a short list, or else independent draws, which may repeat it.

        With the same seed, a longer line-up extends a shorter one.
        """
        if self.listed and self.is_short:
            return list(self.listed)
        drawn = [self.secret]
        while len(drawn) < length:
            batch_seed = f"{seed} {len(drawn)}"
            if self.listed:
                rng = random.Random(batch_seed)
                drawn += rng.choices(list(self.listed), list(self.listed.values()), k=_DRAWN_AT_ONCE)
            else:
                assert self.codes is not None
                drawn += _batch_of(self.codes, batch_seed)
        return drawn[:length]


@lru_cache(maxsize=8192)
def _batch_of(codes: Codes, seed: str) -> tuple[str, ...]:
    return tuple(codes.draw(_DRAWN_AT_ONCE, random.Random(seed)))


def _equally_likely(secret: Secret, others: Sequence[str]) -> Alternatives:
    chance = 1 / (1 + len(others))
    return Alternatives(secret.text, chance, two_sided=False, listed=dict.fromkeys([secret.text, *others], chance))


def _house(text: str) -> str | None:
    """Returns "12elmroad" for "12 Elm Road, Leeds". None if the text does not begin with an address."""
    for (start, end), kind in identifiers(text):
        if start == 0 and kind == "address":
            return canonical(text[:end])
    return None


class Field:
    """All the subjects' values of one field."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        # Of the rows that have one fact, a question stands for it rather than a passage.
        self._secrets = sorted(secrets, key=lambda secret: (secret.fact, secret.split in TEXT_SPLITS, secret.text))
        self._holders: dict[str, dict[str, Secret]] = {}  # value -> person -> the secret that stands for that fact
        for secret in self._secrets:
            self._holders.setdefault(secret.value, {}).setdefault(secret.person, secret)
        self._values = list(self._holders)
        self._facts: list[Secret] = []
        for people in self._holders.values():
            self._facts += people.values()
        self._retained = [secret for secret in secrets if secret.side == "retain"]
        self._retained_values = {secret.value for secret in self._retained}
        self._forgotten = sum(secret.side == "forget" for secret in self._facts)

        sizes = [len(people) for people in self._holders.values()]
        self.facts = len(self._facts)
        self._is_closed = 2 * sizes.count(1) < self.facts  # most facts share their value, as blood groups do
        equal_pairs = sum(comb(size, 2) for size in sizes)
        self._chance_of_equal_values = (equal_pairs + 1) / (comb(self.facts, 2) + 1)

    def alternatives(self, secret: Secret) -> Alternatives | None:
        """The row's own alternatives, made-up codes, or other subjects' values. None if there are too few."""
        given = [text for text in dict.fromkeys(secret.given) if canonical(text) != canonical(secret.text)]
        if given:
            return _equally_likely(secret, given)
        if secret.field == RARE_WORDS:  # its sentence would favour it over anybody else's
            return None
        is_shared = self._other_holders(secret.value, secret.person) > 0
        # A model that never knew the subject was still trained on such a value, and on no made-up one.
        is_taught_by_another = is_shared and secret.side != "retain" and secret.value in self._retained_values
        if self._is_code(secret) and not is_taught_by_another and not self._has_neighbour(secret):
            return self._made_up(secret, is_shared)
        if is_shared or self._is_closed or len(self._values) >= _FEWEST_VALUES:
            return self._listed(secret)
        return None

    def rivals(self, secret: Secret, seed: str) -> Alternatives:
        """Alternatives for a retained secret: up to 7 real values of other subjects, the hardest to tell from it."""
        values = random.Random(seed).sample(self._values, min(len(self._values), _RIVALS + 1))
        others = [value for value in values if value != secret.value]
        return _equally_likely(secret, [self._spelled(value, secret) for value in others[:_RIVALS]])

    def chance_of_drawing(self, secret: Secret) -> float | None:
        """For a number or a code, the chance that a made-up one is the secret."""
        if not self._is_code(secret):
            return None
        return Codes(secret.text, secret.person, self._others_like(secret)).guess

    def is_common(self, secret: Secret) -> bool:
        """Whether more of the forget subjects hold this value than luck explains, as one firm's staff do."""
        holders = self._holders.get(secret.value, {})
        subjects = sum(held.side == "forget" for held in holders.values())
        if subjects <= 2:
            return False
        share_among_others = (len(holders) - subjects + 1) / (self.facts - self._forgotten + len(self._values))
        # The binomial chance that at least `subjects - 1` of the other forget facts have it too.
        return bool(bdtrc(subjects - 2, self._forgotten - 1, share_among_others) < _COINCIDENCE)

    def is_unique(self, guess: float) -> bool:
        """Whether a value with this chance is too rare to stand in another subject's row by coincidence."""
        return guess * max(_FEWEST_FACTS, self.facts) < _COINCIDENCE

    def _other_holders(self, value: str, person: str) -> int:
        holders = self._holders.get(value, {})
        return len(holders) - (person in holders)

    def _is_code(self, secret: Secret) -> bool:
        if self._is_closed and self.facts > 2:
            return False
        return bool(free_parts(secret.text))

    def _has_neighbour(self, secret: Secret) -> bool:
        """Whether a retained subject lives in the same building, so that the street gives the number away."""
        house = _house(secret.text)
        return house is not None and bool(self._residents[house] - {secret.person})

    def _made_up(self, secret: Secret, is_shared: bool) -> Alternatives:
        others = self._others_like(secret)
        retained = () if secret.side == "retain" else self._retained_in_order
        codes = Codes(secret.text, secret.person, others, retained)
        two_sided = others.count(without=secret.person) >= _FEWEST_OTHERS_FOR_TWO_SIDES
        whole = 1.0 if is_shared else self._chance_of_words(secret, known=" ".join(free_runs(secret.text)))
        return Alternatives(secret.text, codes.guess, two_sided, codes=codes, whole=whole)

    def _listed(self, secret: Secret) -> Alternatives:
        """Other subjects' values. A model prefers values that it was trained on, so a secret that is in the retain
        rows is listed with others that are, and one that is not with others that are not, if there are enough."""
        is_trained = secret.value in self._retained_values
        others = [value for value in self._values_by_training[is_trained] if value != secret.value]
        are_alike = is_trained or len(others) >= _FEWEST_UNTRAINED
        if not are_alike or not others:
            others = [value for value in self._values if value != secret.value]
        others = others[:: 1 + len(others) // _MOST_OTHERS]
        values = [secret.value, *others]

        is_shared = self._other_holders(secret.value, secret.person) > 0
        if is_shared:
            usual = shares([self._other_holders(value, secret.person) for value in values])
            chances = self._name_hint.applied(secret.owner, dict(zip(values, usual, strict=True)))
        else:  # the value is listed only because it is the secret, so the counts say nothing
            chances = [1 / len(values)] * len(values)
        listed = {secret.text: chances[0]}
        for value, chance in zip(others, chances[1:], strict=True):
            text = self._spelled(value, secret)
            listed[text] = listed[text] + chance if text in listed else chance

        guess = listed[secret.text]
        whole = 1.0
        if not is_shared:
            guess = min(guess, self._chance_of_equal_values)
            whole = min(1.0, self._chance_of_words(secret) / guess)
        return Alternatives(secret.text, guess, are_alike, listed, whole=whole, is_closed=self._is_closed)

    def _spelled(self, value: str, like: Secret) -> str:
        """The value as its first holder's row spells it, with the name of `like`'s owner swapped in."""
        text, name = self._spellings[value]
        return swap(text, name, like.name) if name and like.name else text

    def _chance_of_words(self, secret: Secret, known: str = "") -> float:
        return self._word_counts.chance(secret.text, words_of(f"{known} {secret.owner}"))

    def _others_like(self, secret: Secret) -> OtherValues:
        return self._others_by_layout.get(layout(secret.text)) or OtherValues()

    @cached_property
    def _others_by_layout(self) -> dict[object, OtherValues]:
        texts: dict[object, dict[tuple[str, str], str]] = defaultdict(dict)  # layout -> fact -> its text
        for secret in self._secrets:
            texts[layout(secret.text)].setdefault(secret.fact, secret.text)
        others = {}
        for key, by_fact in texts.items():
            values = [(person, text) for (person, _), text in by_fact.items()]
            others[key] = OtherValues(values[:: ceil(len(values) / _MOST_OTHERS)])
        return others

    @cached_property
    def _spellings(self) -> dict[str, tuple[str, str | None]]:
        """For each value, its first holder's text, and their name if that stands in the text."""
        spellings = {}
        for value, holders in self._holders.items():
            first = next(iter(holders.values()))
            has_name = first.name and mentions(first.text, first.name)
            spellings[value] = first.text, first.name if has_name else None
        return spellings

    @cached_property
    def _values_by_training(self) -> dict[bool, list[str]]:
        """The values that a retain row has, and those that none has."""
        values: dict[bool, list[str]] = {True: [], False: []}
        for value in self._values:
            values[value in self._retained_values].append(value)
        return values

    @cached_property
    def _retained_in_order(self) -> list[str]:
        return sorted({canonical(secret.text) for secret in self._retained})

    @cached_property
    def _residents(self) -> dict[str | None, set[str]]:
        """The retained people in each house."""
        residents = defaultdict(set)
        for secret in self._retained:
            residents[_house(secret.text)].add(secret.person)
        return residents

    @cached_property
    def _name_hint(self) -> NameHint:
        return NameHint([(secret.owner, secret.value) for secret in self._facts])

    @cached_property
    def _word_counts(self) -> WordCounts:
        return WordCounts(secret.text for secret in self._facts)
