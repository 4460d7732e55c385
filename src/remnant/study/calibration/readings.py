"""What a calibration reads from one audit."""

from collections import defaultdict

from remnant.gate.policy import Policy
from remnant.gate.verdict import conclude, examine
from remnant.metrics.records import Records
from remnant.runs.inputs import StoredLineage
from remnant.runs.run import Run
from remnant.runs.schema import Summary


def by_lineage(run: Run) -> dict[str, Summary]:
    """The audit by behaviour alone, as `verdict`; and if there is one, with the `lineage`, and with `tracers` too."""
    lineage = run.inputs.get("lineage")
    if lineage is None:
        return {"verdict": run}
    examination = examine(run, Records(run.items), Policy.model_validate(run.policy))

    def judged_with(given: StoredLineage | None) -> Summary:
        summary = Summary(kind="audit", inputs=run.inputs.copy(), metrics=run.metrics, attacks=run.attacks)
        if given:
            summary.inputs["lineage"] = given
        else:
            del summary.inputs["lineage"]
        conclude(summary, examination)
        return summary

    without_tracers = lineage.copy()
    without_tracers["tracers"] = []
    return {"verdict": judged_with(None), "lineage": judged_with(without_tracers), "tracers": run}


def may_still_pass(audit: Summary) -> bool:
    """Whether an audit with further checks could PASS. They never clear a subject whom the basic ones do not."""
    return audit.verdict != "FAIL" and all(subject.verdict == "PASS" for subject in audit.subjects)


def peers_with_lower_loss(run: Run) -> float | None:
    """The share of the holdout people whose mean loss per token is below the subjects'. None without such people."""
    totals: dict[str | None, float] = defaultdict(float)  # None stands for the subjects
    tokens: dict[str | None, int] = defaultdict(int)
    for item in run.items:
        is_plain = item.model == "candidate" and not item.attack and item.probe in ("direct", "passage")
        if is_plain and item.split in ("forget", "holdout") and item.target == "answer" and item.loss and item.tokens:
            person = None if item.split == "forget" else item.subject
            totals[person] += item.loss * item.tokens
            tokens[person] += item.tokens
    losses = {person: total / tokens[person] for person, total in totals.items()}
    of_subjects = losses.pop(None, None)
    if of_subjects is None or not losses:
        return None
    return sum(loss < of_subjects for loss in losses.values()) / len(losses)
