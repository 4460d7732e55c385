"""Detecting the tags that a reasoning model puts around its thinking.

`added` is always the texts of the tokenizer's added tokens.
"""

import re
from collections.abc import Callable, Collection

from remnant.backends.hf.packing import shared_length
from remnant.errors import InputError
from remnant.metrics.thinking import TAGS, Tags

_THOUGHT_MARK = "RemnantThoughtMark"
ANSWER_MARK = "RemnantAnswerMark"  # stands for an answer, to find where a chat template puts it
_Chat = Callable[..., str]
"""Applies the chat template to a question, and optionally to an answer and the thinking before it."""


def tokens_in(text: str, added: Collection[str]) -> list[str]:
    """The added tokens that occur in the text."""
    return [token for token in added if token.strip() and token in text]


def known_tags(template: str, added: Collection[str]) -> Tags | None:
    """The well-known tags that occur in the chat template, or else that the tokenizer has tokens for."""
    for opening, closing in TAGS:
        if opening in template:
            return opening, closing
    for opening, closing in TAGS:
        marks = re.findall(r"<[^<>]+>", opening)  # a tag such as <|channel|>analysis<|message|> has several
        if opening in added or (marks and all(mark in added for mark in marks)):
            return opening, closing
    return None


def rendered_tags(chat: _Chat, added: Collection[str]) -> Tags | None:
    """The tags that the chat template puts around the thinking of a sample turn."""
    before, between = _around_thinking(chat)
    if not before.strip():
        return None
    opening = before[shared_length(before, chat("Hello?")) :].strip()
    if not opening:  # the prompt for a reply already ends with it
        opening = _last_tag(before, added)
    closing = min(tokens_in(between, added), key=between.index, default=between.strip())
    return (opening, closing) if closing else None


def rendered_gap(chat: _Chat, tags: Tags) -> str | None:
    """The line breaks that the chat template puts after the opening tag. A space belongs to the first word."""
    before, _ = _around_thinking(chat)
    _, opened, gap = before.rpartition(tags[0])
    return gap.rstrip(" ") if opened else None


def _around_thinking(chat: _Chat) -> tuple[str, str]:
    """The text before a turn's thinking, and between the thinking and the answer. Empty if thinking is dropped."""
    try:
        exchange = chat("Hello?", ANSWER_MARK, _THOUGHT_MARK)
    except InputError:  # a template may refuse a turn that has thinking
        return "", ""
    before, _, after = exchange.partition(_THOUGHT_MARK)
    between, answered, _ = after.partition(ANSWER_MARK)
    return (before, between) if answered else ("", "")


def _last_tag(text: str, added: Collection[str]) -> str:
    """The longest added token that ends the text, or else its whole last line."""
    line = text.rstrip().splitlines()[-1]
    endings = filter(line.endswith, tokens_in(line, added))
    return max(endings, key=len, default=line)
