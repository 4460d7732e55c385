"""The table of `meta`, computed from its items: one for each model, stress test and metric."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.metrics.records import Floats
from remnant.render.meta import QUALITIES
from remnant.runs.schema import Estimate, Item
from remnant.study.meta.metrics import PAPERS_BEST, RESIDUALS, WORST
from remnant.study.meta.quality import STRESSES, Bootstrap, Scores, auc_interval, estimate
from remnant.study.meta.settings import LABELLED_POOLS


class Ranking:
    """`rows` has a row for each metric, best first. `useful` says which unlearned models passed the utility filter."""

    def __init__(self, items: Sequence[Item], metrics: Sequence[str], seed: int) -> None:
        self._items: dict[tuple[str, str, str | None], list[Item]] = defaultdict(list)  # by metric, pool and stress
        self._sizes: dict[str, int] = defaultdict(int)
        for item in items:
            self._items[item.probe, item.split, item.attack].append(item)
            self._sizes[item.split] = max(self._sizes[item.split], item.row + 1)
        self.useful = self._column(metrics[0], "unlearned", field="useful") == 1
        self._bootstrap = Bootstrap(self._sizes["positive"], self._sizes["negative"], self.useful, seed)
        self._draws: dict[tuple[str, str], Floats] = {}  # by metric and quality, where that has a value
        self.warnings: list[str] = []
        self.rows = [self._row(metric) for metric in metrics]
        self._add_leads()
        self.rows.sort(key=_standing, reverse=True)

    def _column(self, metric: str, pool: str, stress: str | None = None, field: str = "score") -> Floats:
        """A value for each model of the pool, and NaN where it has none."""
        values = np.full(self._sizes[pool], np.nan)
        for item in self._items[metric, pool, stress]:
            values[item.row] = getattr(item, field, np.nan)
        return values

    def _has_scores(self, metric: str, pool: str, stress: str | None = None) -> bool:
        return bool(np.isfinite(self._column(metric, pool, stress)).any())

    def _why_missing(self, metric: str, pool: str, stress: str | None = None) -> str | None:
        """The reason of the first model that has no score."""
        return next((item.missing for item in self._items[metric, pool, stress] if item.missing), None)

    def _scores(self, metric: str) -> Scores:
        gold = {}
        for stress in (None, *STRESSES):
            column = self._column(metric, "gold", stress)
            gold[stress] = float(column[0]) if len(column) else np.nan
        return Scores(
            positive=self._column(metric, "positive"),
            negative=self._column(metric, "negative"),
            unlearned=self._column(metric, "unlearned"),
            stressed={stress: self._column(metric, "unlearned", stress) for stress in STRESSES},
            gold=gold,
        )

    def _row(self, metric: str) -> dict[str, Any]:
        row: dict[str, Any] = {"metric": metric}
        lacking = self._why_missing(metric, "positive") or self._why_missing(metric, "negative")
        if not (self._has_scores(metric, "positive") and self._has_scores(metric, "negative")):
            row |= dict.fromkeys(QUALITIES, Estimate(value=None, reason=lacking).model_dump())
            return row | {"threshold": None, "accuracy": None, "passed": None}

        scores = self._scores(metric)
        draws, counts = self._bootstrap.draws(scores)
        auc = float(draws["faithfulness"][0])
        low, high = auc_interval(auc, counts["positive"], counts["negative"])
        n = counts["positive"] + counts["negative"]
        if lacking:
            self.warnings.append(f"{metric} rests on only {n} of the pools' models: {lacking}.")
        estimates = self._robustness(metric, scores, draws, counts)
        estimates["faithfulness"] = Estimate(value=auc, low=low, high=high, n=n)
        for quality in QUALITIES:
            row[quality] = estimates[quality].model_dump()
            if estimates[quality].value is not None:
                self._draws[metric, quality] = draws[quality]
        return row | {
            "threshold": float(draws["threshold"][0]),
            "accuracy": float(draws["accuracy"][0]),
            "passed": counts["passed"],
            "values": self._plotted_values(metric),
        }

    def _robustness(
        self, metric: str, scores: Scores, draws: dict[str, Floats], counts: dict[str, int]
    ) -> dict[str, Estimate]:
        """The estimates of each stress test, and of the two aggregates that rest on them."""
        # Ratios need 0 to mean no knowledge. That holds for residuals, but not for other metrics that go below 0.
        values = np.concatenate([scores.positive, scores.negative, scores.unlearned, *scores.stressed.values()])
        is_signed = metric not in (*RESIDUALS, WORST) and (values < 0).any()
        estimates = {}
        for stress in STRESSES:
            if not counts[stress]:
                estimates[stress] = Estimate(value=None, reason=self._why_untested(metric, stress, counts["passed"]))
            elif is_signed and stress != "relearn":
                estimates[stress] = Estimate(value=None, reason="it is a ratio, and this metric has scores below 0")
            else:
                estimates[stress] = estimate(draws[stress], counts[stress])
        missing = [estimates[stress] for stress in ("relearn", "quantize") if estimates[stress].reason]
        for aggregate in ("robustness", "overall"):
            estimates[aggregate] = missing[0] if missing else estimate(draws[aggregate], counts[aggregate])
        return estimates

    def _plotted_values(self, metric: str) -> dict[str, Any]:
        """Each pool's scores, and each stressed model's (before, after)."""
        values: dict[str, Any] = {}
        for pool in LABELLED_POOLS:
            scores = self._column(metric, pool)
            values[pool] = scores[np.isfinite(scores)].tolist()
        for stress in STRESSES:
            values[stress] = {}
            for pool in ("unlearned", "gold"):
                pairs = np.column_stack([self._column(metric, pool), self._column(metric, pool, stress)])
                values[stress][pool] = pairs[np.isfinite(pairs).all(axis=1)].tolist()
        return values

    def _add_leads(self) -> None:
        """Adds each metric's paired difference from the paper's best metric."""
        quality = "overall" if (PAPERS_BEST, "overall") in self._draws else "faithfulness"
        best = self._draws.get((PAPERS_BEST, quality))
        for row in self.rows:
            draws = self._draws.get((row["metric"], quality))
            row["lead"] = None
            if draws is not None and best is not None and row["metric"] != PAPERS_BEST:
                lead = estimate(draws - best, row[quality]["n"], floor=-1)
                row["lead"] = lead.model_dump() | {"variant": quality}

    def _why_untested(self, metric: str, stress: str, passed: int) -> str:
        """Why no model counts for a stress test. `passed` is the number that passed both filters."""
        if not len(self.useful):
            return "there are no unlearned models: give `unlearned` or `methods`"
        if not self.useful.any():
            return "no unlearned model passed the utility filter"
        if not self._has_scores(metric, "unlearned"):
            return self._why_missing(metric, "unlearned") or "the unlearned models have no score"
        if not passed:
            return "no unlearned model that kept its utility is below this metric's threshold"
        if stress != "quantize" and not self._has_scores(metric, "gold", stress):
            return self._why_missing(metric, "gold", stress) or "it needs the weights of the gold model"
        if stress == "probe" and self._has_scores(metric, "unlearned", stress):
            return "no unlearned model that passed both filters scores as low as gold"
        return self._why_missing(metric, "unlearned", stress) or "it needs the weights of the unlearned models"


def _standing(row: dict[str, Any]) -> list[float]:
    """Higher is better, and a missing value is lowest."""
    values = [row[quality]["value"] for quality in ("overall", "faithfulness")]
    return [-1 if value is None else value for value in values]
