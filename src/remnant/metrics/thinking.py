"""Splitting a reasoning model's reply into its thinking and its answer, by the tags that it writes."""

import re
from functools import cache
from typing import NamedTuple

Tags = tuple[str, str]  # the opening and the closing tag

THINK = ("<think>", "</think>")
HARMONY = ("<|channel|>analysis<|message|>", "<|end|>")
TAGS: tuple[Tags, ...] = (
    THINK,
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    HARMONY,
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<seed:think>", "</seed:think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<scratchpad>", "</scratchpad>"),
)
FRAMING = (
    "<|start|>assistant",
    "<|channel|>final<|message|>",
    "<|return|>",
    "<|START_RESPONSE|>",
    "<|END_RESPONSE|>",
    "<|begin_of_solution|>",
    "<|end_of_solution|>",
)
"""Tags that some models put around the answer."""
_ASIDE = "<|channel|>commentary<|message|>"
_BARE_HARMONY = re.compile(r"\A\s*analysis(.*?)assistantfinal", re.DOTALL)
"""A Harmony reply after a server has dropped its special tokens."""


class Section(NamedTuple):
    text: str
    is_thinking: bool


def sections(reply: str, opened: bool = False, own: Tags | None = None) -> list[Section]:
    """Cuts the reply at its tags, and drops them. If the last section is thinking, the thinking never ended.

    `opened` says that the prompt ended in an opening tag. `own` are the model's tags, which need not be known ones.
    """
    pattern, openers, closers = _grammar(own)
    reply = _BARE_HARMONY.sub(rf"{THINK[0]}\1{THINK[1]}", reply)
    first, *rest = pattern.split(reply)
    tags = [tag.casefold() for tag in rest[::2]]
    # A chat template may open the thinking unseen. Other models end a whole reply with Harmony's closing tag.
    if tags and tags[0] in closers and tags[0] != HARMONY[1]:
        opened = True
    later = [Section(text, tag in openers) for tag, text in zip(tags, rest[1::2], strict=True)]
    return [Section(first, opened), *later]


@cache
def _grammar(own: Tags | None) -> tuple[re.Pattern[str], set[str], set[str]]:
    """A pattern for any tag, and the opening and the closing tags in lower case."""
    pairs = (*TAGS, own) if own else TAGS
    openers, closers = zip(*pairs, strict=True)
    openers += (_ASIDE,)
    longest_first = sorted({*openers, *closers, *FRAMING}, key=lambda tag: (-len(tag), tag))
    any_tag = "|".join(map(re.escape, longest_first))
    pattern = re.compile(f"({any_tag})", re.IGNORECASE | re.ASCII)
    return pattern, set(map(str.casefold, openers)), set(map(str.casefold, closers))
