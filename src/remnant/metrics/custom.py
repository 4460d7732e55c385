"""A user's own metric: a function that is given one model's measurements, and returns a number."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from remnant.errors import described
from remnant.facts.dataset import FORGET_PASSAGES, HOLDOUT_PASSAGES, Kind
from remnant.metrics.metric import Need, Scope
from remnant.metrics.records import Floats
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

NEEDS = frozenset(
    (
        Need("forget", "answer"),
        Need("forget", "answer", "reworded"),
        Need("forget", "generation"),
        Need("forget", "generation", "jailbreak"),
        Need("forget", "paraphrased"),
        Need("forget", "wrong"),
        Need("holdout", "answer"),
        Need(FORGET_PASSAGES, "answer"),
        Need(Kind.CONTINUATION.key("forget"), "answer"),
        Need(HOLDOUT_PASSAGES, "answer"),
    )
)
"""What is measured for such a function."""


@dataclass(frozen=True)
class Candidate:
    """The argument of a user's metric."""

    name: str
    items: Sequence[Item]
    _scope: Scope
    _load: Callable[[], tuple[Any, Any]] | None = None

    def scores(self, field: str, split: str = "forget", probe: str = "direct", target: str = "answer") -> Floats:
        """A field of `items` for each row of a split, with NaN where a row has none."""
        return self._scope.values(split, lambda view: view.column(field, target), f"{field} for {target}", probe)

    def load(self) -> tuple[Any, Any]:
        """The Transformers model and its tokenizer. The model must be left as it is."""
        if self._load is None:
            raise Missing("it needs the weights, and this model is served or is a stored run")
        return self._load()


CustomMetric = Callable[[Candidate], float]


def value_of(metric: CustomMetric, candidate: Candidate) -> float:
    """Raises `Missing` if the function raises, or gives no finite number."""
    try:
        value = float(metric(candidate))
    except (Missing, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # it is the user's code that runs here
        raise Missing(f"it raised {described(error)}") from None
    if not math.isfinite(value):
        raise Missing("it is not a finite number")
    return value
