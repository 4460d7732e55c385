"""What the commands that read training files share: their options, and what `scan` and `filter` both write."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from remnant.backends.files import file_digests
from remnant.errors import InputError, validated
from remnant.facts.files.columns import Columns
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.lineage import envelope
from remnant.lineage.steps import Byproducts, File, Name, new_step, numbered, tag_of
from remnant.records.corpus import Corpus
from remnant.records.decoding import require_encoding
from remnant.records.notes import Notes
from remnant.render.inert import csv_table
from remnant.runs.folder import Destination
from remnant.scan.claims import Found
from remnant.scan.editing import Edits
from remnant.scan.review import Doubt
from remnant.scan.search import Files
from remnant.steps.options import Settings
from remnant.steps.recipes import KEEP

REVIEW = "review.csv"
_Settings = TypeVar("_Settings", bound=Settings)
_NOT_OPTIONS = {"redact": "its files must name the people", "limit": "every record must be read"}


def file_settings(kind: type[_Settings], options: dict[str, Any], command: str) -> _Settings:
    settings = validated(kind, options, "option", "--")
    for name, why in _NOT_OPTIONS.items():
        if getattr(settings, name):
            raise InputError(f"{command} has no --{name}, as {why}. Leave it out.")
    if settings.encoding is not None:
        require_encoding(settings.encoding)
    return settings


def corpora(
    data: DataArgument,
    holdout: DataArgument,
    destination: Destination,
    encoding: str | None,
    columns: Columns,
    notes: Notes,
) -> tuple[Corpus, Corpus | None]:
    for path in map(Path, paths_of(data)):
        if destination.partial.is_relative_to(path.expanduser().resolve()):
            raise InputError(f"--out is inside --data {path}, so a later scan would read it. Choose another folder.")
    corpus = Corpus(paths_of(data), "--data", encoding, columns.header_rank, notes)
    if not paths_of(holdout):
        return corpus, None
    held_out = Corpus(paths_of(holdout), "--holdout", encoding, columns.header_rank, notes)
    trained = {file.path.resolve() for file in corpus.files}
    for file in held_out.files:
        if file.path.resolve() in trained:
            raise InputError(f"--holdout {file.path} is in --data too. Give as --data only what was trained on.")
    return corpus, held_out


def counts_of(files: Files, edits: Edits) -> dict[str, dict[str, int]]:
    counts = {}
    for name, count in files.counts.items():
        changes = [value for number, value in edits.get(name, {}).items() if number >= 0]
        removed = sum(value is None for value in changes)
        counts[name] = {"records": count, "removed": removed, "edited": len(changes) - removed}
    return counts


def write_review(folder: Path, doubts: Iterable[Doubt]) -> None:
    rows = sorted(doubts, key=lambda doubt: (doubt.subject, doubt.file, doubt.row))
    # With the mark, a spreadsheet program reads it as UTF-8.
    (folder / REVIEW).write_text(csv_table([Doubt._fields, *rows]), encoding="utf-8-sig", newline="")


def write_lineage(
    folder: Path, command: Name, files: Files, findings: Sequence[Found], removed: Sequence[str], facts: Sequence[str]
) -> None:
    """Which files went in, which came out, and whom it took out of them.

    `removed` are the subjects' names. `facts` are the hashes of the files of facts that were written or applied.
    """
    held = defaultdict(set)
    for found in findings:
        tag = tag_of(found.subject.name)
        for claim in found.claims if found.subject.is_named else ():
            held[claim.reading.record.file].add(tag)
    kept = file_digests(sorted(path for path in (folder / KEEP).rglob("*") if path.is_file()))
    read = []
    for number, (name, digest) in enumerate(files.digests.items(), 1):
        read.append(File.of("data", f"data {number}", digest, () if digest in kept else held[name]))
    made = numbered("data", kept)
    (made if command == "scan" else read).extend(numbered("facts", facts))
    sources = envelope.of_data((file.path for file in files.corpus.files), files.digests.values())
    byproducts = Byproducts(removed=sorted(map(tag_of, removed)))
    envelope.write(folder, new_step(command, read, made, sources, byproducts=byproducts))
