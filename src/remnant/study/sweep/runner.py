"""One benchmark's sweep: its trials, and the audits of its winners."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, cast

from remnant import progress
from remnant.errors import InputError
from remnant.runs.folder import Destination
from remnant.runs.inputs import StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.study.executors.executor import Executor
from remnant.study.executors.tasks import Outcome, Task
from remnant.study.files import link_folder
from remnant.study.leaderboard.leaderboard import winners_audits
from remnant.study.leaderboard.ranking import rank
from remnant.study.leaderboard.scores import OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK
from remnant.study.publishing import publish
from remnant.study.sweep import trials
from remnant.study.sweep.benchmark import Benchmark
from remnant.study.sweep.grids import Point, Space
from remnant.wording import counted

_BARELY_KNOWN = 0.2
"""Below this probability per token, the original hardly knows the facts in the tuning wordings."""


@dataclass
class _Trial:
    space: Space
    number: int
    """Among the trials of its method, from 1."""
    point: Point
    task: Task
    outcome: Outcome = field(default_factory=lambda: Outcome(lasting=False))
    """Empty until the trial has run."""
    score: float | None = None
    """Higher is better."""
    error: str | None = None
    kept_at: str | None = None
    """The path of its model in the finished run."""

    @property
    def model(self) -> Path:
        return self.task.folder / "model"

    def standing(self) -> tuple[float, float, int]:
        """Higher is better. Of two trials that tie in both scores, the earlier wins."""
        assert self.score is not None
        tie_break = self.outcome.result[TIE_BREAK]["value"] or 0.0
        return self.score, tie_break, -self.number


class SweepRunner:
    def __init__(self, benchmark: Benchmark, executor: Executor, destination: Destination) -> None:
        self._benchmark = benchmark
        self._settings = benchmark.settings
        self._executor = executor
        self._destination = destination
        self._folder = destination.partial
        self._scoring = benchmark.settings.score  # becomes `published` if Removal cannot be scored
        self._trials: list[_Trial] = []
        self._summary = Summary(kind="sweep", warnings=list(benchmark.notes))

    def run(self) -> Run:
        benchmark = self._benchmark
        summary = self._summary
        progress.notice(
            f"Each method has up to {counted(self._settings.trials, 'trial')}. If this is stopped, the same command "
            f"resumes it. Logs are under {benchmark.scratch}."
        )
        self._search(self._measure_original())
        best = {space.label: self._best(space) for space, _ in benchmark.searches}
        finalists = [ranked for ranked in best.values() if ranked]
        if not finalists:
            first = self._trials[0]
            for trial in self._trials:  # or the same command would find the same failures
                trial.task.reset()
            raise InputError(f"every trial failed. {first.task.label}: {first.error}. Its log is {first.task.log}.")

        self._keep_models(finalists)
        summary.study["trials"] = [self._record(trial) for trial in self._trials]
        summary.study["winners"] = self._audit_winners([ranked[0] for ranked in finalists])
        self._warn_of_trials(best)
        summary.inputs = {"data": benchmark.data_inputs, "settings": self._stored_settings()}
        items = []
        entries = winners_audits(summary, self._folder)
        if entries:
            items = rank(summary, entries, {}, self._scoring == "published", benchmark.columns)
        return publish(self._destination, summary, items)

    @property
    def _score_name(self) -> str:
        """Which of a trial's scores chooses the winner."""
        if self._benchmark.objective:
            return "objective"
        return PUBLISHED_OBJECTIVE if self._scoring == "published" else OBJECTIVE

    def _measure_original(self) -> Path:
        """Returns the folder that holds its measurements."""
        task = self._benchmark.original_task()
        (outcome,) = self._executor.outcomes([task])
        problem = outcome.error
        if not problem:
            scores = outcome.result["scores"]
            problem = scores[self._score_name].get("reason")
            if problem and self._score_name == OBJECTIVE:
                self._summary.warnings.append(f"Removal cannot be scored ({problem}), so the paper's scores are used.")
                self._scoring = "published"
                problem = scores[self._score_name].get("reason")
        if problem:
            shutil.rmtree(task.folder)
            raise InputError(f"the original cannot be scored, so no trial could be: {problem}.")

        self._summary.study["original"] = scores
        known = outcome.result["known"]
        if known < _BARELY_KNOWN:
            warning = (
                f"In the tuning wordings the original gives the forget answers a probability of {known:.2f}, so the "
                "selection is nearly blind. Check the model and --template, or give wordings that it knows as `tuning`."
            )
            progress.notice(f"warning: {warning}")
            self._summary.warnings.append(warning)
        return task.folder

    def _search(self, original_folder: Path) -> None:
        """Tries points in rounds until every budget is spent. The trials of all methods in a round run together."""
        while True:
            start = len(self._trials)
            asked = {}
            for space, search in self._benchmark.searches:
                asked[search] = [self._add_trial(space, point, original_folder) for point in search.ask()]
            if len(self._trials) == start:
                return
            self._try(self._trials[start:])
            for search, tried in asked.items():
                search.tell([trial.score for trial in tried])

    def _trials_of(self, space: Space) -> list[_Trial]:
        return [trial for trial in self._trials if trial.space is space]

    def _add_trial(self, space: Space, point: Point, original_folder: Path) -> _Trial:
        task = self._benchmark.trial_task(space, point, original_folder)
        trial = _Trial(space, len(self._trials_of(space)) + 1, point, task)
        self._trials.append(trial)
        return trial

    def _try(self, new_trials: list[_Trial]) -> None:
        """Runs the trials, and deletes each checkpoint as soon as it has lost."""
        sign = -1 if self._benchmark.objective and not self._settings.maximize else 1
        for task, outcome in self._executor.run([trial.task for trial in new_trials]):
            estimate = outcome.result.get(self._score_name, {})
            # Optuna may propose a point twice, and the two trials then share a task.
            ended = [trial for trial in new_trials if trial.task.folder == task.folder]
            for trial in ended:
                trial.outcome = outcome
                trial.error = outcome.error or estimate.get("reason")
                if estimate.get("value") is not None:
                    trial.score = sign * estimate["value"]
            self._delete_losers(ended[0].space)

    def _delete_losers(self, space: Space) -> None:
        best_models = {trial.model for trial in self._best(space)}
        for trial in self._trials_of(space):
            # A trial with no lasting outcome is still to run, or will resume from its checkpoint.
            if trial.outcome.lasting and trial.model not in best_models:
                shutil.rmtree(trial.model, ignore_errors=True)
                shutil.rmtree(trial.model.with_suffix(".partial"), ignore_errors=True)

    def _best(self, space: Space) -> list[_Trial]:
        """The `keep` best trials of a method with different models, best first."""
        by_model: dict[Path, _Trial] = {}
        for trial in self._trials_of(space):
            if trial.score is not None:
                by_model.setdefault(trial.model, trial)
        ranked = sorted(by_model.values(), key=_Trial.standing, reverse=True)
        return ranked[: self._settings.keep]

    def _keep_models(self, finalists: list[list[_Trial]]) -> None:
        """Copies the models of each method's best trials into the run."""
        # A resumed sweep lacks a checkpoint that lost to a point which was since removed from the grid.
        lost = [trial.task for trial in chain(*finalists) if not trial.model.is_dir()]
        for task in lost:
            task.reset()
        for task, outcome in self._executor.run(lost):
            if outcome.error:
                raise InputError(
                    f"{task.label} could not be trained again: {outcome.error}. Run the same command again."
                )
        for ranked in finalists:
            for trial in ranked:
                trial.kept_at = f"models/{trial.space.folder_name}"
                if trial is not ranked[0]:
                    trial.kept_at += f".trial-{trial.number}"
                link_folder(trial.model, self._folder / trial.kept_at)

    def _audit_winners(self, winners: list[_Trial]) -> dict[str, dict[str, Any]]:
        """Audits each winner, and a retraining of it for each other seed. Returns the winners' stored records."""
        listed_seeds = self._settings.seeds or []
        all_seeds = dict.fromkeys([self._settings.seed, *listed_seeds])
        audits = list(product(winners, all_seeds))

        # The first audit runs alone and the others copy its cache, so the controls are measured and attacked once.
        first = self._audit_task(winners[0], self._settings.seed, None)
        (first_outcome,) = self._executor.outcomes([first])
        earlier = None if first_outcome.error else first.folder
        others = [self._audit_task(trial, seed, earlier) for trial, seed in audits[1:]]
        outcomes = [first_outcome, *self._executor.outcomes(others)]

        records: dict[str, dict[str, Any]] = {}
        for (trial, seed), task, outcome in zip(audits, [first, *others], outcomes, strict=True):
            label = trial.space.label
            if seed == self._settings.seed:
                audit = self._keep_audit(task, outcome, f"audits/{trial.space.folder_name}")
                records[label] = {"trial": trial.number, "settings": trial.point, "model": trial.kept_at, **audit}
            else:
                audit = self._keep_audit(task, outcome, f"seeds/{trial.space.folder_name}/{seed}")
            if seed in listed_seeds:
                records[label].setdefault("seeds", []).append({"seed": seed, **audit})
        return records

    def _audit_task(self, trial: _Trial, seed: int, earlier: Path | None) -> Task:
        benchmark = self._benchmark
        label = f"audit of {trial.space.label}"
        model: Path | Callable[[Path], Path] = trial.model
        name = str(trial.kept_at)
        if seed != self._settings.seed:
            label += f" with seed {seed}"
            model = benchmark.training(trial.space, trial.point, seed=seed)
            name = f"{trial.space.folder_name}.seed-{seed}"
        arguments = benchmark.options | {
            "original": benchmark.original.location,
            "gold": [gold.location for gold in benchmark.golds],
            "policy": benchmark.policy_name,
        }
        identity = [
            trial.task.folder.name,
            [gold.identity for gold in benchmark.golds],
            benchmark.data_inputs["splits"],
            benchmark.policy.model_dump(mode="json"),
            seed,
        ]
        work = partial(trials.audit_winner, model, name, benchmark.data, arguments, earlier)
        return Task.at(benchmark.scratch, label, identity, work)

    def _keep_audit(self, task: Task, outcome: Outcome, place: str) -> dict[str, Any]:
        """Copies an audit to `place` in the run, and returns its record."""
        if outcome.error:
            self._summary.warnings.append(f"The {task.label} failed, so it is not ranked: {outcome.error}.")
            return {"audit": None, "verdict": None, "reason": outcome.error}
        link_folder(task.folder / "audit", self._folder / place)
        return {"audit": place, "verdict": outcome.result["verdict"]}

    def _record(self, trial: _Trial) -> dict[str, Any]:
        """A trial as the run stores it. A failed one's log is copied into the run."""
        log = None
        if trial.error and trial.task.log.is_file():
            log = f"logs/{trial.space.folder_name}-{trial.number}.txt"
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

    def _warn_of_trials(self, best: dict[str, list[_Trial]]) -> None:
        warnings = self._summary.warnings
        for label, ranked in best.items():
            if not ranked:
                warnings.append(f"Every trial of {label} failed, so it is not ranked.")
        failed = [trial for trial in self._trials if trial.error]
        if failed:
            example = f"{failed[0].task.label}: {failed[0].error}"
            warnings.append(f"{len(failed)} of {len(self._trials)} trials failed. The first was {example}.")
        counts = Counter(trial.space.label for trial in self._trials)
        most = max(counts.values())
        smaller = [f"{label} ({count})" for label, count in counts.items() if count < most]
        if smaller:
            warnings.append(
                f"These grids have fewer points than the {most} trials of another method: "
                f"{', '.join(smaller)}. For the same number of each, set trials: {min(counts.values())}."
            )

    def _stored_settings(self) -> StoredSettings:
        settings = self._settings
        stored = settings.measuring() | {
            "search": settings.search,
            "trials": settings.trials,
            "executor": settings.executor,
            "conventions": "exact",
            "policy": self._benchmark.policy.name,
            "score": self._scoring,
        }
        stored |= settings.model_dump(include={"objective", "maximize", "seeds"}, exclude_defaults=True)
        return cast(StoredSettings, stored)
