"""Telling a model that was only saved again, in other files or another type, from one that was trained."""

import hashlib
import json
import struct
from collections.abc import Iterator
from pathlib import Path

from remnant.backends.files import Files

_TORCH_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_BYTES_PER_NUMBER = {"F32": 4, "F16": 2, "BF16": 2}
_SAMPLED = 2**18  # numbers at the start of each matrix
_LENGTH = struct.Struct("<Q")


def content_digest(files: Files, like: str | None = None) -> str | None:
    """`TYPE:HASH` of the numbers, as stored, or once they are converted to the type of the digest `like`."""
    dtype = like.partition(":")[0] if like else None
    hashes = {}
    try:
        for path in files.weights:
            if path.suffix != ".safetensors":
                continue
            for name, stored_dtype, numbers in _matrices(path):
                dtype = dtype or stored_dtype
                hashes[name] = hashlib.sha256(_converted(numbers, stored_dtype, dtype)).hexdigest()
    except (struct.error, ValueError, LookupError, TypeError, AttributeError):  # loading it will say what is damaged
        return None
    if not hashes:
        return None
    digest = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
    return f"{dtype}:{digest}"


def _matrices(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each matrix's name, type and first numbers.

    A safetensors file holds the length of a JSON header, then that header, and then the numbers.
    """
    with path.open("rb") as file:
        (header_length,) = _LENGTH.unpack(file.read(_LENGTH.size))
        header = json.loads(file.read(min(header_length, path.stat().st_size)))
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            dtype = tensor["dtype"]
            if dtype in _TORCH_NAMES and len(tensor["shape"]) > 1:
                start, end = tensor["data_offsets"]
                file.seek(_LENGTH.size + header_length + start)
                yield name, dtype, file.read(min(end - start, _SAMPLED * _BYTES_PER_NUMBER[dtype]))


def _converted(numbers: bytes, stored_dtype: str, dtype: str) -> bytes:
    if stored_dtype == dtype:
        return numbers
    import torch

    stored = torch.frombuffer(bytearray(numbers), dtype=getattr(torch, _TORCH_NAMES[stored_dtype]))
    converted = stored.to(getattr(torch, _TORCH_NAMES[dtype]))
    return converted.view(torch.uint8).numpy().tobytes()
