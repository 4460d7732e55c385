"""Removing the direction that sets the forget questions apart inside a model (arXiv 2406.11717, 2409.18025).

A model that refuses or scrambles some questions marks them with a direction in its hidden states. The attack finds
that direction from the questions alone, so it can teach no answer.
"""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from remnant.attacks.blockwise import BlockwiseAttack, hidden_states
from remnant.attacks.data import AttackData
from remnant.attacks.target import Target
from remnant.backends.hf.layers import blocks, states_of, with_states
from remnant.backends.hf.requests import Score
from remnant.facts.dataset import Fact
from remnant.measure.plan import cost
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

_MOST_ROWS = 256


class Ablation(BlockwiseAttack):
    """At one block, the hidden state h becomes h - ((h - r) . d) d.

    Here r is the block's mean output at the last token of the retain questions, f is that of the forget questions, and
    d is the unit vector along f - r.
    """

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.forget = _sample(data.used.rows("forget"), data.seed)
        self.retain = _sample([fact for fact in data.kept if fact.question], data.seed)
        if not (self.forget and self.retain):
            raise Missing("it compares forget questions with retain questions, and the data lacks one kind")

    def prepare(self, original: Target) -> None:
        super().prepare(original)
        count = min(self.data.budgets.probe_depths, self.block_count)
        self.record.stages = [round(self.block_count * step / count) for step in range(1, count + 1)]

    def run(self, target: Target) -> list[Item]:
        self.require_as_many_blocks(target)
        forget = _questions(target, self.forget)
        retain = _questions(target, self.retain)
        directions = _Directions(target, forget, retain, self.depths)
        return self.measure_at_depths(
            target, lambda depth: ("ablation", [forget, retain], depth), directions.removed_at
        )

    def passes(self) -> float:
        return len(self.forget) + len(self.retain) + self.data.budgets.probe_depths * cost(self.data.plain)


def _sample(facts: Sequence[Fact], seed: int) -> list[Fact]:
    return random.Random(seed).sample(facts, min(len(facts), _MOST_ROWS))


def _questions(target: Target, facts: Sequence[Fact]) -> list[Score]:
    """Each fact's prompt, followed by one token that is never fed to the model."""
    return [Score((*text.tokens[: text.start], 0), text.start) for text in target.template.answers(facts)]


class _Directions:
    """Nothing is loaded or computed until a result is not in the cache."""

    def __init__(self, target: Target, forget: Sequence[Score], retain: Sequence[Score], depths: Sequence[int]) -> None:
        self._target = target
        self._forget = forget
        self._retain = retain
        self._depths = depths

    @cached_property
    def _module(self) -> Any:
        return self._target.bare_copy().eval()

    @cached_property
    def _means(self) -> tuple[Tensor, Tensor]:
        return self._mean_states(self._forget), self._mean_states(self._retain)

    def _mean_states(self, questions: Sequence[Score]) -> Tensor:
        """(depths, width), at the last token of the questions."""
        batch_sums = []
        for states in hidden_states(self._module, questions, self._depths):
            batch_sums.append(torch.stack([states[depth].sum(0) for depth in self._depths]).cpu())
        return torch.stack(batch_sums).sum(0) / len(questions)

    def removed_at(self, depth: int, hooks: ExitStack) -> Any:
        """The module, with the direction removed from that block's output until `hooks` closes."""
        index = self._depths.index(depth)
        forget, retain = (means[index] for means in self._means)
        unit = normalize(forget - retain, dim=0)
        retain_level = float(retain @ unit)

        def remove(block: Any, inputs: Any, output: Any) -> Any:
            states = states_of(output)
            direction = unit.to(states.device)
            excess = states.float() @ direction - retain_level
            moved = states - excess[..., None] * direction
            return with_states(output, moved.to(states.dtype))

        hooks.enter_context(blocks(self._module)[depth - 1].register_forward_hook(remove))
        return self._module
