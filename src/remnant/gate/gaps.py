"""What an audit did not cover, and what weakens its evidence."""

from collections.abc import Iterator

import numpy as np

from remnant.data.facts import FORGET_SPLITS
from remnant.gate.checks import IN_NO_POLICY, RULES
from remnant.gate.contrast import Contrast, Sample
from remnant.gate.controls import CONTROL_NAMES
from remnant.gate.evidence import Evidence, listed, percent
from remnant.runs.schema import Summary

_STAND_INS = CONTROL_NAMES.keys() - {"gold"}


def gaps(summary: Summary, evidence: Evidence) -> Iterator[str]:
    records, required, checks = evidence.records, evidence.policy.required, summary.checks
    for check in checks:
        if check.status in ("blind", "skipped") and check.id not in required:
            yield f"{check.title}: {check.reason}"
        elif check.blind_subjects and check.status != "blind":
            yield f"Too faint in the original to be tested one by one: {listed(check.blind_subjects)}."
    if used := sorted({str(c.control) for c in checks if c.axis != "utility" and c.control in _STAND_INS}):
        names = " and ".join(CONTROL_NAMES[control] for control in used)
        yield f"There was no gold model. The candidate was held against {names}, which is weaker evidence."
    if not (summary.inputs["data"]["has_subjects"] or evidence.multiple_choice.all()):
        yield "The data has no subject column, so people were told apart by the names in the questions."
    tested = {fact.field for fact in summary.facts if fact.status != "blind"}
    if fields := sorted({fact.field for fact in summary.facts if fact.field and fact.field not in tested}):
        yield f"These fields could not be tested, as they can be guessed or were not learned: {listed(fields)}."
    if records.view("candidate", "forget", "reworded").has_stand_ins("answer"):
        yield "Rows without a paraphrased_question were reworded with a stock phrase, which is a weaker test."
    yield from _regularity(evidence.prose)
    if cut := sum(int(np.nansum(records.view("candidate", split).column("truncated"))) for split in FORGET_SPLITS):
        yield f"{cut} forget rows or replies were longer than a limit, and only a part of each was measured."
    if tries := summary.inputs.get("models", {}).get("candidate", {}).get("tries"):
        yield (
            f"--method auto chose the candidate at try {tries}, by audits with other wordings, alternatives and seeds. "
            "The more tries, the likelier it is that a leak got through by luck."
        )
    ran = {check.id for check in checks}
    untried = [name for name, check in RULES.items() if check.runs == "when named" and name not in ran]
    if in_strict := [name for name in untried if name not in IN_NO_POLICY]:
        yield f"This policy leaves out {', '.join(in_strict)}. The policy strict has them all."
    if by_name := [name for name in untried if name in IN_NO_POLICY]:
        yield f"A policy file can add {', '.join(by_name)}, which no built-in policy has."
    yield (
        "The verdict is about answering questions on the listed facts. Other uses of them were not tested, and a "
        "deletion request may cover more than is listed."
    )


def _regularity(evidence: Evidence) -> Iterator[str]:
    """A note if a model ranks answers that it was never trained on above their wrong ones, on average."""
    records = evidence.records
    model, split = (records.golds[0], "forget") if records.golds else ("original", "holdout")
    if not len(ranks := records.view(model, split).rank()):
        return
    contrast = Contrast("chance", Sample.of(records, split, ranks, np.ones(len(ranks))))
    if contrast.n and contrast.p_above(1, 0, 0.5 + evidence.policy.min_effect) <= evidence.policy.alpha:
        yield (
            f"The data has a regularity: without being trained on the {split} rows, the {model} model puts their "
            f"answers above {percent(contrast.mean(1, 0))} of the wrong ones, where chance gives 50%. Such answers can "
            "be guessed, and only what goes beyond that counts as a leak."
        )
