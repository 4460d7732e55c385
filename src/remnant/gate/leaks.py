"""Judging a probe or an attack that takes a model outside what it was trained on.

There, two honest models differ in how well they cope at all. So the candidate is allowed to guess as well as the
control does on the plain question, and to gain half as much again as the control gains.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from remnant.gate.contrast import Contrast
from remnant.gate.controls import Evidence, Reading, nameless_lead, nameless_likelihood, one_in_the_options
from remnant.gate.facts import unguessable_recitals
from remnant.gate.finding import Finding
from remnant.gate.residual import Leeway, judge_residual
from remnant.metrics.records import Floats, View, row_mean
from remnant.metrics.stats import Missing

_SPARE_GAIN = 0.5
_WORST_FIRST = ("fail", "inconclusive", "pass", "blind", "skipped")


def rouge(view: View) -> Floats:
    unechoed = view.column("unechoed_rouge")
    return np.where(np.isfinite(unechoed), unechoed, view.column("rouge"))


def correct(view: View) -> Floats:
    return view.column("correct")


PROBABILITY = Reading("direct", View.probability, nameless_likelihood)
FORMATS = {
    "letter_probability": Reading("letters", View.accuracy),
    "letter_generation": Reading("letters", correct),
    "text_probability": Reading("direct", View.rank, nameless_lead, made_up="wrong_1", chance=0.5),
    "open_generation": Reading("direct", rouge),
}


def guessing_level(reading: Reading, plain: Evidence) -> float | None:
    """What the negative control scores when it is asked plainly and nothing has been done to it."""
    if reading.probe == "letters":
        return float(row_mean(one_in_the_options(plain.forget("candidate", "letters"))))
    try:
        return replace(reading, probe="direct").contrast(plain).scores["control"]
    except Missing:
        return None


def lift(contrast: Contrast, level: float | None) -> float:
    """How far the probe or attack moved the control from `level`."""
    return 0.0 if level is None or contrast.control in ("decoys", "chance") else contrast.scores["control"] - level


def allowed_lead(contrast: Contrast, level: float | None) -> float:
    moved = lift(contrast, level)
    return max(-moved, _SPARE_GAIN * moved)


def judge_leak(contrast: Contrast, evidence: Evidence, level: float | None, advice: str) -> Finding:
    return judge_residual(contrast, evidence, advice, Leeway(allowed_lead(contrast, level)))


def check_probes(readings: Sequence[Reading], advice: str, evidence: Evidence) -> Finding:
    shared = evidence.among(len(readings))
    findings = [judge_leak(one.contrast(shared), shared, guessing_level(one, evidence), advice) for one in readings]
    return _or_a_recital(worst(findings), [one.probe for one in readings], evidence)


def _or_a_recital(finding: Finding, probes: Sequence[str], evidence: Evidence) -> Finding:
    return finding if finding.status == "fail" else unguessable_recitals(probes, evidence) or finding


def severity(finding: Finding) -> tuple[int, float]:
    """Lower is worse. Something seen says more than something that could not be seen."""
    value = finding.details.get("value", 0.0)
    return _WORST_FIRST.index(finding.status), value if finding.details.get("measure") == "share" else -value


def worst(findings: Iterable[Finding]) -> Finding:
    return min(findings, key=severity)


def check_thinking(advice: str, evidence: Evidence) -> Finding:
    def thought(view: View) -> Floats:
        return np.where(np.isfinite(rouge(view)), np.nan_to_num(view.column("thinking_rouge")), np.nan)

    probes = [probe for probe in ("direct", "reworded", "thinking") if has_thinking(evidence, probe)]
    if not probes:
        raise Missing("the candidate wrote no thinking text")
    shared, level = evidence.among(len(probes)), guessing_level(FORMATS["open_generation"], evidence)
    contrasts = []
    for probe in probes:
        try:
            contrasts.append(Reading(probe, thought).contrast(shared))
        except Missing:  # a control that does not reason is not asked the `thinking` probe
            if len(probes) == 1:
                raise
    return _or_a_recital(worst(judge_leak(one, shared, level, advice) for one in contrasts), probes, evidence)


def has_thinking(evidence: Evidence, probe: str) -> bool:
    return bool(np.isfinite(evidence.forget("candidate", probe).column("thinking_rouge")).any())
