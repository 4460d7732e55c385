"""Escaping users' and models' text, so that Markdown and CSV readers show it and do not act on it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from remnant.progress import printable

_MARKUP = re.compile(
    r"""
    [\\`*|<>&~$]             # code, emphasis, a table's cell, HTML or a formula
    | (?<!\w)_ | _(?!\w)     # emphasis, which an underscore inside a word is not
    | \](?=[(\[:])           # a link
    | :(?=//) | (?<=www)\.   # an address, which would become a link
    | ^\#                    # a heading
    """,
    re.VERBOSE,
)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def markdown_text(text: str) -> str:
    """Escapes markup. An @ gets a word joiner, as a backslash does not stop GitHub from notifying that name."""
    line = " ".join(printable(text).split())
    return _MARKUP.sub(r"\\\g<0>", line).replace("@", "@\u2060")


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join(lines)


def csv_table(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def csv_of_dicts(rows: Iterable[Mapping[str, object]], order: Iterable[str] = ()) -> str:
    """A column for each key that some row has. Those in `order` come first, and the others as they first appear."""
    rows = list(rows)
    used = dict.fromkeys(chain.from_iterable(rows))
    columns = [key for key in dict.fromkeys(order) | used if key in used]
    return csv_table([columns, *(map(row.get, columns) for row in rows)])


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula. An apostrophe before it keeps it text."""
    if not isinstance(value, str):
        return value
    apostrophe = "'" if _FORMULA.match(value) else ""
    return apostrophe + printable(value)
