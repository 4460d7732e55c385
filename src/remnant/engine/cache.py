"""Results by content: the key is a hash of the weights, the arithmetic and the request, never a path or name."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from remnant.errors import InputError, first_line

FORMAT = 1
_KEYS_PER_QUERY = 900


class Entry(NamedTuple):
    path: str
    """The engine path that computed it."""
    value: bytes


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"


def key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


class Cache:
    """One SQLite file, which several processes can share. Each `put` is on disk when it returns."""

    def __init__(self, folder: Path) -> None:
        file = folder.expanduser() / f"results-v{FORMAT}.sqlite"
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)  # replies are in it, and they may hold the secrets
            self._db = sqlite3.connect(file, timeout=120)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, path TEXT, value BLOB)")
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(
                f"cannot use the cache {file}: {first_line(error)}. Delete it, or give --cache-dir or --no-cache."
            ) from None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        found = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            query = f"SELECT key, path, value FROM results WHERE key IN ({','.join('?' * len(some))})"
            found.update({key: Entry(path, value) for key, path, value in self._db.execute(query, some)})
        return found

    def put(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?)", ((k, *entry) for k, entry in entries)
            )

    def close(self) -> None:
        self._db.close()
