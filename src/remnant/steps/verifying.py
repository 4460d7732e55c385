"""`verify` of what outlasts a run: a signed statement, and a model's lineage."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from remnant.backends.files import Files
from remnant.errors import InputError
from remnant.lineage import envelope
from remnant.lineage.steps import Step
from remnant.runs.seal import file_digest
from remnant.runs.signed_page import signing_of
from remnant.steps.model_files import settings_in
from remnant.wording import counted

_LONGEST_STATEMENT = 2**30  # bytes
_OTHER_KEY = "It was signed with another key than --signer."
_SAVED_OTHERWISE = (
    "It was saved with other line ends or in UTF-16, as an editor or PowerShell's > may do. Print it again with "
    "another shell."
)


class Checked(NamedTuple):
    problems: list[str]
    digest: str | None = None
    public_key: str | None = None  # that of a signature which holds
    about: str = ""


def check_statement(file: Path, signer: str | None) -> Checked:
    try:
        with file.open("rb") as stream:
            raw = stream.read(_LONGEST_STATEMENT)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check its permissions.") from None
    signing = signing_of(raw)
    if signing is None and not re.search(rb"(?i)statement on an erasure|remnant statement", raw.replace(b"\0", b"")):
        raise InputError(f"{file} is no statement. Give a run's folder, a model's, or a file of --format statement.")
    if not (signing and signing.holds):
        problem = "The statement does not match its signature." if signing else "The statement ends in no signature."
        return Checked([problem, _SAVED_OTHERWISE] if b"\0" in raw or b"\r\n" in raw else [problem])
    problems = [] if signer in (None, signing.key) else [_OTHER_KEY]
    return Checked(problems, signing.digest, signing.key, "The digest is that of the audit that it was drawn from.")


def check_lineage(folder: Path, signer: str | None) -> Checked:
    try:
        step = envelope.read(folder)
    except envelope.Altered:
        return Checked([f"{envelope.LINEAGE} does not match its signature."])
    assert step, "the caller has seen the file"
    signing = step.predicate.environment
    problems = list(_unmatched(folder, step)) if step.is_training else []
    if signer not in (None, signing.public_key):
        problems.append(_OTHER_KEY if signing.has_signer else "Nobody signed the lineage.")
    key = signing.public_key if signing.has_signer else None
    return Checked(problems, file_digest(folder / envelope.LINEAGE), key, _about(step))


def _unmatched(folder: Path, step: Step) -> Iterator[str]:
    for file in step.subject:
        path = folder / file.name
        if Path(file.name).is_absolute() or ".." in Path(file.name).parts or not path.is_file():
            yield f"{file.name} is missing."
        elif file_digest(path) != file.digest.sha256:
            yield f"{file.name} does not match its hash."
    named = {folder / file.name for file in step.subject}
    try:
        files = Files.find_model(str(folder), "MODEL")
        added = [*files.weights, *(path for save in files.other_saves for path in save), *settings_in(folder)]
        yield from (f"{path.name} was added." for path in added if path not in named)
    except InputError as error:
        yield str(error)


def _about(step: Step) -> str:
    link, data = step.predicate, step.read("data")
    unscanned = data.difference(*(earlier.made("data") for earlier in link.byproducts.earlier))
    return (
        f"`remnant {link.name}` read {counted(len(data), 'file')} on {link.environment.created[:10]}, and a scan or a "
        f"filter had written {len(data) - len(unscanned)} of them. Whom that clears is for an audit to say."
    )
