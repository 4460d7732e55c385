"""What a scan tells its user: an error for a subject with no record, warnings, and what was done with each record."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import regex
from rapidfuzz import fuzz, process

from remnant.errors import InputError
from remnant.records.cells import flat_text
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.scan.claims import Found
from remnant.scan.editing import Edits
from remnant.scan.reading import Reading
from remnant.scan.text import fold, unescaped

_NEAREST = 5  # names to suggest
_LEAST_LIKENESS = 60  # of 100
_RECORDS_AT_ONCE = 2000
_MOST_RECORDS_FOR_ADVICE = 50_000
_LISTED = 3  # records in a warning
_WORD = r"\p{L}[\p{L}\p{M}'’-]{0,30}"


def with_records(findings: Sequence[Found], corpus: Corpus, notes: Notes, is_optional: bool) -> list[Found]:
    """The subjects that have records. Any other is an error, unless they came from a whole table."""
    matched = [found for found in findings if found.claims]
    for found in findings:
        if found.claims:
            continue
        if not (is_optional and matched):
            raise _no_record(found, corpus)
        notes.count("{count} [person|people] of --people [is|are] in no record ({where}).", found.subject.name)
    return matched


def _no_record(found: Found, corpus: Corpus) -> InputError:
    name = found.subject.name
    set_aside = found.namesakes + found.unsure
    if set_aside:
        return InputError(
            f"the records of {name} give other values than the identifiers ({set_aside[0].record.origin}), so they "
            "may be a namesake's. If they are the subject's, add a value from them as --identifier."
        )
    nearest = _nearest_names(name, corpus)
    advice = f"The nearest names are {', '.join(nearest)}." if nearest else "No record has a name like it."
    return InputError(f"no record names {name}. {advice} Check the spelling, or give --identifier.")


def _nearest_names(name: str, corpus: Corpus) -> list[str]:
    """Of the runs of as many words as the name has, those most like it."""
    spaces = name.count(" ")
    pattern = regex.compile(rf"\b{_WORD}(?: {_WORD}){{{spaces}}}")
    records = islice(corpus.records(), _MOST_RECORDS_FOR_ADVICE)
    nearest: list[str] = []
    while batch := list(islice(records, _RECORDS_AT_ONCE)):
        text = "\n".join(unescaped(flat_text(record.value)) for record in batch)
        runs = list(dict.fromkeys(nearest + pattern.findall(text, overlapped=True)))
        ranked = process.extract(name, runs, scorer=fuzz.ratio, processor=fold, limit=_NEAREST)
        nearest = [run for run, _, _ in ranked]
    return [run for run in nearest if _is_alike_in_each_word(name, run)]


def _is_alike_in_each_word(name: str, run: str) -> bool:
    """A word that only stands beside a name could be a secret, and must not be shown."""
    pairs = zip(name.split(), run.split(), strict=False)
    return all(fuzz.ratio(word, other, processor=fold) >= _LEAST_LIKENESS for word, other in pairs)


def _origins(readings: Sequence[Reading]) -> str:
    origins = [reading.record.origin for reading in readings[:_LISTED]]
    if len(readings) > _LISTED:
        origins.append("...")
    return "; ".join(origins)


def warnings_about(found: Found) -> Iterator[str]:
    name = found.subject.name
    if found.namesakes:
        yield (
            f"{len(found.namesakes)} records are taken for those of another {name}, and are kept "
            f"({_origins(found.namesakes)}). If they are the same person's, add a value from them as --identifier."
        )
    if found.unsure:
        yield (
            f"{len(found.unsure)} records could be about either {name} ({_origins(found.unsure)}). They are left out "
            "of keep/, and are not tested."
        )
    if found.near:
        yield (
            f"{len(found.near)} records hold a part of the name {name}, or one like it ({_origins(found.near)}), and "
            "are kept. If one is about the subject, say so in review.csv."
        )
    shared = {value.key: value.field for value in found.shared.values() if value.is_personal}
    if shared:
        fields = ", ".join(sorted(set(shared.values())))
        yield (
            f"{len(shared)} values in the records of {name} ({fields}) stay in other records, as they are not the "
            "subject's alone. If one is, add it as --identifier."
        )


def actions(findings: Sequence[Found], edits: Edits) -> Iterator[dict[str, Any]]:
    """What became of each record that was found, as a run stores it."""
    for found in findings:
        kinds = {
            "own": [claim.reading for claim in found.claims if claim.is_own],
            "mention": found.mentions,
            "unsure": found.unsure,
            "namesake": found.namesakes,
            "surname": found.near,
        }
        for kind, readings in kinds.items():
            for reading in readings:
                record = reading.record
                entry: dict[str, Any] = {"subject": found.subject.name, "file": record.file}
                if record.sheet:
                    entry["sheet"] = record.sheet
                yield entry | {"row": record.row, "kind": kind, "action": _action(record, edits)}


def _action(record: Record, edits: Edits) -> str:
    changes = edits.get(record.file, {})
    if record.number not in changes:
        return "kept"
    return "removed" if changes[record.number] is None else "edited"
