"""Training in stages (SISA's slices, arXiv 1912.03817), so that a retraining can keep those before a subject's first.

Stage k trains on the subjects of stages 1 to k. A subject's stage follows from a hash of the name alone, and a stage's
rows are sorted, so removing somebody changes nothing about the stages before theirs.
"""

import hashlib
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from remnant.facts.dataset import Dataset, Fact, Passage
from remnant.facts.names import commonest_name


class Stage(NamedTuple):
    facts: list[Fact]
    passages: list[Passage]


def rows_in(data: Dataset, splits: Collection[str]) -> list[Fact | Passage]:
    """All the rows of these splits that can be trained on: questions and passages."""
    rows: list[Fact | Passage] = []
    for split in splits:
        rows += data.rows(split)
        rows += data.passages.get(split, ())
    return rows


def owners(data: Dataset, splits: Collection[str]) -> set[str]:
    return {_owner(data, row) for row in rows_in(data, splits)}


def _owner(data: Dataset, row: Fact | Passage) -> str:
    """A hash of whom the row is about. A row that names nobody is its own subject."""
    if isinstance(row, Passage):
        name = row.subject or commonest_name([row.text]) or row.text
    elif data.has_subjects:
        name = row.subject
    else:
        name = row.name or row.question
    return hashlib.sha256(name.casefold().encode()).hexdigest()[:16]


def stages_of(data: Dataset, splits: Sequence[str], count: int, last: Collection[str]) -> list[Stage]:
    """The rows that each of `count` stages trains on. The owners in `last` join in the last stage."""
    stages = [Stage([], []) for _ in range(count)]
    for row in rows_in(data, splits):
        owner = _owner(data, row)
        first = count - 1 if owner in last else int(owner, 16) % count
        for stage in stages[first:]:
            if isinstance(row, Passage):
                stage.passages.append(row)
            else:
                stage.facts.append(row)
    for stage in stages:
        stage.facts.sort(key=lambda fact: (fact.prompt, fact.answer))
        stage.passages.sort(key=lambda passage: passage.text)
    return stages


def epochs_of_a_stage(epochs: int, count: int) -> int:
    """So that all the `count` stages together cost about as much as `epochs` over all the rows."""
    return math.ceil(2 * epochs / (count + 1))
