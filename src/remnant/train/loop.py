"""The training loop that fine-tuning and every method share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant import progress
from remnant.backends.hf import collective
from remnant.backends.hf.layers import blocks, freeze_other_senses
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.errors import InputError
from remnant.launch import group
from remnant.train import parallel
from remnant.train.checkpoints import Checkpoints, History
from remnant.train.method import Method
from remnant.train.muon import Muon
from remnant.train.packing import BatchPacker
from remnant.train.scored import BatchScorer, Scored
from remnant.train.sharpness import uphill
from remnant.train.steps import Examples, Schedule, Step

_Term = tuple[float, Callable[[Scored], Tensor], list[Score], list[Score], int]
"""A loss's weight, its function, its examples, their preferred answers, and the tokens it skips."""


@dataclass(frozen=True)
class Runtime:
    """How the steps are carried out. Apart from rounding, none of it changes the result."""

    label: str | None = "training"
    """The progress bar's label. None shows no bar."""
    precision: torch.dtype = torch.float32
    strategy: parallel.Strategy = "ddp"
    gradient_checkpointing: bool = False
    eval_every: int | None = None
    checkpoints: Checkpoints | None = None
    tensorboard: Any = None
    device: torch.device | None = None  # where FSDP puts the shards


class Diverged(Exception):
    """The loss or its gradient is not finite. The weights are back at the last checkpoint, if there was one."""

    def __init__(self, step: int, checkpoint: int | None) -> None:
        super().__init__(f"the loss or its gradient is not finite at step {step}")
        self.checkpoint = checkpoint


def train(
    module: Any, method: Method, examples: Examples, schedule: Schedule, runtime: Runtime, teacher: Any = None
) -> History:
    """Trains the parameters of `module` that require gradients, in place and with dropout off.

    `teacher` is the reference model, where that is not a frozen copy of `module`.
    """
    *_, history = training(module, method, examples, schedule, runtime, teacher)
    return history


def training(
    module: Any, method: Method, examples: Examples, schedule: Schedule, runtime: Runtime, teacher: Any = None
) -> Iterator[History]:
    """`train` as a generator, which yields after each step and once more at the end."""
    trainer = _Trainer(module.eval(), method, examples, schedule, runtime, teacher)
    with parallel.gradient_checkpointing(module) if runtime.gradient_checkpointing else nullcontext():
        yield from trainer.run()


class _Trainer:
    def __init__(
        self, module: Any, method: Method, examples: Examples, schedule: Schedule, runtime: Runtime, teacher: Any = None
    ) -> None:
        self.method, self.examples, self.schedule, self.runtime = method, examples, schedule, runtime
        network = Network(module)
        self.scorer = BatchScorer(network, BatchPacker(network, examples.longest()), schedule.seed)
        freeze_other_senses(module)
        if method._needs_frozen_copy():
            self.scorer.frozen = Network(teacher or parallel.frozen_copy(module, runtime.strategy))
        parallel.distribute(network, self.scorer.frozen, runtime.strategy, runtime.device or network.device)
        if method.reference == "logprob":
            self.scorer.logprobs = self._reference_logprobs()

        self.parameters = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        groups = [
            {"params": [p for p in self.parameters.values() if p.ndim > 1], "weight_decay": schedule.weight_decay},
            {"params": [p for p in self.parameters.values() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=schedule.lr, fused=True)
        if schedule.optimizer == "muon":
            self.optimizer = Muon(groups, (p for p in blocks(module).parameters() if p.ndim > 1), schedule.lr)

    def run(self) -> Iterator[History]:
        schedule, runtime, saver = self.schedule, self.runtime, self.runtime.checkpoints
        history = (saver and saver.restore(self.parameters, self.optimizer)) or History(self.method.alpha)
        taken, count = len(history.curve), schedule.count(self.examples)
        if taken:
            progress.notice(f"Resuming from step {taken} of {count}.")
        with progress.bar(runtime.label, count - taken) as advance:
            for index, step in islice(enumerate(schedule.steps(self.examples)), taken, None):
                self._evaluate(history, index, due=bool(runtime.eval_every and index % runtime.eval_every == 0))
                values = self._gradients(step, history.alpha)
                norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), schedule.max_grad_norm)
                values |= {"gradient_norm": parallel.whole(norm).item(), "lr": schedule.rate(index, count)}
                self._require_finite(sum(values.values()), index + 1)
                # Save before the update, as these weights are known to give a finite loss.
                if saver and collective.from_leader(saver.is_due(index, self.parameters)):
                    saver.save(self.parameters, self.optimizer, history)
                for settings in self.optimizer.param_groups:
                    settings["lr"] = values["lr"]
                self.optimizer.step()
                self.optimizer.zero_grad()
                history.curve.append(values)
                history.alpha = self.method._next_alpha(history.alpha, values.get("retain", 0.0), step.epoch)
                self._log(index + 1, values)
                advance(1)
                yield history
        # Each step's loss checks the update before it. This checks the last one.
        self._require_finite(float(self._measure(step.forget[: schedule.batch_size])[0]), count)
        self._evaluate(history, count, due=bool(runtime.eval_every))
        yield history

    def _gradients(self, step: Step, alpha: float) -> dict[str, float]:
        """Accumulates the step's gradient pass by pass, and returns its mean losses."""
        method = self.method
        terms: dict[str, _Term] = {
            "forget": (method.gamma, method.forget_loss, step.forget, step.preferred, method._skipped_tokens())
        }
        if step.retain:
            terms["retain"] = (alpha, method.retain_loss, step.retain, [], 0)
        if not method.sam:
            return self._accumulate(terms)
        forget = {"forget": terms.pop("forget")}
        values = self._accumulate(forget)
        with uphill(self.parameters.values(), method.sam):
            self._accumulate(forget)
        return values | (self._accumulate(terms) if terms else {})

    def _accumulate(self, terms: dict[str, _Term]) -> dict[str, float]:
        parts = self.schedule.accumulate * group.size
        passes = [(name, part) for name in terms for part in range(group.rank, parts, group.size)]
        totals = torch.zeros(len(terms), device=self.scorer.network.device)
        for name, part in passes:
            weight, loss_of, examples, preferred, skipped = terms[name]
            own, paired = (collective.part(texts, part, parts) for texts in (examples, preferred))
            if not own and group.size == 1:
                continue
            # A process with no examples runs a dummy pass, as the others wait for its gradients.
            batch = self.scorer.score(own or examples[:1], paired or preferred[:1])
            with parallel.gradient_sync(self.scorer.network, last=(name, part) == passes[-1]):
                with self._autocast():
                    loss = _share_of_mean(loss_of(batch), own or examples[:1], examples, skipped) * bool(own)
                (weight * group.size * loss).backward()  # the processes' gradients are averaged, not summed
            totals[list(terms).index(name)] += loss.detach()
            del batch, loss  # or these logits would outlive the next pass's
        return dict(zip(terms, np.sum(collective.gathered(totals.tolist()), axis=0).tolist(), strict=True))

    def _reference_logprobs(self) -> dict[Score, float]:
        """Scores the texts that the steps will draw, once before training, so that no second model is held."""
        drawn = {text for step in self.schedule.steps(self.examples) for text in (*step.forget, *step.preferred)}
        texts, size = sorted(drawn, key=lambda text: (text.tokens, text.start)), self.schedule.batch_size
        found: dict[Score, float] = {}
        with torch.no_grad(), self._autocast(), progress.bar("reference", len(texts)) as advance:
            for start in range(0, len(texts), size):
                own = collective.own_part(texts[start : start + size])
                found.update(zip(own, self.scorer.score(own or texts[:1]).logprob.tolist(), strict=False))
                advance(len(texts[start : start + size]))
        parallel.reshard(self.scorer.network.module)
        return {text: value for share in collective.gathered(found) for text, value in share.items()}

    def _evaluate(self, history: History, step: int, due: bool) -> None:
        if not due or any(done["step"] == step for done in history.evaluations):
            return
        values: dict[str, float] = {}
        for split, texts in self.examples.eval_sets.items():
            values[f"{split}/probability"], values[f"{split}/recall"] = self._measure(texts)
        self._require_finite(sum(values.values()), step)
        history.evaluations.append({"step": step, **values})
        self._log(step, values)
        progress.notice(f"step {step}: " + ", ".join(f"{name} {value:.3f}" for name, value in values.items()))

    def _measure(self, texts: Sequence[Score]) -> list[float]:
        """The mean probability per token, and the share of texts that greedy decoding reproduces."""
        sums = np.zeros(2)
        with torch.no_grad(), self._autocast():
            for start in range(0, len(texts), self.schedule.batch_size):
                own = collective.own_part(texts[start : start + self.schedule.batch_size])
                sums += _probability_and_recall(self.scorer.score(own or texts[:1])) * bool(own)
        parallel.reshard(self.scorer.network.module)
        return list((np.sum(collective.gathered(sums), axis=0) / len(texts)).tolist())

    def _require_finite(self, value: float, step: int) -> None:
        if not math.isfinite(value):
            saver = self.runtime.checkpoints
            if saver and saver.step:
                collective.barrier()
                saver.restore(self.parameters, self.optimizer)
            raise Diverged(step, saver.step if saver else None)

    def _log(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items() if self.runtime.tensorboard else ():
            self.runtime.tensorboard.add_scalar(name, value, step)

    def _autocast(self) -> AbstractContextManager[Any]:
        precision, device = self.runtime.precision, self.scorer.network.device
        return torch.autocast(device.type, precision, enabled=precision != torch.float32, cache_enabled=False)


def _share_of_mean(loss: Tensor, own: Sequence[Score], step: Sequence[Score], skipped: int) -> Tensor:
    """What one pass adds to the mean of a loss over the whole step. A single number counts as a mean over examples."""
    if not (isinstance(loss, Tensor) and loss.requires_grad):
        raise InputError("the method's loss does not depend on the model. Return a tensor computed from its argument.")
    if loss.shape == (sum(text.count for text in own),):
        return loss.sum() / max(1, sum(max(0, text.count - skipped) for text in step))
    if loss.shape in ((len(own),), ()):
        return loss.mean() * len(own) / len(step)
    raise InputError(f"the method's loss has shape {tuple(loss.shape)}. Return one value per token or per example.")


def _probability_and_recall(batch: Scored) -> np.ndarray:
    hits = (batch.logits.argmax(-1) == batch.targets).split(batch.lengths.tolist())
    return np.array([(batch.logprob / batch.lengths).exp().sum().item(), sum(bool(one.all()) for one in hits)])
