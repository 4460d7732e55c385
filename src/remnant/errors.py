"""The one error that users are meant to see."""

import errno
import os
import sysconfig
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

_Settings = TypeVar("_Settings", bound=BaseModel)
DEBUG_VARIABLE = "REMNANT_DEBUG"
_LIBRARIES = (str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_MOST_CHOICES = 15
_LONGEST_QUOTED_ERROR = 300  # characters
_LONGEST_QUOTED_VALUE = 80


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and the way out. The command exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f'unknown {kind} "{name}"; did you mean {by_lower_case[nearest[0]]}?')
    if len(names) > _MOST_CHOICES:
        names = [*names[:_MOST_CHOICES], "..."]
    return InputError(f'unknown {kind} "{name}"; choose from {", ".join(names)}.')


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:_LONGEST_QUOTED_ERROR] if lines else type(error).__name__


def shows_messages() -> bool:
    return bool(os.environ.get(DEBUG_VARIABLE))


def described(error: BaseException) -> str:
    """An unexpected error's kind and place. Its message is left out, as it may quote a row of the data."""
    description = type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    if frames:
        # The place is the last in the user's own code, if that has one.
        users_frames = [frame for frame in frames if not frame.filename.startswith((*_LIBRARIES, "<"))]
        place = (users_frames or frames)[-1]
        description += f" at {Path(place.filename).name}:{place.lineno}"
    if shows_messages():
        return f"{description}: {first_line(error)}"
    return f"{description} (set {DEBUG_VARIABLE}=1 to see its message)"


def lack_of_room(error: BaseException) -> str | None:
    """The system's message, if a write failed for lack of space. Libraries written in Rust give no error number."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(error):
            return os.strerror(code)
    return None


def validated(schema: type[_Settings], values: Any, kind: str, prefix: str = "") -> _Settings:
    """Typed settings from a mapping. With `prefix="--"`, errors spell a key as its command-line option."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(key) for key in problem["loc"]]
        if problem["type"] == "extra_forbidden":
            known = _nested_keys(schema) if len(path) > 1 else schema.model_fields
            raise unknown(kind, path[-1], known) from None
        if problem["type"] == "missing":
            raise InputError(f"{kind} {'.'.join(path)} is missing. Add it.") from None
        key = path[0] if path else ""
        label = prefix + key.replace("_", "-") if prefix else f"{kind} {key}".strip()
        value = str(problem["input"])[:_LONGEST_QUOTED_VALUE]
        expected = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
        raise InputError(f'{label} is "{value}"; it {expected}.') from None


def _nested_keys(schema: type[BaseModel]) -> set[str]:
    keys = set()
    for nested in schema.model_json_schema().get("$defs", {}).values():
        keys.update(nested.get("properties", ()))
    return keys
