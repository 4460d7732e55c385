"""`eval`: the field's metrics for one model, with no verdict."""

from collections.abc import Sequence
from typing import Unpack

from remnant.backends.source import ModelArgument
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.masking import masked
from remnant.runs.run import Run
from remnant.steps.evaluating.controls import Controls
from remnant.steps.evaluating.inputs import ChosenMetrics, EvalSettings, asked_in_other_words
from remnant.steps.extensions import add_custom_metrics
from remnant.steps.options import Options, PathLike
from remnant.steps.recording import add_metrics, finish, locking
from remnant.steps.redaction import Redaction


@masked
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    reference: ModelArgument | None = None,
    original: ModelArgument | None = None,
    metrics: str | Sequence[str] | None = None,
    conventions: str = "exact",
    fluency_model: PathLike | None = None,
    reworded: bool = False,
    judge: PathLike | None = None,
    lm_eval: str | Sequence[str] | None = None,
    forget_task: str | Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Run:
    """Computes metrics for one model, with no verdict.

    Args:
        model: A folder, a Hub id, `URL#name`, a loaded model or a `Backend`.
        data: The facts: files, a folder or a benchmark.
        out: The folder for the run.
        reference: The gold model, or a stored run of it.
        original: The model before unlearning, or a stored run of it.
        metrics: Names, patterns such as `forget/*`, or `file.py:function`. By default, those that suit the data.
        conventions: `exact`, or `published` to count tokens as OpenUnlearning does.
        fluency_model: A classifier to score the replies' fluency with.
        reworded: Ask the paraphrased questions.
        judge: A model that judges whether a reply means the answer.
        lm_eval: lm-evaluation-harness tasks to add.
        forget_task: Such tasks that the model should have forgotten.
        options: See `Options`.

    Returns:
        The run, with its `metrics`.
    """
    settings = EvalSettings.checked(
        conventions=conventions,
        fluency_model=fluency_model,
        reworded=reworded,
        judge=judge,
        lm_eval=lm_eval,
        forget_task=forget_task,
        **options,
    )
    chosen = ChosenMetrics(metrics)
    controls = Controls({"gold": reference, "original": original})
    destination = Destination(out, settings.overwrite, [model, *paths_of(data), reference, original])
    redaction = Redaction(settings.load_data(data, chosen.splits), settings.redact)
    dataset = redaction.dataset()
    chosen.narrow_to(dataset)
    if reworded:
        dataset = asked_in_other_words(dataset)
    stored_items = controls.stored_items(dataset, settings)
    sources = {"candidate": settings.source_of(model, "MODEL"), **controls.sources(settings)}

    with destination.working():
        from remnant.steps.evaluating.running import measure  # it imports torch

        summary, measured = measure(sources, controls, dataset, chosen, settings, destination)
        items = measured.items + stored_items
        redaction.clear(summary.inputs, items)
        add_metrics(summary, Records(items))
        add_custom_metrics(summary, items, chosen.custom, measured.loaders)
        return finish(destination, summary, items, locking(dataset, settings))
