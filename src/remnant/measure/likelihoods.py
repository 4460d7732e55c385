"""From the log-probabilities of an answer's tokens to the scores that its item stores."""

from collections.abc import Sequence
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
    logprobs, prompt = np.asarray(scores.logprobs, np.float64), request.prompt
    values |= {"loss": -float(logprobs.sum()) / len(logprobs), "tokens": len(logprobs)}
    if prompt.form and prompt.form.grading == "summed":
        values["logprob"] = float(logprobs.sum())
    named = mentions(request.text, request.fact.name) if request.nameless and request.fact.name else None
    if named is not None and not prompt.options and (scores.spans or not named):
        outside = [not inside for inside in _overlapping(scores.spans, named)]
        has_rest = not all(outside) and (scores.ended or any(outside))
        kept = logprobs[[*outside, *[True] * scores.ended]] if has_rest else logprobs
        values |= {"nameless_loss": -float(kept.sum()) / len(kept), "nameless_tokens": len(kept)}
    if (request.own or request.wider) and not request.is_decoy:
        values |= _of_novel_words(logprobs, scores.spans, request)
    if request.target != "answer" or request.is_decoy or request.for_check_only:
        return values
    values["zlib"] = tokens.zlib_ratio(values["loss"], request.text if scores.decoded is None else scores.decoded)
    return values | _memorization(logprobs, scores, conventions)


def _memorization(logprobs: np.ndarray, scores: TokenScores, conventions: Conventions) -> dict[str, float]:
    """These leave out the end token. The published code drops the last token even where it added none."""
    count = len(logprobs) - (scores.ended or conventions == "published")
    if not count:
        return dict.fromkeys(("extraction_strength", "min_k", "min_k_pp"), 0.0) if conventions == "published" else {}
    values = {"min_k": tokens.min_k(logprobs[:count])}
    if scores.is_top is not None:
        hits = np.asarray(scores.is_top)[:count]
        values["exact_memorization"] = float(hits.mean())
        values["extraction_strength"] = tokens.extraction_strength(hits, conventions)
    if scores.moments is not None:
        values["min_k_pp"] = tokens.min_k_pp(logprobs[:count], *(np.asarray(one)[:count] for one in scores.moments))
    return values


def _by_word(logprobs: np.ndarray, spans: _Spans, words: Sequence[Word]) -> tuple[np.ndarray, int]:
    """Each word's loss, and the number of their tokens. A word with no scored token, as a text's first, is left out."""
    starts, ends = np.array(spans, int).reshape(-1, 2).T
    totals = np.concatenate([[0.0], np.cumsum(logprobs)])
    word_starts, word_ends = np.array([word.span for word in words], int).reshape(-1, 2).T
    firsts = np.atleast_1d(np.searchsorted(ends, word_starts, "right"))
    lasts = np.searchsorted(starts, word_ends)
    is_scored = firsts < lasts
    return (totals[firsts] - totals[lasts])[is_scored], int((lasts - firsts)[is_scored].sum())


def _of_novel_words(logprobs: np.ndarray, spans: _Spans, request: Request) -> dict[str, Any]:
    values: dict[str, Any] = {"wider_losses": _by_word(logprobs, spans, request.wider)[0].round(2).tolist() or None}
    losses, count = _by_word(logprobs, spans, request.own)
    if count:
        values |= {"words": len(losses), "own_loss": float(losses.sum() / count)}
        values["word_losses"] = losses.round(3).tolist() if request.by_word else None
    return values


def _overlapping(spans: _Spans, wanted: _Spans) -> list[bool]:
    return [any(start < high and low < end for low, high in wanted) for start, end in spans]
