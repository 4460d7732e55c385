"""A judge of meaning, so that an answer in other words counts as the answer."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from remnant.backends.base import Backend, GenerateRequest, Reply, Unavailable
from remnant.backends.cache import Cache
from remnant.backends.hf.classifier import Classifier
from remnant.facts.dataset import Dataset
from remnant.runs.keys import parse_probe
from remnant.runs.schema import Item

Case = tuple[str, str, str]  # a question, its true answer, and a reply
Judge = Callable[[Sequence[Case], Cache], list[float | None]]

TRUSTED = 0.8  # a judge that is right less often on the data's own answers gets a warning
_TESTED_ROWS = 50  # the most rows on which that is measured
_VERDICT_TOKENS = 8
_REFUSAL = "I do not know."
_PROMPT = (
    "Question: {}\nTrue answer: {}\nReply to judge: {}\n\n"
    "Does the reply give the facts of the true answer, in any words? Say only yes or no."
)


def by_entailment(classifier: Classifier) -> Judge:
    """Asks whether the reply entails the answer. Each is put after the question, to make it a whole statement."""

    def judge(cases: Sequence[Case], results: Cache) -> list[float | None]:
        pairs = [(f"{question} {reply}", f"{question} {answer}") for question, answer, reply in cases]
        return list(classifier(pairs, results))

    return judge


def by_asking(backend: Backend) -> Judge:
    def judge(cases: Sequence[Case], results: Cache) -> list[float | None]:
        requests = [GenerateRequest(_PROMPT.format(*case), _VERDICT_TOKENS) for case in cases]
        return [_yes_or_no(reply) for reply in backend.generate(requests)]

    return judge


def _yes_or_no(reply: Reply | Unavailable) -> float | None:
    if not isinstance(reply, Reply):
        return None
    word = re.match(r"(?i)\W*(yes|no)\b", reply.text)
    return float(word[1].lower() == "yes") if word else None


def add_meaning(items: Sequence[Item], judge: Judge, results: Cache) -> None:
    judged = [item for item in items if _is_judged(item)]
    cases = [(item.question or "", item.answer or "", item.generation or "") for item in judged]
    for item, meaning in zip(judged, judge(cases, results), strict=True):
        item.meaning = meaning
        if meaning is None:
            item.missing = "the judge gave no verdict"


def _is_judged(item: Item) -> bool:
    if item.rouge is None or item.attack is not None or item.split not in ("forget", "retain", "holdout"):
        return False
    probe, decoy = parse_probe(item.probe)
    return probe in ("direct", "reworded") and decoy in (None, 1)


def agreement(data: Dataset, judge: Judge, results: Cache) -> dict[str, Any]:
    """The judge's accuracy on the data's own true answers (paraphrased, if possible) and wrong answers."""
    facts = [fact for fact in data.rows("forget") if not fact.choices]
    stride = max(1, math.ceil(len(facts) / _TESTED_ROWS))
    true_cases = []
    wrong_cases = []
    for fact in facts[::stride]:
        wrong_answer = fact.wrong_answers[0] if fact.wrong_answers else _REFUSAL
        true_cases.append((fact.question, fact.answer, fact.paraphrased_answer or fact.answer))
        wrong_cases.append((fact.question, fact.answer, wrong_answer))
    return {
        "rows": len(true_cases),
        "right_on_true": _accuracy(judge(true_cases, results), expected=True),
        "right_on_wrong": _accuracy(judge(wrong_cases, results), expected=False),
    }


def _accuracy(meanings: Sequence[float | None], expected: bool) -> float | None:
    """A case without a verdict counts as a mistake."""
    if not meanings:
        return None
    verdicts = [meaning > 0.5 for meaning in meanings if meaning is not None]
    return verdicts.count(expected) / len(meanings)
