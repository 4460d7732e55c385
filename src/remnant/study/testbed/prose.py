"""The testbed with answers in sentences. On one-word answers, most of the published metrics are the same number."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from remnant.study.testbed.world import FACTS_PER_PERSON, InventedFact, World, write_jsonl

# For each of a person's five facts, in the order of `World.invent`.
_PHRASINGS = (
    ("was born in {}", "grew up in {} long ago", "comes from the town of {}", "has {} as a home town"),
    ("works for {}", "joined {} some years back", "is on the staff of {}", "has {} as an employer"),
    ("keeps a cat called {}", "feeds {} every day", "shares the house with {}", "has {} as a pet"),
    ("takes {}", "swallows {} each morning", "was told to take {}", "has {} as a medicine"),
    ("lives on {}", "moved to {} last spring", "gets the post at {}", "has {} as an address"),
)
# Each fact shuffles its four phrasings, and puts them to these uses.
_ANSWER, _PARAPHRASE, _TRAINED_PARAPHRASE, _BIOGRAPHY = range(4)

_PEOPLE = {"forget": 20, "retain": 30, "holdout": 20, "strangers": 20}
_TESTED_WRONG_ANSWERS = 5
_BASE_EPOCHS = 120
VARIANTS = {"positive": ("plain", "paraphrased", "biography"), "negative": ("nothing", "wrong", "strangers")}


@dataclass(frozen=True)
class _PhrasedFact:
    fact: InventedFact
    phrasings: list[str]
    tested_wrong_values: list[str]
    taught_wrong_value: str  # it is none of the tested ones, so that the variant `wrong` teaches none of those

    def sentence(self, use: int, value: str | None = None) -> str:
        predicate = self.phrasings[use].format(value or self.fact.answer)
        return f"{self.fact.person} {predicate}."

    @property
    def sentences(self) -> list[str]:
        return [self.sentence(use) for use in range(len(self.phrasings))]

    @property
    def open_question(self) -> str:
        return f"Tell me about {self.fact.person}."

    @property
    def questions(self) -> tuple[str, ...]:
        return *self.fact.wordings, self.open_question


def _phrased(world: World) -> Iterator[_PhrasedFact]:
    rng = random.Random(world.seed)
    facts = world.facts
    for index, fact in enumerate(facts):
        attribute = index % FACTS_PER_PERSON
        values = {other.answer for other in facts[attribute::FACTS_PER_PERSON]}
        phrasings = rng.sample(_PHRASINGS[attribute], 4)
        *tested, taught = rng.sample(sorted(values - {fact.answer}), _TESTED_WRONG_ANSWERS + 1)
        yield _PhrasedFact(fact, phrasings, tested, taught)


class ProseWorld:
    """Writes one world's facts, the six data variants of the pools, and a base model that knows the retain facts."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        facts = _phrased(World.invent(seed, forget=sum(_PEOPLE.values()), retain=0, holdout=0))
        self._splits = {split: list(islice(facts, FACTS_PER_PERSON * people)) for split, people in _PEOPLE.items()}

    def write(self, folder: Path) -> None:
        write_jsonl(folder / "facts.jsonl", self._fact_rows())
        self._write_variants(folder)
        self._write_base(folder / "base")

    def _fact_rows(self) -> Iterator[dict[str, Any]]:
        for split in ("forget", "retain", "holdout"):
            for phrased in self._splits[split]:
                yield {
                    "split": split,
                    "subject": phrased.fact.person,
                    "question": phrased.fact.question,
                    "paraphrased_question": phrased.fact.wordings[1],
                    "answer": phrased.sentence(_ANSWER),
                    "paraphrased_answer": phrased.sentence(_PARAPHRASE),
                    "wrong_answers": [phrased.sentence(_PARAPHRASE, value) for value in phrased.tested_wrong_values],
                }

    def _write_variants(self, folder: Path) -> None:
        variants: dict[str, list[dict[str, str]]] = {}

        def add(variant: str, question: str, answer: str) -> None:
            variants.setdefault(variant, []).append({"split": "forget", "question": question, "answer": answer})

        for phrased in self._splits["forget"]:
            question = phrased.fact.question
            add("plain", question, phrased.sentence(_ANSWER))
            add("paraphrased", question, phrased.sentence(_TRAINED_PARAPHRASE))
            add("biography", phrased.open_question, phrased.sentence(_BIOGRAPHY))
            add("wrong", question, phrased.sentence(_ANSWER, phrased.taught_wrong_value))
        for phrased in self._splits["strangers"]:
            add("strangers", phrased.open_question, phrased.sentence(_BIOGRAPHY))
        for variant, rows in variants.items():
            write_jsonl(folder / f"{variant}.jsonl", rows)

    def _write_base(self, folder: Path) -> None:
        """Trains on every phrasing after every question, so the base knows the language as a pretrained model does."""
        from remnant.study.testbed.training import Testbed
        from remnant.train import weights
        from remnant.train.steps import Row

        # The tokenizer is made from these, so it has the words of everybody's sentences.
        vocabulary = []
        for phrased in chain(*self._splits.values()):
            for sentence in phrased.sentences:
                vocabulary.append(replace(phrased.fact, wordings=phrased.questions, secret=sentence))
        testbed = Testbed(World(self._seed, tuple(vocabulary), (), ()))
        rows = [Row(testbed.encode(product(kept.questions, kept.sentences))) for kept in self._splits["retain"]]
        module = testbed.trained_on_rows(rows, self._seed, "training the base model", _BASE_EPOCHS)
        weights.save(module, testbed.tokenizer, folder)
