"""Hashes that show whether a run's files are as they were written. They are not a signature."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remnant.runs.schema import Seal, Summary


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_document(document: dict[str, Any]) -> str:
    """Of the content, so that a tool which lays the JSON out anew does not break it."""
    rest = document | {"seal": document["seal"]["files"]}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def seal(summary: Summary, folder: Path, files: list[Path]) -> None:
    summary.seal = Seal(sha256="", files={file.relative_to(folder).as_posix(): _digest(file) for file in sorted(files)})
    summary.seal.sha256 = _of_document(json.loads(summary.document()))


def breaches(folder: Path, stored: Seal) -> Iterator[str]:
    if _of_document(json.loads((folder / "run.json").read_bytes())) != stored.sha256:
        yield "run.json does not match its hash."
    for name, digest in stored.files.items():
        file = folder / name
        if not (file.resolve().is_relative_to(folder.resolve()) and file.is_file()):
            yield f"{name} is missing."
        elif _digest(file) != digest:
            yield f"{name} does not match its hash."
