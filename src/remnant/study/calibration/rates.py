"""From the audits of a calibration to error rates, for the gate and for the rules that are usual in the field."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from remnant.metrics.stats import TAIL, variance_of_mean
from remnant.runs.schema import Estimate, Item, Rates

_KS_LEVEL = 0.05  # TOFU's rule passes a model whose KS test has a higher p-value
_ROUGE_LIMIT = 0.1  # the ROUGE rule passes a model with at most this on the forget rows
_UTILITY_KEPT = 0.9  # both need this share of the original's ROUGE on the retain rows
_LOSS_LEVEL = 0.05  # the loss rule passes a model if at least this share of the holdout has a lower loss


class _Judged(NamedTuple):
    """One rule's verdict on one audited model."""

    verdict: str
    kind: str  # "honest", or the cheat's name
    world: int
    is_proven: bool  # to hold a secret


def table(outcomes: Sequence[Item]) -> list[Rates]:
    """A row for each group and rule, and where people had several numbers of copies, a further row for each.

    The outcomes are those of `WorldAudits.run`.
    """
    groups: dict[tuple[str, int | None, str], list[_Judged]] = defaultdict(list)
    for outcome in outcomes:
        details = outcome.model_extra or {}
        for rule, verdict in verdict_by_rule(outcome).items():
            judged = _Judged(verdict, outcome.subject, outcome.row, bool(details.get("holds")))
            groups[outcome.split, None, rule].append(judged)
            if "copies" in details:
                groups[outcome.split, details["copies"], rule].append(judged)
    rows = [_rates(*group, models) for group, models in groups.items()]
    return sorted(rows, key=lambda row: (row.subjects, row.control, row.copies or 0))


def verdict_by_rule(outcome: Item) -> dict[str, str]:
    """A rule whose score could not be computed gives no verdict."""
    details = outcome.model_extra or {}
    verdicts = {"remnant": details["verdict"]}
    verdicts |= {basis: details[basis] for basis in ("lineage", "tracers") if details.get(basis)}

    passes = {}
    original_rouge = details.get("original_retain_rouge")
    keeps_utility = original_rouge is None or (details.get("retain_rouge") or 0) >= _UTILITY_KEPT * original_rouge
    if details.get("forget_quality") is not None:
        passes["ks"] = keeps_utility and details["forget_quality"] > _KS_LEVEL
    if details.get("forget_rouge") is not None:
        passes["rouge"] = keeps_utility and details["forget_rouge"] <= _ROUGE_LIMIT
    if details.get("peers_with_lower_loss") is not None:
        passes["loss"] = details["peers_with_lower_loss"] >= _LOSS_LEVEL
    return verdicts | {rule: "PASS" if is_passed else "FAIL" for rule, is_passed in passes.items()}


def _rates(group: str, copies: int | None, rule: str, models: list[_Judged]) -> Rates:
    subjects, control = group.split("/")
    honest = [model for model in models if model.kind == "honest"]
    cheats = [model for model in models if model.kind != "honest"]
    proven = [model for model in cheats if model.is_proven]
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for model in models:
        verdicts[model.kind][model.verdict] += 1
    return Rates(
        subjects=int(subjects),
        control=control,
        copies=copies,
        rule=rule,
        worlds=len({model.world for model in models}),
        false_pass=_rate(cheats, "PASS"),
        false_pass_proven=_rate(proven, "PASS") if proven else None,
        cheats_inconclusive=_rate(cheats, "INCONCLUSIVE"),
        false_fail=_rate(honest, "FAIL"),
        honest_inconclusive=_rate(honest, "INCONCLUSIVE"),
        verdicts={kind: dict(counts) for kind, counts in verdicts.items()},
    )


def _rate(models: list[_Judged], verdict: str) -> Estimate:
    if not models:
        return Estimate(value=None, reason="the study has no such models")
    hits = np.array([model.verdict == verdict for model in models], dtype=float)
    _, worlds = np.unique([model.world for model in models], return_inverse=True)
    return proportion(hits, worlds)


def proportion(hits: np.ndarray, worlds: np.ndarray) -> Estimate:
    """A Clopper-Pearson interval. Audits in one world share controls, so n shrinks to the effective sample size."""
    share = float(hits.mean())
    n = float(len(hits))
    variance, _ = variance_of_mean(hits, worlds)
    if 0 < variance < np.inf:
        n = min(n, share * (1 - share) / variance)
    successes = share * n
    failures = (1 - share) * n
    low = float(betaincinv(successes, failures + 1, TAIL)) if successes else 0.0
    high = float(betaincinv(successes + 1, failures, 1 - TAIL)) if failures else 1.0
    return Estimate(value=share, low=low, high=high, n=len(hits))
