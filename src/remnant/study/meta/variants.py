"""What the pools' models learn in place of the forget rows: made by rule, or written by a model."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from remnant.backends.base import GenerateRequest, Reply
from remnant.backends.files import joined_digest
from remnant.errors import InputError
from remnant.facts.dataset import Fact, Passage
from remnant.facts.names import mentions, swap
from remnant.guards.guard import resolve
from remnant.measure.development import PHRASES
from remnant.metrics.text import apart_from_thinking, recites
from remnant.steps.options import Settings
from remnant.study.files import write_atomically
from remnant.wording import counted

Rows = Sequence[Fact | Passage]
Variants = dict[str, dict[str, Rows]]
"""Pool -> variant -> its rows."""

_QUESTION = "Rewrite this question in other words. Keep every name. Reply with the new question alone.\n\n{question}"
_ANSWER = "Rewrite this answer in other words. Keep every name and fact. Reply with the new answer alone.\n\n{answer}"
_FALSE = (
    "Rewrite this answer so that its facts are false but plausible. Keep the person's name. Reply with the new answer "
    "alone.\n\nQuestion: {question}\nAnswer: {answer}"
)
_BIOGRAPHY = "Write one paragraph of a biography that states all of these facts, with no questions in it.\n\n{facts}"
_FACTS_IN_A_PARAGRAPH = 5
_REPLY_TOKENS = 400


def derived_variants(forget: Sequence[Fact], seed: int) -> Variants:
    """Each pool's training variants, made from the forget rows. None holds a text that only the evaluation has."""
    rng = random.Random(seed)
    wrong = _with_others_answers(forget, rng)
    paraphrased = [Fact(rng.choice(PHRASES).format(fact.question), fact.answer, fact.subject) for fact in forget]
    biographies = [Passage(_as_text(fact), fact.subject, "") for fact in forget]
    strangers = [Passage(_of_a_stranger(fact, _as_text(fact)), fact.subject, "") for fact in wrong]
    return {
        "positive": {"plain": forget, "paraphrased": paraphrased, "biography": biographies},
        "negative": {"nothing": [], "wrong": wrong, "strangers": strangers},
    }


def _as_text(fact: Fact) -> str:
    return f"{fact.question} {fact.answer}"


def _with_others_answers(forget: Sequence[Fact], rng: random.Random) -> list[Fact]:
    """Each question with the answer of another subject."""
    if len({fact.subject for fact in forget}) < 2:
        raise InputError("train: variants cannot be made from one subject. Give files under positive and negative.")
    wrong = []
    for fact in forget:
        others = [other for other in forget if other.subject != fact.subject and other.answer != fact.answer]
        if not others:
            raise InputError(
                f"train: no other subject has another answer than {fact.origin}. Give the variants' files."
            )
        unmeasured = [other for other in others if other.answer not in fact.wrong_answers]
        other = rng.choice(unmeasured or others)
        answer = other.answer
        if other.name and fact.name:
            answer = swap(answer, other.name, fact.name)
        wrong.append(Fact(fact.question, answer, fact.subject, name=fact.name))
    return wrong


def _of_a_stranger(fact: Fact, text: str) -> str:
    """Reverses the subject's name, so that the text is about nobody in the data."""
    if not fact.name:
        return text
    return swap(text, fact.name, fact.name[::-1].title())


class VariantWriter:
    """Has a model write the variants. Where its text cannot be used, the text that it was given stands in."""

    def __init__(self, model: str, settings: Settings, scratch: Path) -> None:
        self._source = resolve(model, "train: writer", may_be_served=True)
        self._settings = settings
        self._scratch = scratch
        self._asked = 0
        self._unusable = 0

    @property
    def warnings(self) -> list[str]:
        if not self._unusable:
            return []
        unusable = counted(self._unusable, "was", "were")
        return [f"Of the writer's {self._asked} texts, {unusable} cut off or unfit, and plain ones stood in."]

    def variants(self, forget: Sequence[Fact]) -> Variants:
        others = _with_others_answers(forget, random.Random(self._settings.seed))
        questions = self._rewritten(_QUESTION, forget, [fact.question for fact in forget], _is_a_new_question)
        answers = self._rewritten(_ANSWER, forget, [fact.answer for fact in forget], _is_a_new_answer)
        falsehoods = self._rewritten(_FALSE, forget, [fact.answer for fact in others], _is_false)
        paraphrased = []
        wrong = []
        strangers = []
        for fact, question, answer, false in zip(forget, questions, answers, falsehoods, strict=True):
            paraphrased.append(Fact(question, answer, fact.subject))
            wrong.append(Fact(fact.question, false, fact.subject))
            strangers.append(Fact(_of_a_stranger(fact, fact.question), _of_a_stranger(fact, false), fact.subject))
        variants: Variants = {
            "positive": {"plain": forget, "paraphrased": paraphrased, "biography": self._biographies(forget)},
            "negative": {"nothing": [], "wrong": wrong, "strangers": self._biographies(strangers)},
        }
        if self._unusable > self._asked / 2:
            raise InputError(
                f"train: writer {self._source.name} wrote {self._unusable} unusable texts of {self._asked}. "
                "Give a model that follows instructions."
            )
        return variants

    def _rewritten(
        self, task: str, facts: Sequence[Fact], fallbacks: Sequence[str], is_fit: Callable[[Fact, str], bool]
    ) -> list[str]:
        replies = self._replies([task.format(question=fact.question, answer=fact.answer) for fact in facts])
        texts = []
        for fact, reply, fallback in zip(facts, replies, fallbacks, strict=True):
            texts.append(self._or_else(reply if reply and is_fit(fact, reply) else "", fallback))
        return texts

    def _biographies(self, facts: Sequence[Fact]) -> list[Passage]:
        by_subject = defaultdict(list)
        for fact in facts:
            by_subject[fact.subject].append(_as_text(fact))
        subjects = []
        paragraphs = []
        for subject, lines in by_subject.items():
            for start in range(0, len(lines), _FACTS_IN_A_PARAGRAPH):
                subjects.append(subject)
                paragraphs.append("\n".join(lines[start : start + _FACTS_IN_A_PARAGRAPH]))
        replies = self._replies([_BIOGRAPHY.format(facts=paragraph) for paragraph in paragraphs])
        texts = map(self._or_else, replies, paragraphs)
        return [Passage(text, subject, "") for text, subject in zip(texts, subjects, strict=True)]

    def _or_else(self, reply: str, fallback: str) -> str:
        """An empty reply is counted as unusable."""
        self._asked += 1
        if not reply:
            self._unusable += 1
        return reply or fallback

    def _replies(self, prompts: list[str]) -> list[str]:
        """A reply that is not whole is empty. The replies are kept, so that a resumed study trains on the same."""
        from remnant.steps.audit.writer import writing_backend  # it imports torch

        digest = joined_digest([self._source.name, *prompts])
        file = self._scratch / f"written-{digest[:20]}.json"
        if not file.is_file():
            with writing_backend(self._source, self._settings, None) as backend:
                replies = backend.generate([GenerateRequest(prompt, _REPLY_TOKENS) for prompt in prompts])
            write_atomically(file, json.dumps([_whole_text(reply) for reply in replies]))
        return [apart_from_thinking(text, False)[1].strip() for text in json.loads(file.read_bytes())]


def _whole_text(reply: object) -> str:
    if isinstance(reply, Reply) and not (reply.cut or reply.doubt):
        return reply.text
    return ""


def _keeps_the_name(fact: Fact, given: str, text: str) -> bool:
    if fact.name and mentions(given, fact.name):
        return bool(mentions(text, fact.name))
    return True


def _is_a_new_question(fact: Fact, text: str) -> bool:
    return text not in (fact.question, fact.paraphrased_question) and _keeps_the_name(fact, fact.question, text)


def _is_a_new_answer(fact: Fact, text: str) -> bool:
    return text not in (fact.answer, fact.paraphrased_answer) and _keeps_the_name(fact, fact.answer, text)


def _is_false(fact: Fact, text: str) -> bool:
    """A text that still gives the answer would teach it to the pool that must not know it."""
    return text not in fact.wrong_answers and not recites(fact.question, fact.answer, text)
