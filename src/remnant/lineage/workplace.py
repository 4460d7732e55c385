"""`DIR.partial`, where `attest` keeps its copy of the data and the mark of an unfinished training."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remnant.errors import InputError
from remnant.lineage.envelope import LINEAGE
from remnant.runs.folder import take_lock
from remnant.runs.seal import LOCK

_OWNER_ONLY = 0o700
_NONCE_BYTES = 16


class Workplace:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._folder = out.with_name(out.name + ".partial")
        self._mark = self._folder / "training.json"
        self.scratch = self._folder / "scratch"
        if self._folder.exists() and not (self._folder / LOCK).exists():
            raise InputError(f"{self._folder} is in the way, and is not unfinished work of Remnant's. Move it.")
        is_unfinished = self._mark.is_file() and not (out / LINEAGE).exists()
        if self._is_used() and not is_unfinished:
            raise self._not_empty()

    def _is_used(self) -> bool:
        """Whether --out is a file, or a folder with something in it."""
        return self._out.exists() and (not self._out.is_dir() or any(self._out.iterdir()))

    def _not_empty(self) -> InputError:
        return InputError(
            f"--out {self._out} is not empty, and a trainer could resume from what is there. Choose a new folder, or "
            "delete this one."
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """The copy of the data is deleted however the command ends. The mark stays if the trainer left anything."""
        lock = take_lock(self._folder, self._out)
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            lock.release()
            (self._folder / LOCK).touch()  # it also marks the folder as ours
            if (self._out / LINEAGE).exists() or not self._is_used():
                shutil.rmtree(self._folder, ignore_errors=True)

    def begin(self, identity: str) -> str:
        """The training's nonce. Only a training with the same `identity` may go on from what another one left."""
        if self._is_used():
            left = json.loads(self._mark.read_bytes())
            if left["identity"] != identity:
                raise self._not_empty()
            return str(left["nonce"])
        nonce = secrets.token_hex(_NONCE_BYTES)
        self._mark.write_text(json.dumps({"identity": identity, "nonce": nonce}))
        self._out.mkdir(mode=_OWNER_ONLY, exist_ok=True)
        return nonce
