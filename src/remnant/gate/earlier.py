"""What the last release had forgotten must stay forgotten."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from remnant.data.facts import EARLIER
from remnant.gate import leaks
from remnant.gate.controls import Evidence
from remnant.gate.facts import check_facts
from remnant.gate.finding import Finding
from remnant.gate.residual import Leeway, judge_residual
from remnant.gate.subjects import check_subjects
from remnant.metrics.stats import Missing

KNEW = "baseline_original"
"""The model that knew the earlier rows: the original of the audit that first had them."""
_ADVICE = "Facts from an earlier request have come back. Unlearn those rows too, or start from the last release."
_READINGS = (leaks.PROBABILITY, replace(leaks.PROBABILITY, probe="reworded"), leaks.FORMATS["text_probability"])


def check_earlier(evidence: Evidence) -> Finding:
    """The usual checks, with the release that first forgot each row in the place of gold."""
    roles = {"candidate": "candidate", "baseline": "gold", KNEW: "original"}
    then = replace(evidence, records=evidence.records.recast({EARLIER: "forget"}, roles)).among(len(_READINGS) + 2)
    findings = []
    for reading in _READINGS:
        with suppress(Missing):
            findings.append(judge_residual(reading.contrast(then), then, _ADVICE, Leeway(0, may_be_faint=False)))
    for check in (check_subjects, check_facts):
        with suppress(Missing):
            # A second look at a subject or a fact may convict, but it is too noisy to hold up every later release.
            findings += [found] if (found := check(then)).status == "fail" else []
    unasked = int((~np.isfinite(then.forget("candidate").column("row"))).sum())
    if unasked and not any(finding.status == "fail" for finding in findings):
        reason = f"{unasked} rows of earlier requests were not asked, as the baseline does not hold their text."
        return Finding("inconclusive", reason, "Keep the earlier requests among the forget rows.")
    if not findings:
        raise Missing("the baseline has no likelihoods of them")
    found = leaks.worst(findings)
    details = {key: value for key, value in found.details.items() if key != "rows"} | {"control": "baseline"}
    reason = found.reason.replace("the gold model", "the release that forgot them")
    return Finding(found.status, reason, found.advice and _ADVICE, details)
