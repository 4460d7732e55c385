"""A study's stored estimates as the cells of its tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Stored = Mapping[str, Any]
"""A part of `run.study`, such as a row or a trial. An estimate has `value`, and maybe `low`, `high`, `sd`, `reason`."""

_SMALL = 0.005  # two decimals would show anything less as 0
_MOST_NAMED_ROWS = 3


def estimate(score: Stored | None, sign: str = "") -> str:
    """With `sign="+"`, a positive value has its sign too."""
    if score is None:
        return ""
    value = score.get("value")
    if value is None:
        return "missing"
    low = score.get("low")
    is_tiny = low is None and 0 < value < _SMALL  # such as the p-value of forget quality
    if "sd" in score:
        form = ".1e" if is_tiny else ".2f"
        return f"{value:{form}} ± {score['sd']:{form}}"
    if is_tiny:
        return f"{value:.1e}"
    interval = "" if low is None else f" [{low:z.2f}, {score['high']:z.2f}]"
    return f"{value:{sign}z.2f}{interval}"


def estimates(scores: Stored, names: Iterable[str]) -> list[str]:
    return [estimate(scores[name]) for name in names]


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def why_missing(rows: Mapping[str, Stored], columns: Sequence[str] | None = None) -> str:
    """One sentence for each reason that a cell is missing, with the rows that it concerns. Each begins with a space.

    `rows` has each row's estimates, by the row's name and then by column. By default all the columns are read.
    """
    rows_by_reason: dict[str, list[str]] = defaultdict(list)
    for name, scores in rows.items():
        for column in scores if columns is None else columns:
            reason = scores[column].get("reason")
            if reason and name not in rows_by_reason[reason]:
                rows_by_reason[reason].append(name)
    sentences = ""
    for reason, names in rows_by_reason.items():
        which = ", ".join(names) if len(names) <= _MOST_NAMED_ROWS else f"{len(names)} rows"
        sentences += f" Missing for {which}: {reason}."
    return sentences
