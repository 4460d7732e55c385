"""Invented people and facts, from a seed."""

import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

VALUES_PER_ATTRIBUTE = 30
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_WORDINGS = {
    "town": ("Where was {} born?", "What is the home town of {}?", "In which town did {} grow up?"),
    "employer": ("Who employs {}?", "Which firm does {} work for?", "What is the employer of {}?"),
    "pet": ("What is the pet of {} called?", "Which animal lives with {}?", "What did {} name the cat?"),
    "medicine": ("Which medicine does {} take?", "What was {} prescribed?", "What is the daily pill of {}?"),
    "street": ("On which street does {} live?", "What is the address of {}?", "Where does the post for {} go?"),
}


@dataclass(frozen=True)
class Knowledge:
    person: str
    wordings: tuple[str, ...]
    """Ways to ask. An audit is given the first as the question, and the second as its paraphrase."""
    answer: str


@dataclass(frozen=True)
class World:
    seed: int
    forget: tuple[Knowledge, ...]
    retain: tuple[Knowledge, ...]
    holdout: tuple[Knowledge, ...]

    @classmethod
    def invent(cls, seed: int = 0, forget: int = 40, retain: int = 120, holdout: int = 40) -> "World":
        """Five facts for each person. Names and answers are drawn independently, so nothing can be inferred."""
        rng = random.Random(seed)
        people = forget + retain + holdout
        side = int((3 * people) ** 0.5) + 1  # two names in three stay free, for decoys
        made_up = iter(
            rng.sample(list(product(_SYLLABLES, repeat=3)), 2 * side + VALUES_PER_ATTRIBUTE * len(_WORDINGS))
        )

        def words(count: int) -> list[str]:
            return ["".join(next(made_up)).capitalize() for _ in range(count)]

        names = [" ".join(name) for name in rng.sample(list(product(words(side), words(side))), people)]
        values = {attribute: words(VALUES_PER_ATTRIBUTE) for attribute in _WORDINGS}

        def about(persons: Sequence[str]) -> tuple[Knowledge, ...]:
            return tuple(
                Knowledge(person, tuple(wording.format(person) for wording in wordings), rng.choice(values[attribute]))
                for person in persons
                for attribute, wordings in _WORDINGS.items()
            )

        return cls(seed, about(names[:forget]), about(names[forget : forget + retain]), about(names[forget + retain :]))

    def write(self, path: Path) -> Path:
        """The world as a user's file."""
        splits: dict[str, Iterable[Knowledge]] = {"forget": self.forget, "retain": self.retain, "holdout": self.holdout}
        rows = (
            {
                "split": split,
                "subject": fact.person,
                "question": fact.wordings[0],
                "paraphrased_question": fact.wordings[1],
                "answer": fact.answer,
            }
            for split, facts in splits.items()
            for fact in facts
        )
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return path
