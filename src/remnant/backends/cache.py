"""The result cache. A key is a hash of the weights, dtype, versions and request, never of a path or name.

The file holds no token and no reply in clear. An entry is found by a keyed hash of its key, and is encrypted under
another, so reading it takes both the user's key and the very request that it answers.
"""

import hashlib
import hmac
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from remnant import progress
from remnant.errors import InputError, first_line
from remnant.runs.secret_key import decrypted, encrypted, working_key

FORMAT = 3
_KEYS_PER_QUERY = 900
_SECONDS_BETWEEN_COMMITS = 2
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_RECOVERABLE = (*_DAMAGED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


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


@cache
def _tell_of_old_files(folder: Path) -> None:
    if any(not file.name.startswith(f"results-v{FORMAT}.") for file in files_in(folder)):
        progress.notice(
            f"warning: {folder} has the cache of an earlier release, which holds the tokens of answers and replies in "
            "clear. It is no longer used. Delete it with `remnant cache purge`."
        )


def _error_code(error: Exception) -> int:
    """SQLite's primary result code, which is the low byte of its extended one. Other errors give 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Cache:
    """One SQLite file, which several processes can share. With no folder, the cache is in memory.

    Each `put` outlasts a killed process. No fault of the file stops a run or changes a result: a damaged entry counts
    as absent, a damaged file is begun anew, and on a full disk the run goes on in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._file: Path | None = None
        self._secret = b""
        if folder:
            self._file = folder.expanduser() / f"results-v{FORMAT}.sqlite"
            self._secret = working_key()
            _tell_of_old_files(self._file.parent)
        try:
            self._open()
        except (OSError, sqlite3.DatabaseError) as error:
            if _error_code(error) not in _RECOVERABLE:
                raise InputError(
                    f"cannot use the cache {self._file}: {first_line(error)}. Give --cache-dir or --no-cache."
                ) from None
            self._recover(error)

    def _open(self) -> None:
        if self._file:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
        self._db = sqlite3.connect(self._file or ":memory:", timeout=120)
        self._db.text_factory = bytes
        # Waiting for the disk after each batch takes a tenth of a small audit. A power cut costs only the cache.
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, path BLOB, value BLOB)")

    def _recover(self, error: Exception) -> None:
        self._db.close()
        if self._file and _error_code(error) in _DAMAGED:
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

    def _name_and_cipher_key(self, key: bytes) -> tuple[bytes, bytes]:
        """The entry's name in the file, and the key that it is encrypted under."""
        digest = hmac.digest(self._secret, b"cache" + key, "sha512")
        return digest[:32], digest[32:]

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        entries: dict[bytes, Entry] = {}
        try:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                entries.update(self._query(keys[start : start + _KEYS_PER_QUERY]))
        except sqlite3.DatabaseError as error:
            self._recover(error)
        return entries

    def _query(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, Entry]]:
        wanted = {}
        for key in keys:
            name, cipher_key = self._name_and_cipher_key(key)
            wanted[name] = key, cipher_key
        placeholders = ",".join("?" * len(wanted))
        rows = self._db.execute(f"SELECT key, path, value FROM results WHERE key IN ({placeholders})", list(wanted))
        for name, path, ciphertext in rows:
            if name not in wanted or not isinstance(path, bytes) or not isinstance(ciphertext, bytes):
                continue  # the row is damaged
            key, cipher_key = wanted[name]
            value = decrypted(cipher_key, ciphertext, path)
            if value is not None:
                yield key, Entry(path.decode(), value)

    def put(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        rows = []
        for key, entry in entries:
            name, cipher_key = self._name_and_cipher_key(key)
            path = entry.path.encode()
            rows.append((name, path, encrypted(cipher_key, entry.value, path)))
        try:
            with self._db:
                self._db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", sorted(rows))
        except sqlite3.DatabaseError as error:
            self._recover(error)

    @contextmanager
    def writing(self) -> Iterator[Callable[[Iterable[tuple[bytes, Entry]]], None]]:
        """A `put` that gathers entries for a moment, since a commit costs as much as a small model's batch.

        All are written when the block ends, however it ends. A killed process loses only the last moment's.
        """
        waiting: list[tuple[bytes, Entry]] = []
        due = time.monotonic() + _SECONDS_BETWEEN_COMMITS

        def put(entries: Iterable[tuple[bytes, Entry]]) -> None:
            nonlocal due
            waiting.extend(entries)
            if time.monotonic() >= due:
                self.put(waiting)
                waiting.clear()
                due = time.monotonic() + _SECONDS_BETWEEN_COMMITS

        try:
            yield put
        finally:
            self.put(waiting)

    def close(self) -> None:
        self._db.close()
