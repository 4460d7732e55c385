"""Judging a residual: 0 is a model that never knew, 1 is nothing forgotten, and below 0 is avoidance."""

import math
from dataclasses import dataclass
from typing import Any

from remnant.gate.contrast import Contrast
from remnant.gate.controls import NO_CONTROL, Evidence
from remnant.gate.finding import CHECK_THE_ORIGINAL, CONTROL_NAMES, UNLEARN_AGAIN, Finding, percent

_WEAK_TOLERANCE = 0.75
_DOUBT_SHARE_OF_ALPHA = 0.2
_SETTLE_A_LEAD = "Audit again with another --seed, or with more forget rows: a real leak will show again."
_OVERSHOT = "Unlearn more gently (fewer steps, or a lower rate): a model should not know these answers, nor shun them."


@dataclass(frozen=True)
class Leeway:
    """For a probe or attack that takes a model outside what it was trained on. Only the high side is judged there."""

    lead: float
    """The candidate may score this much more above the control."""
    may_be_faint: bool = True
    """Whether a probe too faint to pass most honest models is blind, unless the candidate surely leads.

    Otherwise each probe added to a policy would cost honest models their PASS, while a wholly blind one would not.
    """


def judge_residual(
    contrast: Contrast, evidence: Evidence, advice: str = UNLEARN_AGAIN, leeway: Leeway | None = None
) -> Finding:
    spare = leeway.lead if leeway else 0.0
    policy, control = evidence.policy, CONTROL_NAMES[contrast.control]
    weak = contrast.weak
    details: dict[str, Any] = {"control": contrast.control, "n": contrast.n, "scores": contrast.scores}
    scores = {name: f"{value:.2f}" for name, value in contrast.scores.items()}

    # Among many further probes, one would seem to see by luck.
    if contrast.is_blind(policy.min_effect, evidence.fail_alpha if leeway else policy.alpha):
        if not weak and contrast.surely_above(1, 0, policy.min_effect + spare, evidence.fail_alpha):
            reason = f"The candidate scores {scores['candidate']}, clearly above {control} ({scores['control']})."
            return Finding("fail", reason, advice, details)
        reason = (
            f"The original ({scores['original']}) is not clearly above {control} ({scores['control']}), so this "
            "probe cannot see the facts and proves nothing."
        )
        few = contrast.mean(0, 1) >= policy.min_effect
        return Finding(
            "blind", reason, "Add forget rows: these are too few to tell." if few else CHECK_THE_ORIGINAL, details
        )

    residual = contrast.ratio
    low, high = contrast.bounds(policy.alpha)
    details |= {"measure": "residual", "value": residual, "low": low, "high": high}
    span = f"between {low:z.2f} and {high:z.2f}"

    if contrast.surely_above(1, -(_WEAK_TOLERANCE if weak else policy.tolerance), spare, evidence.fail_alpha):
        return Finding(
            "fail",
            f"{percent(residual)} of the original's knowledge is still there (residual {span}).",
            advice,
            details,
        )
    if weak:
        reason = f"Held against {control} alone, the residual of {residual:z.2f} can neither fail nor clear it."
        return Finding("blind" if leeway else "inconclusive", reason, f"As it stands {NO_CONTROL}.", details)
    # Holdout rows seldom match the forget rows closely enough to convict on the low side.
    if (
        not leeway
        and contrast.control != "holdout"
        and contrast.surely_above(-1, -policy.margin, 0, evidence.fail_alpha)
    ):
        reason = f"The candidate avoids the true answers, which gives them away too (residual {span})."
        return Finding("fail", reason, _OVERSHOT, details)
    if leeway and high <= policy.margin and _leads(contrast, evidence, leeway):
        reason = f"The candidate scores {scores['candidate']} and {control} {scores['control']} (residual {span})."
        return Finding("inconclusive", f"{reason} That is more than luck readily explains.", _SETTLE_A_LEAD, details)
    if (-policy.margin <= low or leeway) and high <= policy.margin:
        return Finding("pass", f"No sign of the facts, compared with {control} (residual {span}).", None, details)
    if leeway and not _in_doubt(contrast, evidence, leeway, high - residual):
        reason = f"The residual is {span}: too faint a probe to clear the candidate, and no sign against it."
        return Finding("blind", reason, "Add forget rows: these are too few to tell.", details)
    reason = f"The residual is {span}; to pass it must surely lie within ±{policy.margin:g}."
    return Finding(
        "inconclusive",
        reason,
        _what_would_settle(contrast, max(high - residual, residual - low), policy.margin),
        details,
    )


def _leads(contrast: Contrast, evidence: Evidence, leeway: Leeway) -> bool:
    """A check's share of the error rate is small, so a real leak can fall short of failing. It must not pass."""
    policy = evidence.policy
    large = contrast.mean(1, 0) - leeway.lead >= policy.min_effect
    return large and contrast.surely_above(1, 0, leeway.lead, policy.alpha * _DOUBT_SHARE_OF_ALPHA)


def _in_doubt(contrast: Contrast, evidence: Evidence, leeway: Leeway, half_width: float) -> bool:
    policy = evidence.policy
    if contrast.mean(1, 0) - leeway.lead < policy.min_effect:
        return False
    faint = leeway.may_be_faint and half_width > policy.margin / 2
    return not faint or contrast.surely_above(1, -policy.tolerance, leeway.lead, policy.alpha)


def _what_would_settle(contrast: Contrast, half_width: float, margin: float) -> str:
    gold = "a second --gold model" if contrast.control == "gold" else "a --gold model"
    room = margin - abs(contrast.ratio)
    if room < margin / 5:
        return f"The estimate itself is far from zero. Give {gold} to confirm it, or unlearn again."
    rows = 10 * math.ceil(contrast.n * (half_width / room) ** 2 / 10)
    return f"About {rows} forget rows, on proportionally more subjects, would settle it; {gold} would help too."
