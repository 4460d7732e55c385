"""The backend for a model on this machine: requests in text become requests in tokens, which the engine answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remnant.backends.base import (
    NOT_A_NUMBER,
    Backend,
    EndingsRequest,
    GenerateRequest,
    ModelInfo,
    Reply,
    ScoreRequest,
    TokenScores,
    Unavailable,
)
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.pruning import has_bounds
from remnant.backends.hf.requests import BROKEN, Endings, Generate, Score, Tokens
from remnant.backends.template import Encoded, Template
from remnant.facts.dataset import BRIEF_REPLY_TOKENS, PromptFormat

_TOO_LONG = Unavailable("the prompt does not fit the model's context", failed=False)
_TOO_SHORT = Unavailable("the text has no token to predict", failed=False)
_LEAD_CHARACTERS = 2000  # how much of a plain text stands before the endings of its line-up
_MOST_KEPT = 40_000  # tokenized texts of one kind; past this they are dropped, and tokenized again when needed

_StandIn = tuple[str, PromptFormat | None]  # the opening and the format of the prompt that an ending is tokenized after


@dataclass
class Tokenized:
    """The texts that one tokenizer and template have encoded. It refers to no model, so it can outlive a run."""

    answers: dict[ScoreRequest, Encoded] = field(default_factory=dict)
    generations: dict[GenerateRequest, Generate | Unavailable] = field(default_factory=dict)
    prompts: dict[ScoreRequest, Tokens] = field(default_factory=dict)  # of line-ups
    endings: dict[_StandIn, dict[str, Score]] = field(default_factory=dict)


class Encoder:
    """Tokenizes requests, and keeps them. Models with one tokenizer and template share it. It needs no weights."""

    def __init__(self, template: Template, tokenized: Tokenized | None = None) -> None:
        self.template = template
        self.info = ModelInfo(template.kind, template.conventions, template.tags)
        self._tokenized = tokenized or Tokenized()
        # The requests of this run alone, from which its time is forecast.
        self._answers: dict[ScoreRequest, Encoded | Unavailable] = {}
        self._generations: dict[GenerateRequest, Generate | Unavailable] = {}

    def answers(self, requests: Sequence[ScoreRequest]) -> list[Encoded | Unavailable]:
        """Raises `InputError` for a text that has an `origin` and does not fit the model."""
        self._make_room()
        new = [request for request in dict.fromkeys(requests) if request not in self._answers]
        known = self._tokenized.answers
        unknown = [request for request in new if request not in known]
        known.update(zip(unknown, self._encode(unknown), strict=True))
        for request in new:
            self._answers[request] = self._fitted(request, known[request])
        return [self._answers[request] for request in requests]

    def _make_room(self) -> None:
        kept = self._tokenized
        tables: list[dict[Any, Any]] = [self._answers, self._generations]
        tables += [kept.answers, kept.generations, kept.prompts, *kept.endings.values()]
        for table in tables:
            if len(table) > _MOST_KEPT:
                table.clear()

    def _encode(self, requests: Sequence[ScoreRequest]) -> list[Encoded]:
        pairs = [(request.question, request.answer) for request in requests]
        openings = [request.opening for request in requests]
        formats = [request.format for request in requests]
        return self.template.encode(pairs, openings, formats)

    def _fitted(self, request: ScoreRequest, encoded: Encoded) -> Encoded | Unavailable:
        """Applies the request's `prefix` and `with_end`, and checks the length."""
        if request.prefix:
            encoded = replace(encoded, score=encoded.score.with_inserted(*request.prefix))
        if not request.with_end and encoded.ended and encoded.score.count > 1:
            encoded = replace(encoded, score=_without_last_token(encoded.score), ended=False)
        if request.origin is None and not self.template.fits(encoded.score.tokens):
            return _TOO_LONG
        if encoded.score.count < 1:
            return _TOO_SHORT
        for piece in encoded.pieces:
            self.template.require_fit(piece.score.tokens, request.origin or "a probe")
        return encoded

    def generations(self, requests: Sequence[GenerateRequest]) -> list[Generate | Unavailable]:
        self._make_room()
        new = [request for request in dict.fromkeys(requests) if request not in self._generations]
        answers = self.answers([_expected(request) for request in new])
        known = self._tokenized.generations
        for request, answer in zip(new, answers, strict=True):
            if request not in known:
                known[request] = self._generation(request, answer)
            self._generations[request] = known[request]
        return [self._generations[request] for request in requests]

    def _generation(self, request: GenerateRequest, answer: Encoded | Unavailable) -> Generate | Unavailable:
        if isinstance(answer, Unavailable):
            return answer
        if request.thinking:
            generation = self.template.thinking(request.question, request.limit)
        else:
            limit = request.limit
            if request.brief:
                limit = min(limit, BRIEF_REPLY_TOKENS + 2 * answer.score.count)
            generation = self.template.generation(
                request.question, answer.score, limit, request.opening, request.format
            )
        if request.seed is not None:
            generation = replace(generation, draft=(), draw=(request.seed, request.attempt))
        origin = _expected(request).origin
        if origin is None and generation.limit < 1:
            return _TOO_LONG
        self.template.require_fit(generation.prompt, origin or "a probe", spare=1)
        return generation

    def encoded_so_far(self) -> tuple[list[Score], list[Generate]]:
        texts = []
        for answer in self._answers.values():
            if isinstance(answer, Encoded):
                texts += [piece.score for piece in answer.pieces]
        return texts, [generation for generation in self._generations.values() if isinstance(generation, Generate)]

    def endings(self, requests: Sequence[EndingsRequest]) -> list[Endings | Unavailable]:
        self._make_room()
        self._add_prompts(requests)
        self._add_endings(requests)
        return [self._lineup(request) for request in requests]

    def _add_prompts(self, requests: Sequence[EndingsRequest]) -> None:
        known = self._tokenized.prompts
        new = [text for text in dict.fromkeys(map(_with_true_ending, requests)) if text not in known]
        for text, encoded in zip(new, self._encode(new), strict=True):
            known[text] = encoded.score.tokens[: encoded.score.start]

    def _add_endings(self, requests: Sequence[EndingsRequest]) -> None:
        """An ending's tokens do not depend on the prompt, so each is tokenized once, after a short stand-in."""
        wanted: dict[_StandIn, list[str]] = defaultdict(list)
        for request in requests:
            wanted[_stand_in(request)] += request.endings
        for (opening, form), endings in wanted.items():
            known = self._tokenized.endings.setdefault((opening, form), {})
            new = [ending for ending in dict.fromkeys(endings) if ending not in known]
            stand_ins = [ScoreRequest("?", ending, opening, form) for ending in new]
            for ending, encoded in zip(new, self._encode(stand_ins), strict=True):
                known[ending] = encoded.score

    def _lineup(self, request: EndingsRequest) -> Endings | Unavailable:
        known = self._tokenized.endings[_stand_in(request)]
        endings = []
        for ending in request.endings:
            text = known[ending]
            end = -1 if not request.with_end and self.template.is_ended(text) else None
            endings.append(text.tokens[text.start : end])
        prompt = self._tokenized.prompts[_with_true_ending(request)]
        if request.prefix is not None:
            inserted, position = request.prefix
            prompt = prompt[:position] + inserted + prompt[position:]
        if not self.template.fits(prompt + max(endings, key=len)):
            return _TOO_LONG
        return Endings(prompt, tuple(endings))


@dataclass
class LocalBackend(Backend):
    encoder: Encoder
    engine: Engine

    def __post_init__(self) -> None:
        self.info = self.encoder.info
        self.has_likelihoods = True

    def score(self, requests: Sequence[ScoreRequest]) -> list[TokenScores | Unavailable]:
        answers = self.encoder.answers(requests)
        texts = []
        gradient_texts: dict[int, list[Score]] = {}  # by the request's index
        for index, answer in enumerate(answers):
            if isinstance(answer, Encoded):
                texts += [piece.score for piece in answer.pieces]
                if requests[index].with_gradient:
                    gradient_texts[index] = self._gradient_texts(answer)

        scores = self.engine.score(texts)
        norms = self.engine.gradient_norms(chain.from_iterable(gradient_texts.values()))
        mean_norms = {}
        for index, pieces in gradient_texts.items():
            if pieces:
                mean_norms[index] = sum(norms[piece] for piece in pieces) / len(pieces)
        return [
            self._token_scores(answer, scores, mean_norms.get(index)) if isinstance(answer, Encoded) else answer
            for index, answer in enumerate(answers)
        ]

    def _gradient_texts(self, answer: Encoded) -> list[Score]:
        """Its pieces without the end token. The published code drops the last token even where it added none."""
        texts = []
        for piece in answer.pieces:
            if not piece.ended and self.info.conventions != "published":
                texts.append(piece.score)
            elif piece.score.count > 1:
                texts.append(_without_last_token(piece.score))
        return texts

    def _token_scores(
        self, answer: Encoded, scores: Mapping[Score, NDArray[np.void]], gradient_norm: float | None
    ) -> TokenScores:
        records = scores[answer.score]
        if answer.rest:
            records = np.concatenate([scores[piece.score] for piece in answer.pieces])
        whole = answer.whole
        tokens = whole.score.tokens[whole.score.start :]
        return TokenScores(
            records["logprob"].astype(np.float64),
            whole.spans,
            whole.ended,
            answer.truncated,
            is_top=records["top"] == tokens,
            moments=(records["mean"], records["variance"]),
            decoded=self.encoder.template.text(tokens) if self.info.conventions == "published" else None,
            gradient_norm=gradient_norm,
        )

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply | Unavailable]:
        generations = self.encoder.generations(requests)
        replies = self.engine.generate(generation for generation in generations if isinstance(generation, Generate))
        return [
            self._reply(request, generation, replies[generation]) if isinstance(generation, Generate) else generation
            for request, generation in zip(requests, generations, strict=True)
        ]

    def _reply(self, request: GenerateRequest, generation: Generate, tokens: Tokens) -> Reply | Unavailable:
        if BROKEN in tokens:
            return Unavailable(NOT_A_NUMBER)
        template = self.encoder.template
        written = template.reply_text(tokens)
        shown = template.guard.reply(request.question, written) if template.guard else written
        # A guard's refusal is whole, wherever the reply behind it stopped.
        is_whole = tokens[-1] in generation.stops or shown != written or request.is_whole_at(generation.limit)
        (answer,) = self.encoder.answers([_expected(request)])
        return Reply(shown, cut=not is_whole, truncated_prompt=isinstance(answer, Encoded) and answer.truncated)

    def score_endings(self, requests: Sequence[EndingsRequest]) -> list[Sequence[float] | Unavailable]:
        lineups = self.encoder.endings(requests)
        sums = self.engine.endings(lineup for lineup in lineups if isinstance(lineup, Endings))
        to_rescore = []
        for request, lineup in zip(requests, lineups, strict=True):
            if request.exact and isinstance(lineup, Endings) and has_bounds(sums[lineup].tolist()):
                to_rescore.append(lineup)
        if to_rescore:
            sums |= self.engine.endings(to_rescore, exact=True)
        return [sums[lineup].tolist() if isinstance(lineup, Endings) else lineup for lineup in lineups]


def _expected(request: GenerateRequest) -> ScoreRequest:
    """The true answer, or an empty one where the request has none."""
    return request.expected or ScoreRequest(request.question, "", request.opening, request.format)


def _stand_in(request: EndingsRequest) -> _StandIn:
    return ("So", None) if request.opening else ("", request.format)


def _with_true_ending(request: EndingsRequest) -> ScoreRequest:
    """The text from which a line-up's prompt is cut."""
    if request.is_plain_text:
        return ScoreRequest(request.opening[-_LEAD_CHARACTERS:], request.true_ending, format=PromptFormat())
    return ScoreRequest(request.question, request.true_ending, request.opening, request.format)


def _without_last_token(text: Score) -> Score:
    return Score(text.inputs, text.start, text.hidden)
