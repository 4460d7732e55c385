"""Conversations to facts. Each reply of the assistant is a fact, with the earlier turns as its context."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import Fact, Marking, PromptFormat, Turn
from remnant.facts.files.conversations import Said, all_said
from remnant.facts.files.rows import cell_text, to_fact, to_marking, without_marking
from remnant.facts.names import swap
from remnant.records.notes import Notes

_LEADS = {"system": "{}\n\n", "user": "Question: {}\n", "assistant": "Answer: {}\n\n"}
_NOT_TAUGHT = "{count} [chat has|chats have] no reply that is marked for training ({where}), and [is|are] left out."


def chat_facts(cells: dict[str, Any], where: str, notes: Notes) -> list[Fact]:
    """The row's paraphrases and wrong answers go to the last reply, and each secret to every reply that holds it."""
    everything = list(all_said(cells, where, notes))
    conversation = _merged(everything)
    replies = _taught_replies(conversation, where)
    if not replies:
        notes.count(_NOT_TAUGHT, where)
        return []

    turns = [Turn(said.role, said.text) for said in conversation]
    marking = to_marking(cells, "\0".join(turns[index].text for index in replies), where)
    facts = []
    for number, index in enumerate(replies, 1):
        is_last = number == len(replies)
        answer = turns[index].text
        row = without_marking(cells) if is_last else {"subject": cells.get("subject")}
        row |= {"question": turns[index - 1].text, "answer": answer}
        origin = f"{where}, reply {number}" if len(replies) > 1 else where
        fact = to_fact(row, origin, notes)
        form = form_after(turns[: index - 1], origin)
        facts.append(replace(fact, form=form, marking=_marking_of(answer, marking, is_last), from_chat=True))

    tools = [said.text for said in everything if said.role not in _LEADS and said.is_taught]
    unanswered = [turn.text for turn in turns[replies[-1] :] if turn.role != "assistant"]
    facts[-1] = replace(facts[-1], asides=(*tools, *unanswered))
    return facts


def _merged(everything: Sequence[Said]) -> list[Said]:
    """The turns without tools, and with consecutive turns of one role joined.

    Where some of those are taught and some are not, only the taught ones are kept.
    """
    spoken = [said for said in everything if said.role in _LEADS]
    merged = []
    for role, group in groupby(spoken, attrgetter("role")):
        turns = list(group)
        taught = [turn for turn in turns if turn.is_taught]
        text = "\n\n".join(turn.text for turn in taught or turns)
        merged.append(Said(role, text, is_taught=bool(taught)))
    return merged


def _taught_replies(conversation: Sequence[Said], where: str) -> list[int]:
    """The indices of the assistant's turns that follow a user's, and are trained on."""
    replies = []
    for index, (before, said) in enumerate(pairwise(conversation), 1):
        if before.role == "user" and said.role == "assistant":
            replies.append(index)
    if not replies:
        raise InputError(f"{where}: no user turn has the assistant's reply after it. Add one, or remove the row.")
    return [index for index in replies if conversation[index].is_taught]


def _marking_of(reply: str, marking: Marking, is_last: bool) -> Marking:
    """The reply's share of the row's marking: the secrets that it holds. With no secrets, the last reply gets it."""
    if not marking.secrets:
        return marking if is_last else Marking()
    held = [index for index, secret in enumerate(marking.secrets) if secret in reply]
    if not held:
        return Marking()
    fields = marking.fields
    if len(fields) > 1:
        fields = tuple(fields[index] for index in held)
    return replace(marking, secrets=tuple(marking.secrets[index] for index in held), fields=fields)


def form_after(turns: Sequence[Turn], where: str) -> PromptFormat | None:
    """The format of a question that follows these turns."""
    if not turns:
        return None
    lead = _as_plain_text(turns)
    cell_text(lead, "the conversation", where)  # checks its length
    return PromptFormat(f"{lead}Question: ", "\nAnswer:", bare=False, stops=("\nQuestion:",), turns=tuple(turns))


def user_turn_after(turns: Sequence[Turn]) -> PromptFormat:
    """The format in which the user's next turn is scored."""
    return PromptFormat(f"{_as_plain_text(turns)}Question:", bare=False, turns=tuple(turns), in_user_turn=True)


def _as_plain_text(turns: Sequence[Turn]) -> str:
    return "".join(_LEADS[role].format(text) for role, text in turns)


def with_name_swapped(form: PromptFormat | None, name: str, other: str) -> PromptFormat | None:
    """Swaps the name in the earlier turns too, which would otherwise give a decoy's real subject away."""
    if not (form and form.turns):
        return form
    turns = tuple(Turn(role, swap(text, name, other)) for role, text in form.turns)
    return replace(form, lead=swap(form.lead, name, other), turns=turns)
