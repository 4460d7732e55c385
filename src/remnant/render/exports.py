"""A study's tables as Markdown and CSV. Names and messages stay text in both."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from remnant.progress import printable
from remnant.render import studies
from remnant.render.sections import sections_of
from remnant.runs.schema import Summary

_MARKUP = re.compile(r"[\\`*|<>&~$]|(?<!\w)_|_(?!\w)|\](?=[(\[:])|:(?=//)|@")
_Row = dict[str, Any]


def exports_of(run: Summary) -> dict[str, str]:
    """File name -> content."""
    study, tables = run.study, {}
    if "leaderboard" in study:
        tables["leaderboard"] = list(_board(study))
    if run.kind == "sweep":
        tables["trials"] = [_trial(trial) for trial in study["trials"]]
    if run.kind == "meta":
        tables["meta"] = [_merits(row) for row in study["table"]]
    if run.kind == "compare":
        tables["compare"] = list(_differences(study["runs"]))
    name = "leaderboard" if run.kind == "sweep" else run.kind
    return {f"{name}.md": _markdown(run), **{f"{table}.csv": _csv(rows) for table, rows in tables.items()}}


def _plain(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], " ".join(printable(text).split()))


def _markdown(run: Summary) -> str:
    blocks = []
    for section in sections_of(run):
        if section.table:
            header, *rows = ("| " + " | ".join(map(_plain, row)) + " |" for row in section.table)
            table = "\n".join([header, "|---" * len(section.table[0]) + "|", *rows])
            blocks += [f"## {_plain(section.title)}", table, _plain(section.note)]
    if run.warnings:
        blocks += ["## Warnings", "\n".join(f"- {_plain(warning)}" for warning in run.warnings)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv(rows: Sequence[_Row]) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it

    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _columns(scores: Mapping[str, Mapping[str, Any] | None]) -> _Row:
    """A missing value is an empty cell, with its reason in the last column."""
    row = {
        name + suffix: (score or {}).get(key)
        for name, score in scores.items()
        for key, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
    reasons = dict.fromkeys(score["reason"] for score in scores.values() if score and score.get("reason"))
    return row | {"missing": "; ".join(reasons)}


def _board(study: Mapping[str, Any]) -> Iterator[_Row]:
    for row in study["leaderboard"]:
        yield {
            "rank": row["ranks"][study["ranked_by"]],
            "model": row["name"],
            "control": row["control"],
            "verdict": row["verdict"],
            **{f"rank_{name}": place for name, place in row["ranks"].items()},
            **_columns({name: row["scores"][name] for name in (*studies.SCORES, *row["scores"])}),
        }


def _trial(trial: Mapping[str, Any]) -> _Row:
    own = {key: trial[key] for key in ("method", "trial", "status", "error", "seconds", "model")}
    return own | {"settings": studies.settings_line(trial["settings"])} | _columns(trial["scores"])


def _merits(row: Mapping[str, Any]) -> _Row:
    own = {key: row[key] for key in ("metric", "threshold", "accuracy", "passed")}
    return own | _columns({name: row[name] for name in (*studies.MERITS, "lead")})


def _differences(runs: Sequence[Mapping[str, Any]]) -> Iterator[_Row]:
    for one in runs:
        for name, value in one["metrics"].items():
            both = {"value": value, "difference": one["differences"].get(name)}
            yield {"run": one["name"], "step": one["step"], "metric": name} | _columns(both)
