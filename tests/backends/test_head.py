"""The blockwise head and oneDNN's products, against PyTorch's own."""

import pytest
import tiny
import torch
from torch.nn.functional import cross_entropy, linear

from remnant.backends.hf import head, matmul
from remnant.backends.hf.requests import Score
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune, Method
from remnant.train.steps import Examples, Row, Schedule


@pytest.fixture(params=[False, True], ids=["usual", "oneDNN"])
def small_blocks(request, monkeypatch):
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("no oneDNN")
    monkeypatch.setattr(matmul, "gains_from_onednn", lambda: request.param)
    monkeypatch.setattr(matmul, "_FEWEST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(matmul, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setitem(head._LOGITS_IN_A_BLOCK, "cpu", 1)
    monkeypatch.setattr(head, "_LOGITS_KEPT", 9 * 256)  # of nine tokens, one block is kept and two are made again


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("scale", [1, 40])  # at 40, most probabilities underflow
def test_the_log_probabilities_and_their_gradients_are_the_plain_ones(has_bias, scale, small_blocks):
    torch.manual_seed(0)
    states, weight = scale * torch.randn(9, 16), torch.randn(700, 16)  # the last block is short
    bias = torch.randn(700) if has_bias else None
    inputs = [tensor.requires_grad_() for tensor in (states, weight, bias) if tensor is not None]
    targets, upstream = torch.tensor([0, 255, 256, 511, 512, 699, 3, 3, 300]), torch.randn(9)

    plain = -cross_entropy(linear(states, weight, bias), targets, reduction="none")
    ours = head.token_logprobs(states, weight, bias, targets)
    expected, found = ([value, *torch.autograd.grad(value, inputs, upstream)] for value in (plain, ours))
    torch.testing.assert_close(found, expected, atol=1e-4 * scale, rtol=1e-4)


def test_under_autocast_it_is_as_near_to_float32_as_the_plain_head(small_blocks):
    torch.manual_seed(0)
    states, weight, targets = torch.randn(50, 16), torch.randn(700, 16, requires_grad=True), torch.arange(50) * 14

    def with_gradient(compute, is_half):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_half):
            logprobs = compute()
        return logprobs, *torch.autograd.grad(logprobs.sum(), weight)

    def plainly():
        return -cross_entropy(linear(states, weight).float(), targets, reduction="none")

    ours = with_gradient(lambda: head.token_logprobs(states, weight, None, targets), True)
    for found, half, exact in zip(ours, with_gradient(plainly, True), with_gradient(plainly, False), strict=True):
        assert (found - exact).norm() <= 2 * (half - exact).norm()


class ReadsBoth(Method):
    def forget_loss(self, forget):
        return -forget.token_logprob + 0.1 * forget.logits.square().mean(-1)


@pytest.mark.parametrize("method", [FineTune(), ReadsBoth(alpha=0)], ids=["log-probabilities", "logits too"])
@pytest.mark.parametrize("architecture", ["llama", "gpt_neox", "gpt2", "gemma2"])  # GPT-2 is tied, Gemma 2 capped
def test_a_training_takes_the_same_steps(architecture, method, monkeypatch, small_blocks):
    examples = Examples([Row([Score((5, 6, 7, 8, 280, 1), 2)]), Row([Score((5, 9, 270, 1), 1)])])

    def curve():
        history = train(tiny.model(architecture), method, examples, Schedule(3, 1e-3, 2), Runtime(None))
        return [value for step in history.curve for value in (step["forget"], step["gradient_norm"])]

    calls, blockwise = [], head.token_logprobs
    monkeypatch.setattr(head, "token_logprobs", lambda *given: calls.append(1) or blockwise(*given))
    ours = curve()
    assert bool(calls) == (architecture != "gemma2")
    monkeypatch.undo()
    assert ours == pytest.approx(curve(), rel=1e-3)
