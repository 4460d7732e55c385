"""The protocol for whatever finds more values or names than the scan itself: a token classifier, or a plugin."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from remnant.errors import InputError
from remnant.registry import Registry, digest_of_code, short_name, users_code

PERSON = "person"
"""The field of a span that is somebody's name, and so no value."""
RARE_WORDS = "rare words"
"""The field of words that only their rarity marks. Nothing is like them, so they are tested as free text."""


class Span(NamedTuple):
    text: int  # the index of its text
    start: int
    end: int
    field: str
    score: float = 1.0  # from 0 to 1: how surely it is a value of that field


class Recognizer(Protocol):
    def find(self, texts: Sequence[str]) -> Iterable[Span]: ...


_recognizers = Registry[Any]("recognizer")


class Plugin:
    """A user's recognizer, with its results checked."""

    def __init__(self, name: str) -> None:
        self._what = f"the recognizer {short_name(name)}"
        code = _recognizers.get(name)
        with users_code(self._what):
            self._recognizer: Any = code() if inspect.isclass(code) else code
        if not callable(getattr(self._recognizer, "find", None)):
            raise InputError(f"--recognizer {name} has no method find(texts). Give a class that has one.")
        self.identity = {"source": name, "sha256": digest_of_code(inspect.getmodule(code) or code) or None}

    def find(self, texts: Sequence[str]) -> list[Span]:
        with users_code(self._what):
            spans = [Span(*span) for span in self._recognizer.find(texts)]
            for span in spans:
                if not _is_valid(span, texts):
                    raise InputError(f"{self._what} gave a span with no field, or outside its text. Mend it.")
        return spans


def _is_valid(span: Span, texts: Sequence[str]) -> bool:
    if not 0 <= span.text < len(texts):
        return False
    if not 0 <= span.start < span.end <= len(texts[span.text]):
        return False
    return isinstance(span.field, str) and bool(span.field.strip())
