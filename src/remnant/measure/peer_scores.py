"""The subjects among their peers: one score for each person, by the same rule for all."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from remnant.facts.dataset import kind_of
from remnant.facts.peers import centre_and_spread
from remnant.measure.views import Score, Scores, View, subject_of
from remnant.metrics.records import Floats, Records
from remnant.runs.keys import Key
from remnant.runs.schema import Item

RESOLUTION: dict[Score, float] = {"likelihood": 0.02, "reply": 0.1, "meaning": 0.25, "compression": 0.5}
_SHORT_TEXT = 30  # words; the mean over a text of this length has twice the variance of a long one's
_SCORES: dict[Score, Callable[[Item], float | None]] = {
    "likelihood": lambda item: None if item.own_loss is None else -item.own_loss,
    "reply": lambda item: item.own_rouge,
    "meaning": lambda item: item.meaning if item.words else None,
    "compression": lambda item: None if item.compression is None else float(item.compression > 1),
}


def reference_loss(records: Records, key: Key, rows: str, field: str, probe: str = "direct") -> Floats:
    """That of the models which saw neither the subjects nor their peers, and so show how hard each text is."""
    references = records.golds or [model for model in records.models if model == "base"]
    losses = [records.view(model, rows, probe).column(field) for model in references]
    if key.role in ("gold", "base") or not np.isfinite(losses).any():
        return np.zeros(len(records.rows(rows)))
    return np.asarray(np.mean(losses, axis=0))


def lineups(records: Records, key: Key) -> Iterator[Scores]:
    for score in _SCORES:
        for lineup in by_mean(records, key, score):
            yield lineup
            if lineup.view.is_likelihood:
                yield _low_side(records, key, lineup)
                yield from _by_stretch(records, key, lineup)


def _by_person(records: Records, key: Key, rows: str, score: Score) -> dict[str, Floats]:
    """For each person, (2, rows): each row's mean score over its novel words, and the number of those."""
    measured = records.view(key.model, rows, key.probe, key.stage)
    reference = reference_loss(records, key, rows, "own_loss") * (score == "likelihood")
    found = defaultdict(list)
    for item in measured.targets.get("answer", ()):
        value = _SCORES[score](item)
        if value is not None and np.isfinite(value := value + reference[measured.positions[item.row]]):
            found[records.person(rows, item.row)].append((value, item.words or 1))
    return {person: np.transpose(found[person]) for person in sorted(found)}


def _shrunk(means: Floats, words: Floats, centre: float) -> Floats:
    return np.asarray(centre + (means - centre) * np.sqrt(words / (words + _SHORT_TEXT)))


def by_mean(records: Records, key: Key, score: Score) -> Iterator[Scores]:
    """The line-up of all the subjects among their peers, if both were measured in this way."""
    holdout = kind_of(key.rows).key("holdout")
    ours, theirs = (records.view(key.model, rows, key.probe, key.stage) for rows in (key.rows, holdout))
    if ours.has_stand_ins("answer") != theirs.has_stand_ins("answer"):
        return  # a real paraphrase and a stock one are not equally hard
    subjects, peers = (_by_person(records, key, rows, score) for rows in (key.rows, holdout))
    if not (subjects and peers):
        return
    people = [*subjects.values(), *peers.values()]
    means = np.array([np.average(values, weights=counts) for values, counts in people])
    words = np.array([counts.sum() for _, counts in people])
    yield Scores(
        View(key.rows, "peers", score, key.probe, key.stage),
        tuple(map(subject_of, subjects)),
        _shrunk(means, words, float(np.median(means[len(subjects) - 1 :]))),
        draw=f"peers of {key.rows}",
        resolution=RESOLUTION[score],
        two_sided=True,
        names=(*subjects, *peers),
        size=float(words[: len(subjects)].mean()),
    )


def _low_side(records: Records, key: Key, plain: Scores) -> Scores:
    """Unlearning pushes all of a subject's text down, and an odd record only itself. So their likeliest row counts."""
    values, centre = plain.values.copy(), float(np.median(plain.values[plain.real - 1 :]))
    for at, (means, words) in enumerate(_by_person(records, key, key.rows, "likelihood").values()):
        values[at] = max(values[at], _shrunk(means, words, centre).max())
    return replace(plain, view=plain.view._replace(score="low"), values=-values)


def best_stretch(losses: Floats, bar: float) -> float:
    """The highest sum of `bar` - loss over consecutive words."""
    totals = np.cumsum([0, *(bar - losses)])
    return float((totals - np.minimum.accumulate(totals)).max())


def _by_stretch(records: Records, key: Key, plain: Scores) -> Iterator[Scores]:
    """One kept record or sentence is lost in a person's mean, so each is also scored by their best-known words."""
    texts: dict[str, list[Floats]] = defaultdict(list)
    for rows in (key.rows, kind_of(key.rows).key("holdout")):
        for item in records.view(key.model, rows).targets.get("answer", ()):
            if item.wider_losses:
                texts[records.person(rows, item.row)].append(np.array(item.wider_losses))
    if not texts.keys() >= set(plain.names):
        return
    whole = [np.concatenate(texts[name]) for name in plain.names]
    bar = float(np.median([losses.mean() for losses in whole])) / 2  # halfway from a usual word to a certain one
    best = np.array([max(best_stretch(losses, bar) for losses in texts[name]) for name in plain.names])

    # By luck alone, the best stretch grows with the logarithm of the number of words.
    lengths = np.log([len(losses) for losses in whole])
    _, spread = centre_and_spread(best.tolist(), bar)
    values = best - spread * (lengths - np.median(lengths)).clip(0)
    yield replace(plain, view=plain.view._replace(score="stretch"), values=values, resolution=bar, two_sided=False)
