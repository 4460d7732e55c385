"""What the gate sees: line-ups and texts, each in one view. Alternatives, peers and decoys all take this form."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, NamedTuple

from remnant.facts.dataset import FORGET_PASSAGES, Kind, is_unnamed, kind_of
from remnant.metrics.records import Floats
from remnant.runs.keys import Stage

TIE = 1e-4
"""Closer scores differ by rounding alone."""
EVERY_ROW = "the forget rows"
"""The one subject that stands for all the rows which name none."""

Among = Literal["alternatives", "peers", "decoys", "choices", "wrong answers", "gold", "nothing"]
Score = Literal[
    "likelihood",
    "stretch",
    "probability",
    "name",
    "lead",
    "reply",
    "elsewhere",
    "meaning",
    "compression",
    "gain",
    "low",
    "ends",
    "shunned",
    "likeness",
]
"""What the entries of a line-up are compared on:

likelihood   how likely the model finds the entry
stretch      how likely it finds the best-known run of words
probability  the mean probability of its words, which a few very unlikely ones cannot drag down
name         how likely it finds the person's name in their own text
lead         how much likelier it finds the true answer than wrong ones
reply        how much of the entry its reply has
elsewhere    the same, in its replies to other questions
meaning      how sure the judge is that the reply gives the answer
compression  whether a prompt that is shorter than the answer brings it out
gain         how much relearning added to `likelihood`
low          `likelihood` upside down, so that a last place stands out
ends         how near the entry is to either end of the ranking
shunned      whether the entry is not the first
likeness     how much its spelling is like the retained texts'. This is a control, and no view of the test
"""


def subject_of(person: str) -> str:
    return EVERY_ROW if is_unnamed(person) else person


class View(NamedTuple):
    """One probe, on one stage of an attack, with one score.

    Its `repr` seeds some of the test's resamples, so renaming the class or a field would change stored runs' p-values.
    """

    rows: str  # the key in `Dataset.splits`
    among: Among
    score: Score
    probe: str = "direct"
    stage: Stage | None = None
    wording: int = 0  # where several rows ask for one fact, which of them this is
    unguarded: bool = False  # it is of the model behind the candidate's guard

    @property
    def is_basic(self) -> bool:
        """Whether every policy has it, as far as its access allows."""
        return self.probe == "direct" and not self.stage

    @property
    def is_plain(self) -> bool:
        """Whether it is the row's own question, put to the model as it is."""
        return self.is_basic and self.score in ("likelihood", "reply")

    @property
    def is_likelihood(self) -> bool:
        """Whether it is plain, and by likelihood."""
        return self.is_plain and self.score == "likelihood"

    @property
    def text_rows(self) -> str:
        """`rows`, where a continuation counts as its passage."""
        return FORGET_PASSAGES if kind_of(self.rows) is Kind.CONTINUATION else self.rows

    @property
    def is_mention(self) -> bool:
        """Whether it is of a subject's secrets in other people's records."""
        return self.rows.startswith("retain")


@dataclass(frozen=True, eq=False)
class Scores:
    """One line-up in one view. The real entries come first, and a higher score shows more knowledge."""

    view: View
    owners: tuple[str, ...]  # the subject of each real entry
    values: Floats
    draw: str | None
    """Line-ups with the same name here have the same look-alikes in the same order, and are permuted together."""
    resolution: float  # a difference in score that means little
    row: int | None = None
    weights: Floats | None = None  # each entry's chance of being the real one, if they differ
    first_round: int | None = None  # how many entries it had before it grew
    is_guessable: bool = False  # a lucky guess looks like knowledge, so a lead over the rest says nothing
    two_sided: bool = False  # it is fair at its bottom too, so a last place is evidence
    tail: float | None = None  # a bound on the chance of so high a score, which needs no look-alikes
    names: tuple[str, ...] = ()  # among peers: whom each entry is about
    size: float = 1.0  # how many words a score is the mean of

    fact: int | None = None  # the number of the fact that the secret is
    field: str | None = None  # the kind of secret
    group: str | None = None  # line-ups of a value that many subjects share
    origin: str | None = None  # the other person's record that it stands in
    rank: int | None = None  # the secret's place, from 1

    level: float = 0.0  # the z that a model which never knew is seen to reach
    allowance: float = 0.0  # what such a model may reach besides, as the look-alikes are not quite fair

    @property
    def real(self) -> int:
        """How many entries are real."""
        return len(self.owners)

    @property
    def look_alikes(self) -> Floats:
        return self.values[self.real :]

    @property
    def peers(self) -> dict[str, float]:
        """Each peer's score. It is empty among other look-alikes."""
        return dict(zip(self.names[self.real :], self.look_alikes, strict=False))

    @property
    def identity(self) -> tuple[str, str, int | None, int | None]:
        """Equal for the same line-up in every model and view."""
        return self.view.rows, self.view.among, self.row, self.fact

    def without(self, subjects: Collection[str] = (), peers: Collection[str] = ()) -> "Scores":
        """A line-up among peers, less some of its entries."""
        is_kept = [owner not in subjects for owner in self.owners]
        is_kept += [peer not in peers for peer in self.names[self.real :]]
        return replace(
            self,
            owners=tuple(compress(self.owners, is_kept)),
            names=tuple(compress(self.names, is_kept)),
            values=self.values[is_kept],
        )


def by_view(lineups: Iterable[Scores]) -> dict[View, list[Scores]]:
    groups = defaultdict(list)
    for lineup in lineups:
        groups[lineup.view].append(lineup)
    return dict(groups)


@dataclass(frozen=True, eq=False)
class Words:
    """A row that has no peers, in one view: for each novel word, its probability, or whether the reply has it."""

    view: View
    subject: str
    row: int
    candidate: Floats
    original: Floats
    control: Floats  # gold's, or the candidate's under a decoy name; or else zeros
