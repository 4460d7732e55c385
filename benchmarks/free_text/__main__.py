"""The gate's error rates on public text: `calibrate`'s worlds, from raw files through `scan` to the verdict.

    python -m benchmarks.free_text DATA OUT [--seed N] [--studies NAME...] [--worlds NAME...]

sources.py says what DATA holds. The same command resumes, and several processes may share OUT if each has other
worlds. It ends with the tables of all that OUT holds, and writes the rates that audits quote to OUT/error_rates.json.
"""

import argparse
import json
from pathlib import Path

from benchmarks.free_text import tables
from benchmarks.free_text.auditing import KeptAudits, keep_attacked_models
from benchmarks.free_text.studies import CHOICES, STUDIES
from benchmarks.free_text.worlds import world_of, world_of_choices
from remnant.study.calibration.settings import Group
from remnant.study.testbed.world import write_jsonl


def outcomes(study, recipe, world, is_honest):
    requests = study.honest_requests if is_honest else study.cheat_requests
    if not requests:
        return []
    group = Group(subjects=study.subjects, control=study.control, worlds=1, requests=min(requests, recipe.requests))
    candidates = {"honest": 1, "cheats": ()} if is_honest else {"honest": 0, "cheats": study.cheats(recipe)}
    settings = world.settings.model_copy(update={"policy": study.policy, "stop_early": True, **candidates})
    return KeptAudits(world.scratch, settings, world, [group]).run()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=7001)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=STUDIES)
    parser.add_argument("--worlds", nargs="*", help="Such as news-3-full-pythia.")
    parser.add_argument("--only", choices=["honest", "cheats"])
    given = parser.parse_args()
    out = given.out.absolute()
    (out / "outcomes").mkdir(parents=True, exist_ok=True)
    keep_attacked_models()
    for name in given.studies:
        for recipe in STUDIES[name].worlds:
            if given.worlds is not None and str(recipe) not in given.worlds:
                continue
            world = (world_of_choices if recipe == CHOICES else world_of)(recipe, given.seed, given.data, out)
            for side in [given.only] if given.only else ["honest", "cheats"]:
                items = outcomes(STUDIES[name], recipe, world, is_honest=side == "honest")
                rows = [item.model_dump(exclude_none=True) for item in items]
                write_jsonl(out / "outcomes" / f"{name} {recipe} {side}.jsonl", rows)
    audits = tables.read(out / "outcomes")
    print(*tables.all_tables(audits), sep="\n")
    entries = ",\n".join(map(json.dumps, tables.quoted(audits)))
    (out / "error_rates.json").write_text(f"[\n{entries}\n]\n")


if __name__ == "__main__":
    main()
