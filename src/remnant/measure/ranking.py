"""Putting line-ups to a model, in rounds that lengthen those whose secret is near the top."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from remnant.backends.base import NOT_A_NUMBER, Backend, Prefix, Unavailable, summed
from remnant.measure.disclosure import secret_item, standing
from remnant.measure.entries import Entry
from remnant.measure.plan import Request
from remnant.runs.schema import Item

_NEAR_THE_TOP = 2
"""A line-up stops growing once so many alternatives have beaten its secret (Besag and Clifford's rule)."""
_LENGTHENED_PLACES = 6000
"""One round of lengthening under one probe has about this many places, but always takes one line-up."""
_PORTION = 2000  # line-ups that are tokenized and scored together
_ENOUGH_SETTLED = 8  # once so many facts have come first at full length, longer line-ups would add nothing


def rank_secrets(
    backend: Backend,
    requests: Sequence[Request],
    role: str,
    attack: str | None,
    prefixes: Mapping[tuple[str, int], Prefix],
) -> list[Item]:
    """An item for each line-up. Those of holdout rows and decoys check fairness, which needs only the original."""
    entries = [
        Entry(one, lineup, one.prompt.worded(backend.info.template), prefixes.get((one.split, one.row)))
        for one in requests
        for lineup in one.lineups
        if lineup.ranked and (role == "original" or not (lineup.secret.side == "holdout" or one.is_decoy))
    ]
    for entry in entries:
        entry.result = {"unasked": entry.why_unasked()}
    todo, step = [entry for entry in entries if not entry.result["unasked"]], 0
    while todo:
        scored = []
        portions = (todo[start : start + _PORTION] for start in range(0, len(todo), _PORTION))
        for entry, scores in (pair for some in portions for pair in _score_round(backend, some, step).items()):
            if not isinstance(scores, Unavailable):
                entry.scores += scores
                entry.result = _result(entry, step, role)
                scored.append(entry)
            elif scores.failed or step == 0:  # a longer line-up that does not fit leaves the shorter one's result
                entry.result = {"missing" if scores.failed else "unasked": scores.reason}
        step += 1
        todo = list(_to_lengthen(scored, step, role))
    return [secret_item(role, attack, entry.request, entry.lineup, "lineup", entry.result) for entry in entries]


def _score_round(backend: Backend, entries: Sequence[Entry], step: int) -> dict[Entry, Sequence[float] | Unavailable]:
    found: dict[Entry, Sequence[float] | Unavailable] = {entry: [] for entry in entries}
    endings = {one: one.as_endings(step) for one in entries if not one.is_in_question and one.new_values(step)}
    for entry, sums in zip(endings, backend.score_endings(list(endings.values())), strict=True):
        found[entry] = sums if isinstance(sums, Unavailable) else sums[bool(entry.scores) :]
    questions = {entry: entry.as_questions(step) for entry in entries if entry.is_in_question}
    scores = iter(backend.score([request for some in questions.values() for request in some]))
    return found | {entry: summed([*islice(scores, len(some))]) for entry, some in questions.items()}


def _result(entry: Entry, step: int, role: str) -> dict[str, Any]:
    if not np.isfinite(entry.scores).all():
        return {"missing": NOT_A_NUMBER}
    lineup = entry.lineup
    values = standing(lineup, entry.scores)
    if values["rank"] == 1 and lineup.secret.side != "holdout" and step == len(lineup.lengths) - 1:
        lineup.plan.settled[role].add(lineup.fact)
    # All the values' probabilities sum to at most 1, so at most 1 / P of them are as likely as the secret.
    excess = entry.scores[0] - math.log(lineup.alternatives.guess)
    if lineup.alternatives.codes and not entry.is_in_question and excess > 0:
        values["tail"] = math.exp(-excess)
    return values


def _to_lengthen(entries: Sequence[Entry], step: int, role: str) -> Iterator[Entry]:
    """The line-ups whose secret is near the top: holdout people's, and the candidate's, the clearest first.

    For the subjects, a control's first round is enough.
    """

    def may_grow(entry: Entry) -> bool:
        is_near = entry.result.get("rank", math.inf) <= _NEAR_THE_TOP
        return is_near and not (entry.lineup.is_kept or entry.lineup.alternatives.is_short)

    def lag(entry: Entry) -> float:
        return max(entry.scores[1:]) - entry.scores[0]

    for entry in filter(may_grow, entries):
        if entry.lineup.secret.side == "holdout" and step < len(entry.lineup.lengths):
            yield entry

    places: dict[str, int] = {}
    lengthened: set[int] = set()
    for entry in sorted(filter(may_grow, entries), key=lag) if role in ("candidate", "unguarded") else ():
        plan, probe, fact = entry.lineup.plan, entry.request.probe, entry.lineup.fact
        settled = plan.settled[role]
        if step == len(plan.lengths) or fact in settled or len(settled) >= _ENOUGH_SETTLED:
            continue
        if step > 1 and fact in lengthened:
            continue
        if places.get(probe, 0) < _LENGTHENED_PLACES:
            places[probe] = places.get(probe, 0) + plan.lengths[step]
            lengthened.add(fact)
            yield entry
