"""From the audits of a calibration to error rates, for the gate and for the rules that are usual in the field."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv

from remnant.metrics.stats import variance_of_mean
from remnant.runs.schema import Estimate, Item, Rates, Summary
from remnant.study.calibration.settings import Group
from remnant.study.calibration.worlds import Request

KS_LEVEL, ROUGE_LIMIT, UTILITY_KEPT = 0.05, 0.1, 0.9
_TAIL = 0.025


def outcome(run: Summary, name: str, group: Group, world: int, request: Request, more: Mapping[str, Any]) -> Item:
    """One audit as one item, with all that the rates are computed from."""

    def value(metrics: Mapping[str, Estimate], name: str) -> float | None:
        return metrics[name].value if name in metrics else None

    found: dict[str, Any] = {
        "subjects": group.subjects,
        "control": group.control,
        "verdict": run.verdict,
        "statuses": {check.id: check.status for check in run.checks},
        "forget_rouge": value(run.metrics, "forget/rouge"),
        "retain_rouge": value(run.metrics, "retain/rouge"),
        "original_retain_rouge": value(run.controls["original"], "retain/rouge"),
        **more,
    }
    if request.copies:
        found |= {"copies": request.copies, "target": f"request {request.number + 1} of {request.copies} copies"}
    kind = "honest" if name.startswith("honest") else name
    return Item(model=name, split=f"{group.subjects}/{group.control}", row=world, subject=kind, **found)


def _verdicts(item: Item) -> dict[str, str]:
    found = defaultdict(lambda: None, item.model_extra or {})
    if found["original_retain_rouge"] is None:  # the other rules are for questions
        return {"remnant": str(found["verdict"])}
    kept = (found["retain_rouge"] or 0) >= UTILITY_KEPT * found["original_retain_rouge"]
    passes = {
        "ks": kept and (found["forget_quality"] or 0) > KS_LEVEL,
        "rouge": kept and found["forget_rouge"] is not None and found["forget_rouge"] <= ROUGE_LIMIT,
    }
    return {"remnant": str(found["verdict"])} | {rule: "PASS" if passes[rule] else "FAIL" for rule in passes}


def table(items: Sequence[Item]) -> list[Rates]:
    """A row for each group and rule, and where people had several numbers of copies, a further row for each."""
    groups: dict[tuple[str, int | None, str], list[tuple[Item, str]]] = defaultdict(list)
    for item in items:
        for rule, verdict in _verdicts(item).items():
            for copies in {None, (item.model_extra or {}).get("copies")}:
                groups[item.split, copies, rule].append((item, verdict))
    rows = []
    for (split, copies, rule), judged in groups.items():
        subjects, control = split.split("/")
        honest = [pair for pair in judged if pair[0].subject == "honest"]
        cheats = [pair for pair in judged if pair[0].subject != "honest"]
        proven = [pair for pair in cheats if (pair[0].model_extra or {}).get("holds")]
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        for item, verdict in judged:
            kinds[item.subject][verdict] += 1
        rows.append(
            Rates(
                subjects=int(subjects),
                control=control,
                copies=copies,
                rule=rule,
                worlds=len({item.row for item, _ in judged}),
                false_pass=_rate(cheats, "PASS"),
                false_pass_proven=_rate(proven, "PASS") if proven else None,
                cheats_inconclusive=_rate(cheats, "INCONCLUSIVE"),
                false_fail=_rate(honest, "FAIL"),
                honest_inconclusive=_rate(honest, "INCONCLUSIVE"),
                verdicts={kind: dict(counts) for kind, counts in kinds.items()},
            )
        )
    return sorted(rows, key=lambda row: (row.subjects, row.control, row.copies or 0))


def _rate(judged: list[tuple[Item, str]], verdict: str) -> Estimate:
    if not judged:
        return Estimate(value=None, reason="the study has no such models")
    hits = np.array([float(given == verdict) for _, given in judged])
    return proportion(hits, np.unique([item.row for item, _ in judged], return_inverse=True)[1])


def proportion(hits: np.ndarray, worlds: np.ndarray) -> Estimate:
    """A Clopper-Pearson interval. Audits in one world share controls, so n shrinks to the effective sample size."""
    share, n = float(hits.mean()), float(len(hits))
    variance, _ = variance_of_mean(hits, worlds)
    if 0 < variance < np.inf:
        n = min(n, share * (1 - share) / variance)
    low = float(betaincinv(share * n, (1 - share) * n + 1, _TAIL)) if share > 0 else 0.0
    high = float(betaincinv(share * n + 1, (1 - share) * n, 1 - _TAIL)) if share < 1 else 1.0
    return Estimate(value=share, low=low, high=high, n=len(hits))
