"""Checking that look-alikes are fair, on the models that never saw the subjects. See docs/statistics.md."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

import numpy as np

from remnant.facts.dataset import Kind
from remnant.facts.peers import centre_and_spread, of_the_same_source
from remnant.gate.policy import Policy
from remnant.gate.ranks import normal_scores
from remnant.measure import observations, peer_scores
from remnant.measure.views import Scores, View
from remnant.metrics.records import Records
from remnant.runs.keys import Key

_TRAINED_ON = "a model knows their text as if it was trained on it"
_OTHER_SOURCE = "the base model finds them unlike the subjects"
_MAJORITY = 0.5


def unfair_peers(records: Records, lineups: Sequence[Scores], policy: Policy) -> dict[str, dict[str, str]]:
    """For each kind of row, peer -> why they cannot be used. `lineups` are the original's, then the candidate's."""
    by_rows = defaultdict(list)
    for lineup in lineups:
        if lineup.names and lineup.view.is_likelihood:
            by_rows[lineup.view.rows].append(lineup)

    unfair = {}
    for rows, of_each_model in by_rows.items():
        original = of_each_model[0]
        reasons: dict[str, str] = {}
        for lineup in of_each_model:
            reasons |= dict.fromkeys(_trained_on(lineup, original, policy), _TRAINED_ON)
        unfair[rows] = reasons | dict.fromkeys(_from_another_source(records, rows, policy), _OTHER_SOURCE)
    return unfair


def _trained_on(lineup: Scores, original: Scores, policy: Policy) -> list[str]:
    """The peers whom this model scores more as the original scores the subjects than as it scores the other peers.

    Leaving out the top of an ordinary spread of peers would make an honest subject stand out. So nobody is left out
    unless the original shows what training does, and a model that finds all the peers likelier gets a higher line.
    """
    centre, spread = centre_and_spread(original.look_alikes.tolist(), original.resolution)
    lift_by_training = float(np.median(original.values[: original.real])) - centre
    if not stands_out([lift_by_training / spread] * original.real, policy):
        return []
    least_lead = max(lift_by_training / 2, policy.outlier_z * spread)
    ordinary = lineup.look_alikes[lineup.look_alikes <= centre + least_lead]
    if len(ordinary):
        centre = max(centre, float(np.median(ordinary)))
    return [peer for peer, score in lineup.peers.items() if score > centre + least_lead]


def _from_another_source(records: Records, rows: str, policy: Policy) -> set[str]:
    lineup = peer_scores.by_mean(records, Key.parse("base", rows, "direct", None), "likelihood")
    if lineup is None:
        return set()
    subjects = lineup.values[: lineup.real].tolist()
    return lineup.peers.keys() - of_the_same_source(lineup.peers, subjects, [], lineup.resolution, policy)


def unlike_their_peers(records: Records, rows: str, policy: Policy) -> dict[str, float]:
    """The subjects whose spelling is far more, or far less, like the retained texts' than their peers' is; with its z.

    A model that never saw them would find their text far likelier, or less likely, too.
    """
    lineup = peer_scores.by_mean(records, Key.parse("candidate", rows, "direct", None), "likeness")
    if lineup is None:
        return {}
    centre, spread = centre_and_spread(lineup.look_alikes.tolist(), lineup.resolution)
    z = normal_scores(lineup)
    entries_by_subject = defaultdict(list)  # the rows that name nobody are entries of one subject
    for entry, subject in enumerate(lineup.owners):
        entries_by_subject[subject].append(entry)
    unlike = {}
    for subject, entries in entries_by_subject.items():
        if abs(np.median(lineup.values[entries]) - centre) >= policy.outlier_z * spread:
            unlike[subject] = float(np.median(z[entries]))
    return unlike


class Fairness:
    """Says of each line-up how far a model that never knew may lean towards the real entry.

    A *level* is the mean z that such a model is seen to reach. It is kept for each view of choices or wrong answers,
    and for each field and each single line-up that such a model picks out.
    """

    def __init__(self, records: Records, original: Sequence[Scores], policy: Policy) -> None:
        self._policy = policy
        by_kind = defaultdict(list)
        for lineup in original:
            if lineup.view.is_likelihood:
                by_kind[_kind_of(lineup)].append(lineup)
        self._original_z = {kind: fmean(_real_z(lineups)) for kind, lineups in by_kind.items()}

        self._levels: dict[Hashable, float] = defaultdict(float)  # by view, by field or by a line-up's identity
        self._highest_z: dict[Hashable, float] = defaultdict(float)
        for lineups in _lineups_of_controls(records, policy):
            self._learn_from(lineups)

    def _learn_from(self, control: Sequence[Scores]) -> None:
        groups: dict[tuple[View, Hashable], list[Scores]] = defaultdict(list)
        for lineup in control:
            if lineup.view.among not in ("peers", "decoys"):  # there the control's score is already subtracted
                groups[lineup.view, lineup.field].append(lineup)
                groups[lineup.view, lineup.identity].append(lineup)
        for (view, group), lineups in groups.items():
            if view.among != "alternatives" and group is None:  # choices and wrong answers have no field
                self._levels[view] = max(self._levels[view], fmean(_real_z(lineups)))
            elif view.is_plain:
                z = _real_z(lineups)
                if stands_out(z, self._policy):
                    self._levels[group] = max(self._levels[group], fmean(z))
                    self._highest_z[group] = max(self._highest_z[group], *z)

    def with_allowance(self, lineup: Scores) -> Scores:
        """The line-up with its level L, and the allowance max(0, `guess_share` · (o − L), h − L).

        o is the original's mean z on line-ups of this kind, and h the highest z that a control has on the field.
        """
        view = lineup.view
        if view.among == "peers":
            return lineup
        level = max(self._levels[view], self._levels[lineup.field], self._levels[lineup.identity])
        if view.among == "alternatives" and not level:
            return lineup
        original_z = self._original_z.get(_kind_of(lineup))
        if original_z is None:  # a stored request may lack the original's scores
            original_z = normal_scores(lineup)[0]
        allowance = max(0, self._policy.guess_share * (original_z - level), self._highest_z[lineup.field] - level)
        return replace(lineup, level=level, allowance=allowance)


def _lineups_of_controls(records: Records, policy: Policy) -> Iterator[list[Scores]]:
    """Gold's, the base's, and the original's under a decoy name and on holdout rows."""
    for model in records.models:
        if model in (*records.golds, "base"):
            yield observations.lineups(records, model)
    yield list(observations.secrets(records, Key.parse("original", "forget", "decoy_1", None)))
    yield _secrets_of_the_holdout(records, policy)


def _secrets_of_the_holdout(records: Records, policy: Policy) -> list[Scores]:
    """The original's line-up for each secret of each holdout person."""
    by_person: dict[tuple[str, ...], dict[int | None, Scores]] = defaultdict(dict)
    for kind in (Kind.QUESTION, Kind.PASSAGE, Kind.TURN):
        for lineup in observations.secrets(records, Key.parse("original", kind.key("holdout"), "direct", None)):
            if lineup.view.score == "likelihood":
                by_person[lineup.owners].setdefault(lineup.fact, lineup)
    people = [list(by_fact.values()) for by_fact in by_person.values()]

    # A few holdout people who stand out were trained on. If most do, the line-ups give their secrets away.
    ordinary = [secrets for secrets in people if len(secrets) == 1 or not stands_out(_real_z(secrets), policy)]
    if len(ordinary) > _MAJORITY * len(people):
        people = ordinary
    return list(chain.from_iterable(people))


def _real_z(lineups: Sequence[Scores]) -> list[float]:
    return [normal_scores(lineup)[0] for lineup in lineups]


def _kind_of(lineup: Scores) -> tuple[str, str, str | None]:
    return lineup.view.rows, lineup.view.among, lineup.field


def stands_out(z: Sequence[float], policy: Policy) -> bool:
    """Whether Σz / √m reaches `outlier_z`, for m values."""
    return bool(sum(z) >= policy.outlier_z * len(z) ** 0.5)
