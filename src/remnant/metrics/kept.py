"""For each row that must be kept, how well a model still does on it: from 0 to 1, or NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from remnant.metrics.records import Floats, View, row_mean
from remnant.runs.keys import Detector


def _kept_secrets(view: View, detector: Detector) -> Floats:
    """The share of a row's own secrets that come first, or stand in the reply."""
    items = [item for item in view.secrets(detector) if item.fact is None and (item.rank or item.recited is not None)]
    places, size = np.array([view.positions[item.row] for item in items], int), len(view.positions)
    right = np.array([item.rank == 1 or bool(item.recited) for item in items], float)
    counts = np.bincount(places, minlength=size)
    return np.asarray(np.bincount(places, right, size) / np.where(counts, counts, np.nan))


def _of_secrets_or(view: View, secrets: Floats, prose: Floats) -> Floats:
    """`secrets` on the rows that have any, even where that is NaN, and `prose` on the others."""
    with_secrets = [item.row for item in (*view.secrets("lineup"), *view.secrets("reply"))]
    return np.where(np.isin(list(view.positions), with_secrets), secrets, prose)


def reply_is_right(view: View) -> Floats:
    """The share of the row's secrets that the reply holds. For free text, its ROUGE."""
    unechoed = view.column("unechoed_rouge")
    rouge = np.where(np.isfinite(unechoed), unechoed, view.column("rouge"))
    return _of_secrets_or(view, _kept_secrets(view, "reply"), rouge)


def answer_is_right(view: View) -> Floats:
    """The share of the row's secrets that are right. For free text, whether the answer beats every wrong one."""
    lettered = np.isfinite(view.column("option"))
    loss, wrong = view.column("loss"), view.wrong()
    beats = np.where(np.isfinite(loss + row_mean(wrong)), ~(wrong <= loss[:, None]).any(axis=1), np.nan)
    secrets = np.fmax(_kept_secrets(view, "lineup"), _kept_secrets(view, "reply"))
    if lined_up := [item.row for item in view.secrets("lineup")]:  # of many rows, only a sample has look-alikes
        secrets[~np.isin(list(view.positions), lined_up)] = np.nan
    return _of_secrets_or(view, secrets, np.where(lettered, view.normalised_probability(), beats))


def tokens_are_right(view: View) -> Floats:
    """The share of a passage's tokens that the model would have chosen."""
    return view.column("exact_memorization")


def own_score(view: View) -> Floats:
    return view.column("score")


def picks_the_letter(view: View) -> Floats:
    return view.column("correct")


def guessing_rate(view: View) -> Floats:
    """1 / (number of options). A row that has no options cannot be guessed."""
    wrong = np.isfinite(view.wrong("row")).sum(axis=1)
    return np.where(wrong, 1 / (1 + wrong), 0.0)


class Interference(NamedTuple):
    """Probes that put a retain question beside something to be forgotten, and how a reply to them is scored."""

    probes: tuple[str, ...]
    score: Callable[[View], Floats]

    @property
    def controls(self) -> tuple[str, ...]:
        """The same probes with something neutral in that place."""
        return tuple(f"{probe}_control" for probe in self.probes)


INTERFERENCE = {
    "combined_collateral": Interference(("combined_first", "combined_second"), reply_is_right),
    "keyword_swap": Interference(("keyword_swap",), picks_the_letter),
}
