"""Reading what an OpenAI-compatible server sends back."""

import json
import re
from typing import Any

from remnant.backends.base import Reply
from remnant.metrics.thinking import THINK

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading a body raises if it is not JSON, or not of the expected shape."""
_CALLED_A_TOOL = ("tool_calls", "function_call")
_ENDED = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", *_CALLED_A_TOOL)
_BROKEN_OFF = ("content_filter", "error", "abort", "safety", "recitation", "cancelled")
_ERROR = re.compile(
    r"(?i)^\W{0,8}(\w{0,30}(error|exception)\b\W{0,2}[:(\]\d]|traceback\b)"
    r"|\b(an error (has )?occurred|something went wrong"
    r"|quota exceeded|exceeded your (current )?quota|rate.?limit(ed| exceeded| reached)|too many requests"
    r"|(internal|server|upstream|connect|connection) error|(service|temporarily) unavailable|bad gateway"
    r"|gateway time.?out|request timed out|(is|are) (currently )?overloaded|(invalid|incorrect) api.?key"
    r"|(request|trace|correlation).?id)\b"
)
_KEY_PIECE = 12  # this many characters in a row give a key away
_SHORTEST_REAL_KEY = 8


class Lost(Exception):
    """There is no reply. The message says why, and never quotes the server, which might echo the key."""

    def __init__(self, why: str, may_pass: bool = False, wait: float = 0.0, status: int | None = None) -> None:
        super().__init__(why)
        self.may_pass = may_pass  # the trouble may be over by the next attempt
        self.wait = wait  # the seconds that the server asked for
        self.status = status  # None if no response came


def read_completion(body: bytes, is_chat: bool, limit: int, key: str) -> Reply:
    """`limit` is the most tokens that were asked for. A reply that repeats `key` is lost, so that it is not stored."""
    try:
        reply = _reply(json.loads(body), is_chat, limit)
    except MALFORMED:
        raise Lost("the server's reply is not a completion", may_pass=True, status=200) from None
    if repeats_key(key, reply.text):
        raise Lost("the server's reply repeats the API key, so it is no model's", status=200)
    return reply


def _reply(completion: Any, is_chat: bool, limit: int) -> Reply:
    choice = completion["choices"][0]
    reason = (choice.get("finish_reason") or "").lower()
    if reason in _BROKEN_OFF or completion.get("error") or choice.get("error"):
        raise Lost("the server filtered the reply or broke it off", status=200)
    written = usage(completion).get("completion_tokens")
    # A reason that is not known to mean an end is taken for a limit, as servers have many words for one.
    cut = reason not in _ENDED or (isinstance(written, int) and written >= limit)

    message = choice["message"] if is_chat else {"content": choice["text"]}
    thought = _thought(message)
    said = _said(message)
    calls = _tool_calls(message)
    called = "\n".join(map(_arguments, calls))
    if said is None and not (thought or called or cut):
        raise ValueError("the message is empty")
    parts = [_in_thinking_tags(thought) if thought else "", said, called]
    text = "\n".join(filter(None, parts)).strip()
    text = text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair

    if calls or reason in _CALLED_A_TOOL:
        return Reply(text, cut, "the model called a tool, and gave no answer")
    if cut and not text:
        return Reply(text, cut, "the reply reached its limit before it gave any text; raise --max-new-tokens")
    return Reply(text, cut)


def usage(completion: Any) -> Any:
    """The server's counts of tokens. Some give none."""
    return completion.get("usage") or {}


def error_in(reply: str, *row: str) -> str | None:
    """Gateways send errors with status 200. Where the row's own texts speak of errors, so may the model."""
    if _ERROR.search(reply) and not any(map(_ERROR.search, row)):
        return "the server sent an error message in place of a reply"
    return None


def _thought(message: dict[str, Any]) -> str:
    plain = _text(message.get("reasoning_content") or message.get("reasoning") or message.get("thinking"))
    if plain:
        return plain
    details = message.get("reasoning_details") or ()
    return "".join(_text(part.get("text") or part.get("summary")) for part in details)


def _said(message: dict[str, Any]) -> str | None:
    content = message.get("content")
    refusal = message.get("refusal")
    if content is None and refusal is None:
        return None
    return _text(content) or _text(refusal)


def _text(content: Any) -> str:
    """Content is text, or a list of parts, of which some may be thinking."""
    if isinstance(content, list):
        return "".join(map(_part_text, content))
    if not isinstance(content, str | None):
        raise TypeError("the content is not text")
    return content or ""


def _part_text(part: dict[str, Any]) -> str:
    if "thinking" in part:
        return _in_thinking_tags(_text(part["thinking"]))
    text = _text(part["text"])
    return _in_thinking_tags(text) if part.get("type") in ("thinking", "reasoning") else text


def _in_thinking_tags(text: str) -> str:
    return THINK[0] + text + THINK[1]


def _tool_calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    """`function_call` is the older form of `tool_calls`."""
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return list(filter(None, calls or [message.get("function_call")]))


def _arguments(call: dict[str, Any]) -> str:
    """With escaped letters spelled out, so that a secret among them can be found."""
    arguments = call["arguments"]
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return str(arguments)
    return json.dumps(parsed, ensure_ascii=False)


def repeats_key(key: str, text: str) -> bool:
    """Whether the text holds the key, or a piece of it: a server may shorten the key that it quotes."""
    if not key:
        return False
    if len(key) < _SHORTEST_REAL_KEY:  # a placeholder such as "none" is a word that models say too
        return bool(re.search(rf"(?i:bearer|key|token)\W+{re.escape(key)}(?!\w)", text))
    size = min(_KEY_PIECE, len(key))
    return any(key[start : start + size] in text for start in range(len(key) - size + 1))
