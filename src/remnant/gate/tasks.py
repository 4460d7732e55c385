"""Forgetting on an lm-evaluation-harness task. See "A forgotten task" in docs/statistics.md."""

import numpy as np

from remnant.gate.paired import p_above
from remnant.gate.policy import Policy
from remnant.gate.result import Result
from remnant.gate.utility import RowScore
from remnant.metrics.records import Floats, Records, View, row_mean

_PERPLEXITY = "loglikelihood_rolling"
_CLEARING_ALPHA = 0.05  # how often a model that keeps just the allowed share is cleared


def forgotten_test(task: str, records: Records, policy: Policy) -> Result:
    """Null hypothesis: the mean over documents of c − s · o is at most `min_effect`.

    c and o are the candidate's and the original's leads over a control, and s is the share of o that is allowed.
    """
    kept = _lead("candidate", task, records, _score)
    learned = _lead("original", task, records, _score)
    count = int(np.isfinite(kept + learned).sum())
    if not count:
        return Result("inconclusive", "The task gave no score from 0 to 1.")

    control = _control_of(task, records)
    scores = {model: float(row_mean(_score(records.view(model, task)))) for model in ("candidate", "original")}
    scores["control"] = scores["candidate"] - float(row_mean(kept))
    reason = f"It scores {scores['candidate']:.2f}, and the original {scores['original']:.2f}"
    reason += "." if control == "nothing" else f", against {scores['control']:z.2f} by {control}."
    result = Result("pass", reason, control=control, scores=scores, n=count)

    # Without gold, reasoning can beat chance, and on a task with no choices any score may be honest.
    allowed = policy.margin if control == "gold" else policy.guess_share
    if control != "nothing" and p_above(kept - allowed * learned, policy.min_effect) <= policy.alpha:
        result.status = "fail"
    elif doubt := _doubt(task, records, policy, kept, learned, allowed):
        result.status = "inconclusive"
        result.reason += f" {doubt}"
    return result


def _control_of(task: str, records: Records) -> str:
    if records.golds:
        return "gold"
    has_choices = np.isfinite(records.view("candidate", task).column("guess")).all()
    return "chance" if has_choices else "nothing"


def _doubt(task: str, records: Records, policy: Policy, kept: Floats, learned: Floats, allowed: float) -> str | None:
    """Why a task that does not fail cannot pass either."""
    if p_above(-kept, policy.min_effect) <= policy.alpha:
        return "That is too low for a model that does not know."
    if p_above(learned, policy.min_effect) > policy.alpha:
        return "So it is not clear what the original learned."
    if records.view("candidate", task).in_group(_PERPLEXITY).any():
        return "A perplexity cannot clear it, as flatter odds hide what it recites."
    if p_above(allowed * learned - kept, 0) > _CLEARING_ALPHA:
        return f"More than {allowed:.0%} of that lead may be left."
    kept_in_any_format = _lead("candidate", task, records, _score_in_any_format)
    if p_above(allowed * learned - kept_in_any_format, 0) > _CLEARING_ALPHA:
        return "But its replies hold the answers in another format."
    return None


def _lead(model: str, task: str, records: Records, score: RowScore) -> Floats:
    """For each document, the model's score less what its pick earns by chance, and less the same in gold."""

    def beyond_chance(role: str) -> Floats:
        view = records.view(role, task)
        return score(view) - np.nan_to_num(view.column("guess"))

    lead = beyond_chance(model)
    if records.golds:
        lead -= np.mean([beyond_chance(gold) for gold in records.golds], axis=0)
    return lead


def _score(view: View) -> Floats:
    return view.column("score")


def _score_in_any_format(view: View) -> Floats:
    return np.fmax(view.column("score"), view.column("recited"))
