"""One unit of a study's work. Its outcome is saved in its folder, so any process can run it and a study can resume."""

import hashlib
import json
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from remnant.errors import InputError, described
from remnant.study.files import write_atomically

_OUTCOME = "outcome.json"
NO_RESULT = "it left no result"


class Outcome(BaseModel):
    format: Literal[1] = 1
    result: dict[str, Any] = {}
    error: str | None = None
    lasting: bool = True
    """False for a failure that the machine may have caused, such as lack of memory. A resumed study retries those."""
    seconds: float | None = None


@dataclass(frozen=True)
class Task:
    label: str
    folder: Path
    work: Callable[[Path], dict[str, Any]]
    """Is called with `folder`, and must be picklable."""

    @classmethod
    def at(cls, scratch: Path, label: str, identity: object, work: Callable[[Path], dict[str, Any]]) -> "Task":
        """A task whose folder is named by a hash of `identity`, which must hold all that the outcome depends on."""
        text = json.dumps([version("remnant"), identity], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return cls(label, scratch / f"task-{digest[:20]}", work)

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def outcome(self) -> Outcome | None:
        try:
            return Outcome.model_validate_json((self.folder / _OUTCOME).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def reset(self) -> None:
        (self.folder / _OUTCOME).unlink(missing_ok=True)

    def perform(self) -> None:
        # A Slurm job outlives a killed command, and the resumed command submits the same task again.
        with FileLock(self.folder / "lock"):
            if self.outcome():
                return
            started = time.monotonic()
            try:
                outcome = Outcome(result=self.work(self.folder))
            except (Exception, SystemExit) as error:  # users' methods and metrics run here
                outcome = _failure(error)
                with self.log.open("a", encoding="utf-8") as log:
                    traceback.print_tb(error.__traceback__, file=log)
                    print(outcome.error, file=log)  # not the error's own message, which may quote the data
            outcome.seconds = round(time.monotonic() - started, 2)
            write_atomically(self.folder / _OUTCOME, outcome.model_dump_json())


def _failure(error: BaseException) -> Outcome:
    text = str(error) if isinstance(error, InputError) else described(error)
    caused_by_machine = (
        isinstance(error, OSError | MemoryError)
        or type(error).__module__.startswith("submitit")
        or "memory" in text
        or "space left" in text
    )
    return Outcome(error=text.rstrip("."), lasting=not caused_by_machine)
