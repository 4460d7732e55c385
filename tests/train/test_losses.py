"""Each loss and its gradient against a plain formula: one text at a time, with full logits."""

import copy
import math

import pytest
import tiny
import torch
from torch.nn.functional import kl_div, logsigmoid, one_hot

from remnant.backends.hf.requests import Score
from remnant.steps.training.methods import methods
from remnant.train.loop import Runtime, _Trainer, train
from remnant.train.muon import Muon
from remnant.train.step import Step
from remnant.train.steps import Batch, Examples, Row, Schedule

OPENING = tuple(range(20, 40))  # long enough for the batch to be packed as a tree
FORGET = [Score((*OPENING, 3, 4, 5, 6, 7, 1), 22), Score((*OPENING, 8, 9, 1), 21), Score((*OPENING, 9, 4, 2, 2, 1), 22)]
PREFERRED = [Score((*text.tokens[: text.start], 11, 12, 1), text.start) for text in FORGET]
RETAIN = [Score((13, 14, 15, 16, 1), 2), Score((17, 18, 5, 6, 1), 1), Score((12, 19, 19, 19, 19, 1), 3)]


class Plain:
    def __init__(self, module, texts):
        outputs = [module(torch.tensor([text.tokens]), output_hidden_states=True) for text in texts]
        spans = [slice(text.start - 1, -1) for text in texts]
        self.z = torch.cat([output.logits[0, span] for output, span in zip(outputs, spans, strict=True)])
        self.h = torch.cat([output.hidden_states[2][0, span] for output, span in zip(outputs, spans, strict=True)])
        self.true = one_hot(torch.tensor([token for text in texts for token in text.tokens[text.start :]]), 300).bool()
        self.n = torch.tensor([text.count for text in texts])
        self.logp = self.z.log_softmax(-1)
        self.lp = self.logp[self.true]
        self.p = self.lp.exp().detach()
        self.S = torch.stack([part.sum() for part in self.lp.split(self.n.tolist())])
        self.later = torch.cat([torch.arange(n) > 0 for n in self.n])


def direction():
    v = torch.rand(32, generator=torch.Generator().manual_seed(0))
    return v / v.norm()


def dpo(f, f0, w, w0):
    return -20 * logsigmoid(0.1 * ((w.S - w0.S) - (f.S - f0.S))).mean()


def ceu(f, *_):
    q = (f.logp.exp() * ~f.true).detach()
    return -(q / q.sum(-1, keepdim=True) * f.logp).sum(-1)[f.later].mean()


def nll(r, r0):
    return -r.lp.mean()


def kl(r, r0):
    return kl_div(r.logp, r0.logp, log_target=True, reduction="batchmean")


# Name, settings, gamma, forget formula, alpha, retain formula. A formula takes the model and the reference, and
# then both on the preferred texts.
CASES = [
    ("GradAscent", {}, 1, lambda f, *_: f.lp.mean(), 0, None),
    ("GradDiff", {"alpha": 2}, 1, lambda f, *_: f.lp.mean(), 2, nll),
    ("GradDiff", {"retain": "kl"}, 1, lambda f, *_: f.lp.mean(), 1, kl),
    ("IdkNLL", {}, 1, lambda f, *_: -f.lp.mean(), 1, nll),
    ("IdkDPO", {}, 1, dpo, 1, nll),
    ("AltPO", {}, 1, dpo, 1, nll),
    ("NPO", {}, 1, lambda f, f0, *_: 20 * torch.log(1 + torch.exp(0.1 * (f.S - f0.S))).mean(), 1, nll),
    ("SimNPO", {"delta": 6}, 0.125, lambda f, *_: -2 / 4.5 * logsigmoid(4.5 * (-f.S / f.n - 6)).mean(), 1, nll),
    (
        "RMU",
        {"layer": 1},
        1,
        lambda f, *_: ((f.h - 2 * direction()) ** 2).mean(),
        1,
        lambda r, r0: ((r.h - r0.h) ** 2).mean(),
    ),
    ("UNDIAL", {}, 1, lambda f, f0, *_: -((f0.z - 10 * f.true).softmax(-1) * f.logp).sum(-1).mean(), 0, None),
    ("WGA", {"beta": 0.5}, 1, lambda f, *_: (f.p**0.5 * f.lp).mean(), 1, nll),
    ("SatImp", {"beta1": 0.2, "beta2": 30}, 1, lambda f, *_: (f.p**0.2 * (1 - f.p) ** 30 * f.lp).mean(), 0.1, nll),
    ("CE-U", {}, 1, ceu, 0, None),
    ("PDU", {}, 1, lambda f, *_: ((f.z.max(-1).values - f.z.mean(-1)) ** 2).mean(), 1, nll),
    ("TaskVector", {}, 1, lambda f, *_: -f.lp.mean(), 0, None),
    ("RWKU-GA", {}, 1, lambda f, *_: f.lp.mean(), 0, None),
    ("RWKU-NPO", {}, 1, lambda f, f0, *_: -10 * logsigmoid(-0.2 * (f.S - f0.S)).mean(), 0, None),
    ("RWKU-DPO", {}, 1, dpo, 0, None),
    ("RWKU-RT", {}, 1, lambda f, *_: -f.lp.mean(), 0, None),
    ("Distill", {}, 1, lambda f, f0, *_: kl(f, f0), 0, None),
]


def set_gradients(trainer, batch, alpha):
    step = Step(trainer.training, batch, 0, alpha)
    trainer.method.set_gradients(step)
    return step.losses


def examples_for(method):
    rows = [Row([text], [other] if method._preferred else []) for text, other in zip(FORGET, PREFERRED, strict=True)]
    return Examples(rows, RETAIN if method.alpha else [])


@pytest.mark.parametrize("accumulate", [1, 2, 5])
@pytest.mark.parametrize(
    ("name", "settings", "gamma", "forget", "alpha", "retain"), CASES, ids=[case[0] for case in CASES]
)
def test_loss_and_gradient(name, settings, gamma, forget, alpha, retain, accumulate):
    method, module = methods.get(name)(**settings), tiny.model(num_hidden_layers=3)
    reference = copy.deepcopy(module).requires_grad_(False)
    trainer = _Trainer(module, method, examples_for(method), Schedule(1, 0.1, 3, accumulate=accumulate), Runtime())
    for parameter in module.parameters():  # away from the reference, where many terms would vanish
        parameter.data += 0.03 * torch.randn_like(parameter)

    expected = {"forget": forget(*(Plain(m, texts) for texts in (FORGET, PREFERRED) for m in (module, reference)))}
    if retain:
        expected["retain"] = retain(Plain(module, RETAIN), Plain(reference, RETAIN))
    total = gamma * expected["forget"] + alpha * expected.get("retain", 0)
    gradients = torch.autograd.grad(total, list(module.parameters()), allow_unused=True)

    step = Batch(0, FORGET, PREFERRED if method._preferred else [], RETAIN if method.alpha else [])
    assert set_gradients(trainer, step, method.alpha) == pytest.approx(
        {k: v.item() for k, v in expected.items()}, rel=1e-4
    )
    for parameter, gradient in zip(module.parameters(), gradients, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, rtol=1e-3, atol=1e-4 * gradients[0].abs().max().item())
    assert "position_ids" in trainer.scorer.packer(FORGET)[1]
    assert "position_ids" not in trainer.scorer.packer(RETAIN)[1]


@pytest.mark.parametrize("name", ["NPO", "IdkDPO", "AltPO"])
def test_preference_losses_start_at_20_ln_2_and_hold_no_second_model(name, monkeypatch):
    monkeypatch.delattr("remnant.train.parallel.frozen_copy")
    method = methods.get(name)()
    history = train(tiny.model(), method, examples_for(method), Schedule(2, 1e-3, 3), Runtime())
    assert history.curve[0]["forget"] == pytest.approx(13.863, abs=1e-3)
    assert history.curve[1]["forget"] < 13.8


def assert_gradients(module, expected):
    for parameter, gradient in zip(module.parameters(), expected, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, rtol=1e-3, atol=1e-4 * expected[0].abs().max().item())


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_sharpness_aware_step_takes_the_forget_gradient_uphill_and_the_retain_gradient_in_place(accumulate):
    method, module = methods.get("GradDiff")(sam=0.5), tiny.model(num_hidden_layers=3)
    before, moved = copy.deepcopy(module), copy.deepcopy(module)
    slope = torch.autograd.grad(Plain(moved, FORGET).lp.mean(), list(moved.parameters()))
    for parameter, part in zip(moved.parameters(), slope, strict=True):
        parameter.data += 0.5 * part / sum(one.square().sum() for one in slope).sqrt()
    forget = torch.autograd.grad(Plain(moved, FORGET).lp.mean(), list(moved.parameters()))
    retain = torch.autograd.grad(nll(Plain(before, RETAIN), None), list(before.parameters()))

    trainer = _Trainer(module, method, examples_for(method), Schedule(1, 0.1, 3, accumulate=accumulate), Runtime())
    set_gradients(trainer, Batch(0, FORGET, [], RETAIN), 1.0)
    assert_gradients(module, [one + other for one, other in zip(forget, retain, strict=True)])
    torch.testing.assert_close(module.state_dict(), before.state_dict())


def test_muon_steps_as_pytorchs_own_does():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(24, 8)) for _ in range(2))
    optimizers = [
        Muon([{"params": [ours], "weight_decay": 0.1}], [ours], 0.1),
        torch.optim.Muon([theirs], 0.1, weight_decay=0.1, momentum=0.7, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = torch.randn(24, 8)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - 1).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-3)  # PyTorch's works in bfloat16


def test_pdus_multiplier_follows_the_retain_loss_after_its_warm_up():
    method = methods.get("PDU")(alpha=3, eta=0.5, epsilon=1, warmup=1)
    history = train(tiny.model(), method, examples_for(method), Schedule(3, 1e-3, 3), Runtime())
    assert history.alpha == pytest.approx(3 + sum(0.5 * (step["retain"] - 1) for step in history.curve[1:]))
    assert method._next_alpha(0.1, 0.0, 5) == 0


def test_rates_by_hand():
    def rates(shape):
        return [Schedule(1, 1.0, 1, shape=shape, warmup=0.2).rate(step, 5) for step in range(5)]

    assert rates("linear") == [0.5, 1, 0.75, 0.5, 0.25]
    assert rates("cosine") == pytest.approx([0.5, *((1 + math.cos(math.pi * k / 4)) / 2 for k in range(4))])
    assert rates("constant") == [0.5, 1, 1, 1, 1]
