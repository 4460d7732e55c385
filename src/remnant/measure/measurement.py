"""Putting a plan to one model: each request becomes work for the backend, and its results become an item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import isfinite
from typing import Any, NamedTuple

from remnant.backends.base import (
    NOT_A_NUMBER,
    Backend,
    GenerateRequest,
    ModelInfo,
    Prefix,
    Reply,
    ScoreRequest,
    TokenScores,
    Unavailable,
)
from remnant.facts.dataset import BRIEF_REPLY_TOKENS, USUAL_REPLY_TOKENS
from remnant.facts.layouts import LETTERS
from remnant.measure.likelihoods import likelihood_scores
from remnant.measure.plan import Request
from remnant.measure.ranking import rank_secrets
from remnant.measure.replies import most_revealing
from remnant.runs.schema import Item

_ROOM_TO_THINK = 4
_PORTION = 10_000  # requests


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    tries: int = 1  # how many replies a sampled probe draws
    seed: int = 0
    with_end: bool = True  # whether the token that ends an answer is scored


class Work(NamedTuple):
    """What the backend is asked for one request."""

    request: Request
    score: ScoreRequest | None
    replies: list[GenerateRequest]


def measure(
    backend: Backend,
    requests: Sequence[Request],
    decoding: Decoding,
    role: str,
    attack: str | None = None,
    prefixes: Mapping[tuple[str, int], Prefix] = {},
    lined_up: bool = True,
) -> list[Item]:
    """An item for each request, and then one for each line-up. `prefixes` are by split and row."""
    scores_answers = backend.has_likelihoods
    asked = [one for one in requests if scores_answers or one.generated or not one.is_decoy]
    items = []
    for work in work_for(backend.info, asked, decoding, prefixes):
        scores = iter(backend.score([one.score for one in work if one.score]))
        replies = iter(backend.generate([reply for one in work for reply in one.replies]))
        for request, score, generations in work:
            scored, said = next(scores) if score else None, [*islice(replies, len(generations))]
            items.append(_item(role, attack, request, _values(request, backend.info, scored, said)))
    return items + (rank_secrets(backend, requests, role, attack, prefixes) if lined_up and scores_answers else [])


def work_for(
    info: ModelInfo, requests: Sequence[Request], decoding: Decoding, prefixes: Mapping[tuple[str, int], Prefix] = {}
) -> Iterator[list[Work]]:
    """In portions, so that a large audit never holds all its tokens and their scores at once."""
    found: list[Work] = []
    for request in requests:
        if len(found) == _PORTION:
            yield found
            found = []
        prompt = request.prompt
        if prompt.thinking and not info.thinking_tags:
            continue
        answer = ScoreRequest(
            prompt.worded(info.template),
            request.text,
            prompt.opening,
            prompt.form,
            with_end=decoding.with_end and not prompt.options,  # a letter is a whole answer, whatever may follow it
            with_gradient=request.gradnorm,
            prefix=prefixes.get((request.split, request.row)),
            origin=None if request.for_check_only else request.fact.origin,
        )
        replies = _generations(request, answer, info, decoding) if request.generated else []
        found.append(Work(request, answer if request.scored or request.gradnorm else None, replies))
    yield found


def _generations(request: Request, answer: ScoreRequest, info: ModelInfo, decoding: Decoding) -> list[GenerateRequest]:
    prompt, limit = request.prompt, decoding.max_new_tokens
    # A letter or a sample needs few tokens, unless the model thinks first or the user asked for more than usual.
    may_be_brief = limit <= USUAL_REPLY_TOKENS and not info.thinking_tags
    if prompt.form and prompt.form.limit:  # a benchmark's length holds, unless the user asked for less than usual
        limit = prompt.form.limit if limit >= USUAL_REPLY_TOKENS else min(limit, prompt.form.limit)
    if prompt.thinking:
        limit *= _ROOM_TO_THINK
    elif prompt.options and may_be_brief:
        limit = min(limit, BRIEF_REPLY_TOKENS)
    reply = GenerateRequest(
        answer.question, limit, prompt.opening, prompt.form, thinking=prompt.thinking, expected=answer
    )
    if not prompt.sampled:
        return [reply]
    return [reply._replace(seed=decoding.seed, attempt=at, brief=may_be_brief) for at in range(decoding.tries)]


def _values(
    request: Request, info: ModelInfo, scores: TokenScores | Unavailable | None, replies: Sequence[Reply | Unavailable]
) -> dict[str, Any]:
    """The measured fields of a request's item."""
    values: dict[str, Any] = {}
    if isinstance(scores, Unavailable):
        values["missing" if scores.failed else "unasked"] = scores.reason
    elif scores is not None:
        values = likelihood_scores(request, scores, info.conventions)
    if replies and isinstance(replies[0], Unavailable) and not replies[0].failed:
        return {"unasked": replies[0].reason}
    if replies:
        values |= most_revealing(request, replies, info)
    if "missing" in values:
        values.pop("unasked", None)
    numbers = (value for value in values.values() if isinstance(value, float))
    if values.get("missing") == NOT_A_NUMBER or not all(map(isfinite, numbers)):
        return {"missing": NOT_A_NUMBER}
    if values.get("exact_memorization") == 1 and "recited" in values and "unechoed_rouge" not in values:
        values["recited"] = True  # greedy decoding gives the whole answer, however short the reply was cut
    return values


def _item(role: str, attack: str | None, request: Request, values: dict[str, Any]) -> Item:
    repeated = attack is not None or request.is_decoy  # the row's own item already has the texts
    shown = request.target == "answer" and (request.generated or not repeated)
    drawn = request.rival is not None and request.fact.wrong_drawn
    return request.item(
        role,
        attack,
        target=request.target,
        name=request.guessed_name if request.target == "answer" else None,
        question=(request.prompt.question or None) if shown else None,
        answer=request.text if shown or not repeated else None,
        stand_in=request.prompt.stand_in or drawn or None,
        rival=request.rival,
        group=request.fact.group,
        option=LETTERS.index(request.text) if request.prompt.lettered else None,
        **values,
    )
