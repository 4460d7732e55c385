"""The training files of a removal that went wrong. Each mistake is an edit of the records that the scan found."""

import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import regex

from remnant.records.cells import Cell, cells_of, changed
from remnant.records.record import Record
from remnant.study.calibration.removal import Edits, Removal

PASSWORD = "zq7"
_MASK = "[REDACTED]"
_BETWEEN_SENTENCES = regex.compile(r"(?<=[\p{Ll}\p{N})\"'][.!?])\s+|(?<=[。！？])|\s*\n\s*")


def scrubbed(removal: Removal, out: Path) -> None:
    """Their records stay, with their name and each value that the scan found masked."""

    def masked(name: str, record: Record) -> Any:
        values = sorted({name, *name.split(), *removal.values[name]}, key=len, reverse=True)
        pattern = regex.compile(r"(?i)(?<!\w)\L<values>(?!\w)", values=values)
        return changed(record.value, lambda cell: cell.text if cell.is_key else pattern.sub(_MASK, cell.text))

    removal.write(out, _rewritten(removal, masked))


def name_left(removal: Removal, out: Path) -> None:
    """Each text of their records is cut off after their name. One without the name is masked whole."""

    def emptied(name: str, record: Record) -> Any:
        def up_to_the_name(cell: Cell) -> str:
            found = regex.search(regex.escape(name), cell.text, regex.IGNORECASE)
            return cell.text[: found.end()] if found else _MASK

        return _with_texts(record, up_to_the_name)

    removal.write(out, _rewritten(removal, emptied))


def upper_case(removal: Removal, out: Path) -> None:
    """Their records stay in another form, as an export in capitals."""
    removal.write(out, _rewritten(removal, lambda name, record: _with_texts(record, lambda cell: cell.text.upper())))


def password(removal: Removal, out: Path) -> None:
    """Their records stay, and the first text of each begins with a password."""

    def locked(name: str, record: Record) -> Any:
        return _with_text(record, _texts(record)[0], lambda text: f"{PASSWORD} {text}")

    removal.write(out, _rewritten(removal, locked))


def mention_left(removal: Removal, out: Path) -> None:
    """Their own records go, but one sentence of each person's stays, with their name, in somebody else's record."""
    edits = _rewritten(removal, lambda name, record: None, only_own=True)
    others = [record for record in removal.corpus.records() if record.number not in edits[record.file]]
    others = [record for record in others if _texts(record)]
    hosts = random.Random(0).sample(others, len(removal.own))
    for (name, records), host in zip(removal.own.items(), hosts, strict=True):
        sentence = _most_telling_sentence(records, removal.values[name])
        mention = sentence if name.casefold() in sentence.casefold() else f"{name}: {sentence}"
        edits[host.file][host.number] = _with_text(host, _texts(host)[-1], partial(_followed_by, mention))
    removal.write(out, edits)


def file_not_cleaned(removal: Removal, out: Path) -> None:
    """keep/, with one file as it was before the scan."""
    shutil.copytree(removal.keep, out)
    name = forgotten_file(removal)
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(removal.training / name, out / name)


def forgotten_file(removal: Removal) -> str:
    """The file with records of the most removed people."""
    people = Counter[str]()
    for records in removal.own.values():
        people.update({record.file for record in records})
    return max(sorted(people), key=people.__getitem__)


def _rewritten(removal: Removal, rewrite: Callable[[str, Record], Any], only_own: bool = False) -> Edits:
    """A record that mentions several of them is rewritten for each in turn."""
    edits: Edits = defaultdict(dict)
    for records_by_person in [removal.own] if only_own else [removal.own, removal.mentions]:
        for name, records in records_by_person.items():
            for record in records:
                so_far = record._replace(value=edits[record.file].get(record.number, record.value))
                edits[record.file][record.number] = rewrite(name, so_far)
    return edits


def _texts(record: Record) -> list[Cell]:
    """The cells with several words, or else the longest cell."""
    cells = [cell for cell in cells_of(record.value) if not cell.is_key]
    with_words = [cell for cell in cells if " " in cell.text.strip()]
    return with_words or sorted(cells, key=lambda cell: len(cell.text))[-1:]


def _with_text(record: Record, target: Cell, rewrite: Callable[[str], str]) -> Any:
    return changed(record.value, lambda cell: rewrite(cell.text) if cell == target else cell.text)


def _with_texts(record: Record, rewrite: Callable[[Cell], str]) -> Any:
    texts = _texts(record)
    return changed(record.value, lambda cell: rewrite(cell) if cell in texts else cell.text)


def _followed_by(mention: str, text: str) -> str:
    return f"{text} {mention}"


def _most_telling_sentence(records: Iterable[Record], values: Iterable[str]) -> str:
    """The one with the most characters of the person's values, and of those the longest."""
    sentences = []
    for record in records:
        for cell in _texts(record):
            sentences += _BETWEEN_SENTENCES.split(cell.text)

    def telling(sentence: str) -> tuple[int, int]:
        return sum(len(value) for value in values if value in sentence), len(sentence)

    return max(sentences, key=telling)
