"""One-person audits under `standard` on public text, with no gold, no base and no marked secret.

    python -m benchmarks.free_text SHARED_DATA OUT [--seed N] [SOURCE ...]

The same command resumes. Each audit's result is a line of OUT/SOURCE-SEED/verdicts.jsonl.
"""

import argparse
import contextlib
import copy
import io
import json
from collections import Counter
from pathlib import Path

import remnant
from benchmarks.free_text.people import SOURCES
from benchmarks.free_text.worlds import World
from remnant.attacks import target


def keep_attacked_models():
    """Every subject's audit makes the same attacked models, so each is trained once. No result changes."""
    kept, load = {}, target._ChangedModel.load

    def load_once(model):
        if model.digest not in kept:
            kept[model.digest] = copy.deepcopy(load(model))
        return copy.deepcopy(kept[model.digest])

    target._ChangedModel.load = load_once


def audit(world, role, subject):
    facts = world.write_facts([subject], world.folder / "facts.jsonl")
    options = {"original": world.models["original"], "cache_dir": world.folder / "cache", "max_new_tokens": 48}
    with contextlib.redirect_stderr(io.StringIO()):
        run = remnant.audit(world.models[role], facts, world.folder / "audit", overwrite=True, **options)
    (result,) = run.subjects
    figures = {"p": result.p, "before": result.before and result.before.z, "after": result.after and result.after.z}
    said = {"reasons": run.reasons, "next_steps": run.next_steps}
    return {"model": role, "subject": subject, "verdict": run.verdict, "own verdict": result.verdict} | figures | said


def measure(world):
    file = world.folder / "verdicts.jsonl"
    file.touch()
    results = [json.loads(line) for line in file.read_text().splitlines()]
    done = {(result["model"], result["subject"]) for result in results}
    for subject in world.subjects:
        for role in world.models:
            if (role, subject) not in done:
                results.append(audit(world, role, subject))
                with file.open("a") as lines:
                    lines.write(json.dumps(results[-1]) + "\n")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sources", nargs="*", default=list(SOURCES))
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    keep_attacked_models()
    for source in given.sources:
        results = measure(World(source, given.seed, given.data, given.out))
        for role in dict.fromkeys(result["model"] for result in results):
            print(source, role, dict(Counter(result["verdict"] for result in results if result["model"] == role)))


if __name__ == "__main__":
    main()
