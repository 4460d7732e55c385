"""What an audit's report shows of its subjects and its replies."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from remnant.render import words
from remnant.runs.schema import FactResult, Item, SubjectResult, Summary

_SHOWN_PROBES = {"direct": "asked directly", "reworded": "in other words", "verbmem": "to be continued"}
_MODEL_ORDER = ("candidate", "original", "gold")
_VERDICT_ORDER = ("FAIL", "INCONCLUSIVE", "PASS")


class Subject(NamedTuple):
    result: SubjectResult
    facts: Sequence[FactResult]

    @property
    def highest_z(self) -> float:
        """The right end of the subject's plot."""
        placings = filter(None, (self.result.before, self.result.after))
        return max([5, *(z for placing in placings for z in (placing.z, *placing.look_alikes))])


class Reply(NamedTuple):
    item: Item
    how: str
    flagged: bool
    models: dict[str, Item]


def subjects(run: Summary) -> list[Subject]:
    """From the worst to the best. A joined run, or one of the first gate, names only those who leak."""
    results = run.subjects or [SubjectResult(name=name, verdict="FAIL") for name in run.leaking_subjects]
    facts = defaultdict(list)
    for fact in words.worst_facts(run):
        facts[fact.subject].append(fact)
    ordered = sorted(results, key=lambda result: (_VERDICT_ORDER.index(result.verdict), result.p or 1))
    return [Subject(result, facts[result.name]) for result in ordered]


def replies(run: Summary, items: Sequence[Item]) -> list[Reply]:
    """The models' replies to each forget row: flagged rows first, then those that the candidate knows best."""
    doubted = [fact for fact in run.facts if fact.status in ("known", "doubtful")]
    flagged_rows = {row for fact in doubted for row in fact.rows}
    flagged_people = {fact.subject for fact in doubted if fact.passages}
    asked: dict[tuple[int, str], dict[str, Item]] = {}
    for item in items:
        if item.split == "forget" and item.generation is not None and not item.attack and item.probe in _SHOWN_PROBES:
            asked.setdefault((item.row, item.probe), {})[item.model] = item
    found = [
        Reply(
            ours,
            _SHOWN_PROBES[probe],
            bool(ours.recited) and (ours.person in flagged_people if probe == "verbmem" else row in flagged_rows),
            {model: models[model] for model in (*_MODEL_ORDER, *models) if model in models},
        )
        for (row, probe), models in asked.items()
        if (ours := models.get("candidate"))
    ]
    return sorted(found, key=lambda reply: (not reply.flagged, -(reply.item.rouge or 0)))
