"""The one table of a sweep over several benchmarks, and its plots."""

from collections.abc import Iterator, Sequence

from remnant.render import leaderboard
from remnant.render.cells import Stored, estimates, title, why_missing
from remnant.render.parts import Section
from remnant.runs.schema import Summary

_NOTE = (
    "Each benchmark has its own columns, with 95% intervals over subjects. Methods are in the order of their mean "
    "rank, and then of their mean score. A rank is not a verdict."
)


def sections(run: Summary) -> Iterator[Section]:
    boards = {benchmark: board for benchmark, board in run.study["benchmarks"].items() if board["leaderboard"]}
    yield _methods_by_benchmark(boards, run.study["ranking"])
    for benchmark, board in boards.items():
        if plot := leaderboard.trade_off(board["leaderboard"]):
            yield Section(f"Forgetting against utility on {benchmark}", plot=plot)


def _methods_by_benchmark(boards: Stored, ranking: Sequence[Stored]) -> Section:
    lines = {row["name"]: [str(row["rank"] or ""), row["name"]] for row in ranking}
    for board in boards.values():
        for row in board["leaderboard"]:
            if row["control"]:
                lines[row["name"]] = ["", row["name"]]

    header = ["Rank", "Model"]
    note = _NOTE
    for benchmark, board in boards.items():
        rows = {row["name"]: row for row in board["leaderboard"]}
        columns = [title(board["ranked_by"]), *board["columns"], "Verdict"]
        header += [f"{benchmark}: {column}" for column in columns]
        for model, line in lines.items():
            if row := rows.get(model):
                score = leaderboard.score_cell(row, board["ranked_by"])
                line += [score, *estimates(row["columns"], board["columns"]), leaderboard.verdict_cell(row)]
            else:
                line += ["missing"] * len(columns)
        note += why_missing({f"{model} on {benchmark}": row["columns"] for model, row in rows.items()})
    return Section("Methods by benchmark", [header, *lines.values()], note)
