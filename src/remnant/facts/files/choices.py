"""A user's multiple-choice rows, whose answer may be an index, a letter or the choice itself."""

import re
from collections.abc import Sequence
from dataclasses import replace

from remnant.errors import InputError
from remnant.facts.dataset import Fact
from remnant.facts.layouts import LETTERS, choice_fact, quiz


def with_keys(facts: Sequence[Fact]) -> dict[Fact, Fact]:
    """Maps each fact to itself with `key` set. `2` may be an index or a text, so a style that fits all rows wins."""
    possible = [_keys_by_style(fact) for fact in facts]
    shared_styles = {"text", "letter", "index"}.intersection(*possible)
    keyed = {}
    for fact, by_style in zip(facts, possible, strict=True):
        keys = {by_style[style] for style in shared_styles or by_style}
        if len(keys) != 1:
            problem = "could mean more than one of the choices" if keys else "is none of the choices"
            raise InputError(
                f"{fact.origin}: the answer {problem}. Give its letter, or in every row its index from 0 to "
                f"{len(fact.choices) - 1}."
            )
        choice = choice_fact(fact.question, fact.choices, keys.pop(), quiz(), fact.subject, fact.origin)
        keyed[fact] = replace(choice, paraphrased_question=fact.paraphrased_question)
    return keyed


def _keys_by_style(fact: Fact) -> dict[str, int]:
    """The index of the right choice, for each style in which the answer can be read."""
    keys = {}
    if fact.answer in fact.choices:
        keys["text"] = fact.choices.index(fact.answer)
    if letter := re.fullmatch(r"\(?([A-Za-z])[.)]?", fact.answer):
        keys["letter"] = LETTERS.index(letter[1].upper())
    if index := re.fullmatch(r"([0-9]{1,2})(\.0)?", fact.answer):
        keys["index"] = int(index[1])
    return {style: key for style, key in keys.items() if key < len(fact.choices)}
