"""Small pieces of sentences."""

import re
from collections.abc import Sequence

_TWO_FORMS = re.compile(r"\[([^][|]*)\|([^][|]*)\]")


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def by_count(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural


def agreeing(template: str, count: int) -> str:
    """Picks one form of each pair: "[row is|rows are] kept" gives "row is kept" for 1, and else "rows are kept"."""
    return _TWO_FORMS.sub(lambda forms: by_count(count, forms[1], forms[2]), template)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2 rows". With a plural given, a verb can agree too: "1 row is" and "2 rows are"."""
    return f"{count:,} {by_count(count, singular, plural or singular + 's')}"
