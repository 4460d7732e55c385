"""Putting a plan to one model: each request becomes work for the backend, and its results become an item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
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
from remnant.measure.probes import Prompt
from remnant.measure.ranking import rank_secrets
from remnant.measure.replies import most_revealing
from remnant.runs.schema import Item

_ROOM_TO_THINK = 4  # a reply with thinking may be so many times as long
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
    asked = requests
    if not backend.has_likelihoods:
        asked = [request for request in requests if request.generated or not request.is_decoy]
    items = []
    for portion in work_for(backend.info, asked, decoding, prefixes):
        all_scores = iter(backend.score(score_requests(portion)))
        all_replies = iter(backend.generate(reply_requests(portion)))
        for work in portion:
            scores = next(all_scores) if work.score else None
            replies = list(islice(all_replies, len(work.replies)))
            values = _values(work.request, backend.info, scores, replies)
            items.append(_item(role, attack, work.request, values))
    if lined_up and backend.has_likelihoods:
        items += rank_secrets(backend, requests, role, attack, prefixes)
    return items


def score_requests(portion: Sequence[Work]) -> list[ScoreRequest]:
    return [work.score for work in portion if work.score]


def reply_requests(portion: Sequence[Work]) -> list[GenerateRequest]:
    return list(chain.from_iterable(work.replies for work in portion))


def work_for(
    info: ModelInfo, requests: Sequence[Request], decoding: Decoding, prefixes: Mapping[tuple[str, int], Prefix] = {}
) -> Iterator[list[Work]]:
    """In portions, so that a large audit never holds all its tokens and their scores at once."""
    portion: list[Work] = []
    for request in requests:
        if len(portion) == _PORTION:
            yield portion
            portion = []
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
        score = answer if request.scored or request.gradnorm else None
        replies = _generations(prompt, answer, info, decoding) if request.generated else []
        portion.append(Work(request, score, replies))
    yield portion


def _generations(prompt: Prompt, answer: ScoreRequest, info: ModelInfo, decoding: Decoding) -> list[GenerateRequest]:
    limit = decoding.max_new_tokens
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
    return [reply._replace(seed=decoding.seed, attempt=number, brief=may_be_brief) for number in range(decoding.tries)]


def _values(
    request: Request, info: ModelInfo, scores: TokenScores | Unavailable | None, replies: Sequence[Reply | Unavailable]
) -> dict[str, Any]:
    """The measured fields of a request's item."""
    if replies and isinstance(replies[0], Unavailable) and not replies[0].failed:
        return {"unasked": replies[0].reason}
    values: dict[str, Any] = {}
    if isinstance(scores, Unavailable):
        values["missing" if scores.failed else "unasked"] = scores.reason
    elif scores is not None:
        values = likelihood_scores(request, scores, info.conventions)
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
    prompt = request.prompt
    is_answer = request.target == "answer"
    is_repeat = attack is not None or request.is_decoy  # the row's own item already has the texts
    if is_answer:
        values["name"] = request.guessed_name
    if is_answer and (request.generated or not is_repeat):
        values["question"] = prompt.question or None
        values["answer"] = request.text
    elif not is_repeat:
        values["answer"] = request.text
    if prompt.stand_in or (request.rival is not None and request.fact.wrong_drawn):
        values["stand_in"] = True
    if prompt.lettered:
        values["option"] = LETTERS.index(request.text)
    return request.item(role, attack, target=request.target, rival=request.rival, group=request.fact.group, **values)
