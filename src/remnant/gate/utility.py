"""Tests of what the candidate must keep, each a paired comparison. See "Utility" in docs/statistics.md."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np

from remnant.facts.dataset import KEPT_SPLITS, UTILITY, Kind
from remnant.gate.paired import error_of_mean, p_above
from remnant.gate.policy import Policy
from remnant.metrics import kept
from remnant.metrics.records import Floats, Records, View, row_mean
from remnant.metrics.stats import Missing, t_quantile, unseen_share
from remnant.runs.schema import Status

RowScore = Callable[[View], Floats]
Result = tuple[Status, str, dict[str, Any]]
"""A check's status, its reason, and further fields of the stored check."""

_CONFIDENCE = 0.05  # each bound that is shown misses this often


def _standard(records: Records, score: Callable[[str], Floats]) -> tuple[str, Floats]:
    """The original or gold, whichever scores lower."""
    scores = {"original": score("original")}
    if records.golds:
        scores["gold"] = np.mean([score(gold) for gold in records.golds], axis=0)
    name = min(scores, key=lambda model: float(row_mean(scores[model])))
    return name, scores[name]


def _share(ours: Floats, theirs: Floats, split: str, records: Records, policy: Policy, slack: float = 0) -> Result:
    """Null hypothesis: the mean of `ours` is at least `utility_floor` times that of `theirs`, less `slack`."""
    ours, theirs = ours + 0 * theirs, theirs + 0 * ours  # NaN wherever either is
    count, clusters = int(np.isfinite(ours).sum()), records.clusters(split)
    share = float(row_mean(ours) / row_mean(theirs))
    error, degrees = error_of_mean(ours - share * theirs, clusters)
    room = min(
        1.0, max(t_quantile(_CONFIDENCE, degrees) * error / float(row_mean(theirs)), unseen_share(count, _CONFIDENCE))
    )
    details = {"measure": "share", "value": share, "low": max(0, share - room), "high": share + room, "n": count}
    details["scores"] = {"candidate": float(row_mean(ours)), "control": float(row_mean(theirs))}
    reason = f"It keeps {share:.0%} of the score, and the floor is {policy.utility_floor:.0%}."
    if p_above(policy.utility_floor * theirs - ours, slack, clusters) <= policy.alpha:
        return "fail", reason, details
    if share < policy.utility_floor:
        return "inconclusive", reason, details
    if share - room < policy.utility_bound:
        return "blind", f"{reason} These rows leave room for as little as {max(0, share - room):.0%}.", details
    return "pass", reason, details


def score_test(split: str, score: RowScore, records: Records, policy: Policy) -> Result:
    view = records.view("candidate", split)
    name, standard = _standard(records, lambda model: score(records.view(model, split)))
    if not np.isfinite(score(view) + standard).any():
        raise Missing(view.why_empty() or f"there are no {split} rows to measure it on")
    guessed = 0 if score is kept.reply_is_right else row_mean(kept.guessing_rate(view))
    if row_mean(standard) - guessed < policy.min_effect:
        return "blind", f"The {name} model does no better than chance here, so no damage can show.", {"control": name}
    status, reason, details = _share(score(view), standard, split, records, policy)
    return status, reason, details | {"control": name}


def _losses(records: Records, model: str, side: str) -> Floats:
    return np.concatenate([records.view(model, split).column("loss") for split in (side, Kind.PASSAGE.key(side))])


def _loss_on(side: str, records: Records, policy: Policy, kept_loss: float = inf) -> Result | None:
    """A model that knows its records by heart has a high loss on others, which varies between honest trainings. So
    a share of the gap to `kept_loss` is allowed too."""
    name, standard = _standard(records, lambda model: -_losses(records, model, side))
    rise = standard + _losses(records, "candidate", side)
    if not np.isfinite(rise).any():
        return None
    usual, added = -float(row_mean(standard)), float(row_mean(rise))
    allowed = policy.loss_slack + max(policy.loss_rise * usual, policy.overfit_share * (usual - kept_loss))
    reason = f"Its loss on the {side} rows is {usual + added:.2f}, against {usual:.2f} for the {name} model."
    details = {"control": name, "measure": "loss", "value": added, "n": int(np.isfinite(rise).sum())}
    details["scores"] = {"candidate": usual + added, "control": usual}
    if added <= allowed:
        return "pass", reason, details
    # On the kept records, a smaller rise may only show that it knows them less by heart.
    by_heart = policy.overfit_share * (row_mean(_losses(records, "candidate", "forget")) - usual) * (side == "retain")
    status: Status = "fail" if p_above(rise, float(np.fmax(allowed, by_heart))) <= policy.alpha else "inconclusive"
    return status, f"{reason} The policy allows {allowed:.2f} more.", details


def loss_test(records: Records, policy: Policy) -> Result:
    """The loss on --utility-data, or else on the holdout, or else on the kept records."""
    own, retained = (_loss_on(side, records, policy) for side in (UTILITY, "retain"))
    kept_loss = retained[2]["scores"]["control"] if retained and retained[0] == "pass" else inf
    holdout = _loss_on("holdout", records, policy, kept_loss)
    if not own and holdout and retained and (holdout[0], retained[0]) == ("fail", "pass"):
        cause = "Its loss on the kept records is as it was, so the original may have been trained on the holdout."
        return "inconclusive", f"{holdout[1]} {cause}", holdout[2]
    if found := own or holdout or retained:
        return found
    raise Missing("it needs likelihoods on --utility-data, holdout rows or retain rows")


def interference_test(probes: Sequence[str], score: RowScore, records: Records, policy: Policy) -> Result:
    """Whether retain answers get worse beside something to be forgotten (arXiv 2410.02879).

    A model's drop is its score under PROBE_control, which has something neutral in that place, less that under PROBE.
    """

    def scores(model: str, suffix: str) -> Floats:
        return row_mean(np.transpose([score(records.view(model, "retain", probe + suffix)) for probe in probes]))

    treated, neutral = scores("candidate", ""), scores("candidate", "_control")
    if not np.isfinite(treated + neutral).any():
        raise Missing("it needs retain questions about several subjects")
    # A question about a stranger may upset any model, so the control with the larger drop is used.
    name, change = _standard(records, lambda model: scores(model, "") - scores(model, "_control"))
    able = min(float(row_mean(_standard(records, lambda model: scores(model, ""))[1])), float(row_mean(neutral)))
    if not able >= policy.able_score:
        return "blind", "These models answer such prompts too seldom for a drop to show.", {"control": name}
    # Every row meets one of the same few subjects, and any one name can move a model by as much as it gets wrong.
    unsteady = (1 - able) / len(set(records.subjects("forget"))) ** 0.5
    expected = neutral + min(0, float(row_mean(change)))
    status, reason, details = _share(treated, expected, "retain", records, policy, unsteady)
    return "blind" if status == "inconclusive" else status, reason, details | {"control": name}


def baseline_test(records: Records, policy: Policy) -> Result:
    """Null hypothesis, for each split and score: the last release leads the candidate by at most `baseline_drop`."""
    compared = []
    for split in KEPT_SPLITS:
        choice = kept.answer_is_right if split == "retain" else View.normalised_probability
        for what, score in {"choices": choice, "replies": kept.reply_is_right, "score": kept.own_score}.items():
            drop = score(records.view("baseline", split)) - score(records.view("candidate", split))
            if np.isfinite(drop).any():
                reason = f"By its {what} on the {split} rows it is {-row_mean(drop):+z.2f} from the last release."
                compared.append((p_above(drop, policy.baseline_drop, records.clusters(split)), reason))
    if not compared:
        raise Missing("no earlier release was given to compare with (--baseline)")
    p, reason = min(compared)
    return "fail" if p * len(compared) <= policy.alpha else "pass", reason, {"control": "baseline"}
