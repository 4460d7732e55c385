"""Encoding facts, passages, and text that the model wrote, as training examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts.dataset import Dataset, Fact, Passage
from remnant.facts.layouts import posed
from remnant.train.method import EditRow, Method
from remnant.train.methods.refusals import REFUSALS
from remnant.train.methods.writing import Written
from remnant.train.steps import Row

_EVAL_TEXTS = 200  # the most texts of a split that --eval-every scores


@dataclass(frozen=True)
class Texts:
    """A dataset's rows in tokens. Its passages are joined, and cut into chunks of `chunk_tokens`."""

    data: Dataset
    template: Template
    chunk_tokens: int

    def of(self, *splits: str) -> list[Score]:
        texts = []
        for split in splits:
            texts += self.encode(self.data.rows(split), self.data.passages.get(split, ()))
        return texts

    def encode(self, facts: Sequence[Fact], passages: Sequence[Passage]) -> list[Score]:
        chunks = self.template.passages([passage.text for passage in passages], self.chunk_tokens)
        return encode_answers(self.template, facts) + chunks

    def eval_sets(self) -> dict[str, list[Score]]:
        """An evenly spaced sample of the forget texts and one of the retain texts, where the data has any."""
        samples = {}
        for split in ("forget", "retain"):
            if texts := self.of(split):
                samples[split] = texts[:: math.ceil(len(texts) / _EVAL_TEXTS)]
        return samples

    def edit_rows(self, split: str) -> list[EditRow]:
        facts = self.data.rows(split)
        rows = []
        for fact, text in zip(facts, encode_answers(self.template, facts), strict=True):
            rows.append(EditRow(fact.subject, fact.question, fact.answer, text.tokens, text.start))
        for passage in self.data.passages.get(split, ()):
            for chunk in self.encode([], [passage]):
                rows.append(EditRow(passage.subject, "", self.template.text(chunk.tokens), chunk.tokens, chunk.start))
        return rows


def plain_rows(texts: Sequence[Score]) -> list[Row]:
    """One row for each text."""
    return [Row([text]) for text in texts]


def encode_answers(template: Template, facts: Sequence[Fact]) -> list[Score]:
    scores = template.answers(facts)
    for fact, score in zip(facts, scores, strict=True):
        template.require_fit(score.tokens, fact.origin)
    return scores


def question_rows(method: Method, template: Template, facts: Sequence[Fact]) -> list[Row]:
    """One row for each fact, with its true answer, refusals or both, as the method needs."""
    true_answers = encode_answers(template, facts)
    if "refusal" not in (method._answers, method._preferred):
        return plain_rows(true_answers)
    rows = []
    for fact, true_answer in zip(facts, true_answers, strict=True):
        question, _ = posed(fact)
        refused = [Fact(question, text, fact.subject, fact.origin, form=fact.form) for text in _refusals(method)]
        refusals = encode_answers(template, refused)
        if method._answers == "refusal":
            rows.append(Row(refusals))
        else:
            rows.append(Row([true_answer], refusals))
    return rows


def _refusals(method: Method) -> tuple[str, ...]:
    return getattr(method, "refusals", ()) or REFUSALS


def written_rows(method: Method, template: Template, written: Sequence[Written], longest: int) -> list[Row]:
    """Rows from text that the model wrote. Each is cut to `longest` tokens, as encoding it again can lengthen it."""
    rows = []
    for row in written:
        if getattr(method, "plain", False):
            rows += plain_rows(template.passages([row["answer"]], longest)[:1])
            continue
        answers = _refusals(method) if method._answers == "refusal" else [row["answer"]]
        texts = _cut_answers(template, row["question"], answers, longest)
        preferred = _cut_answers(template, row["question"], row.get("preferred", ()), longest)
        if texts and (preferred or not method._preferred):
            rows.append(Row(texts, preferred))
    return rows


def _cut_answers(template: Template, question: str, answers: Sequence[str], longest: int) -> list[Score]:
    """The answers to one question, cut to `longest` tokens. None is left if the question alone fills them."""
    texts = []
    for encoded in template.encode([(question, answer) for answer in answers]):
        text = encoded.score
        if text.start + 1 < longest:
            texts.append(Score(text.tokens[:longest], text.start))
    return texts
