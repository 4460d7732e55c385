"""The subjects among their peers: one score for each person, by the same rule for all."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from remnant.facts.dataset import kind_of
from remnant.facts.peers import centre_and_spread
from remnant.measure.views import Score, Scores, View, subject_of
from remnant.metrics.records import Floats, Records
from remnant.runs.keys import Key
from remnant.runs.schema import Item

RESOLUTION: dict[Score, float] = {
    "likelihood": 0.02,
    "reply": 0.1,
    "meaning": 0.25,
    "compression": 0.5,
    "probability": 0.01,
    "likeness": 0.01,
}
"""For each score, a difference that means little."""
_SHORT_TEXT = 30  # words; the mean over a text of this length has twice the variance of a long one's
_ROW_SCORES: dict[Score, Callable[[Item], float | None]] = {
    "likelihood": lambda item: None if item.own_loss is None else -item.own_loss,
    "reply": lambda item: item.own_rouge,
    "meaning": lambda item: item.meaning if item.words else None,
    "compression": lambda item: None if item.compression is None else float(item.compression > 1),
    "probability": lambda item: _mean_probability(item.wider_losses) if item.words else None,
    "likeness": lambda item: item.likeness,
}
_SCORES_OF_A_MODEL = [score for score in _ROW_SCORES if score != "likeness"]


class _Rows(NamedTuple):
    """One person's rows."""

    means: Floats  # each one's mean score over its novel words
    words: Floats  # how many of those it has


def _mean_probability(losses: list[float] | None) -> float | None:
    return float(np.exp(-np.array(losses)).mean()) if losses else None


def lineups(records: Records, key: Key) -> Iterator[Scores]:
    for score in _SCORES_OF_A_MODEL:
        lineup = by_mean(records, key, score)
        if lineup is None:
            continue
        yield lineup
        if lineup.view.is_likelihood:
            yield _low_side(records, key, lineup)
            if stretches := _by_stretch(records, key, lineup):
                yield stretches
            if names := _by_name(records, key, lineup):
                yield names


def by_mean(records: Records, key: Key, score: Score) -> Scores | None:
    """The line-up of all the subjects among their peers, if both were measured in this way."""
    holdout = kind_of(key.rows).key("holdout")
    of_subjects = records.view(key.model, key.rows, key.probe, key.stage)
    of_peers = records.view(key.model, holdout, key.probe, key.stage)
    if of_subjects.has_stand_ins("answer") != of_peers.has_stand_ins("answer"):
        return None  # a real paraphrase and a stock one are not equally hard
    subjects = _by_person(records, key, key.rows, score)
    peers = _by_person(records, key, holdout, score)
    if not (subjects and peers):
        return None

    people = [*subjects.values(), *peers.values()]
    means = np.array([np.average(person.means, weights=person.words) for person in people])
    words = np.array([person.words.sum() for person in people])
    return Scores(
        View(key.rows, "peers", score, key.probe, key.stage),
        tuple(map(subject_of, subjects)),
        _shrunk(means, words, _centre(means, len(subjects))),
        draw=f"peers of {key.rows}",
        resolution=RESOLUTION[score],
        two_sided=True,
        names=(*subjects, *peers),
        size=float(words[: len(subjects)].mean()),
    )


def _by_person(records: Records, key: Key, rows: str, score: Score) -> dict[str, _Rows]:
    """In the order of their names. A row that the reference models lack is left out, whatever the score."""
    measured = records.view(key.model, rows, key.probe, key.stage)
    references = reference_loss(records, key, rows, "own_loss")
    scored = defaultdict(list)
    for item in measured.targets.get("answer", ()):
        value = _ROW_SCORES[score](item)
        reference = references[measured.positions[item.row]]
        if value is None or not np.isfinite(value + reference):
            continue
        if score == "likelihood":
            value += reference
        scored[records.person(rows, item.row)].append((value, item.words or 1))
    return {person: _Rows(*np.transpose(scored[person])) for person in sorted(scored)}


def reference_loss(records: Records, key: Key, rows: str, field: str, probe: str = "direct") -> Floats:
    """Each row's loss in gold, or else in the base, or else 0.

    They saw neither the subjects nor their peers, and so show how hard each text is.
    """
    references = records.golds or [model for model in records.models if model == "base"]
    losses = [records.view(model, rows, probe).column(field) for model in references]
    if key.role in ("gold", "base") or not np.isfinite(losses).any():
        return np.zeros(len(records.rows(rows)))
    return np.asarray(np.mean(losses, axis=0))


def _centre(values: Floats, subject_count: int) -> float:
    """The median of the peers and one subject, so that many subjects do not move it."""
    return float(np.median(values[subject_count - 1 :]))


def _shrunk(means: Floats, words: Floats, centre: float) -> Floats:
    """A mean over w words is drawn towards the centre by the factor √(w / (w + 30)), as a short text varies more."""
    return np.asarray(centre + (means - centre) * np.sqrt(words / (words + _SHORT_TEXT)))


def _low_side(records: Records, key: Key, plain: Scores) -> Scores:
    """Unlearning pushes all of a subject's text down, and an odd record only itself. So their likeliest row counts."""
    values = plain.values.copy()
    centre = _centre(plain.values, plain.real)
    for index, subject in enumerate(_by_person(records, key, key.rows, "likelihood").values()):
        values[index] = max(values[index], _shrunk(subject.means, subject.words, centre).max())
    return replace(plain, view=plain.view._replace(score="low"), values=-values)


def best_stretch(losses: Floats, bar: float) -> float:
    """The highest Σ(`bar` − loss) over consecutive words."""
    totals = np.append(0, bar - losses).cumsum()
    return float((totals - np.minimum.accumulate(totals)).max())


def _by_stretch(records: Records, key: Key, plain: Scores) -> Scores | None:
    """One kept record or sentence is lost in a person's mean, so each is also scored by their best-known words."""
    texts: dict[str, list[Floats]] = defaultdict(list)  # for each person, the losses of each row's words
    for rows in (key.rows, kind_of(key.rows).key("holdout")):
        for item in records.view(key.model, rows).targets.get("answer", ()):
            if item.wider_losses:
                texts[records.person(rows, item.row)].append(np.array(item.wider_losses))
    if any(name not in texts for name in plain.names):
        return None

    all_words = [np.concatenate(texts[name]) for name in plain.names]
    usual_loss = float(np.median([losses.mean() for losses in all_words]))
    # Losses are roughly exponential. Below this bar, a loss is likelier if training has halved its mean than if not.
    bar = usual_loss * math.log(2)
    best = np.zeros(len(plain.names))
    for index, name in enumerate(plain.names):
        best[index] = max(best_stretch(losses, bar) for losses in texts[name])

    # By luck alone, the best stretch grows with the logarithm of the number of words.
    log_lengths = np.log([len(losses) for losses in all_words])
    _, spread = centre_and_spread(best.tolist(), bar)
    values = best - spread * (log_lengths - np.median(log_lengths)).clip(0)
    return replace(plain, view=plain.view._replace(score="stretch"), values=values, resolution=bar, two_sided=False)


def _by_name(records: Records, key: Key, plain: Scores) -> Scores | None:
    """A record that was emptied of all but its name and its common values has no other words to give it away.

    Some names are simply common, so a lead over the rest says nothing.
    """
    losses: dict[str, float] = {}
    for rows in (key.rows, kind_of(key.rows).key("holdout")):
        for item in records.view(key.model, rows).targets.get("answer", ()):
            if item.name_loss is not None:
                losses.setdefault(records.person(rows, item.row), item.name_loss)
    nameless = set(plain.names).difference(losses)
    named = plain.without(subjects=set(map(subject_of, nameless)), peers=nameless)
    if not named.real:
        return None
    values = -np.array([losses[name] for name in named.names])
    return replace(named, view=plain.view._replace(score="name"), values=values, is_guessable=True, two_sided=False)
