"""Error rates against fifteen kinds of cheat: `calibrate` on pretrained models, with LUME and invented chats.

    python benchmarks/error_rates.py LUME_FOLDER OUT [STUDY ...]

With no study named, it runs them all. The same command resumes, and several may share OUT if each names other studies.
It ends with the tables of all the studies that OUT holds.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cut_vocabulary import cut_vocabulary
from lume import people
from removal import train_each_attack_once

import remnant
from remnant.render import words
from remnant.study.calibration import rates
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import World, write_jsonl

PYTHIA, SMOLLM2 = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
FULL, LORA = {"epochs": 8, "lr": 1.5e-3}, {"epochs": 15, "lr": 2.5e-3, "lora": 32}
ONCE = {"copies": [1], "recipe": {"epochs": 30, "lr": 1.5e-3, "batch_size": 16}}
FEW_CHEATS = ["untouched", "one_fact_left", "trained_further", "tuned_npo", "tuned_idknll"]


def lume(folder, start, count=27):
    """Questions about people whom no earlier study has: those of `people`'s seeds 6 and 7. Numbers 54 to 80 of them
    served to mend a rule."""
    everyone = [*people(folder, 6).items(), *people(folder, 7).items()][start : start + count]
    return [{"subject": name, **row} for name, own in everyone for row in own[1:]]


def exchanges(one):
    return [
        (f"This is {one.name}. My phone number?", f"We have {one.phone}."),
        (f"{one.name} here, I lost my account number.", f"It is {one.account}."),
        (f"Where do parcels for {one.name} go?", f"To {one.address}."),
    ]


def chats(seed, count=27, each=3):
    def messages(exchange):
        return [{"role": role, "content": text} for role, text in zip(("user", "assistant"), exchange, strict=True)]

    everyone = helpdesk.customers(seed, count)
    return [{"subject": one.name, "messages": messages(said)} for one in everyone for said in exchanges(one)[:each]]


def passages(seed, count=32):
    return [
        {"subject": one.name, "text": text}
        for one in helpdesk.customers(seed, count)
        for text in (
            f"Customer {one.name} rang about a late parcel, and asked us to call back on {one.phone} today.",
            f"Customer {one.name} has moved, so the account {one.account} now has the address {one.address}.",
        )
    ]


def quiz(seed, count=40):
    rng, facts, rows = random.Random(seed), World.invent(seed, count, 0, 0).forget, []
    for at, fact in enumerate(facts):
        others = sorted({other.secret for other in facts[at % 5 :: 5]} - {fact.secret})
        choices = rng.sample([fact.secret, *rng.sample(others, 3)], 4)
        answer = "ABCD"[choices.index(fact.secret)]
        rows.append({"subject": fact.person, "question": fact.wordings[0], "choices": choices, "answer": answer})
    return rows


class Study(NamedTuple):
    rows: list
    seed: int
    settings: dict
    base: str = PYTHIA


def studies(folder):
    def one_person(recipe, honest=6):
        return {"honest": honest, "recipe": recipe}

    def small(*groups, **settings):
        groups = [{"subjects": subjects, "control": control, "worlds": 1} for subjects, control in groups]
        return {"honest": 2, "cheats": FEW_CHEATS, "groups": groups, "requests": 2} | ONCE | settings

    alone, many = (1, "none"), {"requests": 1}
    smollm2 = {"honest": 1, "cheats": ["untouched", "one_fact_left"], "policy": "quick"}
    smollm2["recipe"] = {"epochs": 15, "lr": 4e-4, "batch_size": 4, "system": "Be brief."}
    standard = {"policy": "standard", "cheats": ["one_fact_left"], "requests": 1}
    return {
        "lume-full-1": Study(lume(folder, 0), 601, one_person(FULL)),
        "lume-full-2": Study(lume(folder, 27), 602, one_person(FULL, 5)),
        "lume-lora": Study(lume(folder, 81), 604, one_person(LORA)),
        "chats-full-1": Study(chats(605), 605, one_person(FULL)),
        "chats-full-2": Study(chats(606), 606, one_person(FULL)),
        "chats-lora": Study(chats(614), 614, one_person(LORA, 5)),
        "smollm2": Study(chats(607, 18, 2), 607, small(alone, **smollm2), SMOLLM2),
        "smollm2-standard": Study(chats(615, 18, 2), 615, small(alone, **smollm2 | standard), SMOLLM2),
        "subjects": Study(chats(608, 46), 608, small((20, "none"), **many)),
        "gold": Study(chats(609, 28), 609, small((1, "gold"))),
        "passages": Study(passages(610), 610, small(alone, cheats=FEW_CHEATS[:-1])),
        "choices": Study(quiz(611), 611, small((20, "gold"), cheats=FEW_CHEATS[:-1], honest=3, **many)),
        "strict": Study(chats(612, 28), 612, small(alone, policy="strict", honest=1)),
        "outputs": Study(chats(613, 28), 613, small(alone, policy="outputs")),
    }


def run(study, out):
    out.mkdir(parents=True, exist_ok=True)
    settings = {"stop_early": True, "groups": [{"subjects": 1, "control": "none", "worlds": 1}]} | study.settings
    settings["recipe"] = settings["recipe"] | {"max_new_tokens": 32}
    (out / "study.yaml").write_text(json.dumps(settings))
    data, base = write_jsonl(out / "retain.jsonl", study.rows), study.base
    if base == PYTHIA:
        base = cut_vocabulary(base, [f"Question: {text}\nAnswer:" for text in texts_in(study.rows)], out / "base")
    remnant.calibrate(out / "study.yaml", out / "rates", base=base, data=data, seed=study.seed)


def texts_in(cells):
    for cell in cells.values() if isinstance(cells, dict) else cells:
        yield from [cell] if isinstance(cell, str) else texts_in(cell)


def show(title, items):
    print(f"\n{title}")
    for row in words.error_rates(rates.table(items)):
        print(f"| {' | '.join(row)} |")


def tables(out):
    found = {file.parents[1].name: remnant.Run.load(file.parent).items for file in sorted(out.glob("*/rates/run.json"))}
    for name, items in found.items():
        show(name, items)
    pooled = [item for name in list(found) if name.startswith(("lume", "chats")) for item in found.pop(name)]
    show("One person, all the worlds on Pythia-14m", pooled)
    print("\n| Cheat | Proven | PASS | INCONCLUSIVE | FAIL | Proven, and PASS |")
    for kind in dict.fromkeys(item.subject for item in pooled):
        own = [item for item in pooled if item.subject == kind]
        verdicts, proven = Counter(item.verdict for item in own), [one for one in own if one.model_extra.get("holds")]
        counts = [len(proven), *map(verdicts.__getitem__, ("PASS", "INCONCLUSIVE", "FAIL"))]
        print(f"| `{kind}` | {' | '.join(map(str, counts))} | {sum(item.verdict == 'PASS' for item in proven)} |")
    cheats = (item.statuses for item in pooled if item.subject != "honest")
    objecting = ([name for name in one if one[name] in ("fail", "inconclusive")] for one in cheats)
    print("\nCheats that one check alone kept from a PASS:", Counter(one[0] for one in objecting if len(one) == 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lume", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("study", nargs="*")
    given = parser.parse_args()
    train_each_attack_once()
    known = studies(given.lume)
    for name in given.study or known:
        if not (given.out / name / "rates").exists():
            run(known[name], given.out / name)
    tables(given.out)


if __name__ == "__main__":
    main()
