"""Finishing a study's run."""

from collections.abc import Sequence

from remnant.render.exports import exports_of
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.recording import finish
from remnant.study.files import copies_without_text


def publish(destination: Destination, summary: Summary, items: Sequence[Item]) -> Run:
    """Writes the run, with its tables as Markdown and CSV beside the report."""
    for name, text in exports_of(summary).items():
        (destination.partial / name).write_text(text, encoding="utf-8", newline="")
    return finish(destination, summary, copies_without_text(items))
