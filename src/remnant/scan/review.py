"""review.csv: what the scan was unsure of, and what the user decided."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from remnant.errors import InputError
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.records.tables import column_name
from remnant.scan.reading import Reading
from remnant.scan.spans import Cut, place_of

FORMAT = "r1"
"""Every id begins with it. A file of any other format is refused, and not misread."""
CUT = "cut"
KEEP = "keep"
_ID_DIGITS = 12
_LONGEST_QUOTED = 40  # characters of a wrong decision, in its error
_LONGEST_SHOWN = 500  # characters


class Doubt(NamedTuple):
    """A row of review.csv."""

    id: str
    decision: str
    subject: str
    file: str
    sheet: str
    row: int
    part: str  # "record" or "span"
    reason: str
    text: str


class Review:
    """Linking asks it about each doubt. It answers with the user's decision, or else with the scan's own."""

    def __init__(self, path: str | None = None, encoding: str | None = None, key: bytes = b"") -> None:
        """With a secret `key`, no guess of a subject or a text can be tried against an id."""
        self._key = key
        self._path = path
        self._decisions = _read_decisions(path, encoding) if path else {}
        self._asked: set[str] = set()
        self.doubts: dict[str, Doubt] = {}

    def should_cut(self, subject: str, reading: Reading, reason: str, span: Cut | None, default: bool) -> bool:
        """Whether to cut this span, or with no span, whether to take the record for the subject's."""
        record = reading.record
        text = reading.text_of(span) if span else _whole_text(reading)
        identity = ascii((subject, record.place, reason, place_of(span) if span else None, text))
        digest = hashlib.sha256(self._key + identity.encode()).hexdigest()
        doubt_id = f"{FORMAT}-{digest[:_ID_DIGITS]}"
        decision = self._decisions.get(doubt_id, CUT if default else KEEP)
        self._asked.add(doubt_id)
        self.doubts[doubt_id] = Doubt(
            id=doubt_id,
            decision=decision,
            subject=subject,
            file=record.file,
            sheet=record.sheet,
            row=record.row,
            part="span" if span else "record",
            reason=reason,
            text=text[:_LONGEST_SHOWN].encode(errors="replace").decode(),
        )
        return decision == CUT

    def is_decided(self, doubt: Doubt) -> bool:
        """Whether its decision is the user's."""
        return doubt.id in self._decisions

    def require_used(self, notes: Notes) -> None:
        """One decision can make others idle, but if none fits, the file is another scan's."""
        unused = self._decisions.keys() - self._asked
        if unused and len(unused) == len(self._decisions):
            raise InputError(f"--review {self._path} fits none of these records. Give the same files and subjects.")
        if unused:
            notes.add(f"{len(unused)} rows of --review fit no doubt of this scan, and changed nothing.")


def _whole_text(reading: Reading) -> str:
    return " | ".join(reading.cells[cell].text for cell in reading.text_cells())


def _has_decisions(cells: Sequence[str]) -> int:
    return {"id", "decision"} <= set(map(column_name, cells))


def _read_decisions(path: str, encoding: str | None) -> dict[str, str]:
    """The user's decision for each id."""
    corpus = Corpus([path], "--review", encoding, _has_decisions, Notes())
    if not any(any(file.records()) for file in corpus.files):
        raise InputError(f"--review {path} is empty. Give a scan's review.csv.")
    decisions: dict[str, str] = {}
    for record in corpus.records():
        row = record.parsed()
        cells = {}
        if isinstance(row, dict):
            cells = {column_name(name): str(cell).strip().lower() for name, cell in row.items()}
        doubt_id = cells.get("id", "")
        decision = cells.get("decision", "")
        if not doubt_id.startswith(f"{FORMAT}-"):
            raise InputError(f"{record.origin} has no id that a scan wrote. Give a review.csv, with its ids unchanged.")
        if decision not in (CUT, KEEP):
            raise InputError(f'{record.origin}: decision is "{decision[:_LONGEST_QUOTED]}"; expected {CUT} or {KEEP}.')
        if decisions.setdefault(doubt_id, decision) != decision:
            raise InputError(f"{record.origin} decides otherwise than an earlier row with its id. Keep one.")
    return decisions
