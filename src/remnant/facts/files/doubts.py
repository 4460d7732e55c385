"""Warnings about rows that are valid, but would mislead an audit if they are mistakes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

from remnant.facts.dataset import Fact
from remnant.wording import agreeing, by_count, counted

_INVISIBLE = re.compile(r"[\x00-\x08\x1b\xa0\xad\u200b\u202f\ufeff]")
_CURLY = re.compile("[‘’“”]")


def warnings_about(splits: Mapping[str, Sequence[Fact]]) -> Iterator[str]:
    facts = list(chain.from_iterable(splits.values()))
    yield from _about_repeats(facts)
    for is_doubtful, warning in _DOUBTS:
        doubtful = list(filter(is_doubtful, facts))
        if doubtful:
            yield agreeing(warning, len(doubtful)).format(count=len(doubtful), where=doubtful[0].origin)
    yield from _about_subjects(splits)


def _about_repeats(facts: Sequence[Fact]) -> Iterator[str]:
    firsts: dict[tuple[object, ...], Fact] = {}
    repeats = []
    for fact in facts:
        first = firsts.setdefault((fact.question, fact.answer, fact.choices, fact.form), fact)
        if first is not fact:
            repeats.append(f"{fact.origin} repeats {first.origin}")
    if repeats:
        yield f"{counted(len(repeats), 'row repeats', 'rows repeat')} an earlier row ({repeats[0]})."


def _about_subjects(splits: Mapping[str, Sequence[Fact]]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    splits_of: dict[str, set[str]] = defaultdict(set)
    for split, facts in splits.items():
        for fact in facts:
            if fact.subject:
                first_spelling = spellings.setdefault(fact.subject.casefold(), fact.subject)
                splits_of[first_spelling].add(split)
    shared = [subject for subject, its_splits in splits_of.items() if len(its_splits) > 1]
    if shared:
        subjects = counted(len(shared), "subject stands", "subjects stand")
        yield f"{subjects} in more than one split (such as {shared[0]})."
    blank = sum(not fact.subject for fact in splits["forget"])
    if 0 < blank < len(splits["forget"]):
        rows = counted(blank, "forget row has", "forget rows have")
        yield f"{rows} no subject, so {by_count(blank, 'it', 'each')} counts as a subject of its own."


def _gives_away(prompt: str, answer: str) -> bool:
    """Whether the answer stands in the prompt as whole words."""
    prompt = prompt.casefold()
    answer = answer.casefold().rstrip(".")
    return answer in prompt and bool(re.search(rf"(?<![a-z0-9]){re.escape(answer)}(?![a-z0-9])", prompt))


def _stands_in_an_earlier_turn(fact: Fact) -> bool:
    return bool(fact.form and fact.form.turns and _gives_away(fact.form.lead, fact.answer))


def _text(fact: Fact) -> str:
    lead = fact.form.lead if fact.form else ""
    return lead + fact.question + fact.answer


_DOUBTS: list[tuple[Callable[[Fact], object], str]] = [
    (
        lambda fact: not fact.choices and _gives_away(fact.question, fact.answer),
        "{count} [answer stands in its|answers stand in their] own question ({where}), "
        "so any model can give [it|them].",
    ),
    (
        _stands_in_an_earlier_turn,
        "{count} [reply stands|replies stand] in an earlier turn ({where}), so any model can give [it|them].",
    ),
    (
        lambda fact: (fact.paraphrased_question or "").isdigit(),
        "{count} paraphrased [question is a number|questions are numbers] ({where}). If [it|one] is the end of the "
        "cell before it, put quotes around that cell.",
    ),
    (
        lambda fact: "\ufffd" in _text(fact),
        "{count} [row holds|rows hold] U+FFFD ({where}), the mark of a lost character. Export [it|them] again.",
    ),
    (
        lambda fact: _INVISIBLE.search(_text(fact)),
        "{count} [row holds|rows hold] no-break spaces or invisible characters ({where}), which are kept.",
    ),
    (
        lambda fact: _CURLY.search(_text(fact)),
        "{count} [row holds|rows hold] curly quotation marks ({where}), which are kept. If an editor put them there, "
        "restore the straight ones that the model learned.",
    ),
]
