"""`lineage.json`: a step in a DSSE envelope, signed with Ed25519."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error
from securesystemslib.signer import CryptoSigner, SSlibKey

from remnant.errors import InputError
from remnant.lineage.steps import FORMAT, Step
from remnant.runs.run import NewerFormat

LINEAGE = "lineage.json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_SIGNATURES = 1  # an envelope has exactly this many


class Altered(InputError):
    """A lineage.json that is not as it was written."""


def write(folder: Path, step: Step, key: Ed25519PrivateKey | None = None) -> None:
    """Without `key`, the signature is by a key that is thrown away. That names nobody, and still shows any edit."""
    private = key or Ed25519PrivateKey.generate()
    signing = {"public_key": private.public_key().public_bytes_raw().hex(), "has_signer": key is not None}
    step = step.with_link(environment=step.predicate.environment.model_copy(update=signing))
    envelope = Envelope(step.model_dump_json().encode(), _PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(private))
    unfinished = folder / f".{LINEAGE}"
    unfinished.write_bytes(_bytes_of(envelope))
    unfinished.replace(folder / LINEAGE)


def read(folder: Path) -> Step | None:
    """None if the folder has no lineage. Raises `Altered` if any byte of it has changed."""
    file = folder / LINEAGE
    if not os.path.isfile(file):  # noqa: PTH113 (Path raises in a folder that may not be read)
        return None
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check its permissions.") from None
    try:
        envelope = Envelope.from_dict(json.loads(raw))
        statement = json.loads(envelope.payload)
        environment = statement["predicate"]["environment"]
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(environment["public_key"]))
        envelope.verify([SSlibKey.from_crypto(key)], threshold=_SIGNATURES)
        if environment["format"] > FORMAT:
            raise NewerFormat(f"{file} has format {environment['format']}, and this release reads {FORMAT}. Upgrade.")
        if len(envelope.signatures) == _SIGNATURES and raw == _bytes_of(envelope):
            return Step.model_validate(statement)
    except NewerFormat:  # it is a ValueError too
        raise
    except (Error, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise Altered(f"{file} does not match its signature. Restore it.")


def intact_in(folders: Iterable[Path]) -> Iterator[Step]:
    """The lineages in folders that need not have one. Other programs write files of this name too."""
    for folder in dict.fromkeys(folders):
        with suppress(Altered):
            if step := read(folder):
                yield step


def of_data(paths: Iterable[Path], digests: Iterable[str]) -> list[Step]:
    """The scans and filters that wrote any of these files, as far as the files still lie in their folders."""
    wanted = set(digests)
    folders = []
    for path in paths:
        place = path.expanduser().resolve()
        folders += [place, *place.parents]
    return [step for step in intact_in(folders) if step.made("data") & wanted]


def _bytes_of(envelope: Envelope) -> bytes:
    """The signature covers only the payload, so an envelope must have exactly these bytes to count as unchanged."""
    document = envelope.to_dict()
    document["signatures"] = [{"keyid": entry["keyid"], "sig": entry["sig"]} for entry in document["signatures"]]
    return json.dumps(document, sort_keys=True).encode()
