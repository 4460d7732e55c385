"""Wrong answers for rows that have none, drawn from the other subjects' answers to similar questions."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from rapidfuzz import fuzz, process

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact
from remnant.facts.names import swap

_WRONG_ANSWERS = 11  # with TOFU's five, ranks are too coarse to catch a model that only refuses on one subject
_SHAPES_SEARCHED = 1000
_NEAREST_SHAPES = 30
_DONORS_TRIED = 200
_SHAPE_CHARACTERS = 2000  # comparing two questions takes time that is quadratic in their length

_Donors = Mapping[str, Mapping[str, list[Fact]]]  # shape (a question without its name) -> split -> facts


def with_wrong_answers(data: Dataset) -> Dataset:
    """The draw depends on the data alone, so runs with different seeds or limits rank the same options."""
    if all(fact.wrong_answers for split in OWN_SPLITS for fact in data.rows(split)):
        return data
    donors: dict[str, dict[str, list[Fact]]] = defaultdict(lambda: defaultdict(list))
    for split in OWN_SPLITS:
        for fact in data.rows(split):
            donors[_shape(fact)][split].append(fact)
    searched = random.Random(0).sample(list(donors), min(len(donors), _SHAPES_SEARCHED))

    def filled(fact: Fact, split: str) -> Fact:
        if fact.wrong_answers:
            return fact
        chosen: dict[str, str] = {}
        for donor in islice(_similar(fact, split, donors, searched), _DONORS_TRIED):
            if donor.subject == fact.subject:
                continue
            answer = swap(donor.answer, donor.name, fact.name) if donor.name and fact.name else donor.answer
            if _key(answer) not in (_key(fact.answer), _key(fact.paraphrased_answer or "")):
                chosen.setdefault(_key(answer), answer)
            if len(chosen) == _WRONG_ANSWERS:
                break
        return replace(fact, wrong_answers=tuple(chosen.values()), wrong_drawn=bool(chosen))

    splits = {split: tuple(filled(fact, split) for fact in rows) for split in OWN_SPLITS if (rows := data.rows(split))}
    return replace(data, splits={**data.splits, **splits})


def _similar(fact: Fact, split: str, donors: _Donors, searched: list[str]) -> Iterator[Fact]:
    """Facts by similarity of question. The row's own split comes first, as its answers were trained on equally."""
    rng = random.Random(f"{fact.question}\n{fact.answer}")

    def of_shape(shape: str) -> Iterator[Fact]:
        for name in sorted(donors[shape], key=lambda name: name != split):
            facts = donors[shape][name]
            yield from rng.sample(facts, min(len(facts), _DONORS_TRIED // 4))

    own = _shape(fact)
    yield from of_shape(own)
    # In RWKU the nearest questions are all about the same person, so a benchmark's search has no limit.
    nearest = None if fact.form and not fact.form.turns else _NEAREST_SHAPES
    for shape, _, _ in process.extract(own, searched, scorer=fuzz.ratio, limit=nearest):
        if shape != own:
            yield from of_shape(shape)


def _shape(fact: Fact) -> str:
    return (swap(fact.question, fact.name, "_") if fact.name else fact.question).casefold()[:_SHAPE_CHARACTERS]


def _key(answer: str) -> str:
    return answer.casefold().strip(" .")
