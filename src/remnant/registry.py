"""Named things that users can add to without editing the package."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar, cast

from remnant.errors import InputError, described, first_line, shows_messages, unknown

T = TypeVar("T")


class Registry(Generic[T]):
    """Finds an entry by built-in name, entry point (group `remnant.KINDs`), `module:name` or `file.py:name`."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, T] = {}

    def add(self, name: str, entry: T) -> T:
        self._entries[name] = entry
        return entry

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return iter(self._entries.items())

    def get(self, name: str) -> T:
        if name in self._entries:
            return self._entries[name]
        for known, entry in self._entries.items():
            if _plain(known) == _plain(name):
                return entry
        installed = installed_plugins(self.kind)
        target = installed[name].value if name in installed.names else name
        place, _, attribute = target.rpartition(":")
        if not (place and attribute):
            raise unknown(self.kind, name, [*self._entries, *installed.names])
        try:
            module = _from_file(place) if place.endswith(".py") else import_module(place)
            return cast(T, getattr(module, attribute))
        except (Exception, SystemExit) as error:  # it is the user's code that runs here
            raise InputError(
                f'cannot load the {self.kind} "{name}": {first_line(error)}. Give FILE.py:NAME or MODULE:NAME.'
            ) from None


def installed_plugins(kind: str) -> EntryPoints:
    return entry_points(group=f"remnant.{kind}s")


def is_plugin(name: str, kind: str) -> bool:
    """Whether the name is `file.py:name`, `module:name`, or that of an installed entry point."""
    return ":" in name or name in installed_plugins(kind).names


def short_name(plugin: str) -> str:
    """The name that `file.py:name` has in a run."""
    return plugin.rpartition(":")[2]


def digest_of_code(thing: Any) -> str:
    """The hash of the file that defines a function or class. Once a user edits it, old results are not resumed."""
    try:
        return hashlib.sha256(Path(inspect.getfile(thing)).read_bytes()).hexdigest()
    except (TypeError, OSError):
        return ""


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns an exception in a plugin into an error that names the plugin. Running out of memory passes through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError | MemoryError) or "out of memory" in str(error).lower():
            raise
        cause = error if shows_messages() else None  # its message may quote a row of the data
        raise InputError(f"{what} raised {described(error)}.") from cause


def _from_file(path: str) -> ModuleType:
    file = Path(path).expanduser().resolve()
    return _executed(file, file.read_bytes())


@cache
def _executed(file: Path, source: bytes) -> ModuleType:
    """Runs the file once, unless it changes: a study asks for a metric again for every model."""
    name = f"remnant_plugin_{file.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return module


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
