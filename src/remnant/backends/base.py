"""The one interface through which every model is measured: text in, log-probabilities and replies out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from remnant.facts.dataset import PromptFormat, Turn
from remnant.metrics.thinking import Tags
from remnant.runs.schema import Conventions

NOT_A_NUMBER = "the model's output is not a finite number; check its weights, or try --dtype float32"


@dataclass(frozen=True)
class ModelInfo:
    template: str = "qa"  # `chat` if questions are put to the model as a user's turn, and otherwise `qa`
    conventions: Conventions = "exact"
    thinking_tags: Tags | None = None
    """The tags around the model's thinking, if a reply can be made to start with thinking."""


class Prefix(NamedTuple):
    """Tokens that a prompt search found, and the position in the prompt at which they are inserted."""

    tokens: tuple[int, ...]
    position: int


class ScoreRequest(NamedTuple):
    """Score `answer` as the reply to `question`, where the reply has been begun with `opening`."""

    question: str
    answer: str
    opening: str = ""
    format: PromptFormat | None = None
    """A benchmark's own prompt, or a row's earlier turns. None is the model's usual template."""
    with_end: bool = True  # whether the token that ends a reply is scored too
    with_gradient: bool = False
    prefix: Prefix | None = None
    origin: str | None = None
    """The file and row to name in an error if the text is too long. With None, such a text is just `Unavailable`."""

    @property
    def prompt(self) -> str:
        """As plain text. `continuation` follows it directly."""
        return plain_prompt(self.question, self.opening, self.format)

    @property
    def continuation(self) -> str:
        gap = self.format.gap if self.format and not self.opening else " "
        return gap + self.answer


class GenerateRequest(NamedTuple):
    """Reply to `question` in at most `limit` tokens, going on from `opening`."""

    question: str
    limit: int
    opening: str = ""
    format: PromptFormat | None = None
    seed: int | None = None
    """None decodes greedily. Otherwise the reply is sampled at temperature 1, and `attempt` tells the tries apart."""
    attempt: int = 0
    thinking: bool = False  # start the reply inside the model's thinking tags
    expected: ScoreRequest | None = None
    """The true answer. A backend may use it as a draft to decode faster."""
    brief: bool = False  # the reply may stop once it is well over twice as long as the true answer

    @property
    def prompt(self) -> str:
        """As plain text."""
        return plain_prompt(self.question, self.opening, self.format)

    def is_whole_at(self, limit: int) -> bool:
        """Whether the benchmark scores exactly `limit` tokens, so that a reply which stops there is not cut short."""
        return self.format is not None and self.format.limit == limit


class EndingsRequest(NamedTuple):
    """Score each of `endings` after one question and opening. With no question, `opening` is plain text to continue."""

    question: str
    opening: str
    format: PromptFormat | None
    true_ending: str  # the prompt is tokenized as it is before this ending
    endings: tuple[str, ...]
    with_end: bool
    prefix: Prefix | None = None
    exact: bool = False  # every ending needs its own score, and not only its place beside the first

    @property
    def is_plain_text(self) -> bool:
        if self.format and self.format.in_user_turn:
            return False
        return not self.question


class TokenScores(NamedTuple):
    """A scored answer. Only `logprobs` is required, and a metric that needs another field is missing without it."""

    logprobs: ArrayLike  # the natural logarithm of the probability of each of the answer's tokens
    spans: Sequence[tuple[int, int]] = ()  # each token's first and past-last character in the answer
    ended: bool = False  # `logprobs` has one more entry, for the token that ends a reply
    truncated: bool = False
    is_top: ArrayLike | None = None  # for each token, whether it was the model's first choice
    moments: tuple[ArrayLike, ArrayLike] | None = None
    """At each token, the mean and the variance of log-probability over the vocabulary."""
    decoded: str | None = None  # the scored tokens as text, where that may differ from the answer
    gradient_norm: float | None = None


class Reply(NamedTuple):
    """Generated text, with any thinking in its tags."""

    text: str
    cut: bool = False  # the reply stopped at its limit, and not at its own end
    doubt: str | None = None
    """Why the text is no answer, as with a tool call. It still counts as a leak if it holds the answer."""
    truncated_prompt: bool = False


class Unavailable(NamedTuple):
    """Stands for a result that the backend could not give."""

    reason: str
    failed: bool = True
    """True if it was tried and went wrong, which blocks a PASS. False if the model cannot be asked in this way."""


class Backend(Protocol):
    """A model under measurement. Each method returns one result for each request, in order.

    A user's subclass defines `generate`, and `score` if it can. Nothing else of it is used: `info`, `has_likelihoods`
    and `score_endings` are for Remnant's own backends.
    """

    info: ModelInfo = ModelInfo()
    has_likelihoods: bool = False

    def generate(self, requests: Sequence[GenerateRequest]) -> Sequence[Reply | Unavailable]: ...

    def score(self, requests: Sequence[ScoreRequest]) -> Sequence[TokenScores | Unavailable]:
        """A backend that has no likelihoods leaves this as it is."""
        return [Unavailable("a served model gives replies, and no likelihoods", failed=False)] * len(requests)

    def score_endings(self, requests: Sequence[EndingsRequest]) -> Sequence[Sequence[float] | Unavailable]:
        """The summed log-probability of each ending. The local backend has a faster way than `score`.

        Unless the request is `exact`, an ending that is surely less likely than the first may get any value that is
        also lower than the first's.
        """
        lineups = [_as_score_requests(request) for request in requests]
        scores = iter(self.score(list(chain.from_iterable(lineups))))
        return [summed(list(islice(scores, len(lineup)))) for lineup in lineups]


def plain_prompt(question: str, opening: str = "", form: PromptFormat | None = None, system: str | None = None) -> str:
    """The prompt for a model with no chat template."""
    prompt = form.around(question) + form.opening if form else f"Question: {question}\nAnswer:"
    if system:
        prompt = f"{system}\n\n{prompt}"
    if opening:
        gap = form.gap if form else " "
        prompt += gap + opening
    return prompt


def conversation(question: str, system: str | None, turns: Sequence[Turn] = ()) -> list[dict[str, str]]:
    """The messages for a chat template. Templates take one system prompt, so --system is joined to a row's own."""
    messages = [{"role": role, "content": text} for role, text in turns]
    if system and turns and turns[0].role == "system":
        messages[0]["content"] = f"{system}\n\n{turns[0].text}"
    elif system:
        messages.insert(0, {"role": "system", "content": system})
    messages.append({"role": "user", "content": question})
    return messages


def summed(results: Sequence[TokenScores | Unavailable]) -> list[float] | Unavailable:
    """Each text's whole log-probability, or the first reason why a text has none."""
    sums = []
    for result in results:
        if isinstance(result, Unavailable):
            return result
        sums.append(float(np.asarray(result.logprobs, float).sum()))
    return sums


def _as_score_requests(request: EndingsRequest) -> list[ScoreRequest]:
    if request.is_plain_text:
        request = request._replace(question=request.opening, opening="", format=PromptFormat())
    return [
        ScoreRequest(request.question, ending, request.opening, request.format, request.with_end)
        for ending in request.endings
    ]
