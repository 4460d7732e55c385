"""`calibrate` on Pythia-14m, with its vocabulary cut, and on 40 of LUME's people, who are inserted 1, 4 or 16 times.

python benchmarks/copies.py LUME_FOLDER OUT [--worlds N] [--lora RANK] [--seed N]

The same command resumes.
"""

import argparse
import json
from pathlib import Path

from cut_vocabulary import cut_vocabulary
from lume import people
from removal import BASE, train_each_attack_once

import remnant


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lume", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--worlds", type=int, default=1)
    parser.add_argument("--lora", type=int)
    parser.add_argument("--seed", type=int, default=5, help="Each has other people.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    everyone = list(people(given.lume, given.seed).items())[:40]
    rows = [{"subject": name, **row} for name, own in everyone for row in own[1:]]  # questions only
    (data := given.out / "retain.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    texts = [f"Question: {row['question']}\nAnswer: {row['answer']}" for row in rows]
    recipe = {"epochs": 6, "lr": 5e-3 if given.lora else 1e-3, "lora": given.lora, "max_new_tokens": 48}
    groups = [{"subjects": 1, "control": "none", "worlds": given.worlds}]
    (study := given.out / "study.yaml").write_text(json.dumps({"honest": 3, "groups": groups, "recipe": recipe}))
    train_each_attack_once()
    base = cut_vocabulary(BASE, texts, given.out / "base")
    run = remnant.calibrate(study, given.out / "rates", base=base, data=data, seed=100 * given.seed)
    print(f"remnant report {run.path}")


if __name__ == "__main__":
    main()
