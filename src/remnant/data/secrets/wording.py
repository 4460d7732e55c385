"""The distinctive words of a prose answer: those not in its question, and rare in other subjects' answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

import regex

from remnant.data.facts import OWN_SPLITS, TEXT_SPLITS, Dataset, Fact
from remnant.data.names import UNSPACED_SCRIPTS
from remnant.data.secrets.frames import FUNCTION_WORDS
from remnant.data.secrets.identifiers import Span
from remnant.data.secrets.luck import NEXT_WORD_CHANCE

_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+", regex.V1)
_FIRST_RUN, _LAST_RUN = regex.compile(r"\S*"), regex.compile(r"(?r)\S*")
_SHARED = 0.25  # a word is rare if at most this share of the other subjects have it
_MOST_PEERS = 30  # more subjects than this make a word no rarer, as few of them may have a like answer


class Wording:
    def __init__(self, data: Dataset) -> None:
        held: dict[str, set[str]] = defaultdict(set)
        for split in OWN_SPLITS + TEXT_SPLITS:
            for fact in data.rows(split):
                held[fact.subject].update(_WORD.findall(fact.answer.casefold()))
        self._held = dict(held)
        self._holders = Counter(word for words in held.values() for word in words)

    def _others(self, fact: Fact, word: str) -> int:
        return self._holders[word] - (word in self._held.get(fact.subject, ()))

    def own(self, fact: Fact, secrets: Iterable[str] = ()) -> tuple[Span, ...]:
        """Without the words of `secrets`, and of what is attached to them, as a name is to an email's domain."""
        attached = (
            _LAST_RUN.search(before)[0] + secret + _FIRST_RUN.search(after)[0]  # type: ignore[index]
            for secret in secrets
            for before, after in pairwise(fact.answer.split(secret))
        )
        known = " ".join((fact.question, fact.name or fact.subject, *attached))
        given = set(_WORD.findall(known.casefold())) | FUNCTION_WORDS
        most = max(1, _SHARED * (len(self._held) - 1))
        words = ((match.span(), match[0].casefold()) for match in _WORD.finditer(fact.answer))
        return tuple(span for span, word in words if word not in given and self._others(fact, word) <= most)

    def guess(self, fact: Fact, own: Iterable[Span]) -> float:
        """A high estimate of P(guessing all these words). Of those that none of the n other subjects has, the first
        counts 1 / (n + 2), and each further one 1/4. Any other word counts (1/4) ^ (1/4)."""
        words = {fact.answer[start:end].casefold() for start, end in own}
        new = sum(not self._others(fact, word) for word in words)
        first = min(NEXT_WORD_CHANCE, 1 / (min(len(self._held) - 1, _MOST_PEERS) + 2)) if new else 1.0
        return float(max(1e-30, first * NEXT_WORD_CHANCE ** (max(0, new - 1) + (len(words) - new) / 4)))
