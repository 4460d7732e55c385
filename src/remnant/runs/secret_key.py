"""The user's key, and what is made with it: keyed hashes and encrypted bytes."""

import hmac
import os
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from remnant import progress
from remnant.errors import InputError

KEY_VARIABLE = "REMNANT_REDACT_KEY"
_SHORTEST_KEY = 16
_NONCE_BYTES = 12
_A_NEW_KEY = f"at least {_SHORTEST_KEY} characters, such as those of `openssl rand -hex 32`"


def user_key() -> bytes:
    """From the environment, or else from the key file, which is made on first use."""
    given = os.environ.get(KEY_VARIABLE)
    if given is None:
        return _key_from_file()
    if not given.strip():
        raise InputError(
            f"{KEY_VARIABLE} is empty, as it is in CI when its secret was never made or is kept from a fork's "
            f"pull request. Store {_A_NEW_KEY} as that secret, or leave out --redact (in the Action, "
            '`redact: "false"`).'
        )
    if len(given) < _SHORTEST_KEY:
        raise InputError(f"{KEY_VARIABLE} is short enough to guess. Give {_A_NEW_KEY}.")
    return given.encode()


def _key_from_file() -> bytes:
    config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    file = Path(config, "remnant", "redact.key")
    try:
        if not file.exists():
            _make_key_file(file)
        key = file.read_bytes().strip()
    except OSError as error:
        raise InputError(f"cannot use the key {file}: {error.strerror}. Set {KEY_VARIABLE}.") from None
    if len(key) < _SHORTEST_KEY:
        raise InputError(
            f"the key, remnant/redact.key in $XDG_CONFIG_HOME or ~/.config, is "
            f"{'short enough to guess' if key else 'empty'}. Restore it, or delete it to have a new one made."
        )
    return key


def _make_key_file(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    fresh = file.with_suffix(f".{os.getpid()}")
    fresh.touch(mode=0o600)
    fresh.write_text(secrets.token_hex(32))
    try:
        with suppress(FileExistsError):
            os.link(fresh, file)  # unlike a rename, it cannot replace a key that another run has just made
    finally:
        fresh.unlink()


def working_key() -> bytes:
    """For what may be lost, such as the cache: the user's key, or failing that, one that ends with this process."""
    try:
        return user_key()
    except InputError as error:
        return _temporary_key(str(error))


@cache
def _temporary_key(why: str) -> bytes:
    progress.notice(f"warning: no later command can read this one's texts or cached results, since {why}")
    return secrets.token_bytes(32)


def keyed_hash(key: bytes, *texts: str | None) -> str:
    return hmac.new(key, repr(texts).encode(), "sha256").hexdigest()[:16]


def encrypted(key: bytes, plain: bytes, context: bytes = b"") -> bytes:
    """A nonce, and then AES-256-GCM's output. `key` has 32 bytes, and `context` must be given again to decrypt."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, context)


def decrypted(key: bytes, raw: bytes, context: bytes = b"") -> bytes | None:
    """None if the key is another, or a byte has changed."""
    try:
        return AESGCM(key).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], context)
    except (InvalidTag, ValueError):
        return None
