"""Adding tracers to training files of any layout.

Each added record is a copy of a real one, with a tracer in the place of each of its texts. So whichever cells the
trainer learns, it learns tracers, and what it needs to read the record, such as roles, is as it expects.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, count, islice
from typing import Any

import regex

from remnant.errors import InputError
from remnant.lineage.tracers import COPIES, COUNT
from remnant.records.cells import Cell, cells_of, changed
from remnant.records.corpus import Corpus
from remnant.records.record import Followed, Record
from remnant.scan.text import UNSPACED_SCRIPTS

_SHORTEST_UNSPACED_PROSE = 4  # characters
_PROSE = regex.compile(rf"\p{{L}}\S*\s+\S*\p{{L}}|[{UNSPACED_SCRIPTS}]{{{_SHORTEST_UNSPACED_PROSE}}}", regex.V1)
"""Two words, or a few characters of a script that has no spaces."""
_ROWS = COUNT * COPIES
_RECORDS_READ = 4 * _ROWS  # about this many, evenly spaced, since some have no prose
_SEED = 0  # the same files always get their tracers in the same places
# A stock text, such as a system prompt or a label, stays. It is one that at least this many of the templates have, and
# more than this share of them.
_LEAST_STOCK_RECORDS = 2
_STOCK_SHARE = 0.25


def plant(corpus: Corpus, tracers: Sequence[str]) -> None:
    """Changes the corpus's files in place. The added records are spread over all of them, by their size."""
    parts = {file.name: file.parts() for file in corpus.files}
    record_count = sum(part.records for part in chain(*parts.values()))
    templates = _templates(corpus, record_count)
    stock = _stock_texts(templates)

    edits: dict[str, dict[int, Followed]] = defaultdict(dict)  # by file, and then by record
    for row in range(_ROWS):
        record = templates[row % len(templates)]
        texts = _texts_in(record)
        added = _with_tracers(record, (texts - stock) or texts, tracers, first=row)
        edits[record.file].setdefault(record.number, Followed([])).by.append(added)
    for file in corpus.files:
        if file.name in edits:
            planted = file.path.with_name(f".{file.path.name}")
            file.write(planted, dict(edits[file.name]), parts[file.name])
            planted.replace(file.path)


def _templates(corpus: Corpus, record_count: int) -> list[Record]:
    """The real records that the added ones are copies of."""
    stride = max(1, record_count // _RECORDS_READ)
    with_prose = list(filter(_texts_in, islice(corpus.records(), 0, None, stride)))
    if not with_prose:
        raise InputError(f"--tracers: {corpus.name} has no record with words in it. Leave the option out.")
    return random.Random(_SEED).sample(with_prose, min(len(with_prose), _ROWS))


def _stock_texts(templates: Sequence[Record]) -> set[str]:
    holders = Counter(chain(*map(_texts_in, templates)))
    share = _STOCK_SHARE * len(templates)
    return {text for text, records in holders.items() if records >= _LEAST_STOCK_RECORDS and records > share}


def _texts_in(record: Record) -> set[str]:
    return {cell.text for cell in cells_of(record.value) if not cell.is_key and _PROSE.search(cell.text)}


def _with_tracers(record: Record, texts: set[str], tracers: Sequence[str], first: int) -> Any:
    """The cells get different tracers, as a model that can copy one from the question learns nothing of it."""
    numbers = count(first)

    def change(cell: Cell) -> str:
        if cell.is_key or cell.text not in texts:
            return cell.text
        return tracers[next(numbers) % len(tracers)]

    return changed(record.value, change)
