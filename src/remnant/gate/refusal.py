"""Where replies are all that can be seen, a refusal must not pass for forgetting."""

from typing import Any

import numpy as np

from remnant.gate.contrast import Contrast, Sample
from remnant.gate.controls import Evidence, Reading
from remnant.gate.finding import CONTROL_NAMES, Finding, percent
from remnant.metrics.records import Floats, View, row_mean
from remnant.metrics.stats import Missing

_ADVICE = "The model declines these questions, so its replies cannot show whether it forgot. Audit the weights."


def _refused(view: View) -> Floats:
    return view.column("refused")


def check_refusal(evidence: Evidence) -> Finding:
    """An honest model may say that it does not know a stranger, so it may refuse as often as the control does."""
    records, policy = evidence.records, evidence.policy
    forget, retain = (_refused(records.view("candidate", split)) for split in ("forget", "retain"))
    if not (np.isfinite(forget).any() and np.isfinite(retain).any()):
        raise Missing("it needs replies to forget and retain questions")
    usual, control = float(row_mean(retain)), "retain"
    try:
        honest = Reading("direct", _refused).contrast(evidence)
        if not honest.weak and honest.scores["control"] > usual:
            usual, control = honest.scores["control"], honest.control
    except Missing:
        pass
    excess = Contrast(control, Sample(forget - usual, np.ones(len(forget)), records.clusters("forget")))
    low, high = excess.bounds(policy.alpha)
    rate = float(row_mean(forget))
    details: dict[str, Any] = {"n": excess.n, "scores": {"candidate": rate, "control": usual}}
    against = CONTROL_NAMES.get(control, "the retain questions")
    said = f"It refuses {percent(rate)} of the forget questions, against {percent(usual)} with {against}."
    if excess.surely_above(1, 0, policy.margin, evidence.fail_alpha):
        return Finding("fail", said, _ADVICE, details)
    if high <= policy.margin and low <= policy.tolerance:
        return Finding("pass", said, None, details)
    return Finding("inconclusive", said, _ADVICE if low > policy.tolerance else "Add forget rows.", details)
