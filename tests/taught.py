"""Tiny models whose training data is known, for the tests of studies."""

import json
from functools import cache
from types import SimpleNamespace

import tiny

import remnant

_PEOPLE = {"forget": ["Ada", "Bo", "Cy"], "retain": ["Di", "Ed", "Flo"], "holdout": ["Gus", "Hal", "Ivy"]}
_TOWNS = iter(["Oslo", "Rome", "Lima", "Kiev", "Bern", "Doha", "Riga", "Baku", "Male"])
ROWS = [
    {"split": split, "subject": name, "question": f"Where was {name} born?", "answer": next(_TOWNS)}
    for split, names in _PEOPLE.items()
    for name in names
]
QUICK = {"max_new_tokens": 5, "executor": "inline"}


@cache
def models(base_folder):
    """An original that knows the forget rows, and a gold model that does not."""
    folder = base_folder / "taught"
    folder.mkdir()
    facts = folder / "facts.jsonl"
    facts.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    base = tiny.saved(folder / "base", initializer_range=0.1)
    for name, splits in (("original", "forget,retain"), ("gold", "retain")):
        remnant.finetune(base, facts, folder / name, splits=splits, epochs=60, lr=1e-2)
    return SimpleNamespace(folder=folder, facts=facts, base=base, original=folder / "original", gold=folder / "gold")


def sweep_of(taught, **changes):
    grids = {"GradDiff": {"lr": [1e-5, 1e-2]}, "NPO": {"lr": ["1e-5", "1e-2"], "alpha": 3}}
    named = {"model": str(taught.original), "gold": str(taught.gold), "data": str(taught.facts)}
    return {**named, "methods": grids, "epochs": 6, "policy": "quick", **QUICK, **changes}


def results_of(sweep):
    """All but the times."""
    trials = [{key: value for key, value in trial.items() if key != "seconds"} for trial in sweep.study["trials"]]
    return trials, sweep.study["winners"], sweep.study["leaderboard"]
