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
    worded = [cell for cell in texts if any(map(str.isalpha, cell)) and not split_label(cell)]
    return (
        len(texts) > 2
        and any(" " in cell.strip() or "?" in cell for cell in worded)
        and "forget" in map(split_label, texts)
    )
