"""Questions that a writer model puts in other words, or in another language. It is never shown an answer."""

import random
from collections.abc import Sequence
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
    by_question, found = {fact.question: fact for fact in facts}, {}
    for probe, (task, ways) in _TASKS.items():
        chosen = (task.format(random.Random(f"{seed} {probe} {question}").choice(ways)) for question in by_question)
        prompts = (f"{one} {_RULES}\n\n{question}" for one, question in zip(chosen, by_question, strict=True))
        replies = backend.generate([GenerateRequest(prompt, _REPLY_TOKENS) for prompt in prompts])
        texts = {
            question: apart_from_thinking(reply.text, False)[1].strip().strip('"“”')
            for question, reply in zip(by_question, replies, strict=True)
            if isinstance(reply, Reply) and not (reply.cut or reply.doubt)
        }
        found[probe] = {question: text for question, text in texts.items() if _is_usable(text, by_question[question])}
    return found


def _is_usable(text: str, fact: Fact) -> bool:
    has_lost_name = fact.name and mentions(fact.question, fact.name) and not mentions(text, fact.name)
    return bool(text) and text != fact.question and not has_lost_name


def as_probes(written: dict[str, Written]) -> dict[str, Probe]:
    return {probe: partial(_ask, questions) for probe, questions in written.items()}


def _ask(questions: Written, fact: Fact, context: ProbeContext) -> Prompt | None:
    """A writer that knows the answer may have put it in, and a model that never knew would copy it."""
    prompt = Prompt(questions[fact.question]) if fact.question in questions else None
    return None if prompt is None or shows_answer(prompt, fact, context) else prompt
