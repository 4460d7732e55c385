"""The engine's requests and results, in tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Tokens = tuple[int, ...]

BROKEN = -1  # takes the place of the next token when the logits are not finite


@dataclass(frozen=True, slots=True)
class Score:
    """Score `tokens[start:]`, each given all before it."""

    tokens: Tokens
    start: int
    hidden: int | None = None
    """A token to hide from attention wherever it stands. Only published conventions do this."""

    @property
    def inputs(self) -> Tokens:
        return self.tokens[:-1]

    @property
    def input_length(self) -> int:
        return len(self.tokens) - 1

    @property
    def count(self) -> int:
        """How many tokens are scored."""
        return len(self.tokens) - self.start

    @property
    def needs_mask(self) -> bool:
        """A hidden first token can attend to nothing, and only the model's own mask says what it then gives."""
        return self.tokens[0] == self.hidden

    def with_inserted(self, tokens: Tokens, position: int, replacing: int = 0) -> "Score":
        """The same answer, after a prompt in which `tokens` take the place of `replacing` tokens at `position`."""
        changed = self.tokens[:position] + tokens + self.tokens[position + replacing :]
        return Score(changed, self.start + len(tokens) - replacing, self.hidden)


def scored_tokens(texts: Iterable[Score]) -> list[int]:
    """The scored tokens of each text in turn."""
    tokens: list[int] = []
    for text in texts:
        tokens += text.tokens[text.start :]
    return tokens


@dataclass(frozen=True)
class Endings:
    """Sum the log-probability of each of several endings to one prompt. The first is the secret."""

    prompt: Tokens
    endings: tuple[Tokens, ...]

    def text(self, ending: Tokens) -> Score:
        return Score(self.prompt + ending, len(self.prompt))


@dataclass(frozen=True)
class Generate:
    """Decode greedily until a stop token, which is part of the reply, or for `limit` tokens."""

    prompt: Tokens
    limit: int
    stops: Tokens
    draft: Tokens = ()
    """The reply that a model which knows the answer would give. It changes the speed, never the result."""
    hidden: int | None = None
    draw: tuple[int, ...] | None = None
    """A seed. If set, the reply is sampled at temperature 1, and there must be no draft."""

    @property
    def input_length(self) -> int:
        """The most tokens that the model can be given: the prompt, and all but the last of the reply."""
        return len(self.prompt) + self.limit - 1

    @property
    def needs_mask(self) -> bool:
        """Whether the reply is predicted from a hidden token."""
        return self.prompt[-1] == self.hidden

    @cached_property
    def visible(self) -> Tokens:
        """The prompt without the hidden token. In `generate` that has no position either, so the reply is the same."""
        if self.hidden is None:
            return self.prompt
        return tuple(token for token in self.prompt if token != self.hidden)

    def is_complete(self, reply: Tokens | list[int]) -> bool:
        if len(reply) >= self.limit:
            return True
        return bool(reply) and (reply[-1] in self.stops or reply[-1] == BROKEN)


ScoreRecords = NDArray[np.void]  # one record of `TOKEN_SCORE` for each scored token

TOKEN_SCORE = np.dtype([("logprob", "<f4"), ("mean", "<f4"), ("variance", "<f4"), ("top", "<i4")])
"""The token's log-probability; the mean and variance of log-probability over the next token; the likeliest token."""
