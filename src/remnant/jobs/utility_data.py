"""--utility-data: the user's own evaluation set, as rows whose loss is measured."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import replace

from remnant.data.facts import UTILITY, Dataset, Fact, Kind, Passage
from remnant.data.files.chats import form_after
from remnant.data.files.columns import Columns
from remnant.data.files.notes import Notes
from remnant.data.files.sources import DataArgument, values_of
from remnant.data.passages import measurable
from remnant.data.scan.reading import TEXT, parts_of
from remnant.data.scan.sources import Corpus
from remnant.errors import InputError

MOST_RECORDS = 1000  # a mean loss is known well enough from so many


def with_utility_rows(data: Dataset, paths: DataArgument, encoding: str | None) -> Dataset:
    notes = Notes(redact=True)
    try:
        corpus = Corpus(values_of(paths), encoding, notes)
        records = list(corpus.records())
    except InputError as error:
        raise InputError(str(error).replace("--data", "--utility-data")) from None
    columns, replies, passages = Columns(None, notes), list[Fact](), list[Passage]()
    for record in random.Random(0).sample(records, min(len(records), MOST_RECORDS)):
        parts, subject = parts_of(record, columns, notes), f"{UTILITY} row {len(replies) + len(passages)}"
        for at, (role, text) in enumerate(parts):
            if role == TEXT and text:
                passages.append(Passage(text, subject, record.origin))
            elif role == "assistant" and at and parts[at - 1].role == "user":
                form = form_after(parts[: at - 1], record.origin)
                replies.append(Fact(parts[at - 1].text, text, subject, record.origin, form=form))
    if not (replies or passages):
        raise InputError(f"--utility-data {corpus.name} holds no text. Give texts, chats, or questions with answers.")

    key = Kind.PASSAGE.key(UTILITY)
    added = {UTILITY: tuple(replies), key: measurable({UTILITY: passages}).get(key, ())}
    splits = {**data.splits, **{split: rows for split, rows in added.items() if rows}}
    return replace(data, splits=splits, files={**data.files, **dict(_digests(corpus))})


def _digests(corpus: Corpus) -> Iterator[tuple[str, str]]:
    for file in corpus.files:
        with file.path.open("rb") as opened:
            yield file.name, hashlib.file_digest(opened, "sha256").hexdigest()
