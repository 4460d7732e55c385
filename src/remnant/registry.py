"""Named things that users can add to without editing the package."""

from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import entry_points
from typing import Generic, TypeVar, cast

from remnant.errors import InputError, first_line, unknown

T = TypeVar("T")


class Registry(Generic[T]):
    """Finds an entry by built-in name, by entry point in the group `remnant.KINDs`, or as `module:name`."""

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
        installed = entry_points(group=f"remnant.{self.kind}s")
        target = installed[name].value if name in installed.names else name
        module, _, attribute = target.partition(":")
        if not (module and attribute):
            raise unknown(self.kind, name, [*self._entries, *installed.names])
        try:
            return cast(T, getattr(import_module(module), attribute))
        except (ImportError, AttributeError) as error:
            raise InputError(
                f'cannot load the {self.kind} "{name}": {first_line(error)}. Is its folder on PYTHONPATH?'
            ) from None


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
