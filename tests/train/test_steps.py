"""Methods that own their step, beside plain PyTorch."""

import copy

import pytest
import tiny
import torch
from manual import ROOT
from safetensors.torch import load_file

import remnant
from remnant.backends.hf.requests import Score
from remnant.steps.training.methods import build_method
from remnant.train.loop import Runtime, _Trainer, train
from remnant.train.steps import Examples, Row, Schedule

PROJECTION, SALIENCY = f"{ROOT}/examples/my_projection.py:Projection", f"{ROOT}/examples/my_saliency.py:Saliency"
FORGET = [Score((5, 6, 7, 8), 2), Score((9, 10, 11, 12), 2)]
RETAIN = [Score((5, 6, 7, 13), 2)]  # it shares a token with a forget row, so the two gradients conflict
EXAMPLES = Examples([Row([text]) for text in FORGET], RETAIN)


def logprob(module, texts):
    tokens = torch.tensor([text.tokens for text in texts])
    return module(tokens).logits[:, 1:-1].log_softmax(-1).gather(2, tokens[:, 2:, None]).mean()


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def gradient(loss, module):
    return flat(torch.autograd.grad(loss, list(module.parameters())))


def with_plain_descent(name):
    class Descent(type(build_method(name, {}))):
        def make_optimizer(self, groups, lr):
            return torch.optim.SGD(groups, lr)

    return Descent()


def schedule(**changes):
    plain = {"epochs": 1, "lr": 0.01, "batch_size": 2, "warmup": 0, "weight_decay": 0, "max_grad_norm": 1e9}
    return Schedule(**plain | changes)


@pytest.mark.parametrize("split", [{}, {"batch_size": 1, "accumulate": 2}])
def test_projection_drops_the_part_that_would_raise_the_retain_loss(split):
    module = tiny.model()
    before = flat(module.parameters())
    forget, retain = gradient(logprob(module, FORGET), module), gradient(-logprob(module, RETAIN), module)
    assert forget @ retain < -0.1 * forget.norm() * retain.norm()
    history = train(module, with_plain_descent(PROJECTION), EXAMPLES, schedule(**split), Runtime(None))
    projected = forget - (forget @ retain) / (retain @ retain) * retain
    torch.testing.assert_close(flat(module.parameters()), before - 0.01 * (projected + retain), atol=1e-5, rtol=0)
    assert history.curve[0]["forget"] == pytest.approx(logprob(tiny.model(), FORGET).item(), rel=1e-4)


def test_saliency_moves_only_the_weights_that_all_the_forget_rows_single_out():
    module = tiny.model()
    before = copy.deepcopy(module)
    slopes = torch.autograd.grad(logprob(before, FORGET), list(before.parameters()))
    standing = flat(slope.abs() / slope.abs().mean() for slope in slopes)
    steps = schedule(batch_size=1, epochs=2, weight_decay=0.1)
    train(module, build_method(SALIENCY, {}), EXAMPLES, steps, Runtime(None))
    moved = flat(module.parameters()) != flat(before.parameters())
    assert moved[standing > 1.001].all() and not moved[standing < 0.999].any()
    assert 0.05 < moved.float().mean() < 0.5


class Averaged(remnant.Method):
    """Draws random numbers, changes its state in place, and has an optimizer with a state of another kind."""

    def forget_loss(self, forget):
        return forget.token_logprob

    def make_optimizer(self, groups, lr):
        return torch.optim.RMSprop(groups, lr, momentum=0.5)

    def set_gradients(self, step):
        step.state["steps"] = step.state.get("steps", torch.zeros(())).add_(1)
        for name, slope in step.gradient("forget").items():
            total = step.state.setdefault(name, torch.zeros_like(slope)).add_(slope)
            step.parameters[name].grad = total / step.state["steps"] + 0.01 * torch.randn_like(total)
        step.backward("retain")


@pytest.mark.parametrize(
    "options", [{"method": Averaged}, {"method": SALIENCY}, {"method": "NPO", "optimizer": "adamw_8bit"}]
)
def test_a_methods_state_and_any_optimizers_resume_to_the_same_weights(options, small, tmp_path, interrupt_in_step):
    interrupt_in_step(6)
    options = options | {"epochs": 3, "lr": 1e-3, "batch_size": 6, "save_every": 2}
    with pytest.raises(KeyboardInterrupt):
        remnant.unlearn(small.model, small.facts, tmp_path / "a", **options)
    runs = [remnant.unlearn(small.model, small.facts, tmp_path / name, **options) for name in "ab"]
    assert [run.training["resumed_from"] for run in runs] == [4, None]
    torch.testing.assert_close(*(load_file(run.path / "model.safetensors") for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer", "device"),
    [
        ("adamw_8bit", "cpu"),
        *(pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("paged_adamw_8bit", "paged_adamw_32bit")),
    ],
)
def test_bitsandbytes_optimizers_follow_adamw(optimizer, device):
    modules = {name: tiny.model().to(device) for name in ("adamw", optimizer)}
    start = flat(modules["adamw"].parameters())
    for name, module in modules.items():
        steps = schedule(epochs=5, lr=1e-3, optimizer=name)
        trainer = _Trainer(module, build_method("GradDiff", {}), EXAMPLES, steps, Runtime(None))
        list(trainer.run())
    types = {state["state1"].dtype for state in trainer.optimizer.state.values()}
    plain, ours = (flat(module.parameters()) - start for module in modules.values())
    assert torch.cosine_similarity(plain, ours, dim=0) > 0.95
    assert (torch.uint8 in types) == optimizer.endswith("8bit")


class Idle(Averaged):
    def set_gradients(self, step):
        step.gradient("forget")


class Counting(Averaged):
    def update_weights(self, step):
        step.state["count"] = 1


class Unreturned(Averaged):
    def make_optimizer(self, groups, lr):
        torch.optim.SGD(groups, lr)


@pytest.mark.parametrize(
    ("name", "hook"),
    [("set_gradient", "set_gradients"), ("make_optimiser", "make_optimizer"), ("retian_loss", "retain_loss")],
)
def test_a_misspelt_hook_is_refused(name, hook):
    misspelt = type("Misspelt", (type(build_method("GradDiff", {})),), {name: lambda self, *given: None})
    with pytest.raises(remnant.InputError, match=f"Misspelt defines {name}, .* did you mean {hook}"):
        build_method(misspelt, {})


def test_a_helper_may_have_a_name_like_a_hooks():
    class Helped(Averaged):
        def train_loss(self): ...
        def _update_weights(self): ...
        def get_gradients(self): ...
        def set_gradients(self, step): ...

    assert isinstance(build_method(Helped, {}), Helped)


def test_a_groups_own_rate_keeps_its_ratio():
    class Halved(type(build_method("GradDiff", {}))):
        def make_optimizer(self, groups, lr):
            return torch.optim.SGD([groups[0] | {"lr": lr / 2}, groups[1]], lr)

    start, halved, plain = (tiny.model() for _ in range(3))
    for module, method in ((halved, Halved()), (plain, with_plain_descent("GradDiff"))):
        train(module, method, EXAMPLES, schedule(), Runtime(None))
    for before, ours, theirs in zip(*(module.parameters() for module in (start, halved, plain)), strict=True):
        torch.testing.assert_close(
            ours - before, (theirs - before) * (0.5 if before.ndim > 1 else 1), atol=1e-6, rtol=0
        )


def test_an_edited_method_starts_afresh(small, tmp_path):
    file, text = tmp_path / "own.py", (ROOT / "examples/my_projection.py").read_text()
    options = {"method": f"{file}:Projection", "epochs": 4, "save_every": 1}
    file.write_text(text + "        assert step.index < 3\n")
    with pytest.raises(AssertionError):
        remnant.unlearn(small.model, small.facts, tmp_path / "m", **options)
    assert list(tmp_path.glob("m.partial/.scratch/checkpoint.json"))
    file.write_text(text)
    assert remnant.unlearn(small.model, small.facts, tmp_path / "m", **options).training["resumed_from"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": PROJECTION, "set": ["sam=0.1"]}, "sets its own gradients"),
        ({"method": Averaged, "optimizer": "muon"}, "an optimizer of its own"),
        ({"method": Counting}, "takes only tensors"),
        ({"method": Unreturned}, "gave no PyTorch optimizer"),
        ({"method": Idle}, "set_gradients set none"),
        ({"method": "NPO", "optimizer": "paged_adamw_8bit", "device": "cpu"}, "use adamw_8bit"),
        ({"method": "NPO", "track": "wand"}, "did you mean wandb"),
        ({"method": "NPO", "track": "tensorboard"}, "--tensorboard DIR"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(options, message, small, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        remnant.unlearn(small.model, small.facts, tmp_path / "m", epochs=1, **options)
