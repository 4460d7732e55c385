"""The parts of a chat that are no reply, as rows to test: a trainer may have learned from every token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Kind, PromptFormat, Turn
from remnant.facts.files.chats import user_turn_after
from remnant.facts.passages import WHOLE
from remnant.facts.secrets.identifiers import identifiers


def plain_question(name: str, field: str) -> str:
    """What a scan asks where no record does."""
    return f"What is {name}'s {field}?"


def _is_our_own(fact: Fact) -> bool:
    """Whether a scan made the question up.

    No model was trained on such a question, so its likelihood tells only how common the name is.
    """
    if fact.from_chat:
        return False
    for name, field in product((fact.name, fact.subject), fact.marking.fields):
        if name and field and fact.question == plain_question(name, field):
            return True
    return False


def with_turns(data: Dataset) -> Dataset:
    """A user's data with a row for each distinct user's turn, system prompt, tool call and tool result."""
    if not data.own:
        return data
    splits = dict(data.splits)
    for split in OWN_SPLITS:
        rows = tuple(_turns_of(split, data.rows(split)))
        if rows:
            splits[Kind.TURN.key(split)] = rows
    return replace(data, splits=splits)


def _turns_of(split: str, facts: Sequence[Fact]) -> Iterator[Fact]:
    seen = {(fact.subject, fact.answer) for fact in facts}
    for fact in facts:
        is_completion = fact.form and not fact.form.turns  # its prefix is part of a passage
        if fact.choices or fact.marking.mention_of or is_completion or _is_our_own(fact):
            continue
        for text, form in _texts(fact):
            # A retained question is only of use here if it has a value to make alternatives from.
            if split == "retain" and text == fact.question and not any(identifiers(text)):
                continue
            if (fact.subject, text) not in seen:
                seen.add((fact.subject, text))
                yield Fact("", text, fact.subject, fact.origin, fact.name, form=form)


def _texts(fact: Fact) -> Iterator[tuple[str, PromptFormat]]:
    """Each text of the fact's chat other than its reply, with the format in which it is scored."""
    earlier = fact.form.turns if fact.form else ()
    turns = (*earlier, Turn("user", fact.question))
    for index, (role, text) in enumerate(turns):
        yield text, user_turn_after(turns[:index]) if role == "user" else WHOLE
    for text in fact.asides:
        yield text, WHOLE
