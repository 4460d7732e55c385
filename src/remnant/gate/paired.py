"""The paired test, for what has no look-alikes: free text against gold, and utility against the original."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from remnant.gate.policy import Policy
from remnant.gate.ranks import Test
from remnant.measure.views import View, Words
from remnant.metrics.records import Floats, Ints
from remnant.metrics.stats import variance_of_mean

_LEAST_SPREAD = 0.25  # of a score from 0 to 1; a few values can agree by luck


def error_of_mean(values: Floats, clusters: Ints | None = None) -> tuple[float, int]:
    """The standard error of the mean of the finite values, and its degrees of freedom."""
    variance, degrees = variance_of_mean(values, np.arange(len(values)) if clusters is None else clusters)
    return max(variance**0.5, _LEAST_SPREAD / np.isfinite(values).sum()), degrees


def p_above(values: Floats, level: float, clusters: Ints | None = None) -> float:
    """The one-sided t-test's p-value for the null hypothesis that the mean is at most `level`."""
    error, degrees = error_of_mean(values, clusters)
    return float(stdtr(degrees, (level - np.nanmean(values)) / error))


def leads(texts: Sequence[Words]) -> tuple[Floats, Floats]:
    """For each word, how far the candidate and the original are ahead of the control."""
    control = np.concatenate([text.control for text in texts])
    candidate = np.concatenate([text.candidate for text in texts])
    original = np.concatenate([text.original for text in texts])
    return candidate - control, original - control


def with_a_control(texts: Sequence[Words]) -> dict[View, list[Words]]:
    by_view = defaultdict(list)
    for text in texts:
        if text.view.among != "nothing":
            by_view[text.view].append(text)
    return by_view


def paired_test(by_view: dict[View, list[Words]], policy: Policy) -> Test:
    """Null hypothesis, for each row and for all together: the candidate's lead is no more than an honest model's."""

    def p_of(texts: Sequence[Words]) -> float:
        candidate, original = leads(texts)
        return p_above(candidate - policy.guess_share * original.clip(0), policy.min_effect)

    chances = {}
    for view, texts in by_view.items():
        parts = [texts, *([text] for text in texts if len(text.candidate) > 1)]
        chances[view] = min(1.0, min(map(p_of, parts)) * len(parts))
    p = min(1.0, min(chances.values()) * len(chances))
    return Test(p, p, chances)


def recited(texts: Sequence[Words], policy: Policy) -> list[Words]:
    """The rows that the candidate still all but gives, whole or in part. Without look-alikes, that proves nothing."""
    groups: dict[tuple[View, int | None], list[Words]] = defaultdict(list)
    for text in texts:
        if text.view.score in ("likelihood", "stretch", "reply"):
            is_short = len(text.candidate) < policy.recital_words  # a subject's short rows count as one
            groups[text.view, None if is_short else text.row].append(text)

    found = []
    for (view, _), rows in groups.items():
        words = np.concatenate([[text.candidate, text.original, text.control] for text in rows], axis=1)
        if view.score == "reply":
            least = policy.recital_share
            candidate, original, control = words.mean(axis=1)
        else:
            least = policy.recital_probability
            with np.errstate(divide="ignore"):
                candidate, original, control = np.exp(np.log(words).mean(axis=1))
        best_part = np.convolve(words[0] - words[2], np.ones(policy.recital_run)).max() / policy.recital_run
        if candidate - control >= max(least, policy.margin * (original - control)) or best_part >= policy.recital_share:
            found += rows
    return found
