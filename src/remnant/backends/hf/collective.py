"""Communication between the processes of a torchrun group. With one process, nothing is sent."""

import atexit
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from remnant.launch import group

T = TypeVar("T")


def connect() -> None:
    if group.size > 1 and not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        timeout = timedelta(hours=12)  # one process's share may take far longer than another's
        distributed.init_process_group(backend, timeout=timeout)
        atexit.register(distributed.destroy_process_group)


def gathered(value: T) -> list[T]:
    """Every process's value, by rank. No process returns before all have called."""
    if group.size == 1:
        return [value]
    connect()
    values: list[Any] = [None] * group.size
    distributed.all_gather_object(values, value)
    return values


def from_leader(value: T) -> T:
    """The first process's value, in every process."""
    return gathered(value if group.leads else None)[0]  # type: ignore[return-value]


def barrier() -> None:
    gathered(None)


def part(items: Sequence[T], index: int, parts: int) -> Sequence[T]:
    """Slice number `index` of `parts` contiguous slices of nearly equal length."""
    start = len(items) * index // parts
    end = len(items) * (index + 1) // parts
    return items[start:end]


def own_part(items: Sequence[T]) -> Sequence[T]:
    return part(items, group.rank, group.size)
