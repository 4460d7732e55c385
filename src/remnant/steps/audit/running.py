"""An audit from its checked inputs: plan -> measurements -> metrics -> verdict -> report.

Whatever needs PyTorch is imported inside a function, so that bad input is refused without that wait.
"""

from typing import TYPE_CHECKING

from remnant import progress
from remnant.explain.audit import judge_and_explain
from remnant.measure.disclosure import read_replies
from remnant.measure.pilot import Pilot
from remnant.measure.plan import cost
from remnant.measure.probes import Probe
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.audit.inputs import AuditInputs
from remnant.steps.extensions import add_custom_metrics
from remnant.steps.measuring import notices
from remnant.steps.recording import add_metrics, data_inputs, finish, locking

if TYPE_CHECKING:
    from remnant.steps.audit.planning import AuditPlan
    from remnant.steps.measuring.extras import Extras
    from remnant.steps.measuring.models import Measured, Models


def run_audit(inputs: AuditInputs) -> Run:
    with inputs.destination.working():
        summary, items = _gather_evidence(inputs)
        judge_and_explain(summary, Records(items), inputs.policy)
        summary.warnings += notices.about_the_difference(summary)
        if inputs.registered:
            inputs.registered.add(summary, items, inputs.lineups.secrets, inputs.facts_files)
            summary.inputs["register"]["state"] = inputs.registered.state
        earlier_files = inputs.baseline.files if inputs.baseline else []
        return finish(inputs.destination, summary, items, locking(inputs.data, inputs.settings, earlier_files))


def _gather_evidence(inputs: AuditInputs) -> tuple[Summary, list[Item]]:
    """The items, and a summary that has the metrics but no verdict yet."""
    # Check and plan everything before the weights of any audited model are loaded.
    extras = _extras(inputs)
    plan, warnings = _plan_and_announce(inputs)
    tries = notices.tries_behind(inputs.sources["candidate"])
    models = _checked_models(inputs, plan)

    # Measure each model as it is and under each attack, and read its replies for secrets.
    pilot = Pilot(inputs.lineups, inputs.policy.able_score, inputs.settings.seed)
    measured = models.measure(extras, plan.attacks, pilot)
    items = measured.items + read_replies(measured.items, plan.requests, inputs.lineups)
    if inputs.baseline:
        items = inputs.baseline.joined_with(items)

    # Record what was audited, and compute the metrics.
    summary = Summary(kind="audit", engine=measured.engine, warnings=warnings + measured.warnings)
    summary.attacks = plan.attacks.records
    _record_models(summary, inputs, measured, tries)
    _record_data_and_settings(summary, inputs, _metric_names(inputs, plan, extras))
    lineage = inputs.lineage.stored(inputs.subjects, inputs.facts_files, models.score_tracers)
    if lineage:
        summary.inputs["lineage"] = lineage
    inputs.redaction.clear(summary.inputs, items)
    add_metrics(summary, Records(items))
    add_custom_metrics(summary, items, inputs.extensions.metrics, measured.loaders)

    # Test the candidate on the register's earlier requests too.
    registered = inputs.registered
    if registered:
        summary.inputs["register"] = registered.stored(inputs.lineage)
        registered.withhold(items)
        if registered.earlier:
            items += registered.measure(inputs.policy, models.measure_candidate)
    return summary, items


def _extras(inputs: AuditInputs) -> "Extras":
    from remnant.steps.measuring.extras import Extras

    settings = inputs.settings
    return Extras(
        inputs.data,
        settings,
        inputs.scratch,
        judge=settings.judge,
        tasks=settings.lm_eval,
        forget_tasks=settings.forget_task,
    )


def _plan_and_announce(inputs: AuditInputs) -> tuple["AuditPlan", list[str]]:
    """The plan and the warnings so far. Both are shown to the user."""
    from remnant.steps.audit.planning import plan_audit
    from remnant.steps.audit.writer import written_probes

    written: dict[str, Probe] = {}
    writer_warnings: list[str] = []
    if inputs.writer:
        written, writer_warnings = written_probes(inputs.writer, inputs.data, inputs.settings, inputs.scratch)
    plan = plan_audit(inputs, written)

    warnings = list(inputs.warnings)
    if not inputs.served:
        warnings += notices.attacks_lacking(inputs.policy, plan.attacks.records)
    warnings += writer_warnings
    warnings += notices.wordings_trained_on(inputs.sources["candidate"], plan.requests)
    for warning in warnings:
        progress.notice(f"warning: {warning}")
    attack_names = [attack.name for attack in plan.attacks.attacks]
    progress.notice(notices.agenda(inputs.policy.name, list(inputs.sources), plan.requests, attack_names))
    return plan, warnings


def _checked_models(inputs: AuditInputs, plan: "AuditPlan") -> "Models":
    from remnant.steps.measuring.models import Models

    baseline = inputs.baseline
    earlier = baseline.requests() if baseline else []
    requests = plan.requests + earlier
    models = Models(inputs.sources, requests, inputs.settings, inputs.scratch, tries=inputs.policy.samples)
    if baseline:
        baseline.require_comparable(models.descriptions["candidate"])
    return models


def _metric_names(inputs: AuditInputs, plan: "AuditPlan", extras: "Extras") -> list[str]:
    """The built-in metrics to compute: the usual ones, and those that the policy or an option asks for."""
    names = plan.usual_metrics(inputs.data)
    covered = {*names, *inputs.extensions.metrics}
    names += [name for name in (*inputs.policy.bounds, *extras.metrics) if name not in covered]
    return catalogue.applicable(names, inputs.data.splits)


def _record_models(summary: Summary, inputs: AuditInputs, measured: "Measured", tries: int) -> None:
    """`tries` is the number of development audits that the candidate was chosen by."""
    models = measured.models
    if tries:
        models["candidate"]["tries"] = tries
    if inputs.baseline:
        models["baseline"] = inputs.baseline.model
    if inputs.writer:
        models["writer"] = {"name": inputs.writer.name}
    summary.inputs["models"] = models


def _record_data_and_settings(summary: Summary, inputs: AuditInputs, metric_names: list[str]) -> None:
    settings = inputs.settings
    summary.inputs["data"] = data_inputs(inputs.data, settings.limit)
    summary.inputs["data"] |= {"records": inputs.data.keeps_records, "peers": inputs.lineups.texts.notes}
    summary.inputs["settings"] = settings.stored() | {"conventions": "exact", "metrics": metric_names}
    summary.inputs["removal"] = inputs.removal_command
    summary.request = inputs.redaction.scrubbed(settings.request)
    summary.operator = inputs.redaction.scrubbed(settings.operator)


def passes_of(inputs: AuditInputs) -> float:
    """Roughly what the audit costs, in forward passes over one row."""
    from remnant.steps.audit.planning import plan_audit

    plan = plan_audit(inputs, {})
    return len(inputs.sources) * cost(plan.requests) + plan.attacks.passes()
