"""A run's plots as files for a paper: each as SVG, as PDF, and its numbers as CSV."""

import io
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import cycle
from typing import Any

from remnant.errors import InputError
from remnant.progress import printable
from remnant.render.inert import csv_table
from remnant.render.parts import Mark, Plot
from remnant.render.plots import plots_of
from remnant.runs.schema import Summary

_STYLE: Any = {
    "text.parse_math": False,  # a name with a dollar sign stays text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "remnant",  # the same run gives the same bytes
    "pdf.fonttype": 42,  # many publishers refuse the default, Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_INCHES = (6.4, 3.6)
_MARKERS = "osD^vP*Xph<>"
_MOST_MARKED = 60  # a line with more points has no markers
_LONGEST_STEM = 60


def figure_files(run: Summary) -> dict[str, bytes]:
    """File name -> content."""
    plots = list(plots_of(run))
    if not plots:
        raise InputError(f"--figures: this {run.kind} run has no plot. Give a study, an audit or a training.")
    if not find_spec("matplotlib"):
        raise InputError("--figures needs its package. Run: pip install matplotlib")
    files = {}
    for number, (title, plot) in enumerate(plots, 1):
        stem = re.sub(r"\W+", "-", title.lower()).strip("-")[:_LONGEST_STEM]
        if f"{stem}.csv" in files:
            stem += f"-{number}"
        files[f"{stem}.csv"] = _numbers(plot).encode()
        for suffix, content in _images(plot):
            files[f"{stem}.{suffix}"] = content
    return files


def _numbers(plot: Plot) -> str:
    rows: list[list[object]] = [["series", plot.x_label, plot.y_label, "low", "high"]]
    for name, marks in plot.series.items():
        for mark in marks:
            x = plot.x_names[int(mark.x)] if plot.x_names else mark.x
            rows.append([name, x, mark.y, mark.low, mark.high])
    return csv_table(rows)


def _images(plot: Plot) -> Iterator[tuple[str, bytes]]:
    """The suffix and the content of each image file."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(_INCHES, layout="constrained")
        _draw(plot, figure.add_subplot())
        for suffix, metadata in _UNDATED.items():
            content = io.BytesIO()
            figure.savefig(content, format=suffix, metadata=metadata)
            yield suffix, content.getvalue()


def _draw(plot: Plot, axes: Any) -> None:
    lines = []
    for marks, marker in zip(plot.series.values(), cycle(_MARKERS)):
        lines.append(_draw_series(marks, marker, plot.is_joined, axes))
    if plot.has_diagonal and any(plot.series.values()):
        x = next(marks[0].x for marks in plot.series.values() if marks)
        axes.axline((x, x), slope=1, color="grey", linestyle=":")  # matplotlib keeps the point (x, x) in view
    if plot.x_names:
        axes.set_xticks(range(len(plot.x_names)), list(map(printable, plot.x_names)))
        axes.set_xlim(-0.5, len(plot.x_names) - 0.5)
    axes.set(xlabel=printable(plot.x_label), ylabel=printable(plot.y_label))
    axes.legend(lines, list(map(printable, plot.series)), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_series(marks: list[Mark], marker: str, is_joined: bool, axes: Any) -> Any:
    """Returns its line, for the legend."""
    (line,) = axes.plot(
        [mark.x for mark in marks],
        [mark.y for mark in marks],
        linestyle="-" if is_joined and len(marks) > 1 else "",
        marker="" if is_joined and len(marks) > _MOST_MARKED else marker,
    )
    for mark in marks:
        if mark.low is not None and mark.high is not None:
            axes.vlines(mark.x, mark.low, mark.high, color=line.get_color(), linewidth=1)
    return line
