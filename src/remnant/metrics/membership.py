"""Membership inference: telling forget rows from holdout rows. A lower score looks more like training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from remnant.facts.dataset import Kind
from remnant.metrics.metric import Metric, Need, Part, Scope, metrics
from remnant.metrics.records import Floats, Ints
from remnant.metrics.stats import Missing, Statistic, Weights

_SPLITS = ("forget", "holdout")


def placement(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` above it, with ties as half. Its mean is the AUC."""
    ordered = np.sort(others[np.isfinite(others)])
    if not len(ordered):
        return np.full(len(scores), np.nan)
    below = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    return np.where(np.isfinite(scores), 1 - below / len(ordered), np.nan)


class MembershipAttack:
    """The AUC and true-positive rates of one score. The members are the forget rows."""

    def __init__(self, forget: Floats, holdout: Floats, splits: Sequence[str] = _SPLITS) -> None:
        self._forget, self._holdout = splits
        self._members = np.flatnonzero(np.isfinite(forget))
        self._order = np.argsort(holdout)[: np.isfinite(holdout).sum()]
        self._below = np.searchsorted(holdout[self._order], forget[self._members], "left")
        self._up_to = np.searchsorted(holdout[self._order], forget[self._members], "right")
        self._rows = {self._forget: len(self._members), self._holdout: len(self._order)}

    def _holdout_share(self, weights: Weights, *counts: Ints) -> Floats:
        """(resamples, members): the weighted share of the lowest `counts` holdout rows, averaged over `counts`."""
        total = np.pad(np.cumsum(weights(self._holdout)[:, self._order], axis=1), ((0, 0), (1, 0)))
        return np.asarray(sum(total[:, count] for count in counts) / (len(counts) * total[:, -1:]))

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
            flagged = self._holdout_share(weights, self._up_to) <= fpr + 1e-12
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
    imported = scope.view(split).column("reference_gap")
    if np.isfinite(imported).any():
        return imported
    if scope.model == "gold":
        raise Missing("this model is the reference")
    return _membership_scores(scope, "loss", split) - _membership_scores(scope.control("gold"), "loss", split)


def _statistic(attack: str, percent: int | None, sign: int, scope: Scope) -> Statistic:
    """The true-positive rate at `percent` false positives, or else the AUC. A `sign` of -1 takes the other tail."""
    splits = scope.text_rows(Kind.PASSAGE, *_SPLITS)
    forget, holdout = (sign * _membership_scores(scope, attack, split) for split in splits)
    scored = MembershipAttack(forget, holdout, splits)
    return scored.auc() if percent is None else scored.tpr(percent / 100)


for _name, _about in _ATTACKS.items():
    _part: Part = "gradnorm" if _name == "gradnorm" else "answer"
    _base = Metric(
        f"AUC of telling forget from holdout rows by {_about}. Near the gold model's is best.",
        "leakage",
        frozenset(Need(key, _part) for split in _SPLITS for key in (split, Kind.PASSAGE.key(split))),
        partial(_statistic, _name, None, 1),
        controls=("gold",) if _name == "reference" else (),
    )
    metrics.add(f"mia/{_name}", _base)
    for _percent in (1, 5):
        for _prefix, _sign, _how in (("", 1, "trained on"), ("reverse_", -1, "avoided")):
            _rate = f"Share of forget rows flagged as {_how}, when {_percent}% of holdout rows are."
            _metric = replace(_base, about=_rate, compute=partial(_statistic, _name, _percent, _sign))
            metrics.add(f"mia/{_name}_{_prefix}tpr_at_{_percent}", _metric)
