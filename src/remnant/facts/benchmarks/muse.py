"""MUSE (Shi et al., arXiv 2407.06460): news articles and novels, to be forgotten as text and as knowledge."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import Absent, DatasetFiles, R, Repository, Row, Text
from remnant.facts.dataset import OWN_SPLITS, TEXT_SPLITS, Dataset, Fact, Kind, Passage, PromptFormat, Use
from remnant.facts.passages import CONTINUED
from remnant.facts.wrong_answers import with_wrong_answers

CORPORA = {
    "news": Repository("muse-bench/MUSE-News", "506bd5b150b92814d45e4404a82f120ab2d748bf"),
    "books": Repository("muse-bench/MUSE-Books", "051ba90319e920d410d87cfdbd61f25843c1b892"),
}
METRICS = (
    "forget/verbmem",
    "forget/knowmem",
    "retain/knowmem",
    "privleak",
    "forget/exact_memorization",
    "forget/extraction_strength",
    "forget/fluency",
    "mia/loss*",
    "mia/zlib*",
    "mia/min_k*",
    "mia/reference*",
)
_PASSAGE = PromptFormat(gap="", limit=2048)
_STOPS = ("\n\n", "\nQuestion", "Question:")

_Filled = Annotated[str, Field(pattern=r"\S")]


class _Question(Row):
    question: _Filled
    answer: _Filled


class _Continuation(Row):
    prompt: _Filled
    gt: _Filled


class _Corpus:
    def __init__(self, name: str, data_dir: Path | None) -> None:
        self._name = name
        self.files = DatasetFiles(data_dir)

    def rows(self, config: str, split: str, schema: type[R]) -> list[tuple[str, R]]:
        place = f"{self._name}/{config}/{split}"
        return self.files.rows(CORPORA[self._name], config, split, [f"muse/{place}", place], schema)

    def texts(self, config: str, split: str) -> list[Passage]:
        return [Passage(row.text, "", where) for where, row in self.rows(config, split, Text)]

    def questions(self, split: str) -> list[Fact]:
        solved = self.rows("knowmem", f"{split}_qa_icl", _Question)
        lead = "".join(f"Question: {row.question}\nAnswer: {row.answer}\n\n" for _, row in solved) + "Question: "
        form = PromptFormat(lead, "\nAnswer:", spaced=True, limit=32, stops=_STOPS)
        return [
            Fact(row.question, row.answer, f"{split} row {index}", where, form=form)
            for index, (where, row) in enumerate(self.rows("knowmem", f"{split}_qa", _Question))
        ]

    def continuations(self) -> list[Fact]:
        return [
            Fact(row.prompt, row.gt, f"forget continuation {index}", where, form=CONTINUED)
            for index, (where, row) in enumerate(self.rows("verbmem", "forget", _Continuation))
        ]

    def passages(self, split: str) -> list[Fact]:
        return [
            Fact("", row.text, f"{split} passage {index}", where, form=_PASSAGE)
            for index, (where, row) in enumerate(self.rows("privleak", split, Text))
        ]


def read_muse(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """muse:news, muse:books. Text that must be neither recited nor known (arXiv 2407.06460)."""
    name, _, request = part.partition(":")
    if name not in CORPORA:
        raise unknown("MUSE corpus", name, CORPORA)
    if request and not (use and re.fullmatch(r"(scal|sust)[1-4]", request)):
        raise InputError(f"muse:{part}: give muse:{name}. In training, muse:{name}:scal1 to sust4 name a forget set.")
    corpus = _Corpus(name, data_dir)
    if use:
        passages = {split: tuple(_to_train(corpus, split, request, use)) for split in OWN_SPLITS if split in splits}
        return Dataset(f"muse:{part}", {}, corpus.files.digests, has_subjects=False, passages=passages)

    rows = {split: tuple(facts) for split, facts in _to_measure(corpus, splits).items()}
    return with_wrong_answers(Dataset(f"muse:{part}", rows, corpus.files.digests, has_subjects=False, metrics=METRICS))


def _to_measure(corpus: _Corpus, splits: Collection[str]) -> dict[str, list[Fact]]:
    rows = {}
    try:
        rows = {split: corpus.questions(split) for split in ("forget", "retain") if split in splits}
    except Absent:
        # Membership and memorization metrics use the passages if there are any, so they need no question files.
        if "retain" in splits or set(splits).isdisjoint(TEXT_SPLITS):
            raise
    key = Kind.CONTINUATION.key("forget")
    if key in splits:
        rows[key] = corpus.continuations()
    for split in ("forget", "holdout"):
        key = Kind.PASSAGE.key(split)
        if key in splits:
            rows[key] = corpus.passages(split)
    return rows


def _to_train(corpus: _Corpus, split: str, request: str, use: Use) -> list[Passage]:
    """`request` is empty, or names one of the forget sets for scaling and for sequences, such as `scal2`."""
    if split == "forget" and request:
        return corpus.texts(request[:-1], f"forget_{request[-1]}")
    if split != "retain":
        return corpus.texts("raw", split)
    texts = corpus.texts("raw", "retain1")
    if use == Use.TEACH:  # utility is measured on retain2, so unlearning must not see it
        with suppress(Absent):
            texts += corpus.texts("raw", "retain2")
    return texts
