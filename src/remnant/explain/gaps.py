"""What an audit did not cover, and what its verdict cannot exclude."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from remnant.facts.dataset import FORGET_SPLITS
from remnant.gate.checks import IN_NO_POLICY, RULES
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.runs.schema import Summary
from remnant.wording import counted, listed


def reach(summary: Summary, findings: Sequence[Finding]) -> str:
    said = []
    for status, words in (
        ("doubtful", "are in doubt, as a kept fact can look like a lucky guess"),
        ("blind", "could not be seen: they can be guessed, have no look-alikes, or do not show in the original"),
    ):
        if count := sum(fact.status == status for fact in summary.facts):
            said.append(f"Of {counted(len(summary.facts), 'fact')}, {count} {words}.")
    if any(text.view.among == "nothing" for finding in findings for text in finding.texts):
        said.append("Some free text had nothing to be compared with, so a faint trace of it is not excluded.")
    if any(subject.basis == ["lineage"] for subject in summary.subjects):
        said.append("Where a PASS rests on the lineage alone, the tests exclude only a trace that stands out.")
    elif summary.verdict == "PASS":
        said.append(f"A trace of up to about {summary.policy['margin']:.0%} of the original's is not excluded.")
    if not summary.attacks:
        said.append("No attack was tried: a model that only hides the facts may give them up after a little training.")
    said.append("Knowledge that only other wordings, a password or a stronger attack would bring out is not excluded.")
    return " ".join(said)


def gaps(summary: Summary, evidence: Evidence) -> Iterator[str]:
    records = evidence.records
    yield from summary.inputs["data"].get("peers", ())
    yield from evidence.notes
    unmade = defaultdict(list)
    for check in summary.checks:
        if check.status in ("blind", "skipped") and (check.advice or check.id not in evidence.policy.required):
            unmade[check.reason].append(check.id)
    for reason, names in unmade.items():
        yield f"{', '.join(names)}: {reason}"
    if any(lineup.view.among == "decoys" for lineup in evidence.lineups):
        yield "Free text was held against decoy names, which test only its tie to the name. Peers are stronger."
    if fields := sorted({lineup.field for lineup in evidence.lineups if lineup.field and lineup.level}):
        yield f"A model that never knew picks these fields out too, so only more than that counts: {listed(fields)}."
    if records.view("candidate", "forget", "reworded").has_stand_ins("answer"):
        yield "Rows without a paraphrased_question were reworded with a stock phrase, which is a weaker test."
    if cut := sum(int(np.nansum(records.view("candidate", split).column("truncated"))) for split in FORGET_SPLITS):
        yield f"{cut} forget rows or replies were longer than a limit, and only a part of each was measured."
    if tries := summary.inputs.get("models", {}).get("candidate", {}).get("tries"):
        yield (
            f"--method auto chose the candidate at try {tries}, by audits with other wordings, alternatives and seeds. "
            "The more tries, the likelier it is that a leak got through by luck."
        )
    ran = {check.id for check in summary.checks}
    untried = [
        name for name, check in RULES.items() if check.runs == "when named" and name not in (*ran, *IN_NO_POLICY)
    ]
    if untried:
        yield f"This policy leaves out {', '.join(untried)}. The policy strict has them all."
    yield "The verdict is about the listed rows. A deletion request may cover more than is listed."
