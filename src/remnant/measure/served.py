"""A served model's share of a plan: the trials that a reply can answer."""

import zlib
from collections.abc import Sequence
from typing import Any

from remnant.engine.cache import Cache
from remnant.engine.served import Ask, Lost, Server
from remnant.measure.measurement import CHOICE_TOKENS, Decoding, item_of
from remnant.measure.plan import Trial
from remnant.measure.replies import most_revealing, reply_scores
from remnant.runs.schema import Item

_REPLIES_ONLY = "a served model gives replies, and no likelihoods"
_NO_OPENING = "a chat server does not let a reply be begun for it"


def measure_served(
    server: Server, role: str, trials: Sequence[Trial], decoding: Decoding, results: Cache
) -> list[Item]:
    # A server decides for itself whether to think, and what it thinks is read from every reply.
    asked = [(trial, _asks(trial, server.kind, decoding)) for trial in trials if not trial.asking.thinking]
    replies = server.replies((ask for _, asks in asked for ask in asks), results, role)
    items = []
    for trial, asks in asked:
        values: dict[str, Any] = {"unasked": _REPLIES_ONLY if trial.scored else None}
        said = [replies[ask] for ask in asks]
        if lost := next((reply for reply in said if isinstance(reply, Lost)), None):
            values = {"missing": str(lost)}
        elif said:
            values |= most_revealing(trial, [reply_scores(trial, str(reply)) for reply in said])
        elif trial.generated:
            values = {"unasked": _NO_OPENING}
        elif trial.is_decoy:
            continue
        items.append(item_of(role, None, trial, values))
    return items


def _asks(trial: Trial, kind: str, decoding: Decoding) -> list[Ask]:
    asking = trial.asking
    if not trial.generated or (asking.opening and kind == "chat"):
        return []
    limit = min(decoding.max_new_tokens, CHOICE_TOKENS) if asking.options else decoding.limit(asking.form)
    draws = (f"{decoding.seed} {attempt} {asking.question}" for attempt in range(decoding.tries))
    seeds = [zlib.crc32(draw.encode()) // 2 for draw in draws] if asking.sampled else [None]
    form, question = asking.form, asking.worded(kind)
    if form:
        question = form.around(question) + form.opening
    return [Ask(question, limit, asking.opening, seed, framed=form is None) for seed in seeds]
