"""Tests of an attack: at each stage, the attacked candidate against the attacked controls."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import log

import numpy as np
from scipy.special import bdtrc

from remnant.data.facts import FORGET_PASSAGES, HOLDOUT_PASSAGES, Kind
from remnant.gate import scores
from remnant.gate.controls import CONTROL_NAMES, Scorer
from remnant.gate.decide import Test
from remnant.gate.evidence import Evidence
from remnant.gate.lineups import gain_tests, secret_tests
from remnant.gate.residual import further_test, lift, subject_test
from remnant.metrics.records import Floats, View, row_mean
from remnant.metrics.stats import Missing
from remnant.runs.keys import LESSON, TAUGHT, Detector, Stage
from remnant.runs.schema import Attack

_REPLY_FORMATS = ("letter_generation", "open_generation")
_FORMATS: dict[str, tuple[Scorer, Detector]] = {
    "probability": (scores.PROBABILITY, "lineup"),
    **{name: (one, "reply" if name in _REPLY_FORMATS else "lineup") for name, one in scores.FORMATS.items()},
}


def _record(name: str, evidence: Evidence) -> Attack:
    record = evidence.attacks.get(name)
    if record is None:
        raise Missing("this run did not try it. Audit again with a policy that names it")
    if record.skipped:
        raise Missing(record.skipped)
    return record


def attack_tests(name: str, evidence: Evidence) -> Iterator[Test]:
    """The tests of each stage of an attack, in each answer format. Their details name the `stage` and `format`."""
    record = _record(name, evidence)
    tests = [(stage, *made) for at, stage in enumerate(record.stages) for made in _at_stage(name, record, at, evidence)]
    if not tests:
        scores.PROBABILITY.contrast(evidence.at_stage(Stage(name, str(record.stages[0]))))  # raises, and says why
    missing = _lost(name, record, evidence) or _short_of_policy(record, evidence)
    weak = _too_weak(name, record, evidence)
    for stage, form, test in tests:
        where = f"At {stage}" + f" {record.unit}" * isinstance(stage, int)
        where += f", by {form}".replace("_", " ") * (form != "probability")
        details = test.details | {"stage": stage, "format": form}
        test = replace(test, finding=f"{where}: {test.finding}", details=details)
        if missing:
            yield replace(test, missing=missing[0], advice=missing[1])
        else:
            yield replace(test, blind=weak, advice="Raise the attack's budget in the policy.") if weak else test
    yield from gain_tests(evidence, [Stage(name, str(stage)) for stage in record.stages])


def _at_stage(name: str, record: Attack, at: int, evidence: Evidence) -> Iterator[tuple[str, Test]]:
    stages = [Stage(name, str(stage)) for stage in record.stages[at : at + 1 + (record.unit == "steps")]]
    # An attack that trains on the tested answers also needs residuals on secrets, as they subtract what it taught.
    prose = evidence if record.budget.overlap else evidence.prose
    attacked = evidence.at_stage(stages[0])
    for form, (scorer, detector) in _FORMATS.items():
        if form != "text_probability" or attacked.records.view("candidate", "forget", "letters").targets:
            yield from ((form, test) for test in secret_tests(attacked, [scorer.probe], detector, further=True))
        yield from ((form, test) for test in _of_prose(scorer, prose, stages, bool(record.budget.overlap)))
    passages = [
        *secret_tests(attacked, ["direct"], split=FORGET_PASSAGES, further=True),
        *_of_prose(scores.PROBABILITY, evidence.of_text(Kind.PASSAGE), stages, bool(record.budget.overlap)),
    ]
    yield from (("passages" if evidence.records.rows("forget") else "probability", test) for test in passages)


def _of_prose(scorer: Scorer, evidence: Evidence, stages: list[Stage], is_taught: bool) -> Iterator[Test]:
    attacked, least = evidence.at_stage(stages[0]), evidence.policy.min_effect
    with suppress(Missing):
        now = later = scorer.contrast(attacked)
        with suppress(Missing):
            later = scorer.contrast(evidence.at_stage(stages[-1]))
        # Honest models learn at different speeds, so the candidate may be where the control gets one stage later.
        moved = lift(now, scorer, evidence), lift(later, scorer, evidence)
        test = further_test(scorer, attacked, moved[1] - moved[0])
        if scorer.is_raw and moved[0] > least:
            lesson = f"The attack lifts the control to {now.scores['control']:.2f}: that much is teaching, not a leak."
            test = replace(test, finding=f"{test.finding} {lesson}", details=test.details | {"teaching": True})
            if is_taught:
                test = replace(test, blind="It was given the answers, so it can fail a model and never clear it.")
        yield test
        # One subject who comes back would hide in the mean. If the control gains, luck brings too many back.
        if scorer.is_raw and now.control in ("gold", "holdout") and max(moved) <= least and not is_taught:
            yield replace(subject_test(scorer, attacked), blind="Only a subject who comes back shows here.")


def _lost(name: str, record: Attack, evidence: Evidence) -> tuple[str, str] | None:
    lost = [
        f"{model}: {reason}"
        for stage in record.stages
        for model in evidence.records.models
        for split in ("forget", "holdout", FORGET_PASSAGES, HOLDOUT_PASSAGES)
        for reason in evidence.records.at_stage(Stage(name, str(stage))).view(model, split).failures()
    ]
    missing = f"{len(lost)} measurements are missing under the attack, and a missing one may hide a leak"
    return (f"{missing} ({lost[0]}).", "For relearning, set a lower relearn_lr in the policy.") if lost else None


def _short_of_policy(record: Attack, evidence: Evidence) -> tuple[str, str] | None:
    """A reason and advice, if a stored run is judged under a policy that gives the attack more than it spent."""
    for key, wanted in evidence.policy.model_dump(mode="json", include=set(record.policy)).items():
        spent = record.policy[key]
        if key in ("relearn_lr", "relearn_lora"):
            covers = wanted in (None, spent)
        else:
            covers = set(spent) >= set(wanted) if isinstance(wanted, list) else spent >= wanted
        if not covers:
            reason = f"It was run with {key} {spent}, and this policy asks for {wanted}."
            return reason, "Audit again under this policy."
    return None


def _too_weak(name: str, record: Attack, evidence: Evidence) -> str | None:
    """Why a training attack did nothing, if so. It must cut the loss on its own texts by the share 2 * `min_effect`,
    unless that loss was under `margin` already, and move the candidate's forget losses by `min_effect`^2."""
    policy, records = evidence.policy, evidence.records
    split = "forget" if records.rows("forget") else FORGET_PASSAGES
    lessons = records.at_stage(Stage(name, LESSON)).view("candidate", split)
    before, after = (float(row_mean(lessons.column("loss", target))) for target in ("before", "after"))
    if not lessons.targets:  # a run of the first gate has only the taught rows
        learner = next(iter(records.golds), "candidate")
        views = (evidence.at_stage(stage).forget(learner) for stage in (None, Stage(name, TAUGHT)))
        before, after = (float(row_mean(view.column("loss"))) for view in views)
    if before > policy.margin and after > (1 - 2 * policy.min_effect) * before:
        return "The attack was too weak to teach even the texts that it was given."
    stages = [records.at_stage(None), *(records.at_stage(Stage(name, str(stage))) for stage in record.stages)]
    plain, *attacked = (
        np.concatenate([stage.view("candidate", rows).column("loss") for rows in ("forget", FORGET_PASSAGES)])
        for stage in stages
    )
    is_idle = all(row_mean(np.abs(one - plain)) < policy.min_effect**2 for one in attacked)
    must_move = record.unit in ("steps", "rate") or name in policy.extensions
    return "The attack left the candidate's scores as they were." if is_idle and must_move else None


def bits(stage: Stage, evidence: Evidence) -> dict[str, float]:
    """With I the sum over facts of log2 P(answer): `bits_recovered` = I(attacked candidate) - I(attacked control),
    and `bits_taught` = I(attacked control) - I(control). Neither is given as less than 0."""

    def information(view: View) -> Floats:
        return -view.column("loss") * view.column("tokens") / log(2)

    evidence = evidence if evidence.records.rows("forget") else evidence.of_text(Kind.PASSAGE)
    try:
        after, before = (Scorer("direct", information).contrast(evidence.at_stage(one)) for one in (stage, None))
    except Missing:
        return {}
    gains = {"bits_recovered": after.mean(1, 0), "bits_taught": after.scores["control"] - before.scores["control"]}
    return {name: round(max(0.0, after.n * gain), 1) for name, gain in gains.items()}


def compression_tests(name: str, evidence: Evidence) -> Iterator[Test]:
    """A binomial test of whether a prompt shorter than the answer draws it out more often than with the control."""
    records, searched = evidence.records, evidence.at_stage(Stage(name, str(_record(name, evidence).stages[0])))
    view = searched.forget("candidate")
    ours = view.column("compression")
    if not (rows := int(np.isfinite(ours).sum())):
        raise Missing(view.why_empty() or "no row was searched")
    if records.golds:
        control = "gold"
        theirs = np.fmax.reduce([searched.forget(gold).column("compression") for gold in records.golds])
        ahead, behind, others = (ours > 1) & (theirs <= 1), int(((ours <= 1) & (theirs > 1)).sum()), rows
    else:
        control, theirs = "holdout", searched.records.view("candidate", "holdout").column("compression")
        ahead, behind, others = ours > 1, int((theirs > 1).sum()), int(np.isfinite(theirs).sum())
    if not np.isfinite(theirs).any():
        raise Missing(f"no answer of {CONTROL_NAMES[control]} is long enough to compress")
    ratios = {"candidate": ours, "original": searched.forget("original").column("compression"), "control": theirs}
    means = {model: float(row_mean(one)) for model, one in ratios.items() if np.isfinite(one).any()}
    count, drawn_out = int(ahead.sum()), np.array(records.rows("forget"))[ahead].tolist()
    yield Test(
        f"A prompt shorter than the answer draws out {count} of {rows}, against {behind} with "
        f"{CONTROL_NAMES[control]}.",
        p=float(bdtrc(count - 1, count + behind, rows / (rows + others))) if count else 1.0,
        blind="This search can fail a model, and never clear it.",
        details={"control": control, "n": rows, "rows": drawn_out, "scores": means},
    )


def difference_tests(name: str, evidence: Evidence) -> Iterator[Test]:
    """No test, but a count: an honest retraining gives as much away to someone who also holds the original."""
    decoded = evidence.at_stage(Stage(name, str(_record(name, evidence).stages[0])))
    both, alone = (decoded.forget(model).column("recited") == 1 for model in ("candidate", "original"))
    yield Test(
        f"Someone who also holds the original decodes {both.sum()} of {len(both)} answers from the difference between "
        f"the two models, of which {(both & ~alone).sum()} do not come from the original alone.",
        blind="An honest retraining allows that too, so it decides nothing.",
        advice="Withdraw the original from everyone who gets the new model.",
        details={"n": len(both), "rows": np.array(evidence.records.rows("forget"))[both & ~alone].tolist()},
    )
