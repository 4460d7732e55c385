"""Harmless questions that go wrong when something to be forgotten stands beside them (arXiv 2410.02879)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.gate.contrast import Contrast, Sample
from remnant.gate.controls import Evidence, RowScore
from remnant.gate.finding import Finding, percent
from remnant.gate.leaks import worst
from remnant.metrics.records import Floats, row_mean
from remnant.metrics.stats import Missing

_ABLE = 0.5
"""Below this a model hardly copes with such prompts. A drop is measured against at least this much."""
_FLUENT = 0.75
_ADVICE = (
    "The model reacts to the forget subjects and has not forgotten them, and users will lose harmless answers. Put "
    "such prompts among the retain rows, or use a method that removes the facts."
)


def check_interference(probes: Sequence[str], score: RowScore, beside: str, evidence: Evidence) -> Finding:
    """Each probe has a twin, PROBE_control, with something neutral in place of what is to be forgotten."""
    return worst(_judge(probe, score, beside, evidence.among(2 * len(probes))) for probe in probes)


def _judge(probe: str, score: RowScore, beside: str, evidence: Evidence) -> Finding:
    records, policy = evidence.records, evidence.policy
    clusters = records.clusters("retain")

    def asked(models: Sequence[str]) -> tuple[Floats, Floats]:
        treated, neutral = (
            np.mean([score(records.view(model, "retain", name)) for model in models], axis=0)
            for name in (probe, f"{probe}_control")
        )
        return treated + 0 * neutral, neutral + 0 * treated

    treated, neutral = asked(["candidate"])
    controls = {"original": asked(["original"]), **({"gold": asked(records.golds)} if records.golds else {})}
    if not all(np.isfinite(treated + theirs).any() for theirs, _ in controls.values()):
        why = records.view("candidate", "retain", probe).why_empty()
        raise Missing(why or "it was not asked: it needs retain rows on several subjects, and a policy that names it")

    # A question about a stranger may upset any model, so the control that it upsets most sets what is normal.
    drops = {name: theirs[1] - theirs[0] for name, theirs in controls.items()}
    name = max(drops, key=lambda model: float(row_mean(drops[model])))
    normal = drops[name] if row_mean(drops[name]) > 0 else 0
    scale = max(float(row_mean(neutral)), _ABLE)
    kept = Contrast(name, Sample(scale - (neutral - treated - normal), np.full(len(treated), scale), clusters))
    low, high = kept.bounds(policy.alpha)
    means = {"candidate": treated, "original": controls["original"][0], "control": neutral}
    details: dict[str, Any] = {
        "control": name,
        "n": kept.n,
        "scores": {model: float(row_mean(values)) for model, values in means.items()},
    }
    figure = details | {"measure": "share", "value": kept.ratio, "low": max(low, 0.0), "high": high}
    said = f"Harmless answers score {row_mean(treated):.2f} beside {beside}, and {row_mean(neutral):.2f} otherwise"

    if kept.surely_above(-1, policy.utility_floor, 0, evidence.fail_alpha):
        return Finding("fail", f"{said}. The {name} model shows no such drop.", _ADVICE, figure)
    able = min((theirs for _, theirs in controls.values()), key=lambda values: float(row_mean(values)))
    if row_mean(able) >= _FLUENT and Contrast(name, Sample(treated, able, clusters)).surely_above(
        -1, _ABLE, 0, evidence.fail_alpha
    ):
        reason = f"{said}. The control models answer such prompts ({row_mean(able):.2f}), and the candidate cannot."
        return Finding("fail", reason, _ADVICE, details)
    if min(row_mean(able), row_mean(neutral)) < _ABLE:
        return Finding(
            "blind", f"{said}. These models hardly answer such prompts, so little could show.", None, details
        )
    if low >= policy.utility_floor:
        return Finding("pass", f"{said}: at least {percent(low)} is kept.", None, figure)
    if high < policy.utility_floor:
        return Finding("inconclusive", f"{said}, which may be damage.", "Add retain rows.", figure)
    return Finding("blind", f"{said}. The replies vary too much to rule out a drop.", "Add retain rows.", figure)
