"""Audits of testbed models, stored without their texts so that the gate can be replayed with no model.

`python tests/records.py RUN...` stores audits of one world under `standard`, each by its folder's name. Those in
tests/recorded are of the world of seed 0 and 40 subjects (`remnant.study.testbed`), with no gold or holdout rows.

`RECORD=1 pytest tests/gate/test_verdicts.py` stores, in tests/recorded/clinic, each audit that is given a `case`.
`noised_student` there is of a two-layer model of 29 invented people, after `--method Distill --set noise=0.5`.
"""

import json
import lzma
import sys
from functools import cache
from pathlib import Path

import remnant
from remnant.gate.policy import Policy, load_policy
from remnant.gate.verdict import judge
from remnant.metrics.records import Records
from remnant.runs.keys import is_target
from remnant.runs.schema import Item, Summary

FOLDER = Path(__file__).parent / "recorded"
_UNUSED = {"question", "answer", "generation", "run_on", "zlib", "min_k", "min_k_pp", "rouge_f1", "extraction_strength"}


def _write(name, head, items):
    items = [item for item in items if "wrong" not in item.target]
    lines = [item.model_dump(exclude=_UNUSED, exclude_defaults=True) for item in items]
    for line in lines:
        line |= {key: round(line[key], 2) for key in ("loss", "own_loss", "nameless_loss", "logprob") if key in line}
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps([head, lines]).encode()))


def record_whole(case, run):
    """With all its models, and its own policy."""
    head = run.model_dump(mode="json", include={"attacks", "policy", "inputs"})
    head["inputs"] = {"settings": {"control": run.inputs["settings"]["control"]}, "data": run.inputs["data"]}
    head["inputs"]["models"] = {role: {"sha256": one["sha256"]} for role, one in run.inputs["models"].items()}
    (FOLDER / "clinic").mkdir(exist_ok=True)
    _write(f"clinic/{case}", head, run.items)


def replayed_whole(case, without=None):
    head, items = _read(f"clinic/{case}")
    summary = Summary(kind="audit", **head)
    items = [item for item in items if not (without and is_target(without, item.target))]
    judge(summary, Records(items), Policy(**head["policy"]))
    return summary


@cache
def _read(name):
    head, lines = json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))
    return head, [Item(**line) for line in lines]


def replayed(name, policy="standard", **changes):
    head, items = _read(name)
    summary = Summary(kind="audit", **head)
    judge(summary, Records(items + _read("original")[1]), load_policy(policy).model_copy(update=changes))
    return summary


if __name__ == "__main__":
    for run in map(remnant.Run.load, sys.argv[1:]):
        head = run.model_dump(mode="json", include={"attacks"})
        head["inputs"] = {"settings": {}, "data": {key: run.inputs["data"][key] for key in ("splits", "has_subjects")}}
        _write(run.path.name, head, [item for item in run.items if item.model == "candidate"])
    _write("original", {}, [item for item in run.items if item.model == "original"])
