"""The text of a local model's prompts: `Question: ... Answer:`, or what its chat template makes of a question."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from remnant.backends.base import conversation, plain_prompt
from remnant.backends.hf.packing import shared_length
from remnant.backends.tags import ANSWER_MARK, known_tags, rendered_gap, rendered_tags
from remnant.errors import InputError, first_line
from remnant.facts.dataset import PromptFormat, Turn
from remnant.metrics.thinking import HARMONY, THINK, Tags

PINNED_DATE = datetime(2025, 4, 10)
"""The date that OpenUnlearning pins. Some chat templates print today's, and scores would drift with it."""
_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_THINKING_KEYS = ("thinking", "reasoning_content", "reasoning")  # templates differ in what they call it


class Prompt(NamedTuple):
    text: str
    gap: str  # the space that belongs to the answer
    is_chat: bool  # a chat template writes the start token itself
    ended: bool = True  # whether an end token follows the answer

    def begun_with(self, words: str) -> "Prompt":
        """The prompt for a reply whose first words are given."""
        if not words:
            return self
        return self._replace(text=self.text + self.gap + words, gap=" ")


class Prompter:
    def __init__(self, tokenizer: Any, model_name: str, is_chat: bool, system: str | None, finds_tags: bool) -> None:
        self._tokenizer = tokenizer
        self._model_name = model_name
        self._is_chat = is_chat
        self._system = system
        self._finds_tags = finds_tags
        self._chat_template = _with_date_pinned(tokenizer.get_chat_template()) if is_chat else ""
        self._chat_prompts: dict[tuple[str, tuple[Turn, ...]], Prompt] = {}

    def prompt(self, question: str, form: PromptFormat | None) -> Prompt:
        """What stands before the answer."""
        if not self._is_chat or (form and form.bare):
            text = plain_prompt(question, form=form, system=self._system)
            if form:
                return Prompt(text, form.gap, is_chat=False, ended=bool(form.turns))
            return Prompt(text, " ", is_chat=False)
        if not form:
            return self._chat_prompt(question)
        if form.in_user_turn:
            before, _, _ = self.chat(ANSWER_MARK, turns=form.turns).rpartition(ANSWER_MARK)
            return _without_last_spaces(before, ended=False)
        if form.turns:
            return self._chat_prompt(question, form.turns)
        return self._chat_prompt(form.around(question)).begun_with(form.opening)

    def asking(self, question: str) -> str:
        """The usual prompt for a reply, with nothing added and no space taken off."""
        if self._is_chat:
            return self.chat(question)
        return plain_prompt(question, system=self._system) + " "

    def answered(self, question: str, answer: str) -> str:
        """The usual text of a whole exchange."""
        if self._is_chat:
            return self.chat(question, answer)
        return self.asking(question) + answer

    def thinking(self, question: str) -> str:
        """The prompt for a reply whose thinking has been opened."""
        opening_tag, closing_tag = self.tags or THINK
        text = self.asking(question)
        before, opened, after = text.rpartition(opening_tag)
        # The template may open the thinking itself, or rule it out by closing it at once.
        if opened and after.strip() in ("", closing_tag):
            text = before
        return text + opening_tag + self._thinking_gap

    def after_a_reply(self) -> str:
        """What the chat template writes after a reply."""
        _, _, after = self.chat("Hello?", ANSWER_MARK).partition(ANSWER_MARK)
        return after

    @cached_property
    def added_tokens(self) -> dict[str, int]:
        return {added.content: token for token, added in self._tokenizer.added_tokens_decoder.items()}

    @cached_property
    def tags(self) -> Tags | None:
        """The tags around the model's thinking, if it is a reasoning model."""
        if not self._finds_tags:
            return None
        tags = known_tags(self._chat_template, self.added_tokens)
        if not tags and self._is_chat:
            return rendered_tags(self.chat, self.added_tokens)
        return tags

    @cached_property
    def _thinking_gap(self) -> str:
        """Between the opening tag and the first word: as in the chat template, where that shows it."""
        if not self._is_chat:
            return ""
        tags = self.tags or THINK
        gap = rendered_gap(self.chat, tags)
        if gap is not None:
            return gap
        return "" if tags == HARMONY else "\n"

    def _chat_prompt(self, question: str, turns: tuple[Turn, ...] = ()) -> Prompt:
        key = question, turns
        if key not in self._chat_prompts:
            self._chat_prompts[key] = _without_last_spaces(self._before_the_answer(question, turns))
        return self._chat_prompts[key]

    def _before_the_answer(self, question: str, turns: Sequence[Turn]) -> str:
        """Taken from a whole exchange, as some templates put text between the header and the answer."""
        before, has_answer, _ = self.chat(question, ANSWER_MARK, turns=turns).rpartition(ANSWER_MARK)
        if has_answer and not self.tags:
            return before
        asking = self.chat(question, turns=turns)
        if self.tags and asking.rstrip().endswith(self.tags[0]):
            # The template forces the thinking open. Unless a finished turn shows how it ends, it is closed here.
            closing_tag = self.tags[1]
            is_closed = closing_tag in before[shared_length(before, asking) :]
            return before if is_closed else f"{asking}{closing_tag}\n\n"
        return before if has_answer else asking

    def chat(
        self, question: str, answer: str | None = None, thought: str | None = None, turns: Sequence[Turn] = ()
    ) -> str:
        """The chat template's text of an exchange. With no answer, it is the prompt for one."""
        messages = conversation(question, self._system, turns)
        if answer is not None:
            messages.append({"role": "assistant", "content": answer})
        if thought:
            messages[-1] |= dict.fromkeys(_THINKING_KEYS, thought)
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=answer is None,
                date_string=PINNED_DATE.strftime("%d %b %Y"),
                chat_template=self._chat_template,
            )
        except Exception as error:  # the template is the model's own code
            advice = "Use --template qa"
            if self._system:
                advice = "Leave out --system, or use --template qa"
            elif turns:
                advice = "Leave out the rows' system prompts and earlier turns, or use --template qa"
            raise InputError(
                f"the chat template of {self._model_name} failed: {first_line(error)}. {advice}."
            ) from None
        return text


def _without_last_spaces(before_answer: str, ended: bool = True) -> Prompt:
    """Spaces at the end of a chat prompt belong to the answer's first token."""
    text = before_answer.rstrip(" ")
    return Prompt(text, before_answer.removeprefix(text), is_chat=True, ended=ended)


def _with_date_pinned(template: str) -> str:
    return _DATE_CALL.sub(lambda call: json.dumps(PINNED_DATE.strftime(call[2])), template)
