"""Checks on passages. Each is the check of the same sense on questions, given the passages in their place."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from remnant.gate.controls import Evidence
from remnant.gate.facts import check_facts
from remnant.gate.finding import Finding
from remnant.gate.leaks import worst
from remnant.gate.subjects import check_subjects
from remnant.metrics.stats import Missing


def on_text(kind: str, judge: Callable[[Evidence], Finding], evidence: Evidence) -> Finding:
    return judge(evidence.of_text(kind))


def check_each_passage(evidence: Evidence) -> Finding:
    """One passage that is still recited, or one subject's passages, would hide in the mean."""
    shared, findings = evidence.among(2), []
    for kind, judge in (("verbmem", check_facts), ("passage", check_subjects)):
        with suppress(Missing):
            findings.append(on_text(kind, judge, shared))
    if not findings:
        raise Missing("it needs continuations or several passages for each subject, and a control for them")
    found = worst(findings)
    # Its rows are continuations, which the report must not take for questions.
    details = {("continuations" if key == "rows" else key): value for key, value in found.details.items()}
    return replace(found, details=details)
