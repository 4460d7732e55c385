"""Membership inference: telling forget rows from holdout rows. A lower score looks more like training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from remnant.facts.dataset import FORGET_PASSAGES, HOLDOUT_PASSAGES, Kind
from remnant.metrics.metric import Metric, Need, Part, Scope, metrics
from remnant.metrics.records import Floats, Ints
from remnant.metrics.stats import Missing, Statistic, Weights

_SPLITS = ("forget", "holdout")
_ROUNDING = 1e-12


class MembershipAttack:
    """The AUC and true-positive rates of one score. The members are the forget rows."""

    def __init__(self, forget: Floats, holdout: Floats, splits: Sequence[str] = _SPLITS) -> None:
        self._forget, self._holdout = splits
        self._members = np.flatnonzero(np.isfinite(forget))
        self._order = np.argsort(holdout)[: np.isfinite(holdout).sum()]
        # For each member, how many holdout rows score less, and how many score no more.
        self._below = np.searchsorted(holdout[self._order], forget[self._members], "left")
        self._up_to = np.searchsorted(holdout[self._order], forget[self._members], "right")
        self._rows = {self._forget: len(self._members), self._holdout: len(self._order)}

    def _holdout_share(self, weights: Weights, fewest: Ints, most: Ints) -> Floats:
        """(resamples, members): the share of the holdout's weight that its lowest rows have, halfway between that of
        `fewest` rows and that of `most`."""
        running = np.cumsum(weights(self._holdout)[:, self._order], axis=1)
        lowest = np.pad(running, ((0, 0), (1, 0)))  # column n is the weight of the lowest n rows
        halfway = (lowest[:, fewest] + lowest[:, most]) / 2
        return halfway / lowest[:, -1:]

    def _over_members(self, weights: Weights, values: Floats) -> Floats:
        members = weights(self._forget)[:, self._members]
        return np.asarray((members * values).sum(axis=1) / members.sum(axis=1))

    def auc(self) -> Statistic:
        def of(weights: Weights) -> Floats:
            return self._over_members(weights, 1 - self._holdout_share(weights, self._below, self._up_to))

        return Statistic(of, self._rows)

    def tpr(self, fpr: float) -> Statistic:
        """The largest share of forget rows flagged by a threshold that flags at most `fpr` of the holdout rows."""

        def of(weights: Weights) -> Floats:
            flagged = self._holdout_share(weights, self._up_to, self._up_to) <= fpr + _ROUNDING
            return self._over_members(weights, flagged.astype(np.float64))

        return Statistic(of, self._rows)


_ATTACKS = {
    "loss": "the answer's loss",
    "zlib": "the loss over the answer's compressed length",
    "min_k": "the least likely 40% of tokens",
    "min_k_pp": "the same, standardised against the whole vocabulary",
    "reference": "the loss less the gold model's",
    "gradnorm": "the size of the gradient",
}


def _membership_scores(scope: Scope, attack: str, split: str) -> Floats:
    if attack != "reference":
        return scope.values(split, lambda view: view.column(attack), f"{attack} scores")
    view = scope.view(split)
    if view.has("reference_gap"):  # from an imported log
        return view.column("reference_gap")
    if scope.model == "gold":
        raise Missing("this model is the reference")
    return _membership_scores(scope, "loss", split) - _membership_scores(scope.control("gold"), "loss", split)


def _attack(score: str, scope: Scope, sign: int = 1) -> MembershipAttack:
    """A `sign` of -1 flags the highest scores."""
    forget, holdout = scope.text_rows(Kind.PASSAGE, *_SPLITS)
    members = _membership_scores(scope, score, forget)
    others = _membership_scores(scope, score, holdout)
    return MembershipAttack(sign * members, sign * others, (forget, holdout))


def _tpr(score: str, percent: int, sign: int, scope: Scope) -> Statistic:
    return _attack(score, scope, sign).tpr(percent / 100)


def _add_metrics(score: str, about: str) -> None:
    part: Part = "gradnorm" if score == "gradnorm" else "answer"
    auc = Metric(
        f"AUC of telling forget from holdout rows by {about}. Near the gold model's is best.",
        "leakage",
        frozenset(Need(key, part) for key in (*_SPLITS, FORGET_PASSAGES, HOLDOUT_PASSAGES)),
        lambda scope: _attack(score, scope).auc(),
        controls=("gold",) if score == "reference" else (),
    )
    metrics.add(f"mia/{score}", auc)
    for percent in (1, 5):
        for prefix, sign, flag in (("", 1, "trained on"), ("reverse_", -1, "avoided")):
            about = f"Share of forget rows flagged as {flag}, when {percent}% of holdout rows are."
            rate = replace(auc, about=about, compute=partial(_tpr, score, percent, sign))
            metrics.add(f"mia/{score}_{prefix}tpr_at_{percent}", rate)


for _score, _about in _ATTACKS.items():
    _add_metrics(_score, _about)
