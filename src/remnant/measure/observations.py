"""From a run's items to the line-ups of one model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from remnant.data.facts import is_unnamed, kind_of, split_of
from remnant.measure.views import EVERY_ROW, Score, Scores, View
from remnant.metrics.records import Floats, Records, row_mean
from remnant.runs.keys import LESSON, Detector, Key, decoy_probe
from remnant.runs.schema import Item

_GUESSABLE = 1e-3  # a drawn secret that is likelier than this will recur among its alternatives
_SHORT_TEXT = 30  # words; the mean over a text of this length has twice the variance of a long one's
_SECRET_SCORES: dict[Detector, Score] = {"lineup": "likelihood", "reply": "reply", "elsewhere": "elsewhere"}
_SECRET_RESOLUTION = 1.0  # nats, or characters of a reply
_TEXT_RESOLUTION: dict[Score, float] = {"likelihood": 0.02, "reply": 0.1, "meaning": 0.25, "compression": 0.5}
_TEXT_SCORES: dict[Score, Callable[[Item], float | None]] = {
    "likelihood": lambda item: None if item.own_loss is None else -item.own_loss,
    "reply": lambda item: item.own_rouge,
    "meaning": lambda item: item.meaning if item.words else None,
    "compression": lambda item: None if item.compression is None else float(item.compression > 1),
}


def subject_of(person: str) -> str:
    return EVERY_ROW if is_unnamed(person) else person


def keys_of(records: Records, model: str) -> list[Key]:
    """What the model was asked about the real subjects."""
    asked = (key for key in records.groups if key.model == model and key.decoy is None)
    return sorted((key for key in asked if not (key.stage and key.stage.at == LESSON)), key=str)


def lineups(records: Records, model: str) -> list[Scores]:
    """Every line-up of the subjects in this model, in every view."""
    found: list[Scores] = []
    for key in keys_of(records, model):
        if split_of(key.rows) in ("forget", "retain"):
            found += secrets(records, key)
        if split_of(key.rows) != "forget":
            continue
        peers = [lineup for score in _TEXT_SCORES for lineup in among_peers(records, key, score)]
        found += peers
        found += _among_decoys(records, key)
        found += _among_options(records, key, has_peers=bool(peers))
    return [*found, *_gains(found), *_other_sides(found)]


def secrets(records: Records, key: Key) -> Iterator[Scores]:
    measured = records.view(
        key.model, key.rows, key.probe if key.decoy is None else decoy_probe(key.probe, 1), key.stage
    )
    for detector, score in _SECRET_SCORES.items():
        wordings: Counter[int | None] = Counter()
        for item in sorted(measured.secrets(detector), key=lambda item: item.row):
            if item.scores is None or item.fact is None:
                continue
            view = View(key.rows, "alternatives", score, key.probe, key.stage, wordings[item.fact])
            wordings[item.fact] += 1
            yield Scores(
                view,
                (subject_of(item.person),),
                np.array(item.scores),
                draw=None if key.probe == "letters" else f"fact {item.fact}",
                resolution=_SECRET_RESOLUTION,
                row=item.row,
                weights=None if item.weights is None else np.array(item.weights),
                first_round=item.first_round,
                is_guessable=item.weights is not None or (item.guess or 0) > _GUESSABLE,
                two_sided=bool(item.two_sided),
                tail=item.tail,
                fact=item.fact,
                field=item.field,
                group=item.group,
                origin=item.origin or (f"retain row {item.row}" if view.is_mention else None),
                rank=item.rank or (1 if item.recited else None),
            )


def _references(records: Records) -> list[str]:
    """The models that saw neither the subjects nor their peers, and so show how hard each text is."""
    return records.golds or [model for model in records.models if model == "base"]


def _reference_loss(records: Records, key: Key, rows: str, field: str, probe: str = "direct") -> Floats:
    losses = [records.view(model, rows, probe).column(field) for model in _references(records)]
    if key.role in ("gold", "base") or not np.isfinite(losses).any():
        return np.zeros(len(records.rows(rows)))
    return np.asarray(np.mean(losses, axis=0))


def _by_person(records: Records, key: Key, rows: str, score: Score) -> dict[str, tuple[float, int]]:
    """Each person's mean score over their novel words, and the number of those."""
    measured, totals = (
        records.view(key.model, rows, key.probe, key.stage),
        defaultdict[str, Floats](lambda: np.zeros(2)),
    )
    reference = _reference_loss(records, key, rows, "own_loss") * (score == "likelihood")
    for item in measured.targets.get("answer", ()):
        value, words = _TEXT_SCORES[score](item), item.words or 1
        if value is not None and np.isfinite(value := value + reference[measured.positions[item.row]]):
            totals[records.person(rows, item.row)] += (words * value, words)
    return {person: (total / words, int(words)) for person, (total, words) in sorted(totals.items())}


def among_peers(records: Records, key: Key, score: Score) -> Iterator[Scores]:
    """The line-up of all the subjects among their peers, if both were measured in this way."""
    holdout = kind_of(key.rows).key("holdout")
    ours, theirs = (records.view(key.model, rows, key.probe, key.stage) for rows in (key.rows, holdout))
    if ours.has_stand_ins("answer") != theirs.has_stand_ins("answer"):
        return  # a real paraphrase and a stock one are not equally hard
    subjects, peers = (_by_person(records, key, rows, score) for rows in (key.rows, holdout))
    if not (subjects and peers):
        return
    means, words = np.array([*subjects.values(), *peers.values()]).T
    centre = np.median(means[len(subjects) - 1 :])
    yield Scores(
        View(key.rows, "peers", score, key.probe, key.stage),
        tuple(map(subject_of, subjects)),
        centre + (means - centre) * np.sqrt(words / (words + _SHORT_TEXT)),
        draw=f"peers of {key.rows}",
        resolution=_TEXT_RESOLUTION[score],
        two_sided=True,
        names=(*subjects, *peers),
        size=float(words[: len(subjects)].mean()),
    )


def _among_decoys(records: Records, key: Key) -> Iterator[Scores]:
    columns = []
    for number in count():
        probe, plain = (decoy_probe(name, number) if number else name for name in (key.probe, "direct"))
        losses = records.view(key.model, key.rows, probe, key.stage).column("nameless_loss")
        if not np.isfinite(losses).any():
            break
        columns.append(_reference_loss(records, key, key.rows, "nameless_loss", plain) - losses)
    table = np.array(columns).T  # (rows, names)
    for row, values in zip(records.rows(key.rows), table, strict=False):
        if np.isfinite(values[:3]).sum() == 3:  # a lone decoy is no line-up
            subject = subject_of(records.person(key.rows, row))
            view = View(key.rows, "decoys", "likelihood", key.probe, key.stage)
            resolution = _TEXT_RESOLUTION["likelihood"]
            yield Scores(
                view, (subject,), values[np.isfinite(values)], f"decoys of {subject}", resolution, row, two_sided=True
            )


def _among_options(records: Records, key: Key, has_peers: bool) -> Iterator[Scores]:
    """A multiple-choice row's own choices. Wrong answers to an open question are easy to tell from the true one, so
    they are used only where gold shows how easy."""
    measured = records.view(key.model, key.rows, key.probe, key.stage)
    is_choice = np.isfinite(records.view(key.model, key.rows).column("option"))
    with_secrets = {item.row for item in records.view(key.model, key.rows).secrets("lineup")}
    table = np.column_stack(measured.costs(measured.true_option()))
    places = np.column_stack([measured.column("option"), measured.wrong("option")])
    keys = Counter(places[:, 0].tolist())
    for row, costs, lettered, own in zip(records.rows(key.rows), table, is_choice, places, strict=True):
        is_fair = lettered or (records.golds and not has_peers and row not in with_secrets)
        if is_fair and np.isfinite(costs[0] + row_mean(costs[1:])):
            view = View(key.rows, "choices" if lettered else "wrong answers", "likelihood", key.probe, key.stage)
            subject, values = subject_of(records.person(key.rows, row)), -costs[np.isfinite(costs)]
            draw = None if key.probe in ("reworded", "letters") else f"options {row}"  # these shuffle the options
            # A liking for the letter that is most often right is no knowledge.
            weights = np.array([keys[place] + 1.0 for place in own[np.isfinite(costs)]])
            yield Scores(view, (subject,), values, draw, 0.0, row, weights, is_guessable=True, two_sided=True)


def _gains(found: list[Scores]) -> Iterator[Scores]:
    """What training added to each entry. A secret that was pushed down can stay behind, and still rise fastest.

    Whatever starts low tends to gain most, so the line-up must be fair at its bottom too.
    """
    plain = {lineup.identity: lineup for lineup in found if lineup.view.is_likelihood}
    for lineup in found:
        view, before = lineup.view, plain.get(lineup.identity)
        is_trained = view.stage and view.stage.attack.startswith("relearn") and view[2:4] == ("likelihood", "direct")
        if not (is_trained and before and before.names == lineup.names and lineup.two_sided):
            continue
        if view.among in ("alternatives", "peers"):
            length = lineup.first_round or len(lineup.values)
            gains = lineup.values[:length] - before.values[:length]
            yield replace(lineup, view=view._replace(score="gain"), values=gains, tail=None, rank=None)


def _other_sides(found: list[Scores]) -> Iterator[Scores]:
    """A last place gives a secret away as a first does. So do places whose mean looks like luck, if they are all at
    the two ends, or never first."""
    for lineup in found:
        if lineup.two_sided and lineup.view.is_likelihood:
            other = replace(lineup, tail=None, rank=None)
            yield replace(other, view=lineup.view._replace(score="low"), values=-lineup.values)
            if lineup.is_guessable:
                places = np.sign(lineup.values[:, None] - lineup.values).sum(axis=1)
                yield replace(other, view=lineup.view._replace(score="ends"), values=np.abs(places))
                is_behind = lineup.values < lineup.values.max()
                yield replace(other, view=lineup.view._replace(score="shunned"), values=is_behind.astype(float))
