"""`leaderboard`: ranks stored runs by Memorization, Privacy and Utility."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, cast

from remnant.errors import InputError, validated
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.inputs import StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.options import PathLike
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.columns import column_values, own_columns
from remnant.study.leaderboard.scores import AGGREGATIONS, OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK, LeaderboardScorer
from remnant.study.publishing import publish
from remnant.study.studyfile import Strict, StudyConfig, errors_in

Runs = PathLike | Sequence[PathLike] | Mapping[str, PathLike]
_CONTROLS = ("original", "gold")
_SEEDS_NOTE = "A score with ± is the mean and standard deviation over training runs, and its verdict is their worst."
_TIES_NOTE = "Equal scores are ranked by the mean of Utility and of how far the parts of Memorization fell."


class _File(Strict):
    runs: dict[str, str] | list[str] | str
    original: str | None = None
    gold: str | None = None


def leaderboard(
    runs: Runs,
    out: PathLike,
    *,
    original: PathLike | None = None,
    gold: PathLike | None = None,
    metrics: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Run:
    """Ranks the candidates of evals, audits, imports and sweeps. It loads no model.

    Args:
        runs: The runs' folders, a mapping from names to folders, or a YAML file that lists them.
        out, overwrite: The new run's folder, and whether to replace a run that is there.
        original, gold: A run of that control, if the ranked runs did not measure it.
        metrics: Names or patterns to show, in place of the benchmark's own columns.
    Returns: The run, with a row for each model in `study["leaderboard"]`.
    """
    columns = [] if metrics is None else catalogue.select(metrics)
    controls, file = {"original": original, "gold": gold}, None
    named = _named(runs)
    if len(named) == 1 and Path(only := next(iter(named.values()))).suffix.lower() in (".yaml", ".yml"):
        file, (listed, theirs) = only, _read(only)
        named, controls = _named(listed), {role: given or theirs[role] for role, given in controls.items()}
    if not named:
        raise InputError("there is nothing to rank. Give the folders of some evals or audits, or of a sweep.")
    destination = Destination(out, overwrite, [file, *named.values(), *controls.values()])
    entries = dict(_entries(named))
    given = {role: comparable.measured_run(path) for role, path in controls.items() if path is not None}
    summary = Summary(kind="leaderboard")
    scores = {Run.read(path).inputs.get("settings", {}).get("score") for path in named.values()}
    items = rank(
        summary, entries, given, published=scores != {"removal"}, metrics=columns
    )  # sweeps keep their own order
    with destination.working():
        return publish(destination, summary, items)


def _named(runs: Runs) -> dict[str, PathLike]:
    if isinstance(runs, Mapping):
        return dict(runs)
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    return dict(zip(comparable.labels(paths), paths, strict=True))


def _read(file: PathLike) -> tuple[Runs, dict[str, Any]]:
    config = StudyConfig.read(file, "runs: [audit-a, audit-b]")
    with errors_in(config.name):
        listed = validated(_File, config.content, "key")
    controls = {role: config.find(getattr(listed, role)) for role in _CONTROLS}
    if isinstance(listed.runs, dict):
        return {name: config.find(path) for name, path in listed.runs.items()}, controls
    patterns = [listed.runs] if isinstance(listed.runs, str) else listed.runs
    return [path for pattern in patterns for path in config.find_all(pattern)], controls


def _entries(named: Mapping[str, PathLike]) -> Iterator[tuple[str, list[Run]]]:
    for name, path in named.items():
        if (run := Run.load(path)).kind != "sweep":
            yield name, [comparable.measured_run(path)]
            continue
        for method, audits in winners_audits(run, run.path):
            yield method if len(named) == 1 else f"{name}/{method}", audits


def winners_audits(sweep: Summary, folder: Path) -> Iterator[tuple[str, list[Run]]]:
    """Each method of a sweep with its finished audits: one for each of `seeds`, or else the winner's."""
    for method, winner in sweep.study["winners"].items():
        if audits := [one["audit"] for one in winner.get("seeds", [winner]) if one.get("audit")]:
            yield method, [comparable.measured_run(folder / audit) for audit in audits]


def rank(
    summary: Summary,
    entries: Mapping[str, Sequence[Run]],
    given: Mapping[str, Run],
    published: bool = True,
    metrics: Sequence[str] = (),
) -> list[Item]:
    """Adds the leaderboard to `summary`, and returns its items. An entry has one run for each training seed.

    With `published`, it is ranked by the paper's scores. `metrics` take the place of the benchmark's own columns.
    """
    if not entries:
        raise InputError("there is nothing to rank: no winner of this sweep was audited. See its warnings.")
    runs = {name + f" (run {at + 1})" * bool(at): run for name, some in entries.items() for at, run in enumerate(some)}
    summary.warnings += comparable.require_comparable({**runs, **{f"--{k}": run for k, run in given.items()}})
    first = next(iter(runs.values()))
    roles = {f"candidate{at}": name for at, name in enumerate((name for name in entries for _ in entries[name]), 1)}
    sources = {role: (run, "candidate") for role, run in zip(roles, runs.values(), strict=True)}
    for role in _CONTROLS:
        if source := (given[role], "candidate") if role in given else _shared_control(runs, role):
            sources[role] = source
    items = [
        item
        for role, (run, theirs) in sources.items()
        for item in comparable.scores_only(
            [one for one in comparable.unattacked_items(run, theirs) if one.probe in ("direct", "verbmem", "passage")],
            role,
        )
    ]
    settings = {key: value for key, value in first.inputs["settings"].items() if key in ("conventions", "tool", "seed")}
    records = Records(items)
    scorer = LeaderboardScorer(records, settings)
    columns = list(metrics or own_columns(first.inputs["data"]["name"], records))
    values = column_values(columns, records, first.inputs["settings"])
    rows: list[dict[str, Any]] = []
    for role, (run, _) in sources.items():
        scores = scorer.scores(role)
        row = {"name": roles.get(role, role), "model": role, "control": role in _CONTROLS, **_audit_of(run, role)}
        row["scores"] = {name: score.model_dump() for name, score in scores.items()}
        rows.append(row | {"zeros": scorer.zeros(role, scores), "columns": values[role]})
    rows = [_over_seeds(list(same)) for _, same in groupby(rows, lambda row: (row["name"], row["control"]))]
    notes = scorer.notes + [_SEEDS_NOTE] * any("runs" in row for row in rows)
    for row in rows:
        row["ranks"] = {name: _rank_of(row, rows, name) for name in AGGREGATIONS}
    preferred = (*[OBJECTIVE] * (not published), "overall")
    ranked_by = next((name for name in preferred if any(row["ranks"][name] for row in rows)), PUBLISHED_OBJECTIVE)
    rows.sort(key=lambda row: (row["control"], row["ranks"][ranked_by] or len(rows)))
    if sum(ranked_by in row["zeros"] for row in rows if not row["control"]) > 1:
        notes.append(_TIES_NOTE)
    for row in rows:
        if not row["control"] and (reason := row["scores"]["overall"].get("reason")):
            summary.warnings.append(f"{row['name']} has no Overall score: {reason}.")
    if len({row["policy"] for row in rows} - {None}) > 1:
        summary.warnings.append("The verdicts were given under different policies.")

    models = {role: run.inputs["models"].get(theirs, {}) for role, (run, theirs) in sources.items()}
    stored = cast(StoredSettings, settings)
    summary.inputs = {"models": models, "data": first.inputs["data"], "settings": stored, **summary.inputs}
    summary.study |= {
        "leaderboard": rows,
        "ranked_by": ranked_by,
        "parts": scorer.parts,
        "notes": notes,
        "columns": columns,
    }
    return items


def _audit_of(run: Run, role: str) -> dict[str, Any]:
    if role in _CONTROLS:
        return {"verdict": None, "policy": None, "failed": []}
    failed = [check.id for check in run.checks if check.status == "fail"]
    return {"verdict": run.verdict, "policy": run.policy.get("name"), "failed": failed}


def _over_seeds(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """One row from the rows of a method's training runs."""
    if len(runs) == 1:
        return runs[0]
    row = runs[0] | {"runs": runs}
    for group in ("scores", "columns"):
        row[group] = {name: _mean_of([run[group][name] for run in runs]) for name in runs[0][group]}
    row["zeros"] = {}
    for name in runs[0]["zeros"]:
        if row["scores"][name]["value"] == 0:
            row["zeros"][name] = list(dict.fromkeys(part for run in runs for part in run["zeros"][name]))
    row["verdict"] = min((run["verdict"] for run in runs), key=["FAIL", "INCONCLUSIVE", "PASS"].index)
    row["failed"] = list(dict.fromkeys(check for run in runs for check in run["failed"]))
    return row


def _mean_of(estimates: list[dict[str, Any]]) -> dict[str, Any]:
    """A score that is missing in any run is missing."""
    values = [estimate["value"] for estimate in estimates]
    if None in values:
        return estimates[values.index(None)]
    return {"value": fmean(values), "sd": stdev(values), "n": len(values)}


def _shared_control(entries: Mapping[str, Run], role: str) -> tuple[Run, str] | None:
    holders = {name: run for name, run in entries.items() if comparable.unattacked_items(run, role)}
    identities = {comparable.model_identity(run, role): name for name, run in holders.items()}
    if len(identities) > 1:
        one, other, *_ = identities.values()
        raise InputError(
            f"{one} and {other} are not comparable: they have different {role} models. Give one run as --{role}."
        )
    # A run that measured only a few metrics has fewer items, so take the run with the most.
    fullest = max(holders.values(), key=lambda run: len(comparable.unattacked_items(run, role)), default=None)
    return (fullest, role) if fullest else None


def _rank_of(row: dict[str, Any], rows: list[dict[str, Any]], name: str) -> int | None:
    """A row's rank by one score, and among equals by the tie-break. The controls have none."""

    def standing(one: dict[str, Any]) -> list[float]:
        values = (one["scores"][score]["value"] for score in (name, TIE_BREAK))
        return [-inf if value is None else value for value in values]

    if row["control"] or row["scores"][name]["value"] is None:
        return None
    return 1 + sum(not other["control"] and standing(other) > standing(row) for other in rows)
