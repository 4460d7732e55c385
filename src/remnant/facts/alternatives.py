"""The values that a secret is ranked against in a line-up, each with its prior chance of being the secret."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from scipy.special import bdtrc

from remnant.facts.codes import Codes, free_parts, layout
from remnant.facts.dataset import TEXT_SPLITS
from remnant.facts.names import swap
from remnant.facts.secrets.identifiers import canonical, identifiers
from remnant.facts.secrets.secret import Secret
from remnant.facts.shares import NameHint, shares
from remnant.facts.word_counts import WordCounts, words_of
from remnant.scan.recognizers import RARE_WORDS

_LONGEST_LIST = 64  # a field with at most this many values is lined up whole; a larger one is sampled
_FEWEST_UNTRAINED = 15
_FEWEST_VALUES = 8
_MOST_PEERS = 1000
_RIVALS = 7
_COINCIDENCE = 1e-3


@dataclass(frozen=True)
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
        return self.guess > 0.9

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
            rng = random.Random(f"{seed} {len(drawn)}")
            listed = self.listed or {}
            drawn += (
                self.codes.draw(128, rng) if self.codes else rng.choices(list(listed), list(listed.values()), k=128)
            )
        return drawn[:length]


def _house(text: str) -> str | None:
    """Returns "12elmroad" for "12 Elm Road, Leeds". None if the text does not begin with an address."""
    (start, end), kind = next(identifiers(text), ((0, 0), ""))
    return canonical(text[:end]) if (start, kind) == (0, "address") else None


class Field:
    """All the subjects' values of one field."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        ordered = sorted(secrets, key=lambda secret: (secret.fact, secret.split in TEXT_SPLITS, secret.text))
        self._holders: dict[str, dict[str, Secret]] = defaultdict(dict)
        layouts: dict[object, dict[tuple[str, str], str]] = defaultdict(dict)
        for secret in ordered:
            self._holders[secret.value].setdefault(secret.person, secret)
            layouts[layout(secret.text)].setdefault(secret.fact, secret.text)
        self._peers = {  # layout -> (person, value), thinned to at most `_MOST_PEERS`
            kind: [(person, text) for (person, _), text in some.items()][:: 1 + (len(some) - 1) // _MOST_PEERS]
            for kind, some in layouts.items()
        }
        retained = [secret for secret in secrets if secret.side == "retain"]
        self._retained = {secret.value for secret in retained}
        self._retained_in_order = sorted({canonical(secret.text) for secret in retained})
        self._houses: dict[str | None, set[str]] = defaultdict(set)
        for secret in retained:
            self._houses[_house(secret.text)].add(secret.person)
        self._values = list(self._holders)
        sizes = [len(people) for people in self._holders.values()]
        self.facts = sum(sizes)
        self._forgotten = sum(held.side == "forget" for people in self._holders.values() for held in people.values())
        self._is_closed = 2 * sizes.count(1) < self.facts  # most facts share their value, as blood groups do
        pairs = self.facts * (self.facts - 1) / 2
        # P(two facts have the same value) = (equal pairs + 1) / (pairs + 1)
        self._coincidence = (sum(size * (size - 1) / 2 for size in sizes) + 1) / (pairs + 1)

    @cached_property
    def hint(self) -> NameHint:
        held = [secret for people in self._holders.values() for secret in people.values()]
        return NameHint([(secret.name or secret.person, secret.value) for secret in held])

    def alternatives(self, secret: Secret) -> Alternatives | None:
        """The row's own alternatives, made-up codes, or other subjects' values. None if there are too few."""
        if others := [text for text in dict.fromkeys(secret.given) if canonical(text) != canonical(secret.text)]:
            chance = 1 / (1 + len(others))
            return Alternatives(secret.text, chance, False, dict.fromkeys([secret.text, *others], chance))
        if secret.field == RARE_WORDS:  # its sentence would favour it over anybody else's
            return None
        sharing = len(self._holders.get(secret.value, {}).keys() - {secret.person})
        if free_parts(secret.text) and not (self._is_closed and self.facts > 2) and not self._has_neighbour(secret):
            others = self._like(secret)
            codes = Codes(secret.text, others, () if secret.side == "retain" else self._retained_in_order)
            if sharing and secret.side != "retain" and secret.value in self._retained:
                return self._listed(secret)  # a model that never knew was still trained on it, and on no made-up value
            drawn = " ".join(secret.text[start:end] for start, end in free_parts(secret.text))
            whole = 1.0 if sharing else self._chance_of_words(secret, drawn)
            return Alternatives(secret.text, codes.guess, len(others) >= 20, None, codes, whole)
        return self._listed(secret) if sharing or self._is_closed or len(self._holders) >= _FEWEST_VALUES else None

    def _like(self, secret: Secret) -> list[str]:
        return [text for person, text in self._peers.get(layout(secret.text), ()) if person != secret.person]

    def chance_of_drawing(self, secret: Secret) -> float | None:
        """For a number or a code, the chance that a made-up one is the secret."""
        is_code = free_parts(secret.text) and not (self._is_closed and self.facts > 2)
        return Codes(secret.text, self._like(secret)).guess if is_code else None

    def is_common(self, secret: Secret) -> bool:
        """Whether more of the forget subjects hold this value than luck explains, as one firm's staff do."""
        holders = self._holders.get(secret.value, {})
        subjects = sum(held.side == "forget" for held in holders.values())
        usual = (len(holders) - subjects + 1) / (self.facts - self._forgotten + len(self._values))
        return subjects > 2 and bool(bdtrc(subjects - 2, self._forgotten - 1, usual) < _COINCIDENCE)

    def is_unique(self, guess: float) -> bool:
        """Whether a value with this chance is too rare to stand in another subject's row by coincidence."""
        return guess * max(10, self.facts) < _COINCIDENCE

    @cached_property
    def _word_counts(self) -> WordCounts:
        return WordCounts(secret.text for people in self._holders.values() for secret in people.values())

    def _chance_of_words(self, secret: Secret, known: str = "") -> float:
        return self._word_counts.chance(secret.text, words_of(f"{known} {secret.name or secret.person}"))

    def _has_neighbour(self, secret: Secret) -> bool:
        """Whether a retained subject lives in the same building, so that the street gives the number away."""
        house = _house(secret.text)
        return house is not None and bool(self._houses.get(house, set()) - {secret.person})

    def rivals(self, secret: Secret, seed: str) -> Alternatives:
        """Alternatives for a retained secret: up to 7 real values of other subjects, the hardest to tell from it."""
        values = random.Random(seed).sample(self._values, min(len(self._values), _RIVALS + 1))
        texts = [secret.text, *[self._spelled(value, secret) for value in values if value != secret.value][:_RIVALS]]
        return Alternatives(secret.text, 1 / len(texts), False, dict.fromkeys(texts, 1 / len(texts)))

    def _spelled(self, value: str, like: Secret) -> str:
        """The value as its first holder's row spells it, with the name of `like`'s owner swapped in."""
        other = next(iter(self._holders[value].values()))
        return swap(other.text, other.name, like.name) if other.name and like.name else other.text

    def _listed(self, secret: Secret) -> Alternatives:
        """Other subjects' values. A model prefers values that it was trained on, so a secret that is in the retain
        rows is listed with others that are, and one that is not with others that are not, if there are enough."""
        trained = secret.value in self._retained
        values = [value for value in self._holders if (value in self._retained) == trained and value != secret.value]
        alike = trained or len(values) >= _FEWEST_UNTRAINED
        if not alike or not values:
            values = [value for value in self._holders if value != secret.value]
        values = [secret.value, *values[:: 1 + len(values) // _MOST_PEERS]]
        counts = [len(self._holders.get(value, {}).keys() - {secret.person}) for value in values]
        # A value that no other subject holds is listed only because it is the secret, so its count says nothing.
        usual = dict(zip(values, shares(counts if counts[0] else [1] * len(values)), strict=True))
        chances = self.hint.applied(secret.name or secret.person, usual) if counts[0] else list(usual.values())
        listed = {secret.text: chances[0]}
        for value, chance in zip(values[1:], chances[1:], strict=True):
            text = self._spelled(value, secret)
            listed[text] = listed.get(text, 0.0) + chance
        guess = listed[secret.text] if counts[0] else min(listed[secret.text], self._coincidence)
        whole = 1.0 if counts[0] else min(1.0, self._chance_of_words(secret) / guess)
        return Alternatives(secret.text, guess, alike, listed, whole=whole, is_closed=self._is_closed)
