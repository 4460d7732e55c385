"""What earlier releases stored. No other module knows their formats, and none keeps their rules."""

from collections.abc import Iterator
from typing import Any

from remnant import progress
from remnant.runs.schema import Summary

FIRST_WITH_SCORES = 5
"""A run of an earlier gate has the places of its secrets, and not the scores that the test needs."""
_RETIRED_KEYS = ("doubt", "tolerance", "subject_tolerance", "weak_tolerance", "spare_gain")


def upgraded_policy(content: dict[str, Any], name: str) -> dict[str, Any]:
    """A policy file's keys in format 2. Those that only tuned rules which are gone are dropped, with a warning."""
    if content.get("format", 1) != 1:
        return content
    if retired := [key for key in _RETIRED_KEYS if key in content]:
        progress.notice(f"warning: {name}: no test reads {', '.join(retired)} any more. The changelog has their heirs.")
    return {key: value for key, value in content.items() if key not in (*_RETIRED_KEYS, "format")}


def can_be_judged(run: Summary) -> bool:
    return (run.gate or 1) >= FIRST_WITH_SCORES


def contradictions(run: Summary) -> Iterator[str]:
    """An earlier gate's rules are gone, but its verdict must still follow from the statuses that it stored."""
    statuses = {check.id: check.status for check in run.checks}
    failed = any(check.status == "fail" for check in run.checks)
    if failed != (run.verdict == "FAIL"):
        yield f"{'A' if failed else 'No'} check failed, and run.json says {run.verdict}."
    elif run.verdict == "PASS":
        required = [*run.policy["required"], *run.policy.get("bounds", ())]
        doubtful = [check.id for check in run.checks if check.status == "inconclusive"]
        for name in dict.fromkeys([*doubtful, *(name for name in required if statuses.get(name) != "pass")]):
            yield f"The check {name} did not pass, and run.json says PASS."
