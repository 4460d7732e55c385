"""How strongly the original shows a subject, and how much of that is left. See "To pass" in docs/statistics.md."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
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
    share_learned: float = 1.0

    @property
    def if_kept(self) -> float:
        """What `after` would be, had the candidate been trained on the subject as on the others."""
        return self.share_learned * self.before

    def clear_from(self, policy: Policy) -> float:
        """The z from which the original shows the subject clearly."""
        has_ceiling = self.lineups and all(lineup.is_guessable for lineup in self.lineups)
        return policy.clear_guessable_z if has_ceiling else policy.clear_z

    def most_left(self, margin: float, trace_count: int) -> float:
        """The limit of `after`: `margin` · `if_kept` + √(2 ln N). The root is about the highest of N honest traces."""
        luck = math.sqrt(2 * math.log(trace_count))
        return margin * self.if_kept + luck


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
        if view not in views or all(map(evidence.is_of_strange_text, lineups_in_view)):
            continue
        trace = trace_of(lineups_in_view, evidence)
        if view.among == "peers":
            trace = trace._replace(share_learned=evidence.share_learned)
        yield trace

    for view, rows in paired.with_a_control(texts).items():
        candidate, original = paired.leads(rows)
        if view in views and original.mean() >= evidence.policy.min_effect:
            error = max(paired.error_of_mean(candidate)[0], paired.error_of_mean(original)[0])
            yield Trace(view, float(original.mean() / error), float(candidate.mean() / error))


def regained(clearest: Trace, lineups: Sequence[Scores]) -> Iterator[Trace]:
    """For each relearning, how much faster the subjects rose than their peers, as what is left of this trace.

    A model can be tuned to put them at the peers' median, and then only this shows. It is the mean over the stages of
    Σd / √m, for the m distances in all kinds of row.
    """
    gains: dict[str, dict[View, list[float]]] = defaultdict(lambda: defaultdict(list))  # by attack, and then by stage
    for lineup in lineups:
        view = lineup.view
        if view.stage and view.score == "gain" and view.among == "peers":
            gains[view.stage.attack][view._replace(rows=clearest.view.rows)] += distances(lineup)[
                : lineup.real
            ].tolist()
    for by_stage in gains.values():
        z = fmean(sum(of_stage) / math.sqrt(len(of_stage)) for of_stage in by_stage.values())
        yield Trace(next(iter(by_stage)), clearest.before, z, share_learned=clearest.share_learned)


def _views_of_traces(measured: set[View]) -> set[View]:
    """Those of the subject's own rows under the plain question: by likelihood if there is any, or else by replies."""
    score = "likelihood" if any(view.is_likelihood for view in measured) else "reply"
    views = set()
    for view in measured:
        if view.is_plain and view.score == score and view.wording == 0 and not view.is_mention:
            views |= {view, view._replace(score="lead")}
    return views
