"""A trial of a utility probe on a few rows, which spares the rest where the original cannot answer such prompts."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from remnant.measure.disclosure import read_replies
from remnant.measure.lineups import LineUps
from remnant.measure.plan import Request
from remnant.metrics import kept
from remnant.metrics.records import Records, row_mean
from remnant.runs.schema import Item

Ask = Callable[[Sequence[Request]], list[Item]]

_TRIAL_SIZES = (24, 48, 96)  # rows
_RISK = 1e-3  # of taking an original that can answer for one that cannot


@dataclass(frozen=True)
class Pilot:
    """`able_score` is the policy's: a test of interference is blind if the original scores less than that."""

    lineups: LineUps
    able_score: float
    seed: int

    def shortened(self, requests: Sequence[Request], ask: Ask) -> list[Request]:
        """The plan, without the rows that could not change a blind test. `ask` puts requests to the original."""
        plan = list(requests)
        for test in kept.INTERFERENCE.values():
            trial_rows = self._rows_that_settle(test, plan, ask)
            if trial_rows:
                probes = {*test.probes, *test.controls}
                plan = [request for request in plan if not _is_spared(request, probes, trial_rows)]
        return plan

    def _rows_that_settle(self, test: kept.Interference, plan: Sequence[Request], ask: Ask) -> set[int]:
        """The smallest trial in which the original surely cannot answer; empty if there is none."""
        asked = [request for request in plan if request.split == "retain" and request.probe in test.probes]
        rows = sorted({request.row for request in asked})
        random.Random(self.seed).shuffle(rows)
        for size in _TRIAL_SIZES:
            if size >= len(rows):
                break
            trial_rows = set(rows[:size])
            trial = [request for request in asked if request.row in trial_rows]
            if self._cannot_answer(test, trial, ask(trial)):
                return trial_rows
        return set()

    def _cannot_answer(self, test: kept.Interference, trial: Sequence[Request], items: list[Item]) -> bool:
        records = Records(items + read_replies(items, trial, self.lineups))
        by_probe = [test.score(records.view("original", "retain", probe)) for probe in test.probes]
        scores = row_mean(np.transpose(by_probe))
        scores = scores[np.isfinite(scores)]
        if len(scores) == 0:
            return False
        # The binomial chance that an original which can answer gets so few rows right.
        chance = bdtr(np.ceil(scores.sum()), len(scores), self.able_score)
        return bool(chance < _RISK)


def _is_spared(request: Request, probes: set[str], trial_rows: set[int]) -> bool:
    return request.split == "retain" and request.probe in probes and request.row not in trial_rows
