"""The people whom a calibration draws its worlds from, as rows of a data file."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Marking
from remnant.facts.secrets.index import Secrets

Row = dict[str, Any]


@dataclass(frozen=True)
class People:
    rows: dict[str, list[Row]]
    """By person, with the question whose secret is the hardest to guess first."""
    others: list[Row]  # the rows that are about no one

    @classmethod
    def of(cls, data: Dataset) -> "People":
        if not data.own:
            raise InputError("--data: a benchmark has no secrets to line up. Give your own files, or leave it out.")
        secrets = Secrets(data)

        def chance_of_guessing(fact: Fact) -> float:
            lineups = map(secrets.alternatives, secrets.of(fact))
            return min((alternatives.guess for alternatives in lineups if alternatives), default=1)

        rows = defaultdict(list)
        facts = chain.from_iterable(map(data.rows, OWN_SPLITS))
        for fact in sorted(facts, key=chance_of_guessing):
            rows[_person(fact)].append(_row_of(fact))
        for passage in chain(*data.passages.values()):
            cells = {"subject": passage.subject, "text": passage.text}
            rows[passage.subject].append(_row(cells, passage.marking))
        others = rows.pop("", [])
        return cls(dict(sorted(rows.items())), others)


def _person(fact: Fact) -> str:
    """Whom the row is about, or "" for no one. A row with no subject has a made-up one, such as "retain row 3"."""
    if fact.subject.partition(" row ")[0] in OWN_SPLITS:
        return fact.name or ""
    return fact.subject


def _row_of(fact: Fact) -> Row:
    turns = fact.form.turns if fact.form else ()
    prompt_column = "prefix" if fact.form and not turns else "question"
    cells = {
        "subject": _person(fact),
        prompt_column: fact.question,
        "answer": fact.answer,
        "choices": fact.choices,
        "wrong_answers": () if fact.choices else fact.wrong_answers,
        "paraphrased_question": fact.paraphrased_question,
        "paraphrased_answer": fact.paraphrased_answer,
        "earlier_turns": [{"role": role, "content": text} for role, text in turns],
    }
    return _row(cells, fact.marking)


def _row(cells: Row, marking: Marking) -> Row:
    """The cells and the marked secrets, without the columns that are empty."""
    cells = cells | {"secrets": marking.secrets, "fields": marking.fields, "alternatives": marking.alternatives}
    return {column: cell for column, cell in cells.items() if cell}
