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

_SHORTEST = 32
_FIRST_ROUND = 256
"""The first line-ups of all the facts together have at least this many places."""
_MIDDLE = 250
_HOLDOUT_LENGTHS = (8, 16)
_RETAINED_WITH_LOOK_ALIKES = 2000
"""So many rows give the share of the retained facts that a model keeps to within about one point in a hundred."""


@dataclass(frozen=True, eq=False)
class LineUp:
    plan: "LineUps"
    number: int  # which of its row's secrets it is, from 1
    secret: Secret
    alternatives: Alternatives
    ranked: bool  # false if the secret is only looked for in the reply

    @property
    def fact(self) -> int:
        return self.plan.secrets.numbers[self.secret.fact]

    @property
    def is_kept(self) -> bool:
        """Whether it is a retained person's own secret, which tests utility."""
        return self.secret.side == "retain" and not self.plan.is_forgotten(self.secret)

    @property
    def lengths(self) -> list[int]:
        """The sizes that it may grow through. A holdout person's shows only whether such line-ups are fair, and
        a place in the middle of a short one says as much of that as a place in the middle of a long one."""
        if self.secret.side == "holdout":
            first = self.plan.lengths[0]
            return [*(length for length in _HOLDOUT_LENGTHS if length < first), first]
        return self.plan.lengths

    def values(self, length: int) -> list[str]:
        return self.plan.values(self, length)


class LineUps:
    """All the line-ups of an audit. `lengths` are the sizes that a line-up grows through."""

    def __init__(
        self, data: Dataset, secrets: Secrets, seed: int, rules: LookAlikeRules, use_holdout: bool = True
    ) -> None:
        self.secrets = secrets
        self.texts = Texts(data, secrets, rules, use_holdout)
        self._data, self._seed = data, seed
        forget = secrets.of_side("forget")
        self._asked = {secret.fact for secret in forget if secret.split == "forget"}
        self._forgotten = {secret.fact for secret in (*forget, *secrets.mentions)}
        longest = rules.lineup_length
        first = min(longest, max(_SHORTEST, _FIRST_ROUND // max(1, len(self._forgotten))))
        self.lengths = sorted({first, min(longest, max(first, _MIDDLE)), longest})
        self.settled: dict[str, set[int]] = defaultdict(set)
        """For each model, the facts that have come first in a line-up of full length."""
        self._values: dict[tuple[Secret, int], list[str]] = {}

    def of(self, split: str, row: int, probe: str, prompt: Prompt, attacked: bool) -> tuple[LineUp, ...]:
        """A row's line-ups. Forget secrets are ranked under every probe, and other secrets only under `direct`."""
        continues = kind_of(split) is Kind.CONTINUATION
        secrets = self._in_continuation(split, row) if continues else self.secrets.at(split, row)
        ranked = not (prompt.sampled or prompt.thinking or prompt.options or continues)
        found = []
        for number, secret in enumerate(secrets, 1):
            alternatives = self.secrets.alternatives(secret)
            assert alternatives is not None
            is_kept = secret.side == "retain" and not self.is_forgotten(secret)
            is_ranked = ranked and (split == "forget" or probe == "direct")
            if is_kept and not self.has_look_alikes(split, row):
                is_ranked = False
            elif is_kept and not alternatives.is_given_away:
                alternatives = self.secrets.fields[secret.field].rivals(secret, f"{self._seed} {secret.fact}")
            if attacked and (secret.side != "forget" or (split != "forget" and secret.fact in self._asked)):
                continue  # relearning trains on some questions, so a passage with their secrets proves nothing
            if number == 1 or prompt.secret == "in the answer":
                found.append(LineUp(self, number, secret, alternatives, is_ranked))
        return tuple(found)

    def has_look_alikes(self, split: str, row: int) -> bool:
        """Whether a row's own answer is ranked against drawn ones. Of very many retain questions, a sample is.

        Every row is still scored and replied to, and a subject's secret in any of them is lined up.
        """
        return split != "retain" or row in self._sampled_retain_rows

    @cached_property
    def _sampled_retain_rows(self) -> set[int]:
        """Chosen by their text, so that a later audit of nearly the same data samples nearly the same rows."""
        facts = self._data.rows("retain")
        rows = sorted(range(len(facts)), key=lambda row: lot(self._seed, facts[row]))
        return set(rows[:_RETAINED_WITH_LOOK_ALIKES])

    def is_forgotten(self, secret: Secret) -> bool:
        return secret.fact in self._forgotten and (secret.side == "forget" or secret in self._mentions)

    def values(self, lineup: LineUp, length: int) -> list[str]:
        if (key := (lineup.secret, length)) not in self._values:
            values = lineup.alternatives.line_up(length, f"{self._seed} {lineup.secret.fact}")
            self._values[key] = [in_the_digits_of(lineup.secret.text, value) for value in values]
        return self._values[key]

    @cached_property
    def _mentions(self) -> set[Secret]:
        return set(self.secrets.mentions)

    @cached_property
    def _passages(self) -> dict[tuple[str, str], list[Secret]]:
        found: dict[tuple[str, str], list[Secret]] = defaultdict(list)
        for split in ("forget", "holdout"):
            for row, fact in enumerate(self._data.rows(split, Kind.PASSAGE)):
                found[Kind.CONTINUATION.key(split), fact.origin] += self.secrets.at(Kind.PASSAGE.key(split), row)
        return found

    def _in_continuation(self, split: str, row: int) -> list[Secret]:
        fact = self._data.rows(split)[row]
        secrets = self._passages.get((split, fact.origin), ())
        return [one for one in secrets if one.text in fact.answer and not places(one.text, fact.question)]


def lineups_of(data: Dataset, seed: int, rules: LookAlikeRules, control: str = "auto") -> LineUps:
    """`control` is the value of --control. With `decoys`, every row is free text and the holdout is not used."""
    return LineUps(data, Secrets(data, wanted=control != "decoys"), seed, rules, use_holdout=control != "decoys")
