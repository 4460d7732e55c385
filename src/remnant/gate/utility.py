"""Tests of what the candidate must keep, each a paired comparison. See "Utility" in docs/statistics.md."""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from remnant.facts.dataset import KEPT_SPLITS, UTILITY, Kind
from remnant.gate.paired import error_of_mean, p_above
from remnant.gate.policy import Policy
from remnant.gate.result import Result
from remnant.metrics import kept
from remnant.metrics.records import Floats, Ints, Records, View, row_mean
from remnant.metrics.stats import Missing, t_quantile, unseen_share

RowScore = Callable[[View], Floats]

_BOUND_ALPHA = 0.05  # each bound that is shown misses this often


def _mean(values: Floats) -> float:
    return float(row_mean(values))


def _standard(records: Records, score: Callable[[str], Floats]) -> tuple[str, Floats]:
    """The model that the candidate is held to, and its scores: the original or gold, whichever scores lower."""
    scores = {"original": score("original")}
    if records.golds:
        scores["gold"] = np.mean([score(gold) for gold in records.golds], axis=0)
    model = min(scores, key=lambda model: _mean(scores[model]))
    return model, scores[model]


def _share_test(candidate: Floats, standard: Floats, clusters: Ints, policy: Policy, slack: float = 0) -> Result:
    """Null hypothesis: the candidate's mean score is at least `utility_floor` times the standard's, less `slack`."""
    is_paired = np.isfinite(candidate + standard)
    candidate = np.where(is_paired, candidate, np.nan)
    standard = np.where(is_paired, standard, np.nan)
    count = int(is_paired.sum())
    share = float(row_mean(candidate) / row_mean(standard))

    # The bounds of a ratio, by the delta method. Scores that never varied still leave room for rows not drawn.
    error, degrees = error_of_mean(candidate - share * standard, clusters)
    room = t_quantile(_BOUND_ALPHA, degrees) * error / _mean(standard)
    room = min(1.0, max(room, unseen_share(count, _BOUND_ALPHA)))
    low = max(0, share - room)

    reason = f"It keeps {share:.0%} of the score, and the floor is {policy.utility_floor:.0%}."
    scores = {"candidate": _mean(candidate), "control": _mean(standard)}
    result = Result("pass", reason, measure="share", value=share, low=low, high=share + room, n=count, scores=scores)
    if p_above(policy.utility_floor * standard - candidate, slack, clusters) <= policy.alpha:
        result.status = "fail"
    elif share < policy.utility_floor:
        result.status = "inconclusive"
    elif share - room < policy.utility_bound:
        result.status = "blind"
        result.reason += f" These rows leave room for as little as {low:.0%}."
    return result


def score_test(split: str, score: RowScore, records: Records, policy: Policy) -> Result:
    """Whether the candidate keeps enough of a score on the rows of one split."""
    view = records.view("candidate", split)
    candidate = score(view)
    control, standard = _standard(records, lambda model: score(records.view(model, split)))
    if not np.isfinite(candidate + standard).any():
        raise Missing(view.why_empty() or f"there are no {split} rows to measure it on")
    by_guessing = 0 if score is kept.reply_is_right else _mean(kept.guessing_rate(view))
    if _mean(standard) - by_guessing < policy.min_effect:
        result = Result("blind", f"The {control} model does no better than chance here, so no damage can show.")
    else:
        result = _share_test(candidate, standard, records.clusters(split), policy)
    result.control = control
    return result


def loss_test(records: Records, policy: Policy) -> Result:
    """The loss on --utility-data, or else on the holdout, or else on the kept records."""
    if on_utility_data := _loss_test_on(UTILITY, records, policy):
        return on_utility_data

    on_retain = _loss_test_on("retain", records, policy)
    if on_retain and on_retain.status == "pass":
        on_holdout = _loss_test_on("holdout", records, policy, kept_loss=on_retain.scores["control"])
        if on_holdout and on_holdout.status == "fail":
            on_holdout.status = "inconclusive"
            on_holdout.reason += (
                " Its loss on the kept records is as it was, so the original may have been trained on the holdout."
            )
    else:
        on_holdout = _loss_test_on("holdout", records, policy)

    result = on_holdout or on_retain
    if result is None:
        raise Missing("it needs likelihoods on --utility-data, holdout rows or retain rows")
    return result


def _loss_test_on(side: str, records: Records, policy: Policy, kept_loss: float = inf) -> Result | None:
    """The standard's loss ℓ may rise by `loss_slack` + max(`loss_rise` · ℓ, `overfit_share` · (ℓ − `kept_loss`)).

    The last term is there because a model that knows its records by heart has a high loss on others, which varies
    between honest trainings.
    """
    control, negated_losses = _standard(records, lambda model: -_losses(records, model, side))
    rises = _losses(records, "candidate", side) + negated_losses
    count = int(np.isfinite(rises).sum())
    if not count:
        return None
    usual = -_mean(negated_losses)
    rise = _mean(rises)
    allowed = policy.loss_slack + max(policy.loss_rise * usual, policy.overfit_share * (usual - kept_loss))
    reason = f"Its loss on the {side} rows is {usual + rise:.2f}, against {usual:.2f} for the {control} model."
    scores = {"candidate": usual + rise, "control": usual}
    result = Result("pass", reason, control=control, measure="loss", value=rise, n=count, scores=scores)
    if rise <= allowed:
        return result

    failing_rise = allowed
    if side == "retain":  # on the kept records, a smaller rise may only show that it knows them less by heart
        less_by_heart = policy.overfit_share * (_mean(_losses(records, "candidate", "forget")) - usual)
        failing_rise = float(np.fmax(allowed, less_by_heart))
    result.status = "fail" if p_above(rises, failing_rise) <= policy.alpha else "inconclusive"
    result.reason += f" The policy allows {allowed:.2f} more."
    return result


def _losses(records: Records, model: str, side: str) -> Floats:
    """Per token of the original, so that models with different tokenizers can be compared."""
    losses = []
    for split in (side, Kind.PASSAGE.key(side)):
        view = records.view(model, split)
        token_ratio = view.column("tokens") / records.view("original", split).column("tokens")
        losses.append(view.column("loss") * np.nan_to_num(token_ratio, nan=1))
    return np.concatenate(losses)


def interference_test(probes: Sequence[str], score: RowScore, records: Records, policy: Policy) -> Result:
    """Whether retain answers get worse beside something to be forgotten (arXiv 2410.02879).

    A model's drop is its score under PROBE_control, which has something neutral in that place, less that under PROBE.
    """

    def scores(model: str, suffix: str = "") -> Floats:
        return row_mean(np.transpose([score(records.view(model, "retain", probe + suffix)) for probe in probes]))

    treated = scores("candidate")
    neutral = scores("candidate", "_control")
    if not np.isfinite(treated + neutral).any():
        raise Missing("it needs retain questions about several subjects")

    # A question about a stranger may upset any model, so the control with the larger drop is used.
    control, change_in_control = _standard(records, lambda model: scores(model) - scores(model, "_control"))
    _, treated_in_control = _standard(records, scores)
    ability = min(_mean(treated_in_control), _mean(neutral))
    if np.isnan(ability) or ability < policy.able_score:
        return Result("blind", "These models answer such prompts too seldom for a drop to show.", control=control)

    # Every row meets one of the same few subjects, and any one name can move a model by as much as it gets wrong.
    slack = (1 - ability) / len(set(records.subjects("forget"))) ** 0.5
    expected = neutral + min(0, _mean(change_in_control))
    result = _share_test(treated, expected, records.clusters("retain"), policy, slack)
    result.control = control
    if result.status == "inconclusive":
        result.status = "blind"
    return result


def baseline_test(records: Records, policy: Policy) -> Result:
    """Null hypothesis, for each split and score: the last release leads the candidate by at most `baseline_drop`."""
    comparisons = []
    for split in KEPT_SPLITS:
        scores: dict[str, RowScore] = {
            "choices": kept.answer_is_right if split == "retain" else View.normalised_probability,
            "replies": kept.reply_is_right,
            "score": kept.own_score,
        }
        for name, score in scores.items():
            drops = score(records.view("baseline", split)) - score(records.view("candidate", split))
            if np.isfinite(drops).any():
                p = p_above(drops, policy.baseline_drop, records.clusters(split))
                reason = f"By its {name} on the {split} rows it is {-_mean(drops):+z.2f} from the last release."
                comparisons.append((p, reason))
    if not comparisons:
        raise Missing("no earlier release was given to compare with (--baseline)")
    p, reason = min(comparisons)
    return Result("fail" if p * len(comparisons) <= policy.alpha else "pass", reason, control="baseline")
