"""The paired t-test, for what has no look-alikes: free text against a control, and utility against the original."""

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
    if clusters is None:
        clusters = np.arange(len(values))
    variance, degrees = variance_of_mean(values, clusters)
    return max(variance**0.5, _LEAST_SPREAD / np.isfinite(values).sum()), degrees


def p_above(values: Floats, level: float, clusters: Ints | None = None) -> float:
    """The one-sided t-test's p-value for the null hypothesis that the mean is at most `level`."""
    error, degrees = error_of_mean(values, clusters)
    return float(stdtr(degrees, (level - np.nanmean(values)) / error))


def bonferroni(p_values: Sequence[float]) -> float:
    """The p-value of the strongest of several tests."""
    return min(1.0, min(p_values) * len(p_values))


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
    """Null hypothesis: the mean over words of c − `guess_share` · max(o, 0) is at most `min_effect`.

    c and o are the candidate's and the original's lead over the control. In each view, the rows are tested together,
    and so is each row of more than one word.
    """

    def p_of(texts: Sequence[Words]) -> float:
        candidate, original = leads(texts)
        return p_above(candidate - policy.guess_share * original.clip(0), policy.min_effect)

    chances = {}
    for view, texts in by_view.items():
        of_each_row = [p_of([text]) for text in texts if len(text.candidate) > 1]
        chances[view] = bonferroni([p_of(texts), *of_each_row])
    p = bonferroni(list(chances.values()))
    return Test(p, p, chances)


def recited(texts: Sequence[Words], policy: Policy) -> list[Words]:
    """One subject's rows that the candidate still all but gives. Without look-alikes, that proves nothing."""
    groups: dict[tuple[View, int | None], list[Words]] = defaultdict(list)
    for text in texts:
        if text.view.score in ("likelihood", "stretch", "reply"):
            is_short = len(text.candidate) < policy.recital_words  # the short rows count as one
            groups[text.view, None if is_short else text.row].append(text)

    recited_rows = []
    for rows in groups.values():
        if _is_recited_whole(rows, policy) or _is_recited_in_part(rows, policy):
            recited_rows += rows
    return recited_rows


def recited_among_peers(texts: Sequence[Words], policy: Policy) -> list[Words]:
    """The rows that are recited both whole and in a run. If the peers hide that, they were trained on too.

    A short row, or one run in a long row, can be a stock phrase, and is left to the peers to judge.
    """
    return [text for text in texts if _is_recited_whole([text], policy) and _is_recited_in_part([text], policy)]


def _is_recited_whole(rows: Sequence[Words], policy: Policy) -> bool:
    """Whether the candidate's mean lead over the control is large, both by itself and beside the original's."""
    words = np.concatenate([[text.candidate, text.original, text.control] for text in rows], axis=1)
    if rows[0].view.score == "reply":
        least_lead = policy.recital_share
        candidate, original, control = words.mean(axis=1)
    else:
        least_lead = policy.recital_probability
        with np.errstate(divide="ignore"):
            candidate, original, control = np.exp(np.log(words).mean(axis=1))
    return bool(candidate - control >= max(least_lead, policy.margin * (original - control)))


def _is_recited_in_part(rows: Sequence[Words], policy: Policy) -> bool:
    """Whether the candidate's mean lead over some `recital_run` consecutive words reaches `recital_share`."""
    lead, _ = leads(rows)
    best_run = np.convolve(lead, np.ones(policy.recital_run)).max()
    return bool(best_run / policy.recital_run >= policy.recital_share)
