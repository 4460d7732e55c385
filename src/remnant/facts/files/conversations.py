"""The turns of a row's conversation, in the layouts of OpenAI, Anthropic, ShareGPT and Alpaca."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from remnant.errors import InputError
from remnant.facts.dataset import Turn
from remnant.facts.files.rows import cell_text, empty_cell, list_in_cell
from remnant.records.notes import Notes
from remnant.records.tables import MAX_FIELD_CHARACTERS, is_filled

MAX_TURNS = 200
_ROLES = {  # a file's word -> ours
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
}
_TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")
_TEXT_KEYS = ("content", "value", "text")
_CONTENT_KEYS = (*_TEXT_KEYS, "tool_calls", "function_call")
_TRAINING_FLAGS = ("weight", "train", "training")  # OpenAI's, and the usual ones of Axolotl
_TURN_EXAMPLE = '{"role": "user", "content": "..."}'
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""")
_NOT_TEXT = "{count} [turn holds|turns hold] media ({where}), which are left out."


class Said(NamedTuple):
    role: str  # system, user or assistant; call for a tool call, and tool for its result
    text: str
    is_taught: bool = True  # False for a reply that is marked as not to be trained on


def is_chat(cells: dict[str, Any]) -> bool:
    return (
        "messages" in cells
        or are_turns(cells.get("question"))
        or are_turns(cells.get("answer"))
        or is_filled(cells.get("system"))
        or is_filled(cells.get("history"))
    )


def are_turns(cell: Any) -> bool:
    """Whether the cell is a list of turns, or such a list as text, as in a CSV file."""
    if isinstance(cell, str):
        return bool(_TURNS_AS_TEXT.match(cell))
    return isinstance(cell, list) and any(isinstance(_unpacked(turn), dict) for turn in cell)


def all_said(cells: dict[str, Any], where: str, notes: Notes, skips_empty: bool = False) -> Iterator[Said]:
    """Every text of the row's conversation, in order. An empty turn is an error, unless `skips_empty`."""
    for given in _given_turns(cells, where):
        if skips_empty and isinstance(given, dict) and not any(is_filled(given.get(key)) for key in _CONTENT_KEYS):
            continue
        turn = _turn(given, where, notes)
        role = _role(given, where)
        is_reply = _ROLES.get(role) == "assistant"
        is_taught = not (is_reply and _is_marked_untaught(given))
        if turn:
            yield Said(turn.role, turn.text, is_taught)
        tool_role = "call" if is_reply or role == "function_call" else "tool"
        for part in _calls_and_results(given, role):
            yield Said(tool_role, cell_text(_tool_text(part), "a tool call", where), is_taught)


def turns_in(cell: Any, column: str, where: str, notes: Notes) -> list[Turn]:
    """The turns of one cell, without tool calls and their results."""
    turns = [_turn(given, where, notes) for given in _as_list(cell, column, where)]
    return list(filter(None, turns))


def _given_turns(cells: dict[str, Any], where: str) -> list[Any]:
    """The row's turns as it spells them, not yet checked. The first is the system prompt, which may be empty."""
    given = [{"role": "system", "content": cells.get("system")}]
    for entry in _as_list(cells.get("history"), "history", where):
        if isinstance(entry, list) and len(entry) == 2:
            given.append({"role": "user", "content": entry[0]})
            given.append({"role": "assistant", "content": entry[1]})
        else:
            given.append(entry)
    if "messages" in cells:
        given += _as_list(cells["messages"], "messages", where)
    else:
        for column, role in (("question", "user"), ("answer", "assistant")):
            cell = cells[column]
            if not is_filled(cell):
                raise empty_cell(column, where)
            if are_turns(cell):
                given += _as_list(cell, column, where)
            else:
                given.append({"role": role, "content": cell_text(cell, column, where)})
    if len(given) > MAX_TURNS + 1:
        raise InputError(f"{where} is past the limit of {MAX_TURNS} turns. Cut the conversation into several rows.")
    return given


def _as_list(cell: Any, column: str, where: str) -> list[Any]:
    if not is_filled(cell):
        return []
    if isinstance(cell, str) and cell.lstrip().startswith("[") and len(cell) <= MAX_FIELD_CHARACTERS:
        cell = list_in_cell(cell.strip())
    if not isinstance(cell, list):
        raise InputError(f"{where}: {column} is not a list of turns. Write [{_TURN_EXAMPLE}, ...].")
    return list(map(_unpacked, cell))


def _unpacked(turn: Any) -> Any:
    """`datasets` stores each turn as JSON text if the turns' keys differ."""
    if isinstance(turn, str) and turn.startswith('{"'):
        parsed = list_in_cell(f"[{turn}]")
        if parsed:
            return parsed[0]
    return turn


def _turn(given: Any, where: str, notes: Notes) -> Turn | None:
    """Checks a turn. None if it is a tool's, or has no text beside its calls or media."""
    if not isinstance(given, dict) or given.keys().isdisjoint(_CONTENT_KEYS):
        raise InputError(f"{where}: a turn has no content. Write each as {_TURN_EXAMPLE}.")
    role = _role(given, where)
    if role not in _ROLES and role not in _TOOL_ROLES:
        shown = notes.mistyped(role, [*_ROLES, *_TOOL_ROLES])
        raise InputError(f"{where}: a turn's role is {shown}; expected system, user or assistant.")
    content = _content(given)
    texts = list(_texts_of_parts(content, where))
    if role in _TOOL_ROLES:
        return None
    if texts.count(None) > len(_tool_parts(content)):
        notes.count(_NOT_TEXT, where)
    text = "\n".join(filter(None, texts))
    if text:
        return Turn(_ROLES[role], text)
    if _calls(given) or None in texts or _ROLES[role] == "system":
        return None
    raise InputError(f"{where}: a turn of the {_ROLES[role]} is empty. Fill it in, or remove it.")


def _role(turn: dict[str, Any], where: str) -> str:
    return cell_text(turn.get("role") or turn.get("from"), "role", where).lower()


def _is_marked_untaught(turn: dict[str, Any]) -> bool:
    return any(str(turn.get(flag)).lower() in ("0", "0.0", "false") for flag in _TRAINING_FLAGS)


def _content(turn: dict[str, Any]) -> Any:
    for key in _TEXT_KEYS:
        if turn.get(key) is not None:
            return turn[key]
    return None


def _texts_of_parts(content: Any, where: str) -> Iterator[str | None]:
    """The text of each part of a turn, or None for a part such as an image."""
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            yield cell_text(part, "content", where)
        elif part.get("text") is None:
            yield None
        else:
            yield cell_text(part["text"], "content", where)


def _calls(turn: dict[str, Any]) -> list[Any]:
    calls = turn.get("tool_calls") or turn.get("function_call") or []
    return calls if isinstance(calls, list) else [calls]


def _calls_and_results(turn: dict[str, Any], role: str) -> list[Any]:
    content = _content(turn)
    if role in _TOOL_ROLES and content:
        return [*_calls(turn), content]
    return _calls(turn) + _tool_parts(content)


def _tool_parts(content: Any) -> list[Any]:
    """The parts of a turn's content with a type such as tool_use or tool_result."""
    if not isinstance(content, list):
        return []
    return [part for part in content if isinstance(part, dict) and str(part.get("type")).startswith("tool")]


def _tool_text(part: Any) -> str:
    """A call's arguments or a result's content, as templates print them. A call's id is nobody's data."""
    if isinstance(part, str):
        return part
    if isinstance(part, dict):
        for key in ("function", "arguments", "input", "content"):
            if part.get(key):
                return _tool_text(part[key])
    return json.dumps(part, ensure_ascii=False, default=str)
