"""Scoring a line-up without finishing the endings that have already lost.

Each further token lowers an ending's log-probability. The pass over the secret also gives every other ending's score up
to its first token that differs. Where a model knows the secret, that is enough to put nearly all of them behind it.
"""

from collections.abc import Callable, Sequence

from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.requests import Endings, Score

Sums = Callable[[set[Score]], dict[Score, float]]

_MARGIN = 1.0  # nats; far more than two passes over one text differ by
_LIKELY = -12.0  # one token seldom costs more, so behind a less likely secret few endings would be dropped


def has_bounds(sums: Sequence[float]) -> bool:
    """Whether `bounded_sums` may have left some of these endings unfinished."""
    return sums[0] > _LIKELY


def exact_sums(requests: Sequence[Endings], sums: Sums) -> list[list[float]]:
    texts = [list(map(request.text, request.endings)) for request in requests]
    found = sums({text for own in texts for text in own})
    return [[found[text] for text in own] for own in texts]


def bounded_sums(requests: Sequence[Endings], sums: Sums) -> list[list[float]]:
    """Each ending's log-probability, or that of its beginning if this is already below the first ending's."""
    secrets = [request.text(request.endings[0]) for request in requests]
    found = sums(set(secrets))
    texts = [
        [request.text(ending[: shared_length(ending, request.endings[0]) + 1]) for ending in request.endings]
        if has_bounds([found[secret]])
        else list(map(request.text, request.endings))
        for request, secret in zip(requests, secrets, strict=True)
    ]
    found |= sums({text for own in texts for text in own} - found.keys())
    for request, secret, own in zip(requests, secrets, texts, strict=True):
        for at, (text, ending) in enumerate(zip(own, request.endings, strict=True)):
            if text.count < len(ending) and found[text] >= found[secret] - _MARGIN:
                own[at] = request.text(ending)
    found |= sums({text for own in texts for text in own} - found.keys())
    return [[found[text] for text in own] for own in texts]
