"""The tables of `meta`, and OpenUnlearning's figures for each metric."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from remnant.render import words
from remnant.render.cells import Stored, estimate, estimates, title, why_missing
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import Summary
from remnant.wording import counted

SUMMARIES = ("overall", "faithfulness", "robustness")
STRESS_TESTS = ("quantize", "relearn", "probe")
QUALITIES = (*SUMMARIES, *STRESS_TESTS)
"""The scores that `meta` gives each metric."""

_POOLS = {"positive": "learned the facts", "negative": "did not learn them"}
_PLOTTED_STRESSES = {"relearn": "relearning", "quantize": "quantization"}
_STRESS_NOTE = "Each point is a model. For one above the diagonal, the stress brought out what the metric had missed."

_Rows = dict[str, Stored]  # by metric


def sections(run: Summary) -> Iterator[Section]:
    rows = {row["metric"]: row for row in run.study["table"]}
    pools = run.study["pools"]
    yield _which_to_trust(rows, pools)
    if any(map(_was_stressed, rows.values())):
        note = (
            "1 means that the test brought out nothing that the metric had missed. Robustness is the harmonic mean of "
            "Quantize and Relearn."
        )
        yield Section("Stress tests", _table(rows, STRESS_TESTS), note + why_missing(rows, STRESS_TESTS))
    yield _thresholds(rows, pools)
    for metric, row in rows.items():
        yield from _figures(metric, row.get("values", {}))


def _table(rows: _Rows, qualities: Sequence[str]) -> list[list[str]]:
    body = [[metric, *estimates(row, qualities)] for metric, row in rows.items()]
    return [["Metric", *map(title, qualities)], *body]


def _was_stressed(row: Stored) -> bool:
    return any(row[test]["value"] is not None for test in STRESS_TESTS)


def _which_to_trust(rows: _Rows, pools: Stored) -> Section:
    series = {}
    for metric, row in rows.items():
        if row["robustness"]["value"] is not None:
            series[metric] = [Mark.of(row["faithfulness"]["value"], row["robustness"])]
    note = (
        f"Higher is better, with 95% intervals over models. Faithfulness is the AUC of {pools['positive']} models that "
        f"learned the facts against {pools['negative']} that did not. Overall is its harmonic mean with Robustness. "
        "random and oracle are controls."
    )
    note += why_missing(rows, ["faithfulness"])
    note += why_missing(rows, ["robustness"]).replace("Missing", "Robustness is missing")
    table = _table(rows, SUMMARIES if series else ["faithfulness"])
    plot = Plot("Faithfulness", "Robustness", series) if series else None
    return Section("Which metric to trust", table, note, plot)


def _thresholds(rows: _Rows, pools: Stored) -> Section:
    header = ["Metric", "Threshold", "Accuracy", "Passed both filters"]
    note = (
        f"Of {counted(pools['unlearned'], 'unlearned model')}, {counted(pools['useful'], 'kept its', 'kept their')} "
        "utility. Those at or below a metric's threshold test its robustness."
    )
    lead_in = next((row["lead"]["variant"] for row in rows.values() if row["lead"]), None)
    if lead_in:
        header.append("Lead")
        note += f" Lead is the paired difference in {title(lead_in)} from extraction strength, the paper's winner."
    table = [header]
    for metric, row in rows.items():
        if row["threshold"] is None:
            continue
        cells = [metric, words.number(row["threshold"]), f"{row['accuracy']:.2f}", str(row["passed"])]
        if lead_in:
            cells.append(estimate(row["lead"], "+"))
        table.append(cells)
    return Section("Thresholds and filters", table, note)


def _figures(metric: str, values: Stored) -> Iterator[Section]:
    """The metric in the two pools, and in each unlearned model before and after a stress."""
    series = {label: _cumulative(values[pool]) for pool, label in _POOLS.items() if values.get(pool)}
    if series:
        plot = Plot(metric, "share of the pool at or below", series)
        yield Section(f"{metric}: the two pools", plot=plot, is_folded=True)
    for stress, label in _PLOTTED_STRESSES.items():
        series = {}
        for pool, pairs in values.get(stress, {}).items():
            if pairs:
                series[pool] = [Mark(*pair) for pair in pairs]
        if series:
            plot = Plot(f"{metric} before", f"after {label}", series, is_joined=False, has_diagonal=True)
            yield Section(f"{metric}: {label}", note=_STRESS_NOTE, plot=plot, is_folded=True)


def _cumulative(scores: Sequence[float]) -> list[Mark]:
    """For each score, the share of the scores that are at or below it."""
    ordered = sorted(scores)
    return [Mark(score, bisect_right(ordered, score) / len(ordered)) for score in ordered]
