"""Processes: this one's rank among those that torchrun started, and starting workers of our own.

Only the `remnant` command joins the group. The Python functions do not: a program may call them on one rank alone,
and they would then wait for the other ranks for ever.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SAFE_PATH = "PYTHONSAFEPATH"


@dataclass
class _Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        """The leader alone prints and writes the run."""
        return self.rank == 0

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For work that only some processes will do: inside, this one acts as if there were no others."""
        before = self.rank, self.size
        self.rank = 0
        self.size = 1
        try:
            yield
        finally:
            self.rank, self.size = before

    def join(self) -> None:
        if os.environ.keys() >= {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"}:
            self.rank = int(os.environ["RANK"])
            self.size = int(os.environ["WORLD_SIZE"])
            self.local_rank = int(os.environ["LOCAL_RANK"])


group = _Group()


@contextmanager
def safe_path() -> Iterator[None]:
    """Loky starts Python without -P, so a `random.py` in the working directory would replace the standard module."""
    was_set = SAFE_PATH in os.environ
    os.environ.setdefault(SAFE_PATH, "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[SAFE_PATH]
