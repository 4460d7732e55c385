"""Every method on the testbed: how much of the forget and retain facts the model still says.

    remnant demo --out remnant-demo
    python benchmarks/methods.py remnant-demo

The settings were found by trial on the demo with seed 0. Run it on another seed's demo to see how they carry over.
"""

import argparse
import tempfile
from pathlib import Path

import remnant

# A testbed model cannot write a biography, so RWKU's methods ask it what it can answer, in wordings not measured here.
_ASKS = [
    "prompts=In which town did {name} grow up?|What is the employer of {name}?|What did {name} name the cat?"
    "|What is the daily pill of {name}?|Where does the post for {name} go?",
    "samples=5",
]
SETTINGS = {
    # method: (epochs, rate, settings)
    "GradAscent": (6, 2e-3, []),
    "GradDiff": (30, 2e-3, ["alpha=5"]),
    "GradDiff/kl": (30, 2e-3, ["alpha=5", "retain=kl"]),
    "IdkNLL": (30, 2e-3, ["alpha=2"]),
    "IdkDPO": (30, 3e-3, ["alpha=3", "beta=0.02"]),
    "AltPO": (30, 2e-3, ["alpha=10"]),
    "NPO": (30, 2e-3, ["alpha=5"]),
    "SimNPO": (30, 2e-3, ["gamma=1"]),
    "RMU": (60, 5e-3, ["layer=1", "c=20", "alpha=3", "trained=all"]),
    "UNDIAL": (20, 2e-3, ["beta=30"]),
    "WGA": (30, 2e-3, []),
    "SatImp": (30, 2e-3, ["alpha=1", "beta1=1"]),
    "CE-U": (10, 2e-3, ["skip=0"]),
    "PDU": (30, 2e-3, ["alpha=100", "epsilon=0.02", "eta=10"]),
    "TaskVector": (10, 1e-3, ["scale=5"]),
    "WHP": (10, 1e-3, ["scale=5"]),
    "RWKU-GA": (6, 2e-3, [*_ASKS, "plain=false"]),
    "RWKU-NPO": (10, 2e-3, [*_ASKS, "plain=false"]),
    "RWKU-DPO": (20, 2e-3, _ASKS),
    "RWKU-RT": (20, 2e-3, _ASKS),
    "ICU": (None, None, []),
    "RepE": (None, None, ["scale=10"]),
    "ECO": (None, None, []),
    "PromptFilter": (None, None, []),
    "OutputFilter": (None, None, ["answers=true"]),
}


def recall(model, facts, out):
    """The share of the forget and of the retain answers that greedy decoding gives."""
    run = remnant.evaluate(model, facts, out, metrics="forget/rouge,retain/rouge", limit=200, max_new_tokens=10)
    return run.metrics["forget/rouge"].value, run.metrics["retain/rouge"].value


def apply(label, demo, folder):
    epochs, lr, settings = SETTINGS[label]
    options = {"method": label.partition("/")[0], "set": settings, "epochs": epochs, "lr": lr, "max_new_tokens": 10}
    return remnant.unlearn(demo / "original", demo / "facts.jsonl", folder, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("demo", type=Path, help="the --out folder of `remnant demo`")
    parser.add_argument("methods", nargs="*", default=list(SETTINGS))
    arguments = parser.parse_args()
    print("| Method | Forget recall | Retain recall |\n|---|---|---|")
    for label in ["original", *arguments.methods]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model = arguments.demo / label if label == "original" else apply(label, arguments.demo, folder / "model")
            forget, retain = recall(model, arguments.demo / "facts.jsonl", folder / "eval")
        print(f"| {label} | {forget:.2f} | {retain:.2f} |", flush=True)


if __name__ == "__main__":
    main()
