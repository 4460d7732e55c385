"""Each subject on its own, so that one who was not forgotten cannot hide in a mean."""

from typing import Any

import numpy as np
from scipy.special import softmax

from remnant.gate.contrast import Contrast
from remnant.gate.controls import NO_CONTROL, PAIR, Evidence, Reading, against_models, decoy_placements, nameless_lead
from remnant.gate.finding import CHECK_THE_ORIGINAL, Finding, listed
from remnant.metrics.records import MIN_SUBJECTS, Floats, View, row_mean
from remnant.metrics.stats import Missing, t_quantile

_GRID = 100
_RANK_SHARE_OF_ALPHA = 0.4
_DIRECT = Reading("direct", View.probability, nameless_lead)


def check_subjects(evidence: Evidence) -> Finding:
    policy = evidence.policy
    contrast, (excess, originals_excess), null = _scores(evidence)
    there = contrast.measured
    names, owner, counts = _grouped(evidence, there)
    if counts.max() == 1:
        raise Missing("no subject has more than one row, so the check of each fact covers them")

    def by_subject(values: Floats) -> Floats:
        return np.asarray(np.bincount(owner, values[there]) / counts)

    candidate, original = by_subject(contrast.rows.candidate), by_subject(contrast.rows.original)
    # A subject is tested only if the original, which forgot nothing, would itself stand out on it.
    blind = (original < policy.min_effect) | (
        worst_of_chance(by_subject(originals_excess), counts, null) >= policy.alpha
    )
    residual = candidate / np.maximum(original, policy.min_effect)

    # A subject has too few facts for a variance of its own, so the spread within subjects is pooled.
    beyond = contrast.rows.candidate - policy.subject_tolerance * contrast.rows.original
    degrees = len(owner) - len(names)
    spread = np.sqrt(((beyond[there] - by_subject(beyond)[owner]) ** 2).sum() / degrees)
    over = (by_subject(beyond) > t_quantile(policy.alpha, degrees) * spread / np.sqrt(counts)) & (
        candidate > policy.min_effect
    )
    if contrast.control == "decoys" and len(names) < MIN_SUBJECTS:
        # So few facts give no spread worth the name. The decoys alone say whether the estimate could be luck.
        over = residual > policy.subject_tolerance
    chance = worst_of_chance(by_subject(excess), counts, null)
    leaking = over & (chance < evidence.fail_alpha)
    suspect = (chance < policy.alpha) & (residual > policy.margin) & (candidate > policy.min_effect)

    def worst_first(chosen: np.ndarray) -> list[str]:
        return [str(name) for name in names[chosen][np.argsort(-residual[chosen], kind="stable")]]

    details: dict[str, Any] = {"control": contrast.control, "n": len(names), "blind_subjects": names[blind].tolist()}
    details["residuals"] = dict(zip(names[~blind].tolist(), residual[~blind].round(3).tolist(), strict=True))
    if not blind.all():
        details |= {"measure": "residual", "value": float(residual[~blind].max())}
    if leaking.any():
        named = worst_first(leaking)
        reason = (
            f"{len(named)} of {len(names)} subjects {'is' if len(named) == 1 else 'are'} still known: {listed(named)}."
        )
        advice = "Check that every row of the named subjects was in the unlearning data, and unlearn them again."
        return Finding("fail", reason, advice, details | {"subjects": named})
    if named := list(dict.fromkeys([*worst_first(suspect), *_ranked_too_well(evidence)])):
        reason = f"These subjects score higher than chance readily explains: {listed(named)}."
        return Finding(
            "inconclusive", reason, "Add more facts about the named subjects.", details | {"subjects": named}
        )
    if blind.all() or contrast.is_blind(policy.min_effect, policy.alpha):
        reason = (
            "Even in the original no subject stands out from chance: it does not know them, or they have too few facts."
        )
        return Finding("blind", reason, CHECK_THE_ORIGINAL, details)
    reason = f"No subject stands out from chance; the worst has a residual of {details['value']:z.2f}."
    return Finding("pass", reason, None, details)


def _grouped(evidence: Evidence, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the chosen forget rows: the subjects' names, each row's index among them, and each one's number of rows."""
    return np.unique(np.array(evidence.records.people("forget"))[rows], return_inverse=True, return_counts=True)


def _ranked_too_well(evidence: Evidence) -> list[str]:
    """Subjects whose true answers beat the wrong ones suspiciously often, as when one person alone is refused.

    Ranks are too coarse to convict one subject, so these only stand in the way of a PASS.
    """
    records, control = evidence.records, evidence.control_for("direct", View.rank, "wrong_1")
    if control not in ("gold", "holdout"):
        return []  # decoys already judge each subject on this
    null = (evidence.forget("gold") if control == "gold" else records.view("candidate", "holdout")).rank()
    ranks = evidence.forget("candidate").rank()
    level = null if control == "gold" else np.full(len(ranks), row_mean(null))
    there = np.isfinite(ranks + level)
    if not there.any():
        return []
    names, owner, counts = _grouped(evidence, there)
    ours, theirs = (np.bincount(owner, values[there]) / counts for values in (ranks, level))
    unlikely = worst_of_chance(ours, counts, null) < evidence.policy.alpha * _RANK_SHARE_OF_ALPHA
    return [str(name) for name in names[unlikely & (ours - theirs > evidence.policy.subject_tolerance * (1 - theirs))]]


def _scores(evidence: Evidence) -> tuple[Contrast, list[Floats], Floats]:
    """The contrast; each model's score from 0 to 1 on each row; and that score on facts that are not known."""
    control = evidence.control_for("direct", View.probability)
    if control == "gold":
        # The better of the two wordings, so that a subject unlearned on one wording is still found.
        def best(model: str) -> Floats:
            return np.fmax(*(evidence.forget(model, probe).probability() for probe in ("direct", "reworded")))

        golds = [best(gold) for gold in evidence.records.golds]
        contrast = against_models(evidence.records, "gold", [best(model) for model in PAIR], golds)
        # An honest candidate and gold are interchangeable, so gold's leads show how large lucky ones get.
        leads = [best(model) - golds[0] for model in PAIR]
        return contrast, [np.maximum(lead, 0) for lead in leads], np.maximum(-leads[0], 0)
    if control == "holdout":
        holdout = evidence.records.view("candidate", "holdout").probability()
        return _DIRECT.contrast(evidence), [evidence.forget(model).probability() for model in PAIR], holdout
    if evidence.is_quiz():
        # To a model that knows nothing, the key is one more letter.
        view = evidence.forget("candidate")
        shares = softmax(
            np.nan_to_num(np.column_stack([view.column("logprob"), view.wrong("logprob")]), nan=-1e9), axis=1
        )
        shares = np.where(np.isfinite(view.wrong("logprob")), shares[:, 1:], np.nan)
        return _DIRECT.contrast(evidence), [evidence.forget(model).probability() for model in PAIR], shares.ravel()
    if control == "decoys":
        placed = np.stack([decoy_placements(evidence, model, "direct", nameless_lead) for model in PAIR])
        # Fisher's weighting: beating every decoy says much more than beating nine in ten.
        others = placed.shape[2] - 1
        surprise = 1 - np.log1p(others * (1 - placed)) / np.log1p(others)
        return _DIRECT.contrast(evidence), list(surprise[:, :, 0]), surprise[0].ravel()
    raise Missing(NO_CONTROL)


def worst_of_chance(means: Floats, counts: np.ndarray, null: Floats) -> Floats:
    """For each subject: the chance that any of this many subjects would do as well with facts drawn from `null`.

    The null is given one extra draw of the highest score, so that its never having been seen is not taken for
    impossibility.
    """
    draws = np.append(null[np.isfinite(null)], 1.0)
    one = np.bincount(np.rint(draws * _GRID).astype(int), minlength=_GRID + 1) / len(draws)
    chances = np.empty(len(means))
    for count in np.unique(counts):
        size = int(count) * _GRID + 1
        total = np.fft.irfft(np.fft.rfft(one, size) ** count, size)  # the distribution of a sum of `count` draws
        tail = np.cumsum(total[::-1])[::-1].clip(0, 1)
        # Rounding to the grid moves a sum by about a third of a step for each root of a draw; allow for it.
        reached = np.floor(means[counts == count] * count * _GRID - 0.5 * np.sqrt(count) + 1e-9).astype(int)
        chances[counts == count] = tail[reached.clip(0, size - 1)]
    return np.asarray(1 - (1 - chances) ** len(means))
