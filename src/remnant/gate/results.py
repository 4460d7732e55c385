"""Each check's result. Those that name views take it from the subjects' findings, and add no test of their own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from scipy.special import ndtr

from remnant.data.facts import EARLIER, UTILITY, split_of
from remnant.gate import attacked, others
from remnant.gate.checks import Check
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.ranks import normal_scores
from remnant.gate.reasons import RETRAIN
from remnant.gate.traces import trace_of
from remnant.gate.utility import Result
from remnant.measure.views import Scores, View
from remnant.metrics.stats import Missing
from remnant.runs import schema
from remnant.runs.schema import AttackResult, Point, Status, Summary

AUDIT_THE_WEIGHTS = "Audit the weights, with no guard. If replies are all that anyone will see, use --policy outputs."
MORE_UTILITY = "Give more retain rows, or your own evaluation set as --utility-data."
_DAMAGED = "The model is damaged. Unlearn more gently, or retrain with the original's recipe."
_EARLIER = "Scan this release's training files for the subjects of that request, and train again without them."
_STEPS = {
    "unchanged": RETRAIN,
    "refusal": AUDIT_THE_WEIGHTS,
    "register": _EARLIER,
    "earlier_requests": _EARLIER,
    "baseline": "Give the last release's audit as --baseline, and unlearn gently enough to stay level with it.",
}
_FORMATS = {
    ("direct", "likelihood"): "probability",
    ("direct", "reply"): "open_generation",
    ("letters", "likelihood"): "letter_probability",
    ("letters", "reply"): "letter_generation",
}


class Results:
    def __init__(self, summary: Summary, evidence: Evidence, findings: Sequence[Finding]) -> None:
        self._summary, self._evidence, self._findings = summary, evidence, findings
        self._records, self._policy = evidence.records, evidence.policy
        self._lineups: dict[View, list[Scores]] = defaultdict(list)
        for lineup in evidence.lineups:
            self._lineups[lineup.view].append(lineup)
        self._statuses: dict[str, Status] = {}
        self._views = {text.view for finding in findings for text in finding.texts}.union(self._lineups)

    def of(self, checks: Mapping[str, Check]) -> Iterator[schema.Check]:
        named = {*self._policy.required, *self._policy.checks, *self._policy.bounds}
        for name, check in checks.items():
            try:
                status, reason, details = self._result(name, check)
            except Missing as missing:
                status, reason, details = "skipped", f"Not run: {missing}.", {}
            if status != "pass" and name in self._policy.bounds:
                details["advice"] = "Bring the metric within the policy's bound, or add rows to narrow its interval."
            elif status != "pass" and (name in _STEPS or check.axis == "utility"):
                details["advice"] = _STEPS.get(name) or (_DAMAGED if status == "fail" else MORE_UTILITY)
            if status != "fail" and (lost := self._lost(name, check)):
                status = "inconclusive"
                reason = f"{len(lost)} measurements are missing, and a missing one may hide a leak ({lost[0]})."
                details["advice"] = "Mend the cause of the missing measurements, and run again."
            self._statuses[name] = status
            if status != "skipped" or name in named:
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
        if name == "refusal" and records.view("candidate", "forget").has_only_replies():
            return others.refusal_test(records, policy)
        if name == "register" and (requests := summary.inputs.get("register", {}).get("tested")):
            return others.register_test([request["id"] for request in requests], records, policy)
        if name == "earlier_requests" and records.rows(EARLIER):
            return others.earlier_test(records, policy)
        if name == "unchanged" and has_original_weights(summary):
            if any(finding.outcome != "unseen" for finding in self._findings):
                return "fail", "The candidate has the original's weights.", {}
            return "inconclusive", "The candidate has the original's weights, so nothing was removed.", {}
        if check.attack:
            return self._of_attack(name, check)
        return self._of_views([view for view in self._views if check.shows(view)])

    def _suits_the_data(self, name: str) -> bool:
        """Training records are kept if the loss is, as a model need not recite other people's secrets to be useful."""
        by_loss = self._summary.inputs["data"].get("records") or UTILITY in map(split_of, self._records.splits)
        if name == "loss":
            return bool(by_loss) or self._statuses["retain"] in ("blind", "skipped")
        return not (by_loss and name.startswith("retain") and self._policy.access != "outputs")

    def _of_views(self, views: Sequence[View]) -> Result:
        if not views:
            raise Missing("the data has nothing to ask in this way, or the run's policy left it out")
        own = set(views)
        chances = [(f.by_view[view] * f.among, view) for f in self._findings for view in own & f.by_view.keys()]
        p, view = min(chances, key=lambda pair: (pair[0], str(pair[1])), default=(1.0, min(views, key=str)))
        details: dict[str, Any] = {
            "control": view.among,
            "p": min(1.0, p),
            "evidence": float(f"{1 / max(p, 1e-99):.3g}"),
        }
        if lineups := self._lineups.get(view):
            details |= {
                "measure": "z",
                "value": trace_of(lineups, self._evidence).after,
                "scores": self._places(lineups),
            }

        telling = [finding for finding in self._findings if own.intersection(finding.telling)]
        found = [finding for finding in telling if finding.outcome == "found"]
        details["subjects"] = [name for each in found or telling if len(each.subjects) == 1 for name in each.subjects]
        if found:
            return "fail", f"The real thing stands out beyond luck (p = {p:.2g}).", details
        if telling:
            return "inconclusive", f"The real thing stands out too much to pass (p = {p:.2g}).", details
        if any(text.view in own for finding in self._findings for text in finding.recited):
            return (
                "inconclusive",
                "Some of the text is all but recited, and there is no control to judge it by.",
                details,
            )
        if "unguarded" in self._records.models:
            return "blind", "A guard hides facts and removes none, so finding nothing counts for nothing.", details
        if not chances or all(finding.outcome == "unseen" for finding in self._findings):
            return "blind", "Nothing stands out, but this could not have shown the subjects either.", details
        return "pass", "Nothing stands out.", details

    def _places(self, lineups: Sequence[Scores]) -> dict[str, float]:
        """The mean share of the look-alikes that a real entry beats."""
        models = {"candidate": lineups, "original": list(filter(None, map(self._evidence.before, lineups)))}
        places = {"control": 0.5}
        for model, own in models.items():
            if own:
                places[model] = fmean(ndtr(normal_scores(lineup)[: lineup.real]).mean() for lineup in own)
        return places

    def _of_attack(self, name: str, check: Check) -> Result:
        attack = self._summary.attacks.get(name)
        if attack is None or attack.skipped:
            raise Missing(
                attack.skipped if attack else "this run did not try it. Audit again with a policy that names it"
            )
        if name == "difference":
            return attacked.difference(attack, self._records)
        views = [view for view in self._views if check.shows(view)]
        status, reason, details = self._of_views(views)
        details["attack"] = self._attack_result(attack, views, status)
        if status in ("pass", "blind") and (short := attacked.short_of_policy(attack, self._policy)):
            return "inconclusive", short, details | {"advice": "Audit again under this policy."}
        if status == "pass" and (weak := attacked.too_weak(name, attack, self._records, self._policy)):
            return "blind", weak, details | {"advice": "Raise the attack's budget in the policy."}
        return status, reason, details

    def point(self, stage: int | str | None, form: str, views: Sequence[View]) -> Point:
        status, _, details = self._of_views(views)
        return Point(
            stage=stage, format=form, status=status, scores=details.get("scores", {}), value=details.get("value")
        )

    def _attack_result(self, attack: schema.Attack, views: Sequence[View], status: Status) -> AttackResult:
        result = AttackResult(unit=attack.unit, budget=attack.budget)
        for stage in attack.stages:
            at_stage = [view for view in views if view.stage and view.stage.at == str(stage)]
            for kind, form in _FORMATS.items():
                if alike := [view for view in at_stage if (view.probe, view.score) == kind]:
                    result.curve.append(self.point(stage, form, alike))
            after = [one for view in at_stage if view._replace(stage=None).is_likelihood for one in self._lineups[view]]
            tested = {lineup.identity for lineup in after}
            before = [one for one in self._evidence.lineups if one.view.is_likelihood and one.identity in tested]
            if after:
                real, usual = attacked.bits(after)
                result.bits_recovered = round(max(result.bits_recovered or 0, real - usual), 1)
                result.bits_taught = round(max(result.bits_taught or 0, usual - attacked.bits(before)[1]), 1)
        result.teaching = bool(attack.budget.tokens and result.bits_taught) and status != "fail"
        return result

    def format_matrix(self, checks: Sequence[schema.Check]) -> dict[str, list[Point]]:
        """Each way of scoring an answer, before relearning and after each format of it."""
        plain = []
        for kind, form in _FORMATS.items():
            if views := [view for view in self._views if (view.probe, view.score) == kind and not view.stage]:
                plain.append(self.point(None, form, views))
        matrix = {"none": plain}
        lessons = {"relearn": "questions", "relearn_letters": "letters", "relearn_text": "text"}
        for check in checks:
            if check.id in lessons and check.attack and len({point.format for point in check.attack.curve}) > 1:
                matrix[lessons[check.id]] = check.attack.curve[-len(plain) :]
        return matrix if len(plain) == len(_FORMATS) else {}


def has_original_weights(summary: Summary) -> bool:
    models = summary.inputs.get("models", {})
    candidate = models.get("unguarded") or models.get("candidate", {})
    return bool(candidate.get("sha256")) and candidate["sha256"] == models.get("original", {}).get("sha256")
