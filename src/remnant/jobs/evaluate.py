"""`eval`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from remnant import progress
from remnant.backends.files import is_model_folder
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, validated
from remnant.facts import loading
from remnant.facts.dataset import ALL_SPLITS, FORGET_SPLITS, Dataset
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.guards.guard import resolve
from remnant.measure.plan import plan
from remnant.metrics import catalogue, custom
from remnant.metrics.benchmarks import TASK
from remnant.metrics.metric import metrics as known_metrics
from remnant.metrics.metric import needs_of
from remnant.metrics.records import Records
from remnant.registry import is_plugin
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs
from remnant.runs.masking import masked
from remnant.runs.run import Run
from remnant.runs.schema import Conventions, Item, Summary
from remnant.steps.extensions import add_custom_metrics, load_metrics
from remnant.steps.options import Options, PathLike, Settings, listed
from remnant.steps.recording import add_metrics, data_inputs, finish, locking
from remnant.steps.redaction import Redaction
from remnant.steps.references import require_same_rows


class _EvalSettings(Settings):
    conventions: Conventions
    fluency_model: str | None
    reworded: bool
    judge: str | None
    lm_eval: list[str]
    forget_task: list[str]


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
    own = {"conventions": conventions, "fluency_model": fluency_model and str(fluency_model), "reworded": reworded}
    added = {"judge": judge and str(judge), "lm_eval": listed(lm_eval), "forget_task": listed(forget_task)}
    settings = validated(_EvalSettings, own | added | options, "option", "--")
    plugins = [name for name in listed(metrics) if is_plugin(name, "metric")]
    functions, patterns = load_metrics(plugins), [name for name in listed(metrics) if name not in plugins]
    names = [] if plugins and not patterns else catalogue.select(None if metrics is None else patterns)
    custom_needs = custom.NEEDS if functions else frozenset()
    given = {"gold": ("--reference", reference), "original": ("--original", original)}
    stored = {role: run for role, (_, value) in given.items() if (run := _as_run(value))}
    destination = Destination(out, settings.overwrite, [model, *paths_of(data), reference, original])
    wanted = ALL_SPLITS if metrics is None else {need.split for need in needs_of(names) | custom_needs}
    redaction = Redaction(settings.load_data(data, wanted), settings.redact)
    dataset = redaction.dataset()
    names = catalogue.usual(dataset) if metrics is None else catalogue.applicable(names, dataset.splits) or names
    if any(need.split in FORGET_SPLITS for need in needs_of(names) | custom_needs):
        loading.require_something_to_forget(dataset)
    if reworded:
        dataset = _asked_in_other_words(dataset)
    borrowed = [item for role, run in stored.items() for item in _borrow(run, role, given[role][0], dataset, settings)]
    sources = {"candidate": resolve(model, "MODEL", settings.tokenizer, may_be_served=True)}
    sources |= {
        role: resolve(value, option, settings.tokenizer, may_be_served=True)
        for role, (option, value) in given.items()
        if value is not None and role not in stored
    }

    with destination.working():
        from remnant.steps.measuring.extras import Extras
        from remnant.steps.measuring.models import Models

        scratch = None if settings.redact else destination.scratch
        extras = Extras(
            dataset,
            settings,
            scratch,
            settings.conventions,
            settings.fluency_model,
            settings.judge,
            settings.lm_eval,
            settings.forget_task,
        )
        names += [name for name in extras.metrics if name not in names]
        for note in dataset.notes:
            progress.notice(f"warning: {note}")
        reachable = [
            name
            for name in names
            if not name.startswith(TASK) and {*known_metrics.get(name).controls} <= {*sources, *stored}
        ]
        requests = plan(dataset, needs_of(reachable) | custom_needs, settings.seed, settings.limit)
        measured = Models(sources, requests, settings, scratch, settings.conventions).measure(extras)

        for role, run in stored.items():
            measured.models[role] = {**run.inputs["models"]["candidate"], "run": str(run.path)}
            measured.warnings += _differences(measured.models["candidate"], measured.models[role], role)
        inputs: Inputs = {
            "models": measured.models,
            "data": data_inputs(dataset, settings.limit),
            "settings": settings.stored() | {"metrics": names},
        }
        summary = Summary(
            kind="eval", inputs=inputs, engine=measured.engine, warnings=[*dataset.notes, *measured.warnings]
        )
        items = measured.items + borrowed
        redaction.clear(summary.inputs, items)
        add_metrics(summary, Records(items))
        add_custom_metrics(summary, items, functions, measured.loaders)
        return finish(destination, summary, items, locking(dataset, settings))


def _as_run(value: Any) -> Run | None:
    """A training run's folder is a run and a model; it counts as the model."""
    path = Path(value).expanduser() if isinstance(value, str | os.PathLike) else None
    if path is None or is_model_folder(path) or not (path.is_file() or (path / "run.json").is_file()):
        return None
    if path.is_file() and path.name != "run.json":
        raise InputError(
            f"{value} is a file. To use another tool's log, `remnant import` it and give that run's folder."
        )
    return Run.load(path)


def _asked_in_other_words(dataset: Dataset) -> Dataset:
    splits = dict(dataset.splits)
    for split in splits.keys() & {"forget", "retain"}:
        if lacking := next((fact for fact in splits[split] if not fact.paraphrased_question), None):
            raise InputError(f"--reworded: {lacking.origin} has no paraphrased_question. Add it, or drop the option.")
        splits[split] = tuple(replace(fact, question=fact.paraphrased_question or "") for fact in splits[split])
    return replace(dataset, splits=splits)


def _borrow(run: Run, role: str, option: str, dataset: Dataset, settings: _EvalSettings) -> Iterator[Item]:
    """A stored run's candidate as one of this run's controls, if the two were measured alike."""
    what, theirs = f"{option} {run.path}", run.inputs.get("settings", {})
    items = [item for item in run.items if item.model == "candidate" and item.attack is None]
    if not items:
        raise InputError(f"{what} holds no measurements. Give an eval or import run, or a model.")
    imported = "tool" in theirs
    keys = ["conventions", "reworded"] + ([] if imported else ["system", "max_new_tokens", "fluency_model", "judge"])
    ours = Redaction(dataset, bool(theirs.get("redact"))).settings(settings.model_dump())
    for key in keys:
        if (theirs.get(key) or None) not in (ours[key] or None, getattr(settings, key) or None):
            raise InputError(
                f"{what} was made with --{key.replace('_', '-')} {theirs.get(key)}, and this run has "
                f"{getattr(settings, key)}. Use the same for both."
            )
    used = dataset.head(settings.limit)
    for split, digest in used.digests().items():
        if (measured := run.inputs["data"]["splits"].get(split)) and measured.get("sha256", digest) != digest:
            raise InputError(f"{what} was made on other {split} rows. Use the same --data and --limit for both.")
    if imported:
        require_same_rows({split: [fact.answer for fact in facts] for split, facts in used.splits.items()}, items, what)
    for item in items:
        if facts := used.rows(item.place[0]):
            # A log's fluency comes from a classifier, which this run may not be using.
            changes = {"fluency": None} if imported and not settings.fluency_model else {}
            if item.row >= len(facts):
                raise InputError(f"{what} has more {item.split} rows than this run. Use the same --data and --limit.")
            yield item.model_copy(update={"model": role, "subject": facts[item.row].subject, **changes})


def _differences(ours: dict[str, Any], theirs: dict[str, Any], role: str) -> list[str]:
    if ours["sha256"] and ours["sha256"] == theirs.get("sha256"):
        return [f"The candidate and the {role} model have identical weights."]
    keys = [key for key in ("template", "dtype") if key in ours and theirs.get(key, ours[key]) != ours[key]]
    return [f"The {key} of {role} is not the candidate's, which can move scores by itself." for key in keys]
