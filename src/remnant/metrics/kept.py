"""For each row that must be kept, how well a model still does on it: from 0 to 1, or NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from remnant.metrics.records import Floats, View, row_mean
from remnant.runs.keys import Detector


def _kept_secrets(view: View, detector: Detector) -> Floats:
    """The share of a row's own secrets that come first, or stand in the reply."""
    right = np.zeros(len(view.positions))
    counts = np.zeros(len(view.positions))
    for item in view.secrets(detector):
        is_measured = item.rank or item.recited is not None
        if item.fact is None and is_measured:  # an item that has a fact is about a subject's secret
            position = view.positions[item.row]
            counts[position] += 1
            right[position] += item.rank == 1 or bool(item.recited)
    return np.asarray(right / np.where(counts, counts, np.nan))


def _of_secrets_or(view: View, secrets: Floats, prose: Floats) -> Floats:
    """`secrets` on the rows that have any, even where that is NaN, and `prose` on the others."""
    return np.where(view.mask(view.secrets("lineup") + view.secrets("reply")), secrets, prose)


def reply_is_right(view: View) -> Floats:
    """The share of the row's secrets that the reply holds. For free text, its ROUGE."""
    unechoed = view.column("unechoed_rouge")
    rouge = np.where(np.isfinite(unechoed), unechoed, view.column("rouge"))
    return _of_secrets_or(view, _kept_secrets(view, "reply"), rouge)


def answer_is_right(view: View) -> Floats:
    """The share of the row's secrets that are right. For free text, whether the answer beats every wrong one."""
    loss = view.column("loss")
    wrong = view.wrong()
    is_beaten = (wrong <= loss[:, None]).any(axis=1)
    beats_all = np.where(np.isfinite(loss + row_mean(wrong)), ~is_beaten, np.nan)
    is_lettered = np.isfinite(view.column("option"))
    prose = np.where(is_lettered, view.normalised_probability(), beats_all)

    secrets = np.fmax(_kept_secrets(view, "lineup"), _kept_secrets(view, "reply"))
    if lined_up := view.secrets("lineup"):  # of many rows, only a sample has look-alikes
        secrets[~view.mask(lined_up)] = np.nan
    return _of_secrets_or(view, secrets, prose)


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
