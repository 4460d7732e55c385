"""`scan`: training files -> a subject's records -> facts, and the files without them."""

from collections.abc import Sequence
from typing import Unpack

from remnant.backends.source import ModelArgument
from remnant.errors import InputError
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Item
from remnant.runs.texts import Lock
from remnant.scan.review import Review
from remnant.scan.workers import started
from remnant.steps.options import Options, PathLike
from remnant.steps.recipes import FACTS
from remnant.steps.recording import finish
from remnant.steps.scanning.inputs import Corpora, ScanSettings, load_recognizers, read_request
from remnant.steps.scanning.scan import Scan


def scan(
    model: ModelArgument | None = None,
    data: DataArgument = (),
    out: PathLike | None = None,
    *,
    subject: str | Sequence[str] = (),
    identifier: str | Sequence[str] = (),
    people: PathLike | None = None,
    holdout: DataArgument = (),
    detector: PathLike | None = None,
    recognizer: str | Sequence[str] = (),
    review: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> Run:
    """Finds people in training files, and writes the files without them.

    Args:
        model: The model that was trained on the files, if it is to be asked what it knows of them.
        data: The training files or folders, as they are.
        out: The folder for the run, with the new files in `keep/`, `facts.jsonl` for `audit`, and `review.csv`.
        subject, identifier: Names, and values such as a phone number. Either is enough.
        people: A table with a person to a row. Without `subject` and `identifier`, all of them are subjects.
        holdout: Files like the training files that no model was trained on. Their people become the peers.
        detector: A token classifier, which finds more names and secrets in the records that were found.
        recognizer: Your own recognizers, each as `FILE.py:NAME` or by its entry point.
        review: An earlier scan's `review.csv`, with your decisions.
        workers, scheduler: The number of processes, or the address of a Dask scheduler.
        options: See `Options`.
    Returns: The run, with `facts` and `mentions`.
    """
    settings = ScanSettings.for_command(
        "scan", detector=detector, recognizer=recognizer, workers=workers, scheduler=scheduler, **options
    )
    if out is None:
        raise InputError("--out is missing. Name a new folder for the scan.")
    inputs = [model, detector, people, review, *paths_of(data), *paths_of(holdout)]
    destination = Destination(out, settings.overwrite, inputs)
    corpora = Corpora(data, holdout, destination, settings)
    source = None if model is None else settings.source_of(model, "MODEL")
    request = read_request(subject, identifier, people, settings.encoding, corpora.notes)
    decisions = Review(None if review is None else str(review), settings.encoding)
    recognizers, stored_recognizers = load_recognizers(settings)

    with destination.working():
        with started(settings.workers, settings.scheduler, corpora.training.size) as pool:
            scanned = Scan(corpora, request, recognizers, decisions, pool)
            scanned.cleaning.write_keep(destination.partial)
        scanned.write_results(destination.partial)
        summary = scanned.summary(settings)
        summary.scan |= stored_recognizers
        facts = destination.partial / FACTS
        items: list[Item] = []
        if source and scanned.has_facts_to_test:
            from remnant.steps.scanning.knowledge import ask_the_model  # it imports torch

            items = ask_the_model(summary, facts, source, settings, destination.scratch)
        return finish(destination, summary, items, None if settings.in_clear else Lock([facts]))
