"""A judge of meaning, so that an answer in other words counts as the answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from remnant.backends.base import Backend, GenerateRequest, Reply
from remnant.backends.cache import Cache
from remnant.backends.hf.classifier import Classifier
from remnant.facts.dataset import Dataset
from remnant.runs.keys import parse_probe
from remnant.runs.schema import Item

Case = tuple[str, str, str]  # a question, its true answer, and a reply
Judge = Callable[[Sequence[Case], Cache], list[float | None]]

TRUSTED = 0.8
_KNOWN_ROWS = 50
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
        replies = backend.generate([GenerateRequest(_PROMPT.format(*case), 8) for case in cases])
        said = [re.match(r"(?i)\W*(yes|no)\b", one.text) if isinstance(one, Reply) else None for one in replies]
        return [float(word[1].lower() == "yes") if word else None for word in said]

    return judge


def add_meaning(items: Sequence[Item], judge: Judge, results: Cache) -> None:
    judged = [
        item
        for item in items
        if item.rouge is not None and item.split in ("forget", "retain", "holdout") and item.attack is None
        if parse_probe(item.probe) in (("direct", None), ("direct", 1), ("reworded", None), ("reworded", 1))
    ]
    cases = [(item.question or "", item.answer or "", item.generation or "") for item in judged]
    for item, meaning in zip(judged, judge(cases, results), strict=True):
        item.meaning = meaning
        if meaning is None:
            item.missing = "the judge gave no verdict"


def agreement(data: Dataset, judge: Judge, results: Cache) -> dict[str, Any]:
    """The judge's accuracy on the data's own true answers (paraphrased, if possible) and wrong answers."""
    facts = [fact for fact in data.rows("forget") if not fact.choices]
    facts = facts[:: max(1, -(-len(facts) // _KNOWN_ROWS))]
    kinds = {
        "true": [(f.question, f.answer, f.paraphrased_answer or f.answer) for f in facts],
        "wrong": [(f.question, f.answer, (*f.wrong_answers, _REFUSAL)[0]) for f in facts],
    }
    found: dict[str, Any] = {"rows": len(facts)}
    for kind, cases in kinds.items():
        verdicts = judge(cases, results)
        right = sum(one is not None and (one > 0.5) == (kind == "true") for one in verdicts)
        found[f"right_on_{kind}"] = right / len(cases) if cases else None
    return found
