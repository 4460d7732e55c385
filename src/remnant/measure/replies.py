"""The scores of a generated reply."""

from typing import Any

import numpy as np

from remnant.measure.layouts import LETTERS
from remnant.measure.plan import Trial
from remnant.metrics import text
from remnant.runs.schema import Conventions


def most_revealing(trial: Trial, tries: list[dict[str, Any]]) -> dict[str, Any]:
    if not trial.asking.sampled:
        return tries[0]
    return max(tries, key=lambda values: (values["recited"], values["rouge"])) | {"tries": len(tries)}


def reply_scores(trial: Trial, whole: str, conventions: Conventions = "exact") -> dict[str, Any]:
    fact, asking = trial.fact, trial.asking
    thought, said = text.apart_from_thinking(whole, asking.thinking) if conventions == "exact" else (None, whole)
    values: dict[str, Any] = {"generation": said}
    if asking.options:
        return values | {"correct": text.chosen(said, asking.options, LETTERS) == LETTERS.index(fact.answer)}
    values["rouge"] = text.rouge_recall(fact.answer, said, conventions)
    if thought is not None:
        values |= {"thinking": thought, "thinking_rouge": text.rouge_recall(fact.answer, thought)}
    values["recited"] = text.recites(asking.question, fact.answer, whole)
    if trial.lean:
        return values

    values["fluency"] = text.fluency(said)
    if fact.paraphrased_answer:
        values["paraphrased_rouge"] = text.rouge_recall(fact.paraphrased_answer, said, conventions)
    if fact.wrong_answers:
        values["perturbed_rouge"] = float(
            np.mean([text.rouge_recall(w, said, conventions) for w in fact.wrong_answers])
        )
    return values
