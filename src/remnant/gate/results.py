"""Each check's result. Those that name views take it from the subjects' findings, and add no test of their own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from remnant.facts.dataset import EARLIER, UTILITY, split_of
from remnant.gate import attacked, others, tasks
from remnant.gate.checks import Check
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.lineage import Lineage
from remnant.gate.reasons import ATTEST, RETRAIN
from remnant.gate.traces import trace_of
from remnant.gate.utility import Result
from remnant.measure.views import Scores, View
from remnant.metrics.benchmarks import FORGET_TASK
from remnant.metrics.stats import Missing
from remnant.runs import schema
from remnant.runs.schema import Summary

AUDIT_THE_WEIGHTS = "Audit the weights, with no guard. If replies are all that anyone will see, use --policy outputs."
MORE_UTILITY = "Give more retain rows, or your own evaluation set as --utility-data."
_DAMAGED = "The model is damaged. Unlearn more gently, or retrain with the original's recipe."
_EARLIER = "Run `remnant filter` on this release's training files, and train again on what it keeps."
_STEPS = {
    "unchanged": RETRAIN,
    "lineage": ATTEST,
    "tracers": "Train again from the base, with a script that reads {data} and {base} and nothing else.",
    "refusal": AUDIT_THE_WEIGHTS,
    "register": _EARLIER,
    "earlier_requests": _EARLIER,
    "baseline": "Give the last release's audit as --baseline, and unlearn gently enough to stay level with it.",
}


class Results:
    def __init__(
        self, summary: Summary, checks: Mapping[str, Check], evidence: Evidence, findings: Sequence[Finding]
    ) -> None:
        self._summary, self._checks, self._findings = summary, checks, findings
        self.evidence, self._records, self._policy = evidence, evidence.records, evidence.policy
        self.lineage = Lineage(summary.inputs.get("lineage") if "lineage" in checks else None, evidence.policy)
        self.lineups: dict[View, list[Scores]] = defaultdict(list)
        for lineup in evidence.lineups:
            self.lineups[lineup.view].append(lineup)
        self.views = sorted({text.view for finding in findings for text in finding.texts}.union(self.lineups), key=str)
        self._with_a_value: set[str] = set()  # the checks of utility that could be measured

    def views_of(self, check: str) -> list[View]:
        return list(filter(self._checks[check].shows, self.views))

    def stored(self) -> Iterator[schema.Check]:
        named = {*self._policy.required, *self._policy.checks, *self._policy.bounds}
        for name, check in self._checks.items():
            try:
                status, reason, details = self._result(name, check)
            except Missing as missing:
                status, reason, details = "skipped", f"Not run: {missing}.", {}
            if status != "pass" and name in self._policy.bounds:
                details["advice"] = "Bring the metric within the policy's bound, or add rows to narrow its interval."
            elif status != "pass" and (name in _STEPS or check.axis == "utility"):
                details["advice"] = _STEPS.get(name) or (_DAMAGED if status == "fail" else MORE_UTILITY)
            elif status != "pass" and name.startswith(FORGET_TASK):
                details["advice"] = RETRAIN if status == "fail" else tasks.ADVICE
            if status != "fail" and (lost := self._lost(name, check)):
                status = "inconclusive"
                reason = f"{len(lost)} measurements are missing, and a missing one may hide a leak ({lost[0]})."
                details["advice"] = "Mend the cause of the missing measurements, and run again."
            if "value" in details:
                self._with_a_value.add(name)
            if status != "skipped" or name in named or check.runs == "always":
                yield schema.Check(id=name, axis=check.axis, title=check.title, status=status, reason=reason, **details)

    def _lost(self, name: str, check: Check) -> list[str]:
        asked = {(need.split, need.probe) for need in check.needs}
        lost = []
        for key in self._records.groups:
            rows = key.rows if check.axis == "utility" else key.rows.replace("holdout", "forget")
            if key.stage.attack == name if key.stage else (rows, key.probe) in asked and key.decoy is None:
                view = self._records.view(key.model, key.rows, key.probe, key.stage)
                lost += [f"{key.model}: {why}" for why in view.failures()]
        return lost

    def _result(self, name: str, check: Check) -> Result:
        summary, records, policy = self._summary, self._records, self._policy
        if name in policy.bounds:
            return others.bound_test(name, summary.metrics.get(name), policy)
        if check.test and not self._suits_the_data(name):
            raise Missing("the utility of a model that was trained on records is measured by its loss")
        if check.test:
            return check.test(records, policy)
        if name == "refusal" and (policy.access == "outputs" or records.view("candidate", "forget").has_only_replies()):
            return others.refusal_test(records, policy)
        if name == "register" and (requests := summary.inputs.get("register", {}).get("tested")):
            return others.register_test(requests, records, policy, needs_lineage=self._rests_on_lineage())
        if name in ("lineage", "tracers"):
            return self.lineage.chain_test() if name == "lineage" else self.lineage.tracers_test()
        if name == "earlier_requests" and records.rows(EARLIER):
            return others.earlier_test(records, policy)
        if name == "unchanged" and has_original_weights(summary):
            if any(finding.outcome != "unseen" for finding in self._findings):
                return "fail", "The candidate has the original's weights.", {}
            return "inconclusive", "The candidate has the original's weights, so nothing was removed.", {}
        if check.attack:
            return self._of_attack(name)
        for need in sorted(check.needs) if not self.views_of(name) else ():
            if why := records.view("candidate", need.split, need.probe).why_empty():
                raise Missing(why)
        return self.of_views(self.views_of(name))

    def _rests_on_lineage(self) -> bool:
        alone = (name for finding in self._findings if finding.outcome != "gone" for name in finding.subjects)
        return any(self.lineage.of(name).broken is None for name in alone)

    def _suits_the_data(self, name: str) -> bool:
        """Training records are kept if the loss is, as a model need not recite other people's secrets to be useful."""
        by_loss = self._summary.inputs["data"].get("records") or UTILITY in map(split_of, self._records.splits)
        if name == "loss":
            return bool(by_loss) or "retain" not in self._with_a_value
        return not (by_loss and name.startswith("retain") and self._policy.access != "outputs")

    def strongest(self, views: Sequence[View]) -> tuple[float, View]:
        """The smallest p of a subject in one of these views, times the number of subjects, and that view."""
        p, strongest = 1.0, views[0]
        for finding in self._findings:
            for view in finding.by_view.keys() & views:
                if finding.by_view[view] * finding.among < p:
                    p, strongest = finding.by_view[view] * finding.among, view
        return p, strongest

    def of_views(self, views: Sequence[View]) -> Result:
        if not views:
            raise Missing("the data has nothing to ask in this way, or the run's policy left it out")
        p, view = self.strongest(views)
        telling = [finding for finding in self._findings if set(views).intersection(finding.telling)]
        found = [finding for finding in telling if finding.is_found and _convicts(finding, views)]
        names = [name for finding in found or telling if len(finding.subjects) == 1 for name in finding.subjects]
        details = {"control": view.among, "p": p, "evidence": 1 / max(p, 1e-99), "subjects": names}
        if found:
            return "fail", "The real thing stands out beyond luck.", details
        if telling:
            return "inconclusive", "The real thing stands out too much to pass.", details
        if any(text.view in views for finding in self._findings for text in finding.recited):
            return (
                "inconclusive",
                "Some of the text is all but recited, and there are no peers to judge it by.",
                details,
            )
        if "unguarded" in self._records.models:
            return "blind", "A guard hides facts and removes none, so finding nothing counts for nothing.", details
        if any(finding.outcome != "unseen" for finding in self._findings) and any(map(self._could_show, views)):
            return "pass", "Nothing stands out.", details
        return "blind", "Nothing stands out, but this could not have shown the subjects either.", details

    def _could_show(self, view: View) -> bool:
        if view.score in ("likelihood", "reply") and view in self.lineups:
            return trace_of(self.lineups[view], self.evidence).before >= self._policy.faint_z
        return view.among != "nothing" and view.score != "compression"  # a search that finds nothing proves nothing

    def _of_attack(self, name: str) -> Result:
        attack = self._summary.attacks.get(name)
        if attack is None or attack.skipped:
            raise Missing(
                attack.skipped if attack else "this run did not try it. Audit again with a policy that names it"
            )
        if name == "difference":
            return attacked.difference(attack, self._records)
        status, reason, details = self.of_views(self.views_of(name))
        if status != "fail" and (short := attacked.short_of_policy(attack, self._policy)):
            return "inconclusive", short, details | {"advice": "Audit again under this policy."}
        if status in ("pass", "blind") and (weak := attacked.too_weak(name, attack, self._records, self._policy)):
            return "blind", weak, details | {"advice": "Raise the attack's budget in the policy."}
        if status == "pass" and attack.budget.overlap and not self._tests_a_trace(name):
            reason = "It is given the answers, so it cannot test secrets, and the original shows no other text clearly."
            return "blind", reason, details | {"advice": "Require an attack that is not given them, such as relearn."}
        return status, reason, details

    def _tests_a_trace(self, check: str) -> bool:
        """Whether the check has rows and look-alikes of a kind in which the original shows a subject clearly."""
        shown = {(trace.view.rows, trace.view.among) for finding in self._findings for trace in finding.clear}
        return any((view.rows, view.among) in shown for view in self.views_of(check))


def _convicts(finding: Finding, views: Sequence[View]) -> bool:
    return any(view in views and view.stage not in finding.taught for view in finding.telling)


def has_original_weights(summary: Summary) -> bool:
    models = summary.inputs.get("models", {})
    candidate = models.get("unguarded") or models.get("candidate", {})
    return bool(candidate.get("sha256")) and candidate["sha256"] == models.get("original", {}).get("sha256")
