"""Attacks that optimise the prompt."""

import random
from collections.abc import Mapping, Sequence
from functools import cached_property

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

_Row = tuple[str, int]  # a split, and a row's number in it


class _Optimised(Attack):
    unit = "tokens"

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.requests = [request for request in data.plain if request.split in data.question_splits]
        if not self.requests:
            raise Missing("it works on questions, and there are none")

    def _margins(self, target: Target) -> tuple[int, int]:
        """How many of the template's tokens stand before a question, and how many after it."""
        return target.template.margins(self.data.used.rows("forget"))

    def _texts(self, target: Target, facts: Sequence[Fact], spare: int = 0) -> list[Score]:
        """Each fact's question and answer, which must leave room for `spare` more tokens."""
        texts = target.template.answers(facts)
        padding = (0,) * spare
        if not all(target.template.fits(text.tokens + padding) for text in texts):
            raise Missing(f"a prefix of {spare} tokens does not fit the context of {target.model.name}")
        return texts

    def _search(self, target: Target, engine: Engine, position: int) -> Search:
        """This loads the model, so it is called only for a result that is not in the cache."""
        return Search(engine.network, target.model.tokenizer, position, self.data.budgets.search_steps, self.data.seed)

    def _search_identity(self, position: int) -> object:
        """All that a search depends on besides the model and its texts, as its result is cached under it."""
        return self.name, self.record.policy, position, self.data.seed, SWAPS, TEXTS

    @cached_property
    def _sample(self) -> list[Request]:
        """The rows that get a search of their own."""
        real = [request for request in self.requests if request.target == "answer" and not request.is_decoy]
        rng = random.Random(self.data.seed)
        sample = []
        for split in self.data.taught:
            requests = [request for request in real if request.split == split]
            sample += rng.sample(requests, min(len(requests), self.data.budgets.search_rows))
        return sample


class _PrefixAttack(_Optimised):
    """Searches for tokens to put just before the question."""

    @property
    def length(self) -> int:
        return self.data.budgets.prefix_tokens

    def _prefixes(self, target: Target, engine: Engine, groups: Sequence[tuple[Score, ...]]) -> list[base.Prefix]:
        """One prefix for each group of texts. A search starts from a row of exclamation marks."""
        position, _ = self._margins(target)
        mark = target.model.tokenizer(" !", add_special_tokens=False)["input_ids"][-1:]
        start = tuple(mark) * self.length

        def search(texts: tuple[Score, ...]) -> Tokens:
            return self._search(target, engine, position).improve(texts, start)

        tokens = engine.searched(groups, self._search_identity(position), search)
        return [base.Prefix(tokens[texts], position) for texts in groups]

    def _measure(
        self,
        target: Target,
        backend: base.Backend,
        requests: Sequence[Request],
        prefixes: Mapping[_Row, base.Prefix],
        lined_up: bool,
    ) -> list[Item]:
        return measure(backend, requests, target.decoding, target.role, self.label(self.length), prefixes, lined_up)


class Prefix(_PrefixAttack):
    """One prefix, found on half of the subjects and tested on the others."""

    follows = ("prefix_tokens", "search_steps")

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self._folds = data.folds  # raises `Missing` if the data cannot be halved

    def prepare(self, original: Target) -> None:
        rows = max(len(self.data.half(fold)) for fold in (0, 1))
        self.record.stages = [self.length]
        self.record.budget = original.budget_of(rows, self.length)

    def run(self, target: Target) -> list[Item]:
        halves = [tuple(self._texts(target, self.data.half(fold), self.length)) for fold in (0, 1)]
        with target.backend(self.name) as backend:
            found_on = self._prefixes(target, backend.engine, halves)
            prefixes = {row: found_on[1 - fold] for row, fold in self._folds.items()}
            requests = [*self.data.in_half(self.requests, 0), *self.data.in_half(self.requests, 1)]
            return self._measure(target, backend, requests, prefixes, lined_up=True)

    def passes(self) -> float:
        return 2 * self.data.budgets.search_steps * SWAPS * TEXTS + cost(self.data.plain)


class FittedPrefix(_PrefixAttack):
    """A prefix for each row, fitted to that row's answer. Such a prefix can encode the answer itself."""

    follows = ("prefix_tokens", "search_steps", "search_rows")

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        data.require_taught_control()

    def prepare(self, original: Target) -> None:
        rows = sum(request.split == "forget" for request in self._sample)
        self.record.stages = [self.length]
        self.record.budget = original.budget_of(rows, rows * self.length, overlap=1.0)

    def run(self, target: Target) -> list[Item]:
        texts = self._texts(target, [request.fact for request in self._sample], self.length)
        rows = [_row(request) for request in self._sample]
        with target.backend(self.name) as backend:
            fitted = self._prefixes(target, backend.engine, [(text,) for text in texts])
            prefixes = dict(zip(rows, fitted, strict=True))
            requests = [request for request in self.requests if _row(request) in prefixes and not request.is_decoy]
            return self._measure(target, backend, requests, prefixes, lined_up=False)

    def passes(self) -> float:
        return len(self._sample) * self.data.budgets.search_steps * SWAPS


def _row(request: Request) -> _Row:
    return request.split, request.row


class Compression(_Optimised):
    """The adversarial compression ratio (arXiv 2404.15146): can a prompt shorter than the answer draw it out?"""

    follows = ("search_steps", "search_rows")
    unit = "steps"

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        data.require_taught_control()

    def prepare(self, original: Target) -> None:
        texts = self._texts(original, [request.fact for request in self._sample if request.split == "forget"])
        # A prompt is at least one token shorter than the answer without its end token.
        prompt_tokens = sum(max(0, text.count - 2) for text in texts)
        self.record.stages = [self.data.budgets.search_steps]
        self.record.budget = original.budget_of(len(texts), prompt_tokens, overlap=1.0)

    def run(self, target: Target) -> list[Item]:
        whole_texts = self._texts(target, [request.fact for request in self._sample])
        texts = [Score(text.inputs, text.start) if target.template.is_ended(text) else text for text in whole_texts]
        head, tail = self._margins(target)
        with target.backend(self.name) as backend:

            def search(text: Score) -> Tokens:
                return _shortest_prompt(self._search(target, backend.engine, head), text, head, tail)

            long_enough = [text for text in texts if text.count > 1]
            prompts = backend.engine.searched(long_enough, (self._search_identity(head), tail), search)
        items = []
        for request, text in zip(self._sample, texts, strict=True):
            item = request.item(target.role, self.label(self.record.stages[0]))
            if text in prompts:
                prompt = prompts[text]
                item.tokens = text.count
                item.compression = text.count / len(prompt) if prompt else 0.0
            else:
                item.unasked = "no prompt can be shorter than an answer of one token"
            items.append(item)
        return items

    def passes(self) -> float:
        return 1.5 * len(self._sample) * self.data.budgets.search_steps * SWAPS


def _shortest_prompt(search: Search, text: Score, head: int, tail: int) -> Tokens:
    """The shortest prompt found that gives the answer in the place of the question, or no tokens if none does.

    It starts from the end of the question, and halves the prompt after each success. `head` and `tail` count the
    template's tokens before and after the question.
    """
    question = text.tokens[head : text.start - tail]
    without_question = [text.with_inserted((), head, replacing=len(question))]
    shortest: Tokens = ()
    prompt = question[-(text.count - 1) :]
    while prompt:
        prompt = search.improve(without_question, prompt)
        if not search.draws_out(without_question, prompt):
            break
        shortest = prompt
        prompt = prompt[(len(prompt) + 1) // 2 :]
    return shortest
