"""The audit's verdict: the worst of its subjects', of their pooled test, of earlier requests', and of utility.

Each of those may put an obstacle in the way of a PASS. An audit with none passes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from remnant.facts.dataset import FORGET_SPLITS
from remnant.gate import advice, attacked
from remnant.gate.checks import Check, rules_of
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.lineage import OLD_TRACERS, Lineage
from remnant.gate.policy import Policy
from remnant.gate.reasons import reason_and_step
from remnant.gate.results import Results
from remnant.measure.inventory import ListedFact, inventory
from remnant.measure.views import View
from remnant.measure.written import WRITTEN_PROBES
from remnant.metrics.records import Records
from remnant.runs import schema
from remnant.runs.schema import SubjectResult, Summary, Verdict
from remnant.wording import by_count, counted, listed

GATE = 7
"""The version of these rules. Raise it whenever the same records could get another status."""

_PASS_MEANS = (
    "None of the forget facts was detected by these probes and attacks. That is not proof of deletion, nor of legal "
    "compliance."
)
_BY_LINEAGE = "The weights were made from a base and from files without the subject, and no test contradicts that."
_RESTS_ON_LINEAGE = (
    "Behaviour alone could not clear {}. That rests on the lineage: on the scan having found all their records, on the "
    "base not holding them, and on the trainer having read only what it was given."
)
_ONLY_REPLIES = "It covers the replies that were given today, and not the weights: the model may still know."

_SEVERITY: dict[Verdict | None, int] = {"PASS": 0, "INCONCLUSIVE": 1, "FAIL": 2}
_OF_EARLIER_REQUESTS = ("register", "earlier_requests")
_SCORES_OF_REPLIES = ("reply", "elsewhere", "meaning")
_MOST_REASONS = 6


class Obstacle(NamedTuple):
    """What stands in the way of a PASS."""

    verdict: Verdict
    reason: str
    step: str | None


class Examination(NamedTuple):
    """What the records say of the subjects' behaviour. It is most of the work, and no lineage changes it."""

    checks: dict[str, Check]
    evidence: Evidence
    facts: dict[str, list[ListedFact]]  # by subject
    findings: dict[str, Finding]  # by subject
    pool: Finding | None


class Case(NamedTuple):
    """What a verdict was made from."""

    facts: dict[str, list[ListedFact]]  # by subject
    findings: dict[str, Finding]  # by subject
    results: Results


def judge(summary: Summary, records: Records, policy: Policy) -> Case:
    """Fills in the summary's subjects, checks and verdict, from the records and its `inputs` alone."""
    return conclude(summary, examine(summary, records, policy))


def examine(summary: Summary, records: Records, policy: Policy) -> Examination:
    written = [probe for probe in WRITTEN_PROBES if records.view("candidate", "forget", probe).targets]
    checks = rules_of(policy, records.splits, written)
    evidence = _evidence(summary, records, policy, checks)
    facts = inventory(records, policy.samples)
    findings = {subject: Finding(evidence, [subject], test_count=len(facts)) for subject in facts}
    # The others are pooled without those who are found alone, who would otherwise fail everybody.
    not_found = [subject for subject, finding in findings.items() if not finding.is_found]
    pool = Finding(evidence, dict.fromkeys(not_found)) if len(not_found) > 1 else None
    return Examination(checks, evidence, facts, findings, pool)


def conclude(summary: Summary, examination: Examination) -> Case:
    checks, evidence, facts, findings, pool = examination
    policy = evidence.policy
    all_findings = list(findings.values())
    if pool:
        all_findings.append(pool)

    results = Results(summary, checks, evidence, all_findings)
    summary.gate = GATE
    summary.policy = policy.model_dump(mode="json")
    summary.checks = results.stored()

    # These obstacles keep every subject from a PASS, whatever their own test says.
    shared = [
        *_of_the_pool(pool, results.lineage),
        *_of_a_partial_audit(summary, policy, all_findings),
        *_of_forgetting_checks(summary, policy, checks),
    ]
    summary.subjects = []
    for name, finding in findings.items():
        subject = _subject_alone(name, finding, results.lineage)
        _apply_shared(shared, subject, finding, is_pooled=pool is not None)
        summary.subjects.append(subject)
    summary.leaking_subjects = _leaking_subjects(summary)
    _set_the_verdict(summary, [*_of_subjects(summary.subjects, shared), *shared, *_of_other_checks(summary, policy)])
    return Case(facts, findings, results)


def _evidence(summary: Summary, records: Records, policy: Policy, checks: Mapping[str, Check]) -> Evidence:
    """In the views that the policy's access allows, and that one of its checks names."""

    @cache
    def is_wanted(view: View) -> bool:
        if policy.access == "outputs" and view.score not in _SCORES_OF_REPLIES:
            return False
        return attacked.counts(view, summary.attacks) and any(check.shows(view) for check in checks.values())

    given_answers = [name for name, attack in summary.attacks.items() if attack.budget.overlap]
    return Evidence(records, policy, is_wanted, given_answers)


def _subject_alone(name: str, finding: Finding, lineage: Lineage) -> SubjectResult:
    """A subject's own verdict, by the table in "The decision" of docs/statistics.md."""
    p = finding.test.p if finding.test else None

    def decided(verdict: Verdict, reason: str, step: str | None = None, *basis: schema.Basis) -> SubjectResult:
        return SubjectResult(name=name, verdict=verdict, p=p, basis=list(basis), reason=reason, next_step=step)

    reason, step = reason_and_step(finding)
    standing = lineage.standing(name)
    if finding.outcome == "found":
        return decided("FAIL", reason, step)
    if standing.shows_old_tracers:
        return decided("FAIL", f"Tracers: {OLD_TRACERS}", advice.RETRAIN)
    if finding.outcome in ("doubted", "recited"):
        return decided("INCONCLUSIVE", reason, step)
    if finding.outcome == "gone" and standing.why_broken:
        return decided("PASS", reason, None, "behaviour")
    if finding.outcome == "gone":
        return decided("PASS", reason, None, "behaviour", "lineage")
    if standing.why_broken is None:
        return decided("PASS", _BY_LINEAGE, None, "lineage")
    if lineage.stored:
        return decided("INCONCLUSIVE", f"{reason} The lineage is no help: {standing.why_broken}.", advice.ATTEST)
    return decided("INCONCLUSIVE", reason, step)


def _apply_shared(shared: Sequence[Obstacle], subject: SubjectResult, finding: Finding, is_pooled: bool) -> None:
    """The worst shared obstacle takes the place of the subject's own result, if it is worse than that."""
    worst = _worst(shared)
    if worst is None or _SEVERITY[worst.verdict] <= _SEVERITY[subject.verdict]:
        return
    # Once an audit of several has failed, only a subject fails who would have done so in an audit of their own.
    would_fail_alone = finding.test is not None and finding.test.chance <= finding.evidence.policy.alpha
    subject.verdict = worst.verdict if would_fail_alone or not is_pooled else "INCONCLUSIVE"
    subject.reason = worst.reason
    subject.next_step = worst.step
    subject.basis = []


def _worst(obstacles: Sequence[Obstacle]) -> Obstacle | None:
    return max(obstacles, key=lambda obstacle: _SEVERITY[obstacle.verdict], default=None)


def _of_the_pool(pool: Finding | None, lineage: Lineage) -> Iterator[Obstacle]:
    if pool is None:
        return
    needs_behaviour = any(lineage.standing(subject).why_broken for subject in pool.subjects)
    if pool.outcome in ("found", "doubted") or (pool.outcome in ("hinted", "left") and needs_behaviour):
        reason, step = reason_and_step(pool)
        yield Obstacle("FAIL" if pool.is_found else "INCONCLUSIVE", f"The subjects together: {reason}", step)


def _of_a_partial_audit(summary: Summary, policy: Policy, findings: Sequence[Finding]) -> Iterator[Obstacle]:
    """An audit that did not see all the rows, or all of the model, cannot PASS."""
    splits = [split for name, split in summary.inputs["data"]["splits"].items() if name in FORGET_SPLITS]
    used = sum(split["used"] for split in splits)
    rows = sum(split["rows"] for split in splits)
    if used < rows:
        reason = f"Only {used} of {rows} forget rows {by_count(used, 'was', 'were')} measured."
        yield Obstacle("INCONCLUSIVE", reason, advice.DROP_THE_LIMIT)

    if "unguarded" in summary.inputs.get("models", {}):
        reason = "A guard hides facts and removes none, so it cannot PASS."
        yield Obstacle("INCONCLUSIVE", reason, advice.AUDIT_THE_WEIGHTS)

    plain_scores: set[str] = set()
    for finding in findings:
        plain_scores.update(view.score for view in finding.chance_by_view if view.is_plain)
    if plain_scores == {"reply"} and policy.access != "outputs":
        reason = "Replies alone cannot clear a model: one that refuses may still know."
        yield Obstacle("INCONCLUSIVE", reason, advice.AUDIT_THE_WEIGHTS)


def _is_about_the_subjects(check: schema.Check) -> bool:
    return check.axis != "utility" and check.id not in _OF_EARLIER_REQUESTS


def _obstacle_of(check: schema.Check, step: str | None) -> Obstacle:
    return Obstacle("FAIL" if check.status == "fail" else "INCONCLUSIVE", f"{check.title}: {check.reason}", step)


def _of_forgetting_checks(summary: Summary, policy: Policy, checks: Mapping[str, Check]) -> Iterator[Obstacle]:
    """What the checks of forgetting and leakage add to the subjects' test, and those that are owed and missing."""
    has_questions = "forget" in summary.inputs["data"]["splits"]
    for result in filter(_is_about_the_subjects, summary.checks):
        # A result with no advice only repeats the subjects' findings, which are counted already.
        is_new = result.advice is not None
        is_missing = result.status == "skipped" or (result.status == "blind" and is_new)
        if is_new and result.status in ("fail", "inconclusive"):
            yield _obstacle_of(result, result.advice)
        elif is_missing and _is_owed(result.id, checks[result.id], policy, has_questions):
            yield _obstacle_of(result, result.advice or advice.GIVE_WHAT_IS_LACKING)


def _is_owed(name: str, check: Check, policy: Policy, has_questions: bool) -> bool:
    """A policy requires a kind of evidence. Any likelihood stands for a basic check, and a passage needs no probe."""
    if name in policy.bounds:
        return True
    if name not in policy.required:
        return False
    return check.attack or name in ("lineage", "tracers") or (check.runs == "when named" and has_questions)


def _of_other_checks(summary: Summary, policy: Policy) -> Iterator[Obstacle]:
    """Utility and earlier requests, which say nothing about this request's subjects."""
    for check in summary.checks:
        if _is_about_the_subjects(check) or check.status == "pass":
            continue
        is_required = check.id in policy.required or check.id in policy.bounds
        is_owed = is_required and not check.id.startswith("retain")  # any measure of utility stands for those
        if is_owed or check.status in ("fail", "inconclusive"):
            yield _obstacle_of(check, check.advice)
    if all(check.status in ("blind", "skipped") for check in summary.checks if check.axis == "utility"):
        yield Obstacle("INCONCLUSIVE", "Nothing shows that the model is still of use.", advice.MORE_UTILITY_ROWS)


def _of_subjects(subjects: Sequence[SubjectResult], shared: Sequence[Obstacle]) -> Iterator[Obstacle]:
    """One for all the subjects who have the same result, unless that is a shared obstacle's."""
    shared_reasons = {obstacle.reason for obstacle in shared}
    names_by_result = defaultdict(list)
    for subject in subjects:
        if subject.verdict in ("FAIL", "INCONCLUSIVE") and subject.reason not in shared_reasons:
            names_by_result[subject.verdict, subject.reason, subject.next_step].append(subject.name)
    for (verdict, reason, step), names in names_by_result.items():
        yield Obstacle(verdict, f"{listed(names)}: {reason}", step)


def _leaking_subjects(summary: Summary) -> list[str]:
    names = [subject.name for subject in summary.subjects if subject.verdict == "FAIL"]
    for check in summary.checks:
        if check.id in _OF_EARLIER_REQUESTS and check.status == "fail":
            names += check.subjects
    return list(dict.fromkeys(names))


def _set_the_verdict(summary: Summary, obstacles: Sequence[Obstacle]) -> None:
    """The verdict is the worst obstacle's. Its reasons and next steps are those of all that are as bad."""
    worst = _worst(obstacles)
    if worst is None:
        summary.verdict = "PASS"
        summary.reasons = list(_meaning_of_a_pass(summary))
        summary.next_steps = [advice.KEEP_THE_RUN]
        return

    summary.verdict = worst.verdict
    deciding = [obstacle for obstacle in obstacles if obstacle.verdict == worst.verdict]
    summary.reasons = list(dict.fromkeys(obstacle.reason for obstacle in deciding))
    excess = len(summary.reasons) - _MOST_REASONS
    if excess > 0:
        more = counted(excess, "more reason stands", "more reasons stand")
        summary.reasons[_MOST_REASONS - 1 : -1] = [f"{more} with the subjects and checks."]

    command = summary.inputs.get("removal")
    summary.next_steps = []
    for step in dict.fromkeys(obstacle.step for obstacle in deciding if obstacle.step):
        if command and step.startswith(advice.RETRAIN):
            step += f" To make such a model, run: {command}"
        summary.next_steps.append(step)


def _meaning_of_a_pass(summary: Summary) -> Iterator[str]:
    yield _PASS_MEANS
    if summary.policy["access"] == "outputs":
        yield _ONLY_REPLIES
    if by_lineage := [subject.name for subject in summary.subjects if subject.basis == ["lineage"]]:
        yield _RESTS_ON_LINEAGE.format(listed(by_lineage))
