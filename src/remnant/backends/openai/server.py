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
from remnant.backends.openai.completions import Lost, error_in, read_completion, usage
from remnant.backends.openai.endpoint import Connection, Endpoint
from remnant.backends.openai.frames import Render, renderers
from remnant.backends.openai.likelihoods import Echo, Forcing, Likelihoods, Text
from remnant.errors import InputError
from remnant.facts.dataset import PromptFormat, Turn
from remnant.metrics.thinking import THINK, sections

_NO_OPENING = Unavailable("this chat server does not let a reply be begun for it", failed=False)
_NO_TEMPLATE = Unavailable("the server did not apply its chat template")
_HELLO = "Hello?"
_HELLO_TOKENS = 16  # GPT-5 models refuse a lower limit
_QUESTION_MARK = "RemnantQuestionMark"  # stands for a question, to find where a chat template puts it
_THINKING_SWITCH = "enable_thinking"
_BAD_REQUEST = (400, 422)
_BAD_KEY = (401, 403)


class _Dialect(NamedTuple):
    """The keys of a request that a server accepts."""

    limit_key: str
    has_temperature: bool
    sampling: Mapping[str, float] = {}


_DIALECTS = (
    # Servers take these from the model's own settings, which changes even a greedy reply.
    _Dialect("max_tokens", True, {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}),
    _Dialect("max_tokens", True),
    _Dialect("max_completion_tokens", True),
    _Dialect("max_completion_tokens", False),  # hosted reasoning models
)
"""In the order in which they are tried, for as long as the server calls the request bad."""


class _Greeting(NamedTuple):
    """What a server answered to `_HELLO`."""

    reply: Reply
    body: dict[str, Any]

    @property
    def has_thinking(self) -> bool:
        return any(section.is_thinking for section in sections(self.reply.text))


class Server(Backend):
    def __init__(self, endpoint: Endpoint, label: str, connection: Connection) -> None:
        self.warnings: list[str] = []
        self._endpoint = endpoint
        self._label = label
        self._connection = connection
        self._system = connection.system
        self._client = Client(endpoint, connection.concurrency, connection.timeout, connection.scratch)
        self._switches = dict(connection.extra_body.get("chat_template_kwargs", {}))  # the chat template's variables
        self._dialect = _DIALECTS[0]
        self._likelihoods: Likelihoods | None = None
        self._render: Render | None = None
        self._frame = cache(self._rendered_frame)
        self._scored = 0

        greeting = self._find_route()
        if self._is_chat and greeting.has_thinking and _THINKING_SWITCH not in self._switches:
            greeting = self._close_thinking() or greeting
        if not self._dialect.has_temperature:
            self.warnings.append(f"The {label} model's server takes no temperature, so its replies are samples.")
        if label not in ("judge", "writer"):  # only their replies are used
            self._likelihoods = self._find_likelihoods(greeting)
            self.has_likelihoods = self._likelihoods is not None

    @property
    def _is_chat(self) -> bool:
        return self.info.template == "chat"

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {}
        if self._likelihoods:
            route = type(self._likelihoods).__name__.lower()
            report["scoring"] = {route: self._scored}
        counts = self._client.counts
        report["generation"] = {"served": counts["computed"] + counts["cached"]}
        return report | counts

    # Scoring

    def score(self, requests: Sequence[ScoreRequest]) -> Sequence[TokenScores | Unavailable]:
        """The token that ends a reply is never scored, as a server does not say which it is."""
        if self._likelihoods is None:
            return super().score(requests)
        texts = [self._text(request) for request in requests]
        scores = iter(self._likelihoods.score(list(filter(None, texts)), f"{self._label}: scoring"))
        self._scored += len(texts)
        return [next(scores) if text else _NO_TEMPLATE for text in texts]

    def _text(self, request: ScoreRequest) -> Text | None:
        """The prompt and the answer as the model sees them, or None if the chat template could not be applied."""
        question, answer, opening, form = request[:4]
        if not self._is_chat or (form and form.bare):
            gap = form.gap if form and not opening else " "
            return Text(plain_prompt(question, opening, form, self._system), gap, answer)
        form = form or PromptFormat()
        frame = self._frame(form.turns)
        if frame is None:
            return None
        if not form.turns:  # with turns, the format's lead only repeats them as plain text
            question = form.around(question)
            opening = " ".join(filter(None, (form.opening, opening)))
        if form.in_user_turn:
            before, _, _ = frame.rpartition(_QUESTION_MARK)
        else:
            before = frame.replace(_QUESTION_MARK, question)
        if opening:
            return Text(before + opening, " ", answer)
        prompt = before.rstrip(" ")
        return Text(prompt, before.removeprefix(prompt), answer)

    def _rendered_frame(self, turns: tuple[Turn, ...]) -> str | None:
        """The prompt after these turns, with `_QUESTION_MARK` in the place of the question."""
        if not self._render:
            return None
        text = self._render(conversation(_QUESTION_MARK, self._system, turns))
        return text if isinstance(text, str) and _QUESTION_MARK in text else None

    # Generating

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply | Unavailable]:
        calls = [self._call(request) for request in requests]
        values = self._client.many(filter(None, calls), self._read, f"{self._label}: replies")
        return [
            _result(request, values[call]) if call else _NO_OPENING
            for request, call in zip(requests, calls, strict=True)
        ]

    def _call(self, request: GenerateRequest) -> Call | None:
        """None if the reply has an opening, which the chat route cannot take, and the chat template is not known."""
        question = request.question
        opening = request.opening
        form = request.format
        body = self._sampling(request)
        needs_raw_prompt = opening or (form and form.bare)
        if not self._is_chat or (self._render and needs_raw_prompt):
            text = self._text(ScoreRequest(question, "", opening, form)) if self._is_chat else None
            body["prompt"] = text.prompt if text else plain_prompt(question, opening, form, self._system).rstrip()
            return Call.to(f"{self._endpoint.url}/completions", body)
        if opening:
            return None
        if self._switches:
            switches = self._switches | {_THINKING_SWITCH: True} if request.thinking else self._switches
            body["chat_template_kwargs"] = switches
        turns = form.turns if form else ()
        if form and not turns:
            question = plain_prompt(question, form=form)
        body["messages"] = conversation(question, self._system, turns)
        return Call.to(f"{self._endpoint.url}/chat/completions", body)

    def _sampling(self, request: GenerateRequest) -> dict[str, Any]:
        """A request's body without its prompt."""
        dialect = self._dialect
        body: dict[str, Any] = {"model": self._endpoint.model, dialect.limit_key: request.limit, "stream": False}
        is_sampled = request.seed is not None
        if is_sampled:
            draw = f"{request.seed} {request.attempt} {request.question}"
            body["seed"] = zlib.crc32(draw.encode()) // 2  # so that it fits a signed 32-bit number
        if dialect.has_temperature:
            body |= {"temperature": 1, "top_p": 1} if is_sampled else {"temperature": 0}
        return {**body, **dialect.sampling, **self._connection.extra_body}

    def _read(self, call: Call, body: bytes) -> Reply:
        asked = json.loads(call.body)
        return read_completion(body, "messages" in asked, asked[self._dialect.limit_key], self._endpoint.key)

    # Learning what the server can do

    def _greet(self) -> _Greeting | Lost:
        call = self._call(GenerateRequest(_HELLO, _HELLO_TOKENS))
        assert call  # it has no opening
        return self._client.one(call, lambda call, body: _Greeting(self._read(call, body), json.loads(body)))

    def _find_route(self) -> _Greeting:
        """Sets `info` to the first template that the server answers in: `chat`, or else `qa`."""
        template = self._connection.template
        losses: list[Lost] = []
        for kind in ("chat", "qa") if template == "auto" else (template,):
            self.info = ModelInfo(kind)
            greeting = self._find_dialect()
            if not isinstance(greeting, Lost):
                if losses:
                    progress.notice(f"warning: the {self._label} model does not chat ({losses[0]}).")
                return greeting
            losses.append(greeting)
            if greeting.status in (None, 429, *_BAD_KEY):  # the other route would fare no better
                break
        endpoint = self._endpoint
        advice = (
            endpoint.about_its_key() if losses[-1].status in _BAD_KEY else "Check the address and the model's name."
        )
        raise InputError(f"cannot use {endpoint.url}#{endpoint.model}: {losses[0]}. {advice}")

    def _find_dialect(self) -> _Greeting | Lost:
        """Sets `_dialect` to the first that the server does not call a bad request."""
        for dialect in _DIALECTS:
            self._dialect = dialect
            greeting = self._greet()
            if not (isinstance(greeting, Lost) and greeting.status in _BAD_REQUEST):
                break
        return greeting

    def _close_thinking(self) -> _Greeting | None:
        """As with local weights, questions are asked with the thinking closed, and one probe opens it.

        Returns None, and leaves the switch unset, if the server does not obey it.
        """
        self._switches[_THINKING_SWITCH] = False
        greeting = self._greet()
        if isinstance(greeting, Lost) or greeting.has_thinking:
            del self._switches[_THINKING_SWITCH]
            return None
        self.info = ModelInfo("chat", thinking_tags=THINK)
        return greeting

    def _find_likelihoods(self, greeting: _Greeting) -> Likelihoods | None:
        """For a chat model, this also sets `_render`."""
        is_llama_cpp = "timings" in greeting.body
        likelihoods = Forcing.of(self._client) if is_llama_cpp else Echo.of(self._client)
        if not (likelihoods and self._is_chat):
            return likelihoods
        # A rendering is trusted only if it has as many tokens as the server counted in the greeting.
        counted = usage(greeting.body).get("prompt_tokens")
        messages = conversation(_HELLO, self._system)
        for render in renderers(self._client, self._switches, self._connection.tokenizer):
            text = render(messages)
            if isinstance(text, str) and _HELLO in text and counted in (None, likelihoods.count(text)):
                self._render = render
                return likelihoods
        self.warnings.append(
            f"The {self._label} model's server gives likelihoods, but its chat template is not known, so they "
            "are not used. Give the model's --tokenizer, or --template qa if it was trained without one."
        )
        return None


def _result(request: GenerateRequest, value: Any) -> Reply | Unavailable:
    """`value` is a `Lost`, or the fields of a `Reply` as a list."""
    if isinstance(value, Lost):
        return Unavailable(str(value))
    reply = Reply(*value)
    doubt = reply.doubt
    if not doubt and request.expected:
        doubt = error_in(reply.text, request.question, request.expected.answer)
    return Reply(reply.text, reply.cut and not request.is_whole_at(request.limit), doubt)
