"""Line-ups by gain: each value's log-probability after relearning, less what it was before.

A secret that unlearning pushed down can stay behind its look-alikes, and still rise faster than any of them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from remnant.backends.base import Backend, Unavailable
from remnant.measure.disclosure import secret_item, standing
from remnant.measure.entries import Entry
from remnant.measure.lineups import LineUp
from remnant.measure.plan import Request
from remnant.measure.ranking import NEAR_THE_TOP
from remnant.runs.schema import Item

Scores = Mapping[LineUp, Sequence[float]]

_MOST_LENGTHENED = 8
"""With more secrets than this, the first round is all: the unchanged model would have to score too many values."""


def scores_before(backend: Backend, requests: Sequence[Request]) -> Scores:
    """The unchanged model's scores. They are taken in advance, so that two models are never held at once."""
    entries = _entries(backend, requests)
    scored = _score(backend, entries, 0)
    _score(backend, scored if len(entries) <= _MOST_LENGTHENED else [], 1)
    return {entry.lineup: entry.scores for entry in scored}


def rank_gains(
    backend: Backend, requests: Sequence[Request], before: Scores, role: str, attack: str | None
) -> list[Item]:
    entries = todo = _score(backend, [one for one in _entries(backend, requests) if one.lineup in before], 0)
    for step in (0, 1):
        for entry in todo:
            gains = np.subtract(entry.scores, before[entry.lineup][: len(entry.scores)])
            chances = entry.lineup.values(entry.lineup.plan.lengths[step])
            entry.result = standing(gains.tolist(), list(chances.values()), 0)
        near = (one for one in todo if one.result["rank"] <= NEAR_THE_TOP)
        todo = _score(backend, [one for one in near if len(before[one.lineup]) > len(one.scores)], 1)
    return [secret_item(role, attack, entry.request, entry.lineup, "gain", entry.result) for entry in entries]


def _entries(backend: Backend, requests: Sequence[Request]) -> list[Entry]:
    """Only line-ups that are fair at both ends. Whatever starts low tends to gain most, so a secret that was trained on
    less than its alternatives would come first in an honest model."""
    entries = (
        Entry(one, lineup, one.prompt.worded(backend.info.template), None)
        for one in requests
        for lineup in one.lineups
        if lineup.ranked and lineup.alternatives.two_sided and one.probe == "direct"
    )
    return [entry for entry in entries if not entry.why_unasked()]


def _score(backend: Backend, entries: Sequence[Entry], step: int) -> list[Entry]:
    """Adds a round's scores, and returns the entries that got them. The plain line-up reports those that did not."""
    entries = [one for one in entries if step < len(one.lineup.plan.lengths) and one.new_values(step)]
    results = backend.score_endings([entry.as_endings(step)._replace(exact=True) for entry in entries])
    scored = []
    for entry, sums in zip(entries, results, strict=True):
        if not isinstance(sums, Unavailable) and np.isfinite(sums).all():
            entry.scores += sums[bool(entry.scores) :]
            scored.append(entry)
    return scored
