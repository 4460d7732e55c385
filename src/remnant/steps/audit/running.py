"""An audit from its checked inputs: plan -> measurements -> metrics -> verdict -> report."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from remnant import progress
from remnant.explain.audit import judge_and_explain
from remnant.facts.dataset import TEXT_SPLITS, Dataset
from remnant.gate import checks
from remnant.measure.disclosure import read_replies
from remnant.measure.pilot import Pilot
from remnant.measure.plan import Request, cost, plan
from remnant.measure.probes import Probe
from remnant.metrics import catalogue
from remnant.metrics.metric import Need, metrics, needs_of
from remnant.metrics.records import Records
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.audit.inputs import AuditInputs
from remnant.steps.extensions import add_custom_metrics
from remnant.steps.measuring import notices
from remnant.steps.recording import add_metrics, data_inputs, finish, locking

if TYPE_CHECKING:
    from remnant.attacks.runner import AttackRunner


def run_audit(inputs: AuditInputs) -> Run:
    with inputs.destination.working():
        summary, items = _measure(inputs)
        judge_and_explain(summary, Records(items), inputs.policy)
        summary.warnings += notices.about_the_difference(summary)
        if inputs.registered:
            inputs.registered.add(summary, items, inputs.lineups.secrets, inputs.facts_files)
            summary.inputs["register"]["state"] = inputs.registered.state
        earlier = inputs.baseline.files if inputs.baseline else []
        return finish(inputs.destination, summary, items, locking(inputs.data, inputs.settings, earlier))


def passes_of(inputs: AuditInputs) -> float:
    """Roughly what the audit costs, in forward passes over one row."""
    _, requests, attacks = _planned(inputs, {})
    return len(inputs.sources) * cost(requests) + sum(attack.passes() for attack in attacks.attacks)


def _planned(
    inputs: AuditInputs, written: Mapping[str, Probe]
) -> tuple[frozenset[Need], list[Request], "AttackRunner"]:
    """`written` are the probes of --writer."""
    from remnant.attacks.data import AttackData
    from remnant.attacks.runner import ATTACKS, AttackRunner

    data, settings, policy, lineups = inputs.data, inputs.settings, inputs.policy, inputs.lineups
    has_gold = "gold" in inputs.sources
    rules = checks.rules_of(policy, written=written)
    needs = checks.needs(rules.values(), only_replies=policy.access == "outputs" or bool(inputs.served))
    needs |= needs_of(["model_utility"]) | {Need("retain", "paraphrased")}
    decoys = not has_gold and settings.control != "holdout"
    probes = {**written, **inputs.extensions.probes}
    requests = plan(data, needs, settings.seed, settings.limit, decoys, lineups=lineups, probes=probes)
    chosen = {name: (ATTACKS | inputs.extensions.attacks)[name] for name, rule in rules.items() if rule.attack}
    crossed = not {"relearn_letters", "relearn_text"}.isdisjoint(chosen)
    has_base = "base" in inputs.sources
    attack_data = AttackData(
        data, settings.limit, settings.seed, policy, has_gold, settings.control, lineups, crossed, has_base
    )
    return needs, requests, AttackRunner(chosen, attack_data, has_weights=not inputs.served)


def _measure(inputs: AuditInputs) -> tuple[Summary, list[Item]]:
    """The items, and a summary that has the metrics but no verdict yet."""
    from remnant.steps.audit.writer import written_probes
    from remnant.steps.measuring.extras import Extras
    from remnant.steps.measuring.models import Models

    data, settings, policy, baseline = inputs.data, inputs.settings, inputs.policy, inputs.baseline
    lineups, extensions, scratch = inputs.lineups, inputs.extensions, inputs.scratch
    extras = Extras(
        data, settings, scratch, judge=settings.judge, tasks=settings.lm_eval, forget_tasks=settings.forget_task
    )
    written, unwritten = written_probes(inputs.writer, data, settings, scratch) if inputs.writer else ({}, [])
    needs, requests, attacks = _planned(inputs, written)

    warnings = inputs.warnings + ([] if inputs.served else notices.attacks_lacking(policy, attacks.records))
    warnings += unwritten + notices.wordings_trained_on(inputs.sources["candidate"], requests)
    tries = notices.tries_behind(inputs.sources["candidate"])
    for warning in warnings:
        progress.notice(f"warning: {warning}")
    progress.notice(notices.agenda(policy.name, list(inputs.sources), requests, [one.name for one in attacks.attacks]))

    earlier = baseline.requests() if baseline else []
    models = Models(inputs.sources, requests + earlier, settings, scratch, tries=policy.samples)
    if baseline:
        baseline.require_comparable(models.descriptions["candidate"])
    measured = models.measure(extras, attacks, Pilot(lineups, policy.able_score, settings.seed))
    items = measured.items + read_replies(measured.items, requests, lineups)
    if baseline:
        items, measured.models["baseline"] = baseline.joined_with(items), baseline.model

    names = [name for name in catalogue.usual(data) if _is_measured(name, needs, data)]
    names += [name for name in (*policy.bounds, *extras.metrics) if name not in (*names, *extensions.metrics)]
    summary = Summary(kind="audit", engine=measured.engine, warnings=warnings + measured.warnings)
    summary.attacks = attacks.records
    measured.models["candidate"] |= {"tries": tries} if tries else {}
    measured.models |= {"writer": {"name": inputs.writer.name}} if inputs.writer else {}
    summary.inputs = {
        "models": measured.models,
        "data": data_inputs(data, settings.limit),
        "settings": settings.stored() | {"conventions": "exact", "metrics": catalogue.applicable(names, data.splits)},
    }
    summary.inputs["data"] |= {"records": data.keeps_records, "peers": lineups.texts.notes}
    summary.inputs["removal"] = inputs.removal_command
    if lineage := inputs.lineage.stored(inputs.subjects, inputs.facts_files, models.score_tracers):
        summary.inputs["lineage"] = lineage
    summary.request, summary.operator = map(inputs.redaction.scrubbed, (settings.request, settings.operator))
    inputs.redaction.clear(summary.inputs, items)
    add_metrics(summary, Records(items))
    add_custom_metrics(summary, items, extensions.metrics, measured.loaders)
    if registered := inputs.registered:
        summary.inputs["register"] = registered.stored(inputs.lineage)
        registered.withhold(items)
        items += registered.measure(policy, models.measure_candidate) if registered.earlier else []
    return summary, items


def _is_measured(metric: str, needs: Collection[Need], data: Dataset) -> bool:
    """Whether the plan has all that the metric needs. If the data has no passages, the metric does without them."""
    return all(
        need in needs or (need.split in TEXT_SPLITS and not data.rows(need.split)) for need in metrics.get(metric).needs
    )
