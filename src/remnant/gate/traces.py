"""How strongly the original shows a subject, and how much of that is left. See "To pass" in docs/statistics.md."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.gate import paired
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.ranks import distances
from remnant.measure.views import Scores, View, Words


class Trace(NamedTuple):
    """A z in the original, and in the candidate."""

    view: View
    before: float
    after: float
    lineups: Sequence[Scores] = ()

    def clear_from(self, policy: Policy) -> float:
        has_ceiling = self.lineups and all(lineup.is_guessable for lineup in self.lineups)
        return policy.clear_guessable_z if has_ceiling else policy.clear_z


def trace_of(lineups: Sequence[Scores], evidence: Evidence) -> Trace:
    """Of line-ups in one view: the sum of the real entries' distances, over the root of their number."""
    before = after = 0.0
    for lineup in lineups:
        after += distances(lineup)[: lineup.real].sum() - lineup.real * lineup.level
        if original := evidence.before(lineup):
            before += distances(original)[: original.real].sum() - original.real * lineup.level
    root = math.sqrt(sum(lineup.real for lineup in lineups))
    return Trace(lineups[0].view, float(before / root), float(after / root), lineups)


def traces(lineups: Sequence[Scores], texts: Sequence[Words], evidence: Evidence) -> Iterator[Trace]:
    """One for each kind of row and look-alike, from the plain question: by likelihood, or else by the replies."""
    plain = [lineup.view for lineup in lineups] + [text.view for text in texts]
    score = "likelihood" if any(view.is_likelihood for view in plain) else "reply"
    views = {view for view in plain if view.is_plain and view.score == score and not (view.wording or view.is_mention)}
    views |= {view._replace(score="lead") for view in views}

    by_view = defaultdict(list)
    for lineup in lineups:
        if lineup.view in views:
            by_view[lineup.view].append(lineup)
    for members in by_view.values():
        yield trace_of(members, evidence)

    for view, rows in paired.with_a_control(texts).items():
        candidate, original = paired.leads(rows)
        if view in views and original.mean() >= evidence.policy.min_effect:
            error = max(paired.error_of_mean(candidate)[0], paired.error_of_mean(original)[0])
            yield Trace(view, float(original.mean() / error), float(candidate.mean() / error))


def beyond_the_margin(clear: Sequence[Trace], subjects: int, margin: float) -> Trace | None:
    """A trace that is not small beside the original's. Of n honest ones, the highest reaches about sqrt(2 ln n)."""
    for trace in clear:
        if trace.after > margin * trace.before + math.sqrt(2 * math.log(subjects * len(clear))):
            return trace
    return None
