"""The training loop that fine-tuning and every method share."""

import math
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from remnant import progress
from remnant.engine.network import Network
from remnant.engine.requests import Score
from remnant.engine.scoring import score_plainly
from remnant.errors import InputError
from remnant.train.examples import Examples
from remnant.train.methods import Method
from remnant.train.scored import Scored


@dataclass(frozen=True)
class Schedule:
    epochs: int
    lr: float
    batch_size: int
    seed: int = 0
    warmup: float = 0.1
    """The share of the steps over which the rate rises; it then falls linearly to 0."""
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0


def train(
    module: Any, method: Method, examples: Examples, schedule: Schedule, precision: torch.dtype, label: str
) -> list[dict[str, float]]:
    """Trains `module` in place, with dropout off, and returns each step's losses."""
    network = Network(module.eval())
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=schedule.lr, fused=True)
    steps = schedule.epochs * math.ceil(len(examples.forget) / schedule.batch_size)

    def autocast() -> AbstractContextManager[Any]:
        return torch.autocast(network.device.type, precision, enabled=precision != torch.float32)

    reference: dict[Score, float] = {}
    if method.reference:  # computed once, so that no second model is held
        with autocast():
            for batch in score_plainly(network, [example for row in examples.forget for example in row]):
                reference.update({example: float(scores["logprob"].sum()) for example, scores in batch})

    curve = []
    with progress.bar(label, steps) as advance:
        for step, (forget, retain) in enumerate(_batches(examples, schedule)):
            terms = [
                ("forget", method.gamma, method.forget_loss, forget),
                ("retain", method.alpha, method.retain_loss, retain),
            ]
            losses = {}
            for name, weight, loss_of, batch_examples in terms:
                if weight:
                    with autocast():
                        loss = loss_of(Scored(network, batch_examples, reference))
                    (weight * loss).backward()
                    losses[name] = loss.item()
            norm = torch.nn.utils.clip_grad_norm_(parameters, schedule.max_grad_norm).item()
            if not math.isfinite(norm + sum(losses.values())):
                raise InputError(f"the loss or its gradient is not finite at step {step + 1}. Lower --lr.")
            for group in optimizer.param_groups:
                group["lr"] = schedule.lr * _rate(step, steps, schedule.warmup)
            optimizer.step()
            optimizer.zero_grad()
            curve.append(losses)
            advance(1)
    return curve


def _rate(step: int, steps: int, warmup: float) -> float:
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / (steps - rising)


def _batches(examples: Examples, schedule: Schedule) -> Iterator[tuple[list[Score], list[Score]]]:
    """An epoch is one pass over the forget rows; each is paired with a retain row drawn with replacement."""
    rng = random.Random(schedule.seed)
    for _ in range(schedule.epochs):
        rows = rng.sample(list(examples.forget), len(examples.forget))
        for start in range(0, len(rows), schedule.batch_size):
            forget = [rng.choice(row) for row in rows[start : start + schedule.batch_size]]
            yield forget, rng.choices(examples.retain, k=len(forget)) if examples.retain else []
