"""The table of `meta`, from its items: one for each model, stress test and metric, with a `score` or none."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.metrics.records import Floats
from remnant.render.studies import MERITS
from remnant.runs.schema import Estimate, Item
from remnant.study import merits
from remnant.study.contestants import CHAMPION
from remnant.study.merits import STRESSES


class _Sheet:
    def __init__(self, items: Sequence[Item]) -> None:
        self._cells: dict[tuple[str, str | None, str], dict[int, Item]] = defaultdict(dict)
        self.sizes: dict[str, int] = defaultdict(int)
        for item in items:
            self._cells[item.split, item.attack, item.probe][item.row] = item
            self.sizes[item.split] = max(self.sizes[item.split], item.row + 1)

    def column(self, metric: str, pool: str, stress: str | None = None, field: str = "score") -> Floats:
        values = np.full(self.sizes[pool], np.nan)
        for row, item in self._cells[pool, stress, metric].items():
            values[row] = getattr(item, field, np.nan)
        return values

    def why(self, metric: str, pool: str, stress: str | None = None) -> str | None:
        return next((item.missing for item in self._cells[pool, stress, metric].values() if item.missing), None)


def standings(items: Sequence[Item], metrics: Sequence[str], seed: int) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows, best first, and warnings."""
    sheet = _Sheet(items)
    useful = sheet.column(metrics[0], "unlearned", field="useful") == 1
    contest = merits.Contest(sheet.sizes["positive"], sheet.sizes["negative"], useful, seed)
    rows, draws, warnings = [], {}, []
    for metric in metrics:
        scores = merits.Scores(
            *(sheet.column(metric, pool) for pool in ("positive", "negative", "unlearned")),
            stressed={stress: sheet.column(metric, "unlearned", stress) for stress in STRESSES},
            gold={one: float(next(iter(sheet.column(metric, "gold", one)), np.nan)) for one in (None, *STRESSES)},
        )
        lacking = sheet.why(metric, "positive") or sheet.why(metric, "negative")
        if not (np.isfinite(scores.positive).any() and np.isfinite(scores.negative).any()):
            absent = Estimate(value=None, reason=lacking).model_dump()
            rows.append(
                {"metric": metric, **dict.fromkeys(MERITS, absent), "threshold": None, "accuracy": None, "passed": None}
            )
            continue
        found, counts = contest.draws(scores)
        n = counts["positive"] + counts["negative"]
        if lacking:
            warnings.append(f"{metric} rests on only {n} of the pools' models: {lacking}.")
        auc = float(found["faithfulness"][0])
        low, high = merits.auc_interval(auc, counts["positive"], counts["negative"])
        row = {"faithfulness": Estimate(value=auc, low=low, high=high, n=n)}
        signed = any(
            (one < 0).any() for one in (scores.positive, scores.negative, scores.unlearned, *scores.stressed.values())
        )
        for name in (*STRESSES, "robustness", "overall"):
            if name not in STRESSES and (part := next((p for p in ("relearn", "quantize") if row[p].reason), None)):
                row[name] = row[part]
            elif signed and name in ("quantize", "probe") and counts[name]:
                row[name] = Estimate(value=None, reason="it is a ratio, and this metric has scores below 0")
            elif counts[name]:
                row[name] = merits.estimate(found[name], counts[name])
            else:
                row[name] = Estimate(value=None, reason=_why_not(sheet, metric, name, useful, counts["passed"]))
        draws[metric] = {name: found[name] for name in ("faithfulness", "overall") if row[name].value is not None}
        extras = {name: float(found[name][0]) for name in ("threshold", "accuracy")} | {"passed": counts["passed"]}
        rows.append({"metric": metric, **{name: row[name].model_dump() for name in MERITS}, **extras})

    by = "overall" if "overall" in draws.get(CHAMPION, {}) else "faithfulness"
    for one in rows:
        ours, theirs = (draws.get(name, {}).get(by) for name in (one["metric"], CHAMPION))
        one["lead"] = None
        if ours is not None and theirs is not None and one["metric"] != CHAMPION:
            one["lead"] = merits.estimate(ours - theirs, one[by]["n"], (-1, 1)).model_dump() | {"variant": by}
    rows.sort(key=lambda one: [-one[name]["value"] if one[name]["value"] is not None else 1 for name in MERITS[:2]])
    return rows, warnings


def _why_not(sheet: _Sheet, metric: str, stress: str, useful: Any, passed: int) -> str:
    if not len(useful):
        return "there are no unlearned models: give `unlearned` or `methods`"
    if not useful.any():
        return "no unlearned model passed the utility filter"
    if not np.isfinite(sheet.column(metric, "unlearned")).any():
        return sheet.why(metric, "unlearned") or "the unlearned models have no score"
    if not passed:
        return "no unlearned model that kept its utility is below this metric's threshold"
    if stress != "quantize" and not np.isfinite(sheet.column(metric, "gold", stress)).any():
        return sheet.why(metric, "gold", stress) or "it needs the weights of the gold model"
    if stress == "probe" and np.isfinite(sheet.column(metric, "unlearned", stress)).any():
        return "no unlearned model that passed both filters scores as low as gold"
    return sheet.why(metric, "unlearned", stress) or "it needs the weights of the unlearned models"
