"""A run's folder is complete or absent: work gathers in `DIR.partial`, which is renamed at the end."""

import errno
import gc
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from remnant.errors import InputError
from remnant.launch import group
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.runs.seal import seal

_LOCK = ".remnant.lock"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SCRATCH = ".scratch"


class Destination:
    """Where a run will go. Making one checks the place and writes nothing."""

    def __init__(self, out: str | os.PathLike[str], overwrite: bool, inputs: Iterable[object] = ()) -> None:
        self.started = time.monotonic()
        self._given = out
        self._overwrite = overwrite
        self.path = Path(out).expanduser().resolve()
        self._check()
        self.partial = self.path.with_name(self.path.name + ".partial")
        self.scratch = self.partial / _SCRATCH
        """Survives a killed run, and is dropped from a finished one."""
        self.keep(inputs)
        if self.partial.exists() and not (_is_empty(self.partial) or (self.partial / _LOCK).exists()):
            raise InputError(f"{self.partial} is in the way, and is not unfinished work of Remnant's. Move it.")

    def keep(self, inputs: Iterable[object]) -> None:
        """Refuses to go on if any of these paths would be deleted or replaced."""
        for source in inputs:
            if isinstance(source, str | os.PathLike):
                path = Path(source).expanduser().resolve()
                if path.is_relative_to(self.path) or path.is_relative_to(self.partial):
                    raise InputError(
                        f"--out {self._given} would replace the input {os.fspath(source)}. Choose another folder."
                    )

    def _check(self) -> None:
        if not self.path.exists() or _is_empty(self.path):
            return
        try:
            Run.load(self.path)
        except InputError:
            raise InputError(f"--out {self._given} exists and is not a run. Choose a new or empty folder.") from None
        if not self._overwrite:
            raise InputError(f"--out {self._given} already holds a run. Choose another folder, or add --overwrite.")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Holds `partial` for this process. Bad input leaves nothing behind; any other stop leaves work to resume."""
        if not group.leads:
            yield
            return
        try:
            self.partial.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.partial / _LOCK).touch()
            lock = FileLock(self.partial / _LOCK, timeout=0)
            lock.acquire()
        except Timeout:
            raise InputError(f"another command is writing to {self._given}. Wait, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"cannot write to --out {self._given}: {error.strerror}. Choose another folder.") from None
        thresholds = gc.get_threshold()
        try:
            # A run makes millions of small objects that live to its end. Searching all of them for cycles at Python's
            # usual pace takes a quarter of a small model's audit. Young garbage is still collected as usual.
            gc.set_threshold(*thresholds[:2], 10_000)
            for stale in self.partial.iterdir():
                if stale.name not in (_LOCK, _SCRATCH):
                    shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
            self.scratch.mkdir(exist_ok=True)
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise InputError(
                f"cannot write to --out {self._given}: {error.strerror}. Make room; the same command resumes."
            ) from None
        except InputError:
            if self.scratch.is_dir() and _is_empty(self.scratch) and not (self.partial / "run.json").exists():
                shutil.rmtree(self.partial, ignore_errors=True)
            raise
        finally:
            gc.set_threshold(*thresholds)
            lock.release()
            if self.partial.is_dir():
                (self.partial / _LOCK).touch()  # it also marks the folder as ours

    def finish(self, summary: Summary, items: Sequence[Item], report: str) -> Run:
        if not group.leads:
            return Run.at(self.path, summary)
        summary.inputs["items"] = len(items)
        with (self.partial / "items.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(item.line(), allow_nan=False) + "\n" for item in items)
        (self.partial / "report.html").write_text(report, encoding="utf-8")
        own = [path for path in self.partial.rglob("*") if not path.is_relative_to(self.scratch) and path.name != _LOCK]
        seal(summary, self.partial, [path for path in own if path.is_file() and path != self.partial / "run.json"])
        (self.partial / "run.json").write_text(summary.document(), encoding="utf-8")
        for path in (*own, self.partial / "run.json"):
            if not path.is_symlink():
                path.chmod(0o700 if path.is_dir() else 0o600)
        self._check()  # the place may have been taken while we worked
        shutil.rmtree(self.scratch)
        if self.path.exists() and _is_empty(self.path):
            self._fill_empty()
        else:
            self._swap_in()
        (self.path / _LOCK).unlink(missing_ok=True)
        return Run.at(self.path, summary)

    def _swap_in(self) -> None:
        if not self.path.exists():
            self.partial.rename(self.path)
            return
        aside = Path(tempfile.mkdtemp(prefix=self.path.name + ".replaced-", dir=self.path.parent))
        self.path.rename(aside / self.path.name)
        self.partial.rename(self.path)
        shutil.rmtree(aside)

    def _fill_empty(self) -> None:
        """An empty folder may be a mount point or the working directory, so it is filled, with `run.json` last."""
        for entry in sorted(self.partial.iterdir(), key=lambda entry: entry.name == "run.json"):
            shutil.move(entry, self.path / entry.name)
        self.partial.rmdir()


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())
