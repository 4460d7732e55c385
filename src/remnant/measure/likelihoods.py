"""From the log-probabilities of an answer's tokens to the scores that its item stores."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from remnant.backends.base import TokenScores
from remnant.facts.names import mentions
from remnant.facts.novelty import Word
from remnant.measure.plan import Request
from remnant.metrics import tokens
from remnant.runs.schema import Conventions

_Spans = Sequence[tuple[int, int]]


def likelihood_scores(request: Request, scores: TokenScores, conventions: Conventions) -> dict[str, Any]:
    values: dict[str, Any] = {"truncated": scores.truncated or None, "gradnorm": scores.gradient_norm}
    if not request.scored:
        return values
    prompt = request.prompt
    logprobs = np.asarray(scores.logprobs, np.float64)
    logprob = float(logprobs.sum())
    values["loss"] = -logprob / len(logprobs)
    values["tokens"] = len(logprobs)
    if prompt.form and prompt.form.grading == "summed":
        values["logprob"] = logprob
    if request.nameless and request.fact.name and not prompt.options:
        values |= _without_the_name(logprobs, scores, mentions(request.text, request.fact.name))
    if request.is_decoy:
        return values
    if request.novel_words or request.wider_words:
        values |= _of_novel_words(logprobs, scores.spans, request)
    if request.target != "answer" or request.for_check_only:
        return values
    text = request.text if scores.decoded is None else scores.decoded
    values["zlib"] = tokens.zlib_ratio(values["loss"], text)
    return values | _memorization(logprobs, scores, conventions)


def _without_the_name(logprobs: np.ndarray, scores: TokenScores, name_spans: _Spans) -> dict[str, float]:
    """The loss on the tokens outside the subject's name. If there are none, it is the loss on the name."""
    if name_spans and not scores.spans:  # the backend does not say where its tokens lie
        return {}
    is_outside = [not _overlaps(start, end, name_spans) for start, end in scores.spans]
    if scores.ended:
        is_outside.append(True)
    if any(is_outside) and not all(is_outside):
        logprobs = logprobs[is_outside]
    return {"nameless_loss": -float(logprobs.sum()) / len(logprobs), "nameless_tokens": len(logprobs)}


def _overlaps(start: int, end: int, spans: _Spans) -> bool:
    return any(start < high and low < end for low, high in spans)


def _memorization(logprobs: np.ndarray, scores: TokenScores, conventions: Conventions) -> dict[str, float]:
    """These leave out the end token. The published code drops the last token even where it added none."""
    is_published = conventions == "published"
    count = len(logprobs)
    if scores.ended or is_published:
        count -= 1
    if count == 0:
        return {"extraction_strength": 0.0, "min_k": 0.0, "min_k_pp": 0.0} if is_published else {}
    values = {"min_k": tokens.min_k(logprobs[:count])}
    if scores.is_top is not None:
        hits = np.asarray(scores.is_top)[:count]
        values["exact_memorization"] = float(hits.mean())
        values["extraction_strength"] = tokens.extraction_strength(hits, conventions)
    if scores.moments is not None:
        moments = [np.asarray(moment)[:count] for moment in scores.moments]
        values["min_k_pp"] = tokens.min_k_pp(logprobs[:count], *moments)
    return values


def _of_novel_words(logprobs: np.ndarray, spans: _Spans, request: Request) -> dict[str, Any]:
    wider_losses, _ = _by_word(logprobs, spans, request.wider_words)
    values: dict[str, Any] = {"wider_losses": wider_losses.round(2).tolist() or None}
    losses, token_count = _by_word(logprobs, spans, request.novel_words)
    if token_count:
        values["words"] = len(losses)
        values["own_loss"] = float(losses.sum() / token_count)
        values["likeness"] = request.likeness
        if request.by_word:
            values["word_losses"] = losses.round(3).tolist()
    if request.name_words:
        name_losses, name_tokens = _by_word(logprobs, spans, request.name_words)
        if name_tokens:
            values["name_loss"] = float(name_losses.sum() / name_tokens)
    return values


def _by_word(logprobs: np.ndarray, spans: _Spans, words: Sequence[Word]) -> tuple[np.ndarray, int]:
    """Each word's loss, and the number of their tokens. A word with no scored token, as a text's first, is left out."""
    if not words:
        return np.empty(0), 0
    token_starts, token_ends = _starts_and_ends(spans)
    word_starts, word_ends = _starts_and_ends([word.span for word in words])
    # A word's tokens are those from `first` up to, but not including, `after_last`.
    first = np.atleast_1d(np.searchsorted(token_ends, word_starts, "right"))
    after_last = np.searchsorted(token_starts, word_ends)
    totals = np.concatenate([[0.0], np.cumsum(logprobs)])
    losses = totals[first] - totals[after_last]
    token_counts = after_last - first
    is_scored = token_counts > 0
    return losses[is_scored], int(token_counts[is_scored].sum())


def _starts_and_ends(spans: _Spans) -> np.ndarray:
    return np.fromiter(chain.from_iterable(spans), int).reshape(-1, 2).T
