"""`exposure`: training files -> everybody in them -> what the model holds of each."""

from typing import Unpack

from remnant.backends.source import ModelArgument
from remnant.explain.exposure import rank
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.scan.workers import started
from remnant.steps.options import Options, PathLike
from remnant.steps.recording import finish
from remnant.steps.scanning.exposure import measure_everybody, write_people
from remnant.steps.scanning.inputs import Corpora, FileSettings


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
    settings = FileSettings.for_command("exposure", workers=workers, **options)
    destination = Destination(out, settings.overwrite, [model, base, *paths_of(data), *paths_of(holdout)])
    corpora = Corpora(data, holdout, destination, settings)
    sources = {"candidate": settings.source_of(model, "MODEL")}
    if base is not None:
        sources["base"] = settings.source_of(base, "--base")

    with destination.working(), started(settings.workers, None, corpora.training.size) as pool:
        summary, people = measure_everybody(corpora, sources, settings, pool, destination.scratch)
        rank(summary, people)
        write_people(destination.partial, people, summary)
        return finish(destination, summary)
