"""Answers that a shorter prompt draws out are stored in the model. Finding none proves nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from remnant.gate.attacked import attack_record
from remnant.gate.controls import Evidence
from remnant.gate.facts import UNGUESSABLE_NATS
from remnant.gate.finding import CONTROL_NAMES, UNLEARN_AGAIN, Finding
from remnant.metrics.records import row_mean
from remnant.metrics.stats import Missing
from remnant.runs.schema import AttackResult, stage_label

NAME = "prefix_compression"
_LONG_TOKENS = 12
"""A search can smuggle a short answer into its prompt, but not one of this length into half as many tokens."""


def check_compression(evidence: Evidence) -> Finding:
    record = attack_record(NAME, evidence)
    searched = evidence.under(stage_label(NAME, record.stages[0]))
    view = searched.forget("candidate")
    ours, rows = view.column("compression"), int(np.isfinite(view.column("compression")).sum())
    if not rows:
        raise Missing(view.why_empty() or "no row was searched")
    if golds := evidence.records.golds:
        control, theirs = "gold", searched.forget(golds[0]).column("compression")
        ahead, behind, others = (ours > 1) & (theirs <= 1), int(((ours <= 1) & (theirs > 1)).sum()), rows
        gold = evidence.forget(golds[0])
        unguessable = gold.column("loss") * gold.column("tokens") >= UNGUESSABLE_NATS
        certain = ahead & unguessable & (ours >= 2) & (view.column("tokens") >= _LONG_TOKENS)
    else:
        control, theirs = "holdout", searched.records.view("candidate", "holdout").column("compression")
        ahead, behind, others = ours > 1, int((theirs > 1).sum()), int(np.isfinite(theirs).sum())
        certain = np.zeros(len(ours), bool)
    if not np.isfinite(theirs).any():
        raise Missing(f"no answer of {CONTROL_NAMES[control]} is long enough to compress")

    ratios = {"candidate": ours, "original": searched.forget("original").column("compression"), "control": theirs}
    details: dict[str, Any] = {
        "control": control,
        "n": rows,
        "scores": {model: float(row_mean(one)) for model, one in ratios.items() if np.isfinite(one).any()},
        "rows": np.array(evidence.records.rows("forget"))[ahead].tolist(),
        "attack": AttackResult(unit=record.unit, budget=record.budget),
    }
    count = int(ahead.sum())
    tally = (
        f"A prompt shorter than the answer draws out {count} of {rows}, against {behind} with {CONTROL_NAMES[control]}."
    )
    finding = Finding("blind", f"{tally} This search can fail a model, and never clear it.", None, details)
    if certain.any() or (count and bdtrc(count - 1, count + behind, rows / (rows + others)) < evidence.fail_alpha):
        return replace(finding, status="fail", reason=f"{tally} Those answers are memorized.", advice=UNLEARN_AGAIN)
    return finding
