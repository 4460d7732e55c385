"""The gate's measured error rates, and which of them are nearest to an audit. docs/results.md has their method."""

import json
from importlib.resources import files
from typing import Any

from remnant.gate.evidence import counted
from remnant.gate.policy import policies
from remnant.runs.schema import Summary

_MANY_SUBJECTS = 10


def measured_rates() -> list[dict[str, Any]]:
    """For each setting, how often cheats and honest models got each verdict."""
    rates: list[dict[str, Any]] = json.loads(files("remnant.gate").joinpath("error_rates.json").read_bytes())
    return rates


def error_rates(audit: Summary) -> list[str]:
    """Sentences on the rates of the nearest setting: first by the number of subjects, then by whether there is gold."""
    rates = [one for one in measured_rates() if one["gate"] == audit.gate]
    uncovered = sum(not (fact.field and fact.rows) for fact in audit.facts)
    if not rates:
        return ["This release of Remnant has no error rates for the version of the test that was used."]
    if uncovered == len(audit.facts):
        return ["No error rate has been measured for prose, passages or multiple choice, which is all that was tested."]
    many, gold = len(audit.subjects) >= _MANY_SUBJECTS, "gold" in audit.inputs.get("models", {})
    nearest = max(
        rates, key=lambda one: ((one["subjects"] >= _MANY_SUBJECTS) == many, (one["control"] == "gold") == gold)
    )
    cheats, honest = nearest["cheats"], nearest["honest"]
    said = [
        f"On {nearest['setting']}, the test passed {cheats['PASS']} of {sum(cheats.values())} models that still held "
        f"the data. Of {sum(honest.values())} that did not, it failed {honest['FAIL']} and left "
        f"{honest['INCONCLUSIVE']} undecided."
    ]
    if uncovered:
        said.append(f"Those rates do not cover the {counted(uncovered, 'item')} tested here as prose or in passages.")
    if policies.get(nearest["policy"]).model_dump(mode="json") == audit.policy:
        return [*said, "Those models were small, and the rates for this model may differ."]
    return [
        *said,
        f"Those rates are for the policy {nearest['policy']}. This test used the policy {audit.policy['name']}, whose "
        "error rate has not been measured.",
    ]
