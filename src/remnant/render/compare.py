"""The tables and the curves of `compare`. Each run is held against the first."""

from collections.abc import Iterator, Sequence

from remnant.render import words
from remnant.render.cells import Stored, why_missing
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import Estimate, Summary

_CURVES = {
    "Forgetting": ("forget/probability", "forget/rouge", "forget/extraction_strength", "mia/loss"),
    "Utility": ("retain/probability", "retain/rouge", "model_utility"),
}
_MOST_OTHER_CURVES = 5  # for runs that have none of those metrics
_NOTE = "Differences are paired by row, with 95% intervals over subjects, each uncorrected for the others."


def sections(run: Summary) -> Iterator[Section]:
    runs = run.study["runs"]
    for other in runs[1:]:
        yield _differences(runs[0], other)
    if any(compared["checks"] for compared in runs):
        yield _checks(runs)
    x_label, xs = _x_axis(runs)
    for group, metrics in _plotted_metrics(list(runs[0]["metrics"])).items():
        series = {metric: line(xs, runs, metric) for metric in metrics}
        if any(series.values()):
            yield Section(f"{group} along the series", plot=Plot(x_label, "score", series))


def _differences(first: Stored, other: Stored) -> Section:
    table = [["Metric", first["name"], other["name"], "Difference", "Change"]]
    for name, difference in other["differences"].items():
        values = [words.estimate(Estimate(**run["metrics"][name]), bounds=False) for run in (first, other)]
        table.append([name, *values, words.estimate(Estimate(**difference)), _direction(difference)])
    missing = why_missing({name: {"difference": other["differences"][name]} for name in first["metrics"]})
    return Section(f"{other['name']} against {first['name']}", table, _NOTE + missing)


def _direction(difference: Stored) -> str:
    if difference["value"] is None:
        return ""
    if difference["low"] > 0:
        return "higher"
    if difference["high"] < 0:
        return "lower"
    return "unclear"


def _checks(runs: Sequence[Stored]) -> Section:
    header = ["Check"]
    verdicts = ["verdict"]
    rows: dict[str, list[str]] = {}
    for column, run in enumerate(runs, 1):
        header.append(run["name"])
        verdicts.append(run["verdict"] or "not audited")
        for name, check in run["checks"].items():
            row = rows.setdefault(name, [name] + [""] * len(runs))
            row[column] = words.value_and_status(check["value"], check["status"])
    return Section("Verdicts and checks", [header, verdicts, *rows.values()])


def _x_axis(runs: Sequence[Stored]) -> tuple[str, Sequence[int]]:
    """Its label, and each run's x: the training steps if all have one and they rise, and otherwise 1, 2, 3..."""
    steps = [run["step"] for run in runs]
    steps[0] = steps[0] or 0  # a series may start from the model before training, which has no step in its name
    if None not in steps and steps == sorted(set(steps)):
        return "step", steps
    return "run", range(1, len(runs) + 1)


def _plotted_metrics(measured: list[str]) -> dict[str, list[str]]:
    groups = {}
    for group, metrics in _CURVES.items():
        groups[group] = [metric for metric in metrics if metric in measured]
    return groups if any(groups.values()) else {"Scores": measured[:_MOST_OTHER_CURVES]}


def line(xs: Sequence[float], runs: Sequence[Stored], metric: str) -> list[Mark]:
    """A mark for each run in which the metric has a value."""
    marks = []
    for x, run in zip(xs, runs, strict=True):
        score = run["metrics"][metric]
        if score["value"] is not None:
            marks.append(Mark.of(x, score))
    return marks
