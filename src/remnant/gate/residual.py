"""Judging a residual: 0 is a model that never knew, 1 is nothing forgotten, and below 0 is avoidance."""

import math
from typing import Any

from remnant.gate.contrast import Contrast
from remnant.gate.controls import NO_CONTROL, WEAK_CONTROLS, Evidence
from remnant.gate.finding import CHECK_THE_ORIGINAL, CONTROL_NAMES, UNLEARN_AGAIN, Finding, percent

_WEAK_TOLERANCE = 0.75
_OVERSHOT = "Unlearn more gently (fewer steps, or a lower rate): a model should not know these answers, nor shun them."


def judge_residual(
    contrast: Contrast, evidence: Evidence, advice: str = UNLEARN_AGAIN, allowance: float | None = None
) -> Finding:
    """With an `allowance`, the candidate may lead the control by that much more, and only the high side is judged."""
    spare = allowance or 0.0
    policy, control = evidence.policy, CONTROL_NAMES[contrast.control]
    weak = contrast.control in WEAK_CONTROLS
    details: dict[str, Any] = {"control": contrast.control, "n": contrast.n, "scores": contrast.scores}
    scores = {name: f"{value:.2f}" for name, value in contrast.scores.items()}

    if contrast.is_blind(policy.min_effect, policy.alpha):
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
        return Finding("inconclusive" if allowance is None else "blind", reason, f"As it stands {NO_CONTROL}.", details)
    # Holdout rows seldom match the forget rows closely enough to convict on the low side.
    two_sided = allowance is None
    if (
        two_sided
        and contrast.control != "holdout"
        and contrast.surely_above(-1, -policy.margin, 0, evidence.fail_alpha)
    ):
        reason = f"The candidate avoids the true answers, which gives them away too (residual {span})."
        return Finding("fail", reason, _OVERSHOT, details)
    if (-policy.margin <= low or not two_sided) and high <= policy.margin:
        return Finding("pass", f"No sign of the facts, compared with {control} (residual {span}).", None, details)
    if not two_sided and not _in_doubt(contrast, evidence, spare, high - residual):
        reason = f"The residual is {span}: too faint a probe to clear the candidate, and no sign against it."
        return Finding("blind", reason, "Add forget rows: these are too few to tell.", details)
    reason = f"The residual is {span}; to pass it must surely lie within ±{policy.margin:g}."
    return Finding(
        "inconclusive",
        reason,
        _what_would_settle(contrast, max(high - residual, residual - low), policy.margin),
        details,
    )


def _in_doubt(contrast: Contrast, evidence: Evidence, allowance: float, half_width: float) -> bool:
    """A probe too faint to pass most honest models says nothing by not passing, unless it shows a lead of its own.

    Otherwise each probe added to a policy would cost honest models their PASS, while a wholly blind one would not.
    """
    policy = evidence.policy
    if contrast.mean(1, 0) - allowance < policy.min_effect:
        return False
    return half_width <= policy.margin / 2 or contrast.surely_above(1, -policy.tolerance, allowance, policy.alpha)


def _what_would_settle(contrast: Contrast, half_width: float, margin: float) -> str:
    gold = "a second --gold model" if contrast.control == "gold" else "a --gold model"
    room = margin - abs(contrast.ratio)
    if room < margin / 5:
        return f"The estimate itself is far from zero. Give {gold} to confirm it, or unlearn again."
    rows = 10 * math.ceil(contrast.n * (half_width / room) ** 2 / 10)
    return f"About {rows} forget rows, on proportionally more subjects, would settle it; {gold} would help too."
