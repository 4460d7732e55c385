"""--out and --figures, which may never write into a stored run."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from remnant.errors import InputError
from remnant.render.figures import figure_files
from remnant.render.html import report_html
from remnant.runs.folder import Destination
from remnant.runs.redaction import without_text
from remnant.runs.run import Run
from remnant.runs.texts import TEXTS
from remnant.steps.options import PathLike
from remnant.steps.recording import now


def destination_outside(runs: Sequence[Run], out: PathLike, overwrite: bool) -> Destination:
    destination = Destination(out, overwrite, runs)
    if any(destination.path.is_relative_to(run.path.resolve()) for run in runs):
        raise InputError(f"--out {out} is inside the run, which is never changed. Choose another folder.")
    return destination


def save_run(run: Run, destination: Destination) -> Run:
    """Texts that were encrypted stay so."""
    items = run.items
    run.created = run.created or now()
    with destination.working():
        if run.has_locked_texts:
            shutil.copyfile(run.path / TEXTS, destination.partial / TEXTS)
            items = [item.model_copy() for item in items]
            without_text(items)
        if run.kind == "report":
            for part in run.audits.values():
                name = Path(part["run"]).name
                shutil.copytree(run.path / name, destination.partial / name)
        return destination.finish(run, items, report_html(run, items))


def figures_folder(figures: PathLike, runs: Sequence[Run], out: PathLike | None) -> Path:
    folder = Path(figures).expanduser().resolve()
    for run in (*runs, out):
        if run and folder.is_relative_to(Path(run).expanduser().resolve()):
            raise InputError(f"--figures {figures} is inside a run, which is never changed. Choose another folder.")
    return folder


def save_figures(run: Run, folder: Path, overwrite: bool) -> None:
    files = figure_files(run)
    for name in files:
        if not overwrite and (folder / name).exists():
            raise InputError(f"--figures {folder} already holds {name}. Choose another folder, or add --overwrite.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to --figures {folder}: {error.strerror}. Choose another folder.") from None
