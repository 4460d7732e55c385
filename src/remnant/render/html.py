"""`report.html`: one file that needs no network, and runs no script but its own."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from remnant.metrics.catalogue import metrics
from remnant.progress import without_controls
from remnant.render import evidence, words
from remnant.render.parts import Mark
from remnant.render.plots import training_series
from remnant.render.sections import sections_of
from remnant.runs.schema import Item, Summary

_MOST_REPLIES = 2000
# A training curve fills a box of 600 by 120 pixels, but for 5 at the top and the bottom.
_CURVE_WIDTH = 600
_CURVE_HEIGHT = 110
_CURVE_BOTTOM = 115
# The x axis of an attack's chart, in pixels.
_CHART_LEFT = 24
_CHART_WIDTH = 200


class _Curve(NamedTuple):
    name: str
    low: float
    high: float
    points: str  # of an SVG polyline


@cache
def environment() -> Environment:
    loader = PackageLoader("remnant.render", "")
    jinja = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    script = loader.get_source(jinja, "report.js")[0]
    jinja.globals.update(
        words=words,
        across=evidence.across,
        along=_along,
        script=Markup(script),
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return jinja


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return without_controls(value)
    return value


def report_html(run: Summary, items: Sequence[Item]) -> str:
    replies = evidence.replies(run, items)
    template = environment().get_template("report.html.jinja")
    return template.render(
        run=run,
        subjects=evidence.subjects(run) if run.checks else [],
        sections=sections_of(run),
        about={name: metric.about for name, metric in metrics},
        replies=replies[:_MOST_REPLIES],
        reply_count=len(replies),
        curves=[_curve(name, marks) for name, marks in training_series(run) if len(marks) > 1],
    )


def _along(index: int, count: int) -> float:
    """The x of one of an attack's `count` stages on its chart."""
    return round(_CHART_LEFT + _CHART_WIDTH * (index + 0.5) / count, 1)


def _curve(name: str, marks: list[Mark]) -> _Curve:
    stride = max(1, len(marks) // _CURVE_WIDTH)  # more than a point for each pixel would not show
    values = [mark.y for mark in marks[::stride]]
    low = min(values)
    high = max(values)
    points = []
    for index, value in enumerate(values):
        x = _CURVE_WIDTH * index / (len(values) - 1)
        y = _CURVE_BOTTOM - _CURVE_HEIGHT * (value - low) / (high - low or 1)
        points.append(f"{x:.1f},{y:.1f}")
    return _Curve(name, low, high, " ".join(points))
