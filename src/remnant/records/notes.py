"""The warnings collected while a user's files are read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from remnant.wording import agreeing, counted

_QUOTED_CHARACTERS = 40
_LISTED = 30
_LIKE_DATA = re.compile(r"[@?]|(?:\S+ ){4}|(?:[^_]+_){5}|^[\W\d_]{4,}$|(?:\d[ _-]?){7}")


class Notes:
    def __init__(self, redact: bool = False) -> None:
        self.redact = redact
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, note: str) -> None:
        self._places.setdefault(note, [])

    def count(self, note: str, where: str) -> None:
        """One warning for many rows. `note` has `{count}`, `{where}` for the first of them, and `[one|many]` forms."""
        self._places[note].append(where)

    def __iter__(self) -> Iterator[str]:
        for note, places in self._places.items():
            yield agreeing(note, len(places)).format(count=len(places), where=places[0]) if places else note

    def quoted(self, name: str) -> str:
        """Quotes a column's name in a message. Under --redact, even that may be a secret."""
        return "(redacted)" if self.redact else f'"{_as_a_name(name)}"'

    def mistyped(self, cell: str, labels: Sequence[str]) -> str:
        """Quotes a cell only if it is nearly one of the labels. Where columns have slipped, it is somebody's data."""
        if not cell:
            return "missing"
        return self.quoted(cell) if get_close_matches(cell.lower()[:_QUOTED_CHARACTERS], labels) else "other text"

    def listed(self, names: Iterable[str]) -> str:
        shown = list(map(_as_a_name, names))
        if self.redact:
            return f"({counted(len(shown), 'name')}, redacted)"
        if len(shown) > _LISTED:
            shown[_LISTED:] = ["..."]
        return ", ".join(shown)


def _as_a_name(name: str) -> str:
    """Hides a name that looks like data. In a file with no header, the first record stands in place of the names."""
    beginning = name[:_QUOTED_CHARACTERS]
    return "(a record's text)" if _LIKE_DATA.search(beginning) else beginning
