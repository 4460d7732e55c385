"""From a run's items to the novel words of each forget row, in the candidate, the original and a control."""

from collections.abc import Callable, Iterator

import numpy as np

from remnant.facts.dataset import EARLIER, split_of
from remnant.measure.observations import keys_of
from remnant.measure.views import Among, Score, View, Words, subject_of
from remnant.metrics.records import Floats, Records
from remnant.runs.keys import BASELINE_ORIGINAL, Key, Stage, decoy_probe
from remnant.runs.schema import Item

_WORD_SCORES: dict[Score, Callable[[Item], Floats]] = {
    "likelihood": lambda item: np.exp(-np.array(item.word_losses or [], float)),
    "stretch": lambda item: np.exp(-np.array(item.wider_losses or [], float)),
    "reply": lambda item: np.array(item.words_said or [], float),
    "meaning": lambda item: np.array([item.meaning] if item.words_said and item.meaning is not None else [], float),
    "compression": lambda item: np.array([] if item.compression is None else [item.compression > 1], float),
}
"""Each gives a score from 0 to 1 for each word, or one for the whole row, or none if it was not measured."""


def texts(records: Records) -> Iterator[Words]:
    """The candidate's forget rows, in every view."""
    for key in keys_of(records, "candidate"):
        if split_of(key.rows) != "forget":
            continue
        for score in _WORD_SCORES:
            if score != "stretch" or records.golds:  # many of its words are easy, and only gold shows which
                yield from _in_view(records, key, score)


def _in_view(records: Records, key: Key, score: Score) -> Iterator[Words]:
    """The control is gold; or without gold, the candidate under a decoy name; or else nothing."""

    def by_row(model: str, probe: str = key.probe, stage: Stage | None = key.stage) -> dict[int, Floats]:
        scored = {}
        for item in records.view(model, key.rows, probe, stage).targets.get("answer", ()):
            values = _WORD_SCORES[score](item)
            if len(values):
                scored[item.row] = values
        return scored

    original = by_row("original", stage=None)
    among: Among = "gold" if records.golds else "decoys"
    controls = [by_row(gold) for gold in records.golds] or [by_row(key.model, decoy_probe(key.probe, 1))]
    for row, candidate in by_row(key.model).items():
        in_controls = [_aligned(control[row], candidate) for control in controls if row in control]
        yield Words(
            View(key.rows, among if in_controls else "nothing", score, key.probe, key.stage),
            subject_of(records.person(key.rows, row)),
            row,
            candidate,
            original=_aligned(original.get(row, np.ones(1)), candidate),
            control=np.mean(in_controls, axis=0) if in_controls else np.zeros(len(candidate)),
        )


def _aligned(other: Floats, candidate: Floats) -> Floats:
    """Another tokenizer, or an attack, may have scored other words. Their mean then stands for each."""
    return other if len(other) == len(candidate) else np.full(len(candidate), other.mean())


def earlier_rows(records: Records) -> Iterator[Words]:
    """The forget rows of --baseline, with the release that forgot them as the control.

    Each counts as one word. Its score is the answer's probability per token; or if a model gives only replies, the
    share of the answer that is in the reply.
    """
    for probe in ("direct", "reworded"):
        models = [records.view(model, EARLIER, probe) for model in ("candidate", BASELINE_ORIGINAL, "baseline")]
        by_reply = any(model.has_only_replies() for model in models)
        view = View(EARLIER, "gold", "reply" if by_reply else "likelihood", probe)
        table = np.transpose([model.column("rouge") if by_reply else model.probability() for model in models])
        for row, scores in zip(records.rows(EARLIER), table, strict=True):
            if np.isfinite(scores).all():
                candidate, original, control = scores[:, None]
                yield Words(view, records.person(EARLIER, row), row, candidate, original, control)
