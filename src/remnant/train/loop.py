"""The training loop that fine-tuning and every method share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from remnant import progress
from remnant.backends.hf import collective
from remnant.backends.hf.layers import freeze_other_senses
from remnant.backends.hf.matmul import fastest_linear_layers, is_plain_linear
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.errors import InputError
from remnant.train import parallel
from remnant.train.checkpoints import Checkpoints, History
from remnant.train.method import Method
from remnant.train.optimizers import optimizer_for
from remnant.train.packing import BatchPacker
from remnant.train.scored import BatchScorer, Scored
from remnant.train.step import Step, Training
from remnant.train.steps import Batch, Examples, Schedule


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
    log: Callable[[int, dict[str, float]], None] | None = None  # is given each step's number and values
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
    checkpointing = parallel.gradient_checkpointing(module) if runtime.gradient_checkpointing else nullcontext()
    with checkpointing, fastest_linear_layers(module):
        yield from trainer.run()


class _Trainer:
    def __init__(
        self, module: Any, method: Method, examples: Examples, schedule: Schedule, runtime: Runtime, teacher: Any = None
    ) -> None:
        self.method = method
        self.examples = examples
        self.schedule = schedule
        self.runtime = runtime
        network = Network(module)
        self.scorer = BatchScorer(network, BatchPacker(network, examples.longest()), schedule.seed)
        freeze_other_senses(module)
        if method._needs_frozen_copy():
            self.scorer.frozen = Network(teacher or parallel.frozen_copy(module, runtime.strategy))
        parallel.distribute(network, self.scorer.frozen, runtime.strategy, runtime.device or network.device)
        with torch.no_grad():
            self.scorer.skips_logits = is_plain_linear(network.head) and network.head_is_bare
        if method.reference == "logprob":
            self.scorer.logprobs = self._reference_logprobs()

        self.parameters = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.optimizer = optimizer_for(module, list(self.parameters.values()), method, schedule)
        self._rate_factors = [settings["lr"] / schedule.lr for settings in self.optimizer.param_groups]
        self.training = Training(
            method, self.scorer, examples, schedule, self.parameters, self.optimizer, self._autocast
        )

    def run(self) -> Iterator[History]:
        history = self._restore() or History(self.method.alpha)
        taken = len(history.curve)
        count = self.schedule.count(self.examples)
        eval_every = self.runtime.eval_every
        if taken:
            progress.notice(f"Resuming from step {taken} of {count}.")
        remaining = islice(self.schedule.batches(self.examples), taken, None)
        with progress.bar(self.runtime.label, count - taken) as advance:
            for index, batch in enumerate(remaining, start=taken):
                if eval_every and index % eval_every == 0:
                    self._evaluate(history, index)
                with self._seeded(index):
                    values = self._take_step(batch, history, self.schedule.rate(index, count))
                history.curve.append(values)
                history.alpha = self.method._next_alpha(history.alpha, values.get("retain", 0.0), batch.epoch)
                self._log(index + 1, values)
                advance(1)
                yield history
        # Each step's loss checks the update before it. This checks the last one.
        probability, _ = self._measure(batch.forget[: self.schedule.batch_size])
        self._require_finite(probability, count)
        if eval_every:
            self._evaluate(history, count)
        yield history

    def _restore(self) -> History | None:
        """Goes back to the last checkpoint, if there is one."""
        if self.runtime.checkpoints is None:
            return None
        return self.runtime.checkpoints.restore(self.parameters, self.optimizer, self.training.state)

    def _take_step(self, batch: Batch, history: History, lr: float) -> dict[str, float]:
        index = len(history.curve)
        checkpoints = self.runtime.checkpoints
        saves_now = checkpoints is not None and collective.from_leader(checkpoints.is_due(index, self.parameters))
        # A resumed run takes this step again, so it needs the method's state from before it.
        state = {key: tensor.clone() for key, tensor in self.training.state.items()} if saves_now else {}

        step = Step(self.training, batch, index, history.alpha)
        self.method.set_gradients(step)
        if all(parameter.grad is None for parameter in self.parameters.values()):
            raise InputError("the method's set_gradients set none. Call step.backward, or set the parameters' grad.")
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.schedule.max_grad_norm)
        values = step.losses | {"gradient_norm": parallel.whole(norm).item(), "lr": lr}
        self._require_finite(sum(values.values()), index + 1)
        if checkpoints and saves_now:  # before the update, as these weights are known to give a finite loss
            checkpoints.save(self.parameters, self.optimizer, state, history)

        for settings, factor in zip(self.optimizer.param_groups, self._rate_factors, strict=True):
            settings["lr"] = factor * lr
        with torch.no_grad():
            self.method.update_weights(step)
        self._require_tensors()
        for parameter in self.parameters.values():
            parameter.grad = None
        return values

    def _require_tensors(self) -> None:
        for key, value in self.training.state.items():
            if not (isinstance(key, str) and isinstance(value, torch.Tensor)):
                raise InputError(
                    "step.state is saved with each checkpoint, so it takes only tensors, under names. Use those."
                )

    @contextmanager
    def _seeded(self, index: int) -> Iterator[None]:
        """A step's random numbers follow from the seed, so that a resumed run and every process draw the same."""
        device = self.scorer.network.device
        seed = hash((self.schedule.seed, index))
        gpus = []
        if device.type == "cuda":
            gpus.append(torch.cuda.current_device() if device.index is None else device.index)
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            yield

    def _reference_logprobs(self) -> dict[Score, float]:
        """Scores the texts that the steps will draw, once before training, so that no second model is held."""
        drawn: set[Score] = set()
        for batch in self.schedule.batches(self.examples):
            drawn.update(batch.forget, batch.preferred)
        texts = sorted(drawn, key=lambda text: (text.tokens, text.start))
        logprobs: dict[Score, float] = {}
        with torch.no_grad(), self._autocast(), progress.bar("reference", len(texts)) as advance:
            for start in range(0, len(texts), self.schedule.batch_size):
                portion = texts[start : start + self.schedule.batch_size]
                share = collective.own_part(portion)
                values = self.scorer.score(share or texts[:1]).logprob.tolist()  # see `_measure`
                logprobs.update(zip(share, values, strict=False))
                advance(len(portion))
        parallel.reshard(self.scorer.network.module)
        for from_process in collective.gathered(logprobs):
            logprobs |= from_process
        return logprobs

    def _evaluate(self, history: History, step: int) -> None:
        if any(evaluation["step"] == step for evaluation in history.evaluations):  # before the run was resumed
            return
        values = {}
        for split, texts in self.examples.eval_sets.items():
            probability, recall = self._measure(texts)
            values[f"{split}/probability"] = probability
            values[f"{split}/recall"] = recall
        self._require_finite(sum(values.values()), step)
        history.evaluations.append({"step": step, **values})
        self._log(step, values)
        summary = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
        progress.notice(f"step {step}: {summary}")

    def _measure(self, texts: Sequence[Score]) -> tuple[float, float]:
        """The mean probability per token, and the share of texts that greedy decoding reproduces."""
        sums = np.zeros(2)
        with torch.no_grad(), self._autocast():
            for start in range(0, len(texts), self.schedule.batch_size):
                share = collective.own_part(texts[start : start + self.schedule.batch_size])
                # Under FSDP every process must take part in each pass, so one with no share scores a stand-in.
                batch_sums = _probability_and_recall(self.scorer.score(share or texts[:1]))
                if share:
                    sums += batch_sums
        parallel.reshard(self.scorer.network.module)
        probability, recall = np.sum(collective.gathered(sums), axis=0) / len(texts)
        return float(probability), float(recall)

    def _require_finite(self, value: float, step: int) -> None:
        if math.isfinite(value):
            return
        checkpoints = self.runtime.checkpoints
        if checkpoints and checkpoints.step:
            collective.barrier()
            self._restore()
        raise Diverged(step, checkpoints.step if checkpoints else None)

    def _log(self, step: int, values: dict[str, float]) -> None:
        if self.runtime.log:
            self.runtime.log(step, values)

    def _autocast(self) -> AbstractContextManager[Any]:
        precision = self.runtime.precision
        device = self.scorer.network.device
        return torch.autocast(device.type, precision, enabled=precision != torch.float32, cache_enabled=False)


def _probability_and_recall(batch: Scored) -> tuple[float, int]:
    """The sum of the answers' probabilities per token, and how many answers are the first choice at every token."""
    is_top = batch.logits.argmax(-1) == batch.targets
    recalled = sum(bool(answer.all()) for answer in is_top.split(batch.lengths.tolist()))
    probability = (batch.logprob / batch.lengths).exp().sum().item()
    return probability, recalled
