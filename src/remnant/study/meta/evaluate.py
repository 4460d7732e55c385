"""`meta`: which metrics tell a model that knows from one that does not, and still do after stress tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from remnant.backends.source import ModelArgument
from remnant.errors import InputError, unknown
from remnant.facts.files.sources import DataArgument
from remnant.metrics.custom import Candidate
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import PathLike
from remnant.study.executors.executor import Executor
from remnant.study.executors.tasks import Task
from remnant.study.files import link_folder
from remnant.study.meta.metrics import resolve_metrics
from remnant.study.meta.pools import Pools
from remnant.study.meta.presets import PRESETS, TESTBED
from remnant.study.meta.runner import MetaRunner
from remnant.study.meta.settings import POOLS, MetaSettings
from remnant.study.studyfile import CONTROL_ROLES, StudyArgument, StudyConfig, StudyOptions, plugin_name, without_none
from remnant.study.sweep import grids
from remnant.study.testbed.prose import VARIANTS, ProseWorld

Models = ModelArgument | Sequence[ModelArgument]


def meta(
    study: StudyArgument | None = None,
    out: PathLike = "remnant-meta",
    *,
    data: DataArgument | None = None,
    positive: Models | None = None,
    negative: Models | None = None,
    unlearned: Models | None = None,
    original: ModelArgument | None = None,
    gold: ModelArgument | None = None,
    metrics: str | Sequence[str | Callable[[Candidate], float]] | None = None,
    **options: Unpack[StudyOptions],
) -> Run:
    """Judges metrics by their faithfulness and robustness. The same call resumes a stopped study.

    Args:
        study: A YAML file, its content as a mapping, or a preset. With no study and no pools, the preset `testbed`.
        out: The run's folder.
        positive, negative, unlearned: Models or runs that learned, never learned, or unlearned the forget rows.
        metrics: Names, patterns, groups, or your own functions.
        data, original, gold, options: Like the pools and `metrics`, each replaces the study's key of the same name.
    Returns: The run, with a row for each metric in `study["table"]`.
    """
    overrides: dict[str, Any] = {"positive": positive, "negative": negative, "unlearned": unlearned}
    if study is None:
        study = {} if without_none(overrides) else "testbed"
    config, common = grids.split_training_options(_read_config(study))
    if metrics is not None and not isinstance(metrics, str):
        metrics = [plugin_name(metric) for metric in metrics]
    overrides |= {"data": data, "original": original, "gold": gold, "metrics": metrics, **options}
    settings = config.settings(MetaSettings, overrides)
    judged = resolve_metrics(settings.metrics, config)
    if settings.testbed:
        for key in ("data", *CONTROL_ROLES, *POOLS):
            if getattr(settings, key):
                raise InputError(f"{config.name}: the testbed makes its own data and models. Leave out {key}.")
        if settings.methods is not None:
            grids.spaces(settings.methods, config, common)  # finds a typo before the testbed is made
    destination = Destination(out, settings.overwrite, settings.paths(config))

    with destination.working(), Executor(settings, destination.scratch) as executor:
        if settings.testbed:
            settings = _on_testbed(settings, destination, executor)
        pools = Pools(settings, config, common, destination.scratch)
        return MetaRunner(settings, pools, judged, destination, executor).run()


def _read_config(study: StudyArgument) -> StudyConfig:
    """The study's keys, with those of the preset that it extends."""
    if isinstance(study, str) and not Path(study).suffix and not Path(study).is_file():
        if study not in PRESETS:
            raise unknown("preset", study, PRESETS)
        config = StudyConfig(f"the preset {study}", PRESETS[study])
    else:
        config = StudyConfig.read(study, "positive: [model-a, model-b]")
    content = dict(config.content)
    parent = content.pop("extends", None)
    if parent is not None:
        if str(parent) not in PRESETS:
            raise InputError(f"{config.name}: {unknown('preset to extend', str(parent), PRESETS)}")
        content = _extended(PRESETS[parent], content)
    if content.get("testbed") is True:
        content = _extended(TESTBED, content)
    return replace(config, content=content)


def _extended(parent: Mapping[str, Any], child: Mapping[str, Any]) -> dict[str, Any]:
    """The child's keys replace the parent's, except that `train` and `stress` are merged."""
    content = {**parent, **child}
    for key in ("train", "stress"):
        if key in parent and isinstance(child.get(key), Mapping):
            content[key] = {**parent[key], **child[key]}
    return content


def _write_testbed(seed: int, folder: Path) -> dict[str, Any]:
    testbed = folder / "testbed"
    testbed.mkdir(exist_ok=True)
    ProseWorld(seed).write(testbed)
    return {}


def _on_testbed(settings: MetaSettings, destination: Destination, executor: Executor) -> MetaSettings:
    """Makes the testbed, and returns settings that name its data, its variants and its base."""
    work = partial(_write_testbed, settings.seed)
    task = Task.at(destination.scratch, "the testbed's base model", ["testbed", settings.seed], work)
    (outcome,) = executor.outcomes([task])
    if outcome.error:
        task.reset()
        raise InputError(f"the testbed could not be made: {outcome.error}.")
    folder = task.folder / "testbed"
    link_folder(folder, destination.partial / "testbed")
    if settings.train is None:
        raise InputError("the testbed trains its pools, so `train` cannot be empty. Leave the key out.")
    paths: dict[str, Any] = {"base": str(folder / "base")}
    for pool, names in VARIANTS.items():
        paths[pool] = {name: None if name == "nothing" else str(folder / f"{name}.jsonl") for name in names}
    train = settings.train.model_copy(update=paths)
    return settings.model_copy(update={"data": [str(folder / "facts.jsonl")], "train": train})
