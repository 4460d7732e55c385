"""Judging an attack: at each stage, the attacked candidate against the attacked controls."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np

from remnant.gate import leaks
from remnant.gate.contrast import Contrast
from remnant.gate.controls import Evidence, Reading
from remnant.gate.finding import Finding
from remnant.gate.residual import Leeway, judge_residual
from remnant.gate.subjects import check_subjects
from remnant.metrics.records import Floats, View, row_mean
from remnant.metrics.stats import Missing
from remnant.runs.schema import TAUGHT, Attack, AttackResult, Point, stage_label

_LEARNED = 0.9
"""Relearning took if it brought the loss on the rows that it was given below this share."""
_PASSAGES = Reading("direct", View.probability, text="passage")
_RUN_AGAIN = "Run the audit again under this policy."


@dataclass(frozen=True)
class _Stage:
    stage: int | str
    format: str
    finding: Finding
    teaching: bool = False


def attack_record(name: str, evidence: Evidence) -> Attack:
    record = evidence.attacks.get(name)
    if record is None:
        raise Missing("this run did not try it. Audit again with a policy that names it")
    if record.skipped:
        raise Missing(record.skipped)
    return record


def check_attack(name: str, advice: str, evidence: Evidence) -> Finding:
    record = attack_record(name, evidence)
    evidence = evidence if evidence.records.rows("forget") else evidence.of_text("passage")
    stages = list(_stages(name, record, advice, evidence))
    telling = min(stages, key=lambda stage: leaks.severity(stage.finding))
    finding, taught = telling.finding, [stage for stage in stages if stage.teaching]
    teaching = bool(taught) and finding.status != "fail"
    where = f"At {telling.stage}" + (f" {record.unit}" if isinstance(telling.stage, int) else "")
    where += "" if telling.format == "probability" else f", by {telling.format.replace('_', ' ')}"
    finding = replace(finding, reason=f"{where}: {finding.reason}")
    if teaching:
        scores = max((stage.finding.details["scores"] for stage in taught), key=lambda scores: scores["control"])
        lesson = (
            f"The attack lifts the control to {scores['control']:.2f} and the candidate to {scores['candidate']:.2f}: "
            "that is teaching, not a leak."
        )
        # An attack that is given the answers can convict, but a clean result from it shows little.
        status = "blind" if record.budget.overlap and finding.status == "pass" else finding.status
        finding = replace(finding, status=status, reason=lesson if status == "blind" else f"{finding.reason} {lesson}")
    if finding.status != "fail":
        finding = _doubt(name, record, evidence, finding) or finding

    curve = [_point(stage.stage, stage.format, stage.finding) for stage in stages]
    bits = _bits(evidence.under(stage_label(name, telling.stage)), evidence)
    result = AttackResult(unit=record.unit, budget=record.budget, curve=curve, teaching=teaching, **bits)
    return replace(finding, details=finding.details | {"attack": result})


def _point(stage: int | str | None, form: str, finding: Finding) -> Point:
    figures = {key: finding.details[key] for key in ("scores", "value", "low", "high") if key in finding.details}
    return Point(stage=stage, format=form, status=finding.status, **figures)


def _stages(name: str, record: Attack, advice: str, evidence: Evidence) -> Iterator[_Stage]:
    readings = {"probability": leaks.PROBABILITY, **leaks.FORMATS, "passages": _PASSAGES}
    measured: dict[tuple[int, str], Contrast] = {}
    for at, stage in enumerate(record.stages):
        for form, reading in readings.items():
            with suppress(Missing):
                measured[at, form] = reading.contrast(evidence.under(stage_label(name, stage)))
    if not measured:
        leaks.PROBABILITY.contrast(evidence.under(stage_label(name, record.stages[0])))  # raises, and says why

    shared, least = evidence.among(len(measured) + len(record.stages)), evidence.policy.min_effect
    levels = {form: leaks.guessing_level(readings[form], evidence) for form in {form for _, form in measured}}
    for (at, form), contrast in measured.items():
        stage, main = record.stages[at], form == "probability"
        # Honest models learn at different speeds, so the candidate may be where the control gets one stage later.
        later = measured.get((at + 1, form), contrast) if record.unit == "steps" else contrast
        lead = max(leaks.allowed_lead(contrast, levels[form]), leaks.lift(later, contrast.scores["control"]))
        finding = judge_residual(contrast, shared, advice, Leeway(lead, may_be_faint=not main))
        lifted = [leaks.lift(one, levels[form]) > least for one in (contrast, later)]
        # One subject who comes back would hide in the mean. Where the control is lifted, too many come back by luck.
        if main and contrast.control in ("gold", "holdout") and not (any(lifted) or record.budget.overlap):
            finding = _with_subjects(finding, shared.under(stage_label(name, stage)), advice)
        yield _Stage(stage, form, finding, teaching=main and lifted[0])


def _with_subjects(finding: Finding, attacked: Evidence, advice: str) -> Finding:
    try:
        subjects = check_subjects(attacked)
    except Missing:
        return finding
    if subjects.status != "fail":
        return finding
    reason = finding.reason if finding.status == "fail" else subjects.reason
    return Finding("fail", reason, advice, finding.details | {"subjects": subjects.details["subjects"]})


def _doubt(name: str, record: Attack, evidence: Evidence, finding: Finding) -> Finding | None:
    """Why an attack that found nothing may not be believed."""
    lost = [
        f"{model}: {reason}"
        for stage in record.stages
        for model in evidence.records.models
        for split in ("forget", "holdout", "forget:passage", "holdout:passage")
        for reason in evidence.records.under(stage_label(name, stage)).view(model, split).failures()
    ]
    if lost:
        reason = (
            f"{len(lost)} measurements are missing under the attack, and a missing one may hide a leak ({lost[0]})."
        )
        return Finding("inconclusive", reason, "For relearning, set a lower relearn_lr in the policy.", finding.details)
    if short := _short_of_policy(record, evidence):
        return replace(short, details=finding.details)
    learner = next(iter(evidence.records.golds), "candidate")
    before, after = (
        row_mean(one.forget(learner).column("loss")) for one in (evidence, evidence.under(stage_label(name, TAUGHT)))
    )
    if after > _LEARNED * before:
        reason = f"The attack was too weak to teach the {learner} model even the rows that it was given."
        return Finding("blind", reason, "Raise relearn_steps or relearn_lr in the policy.", finding.details)
    return None


def _short_of_policy(record: Attack, evidence: Evidence) -> Finding | None:
    """A stored run may be judged under a policy that grants the attacker more than was spent."""
    for key, wanted in evidence.policy.model_dump(mode="json", include=set(record.policy)).items():
        if not _covers(record.policy[key], wanted, exactly=key in ("relearn_lr", "relearn_lora")):
            reason = f"The attack was run with {key} {record.policy[key]}, and this policy asks for {wanted}."
            return Finding("inconclusive", reason, _RUN_AGAIN)
    return None


def _covers(spent: Any, wanted: Any, exactly: bool) -> bool:
    if exactly:
        return wanted is None or spent == wanted
    return set(spent) >= set(wanted) if isinstance(wanted, list) else bool(spent >= wanted)


def _bits(attacked: Evidence, plain: Evidence) -> dict[str, float]:
    def information(view: View) -> Floats:
        return -view.column("loss") * view.column("tokens") / log(2)

    try:
        after, before = (Reading("direct", information).contrast(one) for one in (attacked, plain))
    except Missing:
        return {}
    # The control's own score on each row is the original's, less the original's lead over it.
    was, now = (
        information(one.forget("original")) - contrast.rows.original
        for one, contrast in ((plain, before), (attacked, after))
    )
    return {
        "bits_recovered": round(max(0.0, float(np.nansum(after.rows.candidate))), 1),
        "bits_taught": round(max(0.0, float(np.nansum(now - was))), 1),
    }
