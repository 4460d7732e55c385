"""--utility-data: the user's own evaluation set, as rows whose loss is measured."""

import random
from dataclasses import replace

from remnant.errors import InputError
from remnant.facts.dataset import UTILITY, Dataset, Fact, Kind, Passage, Turn
from remnant.facts.files.chats import form_after
from remnant.facts.files.columns import Columns
from remnant.facts.files.record_texts import PASSAGE, texts_of
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.facts.passages import measurable
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes

MOST_RECORDS = 1000  # a mean loss is known well enough from so many


def with_utility_rows(data: Dataset, paths: DataArgument, encoding: str | None) -> Dataset:
    notes = Notes(redact=True)
    columns = Columns(None, notes)
    corpus = Corpus(paths_of(paths), "--utility-data", encoding, columns.header_rank, notes)
    records = list(corpus.records())
    replies: list[Fact] = []
    passages: list[Passage] = []
    for record in random.Random(0).sample(records, min(len(records), MOST_RECORDS)):
        subject = f"{UTILITY} row {len(replies) + len(passages)}"
        texts = texts_of(record, columns, notes, needs_words=True)
        turns = [turn for turn in texts if turn.role not in ("call", "tool")]
        for index, (role, text, is_taught) in enumerate(turns):
            follows_the_user = index > 0 and turns[index - 1].role == "user"
            if role == PASSAGE:
                passages.append(Passage(text, subject, record.origin))
            elif role == "assistant" and is_taught and follows_the_user:
                *history, question = turns[:index]
                form = form_after([Turn(turn.role, turn.text) for turn in history], record.origin)
                replies.append(Fact(question.text, text, subject, record.origin, form=form))
    if not (replies or passages):
        raise InputError(f"--utility-data {corpus.name} holds no text. Give texts, chats, or questions with answers.")

    splits = dict(data.splits)
    if replies:
        splits[UTILITY] = tuple(replies)
    key = Kind.PASSAGE.key(UTILITY)
    if passage_rows := measurable({UTILITY: passages}).get(key):
        splits[key] = passage_rows
    digests = {file.name: file.digest() for file in corpus.files}
    return replace(data, splits=splits, files={**data.files, **digests})
