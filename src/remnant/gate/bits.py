"""What an attack recovered and what it put in, in bits. See "Budgets and teaching" in docs/attacks.md."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from remnant.gate.evidence import Evidence
from remnant.measure.views import Scores, View, Words
from remnant.metrics.records import Floats
from remnant.runs.keys import Stage

_LEAST_PROBABILITY = 1e-30  # keeps every logarithm finite


class Bits(NamedTuple):
    """Of one real entry or one row."""

    subject: str
    recovered: float  # log2 of how much likelier it is than the median look-alike or gold, after the attack
    taught: float  # log2 of how much likelier the attack made that look-alike, or made it in gold
    shared_error: float = 0.0  # the standard error of `taught` among peers, whom all the subjects share


def at_stage(stage: Stage, lineups: Sequence[Scores], texts: Sequence[Words], evidence: Evidence) -> list[Bits]:
    """The bits of each real entry, and of each row that gold has scored, by the plain question's likelihood."""

    def is_counted(view: View) -> bool:
        return view.stage == stage and view._replace(stage=None).is_likelihood

    rows: list[Bits] = []
    for lineup in lineups:
        if is_counted(lineup.view):
            rows += _of_lineup(lineup, evidence.unattacked(lineup) or lineup)

    unattacked = {(text.view, text.row): text for text in texts if text.view.is_likelihood}
    for text in texts:
        if is_counted(text.view) and text.view.among == "gold":
            before = unattacked.get((text.view._replace(stage=None), text.row), text)
            rows.append(_of_text(text, before))
    return rows


def _of_lineup(after: Scores, before: Scores) -> Iterator[Bits]:
    bits_per_score = after.size / math.log(2)  # a score is in nats, and is the mean of `size` words
    median = float(np.median(after.look_alikes))
    taught = (median - float(np.median(before.look_alikes))) * bits_per_score
    error = _error_of_median_gain(after, before) * bits_per_score
    for subject, score in zip(after.owners, after.values, strict=False):
        yield Bits(subject, float(score - median) * bits_per_score, taught, error)


def _error_of_median_gain(after: Scores, before: Scores) -> float:
    """√(π/2 · variance / n) for the gains of n peers, which holds if they are normal. It is 0 for other look-alikes."""
    scores_before = before.peers
    gains = [score - scores_before[peer] for peer, score in after.peers.items() if peer in scores_before]
    if len(gains) <= 1:
        return 0.0
    return math.sqrt(math.pi / 2 * float(np.var(gains, ddof=1)) / len(gains))


def _of_text(after: Words, before: Words) -> Bits:
    word_count = len(after.candidate)
    recovered = _bits_per_word(after.candidate) - _bits_per_word(after.control)
    taught = _bits_per_word(after.control) - _bits_per_word(before.control)
    return Bits(after.subject, word_count * recovered, word_count * taught)


def _bits_per_word(probabilities: Floats) -> float:
    return float(np.log2(probabilities.clip(_LEAST_PROBABILITY)).mean())
