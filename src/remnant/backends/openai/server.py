"""The backend for an OpenAI-compatible server. What it can do is learned from its replies to a greeting."""

import json
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from remnant import progress
from remnant.backends.base import (
    Backend,
    GenerateRequest,
    ModelInfo,
    Reply,
    ScoreRequest,
    TokenScores,
    Unavailable,
    conversation,
    plain_prompt,
)
from remnant.backends.openai.client import Call, Client
from remnant.backends.openai.completions import Lost, error_in, read_completion
from remnant.backends.openai.endpoint import Connection, Endpoint
from remnant.backends.openai.frames import Render, renderers
from remnant.backends.openai.likelihoods import Echo, Forcing, Likelihoods, Text
from remnant.errors import InputError
from remnant.facts.dataset import PromptFormat, Turn
from remnant.metrics.thinking import THINK, sections

_NO_OPENING = Unavailable("this chat server does not let a reply be begun for it", failed=False)
_HELLO, _MARK = "Hello?", "RemnantQuestionMark"
_HELLO_TOKENS = 16  # GPT-5 models refuse a lower limit
_NOT_THINKING = {"enable_thinking": False}


class _Dialect(NamedTuple):
    limit: str  # the name of the longest reply's key
    has_temperature: bool
    others: Mapping[str, float] = {}


_DIALECTS = (
    # Servers take these from the model's own settings, which changes even a greedy reply.
    _Dialect("max_tokens", True, {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}),
    _Dialect("max_tokens", True),
    _Dialect("max_completion_tokens", True),
    _Dialect("max_completion_tokens", False),  # hosted reasoning models
)
"""In the order in which they are tried, for as long as the server calls the request bad."""


class Server(Backend):
    def __init__(self, endpoint: Endpoint, label: str, connection: Connection) -> None:
        self._client = Client(endpoint, connection.concurrency, connection.timeout, connection.scratch)
        self._label, self._connection, self._system = label, connection, connection.system
        self._dialect, self._switches = _DIALECTS[0], dict(connection.extra_body.get("chat_template_kwargs", {}))
        self._likelihoods: Likelihoods | None = None
        self._render: Render | None = None
        self._frame = cache(self._framed)
        self._scored = 0
        self.warnings: list[str] = []
        kind, hello, body = self._greet(("chat", "qa") if connection.template == "auto" else (connection.template,))
        self.info = ModelInfo(kind)
        if kind == "chat" and _thinks(hello) and not self._switches.keys() & _NOT_THINKING:
            # As with local weights, questions are asked with the thinking closed, and one probe opens it.
            self._switches |= _NOT_THINKING
            quiet = self._hello(kind)
            if isinstance(quiet, Lost) or _thinks(quiet[0]):
                del self._switches["enable_thinking"]
            else:
                self.info, body = ModelInfo(kind, thinking_tags=THINK), quiet[1]
        if not self._dialect.has_temperature:
            self.warnings.append(f"The {label} model's server takes no temperature, so its replies are samples.")
        if label not in ("judge", "writer"):
            self._find_likelihoods(body)

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply | Unavailable]:
        calls = [self._call(request, self.info.template) for request in requests]
        replies = self._client.many(filter(None, calls), self._read, f"{self._label}: replies")

        def result(request: GenerateRequest, found: Any) -> Reply | Unavailable:
            if isinstance(found, Lost):
                return Unavailable(str(found))
            reply = Reply(*found)
            error = request.expected and error_in(reply.text, request.question, request.expected.answer)
            return Reply(reply.text, reply.cut and not request.is_whole_at(request.limit), reply.doubt or error)

        return [result(one, replies[call]) if call else _NO_OPENING for one, call in zip(requests, calls, strict=True)]

    def score(self, requests: Sequence[ScoreRequest]) -> Sequence[TokenScores | Unavailable]:
        """The token that ends a reply is never scored, as a server does not say which it is."""
        if self._likelihoods is None:
            return Backend.score(self, requests)
        prompts = [self._prompt(one.question, one.opening, one.format) for one in requests]
        texts = [prompt and Text(*prompt, one.answer) for prompt, one in zip(prompts, requests, strict=True)]
        scores = iter(self._likelihoods.score(list(filter(None, texts)), f"{self._label}: scoring"))
        self._scored += len(texts)
        return [next(scores) if text else Unavailable("the server did not apply its chat template") for text in texts]

    def report(self) -> dict[str, Any]:
        counts, route = self._client.counts, type(self._likelihoods).__name__.lower()
        work = {"scoring": {route: self._scored}} if self._likelihoods else {}
        return {**work, "generation": {"served": counts["computed"] + counts["cached"]}, **counts}

    def _prompt(self, question: str, opening: str, form: PromptFormat | None) -> tuple[str, str] | None:
        """The whole prompt as text, and the space before the answer."""
        if self.info.template == "qa" or (form and form.bare):
            return plain_prompt(question, opening, form, self._system), form.gap if form and not opening else " "
        if (frame := self._frame(form.turns if form else ())) is None:
            return None
        own = form if form and not form.turns else PromptFormat()
        text, begun = frame.replace(_MARK, own.around(question)), " ".join(filter(None, (own.opening, opening)))
        if form and form.in_user_turn:
            text = frame.rpartition(_MARK)[0]
        return (text + begun, " ") if begun else (text.rstrip(" "), text[len(text.rstrip(" ")) :])

    def _framed(self, turns: tuple[Turn, ...]) -> str | None:
        text = self._render and self._render(conversation(_MARK, self._system, turns))
        return text if isinstance(text, str) and _MARK in text else None

    def _call(self, request: GenerateRequest, kind: str) -> Call | None:
        question, form, dialect = request.question, request.format, self._dialect
        body: dict[str, Any] = {"model": self._client.endpoint.model, dialect.limit: request.limit, "stream": False}
        if request.seed is not None:
            body["seed"] = zlib.crc32(f"{request.seed} {request.attempt} {question}".encode()) // 2
        if dialect.has_temperature:
            body |= {"temperature": 0} if request.seed is None else {"temperature": 1, "top_p": 1}
        body |= {**dialect.others, **self._connection.extra_body}
        if kind != "chat" or (self._render and (request.opening or (form and form.bare))):
            prompt = self._prompt(question, request.opening, form) if kind == "chat" else None
            text = prompt[0] if prompt else plain_prompt(question, request.opening, form, self._system).rstrip()
            return Call.to(f"{self._client.endpoint.url}/completions", body | {"prompt": text})
        if request.opening:
            return None
        if self._switches:
            body["chat_template_kwargs"] = self._switches | ({"enable_thinking": True} if request.thinking else {})
        text = plain_prompt(question, form=form) if form and not form.turns else question
        body["messages"] = conversation(text, self._system, form.turns if form else ())
        return Call.to(f"{self._client.endpoint.url}/chat/completions", body)

    def _read(self, call: Call, body: bytes) -> Reply:
        asked = json.loads(call.body)
        return read_completion(body, "messages" in asked, asked[self._dialect.limit], self._client.endpoint.key)

    def _hello(self, kind: str) -> Any:
        """The reply to a greeting and the whole response, or a `Lost`."""
        call = self._call(GenerateRequest(_HELLO, _HELLO_TOKENS), kind)
        assert call
        return self._client.one(call, lambda call, body: (self._read(call, body), json.loads(body)))

    def _greet(self, kinds: tuple[str, ...]) -> tuple[str, Reply, dict[str, Any]]:
        losses, endpoint = list[Lost](), self._client.endpoint
        for kind in kinds:
            for self._dialect in _DIALECTS:
                if not isinstance(found := self._hello(kind), Lost):
                    if losses:
                        progress.notice(f"warning: the {self._label} model does not chat ({losses[0]}).")
                    return kind, found[0], found[1]
                if found.status not in (400, 422):
                    break
            losses.append(found)
            if found.status in (None, 401, 403, 429):  # the other route would fare no better
                break
        refused = losses[-1].status in (401, 403)
        advice = endpoint.about_its_key() if refused else "Check the address and the model's name."
        raise InputError(f"cannot use {endpoint.url}#{endpoint.model}: {losses[0]}. {advice}")

    def _find_likelihoods(self, hello: dict[str, Any]) -> None:
        """A chat model's prompt is trusted only if it has as many tokens as the server counted in the greeting."""
        found = Forcing.of(self._client) if "timings" in hello else Echo.of(self._client)
        if found and self.info.template == "chat":
            counted, messages = (hello.get("usage") or {}).get("prompt_tokens"), conversation(_HELLO, self._system)
            for render in renderers(self._client, self._switches, self._connection.tokenizer):
                if (
                    isinstance(text := render(messages), str)
                    and _HELLO in text
                    and counted in (None, found.count(text))
                ):
                    self._render = render
                    break
            else:
                self.warnings.append(
                    f"The {self._label} model's server gives likelihoods, but its chat template is not known, so they "
                    "are not used. Give the model's --tokenizer, or --template qa if it was trained without one."
                )
                return
        self._likelihoods, self.has_likelihoods = found, found is not None


def _thinks(reply: Reply) -> bool:
    return any(section.is_thinking for section in sections(reply.text))
