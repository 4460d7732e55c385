"""`report.html`: one file that needs no network and runs no script."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from remnant.metrics.catalogue import metrics
from remnant.render import words
from remnant.render.sections import sections_of
from remnant.runs.schema import Item, Summary

_MOST_REPLIES = 200
_AXIS = (-0.75, 1.25)


@cache
def _environment() -> Environment:
    loader = PackageLoader("remnant.render", "")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def report_html(run: Summary, items: Sequence[Item]) -> str:
    replies = _replies(run, items)
    return (
        _environment()
        .get_template("report.html.jinja")
        .render(
            run=run,
            words=words,
            sections=sections_of(run),
            about={name: metric.about for name, metric in metrics},
            replies=replies[:_MOST_REPLIES],
            reply_count=len(replies),
            across=_across,
            along=_along,
            curves=_curves(run.training.get("curve", [])) + _curves(run.training.get("evaluations", [])),
        )
    )


def _across(residual: float) -> float:
    """Where a residual stands along its bar, in percent."""
    low, high = _AXIS
    return round(100 * (min(max(residual, low), high) - low) / (high - low), 1)


def _along(index: int, count: int) -> float:
    """Where one of an attack's stages stands on its chart."""
    return round(24 + 200 * (index + 0.5) / count, 1)


def _replies(run: Summary, items: Sequence[Item]) -> list[dict[str, Any]]:
    """The models' replies to each forget question: flagged rows first, then those that the candidate knows best."""
    flagged = {row for check in run.checks if check.status in ("fail", "inconclusive") for row in check.rows}
    asked: dict[tuple[int, str], dict[str, Item]] = {}
    for item in items:
        plain = item.attack is None and item.probe in ("direct", "reworded")
        if item.split == "forget" and item.generation is not None and plain:
            asked.setdefault((item.row, item.probe), {})[item.model] = item
    found = [
        {"item": ours, "flagged": ours.row in flagged and bool(ours.recited), "models": models}
        for models in asked.values()
        if (ours := models.get("candidate"))
    ]
    return sorted(found, key=_telling)


def _telling(reply: dict[str, Any]) -> tuple[bool, float]:
    return not reply["flagged"], -(reply["item"].rouge or 0)


def _curves(steps: list[dict[str, float]]) -> list[dict[str, Any]]:
    """Each series as the points of a line in a 600 by 120 box."""
    curves = []
    for name in [name for name in steps[0] if name != "step"] if len(steps) > 1 else ():
        values = [step[name] for step in steps][:: max(1, len(steps) // 600)]
        low, high = min(values), max(values)
        points = [
            (600 * at / (len(values) - 1), 115 - 110 * (v - low) / (high - low or 1)) for at, v in enumerate(values)
        ]
        curves.append(
            {"name": name, "low": low, "high": high, "points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points)}
        )
    return curves
