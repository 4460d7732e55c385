"""`filter`: new training files and a register -> the files without anybody who has asked to be erased."""

from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.runs.folder import Destination
from remnant.runs.register import Register
from remnant.runs.run import Run
from remnant.runs.secret_key import user_key
from remnant.scan.review import Review
from remnant.scan.workers import started
from remnant.steps.options import PathLike
from remnant.steps.recording import finish
from remnant.steps.scanning.erased import Erased
from remnant.steps.scanning.filter import Filter
from remnant.steps.scanning.inputs import CleaningSettings, Corpora


def filter(
    data: DataArgument,
    register: PathLike,
    out: PathLike,
    *,
    review: PathLike | None = None,
    columns: ColumnsArgument | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Writes training files again without anybody in the register. It writes no name or value of theirs.

    Args:
        data: The new training files or folders.
        register: The folder that was given to `audit` as `register`.
        out: The folder for the run, with the new files in `keep/`.
        review: An earlier filter's `review.csv`, with your decisions.
        columns, encoding, workers, scheduler, overwrite: As for `scan`.

    Returns: The run. Its `scan` says what became of each record that was found.
    """
    settings = CleaningSettings.for_command(
        "filter", columns=columns, encoding=encoding, workers=workers, scheduler=scheduler, overwrite=overwrite
    )
    destination = Destination(out, overwrite, [register, review, *paths_of(data)])
    erased = Erased(Register(register).requests())
    with erased.scrubbing_errors():
        corpora = Corpora(data, (), destination, settings, redact=True)
        decisions = Review(None if review is None else str(review), settings.encoding, user_key())

        with destination.working():
            with started(settings.workers, settings.scheduler, corpora.training.size) as pool:
                filtered = Filter(corpora, erased, decisions, pool)
                filtered.cleaning.write_keep(destination.partial)
            filtered.write_results(destination.partial)
            return finish(destination, filtered.summary())
