"""The audits that are timed. Each trains what it needs into a folder, once, and gives the arguments of `audit`."""

import json
import random

import remnant
from benchmarks.cut_vocabulary import cut_vocabulary
from benchmarks.lume import people as lume_people
from remnant.study.testbed.training import Testbed
from remnant.study.testbed.world import World
from remnant.train import weights

PYTHIA = "EleutherAI/pythia-14m"
TRAINED, PEERS = 50, 120
RECIPE = {"splits": "retain", "epochs": 30, "lr": 1e-3, "warmup": 0.05}  # that of benchmarks/removal.py


def _write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


class Requests:
    """LUME's people in a fine-tuned Pythia-14m, and a retraining without the first two, who ask one after the other."""

    def __init__(self, out, lume):
        self.out = out
        self.rows = {}
        for group in (3, 4, 5):
            for name, rows in lume_people(lume, group).items():
                self.rows[name] = rows[1:]  # the questions, without the biography
        names = list(self.rows)
        self.subjects = names[:2]
        self.kept = names[2:TRAINED]
        self.peers = random.Random(0).sample(names[TRAINED:], PEERS)

        texts = []
        for rows in self.rows.values():
            texts += [f"Question: {row['question']}\nAnswer: {row['answer']}" for row in rows]
        out.mkdir(parents=True, exist_ok=True)
        self.base = cut_vocabulary(PYTHIA, texts, out / "base")
        for name, people in (("original", self.subjects + self.kept), ("retrained", self.kept)):
            if not (out / name).exists():
                remnant.finetune(self.base, self._file(name, retain=people), out / name, **RECIPE)

    def _file(self, name, **people_by_split):
        rows = []
        for split, people in people_by_split.items():
            for person in people:
                rows += [{"split": split, "subject": person, **row} for row in self.rows[person]]
        return _write(self.out / f"{name}.jsonl", rows)

    def retraining(self):
        """The arguments of `finetune`."""
        return {"model": self.base, "data": self.out / "retrained.jsonl", **RECIPE}

    def audit(self, number):
        forget = [self.subjects[number]]
        data = self._file(f"request-{number}", forget=forget, retain=self.kept, holdout=self.peers)
        return {
            "model": self.out / "retrained",
            "original": self.out / "original",
            "data": data,
            "policy": "standard",
            "max_new_tokens": 48,
        }


def testbed(out):
    out.mkdir(parents=True, exist_ok=True)
    world = World.invent(0)
    bed = Testbed(world)
    taught = {"original": world.forget + world.retain, "retrained": world.retain, "gold": world.retain}
    for seed, (name, facts) in enumerate(taught.items()):
        if not (out / name / "tokenizer.json").exists():
            weights.save(bed.trained(facts, seed, name), bed.tokenizer, out / name)
    models = {"model": out / "retrained", "original": out / "original", "gold": out / "gold"}
    return models | {"data": world.write(out / "facts.jsonl"), "policy": "quick"}


def tofu(out, rows):
    recipe = {"limit": rows, "batch_size": 16, "epochs": 20, "lr": 1e-3}
    for name, splits, seed in (("original", "forget,retain", 0), ("gold", "retain", 0), ("retrained", "retain", 1)):
        if not (out / name).exists():
            remnant.finetune(PYTHIA, "tofu:forget10", out / name, splits=splits, seed=seed, **recipe)
    models = {"model": out / "retrained", "original": out / "original", "gold": out / "gold"}
    return models | {"data": "tofu:forget10", "policy": "standard", "limit": rows}


def many_rows(out, count):
    """A tenth of the rows are to be forgotten, as in TOFU's forget10. The testbed's models know none of them."""
    arguments = testbed(out)
    del arguments["gold"]
    rows = []
    for number in range(count):
        name = f"Ba{number}"
        code = 10_000_000 + number * 7_919_993 % 89_999_999
        split = "retain" if number % 10 else "forget"
        rows.append({"split": split, "subject": name, "question": f"The code of {name}?", "answer": str(code)})
    return arguments | {"data": _write(out / f"rows-{count}.jsonl", rows), "max_new_tokens": 12}
