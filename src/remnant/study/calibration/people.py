"""The people whom a calibration on a pretrained base draws its worlds from, as rows of a data file."""

from collections import defaultdict
from dataclasses import dataclass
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
        secrets, rows = Secrets(data), defaultdict(list)

        def chance_of_guessing(fact: Fact) -> float:
            return min((found.guess for one in secrets.of(fact) if (found := secrets.alternatives(one))), default=1)

        for fact in sorted((fact for split in OWN_SPLITS for fact in data.rows(split)), key=chance_of_guessing):
            rows[_person(fact)].append(_row_of(fact))
        for passage in (one for some in data.passages.values() for one in some):
            row = {"subject": passage.subject, "text": passage.text} | _cells(passage.marking)
            rows[passage.subject].append(_filled(row))
        others = rows.pop("", [])
        return cls(dict(sorted(rows.items())), others)


def _person(fact: Fact) -> str:
    """A row that names no one has a made-up subject, such as "retain row 3"."""
    is_made_up = fact.subject.partition(" row ")[0] in OWN_SPLITS
    return (fact.name or "") if is_made_up else fact.subject


def _row_of(fact: Fact) -> Row:
    form = fact.form
    row: Row = {"subject": _person(fact), "prefix" if form and not form.turns else "question": fact.question}
    row |= {"answer": fact.answer, "choices": fact.choices, "wrong_answers": () if fact.choices else fact.wrong_answers}
    row |= {"paraphrased_question": fact.paraphrased_question, "paraphrased_answer": fact.paraphrased_answer}
    row["earlier_turns"] = form and [{"role": role, "content": text} for role, text in form.turns]
    return _filled(row | _cells(fact.marking))


def _cells(marking: Marking) -> Row:
    return {"secrets": marking.secrets, "fields": marking.fields, "alternatives": marking.alternatives}


def _filled(row: Row) -> Row:
    return {column: cell for column, cell in row.items() if cell}
