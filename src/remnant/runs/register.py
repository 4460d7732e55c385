"""The register: a folder of erasure requests, each in a file of its own, encrypted under the user's key.

`register.json` holds the format, a salt, a check of the key, and an encrypted index: the number of changes so far, and
the name, hash and id of each request's file. A request is `NAME.request`: a 12-byte nonce, and then its gzipped JSON
under AES-256-GCM, with NAME as associated data. A file that is missing, another than the index says, or not in the
index at all stops every command, since a request would go untested.

A change writes its file first, and then replaces `register.json`, each by a rename. The index names the files that are
coming or going, so neither a kill nor a reader at that moment finds anything amiss.
"""

import gzip
import hashlib
import hmac
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ConfigDict

from remnant.errors import InputError
from remnant.facts.dataset import FORGET_SPLITS, Dataset, Fact
from remnant.runs import upgrade
from remnant.runs.schema import Item, Verdict
from remnant.runs.seal import LOCK
from remnant.runs.secret_key import KEY_VARIABLE, decrypted, encrypted, user_key

FORMAT = 2
_HEADER = "register.json"
_HEXADECIMAL_KEYS = ("salt", "key_check", "index")
_SUFFIX = ".request"
_UNFINISHED = ".unfinished-"
_INDEXED = "2-"  # begins the name of each new file, so that a header without an index cannot be put back unseen
_RESTORE = "Restore it from a backup; or give it up with `remnant register remove`, and audit that request again."


class ErasureRequest(BaseModel):
    """All that a later audit needs to test a request again, without the models that were its controls."""

    model_config = ConfigDict(frozen=True)

    id: str
    created: str
    data: Dataset
    seed: int
    control: str
    has_gold: bool
    controls: list[Item]  # the original's and the negative controls' scores, with no text
    testable: int  # how many of its facts the original showed
    verdict: Verdict

    @property
    def files(self) -> frozenset[str]:
        """The hashes of the files that its rows were read from."""
        return frozenset(self.data.files.values())


def facts_digest(data: Dataset) -> str:
    """Equal for data that asks to forget the same facts, whatever the other retain rows."""
    facts: list[Fact] = []
    for split in FORGET_SPLITS:
        facts += data.rows(split)
    for rows in data.splits.values():
        facts += [fact for fact in rows if fact.marking.mention_of]
    texts = [[fact.prompt, fact.paraphrased_question or "", fact.answer, *fact.marking.secrets] for fact in facts]
    return _json_digest(sorted(texts))


class _Entry(BaseModel):
    id: str
    identity: str  # a keyed hash of its id and its facts
    sha256: str


class _Index(BaseModel):
    changes: int = 0
    entries: dict[str, _Entry] = {}  # by the file's name
    passing: list[str] = []  # files that are about to be added, or have just been dropped


class Register:
    def __init__(self, folder: str | os.PathLike[str], create: bool = False) -> None:
        self._given = os.fspath(folder)
        self.folder = Path(folder).expanduser()
        self._header = self.folder / _HEADER
        self.is_new = not self._header.is_file()
        if self.is_new and not create:
            raise InputError(f"{self._given} is not a register: it has no {_HEADER}. Give the folder of --register.")
        secret = user_key()
        if self.is_new:
            self._create(secret)
        header = self._read_header()
        self._use_key(secret, header["salt"])
        if not hmac.compare_digest(header["key_check"].encode(), self._keyed("key check").encode()):
            raise InputError(f"the register {self._given} was made with another key. Set {KEY_VARIABLE} to that key.")

    def _use_key(self, secret: bytes, salt: str) -> None:
        """Derives the keys for encrypting and for naming. scrypt makes a short passphrase costly to guess."""
        both = hashlib.scrypt(secret, salt=bytes.fromhex(salt), n=2**15, r=8, p=1, maxmem=2**26, dklen=64)
        self._salt = salt
        self._cipher_key = both[:32]
        self._name_key = both[32:]

    def _keyed(self, text: str) -> str:
        return hmac.new(self._name_key, text.encode(), "sha256").hexdigest()

    def _create(self, secret: bytes) -> None:
        with self._changing():
            names = [path.name for path in self.folder.iterdir() if not path.name.startswith(".")]
            if _HEADER in names:  # another command has just made the register
                return
            if names:
                raise InputError(
                    f"--register {self._given} holds files, and no {_HEADER}. Restore that, or choose an empty folder."
                )
            self._use_key(secret, os.urandom(16).hex())
            self._save(_Index())

    def _read_header(self) -> dict[str, Any]:
        try:
            raw = self._header.read_bytes()
            header = dict(json.loads(raw))
            if header["format"] > FORMAT:
                raise InputError(
                    f"{self._header} has format {header['format']}, and this release reads {FORMAT}. Upgrade."
                )
            if _is_as_written(header, raw):
                return header
        except OSError as error:
            raise InputError(f"cannot use the register {self._given}: {error.strerror}. Check the path.") from None
        except InputError:  # it is a ValueError too
            raise
        except (ValueError, KeyError, TypeError):
            pass
        raise self._damaged()

    def _damaged(self) -> InputError:
        return InputError(f"{self._header} is damaged. Restore it from a backup.")

    def _index(self) -> _Index:
        header = self._read_header()
        if upgrade.is_register_without_index(header):
            return self._index_of_files()
        plain = decrypted(self._cipher_key, bytes.fromhex(header["index"]), _HEADER.encode())
        if plain is None:
            raise self._damaged()
        return _Index.model_validate_json(plain)

    def _index_of_files(self) -> _Index:
        """Without an index, the files are taken as they are. The first change writes one."""
        entries = {}
        for file in self._files():
            if file.name.startswith(_INDEXED):
                raise self._not_in_the_index(file)
            entries[file.name] = self._entry(*self._opened(file))
        return _Index(entries=entries)

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"[!.]*{_SUFFIX}"))

    def _opened(self, file: Path) -> tuple[ErasureRequest, str]:
        """The request, and its file's hash."""
        with suppress(OSError, ValueError):
            raw = file.read_bytes()
            if plain := decrypted(self._cipher_key, raw, file.stem.encode()):
                return ErasureRequest.model_validate_json(gzip.decompress(plain)), hashlib.sha256(raw).hexdigest()
        raise InputError(
            f"{file.name} in the register {self._given} is damaged or unreadable, so its request cannot be tested. "
            f"{_RESTORE}"
        )

    def _not_in_the_index(self, file: Path) -> InputError:
        return InputError(
            f"the register {self._given} does not list {file.name}. Either {_HEADER} was rolled back, so restore its "
            "latest version; or the file was put back, so delete it."
        )

    def requests(self) -> list[ErasureRequest]:
        """The oldest first. It raises unless the folder holds exactly what the index says."""
        while True:
            before = self._read_header()
            try:
                return sorted(self._checked(self._index()), key=lambda request: (request.created, request.id))
            except InputError:
                if self._read_header() == before:  # if it differs, a writer was at work, so read again
                    raise

    def _checked(self, index: _Index) -> Iterator[ErasureRequest]:
        for name, entry in index.entries.items():
            if not (self.folder / name).exists():
                raise InputError(f"the request {entry.id} is missing from the register {self._given}. {_RESTORE}")
            request, sha256 = self._opened(self.folder / name)
            if sha256 != entry.sha256:
                raise InputError(f"the request {entry.id} was altered in the register {self._given}. {_RESTORE}")
            yield request
        for file in self._files():
            if file.name not in index.entries and file.name not in index.passing:
                raise self._not_in_the_index(file)

    @property
    def state(self) -> str:
        """The number of changes so far, and a hash of the requests' files.

        A folder cannot tell that it was rolled back as a whole, but a signed run holds this.
        """
        index = self._index()
        digests = sorted(entry.sha256 for entry in index.entries.values())
        return f"{index.changes}-{_json_digest([self._salt, digests])}"

    def ids(self) -> set[str]:
        """Also of requests whose files are lost."""
        return {entry.id for entry in self._index().entries.values()}

    def _entry(self, request: ErasureRequest, sha256: str) -> _Entry:
        identity = self._keyed(f"{facts_digest(request.data)} {request.id}")[:32]
        return _Entry(id=request.id, identity=identity, sha256=sha256)

    def default_id(self, data: Dataset) -> str:
        return f"request-{self._keyed(facts_digest(data))[:8]}"

    def add(self, request: ErasureRequest) -> None:
        """Keeps the request, in place of one with the same id and facts."""
        stem = _INDEXED + os.urandom(16).hex()
        new_name = stem + _SUFFIX
        plain = gzip.compress(request.model_dump_json(exclude_defaults=True).encode())
        raw = encrypted(self._cipher_key, plain, stem.encode())
        entry = self._entry(request, hashlib.sha256(raw).hexdigest())
        with self._changing():
            index = self._index()
            self._save(index.model_copy(update={"passing": [*index.passing, new_name]}))
            self._write(new_name, raw)
            others = {name: other for name, other in index.entries.items() if other.identity != entry.identity}
            self._change(index, others | {new_name: entry})

    def remove(self, request_id: str) -> None:
        with self._changing():
            index = self._index()
            self._change(index, {name: entry for name, entry in index.entries.items() if entry.id != request_id})

    def _change(self, index: _Index, entries: dict[str, _Entry]) -> None:
        dropped = [name for name in (*index.entries, *index.passing) if name not in entries]
        self._save(_Index(changes=index.changes + 1, entries=entries, passing=dropped))
        for name in dropped:
            (self.folder / name).unlink(missing_ok=True)
        for path in self.folder.glob(f"{_UNFINISHED}*"):
            path.unlink(missing_ok=True)
        self._save(_Index(changes=index.changes + 1, entries=entries))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.folder / LOCK):
                yield
        except OSError as error:
            raise InputError(f"cannot write to the register {self._given}: {error.strerror}. Mend that.") from None

    def _save(self, index: _Index) -> None:
        sealed = encrypted(self._cipher_key, index.model_dump_json().encode(), _HEADER.encode())
        header = {"format": FORMAT, "salt": self._salt, "key_check": self._keyed("key check"), "index": sealed.hex()}
        self._write(_HEADER, json.dumps(header).encode())

    def _write(self, name: str, content: bytes) -> None:
        handle, path = tempfile.mkstemp(prefix=_UNFINISHED, dir=self.folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(handle)
            Path(path).replace(self.folder / name)
        finally:
            Path(path).unlink(missing_ok=True)


def _is_as_written(header: dict[str, Any], raw: bytes) -> bool:
    """Whether the header has exactly the bytes that `_save` gives it. Raises `ValueError` for bad hexadecimal."""
    fields = {key: bytes.fromhex(header[key]).hex() for key in _HEXADECIMAL_KEYS if key in header}
    if upgrade.is_register_without_index(header):
        return True
    return len(fields) == len(_HEXADECIMAL_KEYS) and raw == json.dumps({"format": FORMAT, **fields}).encode()


def _json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
