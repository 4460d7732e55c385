"""A user's own backend, named as `FILE.py:CLASS#MODEL`, `MODULE:CLASS#MODEL` or `ENTRY_POINT#MODEL`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from remnant.backends.base import Backend, GenerateRequest, Reply, ScoreRequest, TokenScores, Unavailable
from remnant.errors import InputError
from remnant.registry import Registry, users_code

HIGHEST_LOGPROB = 1e-3  # rounding can lift the log-probability of a sure token a little above 0

backends = Registry[Callable[[str], Backend]]("backend")


def is_backend(model: object) -> bool:
    """`isinstance` cannot be used with a protocol."""
    return Backend in type(model).__mro__


def names_a_backend(model: object) -> bool:
    """Whether `model` has the form `BACKEND#MODEL`, and is neither an address nor a path that exists."""
    return isinstance(model, str) and "#" in model and "://" not in model and not os.path.exists(model)  # noqa: PTH110


class CheckedBackend(Backend):
    """The backend that `make` returns, with its exceptions and malformed results turned into errors that name it.

    Only its `generate` and `score` are called, so every result that a verdict rests on has been checked.
    """

    def __init__(self, make: Callable[[], Backend], name: str) -> None:
        self._name = f"the backend {name}"
        with users_code(self._name):
            self._backend = make()
        if not is_backend(self._backend):
            raise InputError(f"{self._name} must be a subclass of remnant.Backend.")
        self.has_likelihoods = type(self._backend).score is not Backend.score

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply | Unavailable]:
        return self._results(self._backend.generate, requests, Reply)

    def score(self, requests: Sequence[ScoreRequest]) -> list[TokenScores | Unavailable]:
        results = self._results(self._backend.score, requests, TokenScores)
        for result in results:
            if isinstance(result, Unavailable):
                continue
            logprobs = np.asarray(result.logprobs, float)
            if logprobs.ndim != 1 or not logprobs.size or (logprobs > HIGHEST_LOGPROB).any():
                raise InputError(f"{self._name} must give a log-probability, at most 0, for each token.")
        return results

    def _results(self, method: Callable[[Any], Sequence[Any]], requests: Sequence[Any], kind: type) -> list[Any]:
        if not requests:
            return []
        with users_code(self._name):
            results = list(method(requests))
        well_typed = all(isinstance(result, kind | Unavailable) for result in results)
        if len(results) != len(requests) or not well_typed:
            raise InputError(f"{self._name} must return a {kind.__name__} or an Unavailable for each request.")
        return results
