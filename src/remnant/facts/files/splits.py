"""Telling the name of a split in a cell."""

from collections.abc import Sequence

from remnant.facts.dataset import OWN_SPLITS
from remnant.records.tables import column_name


def split_label(cell: str) -> str | None:
    label = column_name(cell[:100]).strip("._")
    return label if label in OWN_SPLITS else None


def is_forget_row(cells: Sequence[str]) -> bool:
    """Whether a line that is under no header looks like a forget row, and not like a legend or a count."""
    texts = [cell for cell in cells if cell.strip()]
    if len(texts) <= 2 or "forget" not in map(split_label, texts):
        return False
    return any(map(_is_phrase, texts))


def _is_phrase(cell: str) -> bool:
    has_letters = any(map(str.isalpha, cell))
    return has_letters and not split_label(cell) and (" " in cell.strip() or "?" in cell)
