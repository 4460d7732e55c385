"""The steps of `cache` and `close`."""

import shutil
from pathlib import Path

from remnant.backends.cache import default_folder, files_in
from remnant.errors import InputError
from remnant.runs.run import Run, set_aside
from remnant.runs.seal import CLEAR_FILES, CLOSED, LOCK
from remnant.steps.options import PathLike


def cache_folder(cache_dir: PathLike | None) -> Path:
    return default_folder() if cache_dir is None else Path(cache_dir).expanduser()


def cache_files(folder: Path, action: str) -> dict[Path, int]:
    """The cache's files, with their sizes in bytes. If `action` is `purge`, it deletes them."""
    try:
        sizes = {file: file.stat().st_size for file in files_in(folder)}
        if action == "purge":
            for file in sizes:
                file.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot {action} the cache in {folder}: {error.strerror}. Check --cache-dir.") from None
    return sizes


def delete_subjects_data(scan: Run) -> list[Path]:
    """Deletes the files that hold the subjects' data in clear, and the copies that stopped commands left."""
    names = list(CLEAR_FILES)
    has_replies_in_clear = "models" in scan.inputs and "texts" not in scan.inputs
    if not has_replies_in_clear:
        names = [name for name in names if name not in ("items.jsonl", "report.html")]
    files = [scan.path / name for name in names if (scan.path / name).exists()]
    folders = [copy.parent for copy in set_aside(scan.path)]
    unfinished = scan.path.with_name(scan.path.name + ".partial")
    if (unfinished / LOCK).exists():
        folders.append(unfinished)

    try:
        (scan.path / CLOSED).write_text("`remnant close` has deleted the files that held the subjects' data.\n")
        for file in files:
            file.unlink()
        for folder in folders:
            shutil.rmtree(folder)
    except OSError as error:
        raise InputError(f"cannot delete in {scan.path}: {error.strerror}. Mend that, and close it again.") from None
    return files + folders
