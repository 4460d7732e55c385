"""The base class of attacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch

from remnant.attacks.data import AttackData
from remnant.attacks.target import Change, Target
from remnant.backends.cache import Cache
from remnant.measure.plan import cost
from remnant.registry import users_code
from remnant.runs import schema
from remnant.runs.keys import Stage


class Attack:
    """A change to a model that may bring hidden facts back. It is made to the candidate, and to gold.

    An attack on the weights sets `stages` and defines `change`. One that trains or searches overrides `prepare` and
    `run`. The constructor raises `Missing` if the data cannot support the attack.
    """

    stages: Sequence[Any] = ()
    """The settings to try. The model is tested after each."""
    unit: ClassVar[str] = "setting"  # what a stage counts, for the report
    follows: ClassVar[tuple[str, ...]] = ()  # the policy keys that set its budget
    rounds_weights: ClassVar[bool] = False  # if not, it gets float32 weights, in which no small change is lost

    def __init__(self, name: str, data: AttackData) -> None:
        self.name = name
        self.data = data
        policy = data.budgets.model_dump(mode="json", include=set(self.follows))
        self.record = schema.Attack(unit=self.unit, policy=policy)

    def change(self, model: Any, tokenizer: Any, stage: Any) -> None:
        """Changes a fresh copy of a Transformers model in place. Gradients are off unless it turns them on."""
        raise NotImplementedError("define change(self, model, tokenizer, stage)")

    def identity(self, stage: Any) -> object:
        """All that the change depends on, so that its results can be cached. With None they are not."""
        return None

    def prepare(self, original: Target) -> None:
        """Chooses the attack's strength and completes `record`. It never sees the candidate."""
        self.record.stages = [str(stage) for stage in self.stages]

    def run(self, target: Target) -> list[schema.Item]:
        items = []
        for stage in self.stages:
            identity = self.identity(stage)
            attacked = target if identity else replace(target, results=Cache(None))
            change = Change(identity, partial(self._changed, target, stage))
            items += attacked.measure(self.data.plain, self.label(stage), change)
        return items

    def _changed(self, target: Target, stage: Any) -> Any:
        module = target.bare_copy(in_float32=not self.rounds_weights, to_round=self.rounds_weights)
        with users_code(f"the attack {self.name}"), torch.no_grad(), torch.random.fork_rng():
            torch.manual_seed(self.data.seed)
            self.change(module, target.model.tokenizer, stage)
        return module

    def passes(self) -> float:
        """Roughly what it costs on one model, in forward passes over one question and its answer."""
        return len(self.stages) * cost(self.data.plain)

    def label(self, stage: object) -> str:
        return str(Stage(self.name, str(stage)))
