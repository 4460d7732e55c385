"""One benchmark's sweep: its trials, and the audits of its winners."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from remnant import progress
from remnant.errors import InputError, unknown
from remnant.facts import loading
from remnant.gate.checks import rules_of
from remnant.gate.policy import load_policy, policies
from remnant.guards.guard import resolve
from remnant.jobs.unlearn import unlearn
from remnant.metrics import catalogue
from remnant.runs.folder import Destination
from remnant.runs.inputs import StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.recipes import recipe_of
from remnant.steps.recording import data_inputs
from remnant.study.executors.local import Executor
from remnant.study.executors.tasks import Outcome, Task, link
from remnant.study.leaderboard.leaderboard import rank, winners_audits
from remnant.study.leaderboard.scores import OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK
from remnant.study.meta import metrics
from remnant.study.publishing import publish
from remnant.study.studyfile import ModelPath, StudyConfig
from remnant.study.sweep import grids, trials
from remnant.study.sweep.search import GridSearch, OptunaSearch
from remnant.study.sweep.settings import SweepSettings
from remnant.train.methods.removal import Route

_BARELY_KNOWN = 0.2
"""Below this probability per token, the original hardly knows the facts in the tuning wordings."""


@dataclass
class _Trial:
    space: grids.Space
    number: int
    point: grids.Point
    task: Task
    outcome: Outcome | None = None
    score: float | None = None
    """Higher is better."""
    error: str | None = None
    kept_at: str | None = None
    """The path of its model in the finished run."""

    @property
    def tie_break(self) -> float:
        scores = self.outcome.result if self.outcome else {}
        return scores.get(TIE_BREAK, {}).get("value") or 0.0

    @property
    def model(self) -> Path:
        return self.task.folder / "model"


class SweepRunner:
    def __init__(
        self,
        settings: SweepSettings,
        config: StudyConfig,
        searches: Sequence[tuple[grids.Space, GridSearch | OptunaSearch]],
        scratch: Path,
        executor: Executor,
    ) -> None:
        objective = settings.objective and metrics.checked(config.plugin(settings.objective))
        self._settings, self._searches, self._executor = settings, searches, executor
        usual = PUBLISHED_OBJECTIVE if settings.score == "published" else OBJECTIVE
        self._score, self._sign = ("objective", 1 if settings.maximize else -1) if objective else (usual, 1)
        self._options, self._scratch = settings.options(), scratch
        self._columns = catalogue.select(settings.metrics) if settings.metrics else []
        self._policy = settings.policy if settings.policy in dict(policies) else config.find(settings.policy)
        self._rules = load_policy(self._policy)
        rules_of(self._rules)
        self._data = config.find_data(settings.data)
        audited = settings.load_data(self._data)
        for split in ("forget", "retain"):
            loading.require_rows(audited, split)
        trained = settings.load_data(self._data, ["forget", "retain"], training=True)
        own = None if settings.tuning is None else settings.load_data(config.find_data(settings.tuning))
        if own:
            loading.require_rows(own, "forget")
        self._tuning = trials.Tuning(trials.tuning_data(audited, own, settings.seed), objective, self._options)
        self._original = ModelPath.of(config.find(settings.model), "model", settings, self._scratch)
        self._golds = [ModelPath.of(config.find(one), "gold", settings, self._scratch) for one in settings.gold]
        if guard := next((one for one in (self._original, *self._golds) if one.is_guard), None):
            raise InputError(f"{guard.location} is a guard, and cannot be a control. Give the model behind it.")

        self._base = settings.base and ModelPath.of(config.find(settings.base), "base", settings, self._scratch)
        if stray := next((key for key in settings.recipe if key not in grids.TRAINING), None):
            raise unknown("key of recipe", stray, grids.TRAINING)
        self._recipe = grids.training_options(settings.recipe, "recipe")
        if recipe_of(resolve(self._original.location, "model", settings.tokenizer)).run:
            self._recipe = {}

        self._inputs = data_inputs(audited, settings.limit)
        rows = {k: v for k, v in data_inputs(trained, settings.limit).items() if k in ("splits", "passages")}
        self._identity = [self._original.identity, rows, self._tuning.data.digests(), settings.measuring()]
        self._identity += [metrics.identity(objective)] if objective else [OBJECTIVE] * (usual == OBJECTIVE)
        self._trials: list[_Trial] = []
        self._summary = Summary(kind="sweep", warnings=list(audited.notes))

    def run(self, destination: Destination) -> Run:
        settings, summary, self._folder = self._settings, self._summary, destination.partial
        spaces, searches = zip(*self._searches, strict=True)
        progress.notice(
            f"Each method has up to {settings.trials} trials. If this is stopped, the same command "
            f"resumes it. Logs are under {self._scratch}."
        )
        original = self._measure_original()
        settings = self._settings
        while any(rounds := [search.ask() for search in searches]):
            tried = [
                [self._add(space, point, original) for point in points]
                for space, points in zip(spaces, rounds, strict=True)
            ]
            self._try([trial for some in tried for trial in some])
            for search, some in zip(searches, tried, strict=True):
                search.tell([trial.score for trial in some])
        best = {space.label: self._best(space) for space in spaces}
        if not any(best.values()):
            first = self._trials[0]
            for trial in self._trials:  # or the same command would find the same failures
                trial.task.reset()
            raise InputError(f"every trial failed. {first.task.label}: {first.error}. Its log is {first.task.log}.")
        self._keep([trial for some in best.values() for trial in some])
        summary.study["trials"] = [self._record(trial) for trial in self._trials]
        summary.study["winners"] = self._audit([some[0] for some in best.values() if some])
        summary.warnings += self._warnings(best)
        entries = dict(winners_audits(summary, self._folder))
        stored: dict[str, Any] = {"search": settings.search, "trials": settings.trials, "executor": settings.executor}
        stored |= {"conventions": "exact", "policy": self._rules.name, "score": settings.score}
        stored |= settings.model_dump(include={"objective", "maximize", "seeds"}, exclude_defaults=True)
        summary.inputs = {"data": self._inputs, "settings": cast(StoredSettings, settings.measuring() | stored)}
        items = rank(summary, entries, {}, settings.score == "published", self._columns) if entries else []
        return publish(destination, summary, items)

    def _measure_original(self) -> Task:
        work = partial(self._tuning.score_original, self._original.location)
        task = Task.at(self._scratch, "the original", self._identity, work)
        (outcome,) = self._executor.outcomes([task])
        if (
            not outcome.error
            and self._score == OBJECTIVE
            and (why := outcome.result["scores"][OBJECTIVE].get("reason"))
        ):
            self._summary.warnings.append(f"Removal cannot be scored ({why}), so the paper's scores are used.")
            self._score, self._settings = PUBLISHED_OBJECTIVE, self._settings.model_copy(update={"score": "published"})
        if why := outcome.error or outcome.result["scores"][self._score].get("reason"):
            shutil.rmtree(task.folder)
            raise InputError(f"the original cannot be scored, so no trial could be: {why}.")
        self._summary.study["original"] = outcome.result["scores"]
        if (known := outcome.result["known"]) < _BARELY_KNOWN:
            warning = (
                f"In the tuning wordings the original gives the forget answers a probability of {known:.2f}, so the "
                "selection is nearly blind. Check the model and --template, or give wordings that it knows as `tuning`."
            )
            progress.notice(f"warning: {warning}")
            self._summary.warnings.append(warning)
        return task

    def _training(self, space: grids.Space, point: grids.Point, **changes: Any) -> Callable[[Path], Path]:
        arguments = self._options | self._of_a_route(space) | space.arguments(point) | changes
        return partial(trials.trained, unlearn, self._original.location, self._data, arguments)

    def _of_a_route(self, space: grids.Space) -> dict[str, Any]:
        """Retrain and its like start from the base, and train as the model was trained."""
        if not issubclass(space.recipe, Route):
            return {}
        return self._recipe | ({"base": self._base.location} if self._base else {})

    def _add(self, space: grids.Space, point: grids.Point, original: Task) -> _Trial:
        work = partial(self._tuning.score_trial, self._training(space, point), original.folder)
        identity = [self._identity, space.label, *space.identity(point)]
        if self._of_a_route(space):
            identity += [self._recipe, self._base and self._base.identity]
        task = Task.at(self._scratch, space.name_of(point), identity, work)
        self._trials.append(_Trial(space, 1 + sum(one.space is space for one in self._trials), point, task))
        return self._trials[-1]

    def _try(self, some: list[_Trial]) -> None:
        """Runs the trials, and deletes each checkpoint as soon as it has lost."""
        for task, outcome in self._executor.run([trial.task for trial in some]):
            same = [trial for trial in some if trial.task.folder == task.folder]
            for trial in same:
                found = outcome.result.get(self._score, {})
                trial.outcome, trial.error = outcome, outcome.error or found.get("reason")
                trial.score = None if found.get("value") is None else self._sign * found["value"]
            best = {trial.model for trial in self._best(same[0].space)}
            for trial in self._trials:
                if trial.space is same[0].space and trial.outcome and trial.outcome.lasting and trial.model not in best:
                    shutil.rmtree(trial.model, ignore_errors=True)
                    shutil.rmtree(trial.model.with_suffix(".partial"), ignore_errors=True)

    def _best(self, space: grids.Space) -> list[_Trial]:
        """The `keep` best trials of a method, best first. Of two that tie throughout, the earlier wins."""
        scored = {t.model: t for t in reversed(self._trials) if t.space is space and t.score is not None}
        return sorted(scored.values(), key=lambda trial: (-(trial.score or 0), -trial.tie_break, trial.number))[
            : self._settings.keep
        ]

    def _keep(self, best: list[_Trial]) -> None:
        """Copies the trials' models into the run."""
        # A resumed sweep lacks a checkpoint that lost to a point which was since removed from the grid.
        lost = [trial.task for trial in best if not trial.model.is_dir()]
        for task in lost:
            task.reset()
        for task, outcome in self._executor.run(lost):
            if outcome.error:
                raise InputError(
                    f"{task.label} could not be trained again: {outcome.error}. Run the same command again."
                )
        for trial in best:
            name = f"models/{trial.space.folder_name}"
            trial.kept_at = f"{name}.trial-{trial.number}" if any(one.kept_at == name for one in best) else name
            link(trial.model, self._folder / trial.kept_at)

    def _audit(self, winners: list[_Trial]) -> dict[str, dict[str, Any]]:
        """Audits each winner, and a retraining of it for each other seed. Returns the winners' stored records."""
        seed, seeds = self._settings.seed, self._settings.seeds or []
        controls = {"original": self._original.location, "gold": [one.location for one in self._golds]}
        arguments = self._options | controls | {"policy": self._policy}
        shared = [[one.identity for one in self._golds], self._inputs["splits"], self._rules.model_dump(mode="json")]
        runs = [(trial, one) for trial in winners for one in dict.fromkeys([seed, *seeds])]

        def task_of(trial: _Trial, one: int, earlier: Path | None) -> Task:
            label, name = trial.space.label, str(trial.kept_at)
            work = partial(trials.audit_winner, trial.model, name, self._data, arguments, earlier)
            if one != seed:
                label, name = f"{label} with seed {one}", f"{trial.space.folder_name}.seed-{one}"
                train = self._training(trial.space, trial.point, seed=one)
                work = partial(trials.audit_winner, train, name, self._data, arguments, earlier)
            return Task.at(self._scratch, f"audit of {label}", [trial.task.folder.name, shared, one], work)

        # The first audit runs alone and the others copy its cache, so the controls are measured and attacked once.
        tasks = [task_of(*runs[0], None)]
        outcomes = self._executor.outcomes(tasks)
        tasks += [task_of(*run, None if outcomes[0].error else tasks[0].folder) for run in runs[1:]]
        outcomes += self._executor.outcomes(tasks[1:])
        found: dict[str, dict[str, Any]] = {}
        for (trial, one), task, outcome in zip(runs, tasks, outcomes, strict=True):
            place = f"audits/{trial.space.folder_name}" if one == seed else f"seeds/{trial.space.folder_name}/{one}"
            if outcome.error:
                audit = {"audit": None, "verdict": None, "reason": outcome.error}
                self._summary.warnings.append(f"The {task.label} failed, so it is not ranked: {outcome.error}.")
            else:
                audit = {"audit": place, "verdict": outcome.result["verdict"]}
                link(task.folder / "audit", self._folder / place)
            # A winner's own seed comes first in `runs`, so its audit is the one in its record.
            record = {"trial": trial.number, "settings": trial.point, "model": trial.kept_at, **audit}
            winner = found.setdefault(trial.space.label, record)
            if one in seeds:
                winner.setdefault("seeds", []).append({"seed": one, **audit})
        return found

    def _record(self, trial: _Trial) -> dict[str, Any]:
        assert trial.outcome
        log = f"logs/{trial.space.folder_name}-{trial.number}.txt" if trial.error and trial.task.log.is_file() else None
        if log:
            (self._folder / "logs").mkdir(exist_ok=True)
            shutil.copy(trial.task.log, self._folder / log)
        return {
            "method": trial.space.label,
            "trial": trial.number,
            "settings": trial.point,
            "status": "failed" if trial.error else "done",
            "error": trial.error,
            "log": log,
            "scores": trial.outcome.result,
            "seconds": trial.outcome.seconds,
            "model": trial.kept_at,
        }

    def _warnings(self, best: dict[str, list[_Trial]]) -> list[str]:
        counts = Counter(trial.space.label for trial in self._trials)
        found = [f"Every trial of {label} failed, so it is not ranked." for label, some in best.items() if not some]
        if failed := [trial for trial in self._trials if trial.error]:
            example = f"{failed[0].task.label}: {failed[0].error}"
            found.append(f"{len(failed)} of {len(self._trials)} trials failed. The first was {example}.")
        if smaller := [f"{label} ({count})" for label, count in counts.items() if count < max(counts.values())]:
            found.append(
                f"These grids have fewer points than the {max(counts.values())} trials of another method: "
                f"{', '.join(smaller)}. For the same number of each, set trials: {min(counts.values())}."
            )
        return found
