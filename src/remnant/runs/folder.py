"""A run's folder is complete or absent: work gathers in `DIR.partial`, which is renamed at the end."""

import gc
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from remnant import progress
from remnant.errors import InputError, lack_of_room
from remnant.launch import group
from remnant.runs.run import SET_ASIDE, NewerFormat, Run, set_aside
from remnant.runs.schema import Item, Summary
from remnant.runs.seal import CLOSED, LOCK, USUAL_FILES, files_beside, is_unchanged, seal, spelled
from remnant.runs.signature import private_key, signed
from remnant.runs.signed_page import sign_page
from remnant.runs.texts import TEXTS

_SCRATCH = ".scratch"
_OWNERS_FOLDER = 0o700
_OWNERS_FILE = 0o600
_AT_WORK: ContextVar[tuple["Destination", ...]] = ContextVar("destinations", default=())


def require_kept(path: Path, what: str) -> None:
    """Refuses a path that the running command would replace when it finishes.

    Code that opens a folder calls this, since not all inputs are arguments: an adapter names its base, for example.
    """
    for destination in _AT_WORK.get():
        if path.expanduser().resolve().is_relative_to(destination.path):
            raise InputError(f"--out {destination.given} would replace {what}. Choose another folder.")


def take_lock(folder: Path, out: object) -> BaseFileLock:
    """Makes the folder of a command's unfinished work, and locks it. `out` is the --out that messages name."""
    try:
        folder.mkdir(mode=_OWNERS_FOLDER, parents=True, exist_ok=True)
        (folder / LOCK).touch()
        lock = FileLock(folder / LOCK, timeout=0)
        lock.acquire()
    except Timeout:
        raise InputError(f"another command is writing to {out}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror}. Choose another folder.") from None
    return lock


class Destination:
    """The --out folder of a run. The constructor checks that it may be used, and writes nothing."""

    def __init__(
        self,
        out: str | os.PathLike[str],
        overwrite: bool,
        inputs: Iterable[object] = (),
        sign: str | os.PathLike[str] | None = None,
    ) -> None:
        """`inputs` are paths that must not be replaced. `sign` is the file of the key to sign the run with."""
        self.key = None if sign is None else private_key(sign)
        self.started = time.monotonic()
        self.given = out
        self._overwrite = overwrite
        self.path = Path(out).expanduser().resolve()
        self._check()
        self.partial = self.path.with_name(self.path.name + ".partial")
        self.scratch = self.partial / _SCRATCH  # kept for resuming if the run is killed, and deleted when it finishes
        self.keep([*inputs, sign])
        if self.partial.exists() and not (_is_empty(self.partial) or (self.partial / LOCK).exists()):
            raise InputError(f"{self.partial} is in the way, and is not unfinished work of Remnant's. Move it.")

    def keep(self, inputs: Iterable[object]) -> None:
        """Refuses to go on if any of these paths would be deleted or replaced."""
        for source in inputs:
            if not isinstance(source, str | os.PathLike):
                continue
            path = Path(source).expanduser().resolve()
            if path.is_relative_to(self.path) or path.is_relative_to(self.partial):
                raise InputError(
                    f"--out {self.given} would replace the input {os.fspath(source)}. Choose another folder."
                )

    def _check(self) -> None:
        """Refuses a folder that holds anything, but for a run's own files under --overwrite."""
        if not self.path.exists() or _is_empty(self.path):
            return
        stored_seal = None
        state = "a run"
        try:
            stored_seal = Run.read(self.path).seal
        except NewerFormat:
            raise
        except InputError:
            if not all((self.path / name).is_file() for name in USUAL_FILES[1:]):
                raise InputError(f"--out {self.given} exists and is not a run. Choose a new or empty folder.") from None
            state = "a damaged run"
        if not self._overwrite:
            raise InputError(f"--out {self.given} already holds {state}. Choose another folder, or add --overwrite.")

        # A file that someone has changed since, such as weights saved over the run's own, is no longer the run's.
        hashes = stored_seal.files if stored_seal else {}
        for name in files_beside(self.path, (*USUAL_FILES, TEXTS, CLOSED)):
            file = self.path / name
            if not (name in hashes and file.is_file() and is_unchanged(file, hashes[name])):
                raise InputError(
                    f"--out {self.given} holds {name}, which its run is not known to have written, and --overwrite "
                    "replaces only a run's own files. Move that away, delete the folder yourself, or choose another."
                )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Locks `partial` for this process. Bad input leaves nothing behind; any other stop leaves work to resume."""
        outer = _AT_WORK.set((*_AT_WORK.get(), self))
        try:
            with self._holding() if group.leads else nullcontext():
                yield
        finally:
            _AT_WORK.reset(outer)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        lock = take_lock(self.partial, self.given)
        thresholds = gc.get_threshold()
        try:
            # A run makes millions of small objects that live to its end. Searching all of them for cycles at Python's
            # usual pace takes a quarter of a small model's audit. Young garbage is still collected as usual.
            gc.set_threshold(*thresholds[:2], 10_000)
            self._put_back()
            self._clear_partial()
            yield
        except InputError:
            if self.scratch.is_dir() and _is_empty(self.scratch) and not (self.partial / "run.json").exists():
                shutil.rmtree(self.partial, ignore_errors=True)
            raise
        except Exception as error:
            why = lack_of_room(error)
            if not why:
                raise
            advice = "Make room; the same command resumes."
            raise InputError(f"cannot write to --out {self.given}: {why}. {advice}") from None
        finally:
            gc.set_threshold(*thresholds)
            lock.release()
            with suppress(OSError):  # the folder is gone, or the disk is full
                (self.partial / LOCK).touch()  # it also marks the folder as ours

    def _clear_partial(self) -> None:
        """Deletes what a stopped command left, but for the work that can be resumed."""
        for stale in self.partial.iterdir():
            if stale.name in (LOCK, _SCRATCH):
                continue
            if stale.is_dir():
                shutil.rmtree(stale)
            else:
                stale.unlink()
        self.scratch.mkdir(exist_ok=True)

    def _put_back(self) -> None:
        """Undoes a replacement that was killed half way."""
        for old in set_aside(self.path):
            if self.path.exists():
                progress.notice(f"warning: {old.parent} is left from replacing {self.given}. Delete it if unwanted.")
                continue
            old.rename(self.path)
            old.parent.rmdir()
            progress.notice(f"warning: a command was stopped while replacing {self.given}. The old run is back there.")
            self._check()

    def finish(
        self, summary: Summary, items: Sequence[Item], report: str, statements: Sequence[Callable[[], str]] = ()
    ) -> Run:
        """Writes the run's files and their hashes, and moves the folder into place.

        `statements` are drawn and signed once the run is, since they quote its digest.
        """
        if not group.leads:
            return Run.at(self.path, summary)
        summary.inputs["items"] = len(items)
        summary.inputs.pop("statements", None)
        if self.key:
            summary.inputs["statements"] = len(statements)
        with (self.partial / "items.jsonl").open("w", encoding="utf-8") as file:
            encode = json.JSONEncoder(allow_nan=False).encode
            file.writelines(encode(item.line()) + "\n" for item in items)
        (self.partial / "report.html").write_text(report, encoding="utf-8")
        self._write_sealed(summary, statements)

        self._check()  # the place may have been taken while we worked
        shutil.rmtree(self.scratch)
        if _is_empty(self.path):
            self._fill_empty()
        else:
            self._swap_in()
        (self.path / LOCK).unlink(missing_ok=True)
        return Run.at(self.path, summary)

    def _write_sealed(self, summary: Summary, statements: Sequence[Callable[[], str]]) -> None:
        """Writes `run.json` with the hashes of the other files, and closes them all to other users."""
        run_file = self.partial / "run.json"
        paths = [
            path for path in self.partial.rglob("*") if not path.is_relative_to(self.scratch) and path.name != LOCK
        ]
        seal(summary, self.partial, [path for path in paths if path.is_file() and path != run_file])
        if self.key and summary.seal:
            digest = summary.seal.sha256
            summary.seal.signature = signed(digest, self.key)
            summary.seal.statements = [sign_page(draw(), digest, self.key) for draw in statements]
        run_file.write_bytes(spelled(summary.document()))
        for path in (*paths, run_file):
            if not path.is_symlink():
                path.chmod(_OWNERS_FOLDER if path.is_dir() else _OWNERS_FILE)

    def _swap_in(self) -> None:
        if not self.path.exists():
            self.partial.rename(self.path)
            return
        aside = Path(tempfile.mkdtemp(prefix=self.path.name + SET_ASIDE, dir=self.path.parent))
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
