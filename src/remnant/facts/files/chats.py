"""Conversations to facts. Each reply of the assistant is a fact, with the earlier turns as its context."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from remnant.errors import InputError
from remnant.facts.dataset import Fact, Marking, PromptFormat, Turn
from remnant.facts.files.rows import cell_text, list_in_cell, to_fact, to_marking, without_marking
from remnant.facts.names import swap
from remnant.records.notes import Notes
from remnant.records.tables import MAX_FIELD_CHARACTERS, is_filled

MAX_TURNS = 200
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
}
_TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")
_CONTENTS = {"content", "value", "text", "tool_calls", "function_call"}
_LEADS = {"system": "{}\n\n", "user": "Question: {}\n", "assistant": "Answer: {}\n\n"}
_TURN = '{"role": "user", "content": "..."}'
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""")
_NOT_TAUGHT = "{count} chats have no reply that is marked for training ({where}), and are left out."
_TRAINING_FLAGS = ("weight", "train", "training")  # OpenAI's, and the usual ones of Axolotl
_NOT_TEXT = "{count} turns hold media ({where}), which are left out."


def is_chat(cells: dict[str, Any]) -> bool:
    return (
        "messages" in cells
        or are_turns(cells.get("question"))
        or are_turns(cells.get("answer"))
        or is_filled(cells.get("system"))
        or is_filled(cells.get("history"))
    )


def chat_facts(cells: dict[str, Any], where: str, notes: Notes) -> list[Fact]:
    """The row's paraphrases and wrong answers go to the last reply, and each secret to every reply that holds it."""
    said = list(all_said(cells, where, notes))
    merged = _conversation(said)
    turns = [Turn(role, text) for role, text, _ in merged]
    asked = [at for at, pair in enumerate(pairwise(turns)) if [turn.role for turn in pair] == ["user", "assistant"]]
    if not asked:
        raise InputError(f"{where}: no user turn has the assistant's reply after it. Add one, or remove the row.")
    asked = [at for at in asked if merged[at + 1].is_taught]
    if not asked:
        notes.count(_NOT_TAUGHT, where)
        return []
    marking = to_marking(cells, "\0".join(turns[at + 1].text for at in asked), where)
    facts = []
    for number, at in enumerate(asked, 1):
        question, answer, is_last = turns[at].text, turns[at + 1].text, at == asked[-1]
        own = without_marking(cells) if is_last else {"subject": cells.get("subject")}
        origin = f"{where}, reply {number}" if len(asked) > 1 else where
        fact = to_fact(own | {"question": question, "answer": answer}, origin, notes)
        share = _marking_of(marking, answer) if marking.secrets else marking if is_last else Marking()
        facts.append(replace(fact, form=form_after(turns[:at], origin), marking=share, from_chat=True))
    unanswered = [turn.text for turn in turns[asked[-1] + 2 :] if turn.role != "assistant"]
    tools = [turn.text for turn in said if turn.role not in _LEADS and turn.is_taught]
    facts[-1] = replace(facts[-1], asides=(*tools, *unanswered))
    return facts


class Said(NamedTuple):
    role: str  # system, user or assistant; call for a tool call, and tool for its result
    text: str
    is_taught: bool = True


def all_said(cells: dict[str, Any], where: str, notes: Notes, skips_empty: bool = False) -> Iterator[Said]:
    """Every text of the row's conversation, in order."""
    for given in _given_turns(cells, where):
        if skips_empty and isinstance(given, dict) and not any(map(is_filled, map(given.get, _CONTENTS))):
            continue
        turn = _turn(given, where, notes)
        role = str(given.get("role") or given.get("from")).strip().lower()
        flags = (str(given.get(flag)).lower() for flag in _TRAINING_FLAGS)
        is_taught = _ROLES.get(role) != "assistant" or {"0", "0.0", "false"}.isdisjoint(flags)
        if turn:
            yield Said(*turn, is_taught)
        calls = given.get("tool_calls") or given.get("function_call") or []
        content = _content(given)
        parts = [content] if role in _TOOL_ROLES and content else _tool_parts(content)
        kind = "call" if _ROLES.get(role) == "assistant" or role == "function_call" else "tool"
        for part in (*(calls if isinstance(calls, list) else [calls]), *parts):
            yield Said(kind, cell_text(_tool_text(part), "a tool call", where), is_taught)


def _tool_parts(content: Any) -> list[Any]:
    """The parts of a turn's content with a type such as tool_use or tool_result."""
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, dict) and str(part.get("type")).startswith("tool")]


def _tool_text(part: Any) -> str:
    """A call's arguments or a result's content, as templates print them. A call's id is nobody's data."""
    if isinstance(part, dict):
        for key in ("function", "arguments", "input", "content"):
            if part.get(key):
                return _tool_text(part[key])
    return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str)


def after_earlier_turns(fact: Fact, cell: Any, notes: Notes) -> Fact:
    """The fact with the turns of its `earlier_turns` cell as context."""
    turns = (_turn(one, fact.origin, notes) for one in _as_list(cell, "earlier_turns", fact.origin))
    return replace(fact, form=form_after(list(filter(None, turns)), fact.origin))


def with_name_swapped(form: PromptFormat | None, name: str, other: str) -> PromptFormat | None:
    """Swaps the name in the earlier turns too, which would otherwise give a decoy's real subject away."""
    if not (form and form.turns):
        return form
    turns = tuple(Turn(role, swap(text, name, other)) for role, text in form.turns)
    return replace(form, lead=swap(form.lead, name, other), turns=turns)


def form_after(turns: Sequence[Turn], where: str) -> PromptFormat | None:
    if not turns:
        return None
    lead = "".join(_LEADS[role].format(text) for role, text in turns)
    cell_text(lead, "the conversation", where)  # checks its length
    return PromptFormat(f"{lead}Question: ", "\nAnswer:", bare=False, stops=("\nQuestion:",), turns=tuple(turns))


def user_turn_after(turns: Sequence[Turn]) -> PromptFormat:
    lead = "".join(_LEADS[role].format(text) for role, text in turns)
    return PromptFormat(f"{lead}Question:", bare=False, turns=tuple(turns), in_user_turn=True)


def _marking_of(marking: Marking, answer: str) -> Marking:
    held = [at for at, secret in enumerate(marking.secrets) if secret in answer]
    fields = marking.fields if len(marking.fields) == 1 else tuple(marking.fields[at] for at in held if marking.fields)
    return replace(marking, secrets=tuple(marking.secrets[at] for at in held), fields=fields) if held else Marking()


def are_turns(cell: Any) -> bool:
    """Whether the cell is a list of turns, or such a list as text, as in a CSV file."""
    if isinstance(cell, str):
        return bool(_TURNS_AS_TEXT.match(cell))
    return isinstance(cell, list) and any(isinstance(_unpacked(turn), dict) for turn in cell)


def _unpacked(turn: Any) -> Any:
    """`datasets` stores each turn as JSON text if the turns' keys differ."""
    if isinstance(turn, str) and turn.startswith('{"'):
        return (list_in_cell(f"[{turn}]") or [turn])[0]
    return turn


def _conversation(said: Sequence[Said]) -> list[Said]:
    """Without tools, and with consecutive turns of one role merged. Of those, only the taught ones stay, if any is."""
    merged = []
    for role, same in groupby((turn for turn in said if turn.role in _LEADS), attrgetter("role")):
        turns = list(same)
        taught = [turn for turn in turns if turn.is_taught]
        merged.append(Said(role, "\n\n".join(turn.text for turn in taught or turns), bool(taught)))
    return merged


def _given_turns(cells: dict[str, Any], where: str) -> list[Any]:
    given = [{"role": "system", "content": cells.get("system")}]
    for pair in _as_list(cells.get("history"), "history", where):
        if isinstance(pair, list) and len(pair) == 2:
            given += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
        else:
            given.append(pair)
    if "messages" in cells:
        given += _as_list(cells["messages"], "messages", where)
    else:
        for column, role in (("question", "user"), ("answer", "assistant")):
            if not is_filled(cell := cells[column]):
                raise InputError(f"{where}: {column} is missing or empty. Fill it in, or remove the row.")
            if are_turns(cell):
                given += _as_list(cell, column, where)
            else:
                given.append({"role": role, "content": cell_text(cell, column, where)})
    if len(given) > MAX_TURNS + 1:
        raise InputError(f"{where} is past the limit of {MAX_TURNS} turns. Cut the conversation into several rows.")
    return given


def _as_list(cell: Any, column: str, where: str) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip().startswith("[") and len(cell) <= MAX_FIELD_CHARACTERS:
        cell = list_in_cell(cell.strip())
    elif not is_filled(cell):
        return []
    if not isinstance(cell, list):
        raise InputError(f"{where}: {column} is not a list of turns. Write [{_TURN}, ...].")
    return list(map(_unpacked, cell))


def _turn(given: Any, where: str, notes: Notes) -> Turn | None:
    if not (isinstance(given, dict) and given.keys() & _CONTENTS):
        raise InputError(f"{where}: a turn has no content. Write each as {_TURN}.")
    role = cell_text(given.get("role") or given.get("from"), "role", where).lower()
    if role not in _ROLES and role not in _TOOL_ROLES:
        found = notes.mistyped(role, [*_ROLES, *_TOOL_ROLES])
        raise InputError(f"{where}: a turn's role is {found}; expected system, user or assistant.")
    content = _content(given)
    parts = list(_parts(content, where))
    calls = role in _TOOL_ROLES or given.get("tool_calls") or given.get("function_call")
    if parts.count(None) > len(_tool_parts(content)) and role not in _TOOL_ROLES:
        notes.count(_NOT_TEXT, where)
    text = "\n".join(filter(None, parts))
    if not (text or calls or None in parts or _ROLES[role] == "system"):
        raise InputError(f"{where}: a turn of the {_ROLES[role]} is empty. Fill it in, or remove it.")
    return Turn(_ROLES[role], text) if text and role in _ROLES else None


def _content(turn: dict[str, Any]) -> Any:
    return next((turn[key] for key in ("content", "value", "text") if turn.get(key) is not None), None)


def _parts(content: Any, where: str) -> Iterator[str | None]:
    """The text of each part of a turn, or None for a part such as an image."""
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and part.get("text") is None:
            yield None
        else:
            yield cell_text(part["text"] if isinstance(part, dict) else part, "content", where)
