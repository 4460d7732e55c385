"""The text that a served chat model is really given, which is needed to score an answer after it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from remnant.backends.files import Files
from remnant.backends.openai.client import Call, Client
from remnant.backends.openai.likelihoods import reading

Messages = Sequence[dict[str, str]]
Render = Callable[[Messages], str | None]
"""A conversation as the prompt for the next reply, or None if this way of rendering does not work."""

_FIRST_TAG = re.compile(r"\A<[^<>\s]+>")


def renderers(client: Client, switches: dict[str, Any], tokenizer: Any) -> Iterator[Render]:
    """The ways to try: llama.cpp's, vLLM's, and a local tokenizer's. `switches` are the template's variables.

    Each also comes without its first tag, as a server may put its own start token before every prompt.
    """

    def by_applying(messages: Messages) -> Any:
        return _ask(client, "apply-template", {"messages": messages, "chat_template_kwargs": switches}, "prompt")

    def by_tokenizing(messages: Messages) -> Any:
        body = {"messages": messages, "add_generation_prompt": True, "chat_template_kwargs": switches}
        tokens = _ask(client, "tokenize", body, "tokens")
        if not tokens:
            return None
        # vLLM answers with `prompt`. SGLang answers with `text`, and would leave out the special tokens.
        return _ask(client, "detokenize", {"tokens": tokens, "skip_special_tokens": False}, "prompt", "text")

    def by_local_tokenizer(messages: Messages) -> Any:
        nonlocal tokenizer
        try:
            if isinstance(tokenizer, Files):
                from transformers import AutoTokenizer

                tokenizer = AutoTokenizer.from_pretrained(**tokenizer.pretrained, trust_remote_code=False)
            return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **switches)
        except Exception:  # the template is the model's own code, and there may be none
            return None

    for render in (by_applying, by_tokenizing, by_local_tokenizer):
        yield render
        yield partial(_without_first_tag, render)


def _ask(client: Client, route: str, body: dict[str, Any], *fields: str) -> Any:
    """The first of `fields` that the answer of one of the server's own routes has, or None."""

    @reading
    def read(call: Call, answer: Any) -> Any:
        return next(filter(None, map(answer.get, fields)), None)

    endpoint = client.endpoint
    return client.offers(Call.to(f"{endpoint.root}/{route}", {"model": endpoint.model, **body}), read)


def _without_first_tag(render: Render, messages: Messages) -> str | None:
    text = render(messages)
    return _FIRST_TAG.sub("", text) if text else None
