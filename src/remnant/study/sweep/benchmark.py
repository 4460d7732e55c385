"""What one benchmark's sweep works on, all checked before anything is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from remnant.errors import InputError, unknown
from remnant.facts import loading
from remnant.facts.dataset import Dataset
from remnant.facts.files.sources import paths_of
from remnant.gate.checks import rules_of
from remnant.gate.policy import load_policy, policies
from remnant.guards.guard import resolve
from remnant.jobs.unlearn import unlearn
from remnant.metrics import catalogue
from remnant.steps.recipes import recipe_of
from remnant.steps.recording import data_inputs
from remnant.study.executors.tasks import Task
from remnant.study.meta import metrics
from remnant.study.studyfile import ModelPath, StudyConfig, errors_in
from remnant.study.sweep import grids, trials
from remnant.study.sweep.grids import Point, Space
from remnant.study.sweep.search import GridSearch, OptunaSearch, Search
from remnant.study.sweep.settings import SweepSettings
from remnant.train.methods.removal import Route


@dataclass(frozen=True)
class SweepPlan:
    """One benchmark's keys, checked. No file that they name is opened yet."""

    config: StudyConfig
    settings: SweepSettings
    searches: list[tuple[Space, Search]]

    @classmethod
    def of(cls, config: StudyConfig, overrides: Mapping[str, Any]) -> "SweepPlan":
        config, common = grids.split_training_options(config)
        if overrides["model"] is not None:
            config.content.pop("original", None)  # the file's other name for `model`
        settings = config.settings(SweepSettings, overrides)
        spaces = grids.spaces(settings.methods, config, common)
        search_class = OptunaSearch if settings.search == "optuna" else GridSearch
        with errors_in(config.name):
            searches = [(space, search_class(space, settings.trials, settings.seed)) for space in spaces]
        return cls(config, settings, searches)

    def paths(self) -> list[object]:
        """The study's inputs, which --out must not replace."""
        settings = self.settings
        models = [settings.model, settings.base, *settings.gold]
        files = [*paths_of(settings.data), *paths_of(settings.tuning), settings.policy]
        return [self.config.path, *self.config.find(models + files)]


class Benchmark:
    """A plan's policy, data and models, and the tasks that score models on them."""

    def __init__(self, plan: SweepPlan, scratch: Path) -> None:
        self._config = config = plan.config
        self.settings = settings = plan.settings
        self.searches = plan.searches
        self.scratch = scratch
        self.options = settings.options()
        self.objective = settings.objective and metrics.checked(config.plugin(settings.objective))
        self.columns = catalogue.select(settings.metrics) if settings.metrics else []

        self.policy_name = settings.policy if settings.policy in dict(policies) else config.find(settings.policy)
        self.policy = load_policy(self.policy_name)
        rules_of(self.policy)  # raises on an unknown check

        self.data = config.find_data(settings.data)
        audited = settings.load_data(self.data)
        loading.require_rows(audited, "forget")
        loading.require_rows(audited, "retain")
        trained = settings.load_data(self.data, ["forget", "retain"], training=True)
        self.data_inputs = data_inputs(audited, settings.limit)
        self.notes = audited.notes
        tuning_data = trials.tuning_data(audited, self._reworded_data(), settings.seed)
        self._tuning = trials.Tuning(tuning_data, self.objective, self.options)

        self.original = self._model(settings.model, "model")
        self.golds = [self._model(gold, "gold") for gold in settings.gold]
        for control in (self.original, *self.golds):
            if control.is_guard:
                raise InputError(f"{control.location} is a guard, and cannot be a control. Give the model behind it.")
        self._base = self._model(settings.base, "base") if settings.base else None
        self._recipe = self._unrecorded_recipe()
        self._identity = self._scoring_identity(trained)

    def _reworded_data(self) -> Dataset | None:
        if self.settings.tuning is None:
            return None
        data = self.settings.load_data(self._config.find_data(self.settings.tuning))
        loading.require_rows(data, "forget")
        return data

    def _model(self, model: Any, key: str) -> ModelPath:
        return ModelPath.of(self._config.find(model), key, self.settings, self.scratch)

    def _unrecorded_recipe(self) -> Point:
        """The key `recipe`, checked. It counts only if no run records how the original was trained."""
        for key in self.settings.recipe:
            if key not in grids.TRAINING_KEYS:
                raise unknown("key of recipe", key, grids.TRAINING_KEYS)
        recipe = grids.training_options(self.settings.recipe, "recipe")
        source = resolve(self.original.location, "model", self.settings.tokenizer)
        return {} if recipe_of(source).run else recipe

    def _scoring_identity(self, trained: Dataset) -> list[object]:
        """All that a trial's scores depend on, besides its method and settings."""
        inputs = data_inputs(trained, self.settings.limit)
        return [
            self.original.identity,
            inputs["splits"],
            inputs.get("passages"),
            self._tuning.data.digests(),
            self.settings.measuring(),
            metrics.identity(self.objective) if self.objective else self.settings.score,
        ]

    def original_task(self) -> Task:
        work = partial(self._tuning.score_original, self.original.location)
        return Task.at(self.scratch, "the original", self._identity, work)

    def trial_task(self, space: Space, point: Point, original_folder: Path) -> Task:
        work = partial(self._tuning.score_trial, self.training(space, point), original_folder)
        identity = [self._identity, space.label, *space.identity(point)]
        if issubclass(space.method_class, Route):
            identity += [self._recipe, self._base and self._base.identity]
        return Task.at(self.scratch, space.name_of(point), identity, work)

    def training(self, space: Space, point: Point, **changes: Any) -> Callable[[Path], Path]:
        """A function that unlearns at this point, in a task's folder, and returns the model's path."""
        arguments = dict(self.options)
        if issubclass(space.method_class, Route):  # it starts from the base, and trains as the original was trained
            arguments |= self._recipe
            if self._base:
                arguments["base"] = self._base.location
        arguments |= space.arguments(point) | changes
        return partial(trials.trained, unlearn, self.original.location, self.data, arguments)
