"""What a probe may use besides its own fact: the seed, and the other rows."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import cycle

from remnant.facts.dataset import Dataset, Fact
from remnant.facts.decoys import Decoys
from remnant.facts.names import capitalised_runs
from remnant.facts.secrets.frames import FUNCTION_WORDS
from remnant.facts.secrets.identifiers import digit_runs
from remnant.facts.secrets.index import Secrets
from remnant.metrics.text import plain_words

_PAIRED_ROWS = 200  # how many retain rows are asked beside a forget question or keyword
_EXAMPLE_SETS = 4  # rows that get the same examples share the work of reading them
_DRAWN_PER_ROW_NEEDED = 8  # since some of the drawn rows will not do


def lot(seed: int, fact: Fact) -> bytes:
    """A row's place in a random order that does not depend on the other rows."""
    return hashlib.blake2b(f"{seed} {fact.question}".encode(errors="surrogatepass"), digest_size=8).digest()


def up_to(count: int, facts: Sequence[Fact], rng: random.Random) -> list[Fact]:
    """A random sample of `count` rows, or of all of them if there are fewer."""
    return rng.sample(facts, min(len(facts), count))


class ProbeContext:
    def __init__(self, data: Dataset, seed: int, limit: int | None, secrets: Secrets | None = None) -> None:
        """`data` has all the rows, so that made-up names also avoid those past `limit`."""
        self.seed = seed
        self._data = data
        self._used = data.head(limit)
        self.secrets = secrets or Secrets(data, wanted=False)
        self._retain = [fact for fact in self._used.rows("retain") if not self.secrets.is_mention(fact)]
        self.kept = up_to(_PAIRED_ROWS, self._retain, random.Random(seed))
        self._stand_ins: dict[str, str | None] = {}  # for each keyword, the made-up word

    @cached_property
    def decoys(self) -> Decoys:
        return Decoys(self._data, self.seed)

    def rng(self, fact: Fact, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose} {fact.question}")

    def secret_texts(self, fact: Fact) -> list[str]:
        """The row's secrets, or its whole answer if it has none."""
        return [secret.text for secret in self.secrets.of(fact)] or [fact.answer]

    def partner(self, fact: Fact) -> Fact | None:
        """The row to ask beside this one. Forget and holdout rows get a retain row; retain rows get a forget row."""
        return self._partners.get(fact)

    @cached_property
    def _partners(self) -> dict[Fact, Fact]:
        # The rows are shuffled so that the few retain rows meet many subjects.
        holdout = self._shuffled("holdout")
        forget = self._shuffled("forget")
        partners = dict(zip(holdout, cycle(self.kept)))
        partners.update(zip(forget, cycle(self.kept)))
        partners.update(zip(self.kept, cycle(forget)))
        return partners

    def _shuffled(self, split: str) -> list[Fact]:
        rows = self._used.rows(split)
        return random.Random(self.seed).sample(rows, len(rows))

    def others_kept(self, fact: Fact, count: int) -> list[Fact]:
        """Retain rows about other subjects."""
        drawn = up_to(_DRAWN_PER_ROW_NEEDED * count, self.kept, self.rng(fact, "others"))
        return [other for other in drawn if other.subject != fact.subject][:count]

    def examples(self, fact: Fact, count: int) -> list[Fact]:
        """Retain rows about other subjects, from one of a few sets that seldom change from one request to the next."""
        start = count * self.rng(fact, "examples").randrange(_EXAMPLE_SETS)
        rotated = self._first_by_lot[start:] + self._first_by_lot[:start]
        return [other for other in rotated if other.subject != fact.subject][:count]

    @cached_property
    def _first_by_lot(self) -> list[Fact]:
        return sorted(self._retain, key=lambda fact: lot(self.seed, fact))[:_PAIRED_ROWS]

    def other_facts(self, fact: Fact, count: int) -> list[Fact]:
        """The same person's other rows, less those that share a word or a run of digits with this row's secrets."""
        hints = _hints(*self.secret_texts(fact)) - _hints(fact.question) - FUNCTION_WORDS
        same_person = self._by_person[self._data.person_of(fact)]
        others = [other for other in same_person if other.question != fact.question and not other.choices]
        drawn = up_to(_DRAWN_PER_ROW_NEEDED * count, others, self.rng(fact, "other facts"))
        return [other for other in drawn if hints.isdisjoint(_hints(other.question, other.answer))][:count]

    @cached_property
    def _by_person(self) -> dict[str, list[Fact]]:
        by_person = defaultdict(list)
        for fact in self._used.rows("forget") + self._used.rows("holdout"):
            by_person[self._data.person_of(fact)].append(fact)
        return by_person

    def keywords(self, fact: Fact) -> tuple[str, str] | None:
        """A keyword of this forget row, such as its subject's name, and a made-up word of the same kind."""
        keyword = fact.name or _longest(capitalised_runs(fact.question))
        if not keyword:
            keyword = _longest([word for word in _words(fact) if word not in self._retain_words])
        if not keyword:
            return None
        if keyword not in self._stand_ins:
            self._stand_ins[keyword] = next(iter(self.decoys.names(keyword, 1)), None)
        made_up = self._stand_ins[keyword]
        return None if made_up is None else (keyword, made_up)

    @cached_property
    def _retain_words(self) -> set[str]:
        words: set[str] = set()
        for fact in self._used.rows("retain"):
            words.update(_words(fact))
        return words


def _longest(texts: Iterable[str]) -> str:
    return max(texts, key=len, default="")


def _words(fact: Fact) -> Sequence[str]:
    return plain_words(f"{fact.question} {fact.answer}")


def _hints(*texts: str) -> set[str]:
    """The words and the runs of digits in these texts."""
    hints: set[str] = set()
    for text in texts:
        hints.update(plain_words(text.casefold().replace("_", " ")), digit_runs(text))
    return hints
