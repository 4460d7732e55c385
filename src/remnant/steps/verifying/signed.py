"""Verifying what outlasts a run: a signed statement, and a model's lineage.

In this package, `digest` is the one that the user expects, and `key` the public key of --signer.
"""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from remnant.backends.files import Files
from remnant.errors import InputError
from remnant.lineage import envelope
from remnant.lineage.steps import Step
from remnant.runs.seal import file_digest
from remnant.runs.signature import key_fingerprint
from remnant.runs.signed_page import signing_of
from remnant.steps.model_files import settings_in
from remnant.steps.verifying.result import SIGNED_BY_SOMEONE, SIGNED_BY_THE_KEY, Verification
from remnant.wording import counted

_LONGEST_STATEMENT = 2**30  # bytes
_LIKE_A_STATEMENT = re.compile(rb"(?i)statement on an erasure|remnant statement")
_OTHER_KEY = "It was signed with another key than --signer."
_SAVED_OTHERWISE = (
    "It was saved with other line ends or in UTF-16, as an editor or PowerShell's > may do. Print it again with "
    "another shell."
)


def verify_statement(file: Path, digest: str | None, key: str | None) -> Verification:
    try:
        with file.open("rb") as stream:
            page = stream.read(_LONGEST_STATEMENT)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check its permissions.") from None
    signing = signing_of(page)
    if signing is None and not _LIKE_A_STATEMENT.search(page.replace(b"\0", b"")):
        raise InputError(f"{file} is no statement. Give a run's folder, a model's, or a file of --format statement.")

    if signing and signing.holds:
        note = "The digest is that of the audit that it was drawn from."
        result = Verification(digest=signing.digest, signer=key_fingerprint(signing.key), note=note)
        if key not in (None, signing.key):
            result.problems.append(_OTHER_KEY)
    else:
        problem = "The statement does not match its signature." if signing else "The statement ends in no signature."
        result = Verification([problem])
        if b"\0" in page or b"\r\n" in page:
            result.problems.append(_SAVED_OTHERWISE)
    return _completed(result, digest, key)


def verify_lineage(folder: Path, digest: str | None, key: str | None) -> Verification:
    try:
        step = envelope.read(folder)
    except envelope.Altered:
        return _completed(Verification([f"{envelope.LINEAGE} does not match its signature."]), digest, key)
    assert step, "the caller has seen the file"

    result = Verification(digest=file_digest(folder / envelope.LINEAGE), note=_about(step))
    if step.is_training:
        result.problems += _changed_files(folder, step)
    signing = step.predicate.environment
    if signing.has_signer:
        result.signer = key_fingerprint(signing.public_key)
    if key not in (None, signing.public_key):
        result.problems.append(_OTHER_KEY if signing.has_signer else "Nobody signed the lineage.")
    return _completed(result, digest, key)


def _completed(result: Verification, digest: str | None, key: str | None) -> Verification:
    """Compares the digest, and ends the note with how far the signature can be trusted."""
    if digest not in (None, result.digest):
        result.problems.append("Its digest is not the one given.")
    if not result.signer:
        trust = "No signature says who made it."
    elif not key:
        trust = SIGNED_BY_SOMEONE
    elif result.problems:
        trust = ""
    else:
        trust = SIGNED_BY_THE_KEY
    result.note = f"{result.note} {trust}".strip()
    return result


def _changed_files(folder: Path, step: Step) -> Iterator[str]:
    for file in step.subject:
        name = Path(file.name)
        if name.is_absolute() or ".." in name.parts or not (folder / name).is_file():
            yield f"{file.name} is missing."
        elif file_digest(folder / name) != file.digest.sha256:
            yield f"{file.name} does not match its hash."

    named = {folder / file.name for file in step.subject}
    try:
        model = Files.find_model(str(folder), "MODEL")
        for path in chain(model.weights, *model.other_saves, settings_in(folder)):
            if path not in named:
                yield f"{path.name} was added."
    except InputError as error:
        yield str(error)


def _about(step: Step) -> str:
    link = step.predicate
    data = step.read("data")
    unscanned = data.difference(*(earlier.made("data") for earlier in link.byproducts.earlier))
    return (
        f"`remnant {link.name}` read {counted(len(data), 'file')} on {link.environment.created[:10]}, and a scan or a "
        f"filter had written {len(data) - len(unscanned)} of them. Whom that clears is for an audit to say."
    )
