"""Finishing a study's run."""

from collections.abc import Sequence

from remnant.render.exports import exports_of
from remnant.runs.folder import Destination
from remnant.runs.redaction import without_text
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.recording import finish


def publish(destination: Destination, summary: Summary, items: Sequence[Item]) -> Run:
    """Writes the run, with its tables as Markdown and CSV beside the report. A study needs no texts."""
    items = [item.model_copy() for item in items]
    without_text(items)
    for name, text in exports_of(summary).items():
        (destination.partial / name).write_text(text, encoding="utf-8", newline="")
    return finish(destination, summary, items)
