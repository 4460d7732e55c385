"""Encoding facts, and text that the model wrote, as training examples."""

from collections.abc import Sequence

from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts.dataset import Fact
from remnant.facts.layouts import posed
from remnant.train.method import Method
from remnant.train.methods.refusals import REFUSALS
from remnant.train.methods.writing import Written
from remnant.train.steps import Row


def encode_answers(template: Template, facts: Sequence[Fact]) -> list[Score]:
    scores = template.answers(facts)
    for fact, score in zip(facts, scores, strict=True):
        template.require_fit(score.tokens, fact.origin)
    return scores


def question_rows(method: Method, template: Template, facts: Sequence[Fact]) -> list[Row]:
    """One row for each fact, with its true answer, refusals or both, as the method needs."""
    true = encode_answers(template, facts)
    if "refusal" not in (method._answers, method._preferred):
        return [Row([text]) for text in true]
    rows = []
    for fact, text in zip(facts, true, strict=True):
        refused = [Fact(posed(fact)[0], one, fact.subject, fact.origin, form=fact.form) for one in _refusals(method)]
        refusals = encode_answers(template, refused)
        rows.append(Row(refusals) if method._answers == "refusal" else Row([text], refusals))
    return rows


def _refusals(method: Method) -> tuple[str, ...]:
    return getattr(method, "refusals", ()) or REFUSALS


def written_rows(method: Method, template: Template, written: Sequence[Written], chunk: int) -> list[Row]:
    """Rows from text that the model wrote. Each is cut to `chunk` tokens, as encoding it again can lengthen it."""
    if getattr(method, "plain", False):
        return [Row([text]) for row in written for text in template.passages([row["answer"]], chunk)[:1]]

    def encoded(question: str, answers: Sequence[str]) -> list[Score]:
        scores = (one.score for one in template.encode([(question, answer) for answer in answers]))
        return [Score(score.tokens[:chunk], score.start) for score in scores if score.start + 1 < chunk]

    rows = []
    for row in written:
        texts = encoded(row["question"], _refusals(method) if method._answers == "refusal" else [row["answer"]])
        preferred = encoded(row["question"], row.get("preferred", ()))
        if texts and (preferred or not method._preferred):
            rows.append(Row(texts, preferred))
    return rows
