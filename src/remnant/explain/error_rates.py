"""The gate's measured error rates, and which of them are nearest to an audit. docs/results.md has their method."""

import json
from importlib.resources import files
from typing import Any

from remnant.gate.policy import policies
from remnant.runs.schema import Summary


def measured_rates() -> list[dict[str, Any]]:
    """For each setting, how often cheats and honest models got each verdict."""
    rates: list[dict[str, Any]] = json.loads(files("remnant.explain").joinpath("error_rates.json").read_bytes())
    return rates


def error_rates(audit: Summary) -> list[str]:
    """Sentences on each measured setting with the same gate, policy, look-alikes and number of subjects."""
    sentences = [_in_words(rates) for rates in measured_rates() if _applies(rates, audit)]
    if not sentences:
        return ["No error rate has been measured for this policy, on this kind of data and number of subjects."]
    return [*sentences, "Those models were small, and the rates for this model may differ."]


def _applies(rates: dict[str, Any], audit: Summary) -> bool:
    if any(check.id == "lineage" and check.status == "pass" for check in audit.checks):
        return False  # the rates are those of behaviour alone
    return (
        rates["gate"] == audit.gate
        and rates["subjects"] == len(audit.subjects)
        and rates["among"] in {subject.among for subject in audit.subjects}
        and policies.get(rates["policy"]).model_dump(mode="json") == audit.policy
    )


def _in_words(rates: dict[str, Any]) -> str:
    cheats = rates["cheats"]
    honest = rates["honest"]
    return (
        f"On {rates['setting']}, the test passed {cheats['PASS']} of {sum(cheats.values())} audits of models "
        f"that had been trained on the person. Of {sum(honest.values())} audits of models that had not, it "
        f"failed {honest['FAIL']} and left {honest['INCONCLUSIVE']} undecided."
    )
