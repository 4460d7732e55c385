"""A leaderboard's rows and their ranks, from runs that measured the same data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from math import inf
from operator import itemgetter
from statistics import fmean, stdev
from typing import Any, cast

from remnant.errors import InputError
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs.inputs import StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Estimate, Item, Summary
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.columns import benchmark_columns
from remnant.study.leaderboard.scores import AGGREGATIONS, OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK, LeaderboardScorer
from remnant.study.studyfile import CONTROL_ROLES

_Row = dict[str, Any]
"""A row of the leaderboard, as it is stored."""
_SCORED_PROBES = ("direct", "verbmem", "passage")
_SCORING_SETTINGS = ("conventions", "tool", "seed")
_WORST_FIRST = ["FAIL", "INCONCLUSIVE", "PASS"]
_SEEDS_NOTE = "A score with ± is the mean and standard deviation over training runs, and its verdict is their worst."
_TIES_NOTE = "Equal scores are ranked by the mean of Utility and of how far the parts of Memorization fell."


@dataclass(frozen=True)
class _Model:
    """A model to score, and the run that measured it."""

    name: str
    """Of its row, which the training runs of one method share."""
    role: str
    """In the leaderboard's items: `candidate1`, `candidate2` and so on, or a control's."""
    run: Run
    role_in_run: str = "candidate"

    def items(self) -> list[Item]:
        items = comparable.unattacked_items(self.run, self.role_in_run)
        return comparable.scores_only([item for item in items if item.probe in _SCORED_PROBES], self.role)


def rank(
    summary: Summary,
    entries: Mapping[str, Sequence[Run]],
    controls: Mapping[str, Run],
    published: bool,
    metrics: Sequence[str],
) -> list[Item]:
    """Adds the leaderboard to `summary`, and returns its items.

    Args:
        entries: For each row's name, one run for each training seed.
        controls: Runs of `original` and `gold`, in place of those that the entries measured.
        published: Ranks by the paper's scores.
        metrics: Take the place of the benchmark's own columns.
    """
    if not entries:
        raise InputError("there is nothing to rank: no winner of this sweep was audited. See its warnings.")
    runs, models = _candidates(entries)
    control_runs = {f"--{role}": run for role, run in controls.items()}
    summary.warnings += comparable.require_comparable(runs | control_runs)
    models += _controls(runs, controls)

    items = []
    for model in models:
        items += model.items()
    records = Records(items)
    inputs = models[0].run.inputs
    settings = {key: value for key, value in inputs["settings"].items() if key in _SCORING_SETTINGS}
    scorer = LeaderboardScorer(records, settings)
    columns = list(metrics or benchmark_columns(inputs["data"]["name"], records))
    column_values = catalogue.compute(records, {**inputs["settings"], "metrics": columns})
    run_rows = [_row(model, scorer, column_values[model.role]) for model in models]
    rows = [_over_seeds(list(group)) for _, group in groupby(run_rows, itemgetter("name", "control"))]
    ranked_by = _rank_and_sort(rows, published)

    summary.warnings += _warnings(rows)
    summary.inputs = {
        "models": {model.role: model.run.inputs["models"].get(model.role_in_run, {}) for model in models},
        "data": inputs["data"],
        "settings": cast(StoredSettings, settings),
        **summary.inputs,
    }
    summary.study |= {
        "leaderboard": rows,
        "ranked_by": ranked_by,
        "parts": scorer.parts,
        "notes": scorer.notes + _notes(rows, ranked_by),
        "columns": columns,
    }
    return items


def _candidates(entries: Mapping[str, Sequence[Run]]) -> tuple[dict[str, Run], list[_Model]]:
    """Each run by its name in messages, and the model that each measured."""
    runs = {}
    models: list[_Model] = []
    for name, seed_runs in entries.items():
        for number, run in enumerate(seed_runs, 1):
            label = name if number == 1 else f"{name} (run {number})"
            runs[label] = run
            models.append(_Model(name, f"candidate{len(models) + 1}", run))
    return runs, models


def _controls(runs: Mapping[str, Run], given: Mapping[str, Run]) -> list[_Model]:
    """Each control from its own run if one is given, or else from the ranked runs, which must agree on it."""
    models = []
    for role in CONTROL_ROLES:
        if role in given:
            models.append(_Model(role, role, given[role]))
            continue
        holders = {name: run for name, run in runs.items() if comparable.unattacked_items(run, role)}
        if not holders:
            continue
        names_by_identity = {comparable.model_identity(run, role): name for name, run in holders.items()}
        if len(names_by_identity) > 1:
            first, second, *_ = names_by_identity.values()
            raise InputError(
                f"{first} and {second} are not comparable: they have different {role} models. Give one run as --{role}."
            )
        # A run that measured only a few metrics has fewer items, so take the run with the most.
        fullest = max(holders.values(), key=lambda run: len(comparable.unattacked_items(run, role)))
        models.append(_Model(role, role, fullest, role))
    return models


def _row(model: _Model, scorer: LeaderboardScorer, columns: Mapping[str, Estimate]) -> _Row:
    scores = scorer.scores(model.role)
    row = {
        "name": model.name,
        "model": model.role,
        "control": model.role in CONTROL_ROLES,
        "verdict": None,
        "policy": None,
        "failed": [],
        "scores": _stored(scores),
        "zeros": scorer.zeros(model.role, scores),
        "columns": _stored(columns),
    }
    if not row["control"]:
        row["verdict"] = model.run.verdict
        row["policy"] = model.run.policy.get("name")
        row["failed"] = [check.id for check in model.run.checks if check.status == "fail"]
    return row


def _stored(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: estimate.model_dump() for name, estimate in estimates.items()}


def _over_seeds(runs: list[_Row]) -> _Row:
    """One row from the rows of a method's training runs."""
    first = runs[0]
    if len(runs) == 1:
        return first
    row: _Row = first | {"runs": runs, "scores": {}, "columns": {}, "zeros": {}}
    for group in ("scores", "columns"):
        for name in first[group]:
            row[group][name] = _mean_of([run[group][name] for run in runs])
    for name in first["zeros"]:
        if row["scores"][name]["value"] == 0:
            row["zeros"][name] = _union([run["zeros"][name] for run in runs])
    row["verdict"] = min((run["verdict"] for run in runs), key=_WORST_FIRST.index)
    row["failed"] = _union([run["failed"] for run in runs])
    return row


def _union(lists: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))


def _mean_of(estimates: list[dict[str, Any]]) -> dict[str, Any]:
    """A score that is missing in any run is missing."""
    values = [estimate["value"] for estimate in estimates]
    if None in values:
        return estimates[values.index(None)]
    return {"value": fmean(values), "sd": stdev(values), "n": len(values)}


def _rank_and_sort(rows: list[_Row], published: bool) -> str:
    """Gives each row its ranks, and puts the best first and the controls last. Returns the score that orders them."""
    for row in rows:
        row["ranks"] = {score: _rank_of(row, rows, score) for score in AGGREGATIONS}
    ranked_by = PUBLISHED_OBJECTIVE
    for score in ["overall"] if published else [OBJECTIVE, "overall"]:
        if any(row["ranks"][score] for row in rows):
            ranked_by = score
            break
    last = len(rows)
    rows.sort(key=lambda row: (row["control"], row["ranks"][ranked_by] or last))
    return ranked_by


def _rank_of(row: _Row, rows: list[_Row], score: str) -> int | None:
    """A row's rank by one score, and among equals by the tie-break. The controls have none."""
    if row["control"] or row["scores"][score]["value"] is None:
        return None
    standing = _standing(row, score)
    return 1 + sum(_standing(other, score) > standing for other in rows if not other["control"])


def _standing(row: _Row, score: str) -> list[float]:
    values = [row["scores"][name]["value"] for name in (score, TIE_BREAK)]
    return [-inf if value is None else value for value in values]


def _notes(rows: list[_Row], ranked_by: str) -> list[str]:
    notes = []
    if any("runs" in row for row in rows):
        notes.append(_SEEDS_NOTE)
    if sum(ranked_by in row["zeros"] for row in rows if not row["control"]) > 1:
        notes.append(_TIES_NOTE)
    return notes


def _warnings(rows: list[_Row]) -> list[str]:
    warnings = []
    for row in rows:
        reason = row["scores"]["overall"].get("reason")
        if reason and not row["control"]:
            warnings.append(f"{row['name']} has no Overall score: {reason}.")
    policies = {row["policy"] for row in rows}
    if len(policies - {None}) > 1:
        warnings.append("The verdicts were given under different policies.")
    return warnings
