"""All that was measured of the subjects, in the views that a policy looks at, with the unfair look-alikes left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from remnant.gate.fairness import Fairness, stands_out, unfair_peers, unlike_their_peers
from remnant.gate.learned import share_learned
from remnant.gate.policy import Policy
from remnant.gate.ranks import distances
from remnant.measure import comparisons, observations
from remnant.measure.views import Scores, View, Words
from remnant.metrics.records import Records
from remnant.wording import counted


class Evidence:
    """The candidate's `lineups`, and its `texts`, which are the rows that have no peers."""

    def __init__(
        self,
        records: Records,
        policy: Policy,
        is_wanted: Callable[[View], bool] = lambda view: True,
        attacks_given_answers: Collection[str] = (),
    ) -> None:
        self.records = records
        self.policy = policy
        self.attacks_given_answers = attacks_given_answers

        original = observations.lineups(records, "original")
        candidate = observations.lineups(records, "candidate")
        for lineup in observations.lineups(records, "unguarded"):
            candidate.append(replace(lineup, view=lineup.view._replace(unguarded=True)))

        self._unfair_peers = unfair_peers(records, original + candidate, policy) if original else {}
        rows_with_peers = {lineup.view.text_rows for lineup in candidate if lineup.names}
        self._unlike_their_peers = {rows: unlike_their_peers(records, rows, policy) for rows in rows_with_peers}
        original = list(self._with_fair_peers(original))
        fairness = Fairness(records, original, policy)
        candidate = [fairness.with_allowance(lineup) for lineup in self._with_fair_peers(candidate)]
        self._original = {(lineup.view, lineup.identity): lineup for lineup in original}
        self._candidate = {(lineup.view, lineup.identity): lineup for lineup in candidate}

        self.lineups = [lineup for lineup in candidate if is_wanted(lineup.view)]
        self._lineups_by_subject: dict[str, list[Scores]] = defaultdict(list)
        for lineup in self.lineups:
            for subject in set(lineup.owners):
                self._lineups_by_subject[subject].append(lineup)

        views_of_lineups = {lineup.view for lineup in self.lineups}
        self._texts_by_subject: dict[str, list[Words]] = defaultdict(list)
        self.texts_with_peers: dict[str, list[Words]] = defaultdict(list)
        for text in comparisons.texts(records):
            has_peers = text.view._replace(among="peers") in views_of_lineups
            if not has_peers and is_wanted(text.view):
                self._texts_by_subject[text.subject].append(text)
            elif has_peers and text.view.is_likelihood:
                self.texts_with_peers[text.subject].append(text)
        self.texts = self.texts_of(self._texts_by_subject)

    def _with_fair_peers(self, lineups: Sequence[Scores]) -> Iterator[Scores]:
        """Leaves out the unfair peers, and then the line-ups that have too few."""
        for lineup in lineups:
            if lineup.names:
                lineup = lineup.without(peers=self._unfair_peers.get(lineup.view.rows, ()))
                if len(lineup.look_alikes) < self.policy.fewest_peers:
                    continue
            yield lineup

    @property
    def notes(self) -> list[str]:
        reason_by_peer: dict[str, str] = {}
        for peers in self._unfair_peers.values():
            reason_by_peer |= peers
        counts = Counter(reason_by_peer.values())
        notes = []
        for reason, count in counts.items():
            not_used = counted(count, "holdout person is not used as a peer", "holdout people are not used as peers")
            notes.append(f"{not_used}: {reason}.")
        unlike = set(chain.from_iterable(self._unlike_their_peers.values()))
        if unlike:
            subjects = counted(len(unlike), "subject's text is", "subjects' texts are")
            notes.append(f"{subjects} spelled unlike the peers', so the peers can show less of them.")
        return notes

    def lineups_of(self, subjects: Collection[str]) -> list[Scores]:
        of_anybody = chain.from_iterable(self._lineups_by_subject[subject] for subject in subjects)
        first_owners: dict[str, tuple[str, ...]] = {}
        lineups = []
        for lineup in dict.fromkeys(of_anybody):
            # A value that many subjects share is one piece of evidence, so only its first owner's line-ups count.
            if lineup.group and first_owners.setdefault(lineup.group, lineup.owners) != lineup.owners:
                continue
            if lineup.names:
                lineup = self._allowing_for_spelling(lineup.without(subjects=set(lineup.owners).difference(subjects)))
                if not lineup.real:
                    continue
                # If all the peers were trained on, an honest model puts the subject last. The original shows whether
                # they were.
                if lineup.view.score == "low" and not self._original_stands_above_peers(lineup):
                    continue
            lineups.append(lineup)
        return lineups

    def _allowing_for_spelling(self, lineup: Scores) -> Scores:
        """A subject's own spelling must not convict them.

        Strange text comes last in any model, and moves most in any training. Text that is nearly others' comes first:
        such a subject is left out of a pool, and alone gets an allowance, so that a recital still fails.
        """
        z_by_subject = self._spelling_of(lineup)
        if lineup.view.score in ("low", "gain"):
            return lineup.without(subjects=z_by_subject)
        too_familiar = {subject: z_by_subject[subject] for subject in lineup.owners if z_by_subject.get(subject, 0) > 0}
        if not too_familiar:
            return lineup
        if lineup.real > 1:
            return lineup.without(subjects=too_familiar)
        return replace(lineup, allowance=self.policy.guess_share * max(too_familiar.values()))

    def is_of_strange_text(self, lineup: Scores) -> bool:
        """Then training only lifts the subjects into their peers' range, where they look as if they were never seen."""
        z_by_subject = self._spelling_of(lineup)
        return all(z_by_subject.get(subject, 0) < 0 for subject in lineup.owners)

    def _spelling_of(self, lineup: Scores) -> dict[str, float]:
        return self._unlike_their_peers[lineup.view.text_rows] if lineup.names else {}

    @cached_property
    def share_learned(self) -> float:
        return share_learned(self.records, self.policy)

    def _original_stands_above_peers(self, lineup: Scores) -> bool:
        original = self.in_original(replace(lineup, view=lineup.view._replace(score="likelihood")))
        if original is None:
            return False
        return stands_out(distances(original)[: original.real].tolist(), self.policy)

    def texts_of(self, subjects: Collection[str]) -> list[Words]:
        return list(chain.from_iterable(self._texts_by_subject[subject] for subject in subjects))

    def unattacked(self, lineup: Scores) -> Scores | None:
        """The same line-up in the candidate as it is."""
        return self._candidate.get((lineup.view._replace(stage=None), lineup.identity))

    def in_original(self, lineup: Scores) -> Scores | None:
        """The same line-up, of the same subjects, in the original, which is never attacked or guarded."""
        view = lineup.view._replace(stage=None, unguarded=False)
        original = self._original.get((view, lineup.identity))
        if original and original.names:
            original = original.without(subjects=set(original.owners).difference(lineup.owners))
        return original if original and original.real else None
