"""Checkpoints, from which the same command resumes. They are safetensors and JSON, with no pickle.

In a checkpoint's tensors, `weight/NAME` is the parameter NAME, `KEY/NAME` is the entry KEY of the optimizer's state for
that parameter, and `method state/KEY` is the method's `step.state[KEY]`.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from remnant import progress
from remnant.backends.files import digest_of_files, joined_digest
from remnant.backends.hf import collective
from remnant.errors import InputError, first_line
from remnant.launch import group
from remnant.train.parallel import is_sharded, local

FORMAT = 1
_INDEX = "checkpoint.json"
_TENSOR_FILES = "checkpoint-*.safetensors"
_WEIGHT = "weight/"
_METHOD_STATE = "method state/"

# For timing the saves where --save-every is not given.
_WORK_PER_SAVE = 20  # training goes on for at least so many times as long as a save takes
_SHARE_AT_RISK = 0.25  # where saving is cheaper than that, it waits for this share of the time trained so far,
_SECONDS_AT_RISK = 600  # but no longer than this
_TENSORS_PER_WEIGHT = 3  # the weight and AdamW's two moments
_BYTES_PER_SECOND = 1e9  # the disk's assumed speed, until a save has been timed

Tensors = Mapping[str, Tensor]


@dataclass
class History:
    alpha: float
    curve: list[dict[str, float]] = field(default_factory=list)
    """One entry for each step taken."""
    evaluations: list[dict[str, float]] = field(default_factory=list)


class Checkpoints:
    """Keeps the latest checkpoint. Its index is replaced last, so a kill at any moment leaves a complete one."""

    def __init__(self, folder: Path, identity: str, every: int | None, code: str | None = None) -> None:
        """A checkpoint resumes only with the same `identity` and `code`, the hash of a user's method's file."""
        self._folder = folder
        self._identity = identity
        self._every = every
        self._code = code
        self._started = self._last_saved = time.monotonic()
        self._seconds_to_save: float | None = None
        self.step: int | None = None
        """The step of the checkpoint on disk."""
        self.resumed_from: int | None = None

    @staticmethod
    def discard(folder: Path) -> None:
        for file in (folder / _INDEX, *folder.glob(_TENSOR_FILES)):
            file.unlink(missing_ok=True)

    def is_due(self, step: int, parameters: Tensors) -> bool:
        """Unless a period is set, saving takes at most a twentieth of the time, and becomes rarer as a run goes on."""
        if step in (0, self.step):
            return False
        if self._every:
            return step % self._every == 0
        cost = self._seconds_to_save or _estimated_seconds(parameters)
        now = time.monotonic()
        at_risk = min(_SHARE_AT_RISK * (now - self._started), _SECONDS_AT_RISK)
        return now - self._last_saved >= max(_WORK_PER_SAVE * cost, at_risk)

    def save(self, parameters: Tensors, optimizer: Any, state: Tensors, history: History) -> None:
        began = time.monotonic()
        step = len(history.curve)
        digest = None
        if _writer_rank(parameters) == group.rank:
            file = self._file(step, parameters)
            save_file(_tensors_to_save(parameters, optimizer, state), file)
            _flush(file)
            digest = _digest(file, history)
        digests = collective.gathered(digest)  # which also waits for every process's file
        if group.leads:
            index = {"format": FORMAT, "identity": self._identity, "history": asdict(history), "sha256": digests}
            replace_json(self._folder / _INDEX, index | {"code": self._code})
            for old in self._folder.glob(_TENSOR_FILES):
                if not old.name.startswith(self._prefix(step)):
                    old.unlink()
        self.step = step
        self._last_saved = time.monotonic()
        self._seconds_to_save = self._last_saved - began

    def restore(self, parameters: Tensors, optimizer: Any, state: dict[str, Tensor]) -> History | None:
        """Loads the checkpoint into these, and returns its history. None if there is no checkpoint of this training."""
        index_file = self._folder / _INDEX
        if not index_file.is_file():
            return None
        try:
            # The checkpoints of earlier releases have no "code" and no "sha256".
            index = {"code": self._code} | json.loads(index_file.read_bytes())
            if (index["format"], index["identity"], index["code"]) != (FORMAT, self._identity, self._code):
                progress.notice("warning: the unfinished run had other inputs or settings, so training starts afresh.")
                return None
            history = History(**index["history"])
            file = self._file(len(history.curve), parameters)
            if "sha256" in index and _digest(file, history) not in index["sha256"]:
                raise ValueError(f"{file.name} does not match its hash")
            tensors = load_file(file)
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise damaged(self._folder, error) from None
        _load_tensors(parameters, optimizer, state, tensors)
        self.step = self.resumed_from = len(history.curve)
        return history

    def _prefix(self, step: int) -> str:
        return f"checkpoint-{self._identity[:12]}-{step}-"

    def _file(self, step: int, parameters: Tensors) -> Path:
        return self._folder / f"{self._prefix(step)}{_writer_rank(parameters)}.safetensors"


def replace_json(file: Path, value: Any) -> None:
    """Writes the file so that a kill at any moment leaves either the old content or the new."""
    unfinished = file.with_suffix(".new")
    unfinished.write_text(json.dumps(value))
    _flush(unfinished)
    unfinished.replace(file)


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"the checkpoint is damaged ({first_line(error)}). Delete {folder.parent} to start afresh.")


def _writer_rank(parameters: Tensors) -> int:
    """The process that saves this one's tensors: itself under FSDP, and else the leader."""
    return group.rank if any(map(is_sharded, parameters.values())) else 0


def _estimated_seconds(parameters: Tensors) -> float:
    size: int = sum(local(parameter).nbytes for parameter in parameters.values())
    return _TENSORS_PER_WEIGHT * size / _BYTES_PER_SECOND


def _tensors_to_save(parameters: Tensors, optimizer: Any, state: Tensors) -> dict[str, Tensor]:
    tensors = {_METHOD_STATE + key: tensor for key, tensor in state.items()}
    seen = set()
    for name, parameter in parameters.items():
        tensors[_WEIGHT + name] = parameter
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, int | float):
                tensors[f"{key}/{name}"] = torch.tensor(value, dtype=torch.float64)
            elif value is not None:
                # safetensors takes no tensor twice, and 8-bit optimizers share their code books.
                tensors[f"{key}/{name}"] = value.clone() if id(value) in seen else value
                seen.add(id(value))
    return {key: local(tensor).detach().contiguous() for key, tensor in tensors.items()}


@torch.no_grad()
def _load_tensors(parameters: Tensors, optimizer: Any, state: dict[str, Tensor], tensors: Tensors) -> None:
    device = next(iter(parameters.values())).device
    optimizer_state: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for label, tensor in tensors.items():
        key, _, name = label.partition("/")
        if label.startswith(_METHOD_STATE):
            state[name] = _placed(tensor, parameters.get(name), device)
        elif not label.startswith(_WEIGHT):
            optimizer_state[name][key] = tensor
    _load_optimizer(parameters, optimizer, optimizer_state)  # first, as its step changes the weights
    for name, parameter in parameters.items():
        local(parameter).copy_(tensors[_WEIGHT + name])


def _load_optimizer(parameters: Tensors, optimizer: Any, saved: Mapping[str, Tensors]) -> None:
    """One step on zeros makes the optimizer lay out its state, be it sharded, paged or in 8 bits. It is then filled."""
    for name, parameter in parameters.items():
        parameter.grad = torch.zeros_like(parameter) if name in saved else None
    optimizer.step()
    for name, parameter in parameters.items():
        parameter.grad = None
        for key, tensor in saved.get(name, {}).items():
            state = optimizer.state[parameter]
            laid_out = state.get(key)
            if isinstance(laid_out, Tensor):
                local(laid_out).copy_(tensor)
            elif isinstance(laid_out, int | float):
                state[key] = type(laid_out)(tensor.item())
            else:
                state[key] = _placed(tensor, parameter, parameter.device)


def _placed(saved: Tensor, parameter: Tensor | None, device: torch.device) -> Tensor:
    """A saved tensor on the device. If it has the shape of its parameter's shard, it is sharded alike."""
    if parameter is None or saved.shape != local(parameter).shape:
        return saved.to(device, copy=True)
    placed = torch.zeros_like(parameter, dtype=saved.dtype)
    local(placed).copy_(saved)
    return placed


def _digest(file: Path, history: History) -> str:
    return joined_digest([digest_of_files([file]), json.dumps(asdict(history))])


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
