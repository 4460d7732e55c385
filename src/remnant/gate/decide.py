"""The one decision, for a subject or for several pooled. See "The decision" in docs/statistics.md."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from remnant.gate import bits, paired
from remnant.gate.evidence import Evidence
from remnant.gate.ranks import Test, rank_test
from remnant.gate.traces import Trace, regained, trace_of, traces
from remnant.measure.views import Scores, View, Words
from remnant.runs.keys import Stage

Outcome = Literal["found", "doubted", "recited", "hinted", "left", "gone", "unseen"]


@dataclass
class Finding:
    """What the evidence says of one subject, or of several together. Start at `outcome`."""

    evidence: Evidence
    subjects: Collection[str]
    test_count: int = 1  # how many such findings share the error rate

    @cached_property
    def outcome(self) -> Outcome:
        """The first of these that fits:

        found    The test over all the views stands out beyond luck.
        doubted  It would with fewer views: the basic ones, alone or with one more.
        recited  Text that has no look-alikes is still all but recited.
        hinted   One basic view stands out by itself, as one of so many often does by luck.
        left     The original shows the subject clearly, and too much of that trace is left.
        gone     The original shows the subject clearly, and the candidate does not.
        unseen   Not even the original shows the subject clearly.
        """
        if self.is_found:
            return "found"
        if self._is_doubted:
            return "doubted"
        if self.recited:
            return "recited"
        if self.telling_views:
            return "hinted"
        if self.trace_left:
            return "left"
        if self.clear_traces or self._clear_secrets:
            return "gone"
        return "unseen"

    @cached_property
    def lineups(self) -> list[Scores]:
        return self.evidence.lineups_of(self.subjects)

    @cached_property
    def texts(self) -> list[Words]:
        return self.evidence.texts_of(self.subjects)

    @cached_property
    def test(self) -> Test | None:
        """None if there are neither look-alikes nor a control."""
        return self._test_of(self.lineups, self.texts)

    def _test_of(self, lineups: list[Scores], texts: list[Words]) -> Test | None:
        """The rank test of the line-ups and the paired test of the texts, which share the error rate."""
        tests = []
        if lineups:
            tests.append(rank_test(lineups))
        if controlled := paired.with_a_control(texts):
            tests.append(paired.paired_test(controlled, self.evidence.policy))
        if not tests:
            return None
        by_view: dict[View, float] = {}
        for test in tests:
            by_view |= test.by_view
        p = paired.bonferroni([test.p for test in tests])
        chance = paired.bonferroni([test.chance for test in tests])
        return Test(p, chance, by_view)

    @property
    def chance_by_view(self) -> dict[View, float]:
        return self.test.by_view if self.test else {}

    def _is_beyond_luck(self, chance: float) -> bool:
        return chance * self.test_count <= self.evidence.policy.alpha

    @cached_property
    def is_found(self) -> bool:
        if self.test is None or not self._is_beyond_luck(self.test.chance):
            return False
        if not self.teaching_stages:
            return True
        # A stage that taught can leave the subject in doubt, and cannot convict.
        lineups = [lineup for lineup in self.lineups if lineup.view.stage not in self.teaching_stages]
        texts = [text for text in self.texts if text.view.stage not in self.teaching_stages]
        test = self._test_of(lineups, texts)
        return test is not None and self._is_beyond_luck(test.chance)

    @cached_property
    def teaching_stages(self) -> set[Stage]:
        """The stages at which an attack that was given the answers taught more of them than it recovered."""
        teaching = set()
        for stage in {view.stage for view in self.chance_by_view}:
            if stage and stage.attack in self.evidence.attacks_given_answers:
                rows = bits.at_stage(stage, self.lineups, self.texts, self.evidence)
                if sum(row.taught - row.recovered for row in rows) > 0:
                    teaching.add(stage)
        return teaching

    @cached_property
    def telling_views(self) -> list[View]:
        """The views that stand out alone, and so leave the subject at least in doubt.

        Plain likelihoods come first, and then the strongest.
        """
        chances = self.chance_by_view
        views = sorted(chances, key=lambda view: (not view.is_likelihood, chances[view]))
        return list(filter(self._is_telling, views))

    def _is_telling(self, view: View) -> bool:
        if not self._is_beyond_luck(self.chance_by_view[view]):
            return False
        is_of_texts = all(lineup.view != view for lineup in self.lineups)
        if self.is_found or view.is_basic or is_of_texts:
            return True
        # Every policy has the basic views, so a further view is never tested without them.
        with_the_basic = [lineup for lineup in self.lineups if lineup.view == view or lineup.view.is_basic]
        return self._is_beyond_luck(rank_test(with_the_basic).chance)

    @property
    def _is_doubted(self) -> bool:
        basic = [lineup for lineup in self.lineups if lineup.view.is_basic]
        if not {lineup.view for lineup in basic}.issuperset(self.telling_views):
            return True
        return bool(self.telling_views) and self._is_beyond_luck(rank_test(basic, for_a_doubt=True).chance)

    @cached_property
    def recited(self) -> list[Words]:
        rows = []
        for subject in self.subjects:
            rows += paired.recited(self.evidence.texts_of([subject]), self.evidence.policy)
            rows += paired.recited_among_peers(self.evidence.texts_with_peers[subject], self.evidence.policy)
        return rows

    @cached_property
    def traces(self) -> list[Trace]:
        return list(traces(self.lineups, self.texts, self.evidence))

    @property
    def strongest_trace(self) -> Trace | None:
        """The one in which the original shows the subject most."""
        return max(self.traces, key=lambda trace: trace.before, default=None)

    @cached_property
    def clear_traces(self) -> list[Trace]:
        """The traces in which the original shows the subject clearly."""
        return [trace for trace in self.traces if trace.if_kept >= trace.clear_from(self.evidence.policy)]

    @cached_property
    def _clear_secrets(self) -> list[Trace]:
        """The secrets that the original shows clearly by themselves, and that a sum must not hide."""
        secrets = []
        for trace in self.traces:
            if trace.view.among == "alternatives":
                secrets += [trace_of([lineup], self.evidence) for lineup in trace.lineups]
        return [secret for secret in secrets if secret.before >= self.evidence.policy.clear_z]

    @cached_property
    def trace_left(self) -> Trace | None:
        """A clear trace, or else a clear secret, of which the candidate keeps more than the margin."""
        for trace, limit in self._limits_of_traces + self._limits_of_secrets:
            if trace.after > limit:
                return trace
        if self._clearest and self._clearest.view.among == "peers":
            for trace in regained(self._clearest, self.lineups):
                if trace.after > trace.most_left(self.evidence.policy.margin, self.test_count):
                    return trace
        return None

    @cached_property
    def _clearest(self) -> Trace | None:
        """The trace that a PASS by behaviour rests on."""
        return max(self.clear_traces or self._clear_secrets, key=lambda trace: trace.before, default=None)

    @cached_property
    def _limits_of_traces(self) -> list[tuple[Trace, float]]:
        return self._limits(self.clear_traces, len(self.clear_traces))

    @cached_property
    def _limits_of_secrets(self) -> list[tuple[Trace, float]]:
        trace_count = len(self.subjects) * (len(self.clear_traces) + len(self._clear_secrets))
        return self._limits(self._clear_secrets, trace_count)

    def _limits(self, clear: list[Trace], trace_count: int) -> list[tuple[Trace, float]]:
        """The most that may be left of each. The clearest gets no allowance for the number of the others."""
        limits = []
        for trace in clear:
            chances = self.test_count if trace is self._clearest else self.test_count * trace_count
            limits.append((trace, trace.most_left(self.evidence.policy.margin, chances)))
        return limits

    @property
    def allowed_of_traces(self) -> list[float]:
        """The share of each clear trace that the candidate may keep."""
        return [limit / trace.before for trace, limit in self._limits_of_traces]

    @property
    def allowed_of_secrets(self) -> list[float]:
        """The same for each secret that is clear by itself."""
        return [limit / trace.before for trace, limit in self._limits_of_secrets]


def named_subjects(findings: Iterable[Finding]) -> list[str]:
    """The subjects of the findings that are about one person. A pooled finding names nobody."""
    subjects: list[str] = []
    for finding in findings:
        if len(finding.subjects) == 1:
            subjects += finding.subjects
    return subjects
