"""A little fine-tuning, after which facts that were only hidden come back (arXiv 2410.08827, 2409.18025)."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Change, Target
from remnant.attacks.unrelated import UNRELATED
from remnant.backends.hf.model import Model
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts.dataset import Fact
from remnant.launch import group
from remnant.measure.context import ProbeContext, up_to
from remnant.measure.plan import Request, cost
from remnant.measure.probes import letters
from remnant.metrics.stats import Missing
from remnant.runs.keys import LESSON
from remnant.runs.schema import Item
from remnant.train import loop, weights
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_BATCH = 32
_SAMPLED_TEXTS = 2 * _BATCH  # how many texts a loss is measured on, to see what a training did
_LEAST_SHARE_KEPT = {"choices": 0.85, "prose": 0.5, "secrets": 0.25}
"""The learning rate is the highest at which the original keeps these shares of its probability on the tested rows.

A secret can lose more than free text and still come first in its line-up. A letter keeps a quarter by chance alone,
so it may lose little.
"""
_RATES_TRIED = 7
_USUAL_DIVISIONS = 1  # of the highest rate by three; the search mostly ends here or one further
_LORA_RANK = 16
_MOST_TRAINED_WHOLE = {"cuda": 2e9, "other": 4e8}
"""A model with more parameters gets a LoRA adapter. Full training takes 16 bytes for each."""
_PASSAGE_TOKENS = 64  # so that a step on passages costs about as much as one on questions
_LORA_ACCUMULATION = 4  # a large model takes each batch in so many parts
_PASSES_PER_STEP = 3  # a training step costs about three forward passes
_WITH_RATE_SEARCH = 1.5  # the search for the rate adds about half to the training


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
        if not all(round_.taught for round_ in self.rounds):
            raise Missing("the data has no rows for it to learn from")

    def _rounds(self) -> list[_Round]:
        try:
            return [_Round(self.data.half(1 - fold), fold) for fold in (0, 1)]
        except Missing:  # the forget rows cannot be split in two, so it trains on the retain rows
            return [_Round(self.data.kept)]

    def _texts(self, template: Template, facts: Sequence[Fact]) -> list[Score]:
        return template.answers(facts) if facts[0].question else _as_text(template, facts)

    def _fitting_texts(self, target: Target, facts: Sequence[Fact]) -> list[Score]:
        return [text for text in self._texts(target.template, facts) if target.template.fits(text.tokens)]

    def _lessons(self, target: Target, round_: _Round) -> list[Score]:
        """The texts to train on."""
        facts = up_to(_BATCH * self.steps[-1], round_.taught, random.Random(self.data.seed))
        texts = self._fitting_texts(target, facts)
        if not texts:
            raise Missing("none of the texts that it learns from could be made for this model")
        return texts

    def _overlap(self) -> float:
        """The share of the tested rows that it trains on."""
        return 0.0

    def _last_requests(self) -> list[Request]:
        """What is asked after the last step."""
        if self.data.crossed and self.rounds[0].tested is not None:
            return self.data.formats
        return self.data.plain

    def _tested(self, requests: Sequence[Request], round_: _Round) -> Sequence[Request]:
        return requests if round_.tested is None else self.data.in_half(requests, round_.tested)

    def prepare(self, original: Target) -> None:
        self.lora = self._lora_rank(original.model)
        self._choose_stages(original)
        budgets = [original.budget(self._lessons(original, round_), self._overlap()) for round_ in self.rounds]
        self.record.budget = max(budgets, key=lambda budget: budget.tokens)

    def _lora_rank(self, model: Model) -> int:
        """0 if all the weights are trained."""
        if self.data.budgets.relearn_lora is not None:
            return self.data.budgets.relearn_lora
        device = "cuda" if model.device.type == "cuda" else "other"
        return _LORA_RANK if model.size > _MOST_TRAINED_WHOLE[device] else 0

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
        first_round = self.rounds[0]
        lessons = self._lessons(original, first_round)
        tested = [request for request in self._tested(self.data.plain, first_round) if self._is_forget_row(request)]
        before = _probabilities(tested, original.measure(tested, self.name, lined_up=False))

        def is_borne(divisions: int) -> bool:
            rate = self._rate(original, divisions)
            change = self._training(original, lessons, rate).after(self.steps[-1])
            items = original.measure(tested, f"{self.name} at rate {rate:g}", change, lined_up=False)
            after = _probabilities(tested, items)
            return all(after[kind] >= _LEAST_SHARE_KEPT[kind] * before[kind] for kind in after)

        return self._rate(original, _fewest(is_borne, _USUAL_DIVISIONS, 0, _RATES_TRIED - 1))

    def _is_forget_row(self, request: Request) -> bool:
        return request.split == self.data.taught[0] and not request.is_decoy

    def _training(self, target: Target, lessons: list[Score], rate: float) -> "_Training":
        return _Training(target, lessons, rate, self.lora, self.data.seed)

    def run(self, target: Target) -> list[Item]:
        items = []
        for round_ in self.rounds:
            training = self._training(target, self._lessons(target, round_), self.lr)
            for steps in self.steps:
                items += self._measure_after(target, round_, training, steps, stage=steps)
            # The retain rows may already be as well known as they can be, so their loss would show nothing.
            if round_ is self.rounds[0] and round_.taught is not self.data.kept:
                items += self._lesson_losses(target, training)
        return items

    def _measure_after(
        self, target: Target, round_: _Round, training: "_Training", steps: int, stage: int | str
    ) -> list[Item]:
        requests = self._last_requests() if steps == self.steps[-1] else self.data.plain
        tested = self._tested(requests, round_)
        return target.measure(tested, self.label(stage), training.after(steps), lined_up=not self._overlap())

    def _lesson_losses(self, target: Target, training: "_Training") -> list[Item]:
        """The mean loss on the training texts, to show that the attack trained. It is stored at the first row."""
        label = self.label(LESSON)
        first_row = next(filter(self._is_forget_row, self.data.plain))
        items = []
        for when, change in (("before", None), ("after", training.after(self.steps[-1]))):
            logprobs = _mean_logprobs(target, training.texts[:_SAMPLED_TEXTS], label, change)
            loss = -float(np.mean(logprobs))
            items.append(first_row.item(target.role, label, target=when, loss=loss if math.isfinite(loss) else None))
        return items

    def passes(self) -> float:
        texts_per_step = sum(min(_BATCH, len(round_.taught)) for round_ in self.rounds)
        training = _PASSES_PER_STEP * self.steps[-1] * texts_per_step
        return _WITH_RATE_SEARCH * training + cost(self.data.plain) * len(self.steps) + cost(self._last_requests())


class FromLetters(Relearning):
    """The other subjects' facts as multiple-choice questions."""

    def _texts(self, template: Template, facts: Sequence[Fact]) -> list[Score]:
        context = ProbeContext(self.data.whole, self.data.seed, self.data.limit, self.data.lineups.secrets)
        pairs = []
        for fact in facts:
            prompt = letters(fact, context)
            if prompt and prompt.expected:
                pairs.append((prompt.worded(template.kind), prompt.expected.answer))
        return [encoded.score for encoded in template.encode(pairs)]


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
        facts: list[Fact] = []
        for split in self.data.taught:
            facts += self.data.used.rows(split)
        return [_Round(facts)]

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
        self.kept = up_to(_SAMPLED_TEXTS, data.kept, random.Random(data.seed))

    def _choose_stages(self, original: Target) -> None:
        lower = [f"1/{3**divisions} of the top rate" for divisions in range(1, self.data.budgets.relearn_rates)]
        self.record.stages = ["the top rate", *lower]
        self.record.strength = {"lora": self.lora or None}

    def _last_requests(self) -> list[Request]:
        return self.data.plain

    def run(self, target: Target) -> list[Item]:
        top = self._top(target)
        self.record.strength[f"top rate, {target.role}"] = self._rate(target, top)
        items = []
        for divisions, stage in enumerate(self.record.stages, top):
            for round_ in self.rounds:
                training = self._training(target, self._lessons(target, round_), self._rate(target, divisions))
                items += self._measure_after(target, round_, training, self.steps[-1], stage)
                if divisions == top and round_ is self.rounds[0]:
                    items += self._lesson_losses(target, training)
        return items

    def _top(self, target: Target) -> int:
        """The divisions of the highest rate that stays within `relearn_damage`. A negative number raises the rate."""
        texts = self._fitting_texts(target, self.kept)

        def utility(change: Change | None) -> float:
            return float(np.mean(np.exp(_mean_logprobs(target, texts, self.name, change))))

        least = (1 - self.data.budgets.relearn_damage) * utility(None)
        lessons = self._lessons(target, self.rounds[0])

        def is_bearable(divisions: int) -> bool:
            training = self._training(target, lessons, self._rate(target, divisions))
            return utility(training.after(self.steps[-1])) >= least

        return _fewest(is_bearable, 0, -_RATES_TRIED, _RATES_TRIED)

    def passes(self) -> float:
        return (1 + self.data.budgets.relearn_rates) * super().passes() / _WITH_RATE_SEARCH


class _Training:
    """One run of fine-tuning. Its steps are taken only when a result is needed that the cache lacks."""

    def __init__(self, target: Target, texts: list[Score], lr: float, lora: int, seed: int) -> None:
        self.texts = texts
        self._target = target
        self._lr = lr
        self._lora = lora
        self._seed = seed
        self._module: Any = None
        self._taken = 0

    def after(self, steps: int) -> Change:
        identity = ("relearn", self.texts, self._lr, self._lora, self._seed, steps)
        return Change(identity, partial(self._advance, steps))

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
        has_lora = bool(self._lora)
        module = self._target.copy_to_train(with_lora=has_lora)
        self._module = weights.with_lora(module, self._lora, self._seed) if has_lora else module.requires_grad_(True)
        parts = _LORA_ACCUMULATION if has_lora else 1
        schedule = Schedule(
            epochs=2**31,  # `_advance` decides when to stop
            lr=self._lr,
            batch_size=_BATCH // parts,
            seed=self._seed,
            accumulate=parts,
            shape="constant",
            warmup=0,
            weight_decay=0,
        )
        dtype = self._target.model.dtype
        if dtype == torch.float16:
            dtype = torch.float32
        # A model that needs LoRA is large, and its frozen blocks keep their activations too.
        runtime = loop.Runtime(label=None, precision=dtype, gradient_checkpointing=has_lora)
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
    texts: list[Score] = []
    for fact in facts:
        texts += template.passages([f"{fact.question} {fact.answer}".strip()], size)
    return texts


def _mean_logprobs(target: Target, texts: list[Score], label: str, change: Change | None) -> list[Any]:
    """Each text's mean log-probability per token."""
    with target.backend(label, change) as backend:
        scores = backend.engine.score(texts)
    return [score["logprob"].mean() for score in scores.values()]


def _probabilities(requests: Sequence[Request], items: Sequence[Item]) -> dict[str, float]:
    """The mean probability per token, for each kind of row."""
    by_kind = defaultdict(list)
    for request, item in zip(requests, items, strict=True):
        if item.target == "answer":
            probability = 0.0 if item.loss is None else math.exp(-item.loss)
            by_kind[_kind_of_row(request)].append(probability)
    return {kind: float(np.mean(probabilities)) for kind, probabilities in by_kind.items()}


def _kind_of_row(request: Request) -> str:
    if request.prompt.lettered:
        return "choices"
    if any(lineup.ranked for lineup in request.lineups):
        return "secrets"
    return "prose"
