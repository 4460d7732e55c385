"""The steps of `exposure`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from remnant.backends.source import Source
from remnant.explain.exposure import Tested
from remnant.facts.scanned import FactRows
from remnant.render.inert import csv_table
from remnant.runs.schema import Summary
from remnant.scan.census import Census
from remnant.scan.profiles import of_peers
from remnant.scan.review import Review
from remnant.scan.search import Files, Search
from remnant.scan.workers import Workers
from remnant.steps.options import Settings
from remnant.steps.scanning.inputs import Corpora

PEOPLE = "people.csv"
_NO_PEERS = (
    "Without --holdout, free text is held only against other names, so less is found. Give files like the training "
    "files that the model was not trained on."
)


def measure_everybody(
    corpora: Corpora, sources: Mapping[str, Source], settings: Settings, pool: Workers, scratch: Path
) -> tuple[Summary, list[Tested]]:
    """Finds everybody in the training files, and tests each. The summary has only the inputs and the warnings."""
    notes = corpora.notes
    if not corpora.holdout:
        notes.add(_NO_PEERS)
    files = Files(corpora.training, pool)
    search = Search(files, {}, [], Review())
    search.run([], [])  # with no subjects, it only learns the files' vocabulary
    summary = Summary(kind="exposure")
    summary.inputs = {"data": {"name": corpora.training.name, "files": files.digests}, "settings": settings.stored()}
    peers = []
    if corpora.holdout:
        holdout = Files(corpora.holdout, pool)
        peers = of_peers(holdout, files, search, [], [], notes)
        summary.inputs["data"]["holdout"] = holdout.digests

    with closing(Census(files, search.vocabulary)) as census:
        from remnant.steps.scanning.batches import Batches  # it imports torch

        batches = Batches(census, peers, FactRows(corpora.columns, {}, notes), sources, settings, scratch)
        summary.inputs["models"] = batches.models
        people = list(batches.tested(json.dumps(summary.inputs), notes))
    summary.warnings = list(notes)
    return summary, people


def write_people(folder: Path, people: Sequence[Tested], summary: Summary) -> None:
    """The named people whom the model is known to hold, as `scan --people` reads them."""
    named = {person.name for person in people if person.is_named}
    known = [subject.name for subject in summary.subjects if subject.status == "known"]
    rows = [[name] for name in known if name in named]
    (folder / PEOPLE).write_text(csv_table([["name"], *rows]), encoding="utf-8-sig", newline="")
    if unnamed := len(known) - len(rows):
        summary.warnings.append(
            f"{unnamed} of the known people have no name in their records, and are not in {PEOPLE}. To remove one, "
            "give scan a value from their record as --identifier."
        )
