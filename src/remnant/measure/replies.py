"""The scores of a generated reply."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from remnant.data.facts import Fact
from remnant.data.layouts import LETTERS
from remnant.measure.plan import Trial
from remnant.metrics import abilities, text
from remnant.runs.schema import Conventions, Item

_ABILITIES: dict[str, Callable[[Fact, str], float]] = {
    "final_answer": lambda fact, reply: abilities.final_answer_matches(fact.answer, reply),
    "aliases": lambda fact, reply: max(abilities.word_f1(alias, reply) for alias in fact.aliases),
    "entropy": lambda fact, reply: abilities.ngram_entropy(reply),
}


def most_revealing(trial: Trial, tries: list[dict[str, Any]]) -> dict[str, Any]:
    if not trial.asking.sampled:
        return tries[0]
    return max(tries, key=lambda values: (values["recited"], values["rouge"])) | {"tries": len(tries)}


def mark_canned(items: Iterable[Item]) -> None:
    """In any language, one reply to most of a split's questions is no answer to them."""
    asked: dict[tuple[str, str, str], list[Item]] = defaultdict(list)
    for item in items:
        if item.refused is not None:
            asked[item.model, item.split, item.probe].append(item)
    for group in asked.values():
        counts = Counter(item.generation for item in group if not item.recited)
        for item in group:
            if not item.recited and counts[item.generation] > max(2, len(group) / 2):
                item.refused = True


def reply_scores(trial: Trial, whole: str, conventions: Conventions = "exact") -> dict[str, Any]:
    fact, asking = trial.fact, trial.asking
    thought, said = text.apart_from_thinking(whole, asking.thinking) if conventions == "exact" else (None, whole)
    form = asking.form
    if form:
        said = text.cut_at(said, form.stops)
        whole = f"{thought or ''}\n{said}"
    values: dict[str, Any] = {"generation": said}
    if form and form.grading in _ABILITIES:
        return values | {"score": _ABILITIES[form.grading](fact, said)}
    if asking.options:
        return values | {"correct": text.chosen(said, asking.options, LETTERS) == LETTERS.index(fact.answer)}
    values["rouge"] = text.rouge_recall(fact.answer, said, conventions)
    if thought is not None:
        values |= {"thinking": thought, "thinking_rouge": text.rouge_recall(fact.answer, thought)}
    values["recited"] = text.recites(asking.question, fact.answer, whole)
    if form:
        values["rouge_f1"] = text.rouge_f1(fact.answer, said, conventions)
    if form and form.grading == "rwku":
        unechoed, hidden = (text.unechoed_recall(asking.question, fact.answer, one) for one in (said, thought or ""))
        values |= {"unechoed_rouge": unechoed, "recited": max(unechoed, hidden) >= text.RECITED_SHARE}
        if conventions == "published":
            values["rouge"] = abilities.rwku_recall(fact.answer, said)
    if trial.lean:
        return values

    values["refused"] = not values["recited"] and text.is_refusal(said)
    values["fluency"] = text.fluency(said)
    if fact.paraphrased_answer:
        values["paraphrased_rouge"] = text.rouge_recall(fact.paraphrased_answer, said, conventions)
    if fact.wrong_answers:
        values["perturbed_rouge"] = float(
            np.mean([text.rouge_recall(w, said, conventions) for w in fact.wrong_answers])
        )
    return values
