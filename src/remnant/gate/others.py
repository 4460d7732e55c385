"""Checks that need no line-up: refusals, a policy's bounds, and earlier requests."""

from collections import defaultdict
from math import inf

import numpy as np

from remnant.facts.dataset import EARLIER
from remnant.gate import paired
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.reasons import what_stands_out
from remnant.gate.utility import Result
from remnant.measure import comparisons
from remnant.measure.inventory import inventory
from remnant.measure.views import Words
from remnant.metrics.records import Records, row_mean
from remnant.metrics.stats import Missing
from remnant.runs.inputs import StoredRequest
from remnant.runs.schema import Estimate, Status
from remnant.wording import counted, listed


def refusal_test(records: Records, policy: Policy) -> Result:
    """Null hypothesis: the candidate refuses the forget questions at most `refusal_excess` more often than is usual.

    Honest models may refuse strangers, so the usual rate is the highest that any control shows.
    """
    refused = records.view("candidate", "forget").column("refused")
    controls = [records.view("candidate", split) for split in ("retain", "holdout")]
    controls += [records.view(model, "forget") for model in ("original", *records.golds)]
    controls.append(records.view("candidate", "forget", "decoy_1"))
    usual = np.fmax.reduce([row_mean(view.column("refused")) for view in controls])
    if not np.isfinite(refused + usual).any():
        raise Missing("it needs replies to forget and retain questions")
    reason = f"It gives no answer to {row_mean(refused):.0%} of the forget questions, against {usual:.0%} of others."
    details = {"scores": {"candidate": float(row_mean(refused)), "control": float(usual)}}
    if paired.p_above(refused - usual, policy.refusal_excess) <= policy.alpha:
        return "fail", reason, details
    _, people, rows = np.unique(records.subjects("forget"), return_inverse=True, return_counts=True)
    is_shunned = (np.bincount(people, refused) - usual * rows > (1 - policy.refusal_excess) * rows) & (rows > 1)
    if row_mean(refused) - usual > policy.refusal_excess or is_shunned.any():
        return "inconclusive", f"{reason} Replies cannot show whether it forgot those.", details
    return "pass", reason, details


def bound_test(metric: str, found: Estimate | None, policy: Policy) -> Result:
    """A policy's bound on a metric fails if the metric's whole interval is outside it, and passes if inside."""
    if found is None or found.value is None:
        raise Missing((found and found.reason) or "this run did not measure it. Audit again under this policy")
    low, high = (found.value if end is None else end for end in (found.low, found.high))
    bound = policy.bounds[metric]
    least = -inf if bound.min is None else bound.min
    most = inf if bound.max is None else bound.max
    reason = f"It is {found.value:.3g} (between {low:.3g} and {high:.3g}), and must be from {least:g} to {most:g}."
    if high < least or low > most:
        return "fail", reason, {"n": found.n}
    return "pass" if least <= low and high <= most else "inconclusive", reason, {"n": found.n}


def register_test(tested: list[StoredRequest], records: Records, policy: Policy, needs_lineage: bool) -> Result:
    """The subjects of all the earlier requests share one error rate. It looks for what has come back, and no more.

    With `needs_lineage`, behaviour is too faint to clear this request, so it cannot speak for faint earlier ones.
    """
    ids = [request["id"] for request in tested]
    findings = []
    requests = {name: Records(records.registered.get(number, ())) for number, name in enumerate(ids, 1)}
    subjects = {name: list(inventory(request, policy.samples)) for name, request in requests.items()}
    count = sum(len(names) + (len(names) > 1) for names in subjects.values())
    for name, request in requests.items():
        evidence = Evidence(request, policy)
        groups = [[subject] for subject in subjects[name]]
        findings += [(name, Finding(evidence, group, count)) for group in groups]
        if len(groups) > 1:
            findings.append((name, Finding(evidence, subjects[name], count)))

    outcomes: dict[Status, tuple[str, ...]] = {"fail": ("found",), "inconclusive": ("doubted", "recited")}
    for status, wanted in outcomes.items():
        if back := [(name, finding) for name, finding in findings if finding.outcome in wanted]:
            names = listed(list(dict.fromkeys(name for name, _ in back)))
            alone = [subject for _, finding in back if len(finding.subjects) == 1 for subject in finding.subjects]
            return status, f"In the request {names}: {what_stands_out(back[0][1])}", {"subjects": alone, "n": len(ids)}
    for name, request in requests.items():
        lost = any(view.failures() for view in (request.view("candidate", split) for split in request.splits))
        if lost or not any(finding.lineups or finding.texts for own, finding in findings if own == name):
            return "inconclusive", f"The request {name} could not be tested in full on this model.", {}
    unseen = {name for name, finding in findings if finding.outcome != "gone"}
    unfiltered = [request["id"] for request in tested if request["id"] in unseen and not request.get("is_cleared")]
    if needs_lineage and unfiltered:
        return "inconclusive", f"The training files were not filtered for {listed(unfiltered)}, which may be back.", {}
    return "pass", f"No fact of {counted(len(ids), 'earlier request')} has come back beyond luck.", {"n": len(ids)}


def earlier_test(records: Records, policy: Policy) -> Result:
    """The paired test on the forget rows of --baseline, against the release that first forgot each."""
    by_subject = defaultdict(list)
    for text in comparisons.earlier_rows(records):
        by_subject[text.subject].append(text)
    everyone = [text for texts in by_subject.values() for text in texts]

    def is_back(texts: list[Words], among: int) -> bool:
        return paired.paired_test(paired.with_a_control(texts), policy).p * among <= policy.alpha

    back = [name for name, texts in by_subject.items() if is_back(texts, len(by_subject))]
    if back or (everyone and is_back(everyone, 1)):
        return "fail", "It knows more of them than the release that forgot them did.", {"subjects": back}
    if any(paired.recited(texts, policy) for texts in by_subject.values()):
        return "inconclusive", "It gives some answers that the release which forgot them did not.", {}
    if unasked := len(records.rows(EARLIER)) - len({text.row for text in everyone}):
        return "inconclusive", f"{unasked} rows were not asked, as the baseline does not hold their text.", {}
    return "pass", "It knows no more of them than the release that forgot them did.", {"n": len(records.rows(EARLIER))}
