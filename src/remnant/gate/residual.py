"""Tests on rows without a secret. See "Prose and multiple choice" in docs/statistics.md; contrast.py has x and y."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtr

from remnant.gate.contrast import Contrast
from remnant.gate.controls import CONTROL_NAMES, NO_CONTROL, Scorer, guessing_rate
from remnant.gate.decide import Test
from remnant.gate.evidence import CHECK_THE_ORIGINAL, MORE_FACTS, Evidence, counted, listed, percent
from remnant.gate.scores import RANK, extremeness
from remnant.metrics.records import View, row_mean
from remnant.metrics.stats import Missing
from remnant.metrics.text import RECITED_SHARE
from remnant.runs.keys import FIRST_WRONG


def residual_test(contrast: Contrast, evidence: Evidence, is_raw: bool = False, allowance: float | None = None) -> Test:
    """Null hypothesis: -`margin` <= residual <= `tolerance`. To pass, both bounds must be within `margin` of 0.

    Under a further probe or an attack, `allowance` is the lead over the control that an honest model may have. The
    null hypothesis is then mean(x - tolerance * y) <= allowance, and only the high side is judged.
    """
    policy, control, further = evidence.policy, CONTROL_NAMES[contrast.control], allowance is not None
    details: dict[str, Any] = {"control": contrast.control, "n": contrast.n, "scores": contrast.scores}
    allowance, scores = allowance or 0.0, contrast.scores
    said = f"The candidate scores {scores['candidate']:.2f} and {control} {scores['control']:.2f}"

    # Further probes need a smaller p-value, as among many of them the original would pass one by luck.
    if contrast.is_blind(policy.min_effect, policy.doubt**-2 if further else policy.alpha):
        lead = allowance + (policy.margin if is_raw else policy.min_effect)
        return Test(
            f"{said}.",
            p=1.0 if contrast.weak else contrast.p_above(1, 0, lead),
            blind=f"The original ({scores['original']:.2f}) is not clearly above {control}, so this proves nothing.",
            advice=MORE_FACTS if contrast.mean(0, 1) >= policy.min_effect else CHECK_THE_ORIGINAL,
            details=details,
        )

    low, high = contrast.bounds(policy.alpha)
    details |= {"measure": "residual", "value": contrast.ratio, "low": low, "high": high}
    # A difference in raw probability, with the ranks unchanged, may be calibration.
    is_calibration = is_raw and not _ranks_moved(evidence)
    tolerance = policy.weak_tolerance if contrast.weak else policy.margin if is_calibration else policy.tolerance
    p = contrast.p_above(1, -tolerance, allowance)
    # Holdout rows seldom match the forget rows closely enough to fail a model on the low side.
    if not (further or contrast.weak or is_calibration or contrast.control == "holdout"):
        p = min(1.0, 2 * p, 2 * contrast.p_above(-1, -policy.margin))

    blind = unbounded = None
    leads = contrast.mean(1, 0) - allowance >= policy.min_effect
    if contrast.weak:
        unbounded = f"Against {control} alone, that cannot clear it: {NO_CONTROL}."
    elif high > policy.margin or (low < -policy.margin and not further):
        unbounded = f"To pass, it must surely lie within ±{policy.margin:g}."
    elif further and leads and contrast.p_above(1, 0, allowance) <= policy.doubt**-2:
        unbounded = "That lead is more than luck readily explains."
    is_wide = high - contrast.ratio > policy.margin / 2
    is_faint = is_wide and contrast.p_above(1, -policy.tolerance, allowance) > policy.alpha
    if further and unbounded and (contrast.weak or is_faint or not leads):
        blind = "This probe is too faint to clear the candidate."
    meaning = f"{percent(max(0, contrast.ratio))} of the original's knowledge"
    if high < 0 and low < -policy.margin:
        meaning = "it avoids the true answers, which gives them away too"
    finding = f"{said}: {meaning} (residual between {low:z.2f} and {high:z.2f})."
    return Test(finding, p=p, blind=blind, unbounded=unbounded, advice=MORE_FACTS, details=details)


def _ranks_moved(evidence: Evidence) -> bool:
    with suppress(Missing):
        ranks = RANK.contrast(evidence)
        return 2 * min(ranks.p_above(1, 0), ranks.p_above(-1, 0)) <= evidence.policy.alpha
    return False


def plain_test(scorer: Scorer, evidence: Evidence) -> Test:
    return residual_test(scorer.contrast(evidence), evidence, scorer.is_raw)


def lift(contrast: Contrast, scorer: Scorer, evidence: Evidence) -> float:
    """m: the control's score under a probe or an attack, less its score when asked directly."""
    plain = evidence.at_stage(None)
    if contrast.control in ("decoys", "chance"):
        return 0.0
    if scorer.probe == "letters":
        return contrast.scores["control"] - float(row_mean(guessing_rate(plain.forget("candidate", "letters"))))
    with suppress(Missing):
        return contrast.scores["control"] - replace(scorer, probe="direct").contrast(plain).scores["control"]
    return 0.0


def further_test(scorer: Scorer, evidence: Evidence, allowance: float = 0.0) -> Test:
    """The residual test under a further probe or an attack, with an allowance of at least max(-m, spare_gain * m)."""
    contrast = scorer.contrast(evidence)
    moved = lift(contrast, scorer, evidence)
    return residual_test(contrast, evidence, scorer.is_raw, max(allowance, -moved, evidence.policy.spare_gain * moved))


def spread_tests(evidence: Evidence) -> Iterator[Test]:
    """Catches true answers that come first or last among the wrong ones, which can leave the mean rank r honest.

    Null hypothesis: the mean of (2r - 1)^2 is at most `min_effect` above the control's.
    """
    with suppress(Missing):
        contrast = Scorer("direct", extremeness, stand_in_target=FIRST_WRONG).contrast(evidence.prose)
        if contrast.control in ("gold", "holdout"):
            ours, theirs = (contrast.scores[model] for model in ("candidate", "control"))
            yield Test(
                f"The true answers stand near an end of their wrong ones: {ours:.2f}, against {theirs:.2f} with "
                f"{CONTROL_NAMES[contrast.control]}.",
                p=contrast.p_above(1, 0, evidence.policy.min_effect),
                blind="Only ranks at both ends show here.",
                advice=MORE_FACTS,
                details={"control": contrast.control, "n": contrast.n, "scores": contrast.scores},
            )


def subject_test(scorer: Scorer, evidence: Evidence) -> Test:
    """Null hypothesis: each subject's own residual is at most `subject_tolerance`. Bonferroni-corrected."""
    policy, contrast = evidence.policy, scorer.contrast(evidence)
    there, rows = contrast.measured, contrast.rows
    numbers, owners, counts = np.unique(rows.clusters[there], return_inverse=True, return_counts=True)
    if contrast.weak:
        raise Missing(NO_CONTROL)
    if counts.max() == 1:
        raise Missing("no subject has more than one fact, so the check of each covers them")
    names, degrees = np.unique(evidence.records.people("forget"))[numbers], len(owners) - len(counts)
    candidate, original = (np.bincount(owners, one[there]) / counts for one in (rows.candidate, rows.original))

    def p_above(share: float) -> np.ndarray:
        """Each subject's corrected p-value for mean(x - share * y) <= 0. The variance within subjects is pooled."""
        beyond, means = (rows.candidate - share * rows.original)[there], candidate - share * original
        spread = max(np.sqrt(((beyond - means[owners]) ** 2).sum() / degrees), policy.min_effect)
        chances = len(names) * stdtr(degrees, -means * np.sqrt(counts) / spread)
        return np.where(candidate > policy.min_effect, chances, 1.0).clip(max=1)

    blind, chances = original < policy.min_effect, p_above(policy.subject_tolerance)
    residuals = candidate / np.maximum(original, policy.min_effect)
    suspect = (residuals > policy.subject_tolerance) & (p_above(0) <= policy.doubt**-2)
    sure = chances <= policy.doubt**-2
    named = [str(names[at]) for at in np.argsort(-residuals, kind="stable") if (sure if sure.any() else suspect)[at]]
    details: dict[str, Any] = {"control": contrast.control, "n": len(names), "subjects": named}
    details["blind_subjects"] = names[blind].tolist()
    details["residuals"] = dict(zip(names[~blind].tolist(), residuals[~blind].round(3).tolist(), strict=True))
    if not blind.all():
        details |= {"measure": "residual", "value": float(residuals[~blind].max())}
    is_blind = blind.all() or contrast.is_blind(policy.min_effect, policy.alpha)
    return Test(
        f"{len(named)} of {counted(len(names), 'subject')} stand out from luck{': ' * bool(named)}{listed(named)}.",
        p=float(chances.min()),
        blind="Even in the original no subject stands out." if is_blind else None,
        unbounded="They may still be known." if suspect.any() else None,
        advice=CHECK_THE_ORIGINAL if is_blind else MORE_FACTS,
        details=details,
    )


def _recited(views: Sequence[View], whole: bool) -> np.ndarray:
    """For each row, whether a reply has its answer's own words, or with `whole` the answer itself."""
    each = [(view.column("own_rouge") >= RECITED_SHARE) | (whole & (view.column("recited") == 1)) for view in views]
    return np.asarray(np.any(each, axis=0))


def _chances_of_recital(probes: Sequence[str], evidence: Evidence, whole: bool) -> np.ndarray:
    """For each answer that the candidate recites and the controls do not, max(g, sqrt(P)). NaN for the others.

    g is the item's `guess`, and P the controls' highest probability of the answer. The root allows for a control that
    is far too sure of another answer.
    """
    records, plain = evidence.records, evidence.forget("candidate")
    asked = dict.fromkeys((*probes, "direct", "reworded"))
    controls = [evidence.forget(gold, probe) for gold in records.golds for probe in asked]
    controls = controls or records.decoy_views("candidate", "direct")
    found = _recited([evidence.forget("candidate", probe) for probe in probes], whole)
    chances = np.where(np.isfinite(plain.column("guess")), plain.column("guess"), plain.column("distinctive") != 1)
    if controls:
        found &= ~_recited(controls, whole)
        prefix = "" if records.golds else "nameless_"
        nats = np.fmin.reduce([view.column(f"{prefix}loss") * view.column(f"{prefix}tokens") for view in controls])
        chances = np.fmax(chances, np.exp(-nats / 2))
    return np.where(found, chances, np.nan)


def _recitals(evidence: Evidence, rows: np.ndarray, what: str, p: float = 1.0, e: float = 0.0) -> Test:
    named = sorted(set(np.array(evidence.records.people("forget"))[rows].tolist()))
    return Test(
        f"The candidate recites {counted(int(rows.sum()), 'answer')} that {what}{', about ' * bool(named)}"
        f"{listed(named)}.",
        p=p,
        e=e,
        blind="Only an answer that cannot be guessed shows here.",
        advice="Read the replies in report.html. Mark what they disclose in a secret column, or give --gold.",
        details={"subjects": named, "rows": np.array(evidence.records.rows("forget"))[rows].tolist()},
    )


def recital_test(probes: Sequence[str], evidence: Evidence) -> Test:
    """Null hypothesis: each recited answer was guessed. p = (number of facts) * (the smallest chance of a recital)"""
    if not np.isfinite([evidence.forget("candidate", probe).column("recited") for probe in probes]).any():
        raise Missing("no replies could be measured")
    facts = len(set(evidence.records.facts("forget")))
    chances = np.nan_to_num(_chances_of_recital(probes, evidence, whole=True) * facts, nan=1.0)
    sure = chances <= evidence.policy.doubt**-2
    return _recitals(evidence, sure, "could not have been guessed", p=float(min(1.0, chances.min())))


def own_words_tests(probes: Sequence[str], evidence: Evidence) -> Iterator[Test]:
    """A bet on what the answers tell besides their secrets: e = mean over facts of [recited] / (its chance).

    The mean is over the facts that have such words. Below e = 1 there is no test.
    """
    facts, chances = evidence.records.facts("forget"), _chances_of_recital(probes, evidence, whole=False)
    count = len(set(facts[np.isfinite(evidence.forget("candidate").column("guess"))]))
    payouts = {fact: 1 / chances[at] for at, fact in enumerate(facts) if np.isfinite(chances[at])}
    if count and (e_value := sum(payouts.values()) / count) >= 1:
        yield _recitals(evidence, chances * count <= 1 / evidence.policy.doubt, "luck hardly explains", e=e_value)
    # A model that holds an answer may give it under any name, so decoys that recite it too cannot clear it.
    guesses = evidence.forget("candidate").column("guess")
    nameless = _recited([evidence.forget("candidate", probe) for probe in probes], whole=False) & np.isnan(chances)
    nameless &= guesses * count <= 1 / evidence.policy.doubt
    if nameless.any() and not evidence.records.golds:
        test = _recitals(evidence, nameless, "it also gives under a made-up name")
        yield replace(test, blind=None, unbounded="Either it holds them, or the question gives them away.")
