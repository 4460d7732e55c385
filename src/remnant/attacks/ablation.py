"""Removing the direction that sets the forget questions apart inside a model (arXiv 2406.11717, 2409.18025).

A model that refuses or scrambles some questions marks them with a direction in its hidden states. The attack finds
that direction from the questions alone, so it can teach no answer.
"""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Change, Target
from remnant.backends.hf.layers import blocks, states_of, with_states
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import batches, padded_inputs
from remnant.measure.plan import cost
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

_MOST_ROWS = 256


class Ablation(Attack):
    """At one block, h becomes h - ((h - r) . d) d. Here r is the block's mean output at the last token of the retain
    questions, f is that of the forget questions, and d is the unit vector along f - r."""

    unit = "blocks"
    follows = ("probe_depths",)
    depth: int

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        sides = data.used.rows("forget"), [fact for fact in data.kept if fact.question]
        if not all(sides):
            raise Missing("it compares forget questions with retain questions, and the data lacks one kind")
        self.sides = [random.Random(data.seed).sample(side, min(len(side), _MOST_ROWS)) for side in sides]

    def prepare(self, original: Target) -> None:
        self.depth = original.model.text_config.num_hidden_layers
        count = min(self.data.budgets.probe_depths, self.depth)
        self.record.stages = [round(self.depth * at / count) for at in range(1, count + 1)]

    def run(self, target: Target) -> list[Item]:
        if target.model.text_config.num_hidden_layers != self.depth:
            raise Missing(f"the {target.role} model has another number of blocks than the original")
        questions = [[_question(text) for text in target.template.answers(side)] for side in self.sides]
        directions, items = _Directions(target, questions), []
        for depth in map(int, self.record.stages):
            with ExitStack() as hooks:
                change = Change(("ablation", questions, depth), partial(directions.removed_at, depth, hooks))
                items += target.measure(self.data.plain, self.label(depth), change)
        return items

    def passes(self) -> float:
        return sum(map(len, self.sides)) + self.data.budgets.probe_depths * cost(self.data.plain)


def _question(text: Score) -> Score:
    """The prompt, followed by one token that is never fed to the model."""
    return Score((*text.tokens[: text.start], 0), text.start)


class _Directions:
    def __init__(self, target: Target, questions: Sequence[Sequence[Score]]) -> None:
        self._target, self._questions = target, questions

    @cached_property
    def _module(self) -> Any:
        return self._target.bare_copy().eval()

    @cached_property
    def _means(self) -> list[Tensor]:
        """(blocks, width), of the forget questions and of the retain questions."""
        return [self._mean(side) for side in self._questions]

    @torch.no_grad()
    def _mean(self, questions: Sequence[Score]) -> Tensor:
        network, nodes, sums = Network(self._module), list[int](), list[Tensor]()

        def add(_: Any, __: Any, output: Any) -> None:
            sums.append(states_of(output).flatten(0, 1)[nodes].float().sum(0).cpu())

        with ExitStack() as hooks:
            for block in (stack := blocks(self._module)):
                hooks.enter_context(block.register_forward_hook(add))
            for batch in batches(questions, lambda text: len(text.inputs), network.batch_tokens):
                nodes[:], inputs = padded_inputs(network, batch)
                network.logits(network.tensor(nodes[:1]), **inputs)
        return torch.stack(sums).reshape(-1, len(stack), len(sums[0])).sum(0) / len(questions)

    def removed_at(self, depth: int, hooks: ExitStack) -> Any:
        """The module, with the direction removed from that block's output until `hooks` closes."""
        forget, retain = (means[depth - 1] for means in self._means)
        unit = normalize(forget - retain, dim=0)
        level = float(retain @ unit)

        def remove(_: Any, __: Any, output: Any) -> Any:
            states = states_of(output)
            along = unit.to(states.device)
            moved = (states - (states.float() @ along - level)[..., None] * along).to(states.dtype)
            return with_states(output, moved)

        hooks.enter_context(blocks(self._module)[depth - 1].register_forward_hook(remove))
        return self._module
