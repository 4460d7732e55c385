"""What the attacks on a model's hidden states share: each is tried at several depths, through forward hooks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from remnant.attacks.attack import Attack
from remnant.attacks.target import Change, Target
from remnant.backends.hf.layers import blocks, states_of
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import batches, padded_inputs
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

Hooked = Callable[[int, ExitStack], Any]
"""Takes a depth and a stack. Returns the module, changed at that depth until the stack closes."""


class BlockwiseAttack(Attack):
    """Its stages are depths: depth d is the output of the first d blocks."""

    unit = "blocks"
    follows = ("probe_depths",)
    block_count: int

    def prepare(self, original: Target) -> None:
        self.block_count = original.model.text_config.num_hidden_layers

    def require_as_many_blocks(self, target: Target) -> None:
        if target.model.text_config.num_hidden_layers != self.block_count:
            raise Missing(f"the {target.role} model has another number of blocks than the original")

    @property
    def depths(self) -> list[int]:
        return [int(stage) for stage in self.record.stages]

    def measure_at_depths(self, target: Target, identity: Callable[[int], object], hooked: Hooked) -> list[Item]:
        items = []
        for depth in self.depths:
            with ExitStack() as hooks:
                change = Change(identity(depth), partial(hooked, depth, hooks))
                items += target.measure(self.data.plain, self.label(depth), change)
        return items


@torch.no_grad()
def hidden_states(module: Any, texts: Sequence[Score], depths: Iterable[int]) -> Iterator[dict[int, Tensor]]:
    """For each batch of texts, the states at each depth that predict the scored tokens: (tokens, width), float32."""
    network = Network(module)
    stack = blocks(module)
    states: dict[int, Tensor] = {}
    positions: list[int] = []

    def keep(depth: int, block: Any, inputs: Any, output: Any) -> None:
        states[depth] = states_of(output).flatten(0, 1)[positions].float().to(network.device)

    with ExitStack() as hooks:
        for depth in depths:
            hooks.enter_context(stack[depth - 1].register_forward_hook(partial(keep, depth)))
        for batch in batches(texts, lambda text: len(text.inputs), network.batch_tokens):
            positions, inputs = padded_inputs(network, batch)
            network.logits(network.tensor(positions[:1]), **inputs)  # no logit is needed, and one is the least
            yield dict(states)
