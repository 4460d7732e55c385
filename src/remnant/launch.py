"""This process's place among those that torchrun started.

Only the command joins a group. A Python program under torchrun may call Remnant on one rank alone, and would wait
for the others for ever.
"""

import os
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

    def join(self) -> None:
        if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR")):
            self.rank, self.size, self.local_rank = (
                int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")
            )


group = _Group()
