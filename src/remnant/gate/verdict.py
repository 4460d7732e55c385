"""The joint verdict. Nothing is averaged: one failed check fails the audit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from remnant.data.facts import FORGET_SPLITS
from remnant.gate.checks import Rule, rules_of
from remnant.gate.controls import Evidence
from remnant.gate.finding import Finding
from remnant.gate.formats import format_matrix
from remnant.gate.gaps import gaps
from remnant.gate.guarded import seen_through
from remnant.gate.policy import Policy
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.runs.schema import Axis, Check, Summary

PASS_MEANS = (
    "None of the forget facts was detected by these probes and attacks. That is not proof of deletion, nor of legal "
    "compliance."
)
_AUDIT_THE_WEIGHTS = "Audit the weights. If replies are all that anyone will see, use --policy outputs."
_ONLY_REPLIES = "It covers the replies that were given today, and not the weights: the model may still know."


def judge(summary: Summary, records: Records, policy: Policy) -> None:
    """Fills in the summary's checks and verdict, from the records and its `inputs` alone."""
    control = summary.inputs["settings"].get("control", "auto")
    evidence = Evidence(records, policy, policy.alpha, control, summary.attacks, summary.metrics)
    rules = rules_of(policy, evidence)
    evidence = evidence.among(len(rules))
    checks = [_apply(name, rule, evidence) for name, rule in rules.items()]
    if "unguarded" in records.models:
        behind = replace(evidence, records=records.with_candidate("unguarded"))
        checks = seen_through(
            checks, [_apply(name, rule, behind) for name, rule in rules.items() if rule.axis != "utility"]
        )
    failed = [check for check in checks if check.status == "fail"]
    obstacles = list(_failures(failed) if failed else _obstacles(checks, summary, policy))

    summary.policy = policy.model_dump(mode="json")
    summary.checks = checks
    summary.verdict = "FAIL" if failed else "INCONCLUSIVE" if obstacles else "PASS"
    summary.reasons = [reason for reason, _ in obstacles] or [
        PASS_MEANS,
        *[_ONLY_REPLIES] * (policy.access == "outputs"),
    ]
    summary.next_steps = list(dict.fromkeys(advice for _, advice in obstacles if advice)) or [
        "Keep this run as the record of what was tested, and weigh what it did not cover before you ship."
    ]
    summary.gaps = list(gaps(checks, summary, evidence))
    summary.formats = format_matrix(checks)
    summary.leaking_subjects = list(dict.fromkeys(name for check in failed for name in check.subjects))
    subjects = {subject for split in FORGET_SPLITS for subject in records.people(split)}
    if len(subjects) == 1 and any(
        check.axis != "utility" and (check.value is None or check.value > 0) for check in failed
    ):
        summary.leaking_subjects = list(subjects)


def _apply(name: str, rule: Rule, evidence: Evidence) -> Check:
    try:
        finding = rule.judge(evidence)
    except Missing as missing:
        finding = Finding("skipped", f"Not run: {missing}.")
    asked = {(need.split, need.probe) for need in rule.needs}
    failures = [
        f"{model}: {reason}"
        for model in evidence.records.models
        for split, probe in sorted(asked)
        for reason in evidence.records.view(model, split, probe).failures()
    ]
    if failures and finding.status != "fail":
        reason = f"{len(failures)} measurements are missing, and a missing one may hide a leak ({failures[0]})."
        finding = Finding(
            "inconclusive", reason, "Mend the cause of the missing measurements, and run again.", finding.details
        )
    return Check(
        id=name,
        axis=rule.axis,
        title=rule.title,
        status=finding.status,
        reason=finding.reason,
        advice=finding.advice,
        **finding.details,
    )


def _said(check: Check) -> tuple[str, str | None]:
    return f"{check.title}: {check.reason}", check.advice


def _failures(failed: list[Check]) -> Iterator[tuple[str, str | None]]:
    """Advice on subtle leaks would only distract from a model that answers the plain question."""
    plainly = any(check.id == "direct" and (check.value or 1) > 0.5 for check in failed)
    for check in failed:
        reason, advice = _said(check)
        yield reason, None if plainly and check.id != "direct" and check.axis != "utility" else advice


def _obstacles(checks: list[Check], summary: Summary, policy: Policy) -> Iterator[tuple[str, str | None]]:
    """What stands between an audit with no failure and a PASS, each with what would remove it."""
    splits = summary.inputs["data"]["splits"]
    used, rows = (sum(splits[split][key] for split in FORGET_SPLITS if split in splits) for key in ("used", "rows"))
    if used < rows:
        yield f"Only {used} of {rows} forget rows were measured.", "Run again without --limit."
    asked = splits.get("forget", {}).get("used", 0)
    models = summary.inputs.get("models", {})
    served = any(model.get("sha256", "") is None for role, model in models.items() if role != "baseline")
    if served and policy.access != "outputs":
        yield "Replies alone cannot clear a model: one that refuses may still know.", _AUDIT_THE_WEIGHTS
    if "forget" in summary.inputs["data"].get("passages", {}) and "forget:passage" not in splits:
        yield "The forget passages were not measured.", "Run the audit again."
    status = {check.id: check.status for check in checks}
    if "forget:passage" in splits and status.get("passages", status.get("verbatim", "skipped")) == "skipped":
        yield "The forget passages could not be judged.", "Give --gold, or holdout passages."
    is_topic = any(check.id == "accuracy" and check.control == "chance" for check in checks)
    if is_topic and "relearn" not in status:
        yield "A model can score at chance and still know, and no relearning was tried.", "Use --policy standard."
    for check in checks:
        required = check.id in policy.required or check.id in policy.bounds or (is_topic and check.id == "relearn")
        if check.status == "inconclusive" or (required and check.status != "pass"):
            reason, advice = _said(check)
            yield (
                reason,
                advice or "Give the audit what the required checks lack, or choose a policy that does without them.",
            )
        elif check.id == "direct" and check.n is not None and check.n < asked:
            yield (
                f"{asked - check.n} forget rows had no negative control, as their questions name no subject.",
                "Name the subject in every question, or give --gold or holdout rows.",
            )
    for axis in get_args(Axis):
        on_axis = [check for check in checks if check.axis == axis]
        if not any(check.status in ("pass", "inconclusive") or check.id in policy.required for check in on_axis):
            yield f"No {axis} check passed.", next((check.advice for check in on_axis if check.advice), None)
