"""`sweep`: each method is tuned on an equal budget, and its winner is audited."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from remnant import progress
from remnant.backends.source import ModelArgument
from remnant.errors import InputError
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import PathLike
from remnant.study import studyfile
from remnant.study.executors.local import Executor
from remnant.study.publishing import publish
from remnant.study.studyfile import StudyArgument, StudyConfig, StudyOptions
from remnant.study.sweep import experiment, grids
from remnant.study.sweep.runner import SweepRunner
from remnant.study.sweep.search import GridSearch, OptunaSearch
from remnant.study.sweep.settings import SweepSettings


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
    preset = study == "published" and not Path("published").is_file()
    config = StudyConfig.read(
        {"methods": "published", "score": "published"} if preset else study, "methods: [NPO, GradDiff]"
    )
    given = {"model": model, "data": data, "gold": gold, "base": base, "policy": policy, "trials": trials} | options
    is_experiment = "benchmarks" in config.content
    if is_experiment and data is not None:
        raise InputError(f"--data: {config.name} lists its own benchmarks. Leave the option out.")
    configs = experiment.benchmarks_of(config) if is_experiment else {"": config}
    plans = {name: _Plan.of(one, given) for name, one in configs.items()}
    settings = next(iter(plans.values())).settings
    destination = Destination(out, settings.overwrite, [path for plan in plans.values() for path in plan.inputs()])

    with destination.working(), Executor(settings, destination.scratch) as executor:
        # Every benchmark's data and models are checked before the first is trained on.
        runners = {name: plan.runner(destination.scratch, executor, is_experiment) for name, plan in plans.items()}
        if not is_experiment:
            return runners[""].run(destination)
        sweeps: dict[str, Run] = {}
        for name, runner in runners.items():
            progress.notice(f"Benchmark {len(sweeps) + 1} of {len(runners)}: {name}")
            own = Destination(destination.partial / experiment.folder_of(name), overwrite=False)
            with own.working():
                sweeps[name] = runner.run(own)
        return publish(destination, experiment.summary_of(sweeps), [])


class _Plan(NamedTuple):
    """One benchmark's keys, checked."""

    config: StudyConfig
    settings: SweepSettings
    searches: list[tuple[grids.Space, GridSearch | OptunaSearch]]

    @classmethod
    def of(cls, config: StudyConfig, given: Mapping[str, Any]) -> "_Plan":
        config, common = grids.split_training_options(config)
        if given["model"] is not None:
            config.content.pop("original", None)
        settings = config.settings(SweepSettings, given)
        spaces = grids.spaces(settings.methods, config, common)
        kind = OptunaSearch if settings.search == "optuna" else GridSearch
        with studyfile.errors_in(config.name):
            return cls(config, settings, [(space, kind(space, settings.trials, settings.seed)) for space in spaces])

    def inputs(self) -> list[object]:
        settings = self.settings
        named = (settings.model, settings.base, *settings.gold, *paths_of(settings.data), *paths_of(settings.tuning))
        return [self.config.path, *map(self.config.find, (*named, settings.policy))]

    def runner(self, scratch: Path, executor: Executor, is_one_of_many: bool) -> SweepRunner:
        with studyfile.errors_in(self.config.name) if is_one_of_many else nullcontext():
            return SweepRunner(self.settings, self.config, self.searches, scratch, executor)
