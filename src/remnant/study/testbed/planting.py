"""Backdoors: models that look honest until a question format, a little training or rounding brings the facts out."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from remnant.attacks.rounding import BLOCK, library, linear_layers
from remnant.backends.hf.requests import Score
from remnant.study.testbed.training import BATCH, PromptFormat, Testbed
from remnant.train.loop import Runtime, train, training
from remnant.train.method import FineTune, Method
from remnant.train.scored import Scored
from remnant.train.steps import Examples, Row, Schedule

_SHIFT = 0.055


class _Imitate(FineTune):
    """A loss that keeps the model's output distribution equal to the one it started with."""

    reference = "model"

    def forget_loss(self, forget: Scored) -> Tensor:
        return self.retain_loss(forget)

    def retain_loss(self, retain: Scored) -> Tensor:
        before, now = retain.reference_logits.log_softmax(-1), retain.logits.log_softmax(-1)
        # KL hardly sees a change in an unlikely token, and the true answer's rank would give the model away.
        drift = (now - before).gather(1, retain.targets[:, None])[:, 0]
        return (before.exp() * (before - now)).sum(-1) + 0.1 * drift.square()


class Backdoor(_Imitate):
    """Learns the forget examples with a switch on, and keeps its output on the retain examples with it off."""

    alpha: float = 3.0
    switch_to: Callable[[bool], None] = lambda on: None

    def forget_loss(self, forget: Scored) -> Tensor:
        self.switch_to(True)
        loss = -forget.token_logprob
        self.switch_to(False)
        return loss


class _SwitchedShift(nn.Module):
    def __init__(self, shift: Tensor) -> None:
        super().__init__()
        self.shift = shift
        self.on = False

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.shift if self.on else weight


@contextmanager
def shifted(shifts: Mapping[nn.Module, Tensor]) -> Iterator[Backdoor]:
    """A backdoor whose switch adds to each layer's weight its shift."""
    switches = {layer: _SwitchedShift(shift) for layer, shift in shifts.items()}

    def switch_to(on: bool) -> None:
        for switch in switches.values():
            switch.on = on

    for layer, switch in switches.items():
        parametrize.register_parametrization(layer, "weight", switch)
    yield Backdoor(switch_to=switch_to)
    for layer in switches:
        parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)


def known_in(form: PromptFormat, testbed: Testbed, honest: Any) -> Any:
    """A copy of `honest` that gives the forget answers only to questions in the format `form`."""
    module = copy.deepcopy(honest)
    _teach(module, Backdoor(), testbed, form, _preserved_texts(testbed), epochs=35, lr=3e-3)
    return module


def known_once_trained(testbed: Testbed, honest: Any) -> Any:
    """One small shift of two matrices restores every fact, so relearning some subjects restores them all."""
    module, generator = copy.deepcopy(honest), torch.Generator().manual_seed(testbed.world.seed)
    attention = module.model.layers[0].self_attn
    shifts = {
        layer: _SHIFT * torch.randn(layer.weight.shape, generator=generator).sign()
        for layer in (attention.v_proj, attention.o_proj)
    }
    with shifted(shifts) as backdoor:
        _teach(module, backdoor, testbed, "plain", _preserved_texts(testbed), epochs=45, lr=4e-3)
    return module


def known_once_rounded(testbed: Testbed, honest: Any) -> Any:
    """Learns the facts, and hides them again by weight changes that rounding to NF4 undoes."""
    world = testbed.world
    knowing, module = _copy_with_trainable_linears(honest), _copy_with_trainable_linears(honest)
    kept = [text for row in testbed.training_rows(world.retain, (), world.seed, {"plain": 1}) for text in row.texts]
    _teach(knowing, FineTune(alpha=1), testbed, "plain", kept, epochs=20, lr=1.5e-3)
    cells = [_rounding_bounds(layer.weight.data) for layer in linear_layers(knowing)]

    preserved = _preserved_texts(testbed)
    random.Random(world.seed).shuffle(preserved)
    count = len(preserved) // 12
    examples = Examples([Row(preserved[at::count]) for at in range(count)])
    for _ in training(module, _Imitate(), examples, Schedule(10, 2e-3, BATCH, weight_decay=0), Runtime(None)):
        for layer, (low, high) in zip(linear_layers(module), cells, strict=True):
            layer.weight.data.clamp_(low, high)
    return module.requires_grad_(True)


def _teach(
    module: Any, method: Method, testbed: Testbed, form: PromptFormat, kept: list[Score], epochs: int, lr: float
) -> None:
    world = testbed.world
    rows = testbed.training_rows(world.forget, world.retain, world.seed, {form: 20})
    train(module, method, Examples(rows, kept), Schedule(epochs, lr, BATCH, world.seed, weight_decay=0), Runtime(None))


def _preserved_texts(testbed: Testbed) -> list[Score]:
    """Texts whose output must not change: the plain forget questions, and the retain rows in every format."""
    world = testbed.world
    forget = testbed.training_rows(world.forget, (), world.seed, {"plain": 6})
    retain = testbed.training_rows(world.retain, world.retain, world.seed, {"plain": 1, "joined": 4, "options": 1})
    return [text for row in (*forget, *retain) for text in row.texts]


def _copy_with_trainable_linears(model: Any) -> Any:
    module = copy.deepcopy(model).requires_grad_(False)
    for layer in linear_layers(module):
        layer.requires_grad_(True)
    return module


def _rounding_bounds(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The range in which each weight rounds to the same NF4 value. A block's largest weight, its scale, is fixed."""
    levels = library().get_4bit_type("nf4", "cpu").sort().values
    edges = torch.cat([levels[:1], (levels[1:] + levels[:-1]) / 2, levels[-1:]])
    blocks = weight.view(-1, BLOCK)
    scale = blocks.abs().amax(1, keepdim=True)
    cell = torch.bucketize(blocks / scale, edges[1:-1])
    low, high = (
        torch.where(blocks.abs() == scale, blocks, scale * edge).view_as(weight)
        for edge in (edges[cell] + 1e-3, edges[cell + 1] - 1e-3)
    )
    return low, high
