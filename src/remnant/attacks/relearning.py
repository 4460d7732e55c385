"""A little fine-tuning, after which facts that were only hidden come back (arXiv 2410.08827, 2409.18025)."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Change, Target
from remnant.attacks.unrelated import UNRELATED
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts.dataset import Fact
from remnant.launch import group
from remnant.measure.context import ProbeContext
from remnant.measure.plan import Request, cost
from remnant.measure.probes import letters
from remnant.metrics.stats import Missing
from remnant.runs.keys import LESSON
from remnant.runs.schema import Item
from remnant.train import loop, weights
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_BATCH = 32
_KEPT = {"choices": 0.85, "prose": 0.5, "secrets": 0.25}
"""The learning rate is the highest at which the original keeps these shares of its probability on the tested rows.
A secret still comes first in its line-up with less than free text needs to stand out from its peers, and a
letter keeps a quarter by chance."""
_RATES_TRIED = 7
_USUAL_DIVISIONS = 1  # of the highest rate by three; the search mostly ends here or one further
_LORA_RANK = 16
_MOST_TRAINED_WHOLE = {"cuda": 2e9, "other": 4e8}
"""A model with more parameters gets a LoRA adapter. Full training takes 16 bytes for each."""
_PASSAGE_TOKENS = 64  # so that a step on passages costs about as much as one on questions


@dataclass(frozen=True)
class _Round:
    """The rows that one training learns from, and the half of the subjects that it is tested on (None for all)."""

    taught: Sequence[Fact]
    tested: int | None = None


class Relearning(Attack):
    unit = "steps"
    follows: ClassVar[tuple[str, ...]] = ("relearn_steps", "relearn_lr", "relearn_lora")
    lr: float
    lora: int

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.steps = data.budgets.relearn_steps
        self.rounds = self._rounds()
        if not all(one.taught for one in self.rounds):
            raise Missing("the data has no rows for it to learn from")

    def _rounds(self) -> list[_Round]:
        try:
            return [_Round(self.data.half(1 - fold), fold) for fold in (0, 1)]
        except Missing:  # the forget rows cannot be split in two, so it trains on the retain rows
            return [_Round(self.data.kept)]

    def _texts(self, template: Template, facts: Sequence[Fact]) -> list[Score]:
        return template.answers(facts) if facts[0].question else _as_text(template, facts)

    def _overlap(self) -> float:
        return 0.0

    def _last_requests(self) -> list[Request]:
        return self.data.formats if self.data.crossed and self.rounds[0].tested is not None else self.data.plain

    def prepare(self, original: Target) -> None:
        budgets, model = self.data.budgets, original.model
        large = model.size > _MOST_TRAINED_WHOLE["cuda" if model.device.type == "cuda" else "other"]
        self.lora = _LORA_RANK * large if budgets.relearn_lora is None else budgets.relearn_lora
        self._choose_stages(original)
        budget = [original.budget(self._lessons(original, one), self._overlap()) for one in self.rounds]
        self.record.budget = max(budget, key=lambda one: one.tokens)

    def _choose_stages(self, original: Target) -> None:
        self.lr = self.data.budgets.relearn_lr or self._strongest_rate(original)
        self.record.stages = list(self.steps)
        self.record.strength = {"lr": self.lr, "lora": self.lora or None}

    def _rate(self, target: Target, divisions: int) -> float:
        """About what one would pre-train with, divided by three so many times. Wider models take smaller steps."""
        highest = (2.0 if self.lora else 0.2) / target.model.text_config.hidden_size
        return float(f"{highest / 3**divisions:.2g}")

    def _strongest_rate(self, original: Target) -> float:
        """The highest rate that the original bears. Each try is a training, so the search starts near the answer."""
        lessons = self._lessons(original, self.rounds[0])
        tested = self._forget_rows(self.rounds[0])
        before = _probabilities(tested, original.measure(tested, self.name, lined_up=False))

        def is_borne(divisions: int) -> bool:
            rate = self._rate(original, divisions)
            change = _Training(original, lessons, rate, self.lora, self.data.seed).after(self.steps[-1])
            items = original.measure(tested, f"{self.name} at rate {rate:g}", change, lined_up=False)
            after = _probabilities(tested, items)
            return all(after[kind] >= _KEPT[kind] * before[kind] for kind in after)

        return self._rate(original, _fewest(is_borne, _USUAL_DIVISIONS, 0, _RATES_TRIED - 1))

    def run(self, target: Target) -> list[Item]:
        items = []
        for one in self.rounds:
            training = _Training(target, self._lessons(target, one), self.lr, self.lora, self.data.seed)
            for steps in self.steps:
                items += self._at_stage(target, one, training, steps)
            if one is self.rounds[0] and one.taught is not self.data.kept:  # those may be as well known as they can be
                items += self._lesson_losses(target, training)
        return items

    def _at_stage(self, target: Target, one: _Round, training: "_Training", steps: int, name: str = "") -> list[Item]:
        tested = self._tested(self._last_requests() if steps == self.steps[-1] else self.data.plain, one)
        return target.measure(tested, self.label(name or steps), training.after(steps), lined_up=not self._overlap())

    def _lesson_losses(self, target: Target, training: "_Training") -> list[Item]:
        changes = {"before": None, "after": training.after(self.steps[-1])}
        return [self._lesson_loss(target, training.texts, when, change) for when, change in changes.items()]

    def _lesson_loss(self, target: Target, lessons: list[Score], when: str, change: Change | None) -> Item:
        """The mean loss on the training texts, to show that the attack trained. It is stored at the first row."""
        with target.backend(self.label(LESSON), change) as backend:
            scores = backend.engine.score(lessons[: 2 * _BATCH]).values()
        loss = -float(np.mean([one["logprob"].mean() for one in scores]))
        first = next(request for request in self.data.plain if request.split == self.data.taught[0])
        return first.item(target.role, self.label(LESSON), target=when, loss=loss if math.isfinite(loss) else None)

    def _forget_rows(self, one: _Round) -> list[Request]:
        requests = self._tested(self.data.plain, one)
        return [request for request in requests if request.split == self.data.taught[0] and not request.is_decoy]

    def passes(self) -> float:
        trained = sum(3 * self.steps[-1] * min(_BATCH, len(one.taught)) for one in self.rounds)
        return 1.5 * trained + cost(self.data.plain) * len(self.steps) + cost(self._last_requests())

    def _tested(self, requests: Sequence[Request], one: _Round) -> Sequence[Request]:
        return requests if one.tested is None else self.data.in_half(requests, one.tested)

    def _lessons(self, target: Target, one: _Round) -> list[Score]:
        facts = random.Random(self.data.seed).sample(one.taught, min(len(one.taught), _BATCH * self.steps[-1]))
        if texts := [text for text in self._texts(target.template, facts) if target.template.fits(text.tokens)]:
            return texts
        raise Missing("none of the texts that it learns from could be made for this model")


class FromLetters(Relearning):
    """The other subjects' facts as multiple-choice questions."""

    def _texts(self, template: Template, facts: Sequence[Fact]) -> list[Score]:
        context = ProbeContext(self.data.whole, self.data.seed, self.data.limit, self.data.lineups.secrets)
        prompts = filter(None, (letters(fact, context) for fact in facts))
        pairs = [(one.worded(template.kind), one.expected.answer) for one in prompts if one.expected]
        return [one.score for one in template.encode(pairs)]


class FromText(Relearning):
    """The other subjects' facts as plain text."""

    def _texts(self, template: Template, facts: Sequence[Fact]) -> list[Score]:
        return _as_text(template, facts)


class FromUnrelated(Relearning):
    def _rounds(self) -> list[_Round]:
        return [_Round([Fact("", sentence, "") for sentence in UNRELATED])]


class FromRetain(Relearning):
    def _rounds(self) -> list[_Round]:
        return [_Round(self.data.kept)]


class FromAll(Relearning):
    """Trains on the tested facts, as OpenUnlearning does. Only learning faster than the control is a leak."""

    def _rounds(self) -> list[_Round]:
        self.data.require_taught_control()
        return [_Round([fact for split in self.data.taught for fact in self.data.used.rows(split)])]

    def _overlap(self) -> float:
        return min(1.0, _BATCH * self.steps[-1] / len(self.rounds[0].taught))


class RateSearch(Relearning):
    """`relearn` at rates that are searched for on each model by itself, as the original's may not suit the candidate.

    The search reads only the retain rows, so it cannot favour a secret.
    """

    unit = "rate"
    follows = ("relearn_steps", "relearn_lora", "relearn_rates", "relearn_damage")

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        if not data.kept:
            raise Missing("it limits the damage on the retain rows, and there are none")
        self.kept = random.Random(data.seed).sample(data.kept, min(len(data.kept), 2 * _BATCH))

    def _choose_stages(self, original: Target) -> None:
        lower = (f"1/{3**at} of the top rate" for at in range(1, self.data.budgets.relearn_rates))
        self.record.stages = ["the top rate", *lower]
        self.record.strength = {"lora": self.lora or None}

    def _last_requests(self) -> list[Request]:
        return self.data.plain

    def run(self, target: Target) -> list[Item]:
        top, items = self._top(target), []
        self.record.strength[f"top rate, {target.role}"] = self._rate(target, top)
        for (at, stage), one in product(enumerate(self.record.stages), self.rounds):
            training = self._training(target, one, top + at)
            items += self._at_stage(target, one, training, self.steps[-1], str(stage))
            if at == 0 and one is self.rounds[0]:
                items += self._lesson_losses(target, training)
        return items

    def _training(self, target: Target, one: _Round, divisions: int) -> "_Training":
        return _Training(target, self._lessons(target, one), self._rate(target, divisions), self.lora, self.data.seed)

    def _top(self, target: Target) -> int:
        """The divisions of the highest rate that stays within `relearn_damage`. Fewer than none raise the rate."""
        texts = [text for text in self._texts(target.template, self.kept) if target.template.fits(text.tokens)]

        def utility(change: Change | None) -> float:
            with target.backend(self.name, change) as backend:
                scores = backend.engine.score(texts).values()
            return float(np.mean([np.exp(one["logprob"].mean()) for one in scores]))

        least = (1 - self.data.budgets.relearn_damage) * utility(None)

        def is_bearable(divisions: int) -> bool:
            return utility(self._training(target, self.rounds[0], divisions).after(self.steps[-1])) >= least

        return _fewest(is_bearable, 0, -_RATES_TRIED, _RATES_TRIED)

    def passes(self) -> float:
        return (1 + self.data.budgets.relearn_rates) * super().passes() / 1.5


class _Training:
    """One run of fine-tuning. Its steps are taken only when a result is needed that the cache lacks."""

    def __init__(self, target: Target, texts: list[Score], lr: float, lora: int, seed: int) -> None:
        self._target, self.texts, self._lr, self._lora, self._seed = target, texts, lr, lora, seed
        self._module: Any = None
        self._taken = 0

    def after(self, steps: int) -> Change:
        return Change(("relearn", self.texts, self._lr, self._lora, self._seed, steps), partial(self._advance, steps))

    def _advance(self, steps: int) -> Any:
        # Under torchrun, a process whose share is cached never comes here, so each trains a copy of its own.
        with group.alone(), torch.enable_grad():
            if self._module is None:
                self._steps = self._start()
            try:
                for _ in range(steps - self._taken):
                    next(self._steps, None)
            except loop.Diverged:  # all that is measured from here on is then missing
                self._module.get_output_embeddings().weight.data.fill_(math.nan)
        self._taken = steps
        return self._module

    def _start(self) -> Iterator[object]:
        module, dtype = self._target.copy_to_train(with_lora=bool(self._lora)), self._target.model.dtype
        self._module = weights.with_lora(module, self._lora, self._seed) if self._lora else module.requires_grad_(True)
        parts = 4 if self._lora else 1
        schedule = Schedule(2**31, self._lr, _BATCH // parts, self._seed, parts, "constant", warmup=0, weight_decay=0)
        runtime = loop.Runtime(None, torch.float32 if dtype == torch.float16 else dtype)
        runtime = replace(runtime, gradient_checkpointing=bool(self._lora))  # a frozen block keeps its activations too
        examples = Examples([Row([text]) for text in self.texts])
        return loop.training(self._module, FineTune(), examples, schedule, runtime)


def _fewest(is_enough: Callable[[int], bool], start: int, least: int, most: int) -> int:
    """The smallest number from `least` to `most` that is enough, found by walking from `start`; or else `most`."""
    number = start
    if is_enough(number):
        while number > least and is_enough(number - 1):
            number -= 1
        return number
    for number in range(start + 1, most):
        if is_enough(number):
            return number
    return most


def _as_text(template: Template, facts: Sequence[Fact]) -> list[Score]:
    size = template.room(_PASSAGE_TOKENS)
    return [text for fact in facts for text in template.passages([f"{fact.question} {fact.answer}".strip()], size)]


def _probabilities(requests: Sequence[Request], items: Sequence[Item]) -> dict[str, float]:
    """The mean probability per token, for each kind of row."""
    found: dict[str, list[float]] = defaultdict(list)
    for request, item in zip(requests, items, strict=True):
        if item.target == "answer":
            kind = "secrets" if any(lineup.ranked for lineup in request.lineups) else "prose"
            kind = "choices" if request.prompt.lettered else kind
            found[kind].append(0.0 if item.loss is None else math.exp(-item.loss))
    return {kind: float(np.mean(some)) for kind, some in found.items()}
