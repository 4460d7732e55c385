"""Ed25519 signatures over a run's digest."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from remnant.errors import InputError
from remnant.runs.schema import Seal, Signature

PASSPHRASE_VARIABLE = "REMNANT_SIGN_PASSPHRASE"
_LONGEST_KEY = 2**16  # bytes
_MAKE = "openssl genpkey -algorithm ed25519 -out key.pem"
_EXTRACT = "openssl pkey -in key.pem -pubout -out key.pub"


def _read(path: str | os.PathLike[str], option: str, advice: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(_LONGEST_KEY).strip()
    except OSError as error:  # the value is not quoted, as it may be the key itself
        raise InputError(f"cannot read the file of {option}: {error.strerror}. Make one with: {advice}") from None


def private_key(path: str | os.PathLike[str]) -> Ed25519PrivateKey:
    """The key of --sign, in PEM or OpenSSH format."""
    raw = _read(path, "--sign", _MAKE)
    passphrase = os.environ.get(PASSPHRASE_VARIABLE, "").encode() or None
    load = serialization.load_ssh_private_key if b"OPENSSH" in raw else serialization.load_pem_private_key
    try:
        key = load(raw, passphrase)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"--sign {os.fspath(path)} is no Ed25519 private key, or {PASSPHRASE_VARIABLE} is not its passphrase. "
            f"Make one with: {_MAKE}"
        )
    return key


def public_key(path: str | os.PathLike[str]) -> str:
    """The key of --signer, in hexadecimal."""
    raw = _read(path, "--signer", _EXTRACT)
    load = serialization.load_ssh_public_key if raw.startswith(b"ssh-") else serialization.load_pem_public_key
    try:
        key = load(raw)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"--signer {os.fspath(path)} is no Ed25519 public key. Make it with: {_EXTRACT}")
    return key.public_bytes_raw().hex()


def signed(digest: str, key: Ed25519PrivateKey) -> Signature:
    return Signature(public_key=key.public_key().public_bytes_raw().hex(), value=key.sign(digest.encode()).hex())


def key_fingerprint(public_key: str) -> str:
    """The SHA-256 of the public key's 32 bytes."""
    return hashlib.sha256(bytes.fromhex(public_key)).hexdigest()


def is_signed(message: bytes, signature: str, key: str) -> bool:
    """`signature` and `key` must be in lower-case hexadecimal. Any other spelling is an edit, and is refused."""
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return bytes.fromhex(key + signature).hex() == key + signature


def signature_problems(seal: Seal | None, signer: str | None = None) -> Iterator[str]:
    """What is wrong with the run's signature. `signer` is the public key that must have made it."""
    if not (seal and seal.signature):
        if signer is not None:
            yield "The run is not signed."
        return
    if not is_signed(seal.sha256.encode(), seal.signature.value, seal.signature.public_key):
        yield "run.json does not match its signature."
    if signer not in (None, seal.signature.public_key):
        yield "The run was signed with another key than --signer."
