"""`cache`: the size of the cache of results, and deleting it."""

from typing import Any

from remnant.errors import unknown
from remnant.steps.deleting import cache_files, cache_folder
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
    folder = cache_folder(cache_dir)
    sizes = cache_files(folder, action)
    return {"folder": str(folder), "bytes": sum(sizes.values()), "purged": action == "purge"}
