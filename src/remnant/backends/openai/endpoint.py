"""A model behind an OpenAI-compatible server, written `URL#name`."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from remnant.errors import InputError

KEY_VARIABLE = "REMNANT_API_KEY"
_FIRST_SERVER: ContextVar[str | None] = ContextVar("first server", default=None)
"""The first server that the command names. Only it is sent the key in `KEY_VARIABLE`."""
_ALLOWED_QUERY = re.compile(r"(api-version=\d{4}-\d\d-\d\d(-preview)?|api-version=preview)?")


@dataclass(frozen=True)
class Endpoint:
    url: str  # what stands before /chat/completions
    model: str
    key: str = field(default="", repr=False, compare=False)
    query: str = ""  # Azure's `?api-version=...`

    @classmethod
    def parse(cls, text: str, option: str) -> "Endpoint":
        """The messages do not repeat the address, which may hold a secret."""
        address, _, model = text.partition("#")
        model = model.strip()
        if not (model and _is_valid_url(address)):
            raise InputError(f"{option}: write a served model as URL#name, such as http://localhost:8000/v1#my-model.")
        parts = urlsplit(address)
        if parts.username or parts.password or not _ALLOWED_QUERY.fullmatch(parts.query):
            raise InputError(
                f"{option}: the URL is stored in the run, so it may hold no password, and no query but api-version. "
                f"Put the key in {KEY_VARIABLE}."
            )
        origin = f"{parts.scheme}://{parts.netloc}"
        path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat") or "/v1"
        query = f"?{parts.query}" if parts.query else ""
        return cls(origin + path, model, _key_for(origin), query)

    @property
    def root(self) -> str:
        """Where a server's own routes are, such as /tokenize."""
        return self.url.removesuffix("/v1")

    @property
    def headers(self) -> dict[str, str]:
        if not self.key:
            return {}
        return {"api-key": self.key} if self.query else {"Authorization": f"Bearer {self.key}"}

    def about_its_key(self) -> str:
        return f"Put its key in {_own_variable(self.url)}, or for the command's first server in {KEY_VARIABLE}."


class Connection(NamedTuple):
    """How a command asks its served models."""

    template: str
    system: str | None
    concurrency: int
    timeout: float
    extra_body: Mapping[str, Any]
    scratch: Path | None  # where results are kept for resuming
    tokenizer: Any = None  # for the chat template, where the server does not tell it


def begin_command() -> None:
    """Forgets the last command's first server."""
    _FIRST_SERVER.set(None)


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def _is_valid_url(address: str) -> bool:
    try:
        parts = urlsplit(address)
        _ = parts.port  # raises unless it is a number in range
    except ValueError:
        return False
    return bool(parts.hostname) and not any(map(str.isspace, address))


def _key_for(origin: str) -> str:
    """The key in the server's own variable, or for the command's first server the one in `KEY_VARIABLE`."""
    if _FIRST_SERVER.get() is None:
        _FIRST_SERVER.set(origin.lower())
    key = _key_in(_own_variable(origin))
    if not key and _FIRST_SERVER.get() == origin.lower():
        return _key_in(KEY_VARIABLE)
    return key


def _own_variable(url: str) -> str:
    """Such as REMNANT_API_KEY_LOCALHOST_8000."""
    server = re.sub(r"[^A-Z0-9]", "_", urlsplit(url).netloc.upper())
    return f"{KEY_VARIABLE}_{server}"


def _key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Set it again.")
    return key
