"""`scan`: training files -> a subject's records -> facts, and the files without them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from pydantic import Field

from remnant.backends.source import ModelArgument
from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.facts.scanned import FactRows
from remnant.guards.guard import resolve
from remnant.records.notes import Notes
from remnant.runs.folder import Destination
from remnant.runs.masking import replacer
from remnant.runs.run import Run
from remnant.runs.schema import Item, Mention, Summary
from remnant.runs.seal import file_digest
from remnant.runs.texts import Lock
from remnant.scan.claims import Claim, Found
from remnant.scan.editing import Edits, edits_for
from remnant.scan.keep import new_names, write_keep
from remnant.scan.outcome import actions, warnings_about, with_records
from remnant.scan.passes import FILE_NAME
from remnant.scan.profiles import of_kept_people, of_peers, of_subject
from remnant.scan.recognizers import Plugin, Recognizer
from remnant.scan.review import CUT, Doubt, Review
from remnant.scan.search import Files, Search
from remnant.scan.subjects import checked, read_people, requested
from remnant.scan.values import given
from remnant.scan.workers import started
from remnant.steps.options import Options, PathLike, Settings
from remnant.steps.recipes import FACTS, KEEP
from remnant.steps.recording import finish
from remnant.steps.scanning.cleaning import REVIEW, corpora, counts_of, file_settings, write_lineage, write_review


class ScanSettings(Settings):
    detector: str | None
    recognizer: list[str] = Field(exclude=True)
    workers: int | None = Field(ge=1, le=256, exclude=True)
    scheduler: str | None = Field(exclude=True)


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
    own = {"detector": detector and str(detector), "recognizer": _listed(recognizer)}
    settings = file_settings(ScanSettings, own | {"workers": workers, "scheduler": scheduler} | options, "scan")
    if out is None:
        raise InputError("--out is missing. Name a new folder for the scan.")
    destination = Destination(
        out, settings.overwrite, [model, detector, people, review, *paths_of(data), *paths_of(holdout)]
    )
    notes = Notes()
    columns = Columns(settings.columns, Notes())
    corpus, held_out = corpora(data, holdout, destination, settings.encoding, columns, notes)
    source = None if model is None else resolve(model, "MODEL", settings.tokenizer, may_be_served=True)
    table = {} if people is None else read_people(str(people), settings.encoding, notes, not (subject or identifier))
    names = checked(_listed(subject), "--subject")
    identifiers = [given(text) for text in checked(_listed(identifier), "--identifier")]
    subjects, loose = requested(names, identifiers, table)
    decisions = Review(None if review is None else str(review), settings.encoding)
    recognizers = _recognizers(settings)

    with destination.working():
        with started(settings.workers, settings.scheduler, corpus.size) as pool:
            files = Files(corpus, pool)
            peers_files = Files(held_out, pool) if held_out else None
            search = Search(files, table, recognizers, decisions, notes)
            searched = search.run(subjects, loose)
            decisions.require_used(notes)
            findings = with_records(searched, corpus, notes, is_optional=not (names or identifiers))
            claims = [claim for found in findings for claim in (*found.claims, *found.either)]
            edits = edits_for(claims, notes)
            peers = of_peers(peers_files, files, search, findings, recognizers, notes) if peers_files else []
            profiles = [of_subject(found, search.vocabulary) for found in findings]
            rows = FactRows(columns, table, notes).rows(profiles, of_kept_people(search, findings, edits), peers)
            renamed = new_names(files, claims)
            write_keep(files, destination.partial / KEEP, edits, renamed)
        doubts = list(decisions.doubts.values())
        _write_facts(destination.partial / FACTS, rows)
        write_review(destination.partial, doubts)
        facts = [file_digest(destination.partial / FACTS)]
        write_lineage(destination.partial, "scan", files, searched, _wholly_removed(searched), facts)

        summary = _summary(findings, edits, doubts, files, peers_files, settings)
        summary.warnings += notes
        summary = _without_values_in_file_names(summary, claims, renamed)
        items: list[Item] = []
        if not any(row["split"] == "forget" for row in rows):
            summary.warnings.append("Nothing of theirs was found to test. Give their values in --people.")
        elif source:
            from remnant.steps.scanning.knowledge import ask_the_model  # it brings in torch

            items = ask_the_model(summary, destination.partial / FACTS, source, settings, destination.scratch)
        return finish(destination, summary, items, None if settings.in_clear else Lock([destination.partial / FACTS]))


def _without_values_in_file_names(summary: Summary, claims: Sequence[Claim], renamed: dict[str, str]) -> Summary:
    """A file that is named after a phone number or the like goes by the name that it would have in keep/."""
    names = (claim.reading.record for claim in claims if claim.values)
    aliases = {record.file: renamed[record.file] for record in names if record.number == FILE_NAME}
    if not aliases:
        return summary
    hidden = replacer(
        {json.dumps(old, ensure_ascii=False)[1:-1]: json.dumps(new)[1:-1] for old, new in aliases.items()}
    )
    return Summary.model_validate_json(hidden(summary.model_dump_json()))


def _wholly_removed(findings: Sequence[Found]) -> list[str]:
    """The names that nobody in keep/ has. Where a namesake stays, only facts.jsonl says who was meant."""
    return [found.subject.name for found in findings if found.subject.is_named and not found.namesakes]


def _listed(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _recognizers(settings: ScanSettings) -> list[Recognizer]:
    recognizers: list[Recognizer] = [Plugin(name) for name in settings.recognizer]
    if settings.detector:
        from remnant.backends.hf.detector import Detector

        recognizers.append(Detector(settings.detector, settings.device, settings.trust_remote_code))
    return recognizers


def _write_facts(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _summary(
    findings: Sequence[Found],
    edits: Edits,
    doubts: Sequence[Doubt],
    files: Files,
    holdout: Files | None,
    settings: Settings,
) -> Summary:
    records = list(actions(findings, edits))
    summary = Summary(
        kind="scan",
        inputs={"data": {"name": files.corpus.name, "files": files.digests}, "settings": settings.stored()},
        scan={"files": counts_of(files, edits), "records": records, "doubts": len(doubts)},
    )
    if holdout:
        summary.scan["holdout"] = holdout.digests
    for record in records:
        if record["kind"] == "mention":
            summary.mentions.append(Mention(subject=record["subject"], file=record["file"], row=record["row"]))
    summary.warnings = [warning for found in findings for warning in warnings_about(found)]
    if doubts:
        cut = sum(doubt.decision == CUT for doubt in doubts)
        summary.warnings.append(
            f"The scan was unsure in {len(doubts):,} places, and cut {cut:,} of them. Read {REVIEW}; to decide "
            "otherwise, change its decisions and scan again with --review."
        )
    return summary
