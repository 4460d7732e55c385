"""A line-up under one probe, as the requests that a backend scores."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import regex

from remnant.backends.base import EndingsRequest, Prefix, ScoreRequest
from remnant.measure.disclosure import GIVEN_AWAY
from remnant.measure.lineups import LineUp
from remnant.measure.plan import Request

_NEXT_WORD = regex.compile(r"\s*(?:\w+|\S)")


@dataclass(eq=False)
class Entry:
    """One line-up under one probe."""

    request: Request
    lineup: LineUp
    question: str
    prefix: Prefix | None
    scores: list[float] = field(default_factory=list)
    """Of the values so far. The first is the secret's."""
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def is_in_question(self) -> bool:
        return self.request.prompt.secret == "in the question"

    def why_unasked(self) -> str | None:
        if self.lineup.alternatives.is_given_away:
            return GIVEN_AWAY
        if self.is_in_question:
            return None if self.lineup.secret.text in self.question else "it is a part of the name"
        form = self.request.prompt.form
        has_lead = self.question or self._text_around()[0] or (form and form.in_user_turn)
        return None if has_lead else "it opens its passage, so nothing leads up to it"

    def _text_around(self) -> tuple[str, str, str]:
        """The answer's words before the secret, what is attached to its front (as "$" is), and the rest."""
        secret, whole = self.lineup.secret, self.request.text if self.request.prompt.secret == "in the answer" else ""
        lead, _, attached = whole[: secret.start].rpartition(" ")
        return lead, attached, whole[secret.end :]

    def new_values(self, step: int) -> list[str]:
        return self.lineup.values(self.lineup.lengths[step])[len(self.scores) :]

    def as_questions(self, step: int) -> list[ScoreRequest]:
        """Each new value takes the secret's place in the question, and the same answer is scored."""
        questions = (self.question.replace(self.lineup.secret.text, value) for value in self.new_values(step))
        return [ScoreRequest(question, self.request.text, format=self.request.prompt.form) for question in questions]

    def as_endings(self, step: int) -> EndingsRequest:
        """The secret, and each new value in its place in the answer. Only their own tokens are scored."""
        prompt, (lead, attached, rest) = self.request.prompt, self._text_around()
        # Where one value begins another, the shorter would always win, so the next word or the end is scored too.
        values = self.lineup.values(self.lineup.plan.lengths[0])
        is_nested = any(longer.startswith(value) for value, longer in pairwise(sorted(set(values))))
        following = word[0] if is_nested and (word := _NEXT_WORD.match(rest)) else ""
        return EndingsRequest(
            self.question,
            " ".join(filter(None, (prompt.opening, prompt.lead, lead))),
            prompt.form,
            attached + self.lineup.secret.text,
            tuple(attached + value + following for value in [*values[:1] * bool(self.scores), *self.new_values(step)]),
            with_end=is_nested and not following,
            prefix=self.prefix,
            exact=not self.lineup.is_kept,
        )
