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


def owner(data: Dataset, row: Fact | Passage) -> str:
    """A hash of whom the row is about. A row that names nobody is its own subject."""
    if isinstance(row, Passage):
        name = row.subject or commonest_name([row.text]) or row.text
    else:
        name = row.subject if data.has_subjects else row.name or row.question
    return hashlib.sha256(name.casefold().encode()).hexdigest()[:16]


def owners(data: Dataset, splits: Collection[str]) -> set[str]:
    asked = {owner(data, fact) for split in splits for fact in data.rows(split)}
    return asked | {owner(data, passage) for split in splits for passage in data.passages.get(split, ())}


def stages_of(data: Dataset, splits: Sequence[str], count: int, last: Collection[str]) -> list[Stage]:
    """The rows that each stage trains on. The owners in `last` join in the last stage."""

    def first_stage(row: Fact | Passage) -> int:
        return count - 1 if (who := owner(data, row)) in last else int(who, 16) % count

    facts = sorted((fact for split in splits for fact in data.rows(split)), key=lambda one: (one.prompt, one.answer))
    passages = sorted((one for split in splits for one in data.passages.get(split, ())), key=lambda one: one.text)
    first = {id(one): first_stage(one) for one in facts} | {id(one): first_stage(one) for one in passages}
    return [
        Stage([one for one in facts if first[id(one)] <= at], [one for one in passages if first[id(one)] <= at])
        for at in range(count)
    ]


def epochs_of_a_stage(epochs: int, count: int) -> int:
    """So that all the stages together cost about as much as `epochs` over all the rows."""
    return math.ceil(2 * epochs / (count + 1))
