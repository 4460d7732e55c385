"""`sweep`: each method is tuned on an equal budget, and its winner is audited."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from remnant import progress
from remnant.backends.source import ModelArgument
from remnant.errors import InputError
from remnant.facts.files.sources import DataArgument
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import PathLike
from remnant.study.executors.executor import Executor
from remnant.study.publishing import publish
from remnant.study.studyfile import StudyArgument, StudyConfig, StudyOptions, errors_in
from remnant.study.sweep import experiment
from remnant.study.sweep.benchmark import Benchmark, SweepPlan
from remnant.study.sweep.runner import SweepRunner

_PUBLISHED_STUDY = {"methods": "published", "score": "published"}


def sweep(
    study: StudyArgument,
    out: PathLike,
    *,
    model: ModelArgument | None = None,
    data: DataArgument | None = None,
    gold: ModelArgument | Sequence[ModelArgument] | None = None,
    base: ModelArgument | None = None,
    policy: PathLike | None = None,
    trials: int | None = None,
    **options: Unpack[StudyOptions],
) -> Run:
    """Tunes each method, then audits and ranks the winners. The same call resumes a stopped sweep.

    Args:
        study: A YAML file, its content as a mapping, or `published` for OpenUnlearning's grids.
        out: The run's folder.
        model, data, gold, base, policy, trials, options: Each replaces the study's key of the same name.
    Returns: The run, with `trials`, `winners` and `leaderboard` in its `study`. If the study lists
        `benchmarks`, it has those and their `ranking` instead.
    """
    if study == "published" and not Path("published").is_file():
        study = _PUBLISHED_STUDY
    config = StudyConfig.read(study, "methods: [NPO, GradDiff]")
    overrides = {"model": model, "data": data, "gold": gold, "base": base, "policy": policy, "trials": trials} | options
    if "benchmarks" in config.content:
        if data is not None:
            raise InputError(f"--data: {config.name} lists its own benchmarks. Leave the option out.")
        configs = experiment.benchmarks_of(config)
        return _sweep_each({name: SweepPlan.of(configs[name], overrides) for name in configs}, out)

    plan = SweepPlan.of(config, overrides)
    destination = Destination(out, plan.settings.overwrite, plan.paths())
    with destination.working(), Executor(plan.settings, destination.scratch) as executor:
        return SweepRunner(Benchmark(plan, destination.scratch), executor, destination).run()


def _sweep_each(plans: dict[str, SweepPlan], out: PathLike) -> Run:
    settings = next(iter(plans.values())).settings  # the keys that are read here are the same in all
    paths = []
    for plan in plans.values():
        paths += plan.paths()
    destination = Destination(out, settings.overwrite, paths)
    with destination.working(), Executor(settings, destination.scratch) as executor:
        # Every benchmark's data and models are checked before the first is trained on.
        benchmarks = {}
        for name, plan in plans.items():
            with errors_in(plan.config.name):
                benchmarks[name] = Benchmark(plan, destination.scratch)

        sweeps = {}
        for number, (name, benchmark) in enumerate(benchmarks.items(), 1):
            progress.notice(f"Benchmark {number} of {len(benchmarks)}: {name}")
            inner = Destination(destination.partial / experiment.folder_of(name), overwrite=False)
            with inner.working():
                sweeps[name] = SweepRunner(benchmark, executor, inner).run()
        return publish(destination, experiment.summary_of(sweeps), [])
