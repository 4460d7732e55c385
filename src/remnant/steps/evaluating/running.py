"""The part of `eval` that needs the models."""

from collections.abc import Mapping

from remnant import progress
from remnant.backends.source import Source
from remnant.facts.dataset import Dataset
from remnant.measure.plan import plan
from remnant.metrics.benchmarks import TASK
from remnant.metrics.metric import metrics
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs
from remnant.runs.schema import Summary
from remnant.steps.evaluating.controls import Controls
from remnant.steps.evaluating.inputs import ChosenMetrics, EvalSettings
from remnant.steps.measuring.extras import Extras
from remnant.steps.measuring.models import Measured, Models
from remnant.steps.recording import data_inputs


def measure(
    sources: Mapping[str, Source],
    controls: Controls,
    data: Dataset,
    chosen: ChosenMetrics,
    settings: EvalSettings,
    destination: Destination,
) -> tuple[Summary, Measured]:
    """The summary has no metrics yet."""
    scratch = None if settings.redact else destination.scratch
    extras = Extras(
        data,
        settings,
        scratch,
        settings.conventions,
        settings.fluency_model,
        settings.judge,
        settings.lm_eval,
        settings.forget_task,
    )
    for note in data.notes:
        progress.notice(f"warning: {note}")

    names = chosen.names + [name for name in extras.metrics if name not in chosen.names]
    roles = {*sources, *controls.runs}
    # lm-eval runs its own tasks, and nothing is measured for a metric that lacks its control.
    planned = [name for name in names if not name.startswith(TASK) and roles.issuperset(metrics.get(name).controls)]
    requests = plan(data, chosen.needs(planned), settings.seed, settings.limit)
    measured = Models(sources, requests, settings, scratch, settings.conventions).measure(extras)

    inputs: Inputs = {
        "models": measured.models,
        "data": data_inputs(data, settings.limit),
        "settings": settings.stored() | {"metrics": names},
    }
    summary = Summary(kind="eval", inputs=inputs, engine=measured.engine, warnings=[*data.notes, *measured.warnings])
    controls.add_stored_models(summary)
    return summary, measured
