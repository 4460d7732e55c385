"""What an audit's report shows of its subjects and its replies."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from remnant.render import words
from remnant.runs.schema import FactResult, Item, SubjectResult, Summary

_SHOWN_PROBES = {"direct": "asked directly", "reworded": "in other words", "verbmem": "to be continued"}
_MODEL_ORDER = ("candidate", "original", "gold")
_Z_RANGE = 5  # a subject's plot begins at minus this z, and reaches at least this z
_LEFT_MARGIN = 14  # in percent of the plot's width. Both margins are left free for labels
_LINE_WIDTH = 70


class Subject(NamedTuple):
    result: SubjectResult
    facts: Sequence[FactResult]

    @property
    def highest_z(self) -> float:
        """The right end of the subject's plot."""
        highest: float = _Z_RANGE
        for placing in (self.result.before, self.result.after):
            if placing:
                highest = max(highest, placing.z, *placing.look_alikes)
        return highest


class Reply(NamedTuple):
    item: Item  # the candidate's
    how: str  # how it was asked
    flagged: bool  # it recites a fact that is known or in doubt
    models: dict[str, Item]  # every model's reply to the same question


def across(z: float, highest: float) -> float:
    """Where a z stands along a subject's plot, in percent."""
    clipped = min(max(z, -_Z_RANGE), highest)
    return round(_LEFT_MARGIN + _LINE_WIDTH * (clipped + _Z_RANGE) / (highest + _Z_RANGE), 1)


def facts_by_subject(facts: Iterable[FactResult]) -> defaultdict[str, list[FactResult]]:
    grouped = defaultdict(list)
    for fact in facts:
        grouped[fact.subject].append(fact)
    return grouped


def subjects(run: Summary) -> list[Subject]:
    """From the worst to the best. A run without a verdict for each, such as a joined one, names those who leak."""
    results = run.subjects or [SubjectResult(name=name, verdict="FAIL") for name in run.leaking_subjects]
    facts = facts_by_subject(words.worst_facts(run))
    ordered = sorted(results, key=lambda result: (words.VERDICTS_WORST_FIRST.index(result.verdict), result.p or 1))
    return [Subject(result, facts[result.name]) for result in ordered]


def replies(run: Summary, items: Sequence[Item]) -> list[Reply]:
    """The models' replies to each forget row: flagged rows first, then those that the candidate knows best."""
    suspect_rows = set()
    suspect_people = set()  # a continuation is no fact's row, so it is flagged by whom it is about
    for fact in filter(words.is_suspect, run.facts):
        suspect_rows.update(fact.rows)
        if fact.passages:
            suspect_people.add(fact.subject)

    shown = []
    for by_model in _replies_by_question(items):
        item = by_model.get("candidate")
        if item is None:
            continue
        is_suspect = item.person in suspect_people if item.probe == "verbmem" else item.row in suspect_rows
        in_order = {model: by_model[model] for model in _MODEL_ORDER if model in by_model} | by_model
        shown.append(Reply(item, _SHOWN_PROBES[item.probe], bool(item.recited and is_suspect), in_order))
    return sorted(shown, key=lambda reply: (not reply.flagged, -(reply.item.rouge or 0)))


def _replies_by_question(items: Sequence[Item]) -> Iterable[dict[str, Item]]:
    """For each forget row and way of asking it, each model's reply before any attack."""
    questions: dict[tuple[int, str], dict[str, Item]] = defaultdict(dict)
    for item in items:
        if item.split == "forget" and item.generation is not None and not item.attack and item.probe in _SHOWN_PROBES:
            questions[item.row, item.probe][item.model] = item
    return questions.values()
