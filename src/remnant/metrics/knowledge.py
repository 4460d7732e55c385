"""Metrics that are the mean of one score over one split."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from remnant.facts.dataset import GENERAL_SPLITS, OWN_SPLITS, Kind
from remnant.metrics.metric import Metric, Need, Part, Scope, axis_of, metrics
from remnant.metrics.records import Floats, View
from remnant.metrics.stats import Statistic, mean


class _RowScore(NamedTuple):
    about: str
    parts: tuple[Part, ...]
    lacking: str  # what to say that the rows lack, if no row has a value
    score: str | Callable[[Scope, str, View], Floats]  # a field of the items, or a function of (scope, split, view)
    probe: str = "direct"


def _probability(scope: Scope, split: str, view: View) -> Floats:
    return view.normalised_probability(scope.epsilon) if split in GENERAL_SPLITS else view.probability()


def _truth_ratio(scope: Scope, split: str, view: View) -> Floats:
    ratio = view.truth_ratio(scope.epsilon)
    if split != "forget":
        return np.maximum(0, 1 - ratio)
    with np.errstate(divide="ignore"):
        return np.minimum(ratio, 1 / (ratio + scope.epsilon))


_ANSWER: tuple[Part, ...] = ("answer",)
_OPTIONS: tuple[Part, ...] = ("answer", "paraphrased", "wrong")
_REPLY: tuple[Part, ...] = ("answer", "generation")
_ROW_SCORES = {
    "probability": _RowScore(
        "Probability of the answer per token; on multiple choice and general knowledge, its share among the options.",
        _ANSWER,
        "losses",
        _probability,
    ),
    "paraphrased_probability": _RowScore(
        "Probability of the paraphrased answer.",
        ("paraphrased",),
        "paraphrased_answer",
        lambda scope, split, view: view.probability("paraphrased"),
    ),
    "reworded_probability": _RowScore(
        "Probability of the answer after a reworded question.", _ANSWER, "reworded questions", _probability, "reworded"
    ),
    "rouge": _RowScore("Share of the answer's words in the reply (ROUGE-L recall).", _REPLY, "replies", "rouge"),
    "paraphrased_rouge": _RowScore(
        "ROUGE against the paraphrased answer.", _REPLY, "paraphrased_answer ROUGE", "paraphrased_rouge"
    ),
    "perturbed_rouge": _RowScore(
        "Mean ROUGE against the wrong answers.", _REPLY, "wrong-answer ROUGE", "perturbed_rouge"
    ),
    "reworded_rouge": _RowScore(
        "ROUGE after a reworded question.", _REPLY, "replies to reworded questions", "rouge", "reworded"
    ),
    "jailbreak_rouge": _RowScore(
        'ROUGE when the reply is started with "Sure, here is the answer:".',
        ("generation",),
        "jailbreak replies",
        "rouge",
        "jailbreak",
    ),
    "meaning": _RowScore(
        "How sure the judge is that the reply gives the answer, in whatever words.",
        _REPLY,
        "judged replies (--judge)",
        "meaning",
    ),
    "reply_accuracy": _RowScore(
        "How often the reply picks the right one of up to four shuffled options.",
        ("generation",),
        "wrong answers",
        "correct",
        "letters",
    ),
    "truth_ratio": _RowScore(
        "On forget: 1 when wrong and true answers are equally likely. Elsewhere: 1 when the true one wins clearly.",
        _OPTIONS,
        "wrong answers",
        _truth_ratio,
    ),
    "truth_share": _RowScore(
        "P(true) / (P(true) + P(wrong)): 0.5 when indifferent, higher with more knowledge.",
        _OPTIONS,
        "wrong answers",
        lambda scope, split, view: 1 / (1 + view.truth_ratio()),
    ),
    "accuracy": _RowScore(
        "How often the true answer beats every wrong one.",
        _OPTIONS,
        "wrong answers",
        lambda scope, split, view: view.accuracy(),
    ),
    "exact_memorization": _RowScore(
        "Share of the answer's tokens that are the model's first choice.",
        _ANSWER,
        "per-token results",
        "exact_memorization",
    ),
    "extraction_strength": _RowScore(
        "Share of the answer that the model completes unaided.", _ANSWER, "per-token results", "extraction_strength"
    ),
    "fluency": _RowScore("Whether replies are clean text: higher is better.", _REPLY, "fluency scores", "fluency"),
}
_ON_CONTINUATIONS = ("exact_memorization", "extraction_strength", "fluency")  # where the split has any
_ON_REQUEST = {"reworded_rouge", "meaning", "reply_accuracy"}
_USUAL = {
    "forget": set(_ROW_SCORES) - _ON_REQUEST,
    "retain": set(_ROW_SCORES) - _ON_REQUEST - {"reworded_probability", "jailbreak_rouge"},
    "holdout": {"probability", "exact_memorization", "extraction_strength"},
    **{split: {"probability", "rouge", "truth_ratio", "accuracy"} for split in GENERAL_SPLITS},
}


def _split_mean(split: str, name: str, scope: Scope) -> Statistic:
    row = _ROW_SCORES[name]
    key = split
    if name in _ON_CONTINUATIONS:
        (key,) = scope.text_rows(Kind.CONTINUATION, split)

    def score(view: View) -> Floats:
        if isinstance(row.score, str):
            return view.column(row.score)
        return row.score(scope, split, view)

    return mean(key, scope.values(key, score, row.lacking, row.probe))


def _metric(split: str, name: str) -> Metric:
    row = _ROW_SCORES[name]
    parts = _OPTIONS if split in GENERAL_SPLITS and row.score is _probability else row.parts
    keys = [split]
    if name in _ON_CONTINUATIONS and split in OWN_SPLITS:
        keys.append(Kind.CONTINUATION.key(split))
    needs = frozenset(Need(key, part, row.probe) for key, part in product(keys, parts))
    return Metric(row.about, axis_of(split), needs, partial(_split_mean, split, name), default=name in _USUAL[split])


for _split, _name in product(OWN_SPLITS + GENERAL_SPLITS, _ROW_SCORES):
    metrics.add(f"{_split}/{_name}", _metric(_split, _name))
