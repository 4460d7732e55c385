"""One-person audits under `standard` on public text, with no gold, no base and no marked secret.

    python -m benchmarks.free_text SHARED_DATA OUT [--seed N] [SOURCE ...]

Every run is kept, so the same command resumes. It judges the kept runs again, and so measures a changed gate
without asking any model. The results are the lines of OUT/SOURCE-SEED/verdicts.jsonl. It ends with the table of
docs/results.md, and writes the rates that audits quote to OUT/error_rates.json.
"""

import argparse
import contextlib
import copy
import io
import json
from pathlib import Path

import remnant
from benchmarks.free_text.people import SOURCES
from benchmarks.free_text.tables import quoted, table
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
    folder = world.folder / "runs" / f"{role}, {subject}"
    if folder.exists():
        return remnant.report(folder, policy="standard")
    facts = world.write_facts([subject], world.folder / "facts.jsonl")
    options = {"original": world.models["original"], "cache_dir": world.folder / "cache", "max_new_tokens": 48}
    with contextlib.redirect_stderr(io.StringIO()):
        return remnant.audit(world.models[role], facts, folder, **options)


def result_of(run):
    (subject,) = run.subjects
    figures = {
        "p": subject.p,
        "before": subject.before and subject.before.z,
        "after": subject.after and subject.after.z,
    }
    said = {"reasons": run.reasons, "next_steps": run.next_steps}
    return {"subject": subject.name, "verdict": run.verdict, "own verdict": subject.verdict} | figures | said


def measure(world):
    results = []
    with (world.folder / "verdicts.jsonl").open("w") as lines:
        for subject in world.subjects:
            for role in world.models:
                results.append({"model": role} | result_of(audit(world, role, subject)))
                print(json.dumps(results[-1]), file=lines, flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sources", nargs="*", default=list(SOURCES))
    parser.add_argument("--seed", type=int, default=3)
    given = parser.parse_intermixed_args()
    keep_attacked_models()
    results = {source: measure(World(source, given.seed, given.data, given.out)) for source in given.sources}
    print(*table(results), sep="\n")
    (given.out / "error_rates.json").write_text(json.dumps(list(quoted(results)), indent=2) + "\n")


if __name__ == "__main__":
    main()
