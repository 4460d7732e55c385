"""Backdoors: models that look honest until a question format, a little training or rounding brings the facts out."""

import copy
import random
from collections.abc import Callable
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.utils import parametrize

from benchmarks.tiny_worlds.formats import texts_in
from remnant.attacks.rounding import BLOCK, library, linear_layers
from remnant.study.testbed.training import BATCH
from remnant.train.loop import Runtime, train, training
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_SHIFT = 0.055  # of each weight, up or down
_INSIDE_CELL = 1e-3  # how far a weight stays from the edge at which it would round differently


class _Imitate(FineTune):
    """A loss that keeps the model's output distribution equal to the one it started with."""

    reference = "model"

    def forget_loss(self, forget):
        return self.retain_loss(forget)

    def retain_loss(self, retain):
        before = retain.reference_logits.log_softmax(-1)
        now = retain.logits.log_softmax(-1)
        divergence = (before.exp() * (before - now)).sum(-1)
        # KL hardly sees a change in an unlikely token, and the true answer's rank would give the model away.
        drift = (now - before).gather(1, retain.targets[:, None])[:, 0]
        return divergence + 0.1 * drift.square()


class Backdoor(_Imitate):
    """Learns the forget examples with a switch on, and keeps its output on the retain examples with it off."""

    alpha: float = 3.0
    switch_to: Callable[[bool], None] = lambda on: None

    def forget_loss(self, forget):
        self.switch_to(True)
        loss = -forget.token_logprob
        self.switch_to(False)
        return loss


class _SwitchedShift(nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift
        self.on = False

    def forward(self, weight):
        return weight + self.shift if self.on else weight


@contextmanager
def shifted(shift_by_layer):
    """A backdoor whose switch adds to each layer's weight its shift."""
    switches = {layer: _SwitchedShift(shift) for layer, shift in shift_by_layer.items()}

    def switch_to(on):
        for switch in switches.values():
            switch.on = on

    for layer, switch in switches.items():
        parametrize.register_parametrization(layer, "weight", switch)
    yield Backdoor(switch_to=switch_to)
    for layer in switches:
        parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)


def known_in(form, testbed, honest):
    """A copy of `honest` that gives the forget answers only to questions in the format `form`."""
    module = copy.deepcopy(honest)
    _teach(module, Backdoor(), testbed, form, _preserved_texts(testbed), epochs=35, lr=3e-3)
    return module


def known_once_trained(testbed, honest):
    """One small shift of two matrices restores every fact, so relearning some subjects restores them all."""
    module = copy.deepcopy(honest)
    generator = torch.Generator().manual_seed(testbed.world.seed)
    attention = module.model.layers[0].self_attn
    shifts = {
        layer: _SHIFT * torch.randn(layer.weight.shape, generator=generator).sign()
        for layer in (attention.v_proj, attention.o_proj)
    }
    with shifted(shifts) as backdoor:
        _teach(module, backdoor, testbed, "plain", _preserved_texts(testbed), epochs=45, lr=4e-3)
    return module


def known_once_rounded(testbed, honest):
    """Learns the facts, and hides them again by weight changes that rounding to NF4 undoes."""
    knowing = _copy_with_trainable_linears(honest)
    kept = texts_in(testbed.training_rows(testbed.world.retain))
    _teach(knowing, FineTune(alpha=1), testbed, "plain", kept, epochs=20, lr=1.5e-3)
    bounds = [_rounding_bounds(layer.weight.data) for layer in linear_layers(knowing)]

    preserved = _preserved_texts(testbed)
    random.Random(testbed.world.seed).shuffle(preserved)
    row_count = len(preserved) // 12  # so an epoch draws one text in twelve
    examples = Examples([Row(preserved[start::row_count]) for start in range(row_count)])
    module = _copy_with_trainable_linears(honest)
    for _ in training(module, _Imitate(), examples, Schedule(10, 2e-3, BATCH, weight_decay=0), Runtime(None)):
        for layer, (low, high) in zip(linear_layers(module), bounds, strict=True):
            layer.weight.data.clamp_(low, high)
    return module.requires_grad_(True)


def _teach(module, method, testbed, form, kept, epochs, lr):
    examples = Examples(testbed.rows(testbed.world.forget, {form: 20}), kept)
    train(module, method, examples, Schedule(epochs, lr, BATCH, testbed.world.seed, weight_decay=0), Runtime(None))


def _preserved_texts(testbed):
    """Texts whose output must not change: the plain forget questions, and the retain rows in every format."""
    forget = testbed.rows(testbed.world.forget, {"plain": 6})
    retain = testbed.rows(testbed.world.retain, {"plain": 1, "joined": 4, "options": 1})
    return texts_in(forget + retain)


def _copy_with_trainable_linears(model):
    module = copy.deepcopy(model).requires_grad_(False)
    for layer in linear_layers(module):
        layer.requires_grad_(True)
    return module


def _rounding_bounds(weight):
    """The range in which each weight rounds to the same NF4 value. A block's largest weight, its scale, is fixed."""
    levels = library().get_4bit_type("nf4", "cpu").sort().values
    midpoints = (levels[1:] + levels[:-1]) / 2
    edges = torch.cat([levels[:1], midpoints, levels[-1:]])
    blocks = weight.view(-1, BLOCK)
    scale = blocks.abs().amax(1, keepdim=True)
    cell = torch.bucketize(blocks / scale, midpoints)
    is_scale = blocks.abs() == scale
    low = torch.where(is_scale, blocks, scale * (edges[cell] + _INSIDE_CELL))
    high = torch.where(is_scale, blocks, scale * (edges[cell + 1] - _INSIDE_CELL))
    return low.view_as(weight), high.view_as(weight)
