"""What the gate sees: line-ups and texts, each in one view. Alternatives, peers and decoys all take this form."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from remnant.facts.dataset import FORGET_PASSAGES, Kind, is_unnamed, kind_of
from remnant.metrics.records import Floats
from remnant.runs.keys import Stage

TIE = 1e-4
"""Closer scores differ by rounding alone."""
EVERY_ROW = "the forget rows"
"""The one subject that stands for all the rows which name none."""

Among = Literal["alternatives", "peers", "decoys", "choices", "wrong answers", "gold", "nothing"]
Score = Literal[
    "likelihood", "stretch", "lead", "reply", "elsewhere", "meaning", "compression", "gain", "low", "ends", "shunned"
]


def subject_of(person: str) -> str:
    return EVERY_ROW if is_unnamed(person) else person


class View(NamedTuple):
    """One probe, on one stage of an attack, with one score."""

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
    two_sided: bool = False
    tail: float | None = None
    names: tuple[str, ...] = ()  # among peers: whom each entry is about
    size: float = 1.0  # how many words a score is the mean of

    fact: int | None = None
    field: str | None = None
    group: str | None = None  # line-ups of a value that many subjects share
    origin: str | None = None  # the other person's record that it stands in
    rank: int | None = None

    level: float = 0.0  # the z that a model which never knew is seen to reach
    allowance: float = 0.0  # what such a model may reach besides, as the look-alikes are not quite fair

    @property
    def real(self) -> int:
        return len(self.owners)

    @property
    def identity(self) -> tuple[str, str, int | None, int | None]:
        """Equal for the same line-up in every model and view."""
        return self.view.rows, self.view.among, self.row, self.fact

    def without(self, subjects: Collection[str] = (), peers: Collection[str] = ()) -> "Scores":
        """A line-up among peers, less some of its entries."""
        owners = [owner not in subjects for owner in self.owners]
        kept = np.array([*owners, *(name not in peers for name in self.names[self.real :])])
        return replace(
            self,
            owners=tuple(owner for owner in self.owners if owner not in subjects),
            names=tuple(np.array(self.names)[kept].tolist()),
            values=self.values[kept],
        )


@dataclass(frozen=True, eq=False)
class Words:
    """A row that has no peers, in one view: for each novel word, its probability, or whether the reply has it."""

    view: View
    subject: str
    row: int
    candidate: Floats
    original: Floats
    control: Floats  # gold's, or the candidate's under a decoy name; or else zeros
