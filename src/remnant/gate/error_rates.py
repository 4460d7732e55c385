"""The gate's measured error rates, and which of them are nearest to an audit. docs/results.md has their method."""

import json
from collections import Counter
from importlib.resources import files
from typing import Any

from remnant.gate.evidence import counted
from remnant.gate.policy import DEFAULT, policies
from remnant.runs.schema import Summary

_MANY_SUBJECTS = 10


def measured_rates() -> list[dict[str, Any]]:
    """For each setting, how often cheats and honest models got each verdict."""
    rates: list[dict[str, Any]] = json.loads(files("remnant.gate").joinpath("error_rates.json").read_bytes())
    return rates


def _rows_tested(audit: Summary) -> tuple[str, int]:
    """The kind of row that most of the audit's facts are in, of those that have rates, and how many facts are not."""
    is_quiz = any(check.id == "accuracy" for check in audit.checks)
    kinds = Counter(
        ("secrets" if fact.rows else "passages") if fact.field else "choices" if is_quiz and fact.rows else ""
        for fact in audit.facts
    )
    kind = max(kinds, key=lambda kind: (bool(kind), kinds[kind]), default="")
    return kind, kinds.total() - kinds[kind]


def error_rates(audit: Summary) -> list[str]:
    """Sentences on the nearest setting with the same kind of row: by number of subjects, then policy, then gold."""
    rates = [one for one in measured_rates() if one["gate"] == audit.gate]
    if not rates:
        return ["This release of Remnant has no error rates for the version of the test that was used."]
    kind, uncovered = _rows_tested(audit)
    if not kind:
        return ["No error rate has been measured for prose, which is all that was tested."]
    many, gold = len(audit.subjects) >= _MANY_SUBJECTS, "gold" in audit.inputs.get("models", {})

    def nearness(one: dict[str, Any]) -> tuple[bool, ...]:
        alike = ((one["subjects"] >= _MANY_SUBJECTS) == many, one["policy"] == audit.policy["name"])
        return one["rows"] == kind, *alike, one["policy"] == DEFAULT, (one["control"] == "gold") == gold

    nearest = max(rates, key=nearness)
    cheats, honest = nearest["cheats"], nearest["honest"]
    said = [
        f"On {nearest['setting']}, the test passed {cheats['PASS']} of {sum(cheats.values())} models that still held "
        f"the data. Of {sum(honest.values())} that did not, it failed {honest['FAIL']} and left "
        f"{honest['INCONCLUSIVE']} undecided."
    ]
    if uncovered:
        said.append(f"Those rates do not cover the {counted(uncovered, 'item')} tested here in another form.")
    if policies.get(nearest["policy"]).model_dump(mode="json") == audit.policy:
        return [*said, "Those models were small, and the rates for this model may differ."]
    return [
        *said,
        f"Those rates are for the policy {nearest['policy']}. This test used the policy {audit.policy['name']}, whose "
        "error rate has not been measured in such a setting.",
    ]
