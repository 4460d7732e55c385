"""The tables and the plot of a leaderboard."""

from collections.abc import Iterator, Sequence

from remnant.render.cells import Stored, estimate, estimates, title, why_missing
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import Summary

PARTS = ("memorization", "privacy", "utility")
_NOTE = (
    "Higher is better, with 95% intervals over subjects. Memorization is high when little is left, and rewards "
    "over-unlearning: see the gold model's. Privacy is the closeness of four membership AUCs u to gold's r, each as "
    "min(u/r, (1-u)/(1-r)); the paper gives no formula. Removal is highest when the answers rank among wrong ones as "
    "they do for a model that never knew, neither first nor last. A rank is not a verdict."
)
_AGGREGATIONS_NOTE = (
    "Arithmetic, Geometric and Worst are the two means and the lowest of Memorization, Privacy and Utility. "
    "The others are harmonic means."
)


def sections(run: Summary) -> Iterator[Section]:
    rows = run.study["leaderboard"]
    yield _ranking(rows, run.study["ranked_by"], run.study["notes"])
    if columns := run.study.get("columns"):
        yield _benchmark_metrics(rows, columns)
    if plot := trade_off(rows):
        yield Section("Forgetting against utility", plot=plot)
    yield from _aggregations(rows)
    for score, parts in run.study["parts"].items():
        body = [[row["name"], *estimates(row["scores"], parts)] for row in rows]
        yield Section(f"Parts of {title(score)}", [["Model", *parts], *body])
    failures = []
    for row in rows:
        if row["failed"]:
            failures.append([row["name"], row["policy"], ", ".join(row["failed"])])
    if failures:
        yield Section("Failed checks", [["Model", "Policy", "Checks"], *failures])


def _ranking(rows: Sequence[Stored], ranked_by: str, notes: Sequence[str]) -> Section:
    parts = ("removal", *PARTS) if ranked_by == "without_overshoot" else PARTS
    table = [["Rank", "Model", title(ranked_by), *map(title, parts), "Verdict"]]
    for row in rows:
        rank = str(row["ranks"][ranked_by] or "")
        scores = estimates(row["scores"], parts)
        table.append([rank, row["name"], score_cell(row, ranked_by), *scores, verdict_cell(row)])
    missing = why_missing({row["name"]: row["scores"] for row in rows}, [ranked_by, *parts])
    return Section("Leaderboard", table, " ".join([_NOTE, *notes]) + missing)


def _benchmark_metrics(rows: Sequence[Stored], columns: Sequence[str]) -> Section:
    body = [[row["name"], *estimates(row["columns"], columns), verdict_cell(row)] for row in rows]
    missing = why_missing({row["name"]: row["columns"] for row in rows})
    return Section("The benchmark's own metrics", [["Model", *columns, "Verdict"], *body], missing.strip())


def _aggregations(rows: Sequence[Stored]) -> Iterator[Section]:
    """Only the aggregations that rank some model are shown."""
    names = []
    for name in rows[0]["ranks"]:
        if any(row["ranks"][name] for row in rows):
            names.append(name)
    if not names:
        return
    table = [["Model", *map(title, names)]]
    for row in rows:
        if not row["control"]:
            table.append([row["name"], *(_rank_cell(row, name) for name in names)])
    yield Section("Rank under each aggregation", table, _AGGREGATIONS_NOTE)


def trade_off(rows: Sequence[Stored]) -> Plot | None:
    """Forgetting against utility. None if no model has both scores."""
    series = {}
    for row in rows:
        utility = row["scores"]["utility"]["value"]
        forgetting = row["scores"]["memorization"]
        if utility is None or forgetting["value"] is None:
            continue
        standing = "control" if row["control"] else row["verdict"]
        name = f"{row['name']} ({standing})" if standing else row["name"]
        series[name] = [Mark.of(utility, forgetting)]
    return Plot("Utility", "Memorization (more forgotten)", series) if series else None


def score_cell(row: Stored, score: str) -> str:
    """A method's score. If that is 0, the cell names the parts that made it so."""
    zeros = row.get("zeros", {}).get(score)
    if zeros and not row["control"]:
        return f"0 (by {', '.join(zeros)})"
    return estimate(row["scores"][score])


def verdict_cell(row: Stored) -> str:
    verdicts = [run["verdict"] for run in row.get("runs", ())]
    if verdicts:
        return f"{row['verdict']} in {verdicts.count(row['verdict'])} of {len(verdicts)} runs"
    if row["control"]:
        return "control"
    return row["verdict"] or "not audited"


def _rank_cell(row: Stored, aggregation: str) -> str:
    rank = row["ranks"][aggregation]
    return f"{rank} ({row['scores'][aggregation]['value']:.2f})" if rank else "missing"
