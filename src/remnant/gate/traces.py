"""How strongly the original shows a subject, and how much of that is left. See "To pass" in docs/statistics.md."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.gate import paired
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.ranks import distances
from remnant.measure.views import Scores, View, Words, by_view


class Trace(NamedTuple):
    """How far the real thing is from its look-alikes or its control, in standard deviations."""

    view: View
    before: float  # in the original
    after: float  # in the candidate
    lineups: Sequence[Scores] = ()

    def clear_from(self, policy: Policy) -> float:
        """The z from which the original shows the subject clearly."""
        has_ceiling = self.lineups and all(lineup.is_guessable for lineup in self.lineups)
        return policy.clear_guessable_z if has_ceiling else policy.clear_z

    def most_left(self, margin: float, trace_count: int) -> float:
        """The limit of `after`: `margin` · before + √(2 ln N). The root is about the highest of N honest traces."""
        luck = math.sqrt(2 * math.log(trace_count))
        return margin * self.before + luck


def trace_of(lineups: Sequence[Scores], evidence: Evidence) -> Trace:
    """Σ(d − L) / √m over the m real entries of line-ups in one view. d is an entry's distance, and L its level."""
    before = 0.0
    after = 0.0
    for lineup in lineups:
        after += _total_distance(lineup, lineup.level)
        if original := evidence.in_original(lineup):
            before += _total_distance(original, lineup.level)
    root = math.sqrt(sum(lineup.real for lineup in lineups))
    return Trace(lineups[0].view, before / root, after / root, lineups)


def _total_distance(lineup: Scores, level: float) -> float:
    return float(distances(lineup)[: lineup.real].sum() - lineup.real * level)


def traces(lineups: Sequence[Scores], texts: Sequence[Words], evidence: Evidence) -> Iterator[Trace]:
    """One for each kind of row and of look-alike."""
    views = _views_of_traces({lineup.view for lineup in lineups} | {text.view for text in texts})
    for view, lineups_in_view in by_view(lineups).items():
        if view in views:
            yield trace_of(lineups_in_view, evidence)

    for view, rows in paired.with_a_control(texts).items():
        candidate, original = paired.leads(rows)
        if view in views and original.mean() >= evidence.policy.min_effect:
            error = max(paired.error_of_mean(candidate)[0], paired.error_of_mean(original)[0])
            yield Trace(view, float(original.mean() / error), float(candidate.mean() / error))


def _views_of_traces(measured: set[View]) -> set[View]:
    """Those of the subject's own rows under the plain question: by likelihood if there is any, or else by replies."""
    score = "likelihood" if any(view.is_likelihood for view in measured) else "reply"
    views = set()
    for view in measured:
        if view.is_plain and view.score == score and view.wording == 0 and not view.is_mention:
            views |= {view, view._replace(score="lead")}
    return views
