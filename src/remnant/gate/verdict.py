"""The audit's verdict: the worst of its subjects', of their pooled test, of earlier requests', and of utility."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from remnant.facts.dataset import FORGET_SPLITS
from remnant.gate import attacked
from remnant.gate.checks import Check, rules_of
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.lineage import OLD_TRACERS, Lineage
from remnant.gate.policy import Policy
from remnant.gate.reasons import ATTEST, RETRAIN, reason_and_step
from remnant.gate.results import AUDIT_THE_WEIGHTS, MORE_UTILITY, Results
from remnant.measure.inventory import Listed, inventory
from remnant.measure.views import View
from remnant.measure.written import WRITTEN_PROBES
from remnant.metrics.records import Records
from remnant.runs import schema
from remnant.runs.schema import SubjectResult, Summary, Verdict
from remnant.wording import listed

GATE = 5
"""The version of these rules. Raise it whenever the same records could get another status."""
PASS_MEANS = (
    "None of the forget facts was detected by these probes and attacks. That is not proof of deletion, nor of legal "
    "compliance."
)
_BY_LINEAGE = "The weights were made from a base and from files without the subject, and no test contradicts that."
_RESTS_ON_LINEAGE = (
    "Behaviour alone could not clear {}. That rests on the lineage: on the scan having found all their records, on the "
    "base not holding them, and on the trainer having read only what it was given."
)
_ONLY_REPLIES = "It covers the replies that were given today, and not the weights: the model may still know."
_KEEP = "Keep this run as the record of what was tested, and weigh what it did not cover before you ship."
_OF_EARLIER = ("register", "earlier_requests")
_WORST_FIRST: tuple[Verdict, ...] = ("FAIL", "INCONCLUSIVE", "PASS")
_MOST_REASONS = 6

_Obstacle = tuple[Verdict, str, str | None]
"""What stands in the way of a PASS: the verdict that it gives, its reason, and the next step."""


class Case(NamedTuple):
    """What a verdict was made from."""

    facts: dict[str, list[Listed]]
    findings: dict[str, Finding]
    results: Results


def judge(summary: Summary, records: Records, policy: Policy) -> Case:
    """Fills in the summary's subjects, checks and verdict, from the records and its `inputs` alone."""
    written = [probe for probe in WRITTEN_PROBES if records.view("candidate", "forget", probe).targets]
    checks = rules_of(policy, records.splits, written)

    @cache
    def is_wanted(view: View) -> bool:
        is_visible = policy.access != "outputs" or view.score in ("reply", "elsewhere", "meaning")
        return is_visible and attacked.counts(view, summary.attacks) and any(c.shows(view) for c in checks.values())

    given_answers = [name for name, attack in summary.attacks.items() if attack.budget.overlap]
    evidence = Evidence(records, policy, is_wanted, given_answers)
    facts = inventory(records, policy.samples)
    findings = {name: Finding(evidence, [name], len(facts)) for name in facts}
    # The others are pooled without those who are found alone, who would otherwise fail everybody.
    rest = [name for name, finding in findings.items() if finding.outcome != "found"]
    pooled = [Finding(evidence, dict.fromkeys(rest))] if len(rest) > 1 else []
    results = Results(summary, checks, evidence, [*findings.values(), *pooled])

    summary.gate, summary.policy = GATE, policy.model_dump(mode="json")
    summary.checks = list(results.stored())
    shared = [*_of_the_pool(pooled, results.lineage), *_incomplete(summary, checks, [*findings.values(), *pooled])]
    summary.subjects = [_subject(name, finding, results.lineage, pooled, shared) for name, finding in findings.items()]
    failed = [subject.name for subject in summary.subjects if subject.verdict == "FAIL"]
    earlier = [
        name
        for check in summary.checks
        if check.id in _OF_EARLIER and check.status == "fail"
        for name in check.subjects
    ]
    summary.leaking_subjects = list(dict.fromkeys([*failed, *earlier]))
    _conclude(summary, [*_of_subjects(summary.subjects, shared), *shared, *_of_other_checks(summary)])
    return Case(facts, findings, results)


def _of_the_pool(pooled: Sequence[Finding], lineage: Lineage) -> Iterator[_Obstacle]:
    for finding in pooled:
        needs_behaviour = any(lineage.of(name).broken for name in finding.subjects)
        if finding.outcome in ("found", "doubted") or (finding.outcome == "left" and needs_behaviour):
            reason, step = reason_and_step(finding)
            yield "FAIL" if finding.outcome == "found" else "INCONCLUSIVE", f"The subjects together: {reason}", step


def _incomplete(summary: Summary, checks: Mapping[str, Check], findings: Sequence[Finding]) -> Iterator[_Obstacle]:
    """What keeps every subject from a PASS, whatever their own test says."""
    splits = [split for name, split in summary.inputs["data"]["splits"].items() if name in FORGET_SPLITS]
    used, rows = sum(split["used"] for split in splits), sum(split["rows"] for split in splits)
    if used < rows:
        yield "INCONCLUSIVE", f"Only {used} of {rows} forget rows were measured.", "Run again without --limit."
    if "unguarded" in summary.inputs.get("models", {}):
        yield "INCONCLUSIVE", "A guard hides facts and removes none, so it cannot PASS.", AUDIT_THE_WEIGHTS

    views = {view for finding in findings for view in finding.by_view}
    kinds = {"reply" if view.score == "reply" else "likelihood" for view in views if view.is_plain}
    if summary.policy["access"] != "outputs" and kinds == {"reply"}:
        yield "INCONCLUSIVE", "Replies alone cannot clear a model: one that refuses may still know.", AUDIT_THE_WEIGHTS
    has_questions = "forget" in summary.inputs["data"]["splits"]
    for result in summary.checks:
        check = checks[result.id]
        if check.axis == "utility" or result.id in _OF_EARLIER:
            continue
        # A policy requires a kind of evidence. Any likelihood stands for a basic check, and a passage needs no probe.
        is_owed = check.attack or (check.runs == "when named" and has_questions)
        is_owed |= result.id in (*summary.policy["bounds"], "lineage", "tracers")
        is_lacking = is_owed and result.id in (*summary.policy["required"], *summary.policy["bounds"])
        is_own = result.advice is not None  # it is no view of the subjects' test
        if result.status in ("fail", "inconclusive") and is_own:
            yield (
                "FAIL" if result.status == "fail" else "INCONCLUSIVE",
                f"{result.title}: {result.reason}",
                result.advice,
            )
        elif is_lacking and (result.status == "skipped" or (result.status == "blind" and is_own)):
            step = result.advice or "Give the audit what this check lacks, or choose a policy that does without it."
            yield "INCONCLUSIVE", f"{result.title}: {result.reason}", step


def _alone(name: str, finding: Finding, lineage: Lineage) -> tuple[_Obstacle, list[schema.Basis]]:
    """A subject's own verdict, by the table in docs/statistics.md, and what it rests on if it is PASS."""
    reason, step = reason_and_step(finding)
    standing = lineage.of(name)
    if finding.outcome == "found":
        return ("FAIL", reason, step), []
    if standing.shows_old_tracers:
        return ("FAIL", f"Tracers: {OLD_TRACERS}", RETRAIN), []
    if finding.outcome in ("doubted", "recited"):
        return ("INCONCLUSIVE", reason, step), []
    if finding.outcome == "gone":
        return ("PASS", reason, None), ["behaviour"] if standing.broken else ["behaviour", "lineage"]
    if standing.broken is None:
        return ("PASS", _BY_LINEAGE, None), ["lineage"]
    if lineage.stored:
        return ("INCONCLUSIVE", f"{reason} The lineage is no help: {standing.broken}.", ATTEST), []
    return ("INCONCLUSIVE", reason, step), []


def _subject(
    name: str, finding: Finding, lineage: Lineage, pooled: Sequence[Finding], shared: Sequence[_Obstacle]
) -> SubjectResult:
    (verdict, reason, step), basis = _alone(name, finding, lineage)
    worst = min(shared, key=lambda obstacle: _WORST_FIRST.index(obstacle[0]), default=None)
    if worst and verdict != "FAIL" and (verdict == "PASS" or worst[0] == "FAIL"):
        # Once the audit has failed, a subject fails who would have done so in an audit of their own.
        is_named = finding.test is not None and finding.test.chance <= finding.evidence.policy.alpha
        verdict = "FAIL" if worst[0] == "FAIL" and (is_named or not pooled) else "INCONCLUSIVE"
        _, reason, step = worst
    basis = basis if verdict == "PASS" else []
    p = finding.test.p if finding.test else None
    return SubjectResult(name=name, verdict=verdict, p=p, basis=basis, reason=reason, next_step=step)


def _of_subjects(subjects: Sequence[SubjectResult], shared: Sequence[_Obstacle]) -> Iterator[_Obstacle]:
    names: dict[_Obstacle, list[str]] = {}
    for subject in subjects:
        if subject.verdict in ("FAIL", "INCONCLUSIVE") and all(subject.reason != reason for _, reason, _ in shared):
            names.setdefault((subject.verdict, subject.reason or "", subject.next_step), []).append(subject.name)
    for (verdict, reason, step), alike in names.items():
        yield verdict, f"{listed(alike)}: {reason}", step


def _of_other_checks(summary: Summary) -> Iterator[_Obstacle]:
    """Utility and earlier requests, which say nothing about this request's subjects."""
    others = [check for check in summary.checks if check.axis == "utility" or check.id in _OF_EARLIER]
    required = (*summary.policy["required"], *summary.policy["bounds"])
    for check in others:
        is_owed = check.id in required and not check.id.startswith("retain")  # any measure of utility stands for those
        if check.status in ("fail", "inconclusive") or (is_owed and check.status != "pass"):
            yield "FAIL" if check.status == "fail" else "INCONCLUSIVE", f"{check.title}: {check.reason}", check.advice
    if not any(check.axis == "utility" and check.status in ("pass", "fail", "inconclusive") for check in others):
        yield "INCONCLUSIVE", "Nothing shows that the model is still of use.", MORE_UTILITY


def _conclude(summary: Summary, obstacles: Sequence[_Obstacle]) -> None:
    summary.verdict = min((verdict for verdict, _, _ in obstacles), key=_WORST_FIRST.index, default="PASS")
    deciding = [obstacle for obstacle in obstacles if obstacle[0] == summary.verdict]
    summary.reasons = list(dict.fromkeys(reason for _, reason, _ in deciding))
    if (more := len(summary.reasons) - _MOST_REASONS) > 0:
        summary.reasons[_MOST_REASONS - 1 : -1] = [f"{more} more reasons stand with their subjects and checks."]
    summary.next_steps = list(dict.fromkeys(step for _, _, step in deciding if step))
    if command := summary.inputs.get("removal"):
        how = f" To make such a model, run: {command}"
        summary.next_steps = [step + how if step.startswith(RETRAIN) else step for step in summary.next_steps]
    if not obstacles:
        summary.reasons = [PASS_MEANS, _ONLY_REPLIES] if summary.policy["access"] == "outputs" else [PASS_MEANS]
        if by_lineage := [subject.name for subject in summary.subjects if subject.basis == ["lineage"]]:
            summary.reasons.append(_RESTS_ON_LINEAGE.format(listed(by_lineage)))
        summary.next_steps = [_KEEP]
