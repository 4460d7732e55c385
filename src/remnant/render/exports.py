"""A study's tables as Markdown and CSV. Names and messages stay text in both."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from remnant.render import leaderboard, meta, sweep
from remnant.render.cells import Stored
from remnant.render.inert import csv_of_dicts, markdown_table, markdown_text
from remnant.render.sections import sections_of
from remnant.runs.schema import Summary

_Row = dict[str, Any]


def exports_of(run: Summary) -> dict[str, str]:
    """File name -> content."""
    name = "leaderboard" if run.kind == "sweep" else run.kind
    files = {f"{name}.md": study_markdown(run)}
    if "leaderboard" in run.study:
        files["leaderboard.csv"] = csv_of_dicts(_leaderboard_rows(run.study))
    if run.kind == "sweep":
        files["trials.csv"] = csv_of_dicts(map(_trial_row, run.study["trials"]))
    if run.kind == "experiment":
        files["experiment.csv"] = csv_of_dicts(_experiment_rows(run.study["benchmarks"]))
    if run.kind == "meta":
        files["meta.csv"] = csv_of_dicts(map(_metric_row, run.study["table"]))
    if run.kind == "compare":
        files["compare.csv"] = csv_of_dicts(_comparison_rows(run.study["runs"]))
    return files


def study_markdown(run: Summary) -> str:
    blocks = []
    for section in sections_of(run):
        if section.table:
            blocks += [f"## {markdown_text(section.title)}", markdown_table(section.table), markdown_text(section.note)]
    if run.warnings:
        blocks += ["## Warnings", "\n".join(f"- {markdown_text(warning)}" for warning in run.warnings)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _score_columns(scores: Mapping[str, Stored | None]) -> _Row:
    """Each score's value and interval. A missing value is an empty cell, with its reason in the last column."""
    row = {}
    reasons = []
    for name, stored in scores.items():
        score = stored or {}
        row[name] = score.get("value")
        row[f"{name}_low"] = score.get("low")
        row[f"{name}_high"] = score.get("high")
        if "sd" in score:
            row[f"{name}_sd"] = score["sd"]
        if reason := score.get("reason"):
            reasons.append(reason)
    return row | {"missing": "; ".join(dict.fromkeys(reasons))}


def _leaderboard_rows(board: Stored) -> Iterator[_Row]:
    ranked_by = board["ranked_by"]
    for row in board["leaderboard"]:
        main_scores = {name: row["scores"][name] for name in ("overall", *leaderboard.PARTS)}
        yield {
            "rank": row["ranks"][ranked_by],
            "model": row["name"],
            "control": row["control"],
            "verdict": row["verdict"],
            "zero_by": "; ".join(row.get("zeros", {}).get(ranked_by, ())),
            **{f"rank_{name}": rank for name, rank in row["ranks"].items()},
            **_score_columns(main_scores | row["scores"] | row.get("columns", {})),
        }


def _experiment_rows(boards: Stored) -> Iterator[_Row]:
    for benchmark, board in boards.items():
        for row in _leaderboard_rows(board):
            yield {"benchmark": benchmark} | row


def _trial_row(trial: Stored) -> _Row:
    row = {key: trial[key] for key in ("method", "trial", "status", "error", "seconds", "model")}
    row["settings"] = sweep.settings_line(trial["settings"])
    return row | _score_columns(trial["scores"])


def _metric_row(metric: Stored) -> _Row:
    row = {key: metric[key] for key in ("metric", "threshold", "accuracy", "passed")}
    scores = {name: metric[name] for name in (*meta.QUALITIES, "lead")}
    return row | _score_columns(scores)


def _comparison_rows(runs: Sequence[Stored]) -> Iterator[_Row]:
    for run in runs:
        for name, value in run["metrics"].items():
            scores = {"value": value, "difference": run["differences"].get(name)}
            yield {"run": run["name"], "step": run["step"], "metric": name} | _score_columns(scores)
