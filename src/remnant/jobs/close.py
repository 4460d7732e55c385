"""`close`: deleting what is left of a finished request's data, and keeping what proves the result."""

from typing import Any

from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.steps.deleting import cache_files, cache_folder, delete_subjects_data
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
    deleted = delete_subjects_data(run)
    deleted += cache_files(cache_folder(cache_dir), "purge")
    return {"deleted": [str(path) for path in deleted], "note": _NOTE}
