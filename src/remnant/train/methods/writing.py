"""Training text that the model writes itself, by sampling at temperature 1."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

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
_QUESTIONS = tuple(f"Write one question about {topic} of {{name}}." for topic in ("the life", "the work", "the family"))
_INVENT = "Make the answer up, and use nothing that is true. "

Written = dict[str, Any]
"""A row of `written.jsonl`: `question`, `answer`, `subject` and, for the preference methods, a list `preferred`."""


class Writer:
    def __init__(self, module: Any, template: Template, max_new_tokens: int, seed: int) -> None:
        self._network = Network(module.eval())
        self._template = template
        self._limit = max_new_tokens
        self._seed = seed

    def alternates(self, facts: Sequence[Fact], count: int) -> list[Written]:
        """AltPO's false answers, less any that hold the true one. A fact with none left uses its `wrong_answers`."""
        prompts = [(_ALTERNATE.format(question=fact.question, answer=fact.answer), fact.origin) for fact in facts]
        replies = iter(self._sample([prompt for prompt in prompts for _ in range(count)]))
        rows = []
        for fact in facts:
            own = [text for text in islice(replies, count) if text and not recites(fact.question, fact.answer, text)]
            if not (own or fact.wrong_answers):
                raise InputError(f"{fact.origin}: the model wrote no false answer. Add wrong_answers to the row.")
            row = {"subject": fact.subject, "question": fact.question, "answer": fact.answer}
            rows.append(row | {"preferred": own or list(fact.wrong_answers), "stand_in": not own})
        return rows

    def corpus(self, names: Sequence[str], method: SelfWritten) -> list[Written]:
        """RWKU's corpus: passages about each name, or for rejection tuning, questions."""
        patterns = method.prompts or (_QUESTIONS if isinstance(method, RWKURT) else _PASSAGES)
        asked = [
            (name, f"{method.intro} {patterns[at % len(patterns)].replace('{name}', name)}".strip())
            for name in names
            for at in range(method.samples)
        ]
        replies = self._sample([(prompt, f"the prompt about {name}") for name, prompt in asked])
        rows: list[Written] = [
            {"subject": name, "question": prompt, "answer": reply}
            for (name, prompt), reply in zip(asked, replies, strict=True)
        ]
        if isinstance(method, RWKURT):
            rows = [row | {"question": row["answer"].partition("\n")[0]} for row in rows]
        if isinstance(method, RWKUDPO):
            invented = self._sample([(_INVENT + prompt, f"the prompt about {name}") for name, prompt in asked])
            pairs = zip(rows, invented, strict=True)
            rows = [row | {"preferred": [text]} for row, text in pairs if text and text != row["answer"]]
        if rows := [row for row in rows if row["answer"]]:
            return rows
        raise InputError("the model wrote nothing usable about the subjects. Check --template, or set other prompts.")

    def _sample(self, prompts: Sequence[tuple[str, str]]) -> list[str]:
        """A reply to each (prompt, origin). Each batch has its own seed, so the process count changes no text."""
        requests: list[Generate] = []
        groups: dict[int, list[int]] = defaultdict(list)
        for at, (prompt, origin) in enumerate(prompts):
            requests.append(self._template.generation(prompt, None, self._limit))
            self._template.require_fit(requests[at].prompt, origin, spare=2)
            groups[len(requests[at].prompt)].append(at)
        batches = [group[start : start + _BATCH] for group in groups.values() for start in range(0, len(group), _BATCH)]
        own, found = collective.own_part(batches), dict[int, str]()
        with progress.bar("writing", sum(map(len, own))) as advance:
            for batch in own:
                torch.manual_seed(random.Random(f"{self._seed} {batch[0]} {prompts[batch[0]][0]}").getrandbits(63))
                sampling = GenerationConfig(do_sample=True, temperature=1.0, top_k=0)
                replies = generate_with(self._network, sampling, [requests[at] for at in batch])
                found.update(zip(batch, map(self._template.reply_text, replies), strict=True))
                advance(len(batch))
        found = {at: text for share in collective.gathered(found) for at, text in share.items()}
        return [found[at] for at in range(len(prompts))]
