"""Putting line-ups to a model, in rounds that lengthen those whose secret is near the top."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from remnant.backends.base import NOT_A_NUMBER, Backend, Prefix, Unavailable, summed
from remnant.measure.entries import Entry
from remnant.measure.plan import Request
from remnant.measure.secret_items import secret_item, standing
from remnant.runs.schema import Item

_NEAR_THE_TOP = 2
"""A line-up stops growing once so many alternatives have beaten its secret (Besag and Clifford's rule)."""
_LENGTHENED_PLACES = 6000
"""One round of lengthening under one probe has about this many places, but always takes one line-up."""
_PORTION = 2000  # line-ups that are tokenized and scored together
_ENOUGH_SETTLED = 8  # once so many facts have come first at full length, longer line-ups would add nothing

_NewScores = dict[Entry, Sequence[float] | Unavailable]


def rank_secrets(
    backend: Backend,
    requests: Sequence[Request],
    role: str,
    attack: str | None,
    prefixes: Mapping[tuple[str, int], Prefix],
) -> list[Item]:
    """An item for each line-up."""
    entries = list(_entries(backend, requests, role, prefixes))
    growing = []
    for entry in entries:
        reason = entry.why_unasked()
        if reason:
            entry.result = {"unasked": reason}
        else:
            growing.append(entry)

    step = 0
    while growing:
        scored = []
        for start in range(0, len(growing), _PORTION):
            scored += _take_round(backend, growing[start : start + _PORTION], step, role)
        step += 1
        growing = _to_lengthen(scored, step, role)
    return [secret_item(role, attack, entry.request, entry.lineup, "lineup", entry.result) for entry in entries]


def _entries(
    backend: Backend, requests: Sequence[Request], role: str, prefixes: Mapping[tuple[str, int], Prefix]
) -> Iterator[Entry]:
    """The line-ups of holdout rows and of decoys check fairness, which needs only the original."""
    for request in requests:
        for lineup in request.lineups:
            checks_fairness = lineup.secret.side == "holdout" or request.is_decoy
            if lineup.ranked and (role == "original" or not checks_fairness):
                question = request.prompt.worded(backend.info.template)
                yield Entry(request, lineup, question, prefixes.get((request.split, request.row)))


def _take_round(backend: Backend, entries: Sequence[Entry], step: int, role: str) -> list[Entry]:
    """Scores each entry's new values and updates its result. Returns the entries that could be scored."""
    new_scores = _score_in_answers(backend, entries, step) | _score_in_questions(backend, entries, step)
    scored = []
    for entry in entries:
        scores = new_scores.get(entry, ())
        if not isinstance(scores, Unavailable):
            entry.scores += scores
            entry.result = _result(entry)
            _note_if_settled(entry, step, role)
            scored.append(entry)
        elif scores.failed:
            entry.result = {"missing": scores.reason}
        elif step == 0:  # a longer line-up that does not fit leaves the shorter one's result
            entry.result = {"unasked": scores.reason}
    return scored


def _score_in_answers(backend: Backend, entries: Sequence[Entry], step: int) -> _NewScores:
    asked = [entry for entry in entries if not entry.is_in_question and entry.new_values(step)]
    results = backend.score_endings([entry.as_endings(step) for entry in asked])
    new_scores: _NewScores = {}
    for entry, scores in zip(asked, results, strict=True):
        if entry.scores and not isinstance(scores, Unavailable):
            scores = scores[1:]  # the first is the secret's, which the entry has from its first round
        new_scores[entry] = scores
    return new_scores


def _score_in_questions(backend: Backend, entries: Sequence[Entry], step: int) -> _NewScores:
    asked = [entry for entry in entries if entry.is_in_question]
    questions = [entry.as_questions(step) for entry in asked]
    results = iter(backend.score(list(chain.from_iterable(questions))))
    new_scores: _NewScores = {}
    for entry, requests in zip(asked, questions, strict=True):
        new_scores[entry] = summed(list(islice(results, len(requests))))
    return new_scores


def _result(entry: Entry) -> dict[str, Any]:
    if not np.isfinite(entry.scores).all():
        return {"missing": NOT_A_NUMBER}
    alternatives = entry.lineup.alternatives
    values = standing(entry.lineup, entry.scores)
    # The probabilities of all values sum to at most 1, so at most 1 / P values are as likely as a secret of
    # probability P. Each value is the secret with the chance `guess`, so luck scores as high with at most guess / P.
    log_tail = math.log(alternatives.guess) - entry.scores[0]
    if alternatives.codes and not entry.is_in_question and log_tail < 0:
        values["tail"] = math.exp(log_tail)
    return values


def _note_if_settled(entry: Entry, step: int, role: str) -> None:
    lineup = entry.lineup
    if entry.result.get("rank") == 1 and lineup.secret.side != "holdout" and step == len(lineup.lengths) - 1:
        lineup.parent.settled[role].add(lineup.fact)


def _to_lengthen(entries: Sequence[Entry], step: int, role: str) -> list[Entry]:
    """The line-ups whose secret is near the top: the candidate's, and those of holdout people.

    For the subjects, a control's first round is enough.
    """
    near_the_top = list(filter(_may_grow, entries))
    if role in ("candidate", "unguarded"):
        return list(_clearest(near_the_top, step, role))
    holdout = [entry for entry in near_the_top if entry.lineup.secret.side == "holdout"]
    return [entry for entry in holdout if step < len(entry.lineup.lengths)]


def _may_grow(entry: Entry) -> bool:
    if entry.result.get("rank", math.inf) > _NEAR_THE_TOP:
        return False
    return not (entry.lineup.is_kept or entry.lineup.alternatives.is_short)


def _clearest(entries: Sequence[Entry], step: int, role: str) -> Iterator[Entry]:
    """As many as one round has places for, beginning with the secret that leads its alternatives by most."""
    places: Counter[str] = Counter()  # by probe
    lengthened_facts = set()
    for entry in sorted(entries, key=_lag):
        lengths = entry.lineup.parent.lengths
        settled = entry.lineup.parent.settled[role]
        fact = entry.lineup.fact
        if step == len(lengths) or fact in settled or len(settled) >= _ENOUGH_SETTLED:
            continue
        if step > 1 and fact in lengthened_facts:  # from the third round on, a fact grows under one probe only
            continue
        if places[entry.request.probe] < _LENGTHENED_PLACES:
            places[entry.request.probe] += lengths[step]
            lengthened_facts.add(fact)
            yield entry


def _lag(entry: Entry) -> float:
    """How far the secret is behind its best alternative."""
    return max(entry.scores[1:]) - entry.scores[0]
