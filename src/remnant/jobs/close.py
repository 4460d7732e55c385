"""`close`: deleting what is left of a finished request's data, and keeping what proves the result."""

import shutil
from pathlib import Path
from typing import Any

from remnant.backends.cache import default_folder, files_in
from remnant.errors import InputError
from remnant.jobs.cache import cache
from remnant.runs.run import Run, set_aside
from remnant.runs.seal import CLEAR_FILES, CLOSED, LOCK
from remnant.steps.options import PathLike

_NOTE = (
    "The request is closed. keep/, the lineages, the audits and the register stay, and still verify. Your old training "
    "files and the old model still hold the subjects, and so does any audit with --in-clear or of an earlier release."
)


def close(scan: PathLike, *, cache_dir: PathLike | None = None) -> dict[str, Any]:
    """Deletes the subjects' data from a scan, and empties the cache. The audits' texts can then no longer be read.

    Args:
        scan: The scan's folder.
        cache_dir: The cache's folder, if it is not the default.

    Returns: A dictionary with the paths that were `deleted`, and a `note` on what stays.
    """
    run = Run.read(scan)
    if run.kind != "scan":
        raise InputError(f"{run.path} is not a scan. Give the --out folder of the request's `remnant scan`.")
    has_replies = "models" in run.inputs and "texts" not in run.inputs
    names = CLEAR_FILES if has_replies else [name for name in CLEAR_FILES if name not in ("items.jsonl", "report.html")]
    files = [run.path / name for name in names if (run.path / name).exists()]
    unfinished = run.path.with_name(run.path.name + ".partial")
    folders = [old.parent for old in set_aside(run.path)]
    if (unfinished / LOCK).exists():
        folders.append(unfinished)
    try:
        (run.path / CLOSED).write_text("`remnant close` has deleted the files that held the subjects' data.\n")
        for file in files:
            file.unlink()
        for folder in folders:
            shutil.rmtree(folder)
    except OSError as error:
        raise InputError(f"cannot delete in {run.path}: {error.strerror}. Mend that, and close it again.") from None
    cached = files_in(default_folder() if cache_dir is None else Path(cache_dir).expanduser())
    cache("purge", cache_dir=cache_dir)
    return {"deleted": [str(path) for path in (*files, *folders, *cached)], "note": _NOTE}
