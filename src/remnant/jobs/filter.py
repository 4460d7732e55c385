"""`filter`: new training files and a register -> the files without anybody who has asked to be erased."""

from collections.abc import Sequence

from pydantic import Field

from remnant.errors import InputError
from remnant.facts.files.columns import Columns, ColumnsArgument
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.records.notes import Notes
from remnant.runs.folder import Destination
from remnant.runs.register import Register
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.runs.secret_key import user_key
from remnant.scan.claims import Found
from remnant.scan.editing import edits_for
from remnant.scan.keep import new_names, write_keep
from remnant.scan.name_forms import Form
from remnant.scan.outcome import actions
from remnant.scan.review import KEEP, Review
from remnant.scan.search import Files, Search
from remnant.scan.workers import started
from remnant.steps import recipes
from remnant.steps.options import PathLike, Settings
from remnant.steps.recording import finish
from remnant.steps.scanning.cleaning import REVIEW, corpora, counts_of, file_settings, write_lineage, write_review
from remnant.steps.scanning.erased import Erased
from remnant.wording import counted


class FilterSettings(Settings):
    workers: int | None = Field(ge=1, le=256)
    scheduler: str | None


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
    given = {"columns": columns, "encoding": encoding, "overwrite": overwrite}
    settings = file_settings(FilterSettings, given | {"workers": workers, "scheduler": scheduler}, "filter")
    destination = Destination(out, overwrite, [register, review, *paths_of(data)])
    erased = Erased(Register(register).requests())
    try:
        return _filtered(data, erased, review, destination, settings)
    except InputError as error:
        raise InputError(erased.scrubbed(str(error))) from None


def _filtered(
    data: DataArgument, erased: Erased, review: PathLike | None, destination: Destination, settings: FilterSettings
) -> Run:
    notes = Notes(redact=True)
    corpus, _ = corpora(data, (), destination, settings.encoding, Columns(settings.columns, notes), notes)
    decisions = Review(None if review is None else str(review), settings.encoding, user_key())
    with destination.working():
        with started(settings.workers, settings.scheduler, corpus.size) as pool:
            files = Files(corpus, pool)
            findings = Search(files, {}, [], decisions, notes).run(erased.subjects, [])
            decisions.require_used(notes)
            claims = [claim for found in findings for claim in (*found.claims, *found.either)]
            edits = edits_for(claims, notes)
            erased.renamed = new_names(files, claims)
            write_keep(files, destination.partial / recipes.KEEP, edits, erased.renamed)
        unsettled = _unsettled(findings, decisions)
        write_lineage(destination.partial, "filter", files, findings, *erased.without(unsettled))
        write_review(destination.partial, map(erased.without_text, decisions.doubts.values()))

        hidden = erased.scrubbed
        summary = Summary(kind="filter", warnings=[*erased.warnings, *map(hidden, notes)])
        digests = {hidden(name): digest for name, digest in files.digests.items()}
        summary.inputs = {"data": {"name": hidden(corpus.name), "files": digests}}
        summary.scan = {
            "requests": erased.ids,
            "files": {hidden(name): counts for name, counts in counts_of(files, edits).items()},
            "records": list(map(erased.without_names, actions(findings, edits))),
            "doubts": len(decisions.doubts),
        }
        if unsettled:
            summary.warnings.append(
                f"For {counted(len(unsettled), 'subject')}, records with their name or nearly that are kept, "
                f"as somebody else's. Before you train, confirm or change that in {REVIEW}, and filter again with "
                "--review. Until then no lineage clears them."
            )
        return finish(destination, summary)


def _unsettled(findings: Sequence[Found], review: Review) -> set[str]:
    """The subjects who may still be in a kept record with all of their name, or nearly that. It may be a namesake's,
    or theirs after a move. It is settled if the user says which, or if the request knew that namesake."""
    kept = (doubt for doubt in review.doubts.values() if doubt.decision == KEEP and not review.is_decided(doubt))
    undecided = {(doubt.subject, doubt.file, doubt.row) for doubt in kept}
    unsettled = set()
    for found in findings:
        subject = found.subject
        alike = [reading for reading in found.near if any(subject.key in plain.letters for plain in reading.plains)]
        alike += [reading for reading in found.near if any(name.form == Form.SIMILAR for name in reading.names)]
        for reading in (*found.namesakes, *alike):
            is_known = any(subject.namesakes_keys.intersection(value.keys) for value in reading.values)
            if (subject.name, reading.record.file, reading.record.row) in undecided and not is_known:
                unsettled.add(subject.name)
    return unsettled
