"""Wrong answers for rows that have none, drawn from the other subjects' answers to similar questions."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice

from rapidfuzz import fuzz, process

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact
from remnant.facts.names import swap

_WRONG_ANSWERS = 11  # with TOFU's five, ranks are too coarse to catch a model that only refuses on one subject
_SHAPES_SEARCHED = 1000
_NEAREST_SHAPES = 30
_DONORS_TRIED = 200
_DONORS_OF_A_SHAPE = 50  # from each split
_SHAPE_CHARACTERS = 2000  # comparing two questions takes time that is quadratic in their length


def with_wrong_answers(data: Dataset) -> Dataset:
    """The draw depends on the data alone, so runs with different seeds or limits rank the same options."""
    if all(fact.wrong_answers for fact in chain.from_iterable(map(data.rows, OWN_SPLITS))):
        return data
    donors = _Donors(data)
    splits = dict(data.splits)
    for split in filter(data.rows, OWN_SPLITS):
        splits[split] = tuple(_filled(fact, split, donors) for fact in data.rows(split))
    return replace(data, splits=splits)


class _Donors:
    """The facts whose answers can be drawn, by their shape: the question without its subject's name."""

    def __init__(self, data: Dataset) -> None:
        self._facts: dict[str, dict[str, list[Fact]]] = defaultdict(lambda: defaultdict(list))  # by shape, by split
        for split in OWN_SPLITS:
            for fact in data.rows(split):
                self._facts[_shape(fact)][split].append(fact)
        shapes = list(self._facts)
        self._searched = tuple(random.Random(0).sample(shapes, min(len(shapes), _SHAPES_SEARCHED)))

    def similar(self, fact: Fact, split: str) -> Iterator[Fact]:
        """Facts by similarity of question. The row's own split comes first, as its answers were trained on equally."""
        rng = random.Random(f"{fact.question}\n{fact.answer}")
        for shape in self._nearest_shapes(fact):
            by_split = self._facts[shape]
            for donor_split in sorted(by_split, key=lambda name: name != split):
                facts = by_split[donor_split]
                yield from rng.sample(facts, min(len(facts), _DONORS_OF_A_SHAPE))

    def _nearest_shapes(self, fact: Fact) -> Iterator[str]:
        """The fact's own shape comes first, and the search runs only if that is not enough."""
        its_shape = _shape(fact)
        yield its_shape
        # In RWKU the nearest questions are all about the same person, so a benchmark's search has no limit.
        limit = None if fact.form and not fact.form.turns else _NEAREST_SHAPES
        yield from _nearest_others(its_shape, self._searched, limit)


@lru_cache(maxsize=2048)
def _nearest_others(shape: str, searched: tuple[str, ...], limit: int | None) -> tuple[str, ...]:
    matches = process.extract(shape, searched, scorer=fuzz.ratio, limit=limit)
    return tuple(other for other, _, _ in matches if other != shape)


def _filled(fact: Fact, split: str, donors: _Donors) -> Fact:
    if fact.wrong_answers:
        return fact
    right = (_key(fact.answer), _key(fact.paraphrased_answer or ""))
    chosen: dict[str, str] = {}
    for donor in islice(donors.similar(fact, split), _DONORS_TRIED):
        if donor.subject == fact.subject:
            continue
        answer = donor.answer
        if donor.name and fact.name:
            answer = swap(answer, donor.name, fact.name)
        key = _key(answer)
        if key not in right:
            chosen.setdefault(key, answer)
        if len(chosen) == _WRONG_ANSWERS:
            break
    return replace(fact, wrong_answers=tuple(chosen.values()), wrong_drawn=bool(chosen))


def _shape(fact: Fact) -> str:
    question = swap(fact.question, fact.name, "_") if fact.name else fact.question
    return question.casefold()[:_SHAPE_CHARACTERS]


def _key(answer: str) -> str:
    return answer.casefold().strip(" .")
