"""`cache`: the size of the cache of results, and deleting it."""

from pathlib import Path
from typing import Any

from remnant.backends.cache import default_folder, files_in
from remnant.errors import InputError, unknown
from remnant.steps.options import PathLike


def cache(action: str, *, cache_dir: PathLike | None = None) -> dict[str, Any]:
    """Measures or deletes the cache of results. Other files in its folder are left.

    Args:
        action: `size` or `purge`.
        cache_dir: The cache's folder, if it is not the default.
    Returns: The `folder`, the `bytes` that the cache held, and whether it was `purged`.
    """
    if action not in ("size", "purge"):
        raise unknown("action", action, ("size", "purge"))
    folder = default_folder() if cache_dir is None else Path(cache_dir).expanduser()
    try:
        sizes = {file: file.stat().st_size for file in files_in(folder)}
        for file in sizes if action == "purge" else ():
            file.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot {action} the cache in {folder}: {error.strerror}. Check --cache-dir.") from None
    return {"folder": str(folder), "bytes": sum(sizes.values()), "purged": action == "purge"}
