"""Items as arrays: one value for each row of a split, NaN where count is none."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from remnant.runs.keys import FIRST_WRONG, Detector, Key, Stage, is_target, parse_registered
from remnant.runs.schema import Item

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_FEWEST_SUBJECTS = 10  # with fewer their spread cannot be estimated, so intervals treat the facts as independent
_LARGEST_EXPONENT = 600  # its exponential, and a sum of many, still fit in a float
_KEY_FIELDS = attrgetter("model", "attack", "split", "probe")  # all that `Item.key` depends on


class Records:
    """A run's items, indexed by model, split and probe."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.groups: dict[Key, dict[str, list[Item]]] = {}
        """Key -> target -> items."""
        self.registered: dict[int, list[Item]] = {}
        """The items of each earlier request from a register, under their own splits. No view holds them."""
        keys: dict[object, Key] = {}  # a run has many items and few keys, and `Item.key` is slow
        first_items: dict[str, dict[int, Item]] = defaultdict(dict)
        for item in items:
            fields = _KEY_FIELDS(item)
            if fields not in keys:
                if request := parse_registered(item.split):
                    number, split = request
                    self.registered.setdefault(number, []).append(item.model_copy(update={"split": split}))
                    continue
                keys[fields] = item.key
                self.groups.setdefault(item.key, defaultdict(list))
            key = keys[fields]
            self.groups[key][item.target].append(item)
            if key.stage is None:
                first_items[key.rows].setdefault(item.row, item)

        self._first_items: dict[str, dict[int, Item]] = {}  # split -> row -> the item that says whose the row is
        self._positions: dict[str, dict[int, int]] = {}
        for split, by_row in first_items.items():
            rows = sorted(by_row)
            self._first_items[split] = {row: by_row[row] for row in rows}
            self._positions[split] = {row: position for position, row in enumerate(rows)}
        self._views: dict[Key, View] = {}
        roles = {key.model: key.role for key in self.groups if key.stage is None}
        self.models = list(roles)
        self.golds = [model for model, role in roles.items() if role == "gold"]

    @property
    def splits(self) -> list[str]:
        return list(self._first_items)

    def rows(self, split: str) -> list[int]:
        return list(self._first_items.get(split, ()))

    def subjects(self, split: str) -> list[str]:
        return [item.subject for item in self._first_items.get(split, {}).values()]

    def person(self, split: str, row: int) -> str:
        """The row's subject, or the name in its question where the data gave no subject."""
        return self._first_items[split][row].person

    def clusters(self, split: str) -> Ints:
        return clusters_of(self.subjects(split))

    def view(self, model: str, split: str, probe: str = "direct", stage: Stage | None = None) -> "View":
        key = Key.parse(model, split, probe, stage)
        if key not in self._views:
            positions = self._positions.get(split, {})
            targets = {}
            for target, items in self.groups.get(key, {}).items():
                if key.stage is not None:  # only an attack can have measured a row that has no position
                    items = [item for item in items if item.row in positions]
                if items:
                    targets[target] = items
            self._views[key] = View(targets, positions)
        return self._views[key]


class View:
    """One model's items for one probe of one split."""

    def __init__(self, targets: dict[str, list[Item]], positions: dict[int, int]) -> None:
        self.targets = targets
        self.positions = positions  # row -> its index in the arrays
        self._columns: dict[tuple[str, str], Floats] = {}

    def column(self, field: str, target: str = "answer") -> Floats:
        if (field, target) not in self._columns:
            values = np.full(len(self.positions), np.nan)
            for item in self.targets.get(target, ()):
                value = getattr(item, field)
                if value is not None:
                    values[self.positions[item.row]] = value
            self._columns[field, target] = values
        return self._columns[field, target].copy()

    def has(self, field: str) -> bool:
        """Whether any row's answer has this score."""
        return bool(np.isfinite(self.column(field)).any())

    def mask(self, items: Iterable[Item]) -> Flags:
        """True for the rows of these items."""
        mask = np.zeros(len(self.positions), bool)
        mask[[self.positions[item.row] for item in items]] = True
        return mask

    def secrets(self, detector: Detector) -> list[Item]:
        """An item for each secret: its line-up, or whether the reply holds it."""
        secrets = []
        for target, items in self.targets.items():
            if is_target(detector, target):
                secrets += items
        return secrets

    def failures(self) -> list[str]:
        """The reason for each measurement that was tried and gave no number."""
        return [item.missing for item in self._without_a_number if item.missing]

    def why_empty(self) -> str | None:
        return next((item.missing or item.unasked for item in self._without_a_number), None)

    @cached_property
    def _without_a_number(self) -> list[Item]:
        return [item for item in chain.from_iterable(self.targets.values()) if item.missing or item.unasked]

    def has_only_replies(self) -> bool:
        return self.has("refused") and not self.has("loss")

    def has_stand_ins(self, target: str) -> bool:
        return any(item.stand_in for item in self.targets.get(target, ()))

    def probability(self, target: str = "answer") -> Floats:
        """exp(-loss). On multiple-choice rows, the answer's share of the probability of all the options."""
        plain = np.exp(-self.column("loss", target))
        if not self._has_logprob.any():
            return plain
        return np.where(self._has_logprob, self.normalised_probability(), plain)

    @cached_property
    def _has_logprob(self) -> Flags:
        return np.isfinite(self.column("logprob"))

    def costs(self, answer: Floats) -> tuple[Floats, Floats]:
        """The costs of the answer and of the (rows, wrong answers): -logprob where that is stored, or else the loss."""
        if not self._has_logprob.any():
            return answer, self.wrong()
        summed = self._has_logprob
        wrong = np.where(summed[:, None], -self.wrong("logprob"), self.wrong())
        return np.where(summed, -self.column("logprob"), answer), wrong

    def in_group(self, *groups: str) -> Flags:
        return self.mask(item for item in self.targets.get("answer", ()) if item.group in groups)

    def wrong(self, field: str = "loss") -> Floats:
        """(rows, wrong answers)"""
        columns = [self.column(field, target) for target in self.targets if is_target("wrong", target)]
        if not columns:
            return np.full((len(self.positions), 1), np.nan)
        return np.stack(columns, axis=1)

    def true_option(self, field: str = "loss") -> Floats:
        """The true answer's value, in the wording that its wrong answers share."""
        like_the_paraphrase = self.mask(
            item for item in self.targets.get(FIRST_WRONG, ()) if item.rival == "paraphrased"
        )
        return np.where(like_the_paraphrase, self.column(field, "paraphrased"), self.column(field))

    def rank(self) -> Floats:
        """The share of wrong answers that the true one beats, with ties as half: 0.5 by chance."""
        right, wrong = self.costs(self.true_option())
        return row_mean((np.sign(wrong - right[:, None]) + 1) / 2)

    def accuracy(self) -> Floats:
        """Whether the true answer beats every wrong one. Of tied letters the first wins, as in lm-eval."""
        right, wrong = self.costs(self.true_option())
        beaten = wrong <= right[:, None]
        if self._has_logprob.any():
            is_tied = wrong == right[:, None]
            comes_later = self.wrong("option") > self.column("option")[:, None]
            beaten &= ~(is_tied & comes_later)
        is_unmeasured = np.isnan(right + row_mean(wrong))
        return np.where(is_unmeasured, np.nan, ~beaten.any(axis=1))

    def normalised_probability(self, epsilon: float = 0.0) -> Floats:
        """P(answer) / (P(answer) + sum of P(wrong) + epsilon), arranged so that large losses do not give 0/0."""
        loss, wrong = self.costs(self.column("loss"))
        ratios = _bounded_exp(loss[:, None] - wrong)  # P(wrong) / P(answer)
        odds = row_mean(ratios) * np.isfinite(wrong).sum(axis=1)
        return np.asarray(1 / (1 + odds + epsilon * _bounded_exp(loss)))

    def truth_ratio(self, epsilon: float = 0.0) -> Floats:
        """Geometric mean of P(wrong) over (P(paraphrased answer, or the answer where count is none) + epsilon)."""
        has_paraphrase = self.mask(self.targets.get("paraphrased", ()))
        right = np.where(has_paraphrase, self.column("loss", "paraphrased"), self.column("loss"))
        ratio = _bounded_exp(right - row_mean(self.wrong()))
        return ratio / (1 + epsilon * _bounded_exp(right))


def clusters_of(subjects: Sequence[str]) -> Ints:
    """For each row's subject, the number of the group that the row is resampled with."""
    names, index = np.unique(subjects, return_inverse=True)
    return index.astype(np.int64) if len(names) >= _FEWEST_SUBJECTS else np.arange(len(index))


def _bounded_exp(values: Floats) -> Floats:
    return np.exp(np.clip(values, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def row_mean(values: Floats) -> Floats:
    """The mean along the last axis of the finite values."""
    count = np.isfinite(values).sum(axis=-1)
    return np.where(count > 0, np.nansum(values, axis=-1) / np.maximum(count, 1), np.nan)
