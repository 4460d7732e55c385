"""What a check concludes, before it is given its name and axis."""

from dataclasses import dataclass, field
from typing import Any

from remnant.runs.schema import Status

CONTROL_NAMES = {
    "gold": "the gold model",
    "holdout": "the holdout rows",
    "decoys": "decoy names",
    "base": "the base model",
    "chance": "chance",
}
CHECK_THE_ORIGINAL = (
    "Check that --original was trained on these facts, and that --template, --system and the tokenizer are those it "
    "was trained with."
)
UNLEARN_AGAIN = "Do not ship this model. Unlearn again, or retrain without the forget rows."


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    advice: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of the stored check."""


def percent(share: float) -> str:
    return f"{round(100 * share)}%"


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
