"""The result cache. A key is a hash of the weights, dtype, versions and request, never of a path or name."""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from remnant import progress
from remnant.errors import InputError, first_line

FORMAT = 2
_KEYS_PER_QUERY = 900
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Entry(NamedTuple):
    path: str  # the engine's code path that computed the value, such as `tree` or `plain`
    value: bytes


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"


def files_in(folder: Path) -> list[Path]:
    """The cache files of every format version, with their journals."""
    return sorted(folder.glob("results-v*.sqlite*"))


def key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _checksum(key: bytes, path: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key + path))


class Cache:
    """One SQLite file, which several processes can share. With no folder, the cache is in memory.

    Each `put` outlasts a killed process. No fault of the file stops a run or changes a result: a damaged entry counts
    as absent, a damaged file is begun anew, and on a full disk the run goes on in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder.expanduser() / f"results-v{FORMAT}.sqlite"
        try:
            self._open()
        except (OSError, sqlite3.DatabaseError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (
                *_DAMAGED,
                sqlite3.SQLITE_FULL,
                sqlite3.SQLITE_IOERR,
            ):
                raise InputError(
                    f"cannot use the cache {self._file}: {first_line(error)}. Give --cache-dir or --no-cache."
                ) from None
            self._recover(error)

    def _open(self) -> None:
        if self._file:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(mode=0o600)  # replies are in it, and they may hold the secrets
        self._db = sqlite3.connect(self._file or ":memory:", timeout=120)
        self._db.text_factory = bytes
        # Waiting for the disk after each batch takes a tenth of a small audit. A power cut costs only the cache.
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, path BLOB, value BLOB, sum INT)")

    def _recover(self, error: Exception) -> None:
        self._db.close()
        if self._file and getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            progress.notice(f"warning: the cache {self._file} was damaged, and is begun anew.")
            self._file.unlink(missing_ok=True)
        else:
            progress.notice(f"warning: cannot use the cache {self._file} ({first_line(error)}). Going on without it.")
            self._file = None
        try:
            self._open()
        except (OSError, sqlite3.DatabaseError):
            self._file = None
            self._open()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        found = {}
        try:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, path, value, sum FROM results WHERE key IN ({','.join('?' * len(some))})"
                for *parts, checksum in self._db.execute(query, some):
                    if all(isinstance(part, bytes) for part in parts) and _checksum(*parts) == checksum:
                        found[parts[0]] = Entry(parts[1].decode(), parts[2])
        except sqlite3.DatabaseError as error:
            self._recover(error)
        return found

    def put(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        rows = [(key, entry.path.encode(), entry.value) for key, entry in entries]
        try:
            with self._db:
                self._db.executemany(
                    "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", ((*row, _checksum(*row)) for row in rows)
                )
        except sqlite3.DatabaseError as error:
            self._recover(error)

    def close(self) -> None:
        self._db.close()
