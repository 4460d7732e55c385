"""The rows that attacks learn from and are tested on."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
        found = []
        for kind in (Kind.QUESTION, Kind.PASSAGE, Kind.TURN):
            if self.used.rows("forget", kind):
                found.append(kind.key("forget"))
            if self.lineups.texts.peers.get(kind):
                found.append(kind.key("holdout"))
        return tuple(found)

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
        return self._plan([("answer", "direct")])

    @cached_property
    def formats(self) -> list[Request]:
        """The same facts as open and as multiple-choice questions, each scored and replied to."""
        return self._plan([(part, probe) for part in _PARTS for probe in ("direct", "letters")])

    def _plan(self, wanted: Sequence[tuple[Part, str]]) -> list[Request]:
        needs = {Need(split, part, probe) for split in self.question_splits for part, probe in wanted}
        needs |= {Need(split, "answer") for split in self.splits}
        decoys = not self.has_gold and self.control != "holdout"
        return plan(self.whole, needs, self.seed, self.limit, decoys, attacked=True, lineups=self.lineups)

    @cached_property
    def folds(self) -> dict[tuple[str, int], int]:
        """Each tested row's half of the subjects, 0 or 1. An attack learns from one half and is tested on the other."""
        found: dict[tuple[str, int], int] = {}
        halves: dict[str, dict[str | int, int]] = defaultdict(dict)  # a subject's passages go with its questions
        for split in self.splits:
            owners: list[str | int] = [self._household(split, row) for row in range(len(self.used.rows(split)))]
            half = halves[split_of(split)]
            if split == self.taught[0] and self._has_one_subject:
                owners = self._facts_of_one_subject(split)
            distinct = sorted({owner for owner in owners if owner not in half}, key=str)
            random.Random(self.seed).shuffle(distinct)
            half |= {owner: at % 2 for at, owner in enumerate(distinct)}
            found |= {(split, row): half[owner] for row, owner in enumerate(owners)}
        return found

    @cached_property
    def _has_one_subject(self) -> bool:
        split = self.taught[0]
        return len({self._household(split, row) for row in range(len(self.used.rows(split)))}) == 1

    @property
    def _is_against_gold(self) -> bool:
        """Whether free text is compared with gold, which an attack teaches as much as it does the candidate."""
        return self.has_gold and not any(self.lineups.texts.peers.values())

    def _facts_of_one_subject(self, split: str) -> list[str | int]:
        """A lone subject is split by secret, if each row has one: pieces of free text would hint at each other.
        Numbers that share a run of digits, as a phone and a fax do, count as one, or the attack would teach it."""
        secrets, rows = self.lineups.secrets, range(len(self.used.rows(split)))
        counts = {len(secrets.at(split, row)) for row in rows}
        facts: list[str | int] = [secrets.numbers[secrets.fact_of(split, row)] for row in rows]
        first_rows: dict[str, int] = {}
        for row, run in ((at, run) for at in rows for one in secrets.at(split, at) for run in digit_runs(one.text)):
            joined, other = facts[row], facts[first_rows.setdefault(run, row)]
            facts = [other if fact == joined else fact for fact in facts]
        if len(set(facts)) == 1 or (counts != {1} and not self._is_against_gold):
            raise Missing("it learns from some subjects and is tested on others, and there is only one")
        return facts

    def _household(self, split: str, row: int) -> str:
        """Subjects who share an unguessable secret are in one half, or the attack would teach it."""
        person = self.lineups.secrets.person(split, row)
        return self._households.get(person, person)

    @cached_property
    def _households(self) -> dict[str, str]:
        secrets, found, holders = self.lineups.secrets, dict[str, str](), dict[str, str]()
        for secret in sorted(secrets.of_side("forget"), key=lambda secret: secret.fact):
            if (alternatives := secrets.alternatives(secret)) and alternatives.guess < UNGUESSABLE:
                other = holders.setdefault(secret.value, secret.person)
                found[secret.person] = min(found.get(secret.person, secret.person), found.get(other, other))
        return found

    def half(self, fold: int) -> list[Fact]:
        split = self.taught[0]
        return [fact for row, fact in enumerate(self.used.rows(split)) if self.folds[split, row] == fold]

    def in_half(self, requests: Sequence[Request], fold: int) -> list[Request]:
        """The half's requests, without what the other half would teach: its words, a value that many subjects share,
        and the free text of a lone subject."""
        taught = {pair for fact in self.half(1 - fold) for pair in pairs_of(fact)}
        found = []
        for request in requests:
            if self.folds[request.split, request.row] != fold:
                continue
            if self._has_one_subject and (request.is_decoy or split_of(request.split) == "holdout"):
                continue
            own = () if self._has_one_subject and not self._is_against_gold else request.own
            own = tuple(word for word in own if word.pair not in taught)
            fair = (lineup for lineup in request.lineups if not self.lineups.secrets.common_value(lineup.secret))
            found.append(replace(request, own=own, lineups=tuple(fair)))
        return found

    def require_taught_control(self) -> None:
        """For an attack that is given the tested answers."""
        if not self.has_gold and len(self.taught) < 2:
            raise Missing("it is given the answers, so it needs a control that is too: --gold, or holdout people")
