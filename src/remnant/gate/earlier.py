"""Whether what was forgotten for an earlier request has come back: by the register, or by the last release's audit."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from remnant.facts.dataset import EARLIER
from remnant.gate import paired
from remnant.gate.decide import Finding, Outcome, named_subjects
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.reasons import what_stands_out
from remnant.gate.result import Result
from remnant.measure import comparisons
from remnant.measure.inventory import inventory
from remnant.measure.views import Words
from remnant.metrics.records import Records
from remnant.runs.inputs import StoredRequest
from remnant.runs.schema import Status
from remnant.wording import counted, listed

_Findings = Mapping[str, Sequence[Finding]]  # by the request's id
_DOUBTS: tuple[Outcome, ...] = ("doubted", "recited", "hinted")


def register_test(requests: Sequence[StoredRequest], records: Records, policy: Policy, needs_lineage: bool) -> Result:
    """Looks for what has come back, and no more: an earlier request need not be cleared again.

    With `needs_lineage`, behaviour is too faint to clear this request, so it cannot speak for faint earlier ones.
    """
    records_by_id = {}
    for number, request in enumerate(requests, start=1):
        records_by_id[request["id"]] = Records(records.registered.get(number, ()))
    findings = _findings(records_by_id, policy)

    result = _came_back(findings, ["found"], "fail") or _came_back(findings, _DOUBTS, "inconclusive")
    if result:
        result.n = len(requests)
        return result

    for request_id, measured in records_by_id.items():
        has_failures = any(measured.view("candidate", split).failures() for split in measured.splits)
        has_evidence = any(finding.lineups or finding.texts for finding in findings[request_id])
        if has_failures or not has_evidence:
            return Result("inconclusive", f"The request {request_id} could not be tested in full on this model.")

    unfiltered = []
    for request in requests:
        is_gone = all(finding.outcome == "gone" for finding in findings[request["id"]])
        if not is_gone and not request.get("is_cleared"):
            unfiltered.append(request["id"])
    if needs_lineage and unfiltered:
        reason = f"The training files were not filtered for {listed(unfiltered)}, which may be back."
        return Result("inconclusive", reason)
    reason = f"No fact of {counted(len(requests), 'earlier request')} has come back beyond luck."
    return Result("pass", reason, n=len(requests))


def _findings(records_by_id: Mapping[str, Records], policy: Policy) -> _Findings:
    """One for each subject, and one for the subjects of a request together. They all share one error rate."""
    groups = {}
    for request_id, records in records_by_id.items():
        subjects = list(inventory(records, policy.samples))
        groups[request_id] = [[subject] for subject in subjects]
        if len(subjects) > 1:
            groups[request_id].append(subjects)
    test_count = sum(map(len, groups.values()))

    findings = {}
    for request_id, records in records_by_id.items():
        evidence = Evidence(records, policy)
        findings[request_id] = [Finding(evidence, group, test_count) for group in groups[request_id]]
    return findings


def _came_back(findings: _Findings, outcomes: Collection[Outcome], status: Status) -> Result | None:
    """A result with this status, if any finding has one of these outcomes."""
    request_ids = []
    back: list[Finding] = []
    for request_id, of_request in findings.items():
        matching = [finding for finding in of_request if finding.outcome in outcomes]
        if matching:
            request_ids.append(request_id)
            back += matching
    if not back:
        return None
    reason = f"In the request {listed(request_ids)}: {what_stands_out(back[0])}"
    return Result(status, reason, subjects=named_subjects(back))


def earlier_test(records: Records, policy: Policy) -> Result:
    """The paired test on the forget rows of --baseline, against the release that first forgot each."""
    by_subject = defaultdict(list)
    for text in comparisons.earlier_rows(records):
        by_subject[text.subject].append(text)
    everyone: list[Words] = []
    for texts in by_subject.values():
        everyone += texts

    def is_back(texts: list[Words], test_count: int) -> bool:
        return paired.paired_test(paired.with_a_control(texts), policy).p * test_count <= policy.alpha

    back = [subject for subject, texts in by_subject.items() if is_back(texts, len(by_subject))]
    if back or (everyone and is_back(everyone, test_count=1)):
        return Result("fail", "It knows more of them than the release that forgot them did.", subjects=back)
    if any(paired.recited(texts, policy) for texts in by_subject.values()):
        return Result("inconclusive", "It gives some answers that the release which forgot them did not.")
    row_count = len(records.rows(EARLIER))
    unasked = row_count - len({text.row for text in everyone})
    if unasked:
        rows = counted(unasked, "row was", "rows were")
        return Result("inconclusive", f"{rows} not asked, as the baseline does not hold the text.")
    return Result("pass", "It knows no more of them than the release that forgot them did.", n=row_count)
