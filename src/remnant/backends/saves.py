"""Checking that all the weight files in one folder hold the same model."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers.modeling_utils import load_state_dict

from remnant.backends.files import Files, is_usual_save


def unread_saves(files: Files) -> list[str]:
    """The names of weight files that cannot be compared with the loaded ones. Raises if any other differs.

    Many published models come in two formats, so a second copy of the same tensors is allowed.
    """
    unread = []
    loaded: dict[str, str] = {}
    for shards in files.other_saves:
        file = shards[0]
        if file.suffix not in (".safetensors", ".bin"):
            unread.append(file.name)
            continue
        loaded = loaded or _tensor_digests(files.weights)
        other = _tensor_digests(shards)
        if loaded.keys().isdisjoint(other) and not is_usual_save(file):  # another layout, or an extra head
            unread.append(file.name)
        elif not _is_same_model(loaded, other):
            raise files.two_models(file)
    return unread


def _is_same_model(loaded: dict[str, str], other: dict[str, str]) -> bool:
    """The other save may hold more: older ones keep constant buffers, and tied weights under both of their names."""
    other_weights = {digest for name, digest in other.items() if name.endswith(".weight")}
    return loaded.items() <= other.items() and other_weights.issubset(loaded.values())


def _tensor_digests(files: Iterable[Path]) -> dict[str, str]:
    digests = {}
    for file in files:
        for name, tensor in load_state_dict(file).items():
            raw = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
            digests[name] = hashlib.sha256(raw).hexdigest()
    return digests
