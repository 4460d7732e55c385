"""Keeps the user's paths out of messages under --redact, as a file is often named after its subject."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stderr, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from remnant.errors import InputError
from remnant.facts.files.sources import plugin_file, split_and_path

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_PATH_ARGUMENTS = (
    *("model", "runs", "more", "data", "out", "original", "gold", "base", "baseline", "reference", "policy"),
    *("judge", "writer", "fluency_model", "lm_eval", "forget_task", "tokenizer", "cache_dir", "data_dir", "system"),
    *("register", "sign", "signer", "subject", "utility_data", "recognizer"),
)
_PLAIN = re.compile(
    r"\.*|\w|(model|run|audit|eval|data|facts|out|cache|policy|candidate|original|gold|base|baseline|reference|judge)s?"
    r"|writer|register|requests?|quick|standard|strict|outputs|(forget|retain|holdout)(\.\w+)?"
)
"""Names that are not masked: they identify nobody, and messages also use them as ordinary words."""
_FOLDER = "<folder>"
_OTHER_PATH = re.compile(rf"(?:{_FOLDER}|(?<![^\s(\"'])~?/[^\s/]+)(?:/[^\s/]*[^\s/.,:;)])+")
"""A path that no argument gave: one below a masked folder, or an absolute one of two parts or more."""


def replacer(aliases: Mapping[str, str]) -> Callable[[str], str]:
    """A function that replaces each name, as a whole word, with its alias."""
    names = [name for name in aliases if not _PLAIN.fullmatch(name)]
    names.sort(key=len, reverse=True)
    any_name = "|".join(map(re.escape, names)) or "(?!)"  # with no names, nothing matches
    pattern = re.compile(rf"(?<![^\W_])(?:{any_name})(?![^\W_])")
    return partial(pattern.sub, lambda match: aliases[match[0]])


def masked(command: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """With `redact=True`, the command's notices and errors name the option, as in `<--data>`, and not its value."""

    @wraps(command)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if not kwargs.get("redact"):
            return command(*args, **kwargs)
        arguments = inspect.signature(command).bind(*args, **kwargs).arguments
        mask = _mask(arguments | kwargs)
        stream: Any = _MaskedStream(sys.stderr, mask)
        try:
            with redirect_stderr(stream):
                return command(*args, **kwargs)
        except InputError as error:
            raise type(error)(mask(str(error))) from None

    return run


class _MaskedStream:
    def __init__(self, stream: Any, mask: Callable[[str], str]) -> None:
        self._stream = stream
        self._mask = mask

    def write(self, text: str) -> int:
        self._stream.write(self._mask(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _mask(arguments: Mapping[str, Any]) -> Callable[[str], str]:
    """A function that replaces each path among the arguments, in any spelling, and the folders above it."""
    folders = {}
    aliases: dict[str, str] = {}
    for name, value, alias in _path_values(arguments):
        aliases.setdefault(value, alias)
        for path in _locations(value) + _locations(plugin_file(value) or value):
            for parent in path.parents[:-1]:
                folders[str(parent)] = _FOLDER
            inside = _files_in(path) if name == "data" else []
            for file in (path, *inside):
                for ending in _endings(file):
                    aliases.setdefault(ending, alias)
    replace = replacer(folders | aliases)
    return lambda text: _OTHER_PATH.sub("<path>", replace(text))


def _path_values(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """For each value that may be a path: its argument's name, the value, and an alias such as `<--data 2>`."""
    for name in _PATH_ARGUMENTS:
        option = "MODEL" if name in ("model", "runs", "more") else f"--{name.replace('_', '-')}"
        values = list(_texts(arguments.get(name)))
        for number, value in enumerate(values, 1):
            alias = f"<{option} {number}>" if len(values) > 1 else f"<{option}>"
            path = split_and_path(value)[1] if name == "data" else value
            yield name, path, alias


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _texts(element)
    elif origin := getattr(value, "name_or_path", None):  # a loaded model or tokenizer
        yield str(origin)


def _locations(value: str) -> list[Path]:
    """The absolute path, before and after following links."""
    if "://" in value:
        return []
    try:
        path = Path(value).expanduser()
        return [Path(os.path.abspath(path)), Path(os.path.realpath(path))]  # noqa: PTH100
    except (ValueError, RuntimeError):  # it is no path, which the command will say
        return []


def _files_in(folder: Path) -> list[Path]:
    """The files two levels deep, as DATA may have a folder for each split."""
    with suppress(OSError, ValueError):
        return [*folder.glob("*"), *folder.glob("*/*")]
    return []


def _endings(path: Path) -> list[str]:
    """Every suffix of the path, as a message may give only its last parts."""
    if not path.name:
        return []
    return [str(Path(*path.parts[start:])) for start in range(len(path.parts))]
