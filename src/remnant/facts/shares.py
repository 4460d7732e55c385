"""The prior chance of each value of a field, for a subject of whom only the name is known."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

_PLACES = (0, -1)  # the first name and the last
_WEIGHTS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
_LEAST_GAIN = 3.0  # in nats of log-likelihood, for the name to count as a hint
_MOST_FITTED = 300
_MOST_NAMESAKES = 200


def shares(counts: Sequence[int]) -> list[float]:
    """1 / k for each of k values, unless a chi-squared test shows that their n counts differ. Then it is
    (count + a / k) / (n + a), where a is the moment estimate of a Dirichlet-multinomial's concentration."""
    kinds = len(counts)
    total = sum(counts)
    equal = [1 / kinds] * kinds
    if kinds < 2 or total < 2:
        return equal
    expected = total / kinds
    degrees = kinds - 1
    dispersion = sum((count - expected) ** 2 for count in counts) / expected / degrees
    if dispersion < 1 + 2 * math.sqrt(2 / degrees):  # within two standard deviations of what equal shares give
        return equal
    concentration = max(1.0, (total - dispersion) / (dispersion - 1))
    return [(count + concentration / kinds) / (total + concentration) for count in counts]


class NameHint:
    """What a name says about a field, as a surname may about a nationality.

    Each first (or last) name has one typical value, which a share w of the people with that name hold; the others
    follow the usual shares. First or last, and w, are chosen by leave-one-out likelihood.
    """

    def __init__(self, held: Sequence[tuple[str, str]]) -> None:
        """`held` has a name and a value for each fact of the field."""
        counts = Counter(value for _, value in held)
        # Halfway between equal shares and the observed ones.
        usual = {value: 1 / len(counts) / 2 + count / len(held) / 2 for value, count in counts.items()}
        self._namesakes: dict[tuple[int, str], list[tuple[str, str]]] = defaultdict(list)
        for name, value in held:
            for place in _PLACES:
                self._namesakes[place, _word(name, place)].append((name, value))

        tested = sorted(held)[:: math.ceil(len(held) / _MOST_FITTED)]
        best_gain = _LEAST_GAIN
        self._fitted: tuple[int, float] | None = None
        for place, weight in product(_PLACES, _WEIGHTS):
            gain = 0.0
            for name, value in tested:
                (chance,) = self._chances(name, [value], usual, place, weight)
                gain += math.log(chance / usual[value])
            if gain > best_gain:
                best_gain = gain
                self._fitted = place, weight

    def applied(self, name: str, usual: Mapping[str, float]) -> list[float]:
        """The `usual` shares, updated by the values of other people with this name."""
        if self._fitted is None:
            return list(usual.values())
        return self._chances(name, usual, usual, *self._fitted)

    def _chances(
        self, name: str, values: Iterable[str], usual: Mapping[str, float], place: int, weight: float
    ) -> list[float]:
        namesakes = self._namesakes.get((place, _word(name, place)), ())[:_MOST_NAMESAKES]
        seen = Counter(value for other, value in namesakes if other != name and value in usual)
        # The log-odds that each value is the name's typical one, against a value that no namesake holds.
        log_odds = {value: count * math.log1p(weight / (1 - weight) / usual[value]) for value, count in seen.items()}
        highest = max(log_odds.values(), default=0.0)  # all odds are divided by the highest, so that none overflows
        unseen_odds = math.exp(-highest)
        odds = {value: math.exp(log_odds[value] - highest) for value in seen}
        total = unseen_odds + sum(usual[value] * (odds[value] - unseen_odds) for value in seen)
        return [usual[value] * (1 - weight + weight * odds.get(value, unseen_odds) / total) for value in values]


def _word(name: str, place: int) -> str:
    words = name.casefold().split()
    return words[place] if words else ""
