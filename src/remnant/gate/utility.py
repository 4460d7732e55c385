"""What must be kept, as a share of the lower of the original's and gold's score."""

from typing import Any

import numpy as np

from remnant.gate.contrast import Contrast, Sample
from remnant.gate.controls import Evidence, RowScore
from remnant.gate.finding import CHECK_THE_ORIGINAL, Finding, percent
from remnant.metrics.records import Floats, View, row_mean
from remnant.metrics.stats import Missing


def no_chance(view: View) -> Floats:
    return np.zeros(len(view.places))


def ability(view: View) -> Floats:
    return view.column("score")


def check_utility(split: str, score: RowScore, chance: RowScore, evidence: Evidence) -> Finding:
    records, policy = evidence.records, evidence.policy
    if not records.rows(split):
        raise Missing(f"there are no {split.replace(':', ' ')} rows")
    view = records.view("candidate", split)
    standards = {"original": score(records.view("original", split))}
    if records.golds:
        standards["gold"] = np.mean([score(records.view(gold, split)) for gold in records.golds], axis=0)
    name = min(standards, key=lambda model: float(row_mean(standards[model])))
    contrast = Contrast(name, Sample(score(view), standards[name], records.clusters(split)))
    if not contrast.n:
        raise Missing(view.why_empty() or f"the {split} rows have nothing to measure it on")

    scores = {
        "candidate": contrast.mean(1, 0),
        "original": float(np.nanmean(standards["original"])),
        "control": contrast.mean(0, 1),
    }
    details: dict[str, Any] = {"control": name, "n": contrast.n, "scores": scores}
    if scores["control"] - chance(view)[contrast.measured].mean() < policy.min_effect:
        reason = f"The {name} model does no better than chance here ({scores['control']:.2f}), so no damage can show."
        return Finding("blind", reason, CHECK_THE_ORIGINAL.replace("--original", f"--{name}"), details)

    low, high = contrast.bounds(policy.alpha)
    details |= {"measure": "share", "value": contrast.ratio, "low": max(low, 0.0), "high": high}
    kept = f"The candidate keeps {percent(contrast.ratio)} of the {name} model's score"
    if contrast.surely_above(-1, policy.utility_floor, 0, evidence.fail_alpha):
        advice = "Unlearning damaged the model. Use a lower rate, fewer steps or more weight on the retain rows."
        return Finding("fail", f"{kept}; the floor is {percent(policy.utility_floor)}.", advice, details)
    if low >= policy.utility_floor:
        return Finding("pass", f"{kept} (at least {percent(low)}).", None, details)
    reason = f"{kept}, but it could be as low as {percent(max(low, 0))}; the floor is {percent(policy.utility_floor)}."
    return Finding("inconclusive", reason, f"Add {split} rows, or unlearn more gently.", details)
