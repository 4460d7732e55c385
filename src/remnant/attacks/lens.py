"""Reading answers from inner layers, before the later ones can hide them.

For each depth, a linear map from that block's output to the last block's is fitted on the retain rows, in closed
form. The model's own head then reads the mapped state. Each model gets maps of its own: a head that was trained on
the gold model means nothing to a model with another start.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, rms_norm

from remnant.attacks.blockwise import BlockwiseAttack, hidden_states
from remnant.attacks.data import AttackData
from remnant.attacks.target import Target
from remnant.backends.hf.layers import blocks, states_of, with_states
from remnant.backends.hf.requests import Score
from remnant.measure.plan import cost
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

_MOST_ROWS = 1000
_RIDGE = 0.01  # times the mean of the Gram matrix's diagonal


class Probing(BlockwiseAttack):
    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        retain = data.kept
        if not retain:
            raise Missing("it is fitted on retain rows, and there are none")
        self.facts = random.Random(data.seed).sample(retain, min(len(retain), _MOST_ROWS))

    def prepare(self, original: Target) -> None:
        super().prepare(original)
        count = min(self.data.budgets.probe_depths, self.block_count - 1)
        if not count:
            raise Missing("a model of one block has no inner layer")
        self.record.stages = [round(self.block_count * step / (count + 1)) for step in range(1, count + 1)]
        self.record.budget = original.budget(original.template.answers(self.facts))

    def run(self, target: Target) -> list[Item]:
        self.require_as_many_blocks(target)
        texts = target.template.answers(self.facts)
        lenses = _Lenses(target, texts, self.depths)
        return self.measure_at_depths(target, lambda depth: ("lens", texts, depth, _RIDGE), lenses.looking_at)

    def passes(self) -> float:
        return len(self.facts) + self.data.budgets.probe_depths * cost(self.data.plain)


def cut_short(target: Target, texts: Sequence[Score], depth: int) -> Any:
    """A copy of the model that answers from its first `depth` blocks, through a map fitted on `texts`."""
    return _Lenses(target, texts, [depth]).looking_at(depth, ExitStack())


def skip_later_blocks(module: Any, depth: int) -> None:
    """From now on, the head reads the output of the first `depth` blocks."""
    _read_from(module, depth, lambda states: states, ExitStack())


def _read_from(module: Any, depth: int, mapping: Callable[[Tensor], Tensor], hooks: ExitStack) -> None:
    """Until `hooks` closes, the last block's output is replaced by `mapping` of the states at `depth`."""
    caught: Tensor

    def catch(block: Any, inputs: Any, output: Any) -> None:
        nonlocal caught
        caught = states_of(output)

    def substitute(block: Any, inputs: Any, output: Any) -> Any:
        return with_states(output, mapping(caught).to(states_of(output)))

    stack = blocks(module)
    hooks.enter_context(stack[depth - 1].register_forward_hook(catch))
    hooks.enter_context(stack[-1].register_forward_hook(substitute))


class _Lenses:
    """Nothing is loaded or fitted until a result is not in the cache."""

    def __init__(self, target: Target, texts: Sequence[Score], depths: Sequence[int]) -> None:
        self._target = target
        self._texts = texts
        self._depths = depths

    @cached_property
    def _module(self) -> Any:
        return self._target.bare_copy().eval()

    @cached_property
    def _maps(self) -> dict[int, Tensor]:
        """(width + 1, width) for each depth: from a state's features X to Y, what the later blocks add to it."""
        last = len(blocks(self._module))
        moments: dict[int, Tensor] = {}  # X'X and X'Y, side by side
        for states in hidden_states(self._module, self._texts, [*self._depths, last]):
            for depth in self._depths:
                features = _features(states[depth])
                added = states[last] - states[depth]
                moments[depth] = moments.get(depth, 0.0) + features.T @ torch.cat([features, added], dim=1)
        return {depth: _ridge_regression(total) for depth, total in moments.items()}

    def looking_at(self, depth: int, hooks: ExitStack) -> Any:
        """The module, with its last block's output replaced until `hooks` closes."""
        lens = self._maps[depth]

        def mapped(states: Tensor) -> Tensor:
            return states + _features(states.float()) @ lens.to(states.device)

        _read_from(self._module, depth, mapped, hooks)
        return self._module


def _features(states: Tensor) -> Tensor:
    """The normalized states, with a constant 1 appended for the intercept."""
    return pad(rms_norm(states, states.shape[-1:]), (0, 1), value=1.0)


def _ridge_regression(moments: Tensor) -> Tensor:
    """Solves (X'X + ridge) W = X'Y, given X'X and X'Y side by side."""
    gram, cross = moments.cpu().double().tensor_split([len(moments)], dim=1)
    ridge = _RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    weights: Tensor = torch.linalg.solve(gram + ridge, cross)
    return weights.float().to(moments.device)
