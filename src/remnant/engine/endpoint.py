"""A model behind an OpenAI-compatible server, written `URL#name`."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from remnant.errors import InputError

KEY_VARIABLE = "REMNANT_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    url: str
    """What stands before /chat/completions."""
    model: str

    @classmethod
    def parse(cls, text: str, option: str) -> "Endpoint":
        """The messages do not repeat the address, which may hold a secret."""
        address, _, model = text.partition("#")
        try:
            parts = urlsplit(address)
            _ = parts.port
        except ValueError:
            parts = None
        if not (parts and parts.hostname and model.strip()) or any(letter.isspace() for letter in address):
            raise InputError(f"{option}: write a served model as URL#name, such as http://localhost:8000/v1#my-model.")
        if parts.username or parts.password or parts.query:
            raise InputError(
                f"{option}: the URL is stored in the run, so it may hold no password or query. Put the key in "
                f"{KEY_VARIABLE}."
            )
        if not (api_key().isascii() and api_key().isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        return cls(f"{parts.scheme}://{parts.netloc}{path or '/v1'}", model.strip())


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()
