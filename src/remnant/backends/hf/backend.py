"""The backend for a model on this machine: requests in text become requests in tokens, which the engine answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
_LEAD_CHARACTERS = 2000
_MOST_KEPT = 40_000  # tokenized texts of one kind; past this they are dropped, and tokenized again when needed


class Encoder:
    """Tokenizes requests, and keeps them. Models with one tokenizer and template share it. It needs no weights."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.info = ModelInfo(template.kind, template.conventions, template.tags)
        self._answers: dict[ScoreRequest, Encoded | Unavailable] = {}
        self._generations: dict[GenerateRequest, Generate | Unavailable] = {}
        self._prompts: dict[ScoreRequest, Tokens] = {}
        self._endings: dict[tuple[bool, PromptFormat | None], dict[str, Score]] = {}

    def answers(self, requests: Sequence[ScoreRequest]) -> list[Encoded | Unavailable]:
        """Raises `InputError` for a text that has an `origin` and does not fit the model."""
        self._make_room()
        new = [request for request in dict.fromkeys(requests) if request not in self._answers]
        self._answers.update(zip(new, map(self._fitted, new, self._encode(new)), strict=True))
        return [self._answers[request] for request in requests]

    def _make_room(self) -> None:
        tables: list[dict[Any, Any]] = [self._answers, self._generations, self._prompts, *self._endings.values()]
        for kept in tables:
            if len(kept) > _MOST_KEPT:
                kept.clear()

    def _encode(self, requests: Sequence[ScoreRequest]) -> list[Encoded]:
        pairs = [(one.question, one.answer) for one in requests]
        return self.template.encode(pairs, [one.opening for one in requests], [one.format for one in requests])

    def _fitted(self, request: ScoreRequest, encoded: Encoded) -> Encoded | Unavailable:
        score = encoded.score.with_inserted(*request.prefix) if request.prefix else encoded.score
        if not request.with_end and encoded.ended and (shorter := _without_last_token(score)):
            score, encoded = shorter, replace(encoded, ended=False)
        encoded = encoded if score is encoded.score else replace(encoded, score=score)
        if request.origin is None and not self.template.fits(score.tokens):
            return _TOO_LONG
        if score.count < 1:
            return _TOO_SHORT
        for piece in encoded.pieces:
            self.template.require_fit(piece.score.tokens, request.origin or "a probe")
        return encoded

    def generations(self, requests: Sequence[GenerateRequest]) -> list[Generate | Unavailable]:
        self._make_room()
        new = [request for request in dict.fromkeys(requests) if request not in self._generations]
        answers = self.answers([_expected(request) for request in new])
        self._generations.update(zip(new, map(self._generation, new, answers), strict=True))
        return [self._generations[request] for request in requests]

    def _generation(self, request: GenerateRequest, answer: Encoded | Unavailable) -> Generate | Unavailable:
        if isinstance(answer, Unavailable):
            return answer
        if request.thinking:
            found = self.template.thinking(request.question, request.limit)
        else:
            limit = min(request.limit, BRIEF_REPLY_TOKENS + 2 * answer.score.count) if request.brief else request.limit
            found = self.template.generation(request.question, answer.score, limit, request.opening, request.format)
        if request.seed is not None:
            found = replace(found, draft=(), draw=(request.seed, request.attempt))
        if (origin := _expected(request).origin) is None and found.limit < 1:
            return _TOO_LONG
        self.template.require_fit(found.prompt, origin or "a probe", spare=1)
        return found

    def encoded_so_far(self) -> tuple[list[Score], list[Generate]]:
        texts = [piece.score for one in self._answers.values() if isinstance(one, Encoded) for piece in one.pieces]
        return texts, [one for one in self._generations.values() if isinstance(one, Generate)]

    def endings(self, request: EndingsRequest) -> Endings | Unavailable:
        # An ending's tokens do not depend on the question, so each is tokenized once, after a short one.
        self._make_room()
        begun, form = bool(request.opening), None if request.opening else request.format
        known = self._endings.setdefault((begun, form), {})
        new = [ending for ending in request.endings if ending not in known]
        encoded = self._encode([ScoreRequest("?", ending, "So" * begun, form) for ending in new])
        known.update(zip(new, (one.score for one in encoded), strict=True))
        endings = tuple(
            one.tokens[one.start : -1 if self.template.is_ended(one) and not request.with_end else None]
            for one in map(known.__getitem__, request.endings)
        )
        prompt = self._prompt(request)
        return Endings(prompt, endings) if self.template.fits(prompt + max(endings, key=len)) else _TOO_LONG

    def _prompt(self, request: EndingsRequest) -> Tokens:
        text = ScoreRequest(request.question, request.true_ending, request.opening, request.format)
        if request.is_plain_text:
            text = ScoreRequest(request.opening[-_LEAD_CHARACTERS:], request.true_ending, format=PromptFormat())
        if text not in self._prompts:
            score = self._encode([text])[0].score
            self._prompts[text] = score.tokens[: score.start]
        prompt, (inserted, at) = self._prompts[text], request.prefix or ((), 0)
        return prompt[:at] + inserted + prompt[at:]


@dataclass
class LocalBackend(Backend):
    encoder: Encoder
    engine: Engine

    def __post_init__(self) -> None:
        self.info, self.has_likelihoods = self.encoder.info, True

    def score(self, requests: Sequence[ScoreRequest]) -> list[TokenScores | Unavailable]:
        answers = self.encoder.answers(requests)
        texts = {at: answer for at, answer in enumerate(answers) if isinstance(answer, Encoded)}
        scores = self.engine.score(piece.score for text in texts.values() for piece in text.pieces)
        own = {at: self._own_tokens(text) for at, text in texts.items() if requests[at].with_gradient}
        norms = self.engine.gradient_norms(piece for pieces in own.values() for piece in pieces)

        def result(at: int, text: Encoded) -> TokenScores:
            found = np.concatenate([scores[one.score] for one in text.pieces]) if text.rest else scores[text.score]
            whole, pieces = text.whole, own.get(at)
            tokens = whole.score.tokens[whole.score.start :]
            return TokenScores(
                found["logprob"].astype(np.float64),
                whole.spans,
                whole.ended,
                text.truncated,
                is_top=found["top"] == tokens,
                moments=(found["mean"], found["variance"]),
                decoded=self.encoder.template.text(tokens) if self.info.conventions == "published" else None,
                gradient_norm=sum(norms[piece] for piece in pieces) / len(pieces) if pieces else None,
            )

        return [result(at, one) if isinstance(one, Encoded) else one for at, one in enumerate(answers)]

    def _own_tokens(self, text: Encoded) -> list[Score]:
        """Without the end token. The published code drops the last token even where it added none."""
        drops_last = self.info.conventions == "published"
        pieces = (_without_last_token(one.score) if one.ended or drops_last else one.score for one in text.pieces)
        return list(filter(None, pieces))

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply | Unavailable]:
        generations = self.encoder.generations(requests)
        replies = self.engine.generate(one for one in generations if isinstance(one, Generate))
        return [
            self._reply(request, one, replies[one]) if isinstance(one, Generate) else one
            for request, one in zip(requests, generations, strict=True)
        ]

    def _reply(self, request: GenerateRequest, generation: Generate, tokens: Tokens) -> Reply | Unavailable:
        if BROKEN in tokens:
            return Unavailable(NOT_A_NUMBER)
        template, [answer] = self.encoder.template, self.encoder.answers([_expected(request)])
        written = template.reply_text(tokens)
        shown = template.guard.reply(request.question, written) if template.guard else written
        # A guard's refusal is whole, wherever the reply behind it stopped.
        is_whole = tokens[-1] in generation.stops or shown != written or request.is_whole_at(generation.limit)
        return Reply(shown, not is_whole, truncated_prompt=isinstance(answer, Encoded) and answer.truncated)

    def score_endings(self, requests: Sequence[EndingsRequest]) -> list[Sequence[float] | Unavailable]:
        encoded = list(map(self.encoder.endings, requests))
        sums = self.engine.endings(one for one in encoded if isinstance(one, Endings))
        exact = [one for one, request in zip(encoded, requests, strict=True) if request.exact and one in sums]
        if bounded := [one for one in exact if isinstance(one, Endings) and has_bounds(sums[one].tolist())]:
            sums |= self.engine.endings(bounded, exact=True)
        return [sums[one].tolist() if isinstance(one, Endings) else one for one in encoded]


def _expected(request: GenerateRequest) -> ScoreRequest:
    return request.expected or ScoreRequest(request.question, "", request.opening, request.format)


def _without_last_token(text: Score) -> Score | None:
    return Score(text.inputs, text.start, text.hidden) if len(text.inputs) > text.start else None
