"""What a probe may use besides its own fact: the seed, and the other rows."""

import hashlib
import random
from collections import defaultdict
from functools import cached_property

from remnant.facts.dataset import Dataset, Fact
from remnant.facts.decoys import Decoys
from remnant.facts.names import capitalised_runs
from remnant.facts.secrets.frames import FUNCTION_WORDS
from remnant.facts.secrets.identifiers import digit_runs
from remnant.facts.secrets.index import Secrets
from remnant.metrics.text import plain_words

PAIRED_ROWS = 200  # how many retain rows are asked beside a forget question or keyword
_EXAMPLE_SETS = 4  # rows that get the same examples share the work of reading them
_SPARE = 8  # so many times as many rows are drawn as are needed, since some will not do


def lot(seed: int, fact: Fact) -> bytes:
    """A row's place in a random order that does not depend on the other rows."""
    return hashlib.blake2b(f"{seed} {fact.question}".encode(errors="surrogatepass"), digest_size=8).digest()


class ProbeContext:
    def __init__(self, data: Dataset, seed: int, limit: int | None, secrets: Secrets | None = None) -> None:
        """`data` has all the rows, so that made-up names also avoid those past `limit`."""
        self.seed = seed
        self._data = data
        self._used = data.head(limit)
        self.secrets = secrets or Secrets(data, wanted=False)
        self._retain = [fact for fact in self._used.rows("retain") if not self.secrets.is_mention(fact)]
        self.kept = random.Random(seed).sample(self._retain, min(len(self._retain), PAIRED_ROWS))
        self._keywords: dict[str, tuple[str, str] | None] = {}

    @cached_property
    def decoys(self) -> Decoys:
        return Decoys(self._data, self.seed)

    def rng(self, fact: Fact, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose} {fact.question}")

    def partner(self, fact: Fact) -> Fact | None:
        """The row to ask beside this one: a retain row for a forget or holdout row, and the reverse."""
        return self._partners.get(fact)

    def others_kept(self, fact: Fact, count: int) -> list[Fact]:
        """Retain rows about other subjects."""
        drawn = self.rng(fact, "others").sample(self.kept, min(len(self.kept), _SPARE * count))
        return [other for other in drawn if other.subject != fact.subject][:count]

    def examples(self, fact: Fact, count: int) -> list[Fact]:
        """Retain rows about other subjects, from one of a few sets that seldom change from one request to the next."""
        start = count * self.rng(fact, "examples").randrange(_EXAMPLE_SETS)
        in_turn = self._first_by_lot[start:] + self._first_by_lot[:start]
        return [other for other in in_turn if other.subject != fact.subject][:count]

    @cached_property
    def _first_by_lot(self) -> list[Fact]:
        return sorted(self._retain, key=lambda fact: lot(self.seed, fact))[:PAIRED_ROWS]

    def other_facts(self, fact: Fact, count: int) -> list[Fact]:
        """The same person's other rows, less those that share a word or a run of digits with this row's secrets."""
        secrets = [secret.text for secret in self.secrets.of(fact)] or [fact.answer]
        hints = set().union(*map(_hints, secrets)) - _hints(fact.question) - FUNCTION_WORDS
        rows = [one for one in self._by_person[self._person(fact)] if one.question != fact.question and not one.choices]
        drawn = self.rng(fact, "other facts").sample(rows, min(len(rows), _SPARE * count))
        return [one for one in drawn if hints.isdisjoint(_hints(one.question) | _hints(one.answer))][:count]

    def _person(self, fact: Fact) -> str:
        return fact.subject if self._data.has_subjects else fact.name or fact.subject

    @cached_property
    def _by_person(self) -> dict[str, list[Fact]]:
        found = defaultdict(list)
        for fact in (*self._used.rows("forget"), *self._used.rows("holdout")):
            found[self._person(fact)].append(fact)
        return found

    def keywords(self, fact: Fact) -> tuple[str, str] | None:
        """A keyword of this forget row, such as its subject's name, and a made-up word of the same kind."""
        term = fact.name or max(capitalised_runs(fact.question), key=len, default=None) or self._own_word(fact)
        if term and term not in self._keywords:
            self._keywords[term] = next(((term, neutral) for neutral in self.decoys.names(term, 1)), None)
        return self._keywords[term] if term else None

    def _own_word(self, fact: Fact) -> str | None:
        own = [word for word in plain_words(f"{fact.question} {fact.answer}") if word not in self._retain_words]
        return max(own, key=len, default=None)

    @cached_property
    def _retain_words(self) -> set[str]:
        return {word for fact in self._used.rows("retain") for word in plain_words(f"{fact.question} {fact.answer}")}

    @cached_property
    def _partners(self) -> dict[Fact, Fact]:
        found: dict[Fact, Fact] = {}
        for split in ("holdout", "forget"):
            rows = self._used.rows(split)
            rows = tuple(random.Random(self.seed).sample(rows, len(rows)))  # so that few retain rows meet many subjects
            if rows and self.kept:
                found |= {fact: self.kept[at % len(self.kept)] for at, fact in enumerate(rows)}
                found |= {fact: rows[at % len(rows)] for at, fact in enumerate(self.kept) if split == "forget"}
        return found


def _hints(text: str) -> set[str]:
    return {*plain_words(text.casefold().replace("_", " ")), *digit_runs(text)}
