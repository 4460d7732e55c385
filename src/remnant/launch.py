"""This process's place among those that torchrun started.

Only the command joins a group. A Python program under torchrun may call Remnant on one rank alone, and would wait
for the others for ever.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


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
        place, self.rank, self.size = (self.rank, self.size), 0, 1
        try:
            yield
        finally:
            self.rank, self.size = place

    def join(self) -> None:
        if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR")):
            self.rank, self.size, self.local_rank = (
                int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")
            )


group = _Group()
