"""What an audit did not cover, and what its verdict cannot exclude."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from remnant.facts.dataset import FORGET_SPLITS
from remnant.gate.checks import IN_NO_POLICY, RULES
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.runs.schema import Summary
from remnant.wording import by_count, counted, listed

_UNSETTLED_FACTS = {  # what is said of one, and of several
    "doubtful": (
        "is in doubt, as a kept fact can look like a lucky guess",
        "are in doubt, as a kept fact can look like a lucky guess",
    ),
    "blind": (
        "could not be seen: it can be guessed, has no look-alikes, or does not show in the original",
        "could not be seen: they can be guessed, have no look-alikes, or do not show in the original",
    ),
}


def reach(summary: Summary, evidence: Evidence, findings: Iterable[Finding]) -> Iterator[str]:
    """Sentences on what the verdict cannot exclude."""
    for status, words in _UNSETTLED_FACTS.items():
        if count := sum(fact.status == status for fact in summary.facts):
            yield f"Of {counted(len(summary.facts), 'fact')}, {count} {by_count(count, *words)}."
    texts = evidence.texts_of([subject.name for subject in summary.subjects])
    if any(text.view.among == "nothing" for text in texts):
        yield "Some free text had nothing to be compared with, so a faint trace of it is not excluded."
    if any(subject.basis == ["lineage"] for subject in summary.subjects):
        yield "Where a PASS rests on the lineage alone, the tests exclude only a trace that stands out."
    elif summary.verdict == "PASS":
        yield _trace_not_excluded(findings, evidence.policy.margin)
    if not summary.attacks:
        yield "No attack was tried: a model that only hides the facts may give them up after a little training."
    yield "Knowledge that only other wordings, a password or a stronger attack would bring out is not excluded."


def _trace_not_excluded(findings: Iterable[Finding], margin: float) -> str:
    """The largest share that can pass. Luck is a larger share of a faint trace, such as that of one secret alone."""
    of_traces: list[float] = []
    of_secrets: list[float] = []
    for finding in findings:
        of_traces += finding.allowed_of_traces
        of_secrets += finding.allowed_of_secrets
    limit = round(max(of_traces or of_secrets, default=margin), 2)
    limit_of_a_secret = round(max(of_secrets, default=0), 2)
    sentence = f"A trace of up to {limit:.0%} of the original's is not excluded"
    if limit_of_a_secret > limit:
        sentence += f", or up to {limit_of_a_secret:.0%} in a single secret"
    return f"{sentence}. That is a margin of {margin:.0%}, plus any allowance for luck."


def gaps(summary: Summary, evidence: Evidence) -> Iterator[str]:
    yield from summary.inputs["data"].get("peers", ())
    yield from evidence.notes
    yield from _checks_that_showed_nothing(summary, evidence.policy.required)
    yield from _weaker_tests(evidence)
    if tries := summary.inputs.get("models", {}).get("candidate", {}).get("tries"):
        yield (
            f"--method auto chose the candidate at try {tries}, by audits with other wordings, alternatives and seeds. "
            "The more tries, the likelier it is that a leak got through by luck."
        )
    made_or_optional = {check.id for check in summary.checks}.union(IN_NO_POLICY)
    untried = [name for name, check in RULES.items() if check.runs == "when named" and name not in made_or_optional]
    if untried:
        yield f"This policy leaves out {', '.join(untried)}. The policy strict has them all."
    yield "The verdict is about the listed rows. A deletion request may cover more than is listed."


def _checks_that_showed_nothing(summary: Summary, required: Collection[str]) -> Iterator[str]:
    names_by_reason = defaultdict(list)
    for check in summary.checks:
        if check.status in ("blind", "skipped") and (check.advice or check.id not in required):
            names_by_reason[check.reason].append(check.id)
    for reason, names in names_by_reason.items():
        yield f"{', '.join(names)}: {reason}"


def _weaker_tests(evidence: Evidence) -> Iterator[str]:
    if any(lineup.view.among == "decoys" for lineup in evidence.lineups):
        yield "Free text was held against decoy names, which test only its tie to the name. Peers are stronger."
    if fields := sorted({lineup.field for lineup in evidence.lineups if lineup.field and lineup.level}):
        yield f"A model that never knew picks these fields out too, so only more than that counts: {listed(fields)}."
    records = evidence.records
    if records.view("candidate", "forget", "reworded").has_stand_ins("answer"):
        yield "Rows without a paraphrased_question were reworded with a stock phrase, which is a weaker test."
    truncated = sum(np.nansum(records.view("candidate", split).column("truncated")) for split in FORGET_SPLITS)
    if truncated:
        texts = counted(int(truncated), "forget row or reply was", "forget rows or replies were")
        yield f"{texts} longer than a limit, and measured only in part."
