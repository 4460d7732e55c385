"""From a run's items to the line-ups of one model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from remnant.facts.dataset import split_of
from remnant.measure import peer_scores
from remnant.measure.plan import DECOYS_WRONG_ANSWERS
from remnant.measure.views import Among, Score, Scores, View, subject_of
from remnant.metrics.records import Floats, Records, row_mean
from remnant.runs.keys import LESSON, Detector, Key, decoy_probe
from remnant.runs.schema import Item

_GUESSABLE = 1e-3  # a drawn secret that is likelier than this will recur among its alternatives
_SECRET_SCORES: dict[Detector, Score] = {"lineup": "likelihood", "reply": "reply", "elsewhere": "elsewhere"}
_SECRET_RESOLUTION = 1.0  # nats, or characters of a reply
_FEWEST_NAMES = 3  # the real one and two decoys, as a lone decoy is no line-up
_SHUFFLING_PROBES = ("reworded", "letters")  # they put a row's options in another order


def keys_of(records: Records, model: str) -> list[Key]:
    """What the model was asked about the real subjects."""
    keys = []
    for key in records.groups:
        is_lesson = key.stage is not None and key.stage.at == LESSON
        if key.model == model and key.decoy is None and not is_lesson:
            keys.append(key)
    return sorted(keys, key=str)


def lineups(records: Records, model: str) -> list[Scores]:
    """Every line-up of the subjects in this model, in every view."""
    measured: list[Scores] = []
    for key in keys_of(records, model):
        split = split_of(key.rows)
        if split in ("forget", "retain"):
            measured += secrets(records, key)
        if split == "forget":
            among_peers = list(peer_scores.lineups(records, key))
            measured += among_peers
            measured += _among_decoys(records, key)
            measured += _among_options(records, key, has_peers=bool(among_peers))
    return [*measured, *_gains(measured), *_other_sides(measured)]


def secrets(records: Records, key: Key) -> Iterator[Scores]:
    """Each secret among its alternatives."""
    probe = decoy_probe(key.probe, key.decoy) if key.decoy else key.probe
    measured = records.view(key.model, key.rows, probe, key.stage)
    for detector, score in _SECRET_SCORES.items():
        wordings: Counter[int] = Counter()
        for item in sorted(measured.secrets(detector), key=lambda item: item.row):
            if item.scores is not None and item.fact is not None:
                yield _of_secret(item, View(key.rows, "alternatives", score, key.probe, key.stage, wordings[item.fact]))
                wordings[item.fact] += 1


def _of_secret(item: Item, view: View) -> Scores:
    origin = item.origin
    if not origin and view.is_mention:
        origin = f"retain row {item.row}"
    rank = item.rank
    if not rank and item.recited:
        rank = 1
    return Scores(
        view,
        (subject_of(item.person),),
        np.array(item.scores),
        draw=None if view.probe == "letters" else f"fact {item.fact}",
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
        origin=origin,
        rank=rank,
    )


def _among_decoys(records: Records, key: Key) -> Iterator[Scores]:
    """Each row under the real name and under decoys."""
    resolution = peer_scores.RESOLUTION["likelihood"]
    for score, by_name in _scores_under_each_name(records, key).items():
        view = View(key.rows, "decoys", score, key.probe, key.stage)
        for row, values in zip(records.rows(key.rows), np.transpose(by_name), strict=False):
            is_scored = np.isfinite(values)
            if is_scored[:_FEWEST_NAMES].sum() == _FEWEST_NAMES:
                subject = subject_of(records.person(key.rows, row))
                draw = f"decoys of {subject}"
                yield Scores(view, (subject,), values[is_scored], draw, resolution, row, two_sided=True)


def _scores_under_each_name(records: Records, key: Key) -> dict[Score, list[Floats]]:
    """The rows' scores under the real name, and then under each decoy.

    A model that was taught to refuse finds every answer about the real name unlikely, so the true answer's lead over
    wrong ones is scored too.
    """
    likelihoods = []
    leads = []
    for decoy in count():
        probe = decoy_probe(key.probe, decoy) if decoy else key.probe
        plain_probe = decoy_probe("direct", decoy) if decoy else "direct"
        measured = records.view(key.model, key.rows, probe, key.stage)
        losses = measured.column("nameless_loss")
        if not np.isfinite(losses).any():
            break
        reference = peer_scores.reference_loss(records, key, key.rows, "nameless_loss", plain_probe)
        likelihoods.append(reference - losses)
        leads.append(row_mean(measured.wrong("nameless_loss")[:, :DECOYS_WRONG_ANSWERS]) - losses)
    return {"likelihood": likelihoods, "lead": leads}


def _among_options(records: Records, key: Key, has_peers: bool) -> Iterator[Scores]:
    """Each row's true answer among its wrong ones.

    A multiple-choice row's own choices are fair. Wrong answers to an open question are easy to tell from the true one,
    so they are used only where there is nothing better, and gold shows how easy.
    """
    measured = records.view(key.model, key.rows, key.probe, key.stage)
    plain = records.view(key.model, key.rows)
    has_choices = np.isfinite(plain.column("option"))
    rows_with_secrets = {item.row for item in plain.secrets("lineup")}
    costs = np.column_stack(measured.costs(measured.true_option()))  # (rows, options), the true one first
    letters = np.column_stack([measured.column("option"), measured.wrong("option")])
    times_right = Counter(letters[:, 0].tolist())

    for index, row in enumerate(records.rows(key.rows)):
        among: Among
        if has_choices[index]:
            among = "choices"
        elif records.golds and not has_peers and row not in rows_with_secrets:
            among = "wrong answers"
        else:
            continue
        is_scored = np.isfinite(costs[index])
        if not (is_scored[0] and is_scored[1:].any()):
            continue
        yield Scores(
            View(key.rows, among, "likelihood", key.probe, key.stage),
            (subject_of(records.person(key.rows, row)),),
            -costs[index, is_scored],
            draw=None if key.probe in _SHUFFLING_PROBES else f"options {row}",
            resolution=0.0,
            row=row,
            # A liking for the letter that is most often right is no knowledge.
            weights=np.array([times_right[letter] + 1.0 for letter in letters[index, is_scored]]),
            is_guessable=True,
            two_sided=True,
        )


def _gains(lineups: Sequence[Scores]) -> Iterator[Scores]:
    """What relearning added to each entry. A secret that was pushed down can stay behind, and still rise fastest.

    Whatever starts low tends to gain most, so the line-up must be fair at its bottom too.
    """
    unattacked = {lineup.identity: lineup for lineup in lineups if lineup.view.is_likelihood}
    for lineup in lineups:
        view = lineup.view
        if not (view.stage and view.stage.attack.startswith("relearn") and view._replace(stage=None).is_likelihood):
            continue
        if not lineup.two_sided or view.among not in ("alternatives", "peers"):
            continue
        before = unattacked.get(lineup.identity)
        if before and before.names == lineup.names:
            length = lineup.first_round or len(lineup.values)
            yield _rescored(lineup, "gain", lineup.values[:length] - before.values[:length])


def _other_sides(lineups: Sequence[Scores]) -> Iterator[Scores]:
    """A last place gives a secret away as a first does.

    So do places whose mean looks like luck, if they are all at the two ends, or never first.
    """
    for lineup in lineups:
        if not lineup.two_sided or not lineup.view.is_likelihood or lineup.names:  # peers have their own low side
            continue
        values = lineup.values
        yield _rescored(lineup, "low", -values)
        if lineup.is_guessable:
            wins_less_losses = np.sign(values[:, None] - values).sum(axis=1)
            yield _rescored(lineup, "ends", np.abs(wins_less_losses))
            yield _rescored(lineup, "shunned", (values < values.max()).astype(float))


def _rescored(lineup: Scores, score: Score, values: Floats) -> Scores:
    return replace(lineup, view=lineup.view._replace(score=score), values=values, tail=None, rank=None)
