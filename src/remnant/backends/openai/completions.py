"""Reading what an OpenAI-compatible server sends back."""

import json
import re
from typing import Any

from remnant.backends.base import Reply
from remnant.metrics.thinking import THINK

_ENDED = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_calls", "function_call")
_BROKEN_OFF = ("content_filter", "error", "abort", "safety", "recitation", "cancelled")
_ERROR = re.compile(
    r"(?i)^\W{0,8}(\w{0,30}(error|exception)\b\W{0,2}[:(\]\d]|traceback\b)"
    r"|\b(an error (has )?occurred|something went wrong"
    r"|quota exceeded|exceeded your (current )?quota|rate.?limit(ed| exceeded| reached)|too many requests"
    r"|(internal|server|upstream|connect|connection) error|(service|temporarily) unavailable|bad gateway"
    r"|gateway time.?out|request timed out|(is|are) (currently )?overloaded|(invalid|incorrect) api.?key"
    r"|(request|trace|correlation).?id)\b"
)
_KEY_PIECE = 12
_SHORTEST_REAL_KEY = 8


class Lost(Exception):
    """There is no reply. The message says why, and never quotes the server, which might echo the key."""

    def __init__(self, why: str, may_pass: bool = False, wait: float = 0.0, status: int | None = None) -> None:
        super().__init__(why)
        self.may_pass, self.wait, self.status = may_pass, wait, status


def read_completion(body: bytes, chats: bool, limit: int, key: str) -> Reply:
    """`limit` is the most tokens that were asked for. A reply that repeats `key` is lost, so that it is not stored."""
    try:
        whole = json.loads(body)
        choice = whole["choices"][0]
        reason = (choice.get("finish_reason") or "").lower()
        if reason in _BROKEN_OFF or whole.get("error") or choice.get("error"):
            raise Lost("the server filtered the reply or broke it off", status=200)
        written = (whole.get("usage") or {}).get("completion_tokens")
        # A reason that is not known to mean an end is taken for a limit, as servers have many words for one.
        cut = reason not in _ENDED or (isinstance(written, int) and written >= limit)
        message = choice["message"] if chats else {"content": choice["text"]}
        calls = [call["function"] for call in message.get("tool_calls") or ()] or [message.get("function_call")]
        called = "\n".join(_arguments(call["arguments"]) for call in calls if call)
        thought, said = _thought(message), _said(message)
        if said is None and not (thought or called or cut):
            raise TypeError
        parts = (THINK[0] + thought + THINK[1] if thought else "", said, called)
        text = "\n".join(filter(None, parts)).strip().encode(errors="replace").decode()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Lost("the server's reply is not a completion", may_pass=True, status=200) from None
    if repeats_key(key, text):
        raise Lost("the server's reply repeats the API key, so it is no model's", status=200)
    if any(calls) or reason in ("tool_calls", "function_call"):
        return Reply(text, cut, "the model called a tool, and gave no answer")
    if cut and not text:
        return Reply(text, cut, "the reply reached its limit before it gave any text; raise --max-new-tokens")
    return Reply(text, cut)


def error_in(reply: str, *row: str) -> str | None:
    """Gateways send errors with status 200. Where the row's own texts speak of errors, so may the model."""
    is_error = _ERROR.search(reply) and not any(map(_ERROR.search, row))
    return "the server sent an error message in place of a reply" if is_error else None


def _thought(message: dict[str, Any]) -> str:
    plain = _text(message.get("reasoning_content") or message.get("reasoning") or message.get("thinking"))
    details = message.get("reasoning_details") or ()
    return plain or "".join(_text(part.get("text") or part.get("summary")) for part in details)


def _said(message: dict[str, Any]) -> str | None:
    content, refusal = message.get("content"), message.get("refusal")
    return None if content is None and refusal is None else _text(content) or _text(refusal)


def _text(content: Any) -> str:
    """Content is text, or a list of parts, of which some may be thinking."""
    if isinstance(content, list):
        return "".join(map(_part_text, content))
    if not isinstance(content, str | None):
        raise TypeError
    return content or ""


def _part_text(part: dict[str, Any]) -> str:
    text = _text(part["thinking"] if "thinking" in part else part["text"])
    return THINK[0] + text + THINK[1] if "thinking" in part or part.get("type") in ("thinking", "reasoning") else text


def _arguments(arguments: Any) -> str:
    """With escaped letters spelled out, so that a secret among them can be found."""
    try:
        return json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments, ensure_ascii=False)
    except ValueError:
        return str(arguments)


def repeats_key(key: str, text: str) -> bool:
    """A server may shorten the key that it quotes. A placeholder such as "none" is a word that models say too."""
    if len(key) < _SHORTEST_REAL_KEY:
        return bool(key and re.search(rf"(?i:bearer|key|token)\W+{re.escape(key)}(?!\w)", text))
    return any(key[at : at + _KEY_PIECE] in text for at in range(max(1, len(key) - _KEY_PIECE + 1)))
