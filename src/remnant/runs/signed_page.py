"""A statement that can be checked alone. Its last line is a signature over every byte before that line."""

import hashlib
import re
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from remnant.runs.schema import Seal, SignedPage
from remnant.runs.signature import is_signed

_LAST_LINE = "<!-- remnant statement 1: run {digest}, key {key}, signature {signature} -->\n"
_SIGNED = re.compile(
    rb"(?s)(?P<page>.*)<!-- remnant statement 1: run (?P<digest>[0-9a-f]{64}), key (?P<key>[0-9a-f]{64}), "
    rb"signature (?P<signature>[0-9a-f]{128}) -->\n"
)


class Signing(NamedTuple):
    digest: str  # the run's
    key: str  # the public key, in hexadecimal
    holds: bool  # whether the signature is valid


def _message(page_sha256: str, digest: str) -> bytes:
    return f"remnant statement 1 {page_sha256} {digest}".encode()


def sign_page(page: str, digest: str, key: Ed25519PrivateKey) -> SignedPage:
    sha256 = hashlib.sha256(page.encode()).hexdigest()
    return SignedPage(sha256=sha256, signature=key.sign(_message(sha256, digest)).hex())


def holds(page: SignedPage, digest: str, key: str) -> bool:
    return is_signed(_message(page.sha256, digest), page.signature, key)


def with_signature(page: str, seal: Seal) -> str | None:
    """None if the audit signed no such page, as when a later release words it otherwise."""
    sha256 = hashlib.sha256(page.encode()).hexdigest()
    signed = next((statement for statement in seal.statements if statement.sha256 == sha256), None)
    if not (signed and seal.signature):
        return None
    return page + _LAST_LINE.format(digest=seal.sha256, key=seal.signature.public_key, signature=signed.signature)


def signing_of(raw: bytes) -> Signing | None:
    """None if the file does not end in a signature."""
    match = _SIGNED.fullmatch(raw)
    if not match:
        return None
    digest = match["digest"].decode()
    key = match["key"].decode()
    page = SignedPage(sha256=hashlib.sha256(match["page"]).hexdigest(), signature=match["signature"].decode())
    return Signing(digest, key, holds(page, digest, key))
