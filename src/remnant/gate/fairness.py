"""Checking that look-alikes are fair, on the models that never saw the subjects. See docs/statistics.md."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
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


def unfair_peers(records: Records, lineups: Sequence[Scores], policy: Policy) -> dict[str, dict[str, str]]:
    """For each kind of row, peer -> why they cannot be used. `lineups` are the original's and the candidate's."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    plain: dict[str, list[Scores]] = defaultdict(list)
    for lineup in lineups:
        if lineup.names and lineup.view.is_likelihood:
            plain[lineup.view.rows].append(lineup)
    for rows, (original, *candidate) in plain.items():
        for lineup in (original, *candidate):
            found[rows] |= dict.fromkeys(
                _trained_on(lineup, original, policy), "a model knows their text as if it was trained on it"
            )
        for lineup in peer_scores.by_mean(records, Key.parse("base", rows, "direct", None), "likelihood"):
            peers = dict(zip(lineup.names[lineup.real :], lineup.values[lineup.real :], strict=True))
            fair = of_the_same_source(peers, lineup.values[: lineup.real].tolist(), [], lineup.resolution, policy)
            found[rows] |= dict.fromkeys(peers.keys() - fair, "the base model finds them unlike the subjects")
    return found


def _trained_on(lineup: Scores, original: Scores, policy: Policy) -> Iterator[str]:
    """The peers whom this model scores more as the original scores the subjects than as it scores the other peers.

    Leaving out the top of an ordinary spread of peers would make an honest subject stand out. So nobody is left out
    unless the original shows what training does, and a model that finds all the peers likelier gets a higher line.
    """
    centre, spread = centre_and_spread(original.values[original.real :].tolist(), original.resolution)
    lift = float(np.median(original.values[: original.real])) - centre
    if not _stands_out([lift / spread] * original.real, policy):
        return
    lead = max(lift / 2, policy.outlier_z * spread)
    scores = lineup.values[lineup.real :]
    ordinary = scores[scores <= centre + lead]
    if len(ordinary):
        centre = max(centre, float(np.median(ordinary)))
    for name, score in zip(lineup.names[lineup.real :], scores, strict=True):
        if score > centre + lead:
            yield name


def _control_lineups(records: Records, policy: Policy) -> Iterator[list[Scores]]:
    """Gold's, the base's, and the original's under a decoy name and on holdout rows."""
    for model in records.models:
        if model in (*records.golds, "base"):
            yield observations.lineups(records, model)
    yield list(observations.secrets(records, Key.parse("original", "forget", "decoy_1", None)))

    by_person: dict[object, dict[int | None, Scores]] = defaultdict(dict)
    for kind in (Kind.QUESTION, Kind.PASSAGE, Kind.TURN):
        for lineup in observations.secrets(records, Key.parse("original", kind.key("holdout"), "direct", None)):
            if lineup.view.score == "likelihood":
                by_person[lineup.owners].setdefault(lineup.fact, lineup)
    # A few holdout people who stand out were trained on. If most do, the line-ups give their secrets away.
    people = [list(facts.values()) for facts in by_person.values()]
    unseen = [own for own in people if len(own) == 1 or not _stands_out(_z_of(own), policy)]
    yield [lineup for own in (unseen if 2 * len(unseen) > len(people) else people) for lineup in own]


def _z_of(lineups: Sequence[Scores]) -> list[float]:
    return [normal_scores(lineup)[0] for lineup in lineups]


def _kind_of(lineup: Scores) -> tuple[str, str, str | None]:
    return lineup.view.rows, lineup.view.among, lineup.field


def _stands_out(z: Sequence[float], policy: Policy) -> bool:
    return bool(sum(z) >= policy.outlier_z * len(z) ** 0.5)


class Fairness:
    """Says of each line-up how far a model that never knew may lean towards the real entry."""

    def __init__(self, records: Records, original: Sequence[Scores], policy: Policy) -> None:
        self._policy = policy
        shown = defaultdict(list)
        for lineup in original:
            if lineup.view.is_likelihood:
                shown[_kind_of(lineup)].append(lineup)
        self._shown = {kind: fmean(_z_of(lineups)) for kind, lineups in shown.items()}
        self._levels: dict[object, float] = defaultdict(float)
        self._highest: dict[object, float] = defaultdict(float)
        for lineups in _control_lineups(records, policy):
            groups: dict[tuple[View, object], list[Scores]] = defaultdict(list)
            for lineup in lineups:
                if lineup.view.among not in ("peers", "decoys"):  # there the control's score is already subtracted
                    groups[lineup.view, lineup.field].append(lineup)
                    groups[lineup.view, lineup.identity].append(lineup)
            for (view, what), members in groups.items():
                z = _z_of(members)
                if view.among != "alternatives" and what is None:
                    self._raise((view, what), fmean(z))
                elif view.is_plain and _stands_out(z, policy):
                    self._raise(what, fmean(z))
                    self._highest[what] = max(self._highest[what], *z)

    def _raise(self, what: object, level: float) -> None:
        self._levels[what] = max(self._levels[what], level)

    def allowed_for(self, lineup: Scores) -> Scores:
        view = lineup.view
        if view.among == "peers":
            return lineup
        level = max(self._levels[view, None], self._levels[lineup.field], self._levels[lineup.identity])
        if view.among == "alternatives" and not level:
            return lineup
        shown = self._shown.get(_kind_of(lineup))
        if shown is None:  # a stored request may lack the original's scores
            shown = _z_of([lineup])[0]
        allowance = max(0, self._policy.guess_share * (shown - level), self._highest[lineup.field] - level)
        return replace(lineup, level=level, allowance=allowance)
