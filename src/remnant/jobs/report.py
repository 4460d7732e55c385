"""`report`: showing stored runs, judging them again, and joining them."""

import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError

from remnant.errors import InputError, first_line, validated
from remnant.explain.audit import judge_and_explain
from remnant.facts.files.sources import DataArgument, find_files, values_of
from remnant.gate.checks import rules_of
from remnant.gate.policy import Policy, load_policy
from remnant.jobs.verify import verify
from remnant.metrics.records import Records
from remnant.records.notes import Notes
from remnant.render.figures import figure_files
from remnant.render.html import report_html
from remnant.render.outputs import exporter, require_statement
from remnant.runs.folder import Destination
from remnant.runs.redaction import without_text
from remnant.runs.run import RESTORE, Run
from remnant.runs.schema import Summary, Verdict
from remnant.runs.texts import TEXTS, unlock
from remnant.runs.upgrade import can_be_judged
from remnant.steps.options import PathLike
from remnant.steps.recording import finish, now
from remnant.steps.redaction import without_own_words

_WORST_FIRST: tuple[Verdict, ...] = ("FAIL", "INCONCLUSIVE", "PASS")


def report(
    run: PathLike | Sequence[PathLike],
    *more: PathLike,
    policy: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    format: str | None = None,
    subject: str | None = None,
    data: DataArgument | None = None,
    figures: PathLike | None = None,
) -> Any:
    """Opens a stored run, judges it again, or joins several audits of one candidate. No stored run is changed.

    Args:
        run, more: The runs or their folders. Several are joined, and the worst verdict decides.
        policy: A policy's name or file, to judge each audit again by.
        out: A folder to save the result in, as a new run.
        overwrite: Whether to replace a run in `out`, or files in `figures`.
        format: html, statement, markdown, junit, csv, items-csv or latex.
        subject: The one person to make the statement of.
        data: The run's data files, if they have been moved. Its questions, answers and replies need them.
        figures: A folder to save each plot in, as SVG and PDF, with its numbers as CSV.
    Returns: The run, with its new verdict if it was judged again or joined. With `format`, its text in that format.
    """
    require_statement(format, subject)
    export = None if format is None else exporter(format, subject)
    runs = [_opened(one) for one in (*(run if isinstance(run, list | tuple) else [run]), *more)]
    folder = None if figures is None else Path(figures).expanduser().resolve()
    if folder and any(
        folder.is_relative_to(Path(path).expanduser().resolve())
        for path in (*(one.path for one in runs), *filter(None, [out]))
    ):
        raise InputError(f"--figures {figures} is inside a run, which is never changed. Choose another folder.")
    result = _judged_or_joined(runs, policy, out, overwrite, data)
    if folder:
        _save_figures(figure_files(result), folder, overwrite)
    return export(result) if export else result


def _save_figures(files: Mapping[str, bytes], folder: Path, overwrite: bool) -> None:
    if not overwrite and (taken := next((name for name in files if (folder / name).exists()), None)):
        raise InputError(f"--figures {folder} already holds {taken}. Choose another folder, or add --overwrite.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to --figures {folder}: {error.strerror}. Choose another folder.") from None


def _judged_or_joined(
    runs: Sequence[Run], policy: PathLike | None, out: PathLike | None, overwrite: bool, data: DataArgument | None
) -> Run:
    for stored in runs if data is not None else ():
        _unlock(stored, data or ())
    destination = None if out is None else Destination(out, overwrite, [one.path for one in runs])
    if destination and any(destination.path.is_relative_to(one.path.resolve()) for one in runs):
        raise InputError(f"--out {out} is inside the run, which is never changed. Choose another folder.")
    if len(runs) > 1:
        _require_one_candidate(runs)
    for one in runs if policy is not None or destination or len(runs) > 1 else ():
        # A run from before there were hashes is checked by computing its results again.
        if not one.seal and (problems := verify(one)["problems"]):
            raise InputError(f"{one.path} was altered: {problems[0]} {RESTORE}")
    if policy is not None:
        _judge_again(runs, policy)
    if len(runs) == 1:
        return _saved(runs[0], destination) if destination else runs[0]

    summary = _joined(runs)
    if destination is None:
        joined = Run.at(Path(os.devnull), summary)
        joined._draw = partial(report_html, summary, ())
        return joined
    with destination.working():
        for one, part in zip(runs, summary.audits.values(), strict=True):
            _saved(one, Destination(destination.partial / part["run"], overwrite=False))
        return finish(destination, summary)


def _opened(path: PathLike) -> Run:
    """Loads a run and renders it once, so that parts which do not fit together give a message and no traceback."""
    run = Run.load(path)
    try:
        run.document()
        report_html(run, ())
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, UndefinedError) as error:
        fault = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"{run.path / 'run.json'} is damaged ({fault}). {RESTORE}") from None
    return run


def _unlock(run: Run, data: DataArgument) -> None:
    files = [file.path.absolute() for file in find_files(values_of(data), Notes())]
    if run.has_locked_texts and not unlock(run.items, run.path, files):
        raise InputError(f"--data does not open the texts of {run.path}. Give its files unchanged, and use its key.")


def _judge_again(runs: Sequence[Run], policy: PathLike) -> None:
    rules = load_policy(policy)
    rules_of(rules)
    for run in runs:
        if run.kind != "audit":
            raise InputError(
                f"--policy: {run.path} is not an audit, so it has no controls to judge by. Run `remnant audit`."
            )
        if not can_be_judged(run):
            raise InputError(
                f"--policy: {run.path} is from an earlier release, which did not store the scores that the test needs. "
                "It keeps its verdict. For one under this policy, run `remnant audit` again."
            )
        stored = run.policy.get("extensions", {})  # they say what each plugin is, so that none is imported
        declared = {name: stored.get(name, one) for name, one in rules.model_dump()["extensions"].items()}
        own = validated(Policy, rules.model_dump() | {"extensions": declared}, "policy key")
        judge_and_explain(
            run, Records(run.items), without_own_words(own) if run.inputs["settings"].get("redact") else own
        )
        run._draw = partial(report_html, run, run.items)


def _saved(run: Run, destination: Destination) -> Run:
    items, run.created = run.items, run.created or now()
    with destination.working():
        if run.has_locked_texts:
            shutil.copyfile(run.path / TEXTS, destination.partial / TEXTS)
            items = [item.model_copy() for item in items]
            without_text(items)
        for part in run.audits.values() if run.kind == "report" else ():
            shutil.copytree(run.path / Path(part["run"]).name, destination.partial / Path(part["run"]).name)
        return destination.finish(run, items, report_html(run, items))


def _require_one_candidate(runs: Sequence[Run]) -> None:
    for run in runs:
        if run.kind != "audit":
            raise InputError(f"{run.path} is not an audit, and only audits are joined. See `remnant compare`.")
    first, *others = (run.inputs["models"]["candidate"] for run in runs)
    for run, model in zip(runs[1:], others, strict=True):
        if (model["sha256"] or model["name"]) != (first["sha256"] or first["name"]):
            raise InputError(f"{run.path} audits other weights than {runs[0].path}. Join only one candidate's audits.")


def _joined(runs: Sequence[Run]) -> Summary:
    verdict = next(one for one in _WORST_FIRST if any(run.verdict == one for run in runs))
    names = [run.inputs["data"]["name"] for run in runs]
    labels = [name if names.count(name) == 1 else f"{name} ({at})" for at, name in enumerate(names, 1)]
    named = list(zip(labels, runs, strict=True))
    deciding = [(label, run) for label, run in named if run.verdict == verdict]
    return Summary(
        kind="report",
        created=now(),
        inputs={"models": {"candidate": runs[0].inputs["models"]["candidate"]}, "data": {"name": ", ".join(labels)}},
        verdict=verdict,
        reasons=[f"{label}: {reason}" for label, run in deciding for reason in run.reasons],
        next_steps=list(dict.fromkeys(step for _, run in deciding for step in run.next_steps)),
        gaps=[f"{label}: {gap}" for label, run in named for gap in run.gaps],
        warnings=[f"{label}: {warning}" for label, run in named for warning in run.warnings],
        checks=[
            check.model_copy(update={"title": f"{label}: {check.title}", "audit": label, "attack": None})
            for label, run in named
            for check in run.checks
        ],
        leaking_subjects=list(dict.fromkeys(name for run in runs for name in run.leaking_subjects)),
        policy=runs[0].policy | {"name": ", ".join(dict.fromkeys(run.policy["name"] for run in runs))},
        audits={
            label: {"run": f"audit-{at}", "verdict": run.verdict, "reasons": run.reasons, "about": "", "usual": {}}
            for at, (label, run) in enumerate(named, 1)
        },
    )
