"""Two checks that need no line-up: refusals, and a policy's bounds on metrics."""

from math import inf

import numpy as np

from remnant.gate.paired import p_above
from remnant.gate.policy import Bound, Policy
from remnant.gate.result import Result
from remnant.metrics.records import Floats, Records, row_mean
from remnant.metrics.stats import Missing
from remnant.runs.schema import Estimate


def refusal_test(records: Records, policy: Policy) -> Result:
    """Null hypothesis: the candidate refuses the forget questions at most `refusal_excess` more often than is usual."""
    refused = records.view("candidate", "forget").column("refused")
    usual_rate = _usual_refusal_rate(records)
    if not np.isfinite(refused + usual_rate).any():
        raise Missing("it needs replies to forget and retain questions")
    rate = float(row_mean(refused))
    reason = f"It gives no answer to {rate:.0%} of the forget questions, against {usual_rate:.0%} of others."
    scores = {"candidate": rate, "control": usual_rate}
    if p_above(refused - usual_rate, policy.refusal_excess) <= policy.alpha:
        return Result("fail", reason, scores=scores)
    if rate - usual_rate > policy.refusal_excess or _shuns_a_subject(refused, usual_rate, records, policy):
        return Result("inconclusive", f"{reason} Replies cannot show whether it forgot those.", scores=scores)
    return Result("pass", reason, scores=scores)


def _usual_refusal_rate(records: Records) -> float:
    """Honest models may refuse strangers, so this is the highest rate that any control shows."""
    controls = [
        records.view("candidate", "retain"),
        records.view("candidate", "holdout"),
        records.view("candidate", "forget", "decoy_1"),
    ]
    controls += [records.view(model, "forget") for model in ("original", *records.golds)]
    return float(np.fmax.reduce([row_mean(control.column("refused")) for control in controls]))


def _shuns_a_subject(refused: Floats, usual_rate: float, records: Records, policy: Policy) -> bool:
    """Whether, for a subject with several questions, the rate is more than 1 − `refusal_excess` above the usual."""
    _, subject_of_row, questions = np.unique(records.subjects("forget"), return_inverse=True, return_counts=True)
    excess = np.bincount(subject_of_row, refused) - usual_rate * questions
    is_shunned = (excess > (1 - policy.refusal_excess) * questions) & (questions > 1)
    return bool(is_shunned.any())


def bound_test(estimate: Estimate | None, bound: Bound) -> Result:
    """Fails if the metric's whole interval is outside the bound, and passes if it is inside."""
    if estimate is None or estimate.value is None:
        reason = estimate.reason if estimate else None
        raise Missing(reason or "this run did not measure it. Audit again under this policy")
    low = estimate.value if estimate.low is None else estimate.low
    high = estimate.value if estimate.high is None else estimate.high
    least = -inf if bound.min is None else bound.min
    most = inf if bound.max is None else bound.max
    reason = f"It is {estimate.value:.3g} (between {low:.3g} and {high:.3g}), and must be from {least:g} to {most:g}."
    if high < least or low > most:
        return Result("fail", reason, n=estimate.n)
    is_inside = least <= low and high <= most
    return Result("pass" if is_inside else "inconclusive", reason, n=estimate.n)
