"""`report`: showing stored runs, judging them again, and joining them."""

from collections.abc import Sequence
from typing import Any

from remnant.facts.files.sources import DataArgument
from remnant.render.outputs import exporter, require_statement
from remnant.steps.options import PathLike
from remnant.steps.reporting.joining import join, require_one_candidate
from remnant.steps.reporting.saving import destination_outside, figures_folder, save_figures, save_run
from remnant.steps.reporting.stored import judge_again, open_run, require_intact, unlock_texts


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
    paths = run if isinstance(run, list | tuple) else [run]
    runs = [open_run(path) for path in (*paths, *more)]
    folder = None if figures is None else figures_folder(figures, runs, out)
    if data is not None:
        unlock_texts(runs, data)
    destination = None if out is None else destination_outside(runs, out, overwrite)
    if len(runs) > 1:
        require_one_candidate(runs)
    if policy is not None or destination or len(runs) > 1:
        require_intact(runs)

    stored_verdicts = [audit.verdict for audit in runs if audit.verdict]
    if policy is not None:
        judge_again(runs, policy)
    if len(runs) > 1:
        result = join(runs, destination)
    elif destination:
        result = save_run(runs[0], destination)
    else:
        result = runs[0]
    if policy is not None:
        result._verdicts_before = stored_verdicts
    if folder:
        save_figures(result, folder, overwrite)
    return export(result) if export else result
