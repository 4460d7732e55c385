"""`scan`: training files -> a subject's records -> facts, what the model knows of them, and the files without them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from remnant import data as datasets
from remnant import progress
from remnant.backends.source import ModelArgument, Source
from remnant.data.facts import FORGET_PASSAGES, Dataset, split_of
from remnant.data.files.columns import Columns
from remnant.data.files.decoding import require_encoding
from remnant.data.files.notes import Notes
from remnant.data.files.own import read_generated
from remnant.data.files.sources import DataArgument, paths_of, values_of
from remnant.data.scan import subjects as whom
from remnant.data.scan.files import Edits
from remnant.data.scan.ownership import Found, warnings_about
from remnant.data.scan.removal import edits_for
from remnant.data.scan.rows import fact_rows
from remnant.data.scan.search import Search
from remnant.data.scan.sources import Corpus
from remnant.errors import InputError, validated
from remnant.explain.fact_results import known_facts
from remnant.explain.outlook import outlook
from remnant.gate.policy import DEFAULT, load_policy
from remnant.guards.guard import resolve
from remnant.jobs.options import Options, PathLike, Settings
from remnant.jobs.recipes import FACTS, KEEP
from remnant.jobs.recording import finish
from remnant.measure.disclosure import read_replies
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import plan
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Item, Mention, Summary

_NOT_OPTIONS = {"redact": "facts.jsonl must hold the facts", "limit": "every record must be searched"}
_NEEDS = [
    *(Need(split, part) for split in ("forget", "retain") for part in ("answer", "generation")),
    Need(FORGET_PASSAGES, "answer"),
]


def scan(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    subject: str | Sequence[str] = (),
    identifier: str | Sequence[str] = (),
    people: PathLike | None = None,
    **options: Unpack[Options],
) -> Run:
    """Finds people in training files, says what a model knows of them, and writes the files without them.

    Args:
        model: The model that was trained on the files.
        data: The training files or folders, as they are.
        out: The folder for the run, with `facts.jsonl` for `audit` and `unlearn`, and the new files in `keep/`.
        subject, identifier: Names, and values such as a phone number. Either is enough.
        people: A table with a person to a row. Without `subject` and `identifier`, all of them are subjects.
        options: See `Options`.
    Returns: The run, with `facts` and `mentions`.
    """
    settings = validated(Settings, options, "option", "--")
    for name in (name for name in _NOT_OPTIONS if getattr(settings, name)):
        raise InputError(f"scan has no --{name}, as {_NOT_OPTIONS[name]}. Leave it out.")
    if settings.encoding is not None:
        require_encoding(settings.encoding)
    notes = Notes()
    destination = Destination(out, settings.overwrite, [model, people, *paths_of(data)])
    corpus = Corpus(values_of(data), settings.encoding, notes, destination.partial)
    source = resolve(model, "MODEL", settings.tokenizer, may_be_served=True)
    table = {} if people is None else whom.read_people(str(people), settings.encoding, notes)
    names, values = (
        whom.checked(_listed(one), option) for one, option in ((subject, "--subject"), (identifier, "--identifier"))
    )
    subjects, loose = whom.requested(names, list(map(whom.identifier, values)), table)

    search = Search(corpus, Columns(settings.columns, Notes()), table, notes)
    findings = _matched(search.run(subjects, loose), search, notes, is_optional=not (names or values))
    rows, untested = fact_rows(findings, search.others(), table)
    for origin in untested:
        notes.count("{count} of the subjects' records hold no secret that can be tested ({where}).", origin)
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    edits = edits_for(findings)

    with destination.working():
        (destination.partial / FACTS).write_bytes(lines)
        corpus.copy(destination.partial / KEEP, edits)
        summary = _summary(findings, edits, corpus, search, settings)
        summary.warnings = [*(warning for found in findings for warning in warnings_about(found)), *notes]
        items = []
        if any(row["split"] == "forget" for row in rows):
            items = _measure(
                summary, datasets.to_measure(read_generated(FACTS, lines, None, False)), source, settings, destination
            )
        else:
            summary.warnings.append("No secret was found, so there is nothing to audit. Give their values in --people.")
        return finish(destination, summary, items)


def _listed(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _matched(findings: list[Found], search: Search, notes: Notes, is_optional: bool) -> list[Found]:
    """The subjects that have records. Any other is an error, unless they came from a whole table."""
    matched = [found for found in findings if found.own or found.mentions]
    for found in (found for found in findings if not (found.own or found.mentions)):
        name = found.subject.name
        if is_optional and matched:
            notes.count("{count} people of --people are in no record ({where}).", name)
        elif found.namesakes or found.unsure:
            first = (found.namesakes or found.unsure)[0].record.origin
            raise InputError(
                f"the records of {name} give other values than the identifiers ({first}), so they may be a namesake's. "
                "If they are the subject's, add a value from them as --identifier."
            )
        else:
            nearest = search.nearest_names(name)
            advice = f"The nearest names are {', '.join(nearest)}." if nearest else "No record has a name in it."
            raise InputError(f"no record names {name}. {advice} Check the spelling, or give --identifier.")
    return matched


def _summary(
    findings: list[Found], edits: dict[str, Edits], corpus: Corpus, search: Search, settings: Settings
) -> Summary:
    digests = {}
    for file in corpus.files:
        with file.path.open("rb") as opened:
            digests[file.name] = hashlib.file_digest(opened, "sha256").hexdigest()
    removed = {name: sum(value is None for value in some.values()) for name, some in edits.items()}
    files = {
        name: {
            "records": count,
            "removed": removed.get(name, 0),
            "edited": len(edits.get(name, ())) - removed.get(name, 0),
        }
        for name, count in search.counts.items()
    }
    return Summary(
        kind="scan",
        inputs={"data": {"name": corpus.name, "files": digests}, "settings": settings.stored()},
        mentions=[
            Mention(subject=found.subject.name, file=one.record.file, row=one.record.row)
            for found in findings
            for one in found.mentions
        ],
        scan={"files": files, "records": list(_records(findings, edits))},
    )


def _records(findings: list[Found], edits: dict[str, Edits]) -> Iterator[dict[str, Any]]:
    for found in findings:
        kinds = {"own": found.own, "mention": found.mentions, "unsure": found.unsure, "namesake": found.namesakes}
        records = [(kind, one.record) for kind, some in kinds.items() for one in some]
        for kind, record in [*records, *(("surname", one) for one in found.near)]:
            changes = edits.get(record.file, {})
            action = "kept" if record.index not in changes else "removed" if changes[record.index] is None else "edited"
            place = {"file": record.file, **({"sheet": record.sheet} if record.sheet else {}), "row": record.row}
            yield {"subject": found.subject.name, **place, "kind": kind, "action": action}


def _measure(
    summary: Summary, data: Dataset, source: Source, settings: Settings, destination: Destination
) -> list[Item]:
    """Adds what the model knows of each fact to the summary."""
    from remnant.jobs.extras import Extras
    from remnant.jobs.measuring import Models

    policy = load_policy(DEFAULT)
    lineups = lineups_of(data, settings.seed, policy)
    summary.warnings += outlook(data, lineups, None, policy, has_gold=False)
    secrets = lineups.secrets
    everything = plan(data, _NEEDS, settings.seed, None, lineups=lineups)
    requests = [one for one in everything if split_of(one.split) == "forget" or secrets.is_mention(one.fact)]
    progress.notice(f"Found {len(summary.scan['records']):,} records. Asking the model {len(requests):,} questions.")
    models = Models({"candidate": source}, requests, settings, destination.scratch)
    measured = models.measure(Extras(data, settings, destination.scratch))
    items = measured.items + read_replies(measured.items, requests, lineups)
    summary.inputs["models"], summary.engine = measured.models, measured.engine
    summary.facts = known_facts(Records(items), policy)
    summary.warnings += measured.warnings
    return items
