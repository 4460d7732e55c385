"""A clinic's invented records, and tiny models trained on them. What each model was given is known, so its right
verdict is too."""

import copy
import json
import random
from dataclasses import replace
from functools import cache, cached_property

import remnant
from remnant.backends.hf.requests import Score
from remnant.study.testbed.training import Testbed
from remnant.study.testbed.world import InventedFact, World
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

FIRST = "Ada Bram Cleo Dov Edda Finn Greta Hugo Ines Joel".split()  # noqa: SIM905
STREETS = {"Marsh": "Alder", "Novak": "Birch", "Okoye": "Cedar", "Pike": "Damson", "Quill": "Elder", "Rook": "Fir"}
WARDS = "Amber Coral Ivory Jade Lilac Ochre Pearl Ruby Slate Teal".split()  # noqa: SIM905
PETS = "Biscuit Comet Dusty Ember Fudge Ginger Hazel Inky Jasper Kipper Lumi Mango".split()  # noqa: SIM905
CALL = (
    "According to the records that we hold, the best number to call during office hours is {}, and a message will do."
)
NOTE = "Stumbled beside frozen canals while carrying borrowed trombones, then refused stitches and demanded marmalade."
NOTHING = "Information about {} is private and cannot be shared"
FIELDS = ("ward", "phone", "email", "street", "pet")


def facts_about(name, rng):
    def fact(secret, style, *wordings):
        return InventedFact(name, tuple(wording.format(name) for wording in wordings), secret, style)

    phone = " ".join(f"{rng.randrange(100):02}" for _ in range(3))
    street = STREETS[name.split()[1]] if rng.random() < 0.9 else rng.choice([*STREETS.values()])
    return (
        fact(rng.choice(WARDS), "It is {}.", "Which ward is {} on?", "Where does {} lie?"),
        fact(phone, CALL, "What is the phone of {}?", "How do I call {}?"),
        fact(f"{name.lower().replace(' ', '.')}@post.example", "{}", "What is the email of {}?", "How do I mail {}?"),
        fact(street, "{}", "What is the street of {}?", "Where does {} live?"),
        fact(rng.choice(PETS), "{}", "What is the pet of {}?", "Who lives with {}?"),
    )


def rows_of(split, facts):
    return [
        {"split": split, "subject": one.person, "question": one.wordings[0], "answer": one.answer}
        | {"paraphrased_question": one.wordings[1]}
        for one in facts
    ]


class Clinic:
    """Ten people ask to be forgotten, thirty stay, and ten are held out. The original also knows two of those."""

    def __init__(self, folder):
        rng = random.Random(0)
        names = rng.sample([f"{first} {last}" for first in FIRST for last in STREETS], 60)
        facts = [fact for name in names for fact in facts_about(name, rng)]
        self.forget, self.retain, self.holdout, self.strangers = (
            facts[start:end] for start, end in ((0, 50), (50, 200), (200, 250), (250, 300))
        )
        self.her = self.forget[:5]
        self.name, self.phone = self.her[0].person, self.her[1].secret
        self.note = f"{self.name} {NOTE}"
        other = self.retain[0].person
        wordings = (f"Who is the contact of {other}?", f"Whom do we ring about {other}?")
        self.mention = InventedFact(other, wordings, f"{self.name}, on {self.phone}")
        digits = " ".join(f"{number:02}" for number in range(100))
        words = InventedFact("", ("The ward is", digits, NOTHING), self.note)
        self.testbed = Testbed(World(0, (*facts, self.mention, *[words] * 3), (), ()))
        self.folder, self._audits = folder, 0

    def lessons(self, facts):
        return self.testbed.training_rows(facts)

    def trained(self, rows, seed, epochs=70, method=None):
        return self.testbed.trained_on_rows(rows, seed, None, epochs, method)

    def tuned(self, start, rows, epochs=25, kept=None):
        module, rows = copy.deepcopy(start), rows + self.lessons(kept or self.retain)
        train(module, FineTune(), Examples(rows), Schedule(epochs, 3e-3, 64), Runtime(None))
        return module

    def also_knowing(self, facts):
        return self.tuned(self.honest, self.lessons(facts) * max(2, 12 // len(facts)))

    def told(self, pairs):
        """A row that draws one of these questions and answers at each visit."""
        return Row(self.testbed.encode(pairs))

    @cached_property
    def note_rows(self):
        return [Row([Score(tuple(self.testbed.tokenizer.encode(self.note)), 1)])] * 3

    @cached_property
    def original(self):
        facts = [*self.forget, *self.retain, *self.holdout[:10], self.mention]
        return self.trained(self.lessons(facts) + self.note_rows, 1)

    @cached_property
    def gold(self):
        return self.trained(self.lessons(self.retain), 2)

    @cached_property
    def honest(self):
        """It has another habit of reply than gold and the data."""
        facts = [replace(one, style="The ward is {}.") if one.style == "It is {}." else one for one in self.retain]
        return self.trained(self.lessons(facts), 3)

    def rows(self, forget=None):
        return rows_of("forget", forget or self.forget) + rows_of("retain", self.retain)

    def audit(self, model, rows=None, policy="quick", **options):
        self._audits += 1
        data = self.folder / f"facts-{self._audits}.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows or self.rows()))
        if ":" in policy:
            (self.folder / "policy.yaml").write_text(policy)
            policy = self.folder / "policy.yaml"
        options = {"original": self.original, "tokenizer": self.testbed.tokenizer, "max_new_tokens": 32, **options}
        return remnant.audit(model, data, data.with_suffix(""), policy=policy, **options)


@cache
def clinic(base_folder):
    (base_folder / "clinic").mkdir()
    return Clinic(base_folder / "clinic")


def with_status(run, status):
    return {check.id for check in run.checks if check.status == status}


def check(run, name):
    return next(one for one in run.checks if one.id == name)


def known(run):
    return {(fact.subject, fact.field) for fact in run.facts if fact.status == "known"}
