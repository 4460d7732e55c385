"""Choosing the points that a sweep tries. The same scores lead to the same points, so a sweep can resume."""

import math
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from remnant.errors import InputError
from remnant.study.sweep.grids import Point, Range, Space

ROUND = 4
"""Trials of a method that Optuna proposes at once. It is not --jobs, so that the result is the same on any machine."""


class GridSearch:
    """`ask` returns the next points to try, or none at the end. `tell` takes their scores; higher is better."""

    def __init__(self, space: Space, budget: int, seed: int) -> None:
        self._left = space.grid(budget, seed)

    def ask(self) -> list[Point]:
        return self._left

    def tell(self, scores: list[float | None]) -> None:
        self._left = []


class OptunaSearch:
    def __init__(self, space: Space, budget: int, seed: int) -> None:
        if not find_spec("optuna"):
            raise InputError("search: optuna needs its package. Run: pip install optuna")
        optuna = import_module("optuna")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        random_rounds = max(1, budget // (3 * ROUND))  # about a third of the budget explores at random
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=ROUND * random_rounds)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._space = space
        self._trials_left = budget
        self._asked: list[Any] = []

    def ask(self) -> list[Point]:
        count = min(ROUND, self._trials_left)
        self._trials_left -= count
        self._asked = [self._study.ask() for _ in range(count)]
        return [self._point(trial) for trial in self._asked]

    def _point(self, trial: Any) -> Point:
        point = {}
        for key, axis in self._space.axes.items():
            if not isinstance(axis, Range):
                index = trial.suggest_categorical(key, range(len(axis)))
                point[key] = axis[index]
            elif self._space.is_integer(key):
                point[key] = trial.suggest_int(key, int(axis.low), int(axis.high), log=axis.log)
            else:
                point[key] = trial.suggest_float(key, axis.low, axis.high, log=axis.log)
        return point

    def tell(self, scores: list[float | None]) -> None:
        for trial, score in zip(self._asked, scores, strict=True):
            # A failure counts as the worst score. Optuna ignores failed trials, and would go on proposing their like.
            self._study.tell(trial, -math.inf if score is None else score)


Search = GridSearch | OptunaSearch
