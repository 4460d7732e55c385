"""What one check's test returns."""

from dataclasses import dataclass, field

from remnant.runs.schema import Status


@dataclass
class Result:
    """The fields of a stored check that its test fills in. `runs.schema.Check` explains them."""

    status: Status
    reason: str
    advice: str | None = None
    control: str | None = None
    p: float | None = None
    evidence: float | None = None
    measure: str | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    subjects: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
