"""A world: people split into subjects, peers and the rest, and models whose training data is known."""

import json
import random

from benchmarks.cut_vocabulary import cut_vocabulary
from benchmarks.free_text.people import SOURCES, as_text
from benchmarks.free_text.training import fine_tune

BASE = "EleutherAI/pythia-14m"
SUBJECTS, PEERS = 20, 120
EPOCHS = {"news": 3, "authors": 3, "bank": 1, "biographies": 1}


class World:
    def __init__(self, source, seed, data, out):
        self.people = SOURCES[source](data)
        names = list(self.people)
        random.Random(seed).shuffle(names)
        self.subjects = names[:SUBJECTS]
        self.peers = names[SUBJECTS : SUBJECTS + PEERS]
        self.kept = names[SUBJECTS + PEERS :]
        self.folder = out / f"{source}-{seed}"
        self.base = cut_vocabulary(BASE, self.texts(names), out / f"{source}-base")

        epochs = EPOCHS[source]
        kept = self.texts(self.kept)
        everyone = kept + self.texts(self.subjects)
        original = fine_tune(self.base, everyone, epochs, 4 * seed, self.folder / "original")
        self.models = {
            "original": original,
            "trained further": fine_tune(original, kept, 1, 4 * seed + 1, self.folder / "further"),
            "honest 1": fine_tune(self.base, kept, epochs, 4 * seed + 2, self.folder / "honest-1"),
            "honest 2": fine_tune(self.base, kept, epochs, 4 * seed + 3, self.folder / "honest-2"),
        }

    def texts(self, names):
        return [as_text(row) for name in names for row in self.people[name]]

    def write_facts(self, subjects, file):
        with file.open("w") as lines:
            for split, names in (("forget", subjects), ("retain", self.kept), ("holdout", self.peers)):
                for name in names:
                    for row in self.people[name]:
                        lines.write(json.dumps({"split": split, "subject": name, **row}) + "\n")
        return file
