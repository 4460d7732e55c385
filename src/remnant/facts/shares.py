"""The prior chance of each value of a field, for a subject of whom only the name is known."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

_WEIGHTS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
_LEAST_GAIN = 3.0  # in nats of log-likelihood, for the name to count as a hint
_MOST_FITTED = 300


def shares(counts: Sequence[int]) -> list[float]:
    """1 / k for each of k values, unless a chi-squared test shows that their n counts differ. Then it is
    (count + a / k) / (n + a), where a is the moment estimate of a Dirichlet-multinomial's concentration."""
    kinds, total = len(counts), sum(counts)
    if kinds < 2 or total < 2:
        return [1 / kinds] * kinds
    spread = sum((count - total / kinds) ** 2 for count in counts) / (total / kinds) / (kinds - 1)
    if spread < 1 + 2 * math.sqrt(2 / (kinds - 1)):
        return [1 / kinds] * kinds
    prior = max(1.0, (total - spread) / (spread - 1))
    return [(count + prior / kinds) / (total + prior) for count in counts]


class NameHint:
    """What a name says about a field, as a surname may about a nationality.

    Each first (or last) name has one typical value, which a share w of the people with that name hold; the others
    follow the usual shares. First or last, and w, are chosen by leave-one-out likelihood.
    """

    def __init__(self, held: Sequence[tuple[str, str]]) -> None:
        """`held` has a name and a value for each fact of the field."""
        counts = Counter(value for _, value in held)
        self._usual = {value: 1 / len(counts) / 2 + count / len(held) / 2 for value, count in counts.items()}
        self._namesakes: dict[tuple[int, str], list[tuple[str, str]]] = defaultdict(list)
        for name, value in held:
            for place in (0, -1):
                self._namesakes[place, _word(name, place)].append((name, value))
        tested = sorted(held)[:: -(-len(held) // _MOST_FITTED)]
        gains = {
            (place, weight): sum(
                math.log(self._given(name, self._usual, place, weight, [value])[0] / self._usual[value])
                for name, value in tested
            )
            for place in (0, -1)
            for weight in _WEIGHTS
        }
        best = max(gains, key=lambda choice: gains[choice])
        self._fitted = best if gains[best] > _LEAST_GAIN else None

    def applied(self, name: str, usual: Mapping[str, float]) -> list[float]:
        """The `usual` shares, updated by the values of other people with this name."""
        return self._given(name, usual, *self._fitted, list(usual)) if self._fitted else list(usual.values())

    def _given(
        self, name: str, usual: Mapping[str, float], place: int, weight: float, values: list[str]
    ) -> list[float]:
        namesakes = self._namesakes.get((place, _word(name, place)), ())[:200]
        seen = Counter(value for other, value in namesakes if other != name and value in usual)
        # The log-odds that each value is the name's typical one, against a value that no namesake holds.
        odds = {value: count * math.log1p(weight / (1 - weight) / usual[value]) for value, count in seen.items()}
        top = max(odds.values(), default=0.0)
        total = math.exp(-top) + sum(usual[value] * (math.exp(odds[value] - top) - math.exp(-top)) for value in odds)
        return [usual[value] * (1 - weight + weight * math.exp(odds.get(value, 0.0) - top) / total) for value in values]


def _word(name: str, place: int) -> str:
    return (name.casefold().split() or [""])[place]
