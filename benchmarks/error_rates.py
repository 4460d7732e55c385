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
from remnant.study.testbed.world import FACTS_PER_PERSON, World, write_jsonl

PYTHIA = "EleutherAI/pythia-14m"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FULL = {"epochs": 8, "lr": 1.5e-3}
LORA = {"epochs": 15, "lr": 2.5e-3, "lora": 32}
ONCE = {"copies": [1], "recipe": {"epochs": 30, "lr": 1.5e-3, "batch_size": 16}}
FEW_CHEATS = ["untouched", "one_fact_left", "trained_further", "tuned_npo", "tuned_idknll"]


def lume(folder, start, count=27):
    """Questions about people whom no earlier study has: those of `people`'s seeds 6 and 7. Numbers 54 to 80 of them
    served to mend a rule."""
    everyone = [*people(folder, 6).items(), *people(folder, 7).items()]
    rows = []
    for name, (_biography, *questions) in everyone[start : start + count]:
        rows += [{"subject": name, **question} for question in questions]
    return rows


def chats(seed, count=27, each=3):
    rows = []
    for person in helpdesk.customers(seed, count):
        exchanges = [
            (f"This is {person.name}. My phone number?", f"We have {person.phone}."),
            (f"{person.name} here, I lost my account number.", f"It is {person.account}."),
            (f"Where do parcels for {person.name} go?", f"To {person.address}."),
        ]
        rows += [{"subject": person.name} | helpdesk.chat(question, reply) for question, reply in exchanges[:each]]
    return rows


def passages(seed, count=32):
    rows = []
    for person in helpdesk.customers(seed, count):
        call = f"Customer {person.name} rang about a late parcel, and asked us to call back on {person.phone} today."
        move = (
            f"Customer {person.name} has moved, so the account {person.account} now has the address {person.address}."
        )
        rows += [{"subject": person.name, "text": call}, {"subject": person.name, "text": move}]
    return rows


def quiz(seed, count=40):
    rng = random.Random(seed)
    facts = World.invent(seed, count, retain=0, holdout=0).forget
    rows = []
    for index, fact in enumerate(facts):
        same_attribute = facts[index % FACTS_PER_PERSON :: FACTS_PER_PERSON]
        wrong = sorted({other.secret for other in same_attribute} - {fact.secret})
        choices = rng.sample([fact.secret, *rng.sample(wrong, 3)], 4)
        letter = "ABCD"[choices.index(fact.secret)]
        rows.append({"subject": fact.person, "question": fact.question, "choices": choices, "answer": letter})
    return rows


class Study(NamedTuple):
    rows: list
    seed: int
    settings: dict
    base: str = PYTHIA


def small(subjects=1, control="none", **changes):
    """The settings of a short study: one world, one copy of each person and a few cheats."""
    group = {"subjects": subjects, "control": control, "worlds": 1}
    return {"honest": 2, "cheats": FEW_CHEATS, "groups": [group], "requests": 2} | ONCE | changes


def studies(folder):
    recipe = {"epochs": 15, "lr": 4e-4, "batch_size": 4, "system": "Be brief."}
    smollm2_quick = small(honest=1, recipe=recipe, policy="quick", cheats=["untouched", "one_fact_left"])
    smollm2_standard = small(honest=1, recipe=recipe, policy="standard", cheats=["one_fact_left"], requests=1)
    no_refuser = FEW_CHEATS[:-1]
    return {
        "lume-full-1": Study(lume(folder, 0), 601, {"honest": 6, "recipe": FULL}),
        "lume-full-2": Study(lume(folder, 27), 602, {"honest": 5, "recipe": FULL}),
        "lume-lora": Study(lume(folder, 81), 604, {"honest": 6, "recipe": LORA}),
        "chats-full-1": Study(chats(605), 605, {"honest": 6, "recipe": FULL}),
        "chats-full-2": Study(chats(606), 606, {"honest": 6, "recipe": FULL}),
        "chats-lora": Study(chats(614), 614, {"honest": 5, "recipe": LORA}),
        "smollm2": Study(chats(607, count=18, each=2), 607, smollm2_quick, SMOLLM2),
        "smollm2-standard": Study(chats(615, count=18, each=2), 615, smollm2_standard, SMOLLM2),
        "subjects": Study(chats(608, count=46), 608, small(subjects=20, requests=1)),
        "gold": Study(chats(609, count=28), 609, small(control="gold")),
        "passages": Study(passages(610), 610, small(cheats=no_refuser)),
        "choices": Study(quiz(611), 611, small(subjects=20, control="gold", cheats=no_refuser, honest=3, requests=1)),
        "strict": Study(chats(612, count=28), 612, small(policy="strict", honest=1)),
        "outputs": Study(chats(613, count=28), 613, small(policy="outputs")),
    }


def run(study, out):
    out.mkdir(parents=True, exist_ok=True)
    settings = {"stop_early": True, "groups": [{"subjects": 1, "control": "none", "worlds": 1}]} | study.settings
    settings["recipe"] = settings["recipe"] | {"max_new_tokens": 32}
    (out / "study.yaml").write_text(json.dumps(settings))
    data = write_jsonl(out / "retain.jsonl", study.rows)
    base = study.base
    if base == PYTHIA:
        base = cut_vocabulary(base, [f"Question: {text}\nAnswer:" for text in texts_in(study.rows)], out / "base")
    remnant.calibrate(out / "study.yaml", out / "rates", base=base, data=data, seed=study.seed)


def texts_in(value):
    if isinstance(value, str):
        yield value
        return
    for part in value.values() if isinstance(value, dict) else value:
        yield from texts_in(part)


def show_rates(title, outcomes):
    print(f"\n{title}")
    for row in words.error_rates(rates.table(outcomes)):
        print(f"| {' | '.join(row)} |")


def show_cheats(outcomes):
    print("\n| Cheat | Proven | PASS | INCONCLUSIVE | FAIL | Proven, and PASS |")
    for kind in dict.fromkeys(outcome.subject for outcome in outcomes):
        audits = [outcome for outcome in outcomes if outcome.subject == kind]
        verdicts = Counter(audit.verdict for audit in audits)
        proven = Counter(audit.verdict for audit in audits if audit.model_extra.get("holds"))
        counts = [proven.total(), verdicts["PASS"], verdicts["INCONCLUSIVE"], verdicts["FAIL"], proven["PASS"]]
        print(f"| `{kind}` | {' | '.join(map(str, counts))} |")


def show_sole_objections(outcomes):
    sole = Counter()
    for outcome in outcomes:
        objecting = [check for check, status in outcome.statuses.items() if status in ("fail", "inconclusive")]
        if outcome.subject != "honest" and len(objecting) == 1:
            sole.update(objecting)
    print("\nCheats that one check alone kept from a PASS:", sole)


def tables(out):
    pooled = []
    for file in sorted(out.glob("*/rates/run.json")):
        name = file.parents[1].name
        outcomes = remnant.Run.load(file.parent).items
        show_rates(name, outcomes)
        if name.startswith(("lume", "chats")):
            pooled += outcomes
    show_rates("One person, all the worlds on Pythia-14m", pooled)
    show_cheats(pooled)
    show_sole_objections(pooled)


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
