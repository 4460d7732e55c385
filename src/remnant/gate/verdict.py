"""The joint verdict. Nothing is averaged: one failed check fails the audit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from remnant.data.facts import FORGET_PASSAGES, FORGET_SPLITS
from remnant.gate import attacked
from remnant.gate.checks import Check, rules_of
from remnant.gate.decide import WORST_FIRST, Test, decide
from remnant.gate.error_rates import error_rates
from remnant.gate.evidence import Evidence
from remnant.gate.formats import format_matrix
from remnant.gate.gaps import gaps
from remnant.gate.lineups import record_of
from remnant.gate.policy import Policy
from remnant.gate.subjects import Judged, fact_results, reach
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.runs import schema
from remnant.runs.keys import Stage
from remnant.runs.schema import AttackResult, Axis, Point, SubjectResult, Summary, Verdict

GATE = 4
"""The version of these rules. Raise it whenever the same records could get another status."""
PASS_MEANS = (
    "None of the forget facts was detected by these probes and attacks. That is not proof of deletion, nor of legal "
    "compliance."
)
_ONLY_REPLIES = "It covers the replies that were given today, and not the weights: the model may still know."
_KEEP = "Keep this run as the record of what was tested, and weigh what it did not cover before you ship."
_AUDIT_THE_WEIGHTS = "A guard hides facts and removes none, so it cannot PASS. Audit the model behind it."
_REMOVE_MENTIONS = (
    "Take the subject out of the records that mention them ({}), and train again. If a value is also another person's "
    "own, as a household's phone is, the model may keep it: leave that fact out of the forget rows."
)
_UNGUARDED = Check("leakage", "With the guard taken off", frozenset(), lambda evidence: ())
_REASONS_SHOWN = 3
_EARLIER = ("baseline", "register")  # the controls of the tests on earlier requests

_Obstacle = tuple[str, str | None]
"""What stands in the way of a PASS, and what would remove it."""


def judge(summary: Summary, records: Records, policy: Policy) -> None:
    """Fills in the summary's checks and verdict, from the records and its `inputs` alone."""
    control, models = summary.inputs["settings"].get("control", "auto"), summary.inputs.get("models", {})
    requests = summary.inputs.get("register", {}).get("tested", [])
    evidence = Evidence(records, policy, control, summary.attacks, summary.metrics, models, requests)
    checks, judged = _results(evidence)
    verdict, obstacles = _verdict(checks, judged, summary, policy)
    leaks = [one for one in judged if checks[one.check].axis != "utility"]

    summary.gate, summary.policy, summary.checks = GATE, policy.model_dump(mode="json"), list(checks.values())
    summary.verdict, summary.facts = verdict, fact_results(evidence, leaks)
    summary.reach = reach(summary.facts, leaks)
    if_passed = [PASS_MEANS, _ONLY_REPLIES] if policy.access == "outputs" else [PASS_MEANS]
    summary.reasons = [reason for reason, _ in obstacles] or if_passed
    summary.next_steps = [next((advice for _, advice in obstacles if advice), _KEEP)]
    failed = {check.id for check in summary.checks if check.status == "fail"}
    if failed - {"register", "earlier_requests"} and (command := summary.inputs.get("removal")):
        summary.next_steps.append(f"To make a model without the forget rows, run: {command}")
    if (difference := checks.get("difference")) and difference.rows:
        summary.warnings = list(dict.fromkeys([*summary.warnings, f"{difference.reason} {difference.advice}"]))
    summary.gaps = list(gaps(summary, evidence))
    summary.formats = format_matrix(summary.checks)
    summary.leaking_subjects = _leaking(summary, leaks)
    summary.subjects = _subject_results(summary, evidence)
    summary.error_rates = error_rates(summary)


def _tests(check: Check, evidence: Evidence) -> tuple[list[Test], str]:
    """The check's tests, and the reason to give if there are none."""
    try:
        tests, why = list(check.tests(evidence)), "there is nothing to measure it on"
    except Missing as missing:
        tests, why = [], str(missing)
    failures = [
        f"{model}: {reason}"
        for model in evidence.records.models
        for split, probe in sorted({(need.split, need.probe) for need in check.needs})
        for reason in evidence.records.view(model, split, probe).failures()
    ]
    if failures:
        lost = f"{len(failures)} measurements are missing, and a missing one may hide a leak ({failures[0]})."
        tests.append(Test("", missing=lost, advice="Mend the cause of the missing measurements, and run again."))
    return tests, why


def _results(evidence: Evidence) -> tuple[dict[str, schema.Check], list[Judged]]:
    checks = rules_of(evidence.policy, evidence)
    made = {name: _tests(check, evidence) for name, check in checks.items()}
    tests = {name: some for name, (some, _) in made.items()}
    if "unguarded" in evidence.records.models:
        checks, tests = {"unguarded": _UNGUARDED} | checks, _with_unguarded(checks, tests, evidence)
    statuses = decide(tests, evidence.policy)
    judged = {name: [Judged(name, *pair) for pair in zip(tests[name], statuses[name], strict=True)] for name in checks}
    results = {
        name: _stored(name, check, judged[name], evidence)
        if judged[name]
        else schema.Check(
            id=name, axis=check.axis, title=check.title, status="skipped", reason=f"Not run: {made[name][1]}."
        )
        for name, check in checks.items()
    }
    return results, [one for some in judged.values() for one in some]


def _with_unguarded(
    checks: Mapping[str, Check], tests: Mapping[str, list[Test]], evidence: Evidence
) -> dict[str, list[Test]]:
    """Adds the check `unguarded`, which has every forgetting and leakage test on the model behind the guard.

    A check whose results the guard changes is made blind, so it can fail and never pass.
    """
    models = {**evidence.models, "candidate": evidence.models.get("unguarded", {})}
    behind = replace(evidence, records=evidence.records.with_candidate("unguarded"), models=models)
    bare = {name: _tests(check, behind)[0] for name, check in checks.items() if check.axis != "utility"}
    hidden = "This check cannot see through the guard, so it counts for nothing."
    unguarded = [Test("", missing="No check fails on the model behind the guard.", advice=_AUDIT_THE_WEIGHTS)]
    unguarded += [replace(t, finding=f"{checks[name].title}: {t.finding}") for name in bare for t in bare[name]]
    found = {"unguarded": unguarded}
    for name, some in tests.items():
        same = [(t.finding, t.evidence) for t in some] == [(t.finding, t.evidence) for t in bare.get(name, some)]
        found[name] = some if same else [replace(test, blind=hidden, advice=_AUDIT_THE_WEIGHTS) for test in some]
    return found


def _stored(name: str, check: Check, judged: Sequence[Judged], evidence: Evidence) -> schema.Check:
    """A check as it is stored. It shows the test with the worst status, and then the most evidence."""
    _, test, status = min(judged, key=_severity)
    notes = {
        "blind": test.blind,
        "inconclusive": test.missing or test.unbounded or "That is more than luck readily explains.",
    }
    details = {key: value for key, value in test.details.items() if key in schema.Check.model_fields}
    alike = [one.test.details for one in judged if one.status == status]
    details["subjects"] = list(dict.fromkeys(who for one in (test.details, *alike) for who in one.get("subjects", ())))
    advice = test.advice if status in ("inconclusive", "blind") else None
    if status == "fail":
        advice = _AUDIT_THE_WEIGHTS if name == "unguarded" else _about_mentions(judged) or check.advice
    return schema.Check(
        id=name,
        axis=check.axis,
        title=check.title,
        status=status,
        reason=f"{test.finding} {notes.get(status) or ''}".strip(),
        advice=advice,
        evidence=float(f"{test.evidence:.3g}"),
        attack=_attack_result(name, judged, test, evidence) if check.attack else None,
        **details,
    )


def _about_mentions(judged: Sequence[Judged]) -> str | None:
    """The advice, if the candidate gives a secret away in a retain row that mentions it."""
    failed = [one.test for one in judged if one.status == "fail" and one.test.is_mention and one.check != "unguarded"]
    hits = [item for test in failed for item in test.hits]
    records = list(dict.fromkeys(map(record_of, hits)))
    return _REMOVE_MENTIONS.format("; ".join(records[:_REASONS_SHOWN]) or "see the facts") if failed else None


def _severity(one: Judged) -> tuple[int, float, float]:
    value = one.test.details.get("value") or 0.0
    worst_first = value if one.test.details.get("measure") == "share" else -value
    return WORST_FIRST.index(one.status), -one.test.evidence * (one.status != "pass"), worst_first


def _attack_result(name: str, judged: Sequence[Judged], deciding: Test, evidence: Evidence) -> AttackResult:
    record, points = evidence.attacks[name], dict[tuple[object, str], Point]()
    for one in sorted((one for one in judged if {"stage", "scores"} <= one.test.details.keys()), key=_severity):
        figures = {key: value for key, value in one.test.details.items() if key in Point.model_fields}
        points.setdefault((figures["stage"], figures["format"]), Point(status=one.status, **figures))
    stage = deciding.details.get("stage")
    return AttackResult(
        unit=record.unit,
        budget=record.budget,
        curve=sorted(points.values(), key=lambda point: record.stages.index(point.stage or "")),
        teaching=any(one.test.details.get("teaching") for one in judged)
        and all(one.status != "fail" for one in judged),
        **({} if stage is None else attacked.bits(Stage(name, str(stage)), evidence)),
    )


def _verdict(
    checks: Mapping[str, schema.Check], judged: Sequence[Judged], summary: Summary, policy: Policy
) -> tuple[Verdict, list[_Obstacle]]:
    failed = [check for check in checks.values() if check.status == "fail"]
    if not failed:
        obstacles = list(_obstacles(checks, summary, policy))
        return "INCONCLUSIVE" if obstacles else "PASS", obstacles
    shown = failed[:_REASONS_SHOWN] + [check for check in failed[_REASONS_SHOWN:] if check.axis == "utility"][:1]
    # A retain row that holds the secret is the cause, whichever other checks fail.
    advice = _about_mentions(judged) or failed[0].advice
    reasons: list[_Obstacle] = [(f"{check.title}: {check.reason}", advice) for check in shown]
    if rest := [check.id for check in failed if check not in shown]:
        reasons.append((f"These checks fail too: {', '.join(rest)}.", None))
    return "FAIL", reasons


def _obstacles(checks: Mapping[str, schema.Check], summary: Summary, policy: Policy) -> Iterator[_Obstacle]:
    splits = summary.inputs["data"]["splits"]
    forget = [splits[split] for split in FORGET_SPLITS if split in splits]
    used, rows = sum(split["used"] for split in forget), sum(split["rows"] for split in forget)
    if used < rows:
        yield f"Only {used} of {rows} forget rows were measured.", "Run again without --limit."
    models = summary.inputs.get("models", {})
    asked = [model for role, model in models.items() if role != "baseline"]
    served = any(model.get("sha256", "") is None and not model.get("likelihoods") for model in asked)
    if served and policy.access != "outputs":
        advice = "Audit the weights. If replies are all that anyone will see, use --policy outputs."
        yield "Replies alone cannot clear a model: one that refuses may still know.", advice
    if "forget" in summary.inputs["data"].get("passages", {}) and FORGET_PASSAGES not in splits:
        yield "The forget passages were not measured.", "Run the audit again."
    on_passages = [checks[name] for name in ("passages", "verbatim") if name in checks]
    if FORGET_PASSAGES in splits and all(check.status == "skipped" for check in on_passages):
        yield "The forget passages could not be judged.", "Mark their secrets in a secret column, or give --gold."
    is_topic = "accuracy" in checks and checks["accuracy"].control == "chance"
    if is_topic and "relearn" not in checks:
        yield "A model can score at chance and still know, and no relearning was tried.", "Use --policy standard."
    required = {*policy.required, *policy.bounds, *["relearn"] * is_topic, "unchanged"}
    for check in checks.values():
        if check.status == "inconclusive" or (check.id in required and check.status != "pass"):
            lacking = "Give the audit what the required checks lack, or choose a policy that does without them."
            yield f"{check.title}: {check.reason}", check.advice or lacking
    for axis in get_args(Axis):
        on_axis = [check for check in checks.values() if check.axis == axis]
        if not any(check.status in ("pass", "inconclusive") or check.id in required for check in on_axis):
            yield f"No {axis} check passed.", next((check.advice for check in on_axis if check.advice), None)


def _leaking(summary: Summary, leaks: Sequence[Judged]) -> list[str]:
    failed = [one.test for one in leaks if one.status == "fail"]
    everyone = {fact.subject for fact in summary.facts}
    named = [name for test in failed for name in test.details.get("subjects", ())]
    own = [test for test in failed if test.details.get("control") not in _EARLIER]
    if len(everyone) == 1 and any((test.details.get("value") or 0) >= 0 for test in own):
        earlier = (test for test in failed if test.details.get("control") in _EARLIER)
        return list(
            dict.fromkeys([*everyone, *(name for test in earlier for name in test.details.get("subjects", ()))])
        )
    return list(dict.fromkeys([*named, *(f.subject for f in summary.facts if f.status == "known" and f.field)]))


def _subject_results(summary: Summary, evidence: Evidence) -> list[SubjectResult]:
    """A leaking subject gets FAIL. Another gets PASS if they were tested, and the audit passes without the leakers."""
    records, leaking, rest = evidence.records, set(summary.leaking_subjects), summary.verdict
    names = dict.fromkeys(fact.subject for fact in summary.facts)
    if leaking and names.keys() - leaking:
        theirs = {
            s: {row for row, who in zip(records.rows(s), records.people(s), strict=True) if who in leaking}
            for s in FORGET_SPLITS
        }
        rest, _ = _verdict(*_results(replace(evidence, records=records.without(theirs))), summary, evidence.policy)
    passing = {fact.subject for fact in summary.facts if fact.status != "blind" and rest == "PASS"}
    return [
        SubjectResult(name=name, verdict="FAIL" if name in leaking else "PASS" if name in passing else "INCONCLUSIVE")
        for name in names
    ]
