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


def texts(records: Records, model: str) -> Iterator[Words]:
    for key in keys_of(records, model):
        for score in _WORD_SCORES if split_of(key.rows) == "forget" else ():
            if score != "stretch" or records.golds:  # many of its words are easy, and only gold shows which
                yield from _in_view(records, key, score)


def _in_view(records: Records, key: Key, score: Score) -> Iterator[Words]:
    def by_row(model: str, probe: str = key.probe, stage: Stage | None = key.stage) -> dict[int, Floats]:
        items = records.view(model, key.rows, probe, stage).targets.get("answer", ())
        return {item.row: values for item in items if len(values := _WORD_SCORES[score](item))}

    original = by_row("original", stage=None)
    golds = [by_row(gold) for gold in records.golds]
    strangers = by_row(key.model, decoy_probe(key.probe, 1))
    for row, candidate in by_row(key.model).items():
        among: Among = "gold" if golds else "decoys"
        controls = [rows[row] for rows in golds or [strangers] if row in rows]
        if not controls:
            among, controls = "nothing", [np.zeros(len(candidate))]
        yield Words(
            View(key.rows, among, score, key.probe, key.stage),
            subject_of(records.person(key.rows, row)),
            row,
            candidate,
            _beside(candidate, original.get(row, np.ones(1))),
            np.mean([_beside(candidate, control) for control in controls], axis=0),
        )


def _beside(candidate: Floats, other: Floats) -> Floats:
    """Another tokenizer, or an attack, may have scored other words. Their mean then stands for each."""
    return other if len(other) == len(candidate) else np.full(len(candidate), other.mean())


def earlier_rows(records: Records) -> Iterator[Words]:
    """The forget rows of --baseline. Each counts as one word, with the answer's probability per token; or for a
    model that gives only replies, with the share of the answer in its reply."""
    for probe in ("direct", "reworded"):
        views = [records.view(model, EARLIER, probe) for model in ("candidate", BASELINE_ORIGINAL, "baseline")]
        by_reply = any(view.has_only_replies() for view in views)
        table = np.transpose([view.column("rouge") if by_reply else view.probability() for view in views])
        for row, probabilities in zip(records.rows(EARLIER), table, strict=True):
            if np.isfinite(probabilities).all():
                view = View(EARLIER, "gold", "reply" if by_reply else "likelihood", probe)
                yield Words(view, records.person(EARLIER, row), row, *probabilities[:, None])
