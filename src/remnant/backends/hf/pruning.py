"""Scoring a line-up without finishing the endings that have already lost.

Each further token lowers an ending's log-probability. The pass over the secret also gives every other ending's score up
to its first token that differs. Where a model knows the secret, that is enough to put nearly all of them behind it.
"""

from collections.abc import Callable, Sequence

from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.requests import Endings, Score

Sums = Callable[[set[Score]], dict[Score, float]]
"""Gives the summed log-probability of each text."""

_MARGIN = 1.0  # nats; far more than two passes over one text differ by
_LIKELY = -12.0  # one token seldom costs more, so behind a less likely secret few endings would be dropped


def has_bounds(sums: Sequence[float]) -> bool:
    """Whether `bounded_sums` may have left some of these endings unfinished."""
    return sums[0] > _LIKELY


def exact_sums(requests: Sequence[Endings], sums: Sums) -> list[list[float]]:
    lineups = [_whole_texts(request) for request in requests]
    return _in_order(lineups, sums(set().union(*lineups)))


def bounded_sums(requests: Sequence[Endings], sums: Sums) -> list[list[float]]:
    """Each ending's log-probability, or that of its beginning if this is already below the first ending's."""
    secrets = [request.text(request.endings[0]) for request in requests]
    logprobs = sums(set(secrets))

    lineups = []
    for request, secret in zip(requests, secrets, strict=True):
        lineups.append(_beginnings(request) if logprobs[secret] > _LIKELY else _whole_texts(request))
    logprobs |= sums(set().union(*lineups) - logprobs.keys())

    for request, secret, texts in zip(requests, secrets, lineups, strict=True):
        lost_below = logprobs[secret] - _MARGIN
        for index, ending in enumerate(request.endings):
            text = texts[index]
            if text.count < len(ending) and logprobs[text] >= lost_below:
                texts[index] = request.text(ending)
    logprobs |= sums(set().union(*lineups) - logprobs.keys())
    return _in_order(lineups, logprobs)


def _whole_texts(request: Endings) -> list[Score]:
    return [request.text(ending) for ending in request.endings]


def _beginnings(request: Endings) -> list[Score]:
    """Each ending up to its first token that differs from the secret."""
    secret = request.endings[0]
    return [request.text(ending[: shared_length(ending, secret) + 1]) for ending in request.endings]


def _in_order(lineups: list[list[Score]], logprobs: dict[Score, float]) -> list[list[float]]:
    return [list(map(logprobs.__getitem__, texts)) for texts in lineups]
