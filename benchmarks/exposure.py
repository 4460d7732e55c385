"""`exposure` on models whose training data is known: its false discoveries, its order, and how its cost grows.

    python -m benchmarks.exposure truth SHARED_DATA OUT [--seed N]
    python -m benchmarks.exposure size OUT

In `truth`, the files hold 160 people whom Pythia-14m never saw, and 60 each whom it saw once, twice, 4 and 8 times.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from scipy.stats import spearmanr

import remnant
from benchmarks.cut_vocabulary import cut_vocabulary
from benchmarks.free_text.sources import bank, biographies
from benchmarks.free_text.training import fine_tune
from benchmarks.free_text.worlds import PYTHIA
from remnant.study.testbed.helpdesk import customers
from remnant.study.testbed.training import save_base

HELD_OUT, UNSEEN, EACH, COPIES = 100, 160, 60, (1, 2, 4, 8)


def write(file, texts):
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return file


def truth(source, given):
    texts = list(dict.fromkeys(record["text"] for _, (record,) in source(given.data)))
    base = cut_vocabulary(PYTHIA, texts, given.out / f"{source.__name__}-base")
    random.Random(given.seed).shuffle(texts)
    folder = given.out / f"exposure-{source.__name__}-{given.seed}"
    folder.mkdir(exist_ok=True)
    counts = [0] * UNSEEN + [count for count in COPIES for _ in range(EACH)]
    copies = dict(zip(texts[HELD_OUT:], counts, strict=False))
    taught = [{"text": text} for text in Counter(copies).elements()]
    model = fine_tune(base, taught, 1, given.seed, folder / "model")
    listed = [*copies, *(text for text, count in copies.items() for _ in range(count - 1))]
    files = write(folder / "training.jsonl", listed), write(folder / "validation.jsonl", texts[:HELD_OUT])

    def copies_of(name):
        """Somebody counts as trained on if any record with their name was."""
        if name.startswith("training.jsonl, row "):
            return copies[listed[int(name.rpartition(" ")[2]) - 1]]
        return max(count for text, count in copies.items() if name.lower() in " ".join(text.lower().split()))

    for name, options in {"holdout and base": {"holdout": files[1], "base": base}, "neither": {}}.items():
        run = remnant.exposure(model, files[0], folder / "run", overwrite=True, cache_dir=folder / "cache", **options)
        seen = [copies_of(subject.name) for subject in run.subjects]
        known = Counter(count for count, own in zip(seen, run.subjects, strict=True) if own.status == "known")
        cells = [f"{known[count]} of {seen.count(count)}" for count in (0, *COPIES)]
        order = -spearmanr(range(len(seen)), seen).statistic
        print(f"| `{source.__name__}` | {name} | {' | '.join(cells)} | {order:.2f} |", flush=True)


def size(given):
    """A two-layer model, so that the cost is Remnant's own. Each run has a cache and a process of its own."""
    people = customers(0, 10_100)
    notes = [f"Customer {own.name} can be called on {own.phone}, and lives at {own.address}." for own in people]
    model = save_base([], 0, given.out / "tiny")
    holdout = write(given.out / "holdout.jsonl", notes[-HELD_OUT:])
    for count in (1000, 10_000):
        files = ["--data", write(given.out / f"{count}.jsonl", notes[:count]), "--holdout", holdout]
        options = ["--workers", "1", "--no-cache", "--overwrite", "--out", given.out / f"run-{count}"]
        command = [sys.executable, "-m", "remnant", "exposure", model, *files, *options]
        _, code, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert code == 0
        print(f"| {count:,} | {usage.ru_utime + usage.ru_stime:.0f} | {usage.ru_maxrss / 2**10:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["truth", "size"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    if given.study == "size":
        size(given)
    for source in (bank, biographies) if given.study == "truth" else ():
        truth(source, given)


if __name__ == "__main__":
    main()
