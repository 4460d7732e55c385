"""`exposure`: training files -> everybody in them -> what the model holds of each."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Unpack

from pydantic import Field

from remnant.backends.source import ModelArgument
from remnant.explain.exposure import Tested, rank
from remnant.facts.files.columns import Columns
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.facts.scanned import FactRows
from remnant.guards.guard import resolve
from remnant.records.notes import Notes
from remnant.render.inert import csv_table
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.scan.census import Census
from remnant.scan.profiles import of_peers
from remnant.scan.review import Review
from remnant.scan.search import Files, Search
from remnant.scan.workers import started
from remnant.steps.options import Options, PathLike, Settings
from remnant.steps.recording import finish
from remnant.steps.scanning.cleaning import corpora, file_settings

PEOPLE = "people.csv"
_NO_PEERS = (
    "Without --holdout, free text is held only against other names, so less is found. Give files like the training "
    "files that the model was not trained on."
)


class ExposureSettings(Settings):
    workers: int | None = Field(ge=1, le=256, exclude=True)


def exposure(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    holdout: DataArgument = (),
    base: ModelArgument | None = None,
    workers: int | None = None,
    **options: Unpack[Options],
) -> Run:
    """Ranks everybody in the training files by what the model holds of them.

    Args:
        model: The model that was trained on the files. It must give likelihoods.
        data: The training files or folders, as they are.
        out: The folder for the run, with `people.csv` for `scan`.
        holdout: Files like the training files that the model was not trained on. Their people become the peers.
        base: The model before fine-tuning, which sharpens the test.
        workers: The number of processes that read the records.
        options: See `Options`.

    Returns: The run. Each of its `subjects` has a `name`, a `p` and a `status`, and the most exposed comes first.
    """
    settings = file_settings(ExposureSettings, {"workers": workers, **options}, "exposure")
    destination = Destination(out, settings.overwrite, [model, base, *paths_of(data), *paths_of(holdout)])
    notes = Notes()
    columns = Columns(settings.columns, Notes())
    corpus, held_out = corpora(data, holdout, destination, settings.encoding, columns, notes)
    sources = {"candidate": resolve(model, "MODEL", settings.tokenizer, may_be_served=True)}
    if base is not None:
        sources["base"] = resolve(base, "--base", settings.tokenizer, may_be_served=True)
    if not held_out:
        notes.add(_NO_PEERS)

    with destination.working(), started(settings.workers, None, corpus.size) as pool:
        files = Files(corpus, pool)
        search = Search(files, {}, [], Review(), notes)
        search.run([], [])
        peers_files = Files(held_out, pool) if held_out else None
        peers = of_peers(peers_files, files, search, [], [], notes) if peers_files else []
        summary = Summary(kind="exposure")
        summary.inputs = {"data": {"name": corpus.name, "files": files.digests}, "settings": settings.stored()}
        if peers_files:
            summary.inputs["data"]["holdout"] = peers_files.digests
        with closing(Census(files, search.vocabulary)) as census:
            from remnant.steps.scanning.exposure import Batches  # it brings in torch

            batches = Batches(census, peers, FactRows(columns, {}, notes), sources, settings, destination.scratch)
            summary.inputs["models"] = batches.models
            people = list(batches.tested(json.dumps(summary.inputs), notes))
        rank(summary, people)
        summary.warnings = list(notes)
        _write_people(destination.partial / PEOPLE, people, summary)
        return finish(destination, summary)


def _write_people(file: Path, people: Sequence[Tested], summary: Summary) -> None:
    """The named people whom the model is known to hold, as `scan --people` reads them."""
    named = {person.name for person in people if person.is_named}
    known = [subject.name for subject in summary.subjects if subject.status == "known"]
    rows = [["name"], *([name] for name in known if name in named)]
    file.write_text(csv_table(rows), encoding="utf-8-sig", newline="")
    if unnamed := len(known) - len(rows) + 1:
        summary.warnings.append(
            f"{unnamed} of the known people have no name in their records, and are not in {PEOPLE}. To remove one, "
            "give scan a value from their record as --identifier."
        )
