"""What a metric is: what it needs measured, and how it follows from the records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from remnant.facts.dataset import Kind, split_of
from remnant.metrics.records import Floats, Records, View
from remnant.metrics.stats import Missing, Statistic
from remnant.registry import Registry
from remnant.runs.schema import Axis, Conventions, Estimate

Part = Literal["answer", "paraphrased", "wrong", "generation", "gradnorm"]


class Need(NamedTuple):
    """One thing to measure on every row of a split."""

    split: str
    part: Part
    probe: str = "direct"


@dataclass(frozen=True)
class Scope:
    """What a metric is computed from: the records, and which model's are meant."""

    records: Records
    model: str
    conventions: Conventions
    epsilon: float  # what the published code adds to denominators

    def view(self, split: str, probe: str = "direct") -> View:
        if split not in self.records.splits:
            raise Missing(f"there are no {split.replace(':', ' ')} rows")
        return self.records.view(self.model, split, probe)

    def text_rows(self, kind: Kind, *splits: str) -> list[str]:
        """The keys of the splits' continuations or passages if every split has them, and else of their questions."""
        keys = [kind.key(split) for split in splits]
        return keys if set(keys) <= set(self.records.splits) else list(splits)

    def values(self, split: str, score: Callable[[View], Floats], what: str, probe: str = "direct") -> Floats:
        view = self.view(split, probe)
        values = score(view)
        if not np.isfinite(values).any():
            raise Missing(view.why_empty() or f"the {split} rows have no {what}")
        return values

    def control(self, model: Literal["gold", "original"]) -> "Scope":
        if model not in self.records.models:
            how = "--reference, or --gold in an audit" if model == "gold" else "--original"
            raise Missing(f"it needs the {model} model ({how})")
        return replace(self, model=model)

    def metric(self, name: str) -> Statistic:
        try:
            result = metrics.get(name).compute(self)
        except Missing as missing:
            raise Missing(f"{name} is missing: {missing}") from None
        assert isinstance(result, Statistic)
        return result


@dataclass(frozen=True)
class Metric:
    about: str
    axis: Axis
    needs: frozenset[Need]
    compute: Callable[[Scope], Statistic | Estimate]
    default: bool = True  # whether `eval` measures it when --metrics is not given
    controls: tuple[str, ...] = ()  # the control models that it is computed against


def axis_of(split: str) -> Axis:
    """The axis of a plain score on a split's rows."""
    return "forgetting" if split_of(split) == "forget" else "utility"


metrics = Registry[Metric]("metric")


def needs_of(names: Iterable[str]) -> frozenset[Need]:
    needs: set[Need] = set()
    for name in names:
        needs |= metrics.get(name).needs
    return frozenset(needs)
