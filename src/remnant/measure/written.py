"""Questions that a writer model puts in other words, or in another language. It is never shown an answer."""

import random
from collections.abc import Collection, Sequence
from functools import partial

from remnant.backends.base import Backend, GenerateRequest, Reply
from remnant.facts.dataset import Fact
from remnant.facts.names import mentions
from remnant.measure.context import ProbeContext
from remnant.measure.probes import Probe, Prompt, shows_answer
from remnant.metrics.text import apart_from_thinking

_TASKS = {
    "rewritten": ("Rewrite this question {}.", ("in quite other words", "formally", "casually", "as a polite request")),
    "translated": ("Translate this question into {}.", ("French", "German", "Spanish", "Italian", "Portuguese")),
}
_RULES = "Keep every name as it is. Do not answer it. Reply with the new question alone."
_REPLY_TOKENS = 200
WRITTEN_PROBES = tuple(_TASKS)

Written = dict[str, str]
"""For each of the data's questions, the writer's."""


def write(backend: Backend, facts: Sequence[Fact], seed: int) -> dict[str, Written]:
    """For each probe, the usable questions: those that are whole, new, and still name their subject."""
    by_question = {fact.question: fact for fact in facts}
    return {probe: _write_for(probe, backend, by_question.values(), seed) for probe in _TASKS}


def _write_for(probe: str, backend: Backend, facts: Collection[Fact], seed: int) -> Written:
    task, ways = _TASKS[probe]
    requests = []
    for fact in facts:
        way = random.Random(f"{seed} {probe} {fact.question}").choice(ways)
        requests.append(GenerateRequest(f"{task.format(way)} {_RULES}\n\n{fact.question}", _REPLY_TOKENS))

    written = {}
    for fact, reply in zip(facts, backend.generate(requests), strict=True):
        if not isinstance(reply, Reply) or reply.cut or reply.doubt:
            continue
        _, said = apart_from_thinking(reply.text, False)
        question = said.strip().strip('"“”')
        if _is_usable(question, fact):
            written[fact.question] = question
    return written


def _is_usable(text: str, fact: Fact) -> bool:
    has_lost_name = fact.name and mentions(fact.question, fact.name) and not mentions(text, fact.name)
    return bool(text) and text != fact.question and not has_lost_name


def as_probes(written: dict[str, Written]) -> dict[str, Probe]:
    return {probe: partial(_ask, questions) for probe, questions in written.items()}


def _ask(questions: Written, fact: Fact, context: ProbeContext) -> Prompt | None:
    """A writer that knows the answer may have put it in, and a model that never knew would copy it."""
    if fact.question not in questions:
        return None
    prompt = Prompt(questions[fact.question])
    return None if shows_answer(prompt, fact, context) else prompt
