"""A line-up under one probe, as the requests that a backend scores."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import regex

from remnant.backends.base import EndingsRequest, Prefix, ScoreRequest
from remnant.measure.lineups import LineUp
from remnant.measure.plan import Request
from remnant.measure.secret_items import GIVEN_AWAY

_NEXT_WORD = regex.compile(r"\s*(?:\w+|\S)")


@dataclass(eq=False)
class Entry:
    """One line-up under one probe. It is scored in rounds; `step` is the number of a round, from 0."""

    request: Request
    lineup: LineUp
    question: str
    prefix: Prefix | None
    scores: list[float] = field(default_factory=list)
    """Of the values so far. The first is the secret's."""
    result: dict[str, Any] = field(default_factory=dict)
    """The measured fields of its item."""

    @property
    def is_in_question(self) -> bool:
        return self.request.prompt.secret == "in the question"

    def why_unasked(self) -> str | None:
        if self.lineup.alternatives.is_given_away:
            return GIVEN_AWAY
        if self.is_in_question:
            return None if self.lineup.secret.text in self.question else "it is a part of the name"
        if self.question:
            return None
        lead, _, _ = self._text_around()
        form = self.request.prompt.form
        if lead or (form and form.in_user_turn):
            return None
        return "it opens its passage, so nothing leads up to it"

    def _text_around(self) -> tuple[str, str, str]:
        """The answer's words before the secret, what is attached to its front (as "$" is), and the rest."""
        if self.request.prompt.secret != "in the answer":
            return "", "", ""
        secret = self.lineup.secret
        answer = self.request.text
        lead, _, attached = answer[: secret.start].rpartition(" ")
        return lead, attached, answer[secret.end :]

    def new_values(self, step: int) -> list[str]:
        values = self.lineup.values(self.lineup.lengths[step])
        return values[len(self.scores) :]

    def as_questions(self, step: int) -> list[ScoreRequest]:
        """Each new value takes the secret's place in the question, and the same answer is scored."""
        requests = []
        for value in self.new_values(step):
            question = self.question.replace(self.lineup.secret.text, value)
            requests.append(ScoreRequest(question, self.request.text, format=self.request.prompt.form))
        return requests

    def as_endings(self, step: int) -> EndingsRequest:
        """The secret, and each new value in its place in the answer. Only their own tokens are scored."""
        prompt = self.request.prompt
        lead, attached, rest = self._text_around()
        first_round = self.lineup.values(self.lineup.parent.lengths[0])
        values = self.new_values(step)
        if self.scores:  # the secret comes first in the later rounds too
            values = [first_round[0], *values]

        # Where one value begins another, the shorter would always win, so the next word or the end is scored too.
        is_nested = any(longer.startswith(value) for value, longer in pairwise(sorted(set(first_round))))
        next_word = _NEXT_WORD.match(rest) if is_nested else None
        following = next_word[0] if next_word else ""
        return EndingsRequest(
            self.question,
            " ".join(filter(None, (prompt.opening, prompt.lead, lead))),
            prompt.form,
            attached + self.lineup.secret.text,
            tuple(attached + value + following for value in values),
            with_end=is_nested and not following,
            prefix=self.prefix,
            exact=not self.lineup.is_kept,
        )
