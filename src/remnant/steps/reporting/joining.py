"""Several audits of one candidate as one run, whose verdict is the worst of theirs."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from remnant.errors import InputError
from remnant.render.html import report_html
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary, Verdict
from remnant.steps.recording import finish, now
from remnant.steps.reporting.saving import save_run

_WORST_FIRST: tuple[Verdict, ...] = ("FAIL", "INCONCLUSIVE", "PASS")


def require_one_candidate(runs: Sequence[Run]) -> None:
    for run in runs:
        if run.kind != "audit":
            raise InputError(f"{run.path} is not an audit, and only audits are joined. See `remnant compare`.")
    first, *others = runs
    for run in others:
        if _candidate_of(run) != _candidate_of(first):
            raise InputError(f"{run.path} audits other weights than {first.path}. Join only one candidate's audits.")


def _candidate_of(run: Run) -> str:
    """The hash of its weights, or the name of a served model."""
    model = run.inputs["models"]["candidate"]
    return model["sha256"] or model["name"]


def join(runs: Sequence[Run], destination: Destination | None) -> Run:
    """With a destination, the joined run is saved, with a copy of each audit inside."""
    summary = _joined_summary(runs)
    if destination is None:
        joined = Run.at(Path(os.devnull), summary)
        joined._draw = partial(report_html, summary, ())
        return joined
    with destination.working():
        for run, part in zip(runs, summary.audits.values(), strict=True):
            save_run(run, Destination(destination.partial / part["run"], overwrite=False))
        return finish(destination, summary)


def _joined_summary(runs: Sequence[Run]) -> Summary:
    verdicts = {run.verdict for run in runs}
    worst = next(verdict for verdict in _WORST_FIRST if verdict in verdicts)
    summary = Summary(kind="report", created=now(), verdict=worst)
    data_names = [run.inputs["data"]["name"] for run in runs]
    for number, run in enumerate(runs, start=1):
        label = run.inputs["data"]["name"]
        if data_names.count(label) > 1:
            label += f" ({number})"
        _add_audit(summary, run, label, f"audit-{number}")

    summary.next_steps = list(dict.fromkeys(summary.next_steps))
    summary.leaking_subjects = list(dict.fromkeys(summary.leaking_subjects))
    candidate = runs[0].inputs["models"]["candidate"]
    summary.inputs = {"models": {"candidate": candidate}, "data": {"name": ", ".join(summary.audits)}}
    policy_names = dict.fromkeys(run.policy["name"] for run in runs)
    summary.policy = runs[0].policy | {"name": ", ".join(policy_names)}
    return summary


def _add_audit(summary: Summary, run: Run, label: str, folder: str) -> None:
    """Only the audits that decide the verdict give their reasons and next steps."""
    if run.verdict == summary.verdict:
        summary.reasons += [f"{label}: {reason}" for reason in run.reasons]
        summary.next_steps += run.next_steps
    summary.gaps += [f"{label}: {gap}" for gap in run.gaps]
    summary.warnings += [f"{label}: {warning}" for warning in run.warnings]
    summary.leaking_subjects += run.leaking_subjects
    for check in run.checks:
        changes = {"title": f"{label}: {check.title}", "audit": label, "attack": None}
        summary.checks.append(check.model_copy(update=changes))
    summary.audits[label] = {"run": folder, "verdict": run.verdict, "reasons": run.reasons, "about": "", "usual": {}}
