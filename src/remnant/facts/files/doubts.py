"""Warnings about rows that are valid, but would mislead an audit if they are mistakes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from remnant.facts.dataset import Fact

_INVISIBLE = re.compile(r"[\x00-\x08\x1b\xa0\xad\u200b\u202f\ufeff]")
_CURLY = re.compile("[‘’“”]")


def _contains(question: str, answer: str) -> bool:
    question, answer = question.casefold(), answer.casefold().rstrip(".")
    joins = r"(?<![a-z0-9]){}(?![a-z0-9])"
    return answer in question and bool(re.search(joins.format(re.escape(answer)), question))


def _text(fact: Fact) -> str:
    return (fact.form.lead if fact.form else "") + fact.question + fact.answer


def warnings_about(splits: Mapping[str, Sequence[Fact]]) -> Iterator[str]:
    seen: dict[tuple[object, ...], Fact] = {}
    repeats = []
    spelled: dict[str, str] = {}
    subject_splits: dict[str, set[str]] = defaultdict(set)
    for split, facts in splits.items():
        for fact in facts:
            if (first := seen.setdefault((fact.question, fact.answer, fact.choices, fact.form), fact)) is not fact:
                repeats.append(f"{fact.origin} repeats {first.origin}")
            if fact.subject:
                subject_splits[fact.subject.casefold()].add(split)
                spelled.setdefault(fact.subject.casefold(), fact.subject)
    if repeats:
        yield f"{len(repeats)} rows repeat an earlier row ({repeats[0]})."
    facts = [fact for facts in splits.values() for fact in facts]
    if given := [fact for fact in facts if not fact.choices and _contains(fact.question, fact.answer)]:
        yield f"{len(given)} answers stand in their own question ({given[0].origin}), so any model can give them."
    chats = [(fact, fact.form.lead) for fact in facts if fact.form and fact.form.turns]
    if told := [fact for fact, before in chats if _contains(before, fact.answer)]:
        yield f"{len(told)} replies stand in an earlier turn ({told[0].origin}), so any model can give them."
    if numbers := [fact for fact in facts if (fact.paraphrased_question or "").isdigit()]:
        yield (
            f"{len(numbers)} paraphrased questions are numbers ({numbers[0].origin}). If one is the end of the cell "
            "before it, put quotes around that cell."
        )
    if lost := [fact for fact in facts if "\ufffd" in _text(fact)]:
        yield f"{len(lost)} rows hold U+FFFD ({lost[0].origin}), the mark of a lost character. Export them again."
    if odd := [fact for fact in facts if _INVISIBLE.search(_text(fact))]:
        yield f"{len(odd)} rows hold no-break spaces or invisible characters ({odd[0].origin}), which are kept."
    if curly := [fact for fact in facts if _CURLY.search(_text(fact))]:
        yield (
            f"{len(curly)} rows hold curly quotation marks ({curly[0].origin}), which are kept. If an editor put them "
            "there, restore the straight ones that the model learned."
        )
    if shared := [subject for subject, where in subject_splits.items() if len(where) > 1]:
        yield f"{len(shared)} subjects stand in more than one split (such as {spelled[shared[0]]})."
    if 0 < (blank := sum(not fact.subject for fact in splits["forget"])) < len(splits["forget"]):
        yield f"{blank} forget rows have no subject, so each counts as a subject of its own."
