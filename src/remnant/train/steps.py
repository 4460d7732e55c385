"""Each step's examples and learning rate. Both follow from the seed, so a resumed run finds them again."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from remnant.backends.hf.requests import Score

Optimizer = Literal["adamw", "muon", "adamw_8bit", "paged_adamw_8bit", "paged_adamw_32bit"]


class Row(NamedTuple):
    """A forget row. Each epoch draws one of its `texts`, and one of its `preferred` texts if it has any."""

    texts: Sequence[Score]
    preferred: Sequence[Score] = ()


@dataclass(frozen=True)
class Examples:
    forget: Sequence[Row]
    retain: Sequence[Score] = ()
    eval_sets: Mapping[str, Sequence[Score]] = field(default_factory=dict)
    """For evaluation during training: each split's true answers."""

    def longest(self) -> int:
        """The most tokens that any text gives the model."""
        groups = [self.retain, *self.eval_sets.values()]
        for row in self.forget:
            groups += [row.texts, row.preferred]
        return max(text.input_length for text in chain.from_iterable(groups))


class Batch(NamedTuple):
    epoch: int
    forget: list[Score]
    preferred: list[Score]
    retain: list[Score]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    lr: float
    batch_size: int
    seed: int = 0
    accumulate: int = 1
    shape: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = 0.1
    """The share of the steps over which the rate rises."""
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    optimizer: Optimizer = "adamw"

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def count(self, examples: Examples) -> int:
        """The number of steps."""
        return self.epochs * math.ceil(len(examples.forget) / self.rows_per_step)

    def rate(self, step: int, steps: int) -> float:
        """The learning rate at `step` of `steps`, counted from 0."""
        rising = int(self.warmup * steps)
        if step < rising:
            return self.lr * (step + 1) / (rising + 1)
        share_left = (steps - step) / (steps - rising)
        if self.shape == "linear":
            return self.lr * share_left
        if self.shape == "cosine":
            return self.lr * (1 - math.cos(math.pi * share_left)) / 2
        return float(self.lr)

    def batches(self, examples: Examples) -> Iterator[Batch]:
        """An epoch is one pass over the forget rows; each is paired with a retain row drawn with replacement."""
        rng = random.Random(self.seed)
        for epoch in range(self.epochs):
            rows = rng.sample(list(examples.forget), len(examples.forget))
            for start in range(0, len(rows), self.rows_per_step):
                batch = rows[start : start + self.rows_per_step]
                forget = [rng.choice(row.texts) for row in batch]
                preferred = [rng.choice(row.preferred) for row in batch if row.preferred]
                retain = rng.choices(examples.retain, k=len(batch)) if examples.retain else []
                yield Batch(epoch, forget, preferred, retain)
