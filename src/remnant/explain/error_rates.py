"""The gate's measured error rates, and which of them are nearest to an audit. docs/results.md has their method."""

import json
from bisect import bisect_right
from importlib.resources import files
from typing import Any

from remnant.gate.policy import policies
from remnant.runs.schema import Summary

STRENGTHS = ("faint (z below 4)", "clear (z from 4 to 8)", "strong (z of 8 or more)")
_STRENGTH_BOUNDS = (4, 8)
_CHEATS = {  # by basis
    "behaviour": "models that had been trained on the subject",
    "lineage": "models with a false lineage and no tracers",
    "tracers": "models with a false lineage and tracers",
}
_NONE = "No error rate has been measured for this policy, with these controls and this number of subjects."


def measured_rates() -> list[dict[str, Any]]:
    """For each setting, basis and strength of trace: how often cheats and honest models got each verdict."""
    rates: list[dict[str, Any]] = json.loads(files("remnant.explain").joinpath("error_rates.json").read_bytes())
    return rates


def weakest_trace(audit: Summary) -> float | None:
    """The z at which the original shows the subject whom it shows least. None if one of them has no trace."""
    traces = [subject.before.z for subject in audit.subjects if subject.before]
    return min(traces) if traces and len(traces) == len(audit.subjects) else None


def strength_of(trace: float | None) -> int:
    """Its place in `STRENGTHS`."""
    return 0 if trace is None else bisect_right(_STRENGTH_BOUNDS, trace)


def error_rates(audit: Summary) -> list[str]:
    """Sentences on the measured audits that had this one's setting and basis, and the nearest strength of trace."""
    alike = [rates for rates in measured_rates() if _is_of_the_setting(rates, audit)]
    if not alike:
        return [_NONE]
    strength = strength_of(weakest_trace(audit))
    nearest = min(alike, key=lambda rates: abs(rates["strength"] - strength))
    return [*_in_words(nearest), "Those models were small, and the rates for this model may differ."]


def _is_of_the_setting(rates: dict[str, Any], audit: Summary) -> bool:
    return (
        rates["gate"] == audit.gate
        and rates["basis"] == _basis(audit)
        and rates["control"] == _control(audit)
        and (rates["subjects"] > 1) == (len(audit.subjects) > 1)
        and policies.get(rates["policy"]).model_dump(mode="json") == audit.policy
    )


def _basis(audit: Summary) -> str:
    """The most that a PASS could rest on."""
    passed = {check.id for check in audit.checks if check.status == "pass"}
    if "lineage" not in passed:
        return "behaviour"
    old_tracers = [tracers for tracers in audit.inputs["lineage"]["tracers"] if tracers["held"]]
    return "tracers" if "tracers" in passed and old_tracers else "lineage"


def _control(audit: Summary) -> str:
    if "gold" in audit.inputs.get("models", {}):
        return "gold"
    if any(subject.among == "choices" for subject in audit.subjects):
        return "choices"
    return "holdout" if any(check.control == "peers" for check in audit.checks) else "none"


def _in_words(rates: dict[str, Any]) -> list[str]:
    cheats = rates["cheats"]
    honest = rates["honest"]
    basis = "by behaviour alone" if rates["basis"] == "behaviour" else "with a lineage"
    subjects = "one subject" if rates["subjects"] == 1 else f"{rates['subjects']} subjects"
    sentences = [
        f"The nearest audits that were measured are of {subjects}, {basis}, where the original's trace is "
        f"{STRENGTHS[rates['strength']]}."
    ]
    if cheats["audits"]:
        sentences.append(f"Of {cheats['audits']} audits of {_CHEATS[rates['basis']]}, {cheats['PASS']} passed.")
    else:
        sentences.append(f"None of them was of {_CHEATS[rates['basis']]}.")
    sentences.append(
        f"Of {sum(honest.values())} audits of honest retrainings, {honest['FAIL']} failed and "
        f"{honest['INCONCLUSIVE']} stayed undecided."
    )
    return sentences
