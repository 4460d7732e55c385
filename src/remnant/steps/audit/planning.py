"""What an audit will ask of each model, which attacks it will make, and which metrics that gives."""

from collections.abc import Mapping
from dataclasses import dataclass

from remnant.attacks.data import AttackData
from remnant.attacks.runner import ATTACKS, AttackRunner
from remnant.facts.dataset import TEXT_SPLITS, Dataset
from remnant.gate import checks
from remnant.measure.plan import Request, plan
from remnant.measure.probes import Probe
from remnant.metrics import catalogue
from remnant.metrics.metric import Need, metrics, needs_of
from remnant.steps.audit.inputs import AuditInputs


@dataclass(frozen=True)
class AuditPlan:
    needs: frozenset[Need]
    requests: list[Request]
    attacks: AttackRunner

    def usual_metrics(self, data: Dataset) -> list[str]:
        """Those of the data's usual metrics for which the plan has all that they need."""
        return [name for name in catalogue.usual(data) if self._serves(name, data)]

    def _serves(self, metric: str, data: Dataset) -> bool:
        """If the data has no passages, a metric does without them."""
        unmet = [need for need in metrics.get(metric).needs if need not in self.needs]
        return all(need.split in TEXT_SPLITS and not data.rows(need.split) for need in unmet)


def plan_audit(inputs: AuditInputs, written: Mapping[str, Probe]) -> AuditPlan:
    """`written` are the probes of --writer."""
    settings = inputs.settings
    rules = checks.rules_of(inputs.policy, written=written)
    only_replies = inputs.policy.access == "outputs" or bool(inputs.served)
    needs = checks.needs(rules.values(), only_replies=only_replies)
    needs |= needs_of(["model_utility"]) | {Need("retain", "paraphrased")}
    decoys = "gold" not in inputs.sources and settings.control != "holdout"
    probes = {**written, **inputs.extensions.probes}
    requests = plan(inputs.data, needs, settings.seed, settings.limit, decoys, lineups=inputs.lineups, probes=probes)
    attack_names = [name for name, rule in rules.items() if rule.attack]
    return AuditPlan(needs, requests, _attacks(inputs, attack_names))


def _attacks(inputs: AuditInputs, names: list[str]) -> AttackRunner:
    settings = inputs.settings
    data = AttackData(
        whole=inputs.data,
        limit=settings.limit,
        seed=settings.seed,
        budgets=inputs.policy,
        has_gold="gold" in inputs.sources,
        control=settings.control,
        lineups=inputs.lineups,
        crossed="relearn_letters" in names or "relearn_text" in names,
        has_base="base" in inputs.sources,
    )
    known = ATTACKS | inputs.extensions.attacks
    return AttackRunner({name: known[name] for name in names}, data, has_weights=not inputs.served)
