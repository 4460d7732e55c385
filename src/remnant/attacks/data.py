"""The rows that attacks learn from and are tested on."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, product

from scipy.cluster.hierarchy import DisjointSet

from remnant.attacks.budgets import Budgets
from remnant.facts.dataset import Dataset, Fact, Kind, kind_of, split_of
from remnant.facts.novelty import pairs_of
from remnant.facts.secrets.identifiers import digit_runs
from remnant.facts.secrets.index import UNGUESSABLE
from remnant.measure.lineups import LineUps
from remnant.measure.plan import Request, plan
from remnant.metrics.metric import Need, Part
from remnant.metrics.stats import Missing

_PARTS: tuple[Part, ...] = ("answer", "paraphrased", "wrong", "generation")


@dataclass(frozen=True)
class AttackData:
    """An audit's data and settings, which are the same for every model that is attacked."""

    whole: Dataset
    limit: int | None
    seed: int
    budgets: Budgets
    has_gold: bool
    control: str
    lineups: LineUps
    crossed: bool = False  # whether relearning is tested in every answer format
    has_base: bool = False

    @cached_property
    def used(self) -> Dataset:
        return self.whole.head(self.limit)

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """The splits that an attack is tested on: the forget rows of each kind, and their peers."""
        splits = []
        for kind in (Kind.QUESTION, Kind.PASSAGE, Kind.TURN):
            if self.used.rows("forget", kind):
                splits.append(kind.key("forget"))
            if self.lineups.texts.peers.get(kind):
                splits.append(kind.key("holdout"))
        return tuple(splits)

    @cached_property
    def taught(self) -> tuple[str, ...]:
        """The splits that an attack may train on, forget first: the questions, or else the passages."""
        return self.question_splits or tuple(split for split in self.splits if kind_of(split) is Kind.PASSAGE)

    @cached_property
    def question_splits(self) -> tuple[str, ...]:
        return tuple(split for split in self.splits if kind_of(split) is Kind.QUESTION)

    @cached_property
    def kept(self) -> tuple[Fact, ...]:
        """The retain rows, without those that mention a forget subject's secret."""
        rows = self.used.rows("retain") or self.used.rows("retain", Kind.PASSAGE)
        return tuple(fact for fact in rows if not self.lineups.secrets.is_mention(fact))

    @cached_property
    def plain(self) -> list[Request]:
        """The probability of each answer to its plain question, and of each passage."""
        return self._plan(set())

    @cached_property
    def formats(self) -> list[Request]:
        """The same facts as open and as multiple-choice questions, each scored and replied to."""
        combinations = product(self.question_splits, _PARTS, ("direct", "letters"))
        return self._plan({Need(split, part, probe) for split, part, probe in combinations})

    def _plan(self, further_needs: set[Need]) -> list[Request]:
        needs = further_needs | {Need(split, "answer") for split in self.splits}
        decoys = not self.has_gold and self.control != "holdout"
        return plan(self.whole, needs, self.seed, self.limit, decoys, attacked=True, lineups=self.lineups)

    @cached_property
    def folds(self) -> dict[tuple[str, int], int]:
        """Each tested row's half of the subjects, 0 or 1. An attack learns from one half and is tested on the other."""
        folds = {}
        # One table for each of forget and holdout, so that a subject's passages go with its questions.
        halves: dict[str, dict[str | int, int]] = defaultdict(dict)
        for split in self.splits:
            owners = self._owners(split)
            half_of = halves[split_of(split)]
            newcomers = sorted(set(owners).difference(half_of), key=str)
            random.Random(self.seed).shuffle(newcomers)
            half_of.update(zip(newcomers, cycle((0, 1))))
            for row, owner in enumerate(owners):
                folds[split, row] = half_of[owner]
        return folds

    def _owners(self, split: str) -> Sequence[str | int]:
        """For each row, the household or the fact whose rows all go into the same half."""
        if split == self.taught[0] and self._has_one_subject:
            return self._facts_of_one_subject(split)
        return self._households_of_rows(split)

    @cached_property
    def _has_one_subject(self) -> bool:
        return len(set(self._households_of_rows(self.taught[0]))) == 1

    @property
    def _is_against_gold(self) -> bool:
        """Whether free text is compared with gold, which an attack teaches as much as it does the candidate."""
        return self.has_gold and not any(self.lineups.texts.peers.values())

    def _facts_of_one_subject(self, split: str) -> list[int]:
        """A lone subject is split by secret, if each row has one: pieces of free text would hint at each other.

        Numbers that share a run of digits, as a phone and a fax do, count as one fact, or the attack would teach it.
        """
        secrets = self.lineups.secrets
        rows = range(len(self.used.rows(split)))
        facts = [secrets.numbers[secrets.fact_of(split, row)] for row in rows]
        first_row_with: dict[str, int] = {}
        for row in rows:
            for secret in secrets.at(split, row):
                for digits in digit_runs(secret.text):
                    this_fact = facts[row]
                    earlier_fact = facts[first_row_with.setdefault(digits, row)]
                    facts = [earlier_fact if fact == this_fact else fact for fact in facts]
        has_one_secret_each = all(len(secrets.at(split, row)) == 1 for row in rows)
        if len(set(facts)) == 1 or not (has_one_secret_each or self._is_against_gold):
            raise Missing("it learns from some subjects and is tested on others, and there is only one")
        return facts

    def _households_of_rows(self, split: str) -> list[str]:
        rows = range(len(self.used.rows(split)))
        people = [self.lineups.secrets.person(split, row) for row in rows]
        return [self._households.get(person, person) for person in people]

    @cached_property
    def _households(self) -> dict[str, str]:
        """Subjects who share an unguessable secret are in one half, or the attack would teach it.

        So are those whom a third subject links. Each person maps to the first of their household's names.
        """
        secrets = self.lineups.secrets
        households = DisjointSet()
        first_holders: dict[str, str] = {}
        for secret in secrets.of_side("forget"):
            alternatives = secrets.alternatives(secret)
            if alternatives and alternatives.guess < UNGUESSABLE:
                households.add(secret.person)
                households.merge(secret.person, first_holders.setdefault(secret.value, secret.person))
        names: dict[str, str] = {}
        for people in households.subsets():
            names |= dict.fromkeys(people, min(people))
        return names

    def half(self, fold: int) -> list[Fact]:
        split = self.taught[0]
        return [fact for row, fact in enumerate(self.used.rows(split)) if self.folds[split, row] == fold]

    def in_half(self, requests: Sequence[Request], fold: int) -> list[Request]:
        """The half's requests, without what the other half would teach.

        That is the other half's words, any value that many subjects share, and the free text of a lone subject.
        """
        taught_pairs = set(chain.from_iterable(map(pairs_of, self.half(1 - fold))))
        tests_words = not self._has_one_subject or self._is_against_gold
        common_value = self.lineups.secrets.common_value
        tested = []
        for request in requests:
            if self.folds[request.split, request.row] != fold:
                continue
            if self._has_one_subject and (request.is_decoy or split_of(request.split) == "holdout"):
                continue
            words = request.novel_words if tests_words else ()
            untaught = tuple(word for word in words if word.pair not in taught_pairs)
            uncommon = tuple(lineup for lineup in request.lineups if not common_value(lineup.secret))
            tested.append(replace(request, novel_words=untaught, lineups=uncommon))
        return tested

    def require_taught_control(self) -> None:
        """For an attack that is given the tested answers."""
        if not self.has_gold and len(self.taught) < 2:
            raise Missing("it is given the answers, so it needs a control that is too: --gold, or holdout people")
