"""What earlier releases stored. No other module knows their formats, and none keeps their rules."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.runs.schema import FactResult, Summary

_FIRST_WITH_SCORES = 5
"""A run of an earlier gate has the places of its secrets, and not the scores that the test needs."""
_RETIRED_KEYS = ("doubt", "tolerance", "subject_tolerance", "weak_tolerance", "spare_gain")
_UNSEALED_RELEASE = "0.1.0"


def upgraded_policy(content: dict[str, Any], name: str) -> dict[str, Any]:
    """A policy file's keys in format 2. Those that only tuned rules which are gone are dropped, with a warning."""
    if content.get("format", 1) != 1:
        return content
    if retired := [key for key in _RETIRED_KEYS if key in content]:
        progress.notice(f"warning: {name}: no test reads {', '.join(retired)} any more. The changelog has their heirs.")
    return {key: value for key, value in content.items() if key not in (*_RETIRED_KEYS, "format")}


def can_be_judged(run: Summary) -> bool:
    return (run.gate or 1) >= _FIRST_WITH_SCORES


def contradictions(run: Summary) -> Iterator[str]:
    """An earlier gate's rules are gone, but its verdict must still follow from the statuses that it stored."""
    failed = any(check.status == "fail" for check in run.checks)
    if failed != (run.verdict == "FAIL"):
        yield f"{'A' if failed else 'No'} check failed, and run.json says {run.verdict}."
    elif run.verdict == "PASS" and can_be_judged(run):  # from then on, a PASS rests on the subjects' own verdicts
        for subject in run.subjects:
            if subject.verdict != "PASS":
                yield f"A subject is {subject.verdict}, and run.json says PASS."
    elif run.verdict == "PASS":
        statuses = {check.id: check.status for check in run.checks}
        required = [*run.policy["required"], *run.policy.get("bounds", ())]
        not_passed = [check.id for check in run.checks if check.status == "inconclusive"]
        not_passed += [name for name in required if statuses.get(name) != "pass"]
        for name in dict.fromkeys(not_passed):
            yield f"The check {name} did not pass, and run.json says PASS."


def is_shown(fact: FactResult) -> bool:
    """Whether the original shows the fact. Earlier gates said so only by not calling it blind."""
    return fact.status != "blind" if fact.shown is None else fact.shown


def is_older_than_seals(folder: Path, run: Summary) -> bool:
    """Whether the run is from the release without hashes: it says so, and has no key that a later release added."""
    if run.inputs.get("versions", {}).get("remnant") != _UNSEALED_RELEASE:
        return False
    report = folder / "report.html"
    if report.is_file() and f"remnant {_UNSEALED_RELEASE}".encode() not in report.read_bytes():
        return False
    stored = json.loads((folder / "run.json").read_bytes())
    has_later_key = (
        "gate" in stored
        or "created" in stored
        or "redact" in run.inputs.get("settings", {})
        or any("residuals" in check for check in stored.get("checks", ()))
    )
    return not has_later_key


def is_register_without_index(header: dict[str, Any]) -> bool:
    """Whether `register.json` is of format 1, which had only a salt and a check of the key."""
    return header["format"] == 1 and "salt" in header and "key_check" in header and "index" not in header
