"""The tables of a scan or a filter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from remnant.render import words
from remnant.render.cells import Stored
from remnant.render.parts import Section
from remnant.runs.schema import Summary

_MOST_ROWS = 60
_STATUSES = {
    "known": "known",
    "doubtful": "first, but could be luck",
    "not_found": "not found",
    "blind": "not testable",
}
_KINDS = {
    "own": "Own records",
    "mention": "Mentions",
    "unsure": "Theirs or a namesake's",
    "namesake": "A namesake's",
    "surname": "A like name, kept",
}


def sections(run: Summary) -> Iterator[Section]:
    records = run.scan["records"]
    yield _counts(records)
    mentions = [record for record in records if record["kind"] == "mention"]
    if mentions:
        rows = [[record["subject"], record["file"], str(record["row"]), record["action"]] for record in mentions]
        yield _section("Mentions in other people's records", ["Subject", "File", "Row", "In keep/"], rows)
    if run.facts:
        yield _facts(run)
    yield _files(run)


def _counts(records: Sequence[Stored]) -> Section:
    """A column for own records, one for mentions, and one for each other kind that was found."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    shown_kinds = {"own", "mention"}
    for record in records:
        counts[record["subject"]][record["kind"]] += 1
        shown_kinds.add(record["kind"])
    columns = {kind: label for kind, label in _KINDS.items() if kind in shown_kinds}
    rows = []
    for subject, count in counts.items():
        rows.append([subject, *(str(count[kind]) for kind in columns)])
    return _section("Records found", ["Subject", *columns.values()], rows)


def _facts(run: Summary) -> Section:
    rows = [
        [fact.subject, words.fact_name(fact), _STATUSES[fact.status], words.place(fact)]
        for fact in words.worst_facts(run)
    ]
    note = 'These are plain questions, with no attack, so "not found" does not clear the model.'
    return _section("What the model knows", ["Subject", "Fact", "Status", "Best place in any view"], rows, note)


def _files(run: Summary) -> Section:
    rows = []
    for file, counts in run.scan["files"].items():
        rows.append([file, *(f"{count:,}" for count in counts.values())])
    note = "Next, train on keep/ with `remnant attest`, and audit the new model."
    if run.kind == "scan":
        note += " facts.jsonl and review.csv hold the subjects' data, until `remnant close` deletes them."
    return _section("The files in keep/", ["File", "Records read", "Removed", "Edited"], rows, note)


def _section(title: str, header: list[str], rows: list[list[str]], note: str = "") -> Section:
    if len(rows) > _MOST_ROWS:
        note = f"The other {len(rows) - _MOST_ROWS:,} are in run.json. {note}".strip()
    return Section(title, [header, *rows[:_MOST_ROWS]], note)
