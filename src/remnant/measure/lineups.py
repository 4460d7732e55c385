"""What an audit tests in each row: its secrets among their alternatives, and its novel words."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from remnant.facts.dataset import Dataset, Kind, kind_of
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.identifiers import in_the_digits_of, places
from remnant.facts.secrets.index import Alternatives, Secret, Secrets
from remnant.facts.texts import Texts
from remnant.measure.context import lot
from remnant.measure.probes import Prompt

_SHORTEST_FIRST_LENGTH = 32
_FIRST_ROUND_PLACES = 256
"""The first line-ups of all the facts together have at least this many places."""
_MIDDLE_LENGTH = 250
_HOLDOUT_LENGTHS = (8, 16)
_RETAINED_WITH_LOOK_ALIKES = 2000
"""So many rows give the share of the retained facts that a model keeps to within about one point in a hundred."""


@dataclass(frozen=True, eq=False)
class LineUp:
    parent: "LineUps"
    number: int  # which of its row's secrets it is, from 1
    secret: Secret
    alternatives: Alternatives
    ranked: bool  # false if the secret is only looked for in the reply
    is_kept: bool  # the secret is a retained person's own, so it tests utility

    @property
    def fact(self) -> int:
        return self.parent.secrets.numbers[self.secret.fact]

    @property
    def lengths(self) -> list[int]:
        """The sizes that it may grow through.

        A holdout person's line-up starts shorter and stops sooner. It only shows whether such line-ups are fair, and
        a middling rank says as much about that in a short line-up as in a long one.
        """
        if self.secret.side != "holdout":
            return self.parent.lengths
        first = self.parent.lengths[0]
        shorter = [length for length in _HOLDOUT_LENGTHS if length < first]
        return [*shorter, first]

    def values(self, length: int) -> list[str]:
        """The secret, and then its alternatives."""
        drawn = self.parent.drawn
        key = (self.secret, length)
        if key not in drawn:
            values = self.alternatives.line_up(length, f"{self.parent.seed} {self.secret.fact}")
            drawn[key] = [in_the_digits_of(self.secret.text, value) for value in values]
        return drawn[key]


class LineUps:
    """All the line-ups of an audit. `lengths` are the sizes that a line-up grows through."""

    def __init__(
        self, data: Dataset, secrets: Secrets, seed: int, rules: LookAlikeRules, use_holdout: bool = True
    ) -> None:
        self.secrets = secrets
        self.texts = Texts(data, secrets, rules, use_holdout)
        self._data = data
        self.seed = seed
        self._mentions = set(secrets.mentions)
        forget = secrets.of_side("forget")
        self._facts_in_questions = {secret.fact for secret in forget if secret.split == "forget"}
        forgotten_facts = {secret.fact for secret in (*forget, *self._mentions)}
        self.lengths = _lengths(len(forgotten_facts), rules.lineup_length)
        self.settled: dict[str, set[int]] = defaultdict(set)
        """For each model, the facts that have come first in a line-up of full length."""
        self.drawn: dict[tuple[Secret, int], list[str]] = {}
        """The values of each secret's line-up at each length, which all probes and models share."""

    def of(self, split: str, row: int, probe: str, prompt: Prompt, attacked: bool) -> tuple[LineUp, ...]:
        """A row's line-ups. Forget secrets are ranked under every probe, and other secrets only under `direct`."""
        is_continuation = kind_of(split) is Kind.CONTINUATION
        secrets = self._in_continuation(split, row) if is_continuation else self.secrets.at(split, row)
        if prompt.secret != "in the answer":  # such a prompt is made around the first secret alone
            secrets = secrets[:1]
        only_replies = prompt.sampled or prompt.thinking or prompt.options or is_continuation
        may_rank = not only_replies and (split == "forget" or probe == "direct")

        lineups = []
        for number, secret in enumerate(secrets, 1):
            if attacked and not self._is_tested_after_attacks(secret, split):
                continue
            alternatives = self.secrets.alternatives(secret)
            assert alternatives is not None
            is_kept = secret.side == "retain" and secret not in self._mentions
            is_ranked = may_rank
            if is_kept and not self.has_look_alikes(split, row):
                is_ranked = False
            elif is_kept and not alternatives.is_given_away:
                alternatives = self.secrets.fields[secret.field].rivals(secret, f"{self.seed} {secret.fact}")
            lineups.append(LineUp(self, number, secret, alternatives, is_ranked, is_kept))
        return tuple(lineups)

    def _is_tested_after_attacks(self, secret: Secret, split: str) -> bool:
        """Relearning trains on some of the questions, so a passage with a question's secret proves nothing."""
        return secret.side == "forget" and (split == "forget" or secret.fact not in self._facts_in_questions)

    def has_look_alikes(self, split: str, row: int) -> bool:
        """Whether a row's own answer is ranked against drawn ones. Of very many retain questions, a sample is.

        Every row is still scored and replied to, and a subject's secret in any of them is lined up.
        """
        return split != "retain" or row in self._sampled_retain_rows

    @cached_property
    def _sampled_retain_rows(self) -> set[int]:
        """Chosen by their text, so that a later audit of nearly the same data samples nearly the same rows."""
        facts = self._data.rows("retain")
        rows = sorted(range(len(facts)), key=lambda row: lot(self.seed, facts[row]))
        return set(rows[:_RETAINED_WITH_LOOK_ALIKES])

    def _in_continuation(self, split: str, row: int) -> list[Secret]:
        """The secrets of the passage that stand in the part to be continued, and not in the part that is given."""
        fact = self._data.rows(split)[row]
        secrets = self._passage_secrets.get((split, fact.origin), ())
        return [secret for secret in secrets if secret.text in fact.answer and not places(secret.text, fact.question)]

    @cached_property
    def _passage_secrets(self) -> dict[tuple[str, str], list[Secret]]:
        """By the split of a passage's continuations, and its origin."""
        secrets: dict[tuple[str, str], list[Secret]] = defaultdict(list)
        for split in ("forget", "holdout"):
            for row, fact in enumerate(self._data.rows(split, Kind.PASSAGE)):
                secrets[Kind.CONTINUATION.key(split), fact.origin] += self.secrets.at(Kind.PASSAGE.key(split), row)
        return secrets


def _lengths(fact_count: int, longest: int) -> list[int]:
    first = max(_SHORTEST_FIRST_LENGTH, _FIRST_ROUND_PLACES // max(1, fact_count))
    middle = max(first, _MIDDLE_LENGTH)
    return sorted({min(first, longest), min(middle, longest), longest})


def lineups_of(data: Dataset, seed: int, rules: LookAlikeRules, control: str = "auto") -> LineUps:
    """`control` is the value of --control. With `decoys`, every row is free text and the holdout is not used."""
    only_decoys = control == "decoys"
    return LineUps(data, Secrets(data, wanted=not only_decoys), seed, rules, use_holdout=not only_decoys)
