"""`Step`, the argument of a method that sets its own gradients or updates the weights itself."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from remnant.backends.hf import collective
from remnant.backends.hf.requests import Score
from remnant.errors import InputError, unknown
from remnant.launch import group
from remnant.train import parallel
from remnant.train.scored import BatchScorer, Scored
from remnant.train.steps import Batch, Examples, Schedule

Loss = Literal["forget", "retain"]


class _Losses(Protocol):
    """What a step needs of a `Method`, which cannot be imported here, as it imports this module."""

    @property
    def gamma(self) -> float: ...
    def forget_loss(self, forget: Scored) -> Tensor: ...
    def retain_loss(self, retain: Scored) -> Tensor: ...
    def _skipped_tokens(self) -> int: ...


class _Term(NamedTuple):
    """One of a step's losses, with its texts."""

    weight: float
    loss_of: Callable[[Scored], Tensor]
    examples: list[Score]
    preferred: list[Score]
    skipped_tokens: int


@dataclass(frozen=True)
class Training:
    """What all the steps of one training share."""

    method: _Losses
    scorer: BatchScorer
    examples: Examples
    schedule: Schedule
    parameters: dict[str, Tensor]
    optimizer: Any
    autocast: Callable[[], AbstractContextManager[Any]]
    state: dict[str, Tensor] = field(default_factory=dict)


class Step:
    """One step of training. Its gradients are the same however the step is split into passes and processes."""

    def __init__(self, training: Training, batch: Batch, index: int, alpha: float) -> None:
        self._training = training
        self._batch = batch
        self._alpha = alpha
        self.index = index
        self.epoch = batch.epoch
        self.model = training.scorer.network.module
        self.parameters = training.parameters
        self.optimizer = training.optimizer
        self.state = training.state
        """The method's own tensors. They last from step to step, and are saved with each checkpoint."""
        self.losses: dict[str, float] = {}
        """Each loss as it was first computed in this step, without its weight."""

    def backward(self, *losses: Loss) -> None:
        """Adds the gradient of these losses, weighted by gamma and alpha, to each parameter's `grad`."""
        for name, value in self._accumulate(self._batch, losses).items():
            self.losses.setdefault(name, value)

    def gradient(self, loss: Loss, every_row: bool = False) -> dict[str, Tensor]:
        """One weighted loss's gradient for each parameter, by name. Each parameter's `grad` stays as it was.

        With `every_row`, it is the mean over the batches of a whole epoch, at the present weights.
        """
        set_aside = self._take_gradients()
        if every_row:
            batches = self._first_epoch()
            for batch in batches:
                self._accumulate(batch, [loss])
        else:
            batches = [self._batch]
            self.backward(loss)
        sums = self._take_gradients()
        gradients = {}
        for name, parameter in self.parameters.items():
            parameter.grad = set_aside.get(name)
            gradients[name] = sums[name].div_(len(batches)) if name in sums else torch.zeros_like(parameter)
        return gradients

    def dot(self, one: dict[str, Tensor], other: dict[str, Tensor]) -> float:
        """The inner product of two gradients, over all parameters and all of FSDP's shards."""
        products = [parallel.whole((one[name] * other[name]).sum()) for name in one]
        return torch.stack(products).sum().item()

    def _first_epoch(self) -> list[Batch]:
        batches = self._training.schedule.batches(self._training.examples)
        return list(takewhile(lambda batch: batch.epoch == 0, batches))

    def _take_gradients(self) -> dict[str, Tensor]:
        """Removes each parameter's `grad`, and returns them by name."""
        taken = {}
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                taken[name] = parallel.own_gradient(self._training.scorer.network, parameter.grad)
                parameter.grad = None
        return taken

    def _terms(self, batch: Batch, losses: Iterable[Loss]) -> dict[str, _Term]:
        """Those of the named losses for which the batch has texts."""
        method = self._training.method
        terms = {
            "forget": _Term(method.gamma, method.forget_loss, batch.forget, batch.preferred, method._skipped_tokens()),
            "retain": _Term(self._alpha, method.retain_loss, batch.retain, [], 0),
        }
        for name in losses:
            if name not in terms:
                raise unknown("loss in the method's step", str(name), terms)
        return {name: terms[name] for name in losses if terms[name].examples}

    def _accumulate(self, batch: Batch, losses: Iterable[Loss]) -> dict[str, float]:
        """Accumulates the gradient pass by pass, and returns the mean losses."""
        network = self._training.scorer.network
        terms = self._terms(batch, losses)
        parts = self._training.schedule.accumulate * group.size
        own_parts = range(group.rank, parts, group.size)
        totals = torch.zeros(len(terms), device=network.device)
        for number, term in enumerate(terms.values()):
            for part in own_parts:
                is_last = number == len(terms) - 1 and part == own_parts[-1]
                with parallel.gradient_sync(network, is_last):
                    totals[number] += self._backward_part(term, part, parts)
        means = np.sum(collective.gathered(totals.tolist()), axis=0)
        return dict(zip(terms, means.tolist(), strict=True))

    def _backward_part(self, term: _Term, part: int, parts: int) -> Tensor | float:
        """One forward and backward pass, over one of `parts` slices of the texts. Returns its share of the loss."""
        own = collective.part(term.examples, part, parts)
        if not own and group.size == 1:
            return 0.0
        # A process with no examples runs a dummy pass, as the others wait for its gradients.
        examples = own or term.examples[:1]
        preferred = collective.part(term.preferred, part, parts) or term.preferred[:1]
        scored = self._training.scorer.score(examples, preferred)
        with self._training.autocast():
            loss = _share_of_mean(term.loss_of(scored), examples, term)
        if not own:
            loss = loss * 0
        (term.weight * group.size * loss).backward()  # the processes' gradients are averaged, not summed
        return loss.detach()


def _share_of_mean(loss: Tensor, examples: Sequence[Score], term: _Term) -> Tensor:
    """What a pass over `examples` adds to the mean of a loss over the whole step."""
    if not (isinstance(loss, Tensor) and loss.requires_grad):
        raise InputError("the method's loss does not depend on the model. Return a tensor computed from its argument.")
    tokens = sum(text.count for text in examples)
    if loss.shape == (tokens,):
        tokens_in_step = sum(max(0, text.count - term.skipped_tokens) for text in term.examples)
        return loss.sum() / max(1, tokens_in_step)
    if loss.shape in ((len(examples),), ()):  # a single number counts as a mean over examples
        return loss.mean() * len(examples) / len(term.examples)
    raise InputError(f"the method's loss has shape {tuple(loss.shape)}. Return one value per token or per example.")
