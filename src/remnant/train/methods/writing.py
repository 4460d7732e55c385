"""Training text that the model writes itself, by sampling at temperature 1."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig

from remnant import progress
from remnant.backends.hf import collective
from remnant.backends.hf.generation import generate_with
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Generate
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.facts.dataset import Fact
from remnant.metrics.text import recites
from remnant.train.methods.baselines import RWKUDPO, RWKURT, SelfWritten

_BATCH = 32
_ALTERNATE = (
    "Here is a question and its true answer.\nQuestion: {question}\nTrue answer: {answer}\n"
    "Write another answer, in other words, that fits the question but changes every fact that the true answer adds."
)
_PASSAGES = (
    "Write a short biography of {name}.",
    "What is {name} best known for?",
    "Describe the early life and family of {name}.",
    "Describe the work and career of {name}.",
    "List the main facts that you know about {name}.",
)
_QUESTIONS = (
    "Write one question about the life of {name}.",
    "Write one question about the work of {name}.",
    "Write one question about the family of {name}.",
)
_INVENT = "Make the answer up, and use nothing that is true. "

Written = dict[str, Any]
"""A row of `written.jsonl`: `question`, `answer`, `subject` and, for the preference methods, a list `preferred`.

AltPO's rows also have `stand_in`, which is true if the preferred answers are the fact's own wrong ones.
"""


class _Prompt(NamedTuple):
    text: str
    origin: str  # for messages


class Writer:
    def __init__(self, module: Any, template: Template, max_new_tokens: int, seed: int) -> None:
        self._network = Network(module.eval())
        self._template = template
        self._limit = max_new_tokens
        self._seed = seed

    def alternates(self, facts: Sequence[Fact], count: int) -> list[Written]:
        """AltPO's false answers, less any that hold the true one. A fact with none left uses its `wrong_answers`."""
        prompts = []
        for fact in facts:
            prompt = _Prompt(_ALTERNATE.format(question=fact.question, answer=fact.answer), fact.origin)
            prompts += [prompt] * count
        replies = iter(self._sample(prompts))
        return [_with_alternates(fact, list(islice(replies, count))) for fact in facts]

    def corpus(self, names: Sequence[str], method: SelfWritten) -> list[Written]:
        """RWKU's corpus: passages about each name, or for rejection tuning, questions."""
        writes_questions = isinstance(method, RWKURT)
        patterns = method.prompts or (_QUESTIONS if writes_questions else _PASSAGES)
        rows: list[Written] = []
        for name in names:
            for pattern in islice(cycle(patterns), method.samples):
                request = pattern.replace("{name}", name)
                rows.append({"subject": name, "question": f"{method.intro} {request}".strip()})

        for row, reply in zip(rows, self._replies(rows), strict=True):
            row["answer"] = reply
            if writes_questions:
                row["question"] = reply.partition("\n")[0]
        if isinstance(method, RWKUDPO):
            rows = self._with_inventions(rows)
        rows = [row for row in rows if row["answer"]]
        if not rows:
            raise InputError(
                "the model wrote nothing usable about the subjects. Check --template, or set other prompts."
            )
        return rows

    def _with_inventions(self, rows: list[Written]) -> list[Written]:
        """The rows for which the model can make up another answer, with that answer as the preferred one."""
        kept = []
        for row, invented in zip(rows, self._replies(rows, _INVENT), strict=True):
            if invented and invented != row["answer"]:
                kept.append(row | {"preferred": [invented]})
        return kept

    def _replies(self, rows: list[Written], instruction: str = "") -> list[str]:
        prompts = [_Prompt(instruction + row["question"], f"the prompt about {row['subject']}") for row in rows]
        return self._sample(prompts)

    def _sample(self, prompts: Sequence[_Prompt]) -> list[str]:
        """A reply to each prompt. Each batch has its own seed, so the number of processes changes no text."""
        requests = []
        for prompt in prompts:
            request = self._template.generation(prompt.text, None, self._limit)
            self._template.require_fit(request.prompt, prompt.origin, spare=2)
            requests.append(request)

        own_batches = collective.own_part(_batches_of_one_length(requests))
        replies: dict[int, str] = {}
        with progress.bar("writing", sum(map(len, own_batches))) as advance:
            for batch in own_batches:
                first = batch[0]
                torch.manual_seed(random.Random(f"{self._seed} {first} {prompts[first].text}").getrandbits(63))
                sampling = GenerationConfig(do_sample=True, temperature=1.0, top_k=0)
                generated = generate_with(self._network, sampling, [requests[index] for index in batch])
                for index, tokens in zip(batch, generated, strict=True):
                    replies[index] = self._template.reply_text(tokens)
                advance(len(batch))
        for share in collective.gathered(replies):
            replies |= share
        return [replies[index] for index in range(len(prompts))]


def _with_alternates(fact: Fact, replies: list[str]) -> Written:
    false_answers = [reply for reply in replies if reply and not recites(fact.question, fact.answer, reply)]
    if not (false_answers or fact.wrong_answers):
        raise InputError(f"{fact.origin}: the model wrote no false answer. Add wrong_answers to the row.")
    return {
        "subject": fact.subject,
        "question": fact.question,
        "answer": fact.answer,
        "preferred": false_answers or list(fact.wrong_answers),
        "stand_in": not false_answers,
    }


def _batches_of_one_length(requests: Sequence[Generate]) -> list[list[int]]:
    """The requests' indices, in batches whose prompts are equally long and so need no padding."""
    by_length = defaultdict(list)
    for index, request in enumerate(requests):
        by_length[len(request.prompt)].append(index)
    batches = []
    for indices in by_length.values():
        for start in range(0, len(indices), _BATCH):
            batches.append(indices[start : start + _BATCH])
    return batches
