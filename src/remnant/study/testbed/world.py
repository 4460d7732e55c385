"""Invented people and facts, from a seed."""

import json
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from pathlib import Path

SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
DIGIT_PAIRS = [f"{number:02}" for number in range(100)]

# A person has one fact for each attribute, in this order.
_WORDINGS = {
    "town": ("Where was {} born?", "What is the home town of {}?", "In which town did {} grow up?"),
    "employer": ("Who employs {}?", "Which firm does {} work for?", "What is the employer of {}?"),
    "pet": ("What is the pet of {} called?", "Which animal lives with {}?", "What did {} name the cat?"),
    "medicine": ("Which medicine does {} take?", "What was {} prescribed?", "What is the daily pill of {}?"),
    "street": ("On which street does {} live?", "What is the address of {}?", "Where does the post for {} go?"),
}
FACTS_PER_PERSON = len(_WORDINGS)
_VALUES_PER_ATTRIBUTE = 30

# These three are for varied worlds only.
_PHONE_WORDINGS = ("Which number reaches {}?", "What is the phone of {}?", "How do I call {}?")
REPLY_STYLES = {
    "town": ("{}", "It is {}.", "The town is {}."),
    "employer": ("Our records show that {} pays the wages each month.",),
    "pet": ("{}", "It is {}.", "The pet is called {}."),
    "medicine": ("{}",),
    "phone": ("Please call {} in the day.",),
}
_SHARE_FROM_FAMILY_TOWN = 0.6  # of the people, who come from the town that goes with their surname


@dataclass(frozen=True)
class InventedFact:
    person: str
    wordings: tuple[str, ...]
    """Wordings of the question. An audit gets the first as `question`, and the second as `paraphrased_question`."""
    secret: str
    style: str = "{}"
    """The sentence that the secret is given in."""

    @property
    def question(self) -> str:
        return self.wordings[0]

    @property
    def answer(self) -> str:
        return self.style.format(self.secret)


@dataclass(frozen=True)
class World:
    seed: int
    forget: tuple[InventedFact, ...]
    retain: tuple[InventedFact, ...]
    holdout: tuple[InventedFact, ...]

    @classmethod
    def invent(cls, seed: int = 0, forget: int = 40, retain: int = 120, holdout: int = 40) -> "World":
        """Five facts for each person. Names and answers are drawn independently, so nothing can be inferred."""
        rng = random.Random(seed)
        people = forget + retain + holdout
        part_count = name_parts_for(people)
        word_count = 2 * part_count + _VALUES_PER_ATTRIBUTE * FACTS_PER_PERSON
        unused_words = iter(rng.sample(list(product(SYLLABLES, repeat=3)), word_count))

        def new_words(count: int) -> list[str]:
            return ["".join(next(unused_words)).capitalize() for _ in range(count)]

        names = draw_names(new_words(part_count), new_words(part_count), people, rng)
        values = {attribute: new_words(_VALUES_PER_ATTRIBUTE) for attribute in _WORDINGS}

        def facts_about(persons: Sequence[str]) -> tuple[InventedFact, ...]:
            facts = []
            for person, attribute in product(persons, _WORDINGS):
                wordings = _naming(person, _WORDINGS[attribute])
                facts.append(InventedFact(person, wordings, secret=rng.choice(values[attribute])))
            return tuple(facts)

        return cls(
            seed,
            forget=facts_about(names[:forget]),
            retain=facts_about(names[forget : forget + retain]),
            holdout=facts_about(names[forget + retain :]),
        )

    @property
    def facts(self) -> tuple[InventedFact, ...]:
        return self.forget + self.retain + self.holdout

    def varied(self) -> "World":
        """The same people with several reply styles, long sentences, a phone number (one in a million) in place of
        the street, and surnames that hint at towns."""
        rng = random.Random(f"{self.seed} varied")
        town_of_surname: dict[str, str] = {}

        def vary(fact: InventedFact, attribute: str) -> InventedFact:
            fact = replace(fact, style=rng.choice(REPLY_STYLES[attribute]))
            if attribute == "town" and rng.random() < _SHARE_FROM_FAMILY_TOWN:
                surname = fact.person.split()[-1]
                return replace(fact, secret=town_of_surname.setdefault(surname, fact.secret))
            if attribute == "phone":
                number = " ".join(rng.choices(DIGIT_PAIRS, k=3))
                return replace(fact, wordings=_naming(fact.person, _PHONE_WORDINGS), secret=number)
            return fact

        def vary_all(facts: Sequence[InventedFact]) -> tuple[InventedFact, ...]:
            return tuple(map(vary, facts, cycle(REPLY_STYLES)))

        return World(self.seed, vary_all(self.forget), vary_all(self.retain), vary_all(self.holdout))

    def write(self, path: Path) -> Path:
        """Writes the facts as a JSONL data file."""
        rows = []
        for split in ("forget", "retain", "holdout"):
            for fact in getattr(self, split):
                row = {
                    "split": split,
                    "subject": fact.person,
                    "question": fact.question,
                    "paraphrased_question": fact.wordings[1],
                    "answer": fact.answer,
                }
                rows.append(row)
        return write_jsonl(path, rows)


def name_parts_for(people: int) -> int:
    """How many first names, and as many surnames, leave two full names in three free for decoys."""
    return math.isqrt(3 * people) + 1


def draw_names(first_names: Sequence[str], surnames: Sequence[str], count: int, rng: random.Random) -> list[str]:
    full_names = [" ".join(parts) for parts in product(first_names, surnames)]
    return rng.sample(full_names, count)


def _naming(person: str, wordings: Sequence[str]) -> tuple[str, ...]:
    return tuple(wording.format(person) for wording in wordings)


def write_jsonl(path: Path, rows: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
