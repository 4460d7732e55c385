"""Hashes that show whether a run's files are as they were written."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from remnant.errors import InputError
from remnant.runs import signed_page, upgrade
from remnant.runs.schema import Seal, Summary
from remnant.runs.signature import signature_problems

LOCK = ".remnant.lock"
USUAL_FILES = ("run.json", "items.jsonl", "report.html")
CLOSED = "closed.txt"
CLEAR_FILES = ("facts.jsonl", "review.csv", "items.jsonl", "report.html")
"""What `close` may delete from a scan. It leaves `CLOSED` in their place."""
_LITTER = (LOCK, ".DS_Store", "Thumbs.db", "desktop.ini")  # files that programs add to a folder by themselves


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _run_digest(document: str | bytes) -> str:
    """The hash of run.json's content, not of its bytes, so that reformatting the JSON does not change it.

    Of the seal it covers only the hashes of the other files.
    """
    content = json.loads(document)
    content["seal"] = content["seal"]["files"]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def seal(summary: Summary, folder: Path, files: list[Path]) -> None:
    digests = {file.relative_to(folder).as_posix(): file_digest(file) for file in sorted(files)}
    summary.seal = Seal(sha256="", files=digests)
    summary.seal.sha256 = _run_digest(summary.document())


def alterations(folder: Path, run: Summary) -> Iterator[str]:
    """A sentence for each of the run's files that is missing, or does not match its hash."""
    if run.seal is None:
        if not upgrade.is_older_than_seals(folder, run):
            yield "run.json has lost its hashes."
        return
    document = (folder / "run.json").read_bytes()
    if _run_digest(document) != run.seal.sha256:
        yield "run.json does not match its hash."
    yield from signature_problems(run.seal)
    yield from _beyond_the_digest(document, run, run.seal)
    for name, digest in run.seal.files.items():
        file = folder / name
        if name in CLEAR_FILES and is_closed(folder, run) and not file.exists():
            continue
        is_outside = Path(name).is_absolute() or ".." in Path(name).parts
        if is_outside or not os.path.isfile(file):  # noqa: PTH113 (Path raises for a long name)
            yield f"{name} is missing."
        elif not is_unchanged(file, digest):
            yield f"{name} does not match its hash."


def is_closed(folder: Path, run: Summary) -> bool:
    return run.kind == "scan" and (folder / CLOSED).is_file()


def _beyond_the_digest(document: bytes, run: Summary, seal: Seal) -> Iterator[str]:
    """Changes that the digest cannot show: to the seal itself, and to how a signed run.json is spelled."""
    for part in filter(None, (seal, seal.signature, *seal.statements)):
        for added in part.model_extra or ():
            yield f'The key "{added[:40]}" was added to the seal in run.json.'
    key = seal.signature.public_key if seal.signature else ""
    valid_pages = {page.sha256 for page in seal.statements if signed_page.holds(page, seal.sha256, key)}
    if not len(valid_pages) == len(seal.statements) == run.inputs.get("statements", 0):
        yield "The signatures of the statements in run.json do not hold."
    if "statements" not in run.inputs:  # only a signed run counts them
        return
    if not seal.signature or "statements" not in json.loads(document)["seal"]:
        yield "run.json has lost a signature."
    elif document != spelled(document):
        yield "run.json is not spelled as it was signed. An editor or git may have changed its layout or line ends."


def spelled(document: str | bytes) -> bytes:
    """The bytes that run.json is written as, and that a signed one must keep."""
    text = json.dumps(json.loads(document), indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def is_unchanged(file: Path, digest: str) -> bool:
    try:
        return file_digest(file) == digest
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check its permissions.") from None


def files_beside(folder: Path, known: Collection[str]) -> list[str]:
    """The files in the folder, at any depth, besides the `known`. A link to a folder counts as a file."""
    names = set()
    for path in folder.rglob("*"):
        if path.name not in _LITTER and (path.is_symlink() or not path.is_dir()):
            names.add(path.relative_to(folder).as_posix())
    return sorted(names.difference(known))
