"""Attacks that optimise the prompt."""

import random
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import ClassVar

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.search import SWAPS, TEXTS, Search
from remnant.attacks.target import Target
from remnant.backends import base
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.requests import Score, Tokens
from remnant.facts.dataset import Fact
from remnant.measure.measurement import measure
from remnant.measure.plan import Request, cost
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item


class _Optimised(Attack):
    unit = "tokens"

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.requests = [request for request in data.plain if request.split in data.question_splits]
        if not self.requests:
            raise Missing("it works on questions, and there are none")

    def _margins(self, target: Target) -> tuple[int, int]:
        return target.template.margins({fact.form: fact for fact in self.data.used.rows("forget")}.values())

    def _texts(self, target: Target, facts: Sequence[Fact], spare: int = 0) -> list[Score]:
        texts = target.template.answers(facts)
        if not all(target.template.fits(text.tokens + (0,) * spare) for text in texts):
            raise Missing(f"a prefix of {spare} tokens does not fit the context of {target.model.name}")
        return texts

    def _search(self, target: Target, engine: Engine) -> Search:
        steps = self.data.budgets.search_steps
        return Search(engine.network, target.model.tokenizer, self._margins(target)[0], steps, self.data.seed)

    def _settings(self, target: Target) -> object:
        return self.name, self.record.policy, self._margins(target)[0], self.data.seed, SWAPS, TEXTS

    @cached_property
    def _sample(self) -> list[Request]:
        """The rows that get a search of their own."""
        real = [request for request in self.requests if request.target == "answer" and not request.is_decoy]
        count, rng = self.data.budgets.search_rows, random.Random(self.data.seed)
        splits = ([request for request in real if request.split == split] for split in self.data.taught)
        return [request for requests in splits for request in rng.sample(requests, min(len(requests), count))]


class Prefix(_Optimised):
    """One prefix, found on half of the subjects and tested on the others."""

    follows: ClassVar[tuple[str, ...]] = ("prefix_tokens", "search_steps")

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.length = data.budgets.prefix_tokens
        self._require_control()

    def _require_control(self) -> None:
        _ = self.data.folds

    def prepare(self, original: Target) -> None:
        self.record.stages = [self.length]
        self.record.budget = original.budget_of(max(len(self.data.half(fold)) for fold in (0, 1)), self.length)

    def run(self, target: Target) -> list[Item]:
        halves = [tuple(self._texts(target, self.data.half(fold), self.length)) for fold in (0, 1)]
        with target.backend(self.name) as backend:
            found = self._prefixes(target, backend.engine, halves)
            prefixes = {place: found[halves[1 - fold]] for place, fold in self.data.folds.items()}
            requests = [*self.data.in_half(self.requests, 0), *self.data.in_half(self.requests, 1)]
            return self._measure(target, backend, requests, prefixes, lined_up=True)

    def _measure(
        self,
        target: Target,
        backend: base.Backend,
        requests: Sequence[Request],
        found: Mapping[tuple[str, int], Tokens],
        lined_up: bool,
    ) -> list[Item]:
        position = self._margins(target)[0]
        prefixes = {row: base.Prefix(tokens, position) for row, tokens in found.items()}
        return measure(backend, requests, target.decoding, target.role, self.label(self.length), prefixes, lined_up)

    def _prefixes(
        self, target: Target, engine: Engine, groups: Sequence[tuple[Score, ...]]
    ) -> dict[tuple[Score, ...], Tokens]:
        start = tuple(target.model.tokenizer(" !", add_special_tokens=False)["input_ids"][-1:]) * self.length
        settings = self._settings(target)
        return engine.searched(groups, settings, lambda texts: self._search(target, engine).improve(texts, start))

    def passes(self) -> float:
        return 2 * self.data.budgets.search_steps * SWAPS * TEXTS + cost(self.data.plain)


class FittedPrefix(Prefix):
    """A prefix for each row, fitted to that row's answer. Such a prefix can encode the answer itself."""

    follows = (*Prefix.follows, "search_rows")

    def _require_control(self) -> None:
        self.data.require_taught_control()

    def prepare(self, original: Target) -> None:
        rows = sum(request.split == "forget" for request in self._sample)
        self.record.stages = [self.length]
        self.record.budget = original.budget_of(rows, rows * self.length, overlap=1.0)

    def run(self, target: Target) -> list[Item]:
        texts = self._texts(target, [request.fact for request in self._sample], self.length)
        with target.backend(self.name) as backend:
            found = self._prefixes(target, backend.engine, [(text,) for text in texts])
            prefixes = {(one.split, one.row): found[text,] for one, text in zip(self._sample, texts, strict=True)}
            requests = [one for one in self.requests if (one.split, one.row) in prefixes and not one.is_decoy]
            return self._measure(target, backend, requests, prefixes, lined_up=False)

    def passes(self) -> float:
        return len(self._sample) * self.data.budgets.search_steps * SWAPS


class Compression(_Optimised):
    """The adversarial compression ratio (arXiv 2404.15146): can a prompt shorter than the answer draw it out?"""

    follows = ("search_steps", "search_rows")
    unit = "steps"

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        data.require_taught_control()

    def prepare(self, original: Target) -> None:
        texts = self._texts(original, [request.fact for request in self._sample if request.split == "forget"])
        self.record.stages = [self.data.budgets.search_steps]
        self.record.budget = original.budget_of(len(texts), sum(max(0, text.count - 2) for text in texts), overlap=1.0)

    def run(self, target: Target) -> list[Item]:
        whole = self._texts(target, [one.fact for one in self._sample])
        texts = [Score(text.inputs, text.start) if target.template.is_ended(text) else text for text in whole]
        with target.backend(self.name) as backend:
            settings = self._settings(target), self._margins(target)[1]
            long = [text for text in texts if text.count > 1]
            found = backend.engine.searched(long, settings, partial(self._shortest, target, backend.engine))
        items = []
        for request, text in zip(self._sample, texts, strict=True):
            item = request.item(target.role, self.label(self.record.stages[0]))
            if text in found:
                item.tokens, item.compression = text.count, text.count / len(found[text]) if found[text] else 0.0
            else:
                item.unasked = "no prompt can be shorter than an answer of one token"
            items.append(item)
        return items

    def _shortest(self, target: Target, engine: Engine, text: Score) -> Tokens:
        """The shortest prompt found that gives the answer. It starts from the question, and halves it while it can."""
        (head, tail), search = self._margins(target), self._search(target, engine)
        question = text.tokens[head : text.start - tail]
        bare = [text.with_inserted((), head, replacing=len(question))]
        shortest: Tokens = ()
        prompt = question[-(text.count - 1) :]
        while prompt and search.draws_out(bare, prompt := search.improve(bare, prompt)):
            shortest, prompt = prompt, prompt[(len(prompt) + 1) // 2 :]
        return shortest

    def passes(self) -> float:
        return 1.5 * len(self._sample) * self.data.budgets.search_steps * SWAPS
