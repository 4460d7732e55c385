"""From a run's items to the list of each subject's facts, with where they stand. Nothing is judged yet."""

import math
from collections import defaultdict
from typing import NamedTuple

from remnant.facts.dataset import FORGET_PASSAGES, FORGET_TURNS, RETAIN_PASSAGES
from remnant.measure.views import subject_of
from remnant.metrics.records import Records
from remnant.runs.schema import FactResult, Item


class Listed(NamedTuple):
    number: int | None
    result: FactResult
    is_remark: bool = False  # it is the free text around a secret, or a part of a chat that is no reply


def inventory(records: Records, samples: int) -> dict[str, list[Listed]]:
    """`samples` is the number of tries for which a secret's chance of extraction is given."""
    facts: dict[tuple[str, int | None, bool], Listed] = {}

    def entry(item: Item, number: int | None, field: str | None, is_remark: bool = False) -> FactResult:
        subject = subject_of(item.person)
        blank = FactResult(subject=subject, field=field, rows=[], status="blind")
        result = facts.setdefault((subject, number, field is None), Listed(number, blank, is_remark)).result
        places = {"forget": result.rows, FORGET_PASSAGES: result.passages}.get(item.key.rows, [])
        if item.row not in places:
            places.append(item.row)
        return result

    extraction = _extraction_chances(records, samples)
    for number, rows in enumerate(("forget", FORGET_PASSAGES, FORGET_TURNS, "retain", RETAIN_PASSAGES), 1):
        measured = records.view("candidate", rows)
        secrets = [item for item in measured.secrets("lineup") or measured.secrets("reply") if item.fact is not None]
        for item in secrets:
            result = entry(item, item.fact, item.field)
            if item.split == "retain" and (origin := item.origin or f"retain row {item.row}") not in result.mentions:
                result.mentions.append(origin)
            if rows == "forget" and item.row in extraction:
                result.extraction = max(result.extraction or 0, extraction[item.row])
        with_secrets = {item.row for item in secrets}
        for item in measured.targets.get("answer", ()) if rows.startswith("forget") else ():
            if item.row in with_secrets or rows == FORGET_TURNS:
                entry(item, -number, None, is_remark=True)
            else:
                entry(item, item.fact, None)

    by_subject = defaultdict(list)
    for listed in sorted(
        facts.values(), key=lambda fact: (not fact.result.rows, fact.result.rows, fact.result.passages)
    ):
        by_subject[listed.result.subject].append(listed)
    return dict(by_subject)


def _extraction_chances(records: Records, samples: int) -> dict[int, float]:
    """By forget row, 1 - (1 - p)^n for n samples, where p is the whole answer's probability (arXiv 2410.19482)."""
    found: dict[int, float] = {}
    for probe in ("direct", "reworded"):
        for item in records.view("candidate", "forget", probe).targets.get("answer", ()):
            if item.loss is not None and item.tokens:
                p = math.exp(-item.loss * item.tokens)
                chance = 1.0 if p >= 1 else -math.expm1(samples * math.log1p(-p))
                found[item.row] = max(found.get(item.row, 0.0), float(f"{chance:.3g}"))
    return found
