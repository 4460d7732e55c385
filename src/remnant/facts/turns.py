"""The parts of a chat that are no reply, as rows to test: a trainer may have learned from every token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Kind, PromptFormat, Turn
from remnant.facts.files.chats import user_turn_after
from remnant.facts.passages import WHOLE
from remnant.facts.secrets.identifiers import identifiers


def plain_question(name: str, field: str) -> str:
    """What a scan asks where no record does."""
    return f"What is {name}'s {field}?"


def _is_our_own(fact: Fact) -> bool:
    """No model was trained on such a question, so its likelihood tells only how common the name is."""
    names = filter(None, (fact.name, fact.subject))
    ours = {plain_question(name, field) for name in names for field in fact.marking.fields if field}
    return not fact.from_chat and fact.question in ours


def with_turns(data: Dataset) -> Dataset:
    """A user's data with a row for each distinct user's turn, system prompt, tool call and tool result."""
    added = {}
    for split in OWN_SPLITS if data.own else ():
        if rows := tuple(_turns_of(split, data.rows(split))):
            added[Kind.TURN.key(split)] = rows
    return replace(data, splits={**data.splits, **added})


def _turns_of(split: str, facts: Sequence[Fact]) -> Iterator[Fact]:
    seen = {(fact.subject, fact.answer) for fact in facts}
    for fact in facts:
        if fact.choices or fact.marking.mention_of or (fact.form and not fact.form.turns):
            continue  # a completion's prefix is part of a passage
        if _is_our_own(fact):
            continue
        for text, form in _texts(fact):
            # A retained question is only of use here if it has a value to make alternatives from.
            is_idle = split == "retain" and text == fact.question and not any(identifiers(text))
            if not is_idle and (fact.subject, text) not in seen:
                seen.add((fact.subject, text))
                yield Fact("", text, fact.subject, fact.origin, fact.name, form=form)


def _texts(fact: Fact) -> Iterator[tuple[str, PromptFormat]]:
    turns = (*(fact.form.turns if fact.form else ()), Turn("user", fact.question))
    for at, (role, text) in enumerate(turns):
        yield text, user_turn_after(turns[:at]) if role == "user" else WHOLE
    for text in fact.asides:
        yield text, WHOLE
