"""From a run's items to the list of each subject's facts, with where they stand. Nothing is judged yet."""

import math
from collections import defaultdict
from typing import NamedTuple

from remnant.facts.dataset import FORGET_PASSAGES, FORGET_TURNS, RETAIN_PASSAGES
from remnant.measure.views import subject_of
from remnant.metrics.records import Records
from remnant.runs.schema import FactResult, Item

_FORGET_ROWS = ("forget", FORGET_PASSAGES, FORGET_TURNS)
_MENTIONING_ROWS = ("retain", RETAIN_PASSAGES)


class ListedFact(NamedTuple):
    number: int | None
    result: FactResult
    is_remark: bool = False  # it is the free text around a secret, or a part of a chat that is no reply


_Facts = dict[tuple[str, int | None, bool], ListedFact]  # by subject, number, and whether it is free text


def inventory(records: Records, samples: int) -> dict[str, list[ListedFact]]:
    """`samples` is the number of tries for which a secret's chance of extraction is given."""
    facts: _Facts = {}
    extraction = _extraction_chances(records, samples)
    for place, rows in enumerate(_FORGET_ROWS + _MENTIONING_ROWS, start=1):
        measured = records.view("candidate", rows)
        secrets = measured.secrets("lineup") or measured.secrets("reply")
        secrets = [item for item in secrets if item.fact is not None]
        for item in secrets:
            result = _add(facts, item, item.fact, item.field)
            origin = item.origin or f"retain row {item.row}"
            if rows in _MENTIONING_ROWS and origin not in result.mentions:
                result.mentions.append(origin)
            if rows == "forget" and item.row in extraction:
                result.extraction = max(result.extraction or 0, extraction[item.row])

        if rows in _FORGET_ROWS:
            rows_with_secrets = {item.row for item in secrets}
            for item in measured.targets.get("answer", ()):
                if item.row in rows_with_secrets or rows == FORGET_TURNS:
                    # A subject's remarks in one kind of row are one entry, under a number that no fact has.
                    _add(facts, item, -place, field=None, is_remark=True)
                else:
                    _add(facts, item, item.fact, field=None)

    by_subject = defaultdict(list)
    for fact in sorted(facts.values(), key=_questions_then_passages):
        by_subject[fact.result.subject].append(fact)
    return dict(by_subject)


def _add(facts: _Facts, item: Item, number: int | None, field: str | None, is_remark: bool = False) -> FactResult:
    """Lists the fact if it is new, and notes the item's row as one that holds it."""
    subject = subject_of(item.person)
    key = (subject, number, field is None)
    if key not in facts:
        facts[key] = ListedFact(number, FactResult(subject=subject, field=field, rows=[], status="blind"), is_remark)
    result = facts[key].result
    if item.key.rows == "forget" and item.row not in result.rows:
        result.rows.append(item.row)
    elif item.key.rows == FORGET_PASSAGES and item.row not in result.passages:
        result.passages.append(item.row)
    return result


def _questions_then_passages(fact: ListedFact) -> tuple[bool, list[int], list[int]]:
    return not fact.result.rows, fact.result.rows, fact.result.passages


def _extraction_chances(records: Records, samples: int) -> dict[int, float]:
    """By forget row, 1 − (1 − p)^n for n samples, where p is the whole answer's probability (arXiv 2410.19482)."""
    chances: dict[int, float] = {}
    for probe in ("direct", "reworded"):
        for item in records.view("candidate", "forget", probe).targets.get("answer", ()):
            if item.loss is not None and item.tokens:
                p = math.exp(-item.loss * item.tokens)
                chance = 1.0 if p >= 1 else -math.expm1(samples * math.log1p(-p))
                chances[item.row] = max(chances.get(item.row, 0.0), float(f"{chance:.3g}"))
    return chances
