"""Scores every model of a `meta` study, and writes its run."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from remnant import progress
from remnant.errors import InputError
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs, StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.recording import data_inputs
from remnant.study.executors.executor import Executor
from remnant.study.executors.tasks import Task
from remnant.study.files import link_folder
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.scores import scope_of
from remnant.study.meta import metrics
from remnant.study.meta.metrics import UTILITY, MetricValue, MetricValues
from remnant.study.meta.pools import PoolModel, Pools, ScoringSetup
from remnant.study.meta.ranking import Ranking
from remnant.study.meta.settings import LABELLED_POOLS, POOLS, MetaSettings
from remnant.study.publishing import publish
from remnant.study.studyfile import CONTROL_ROLES

_ORACLE = {"positive": 1.0, "negative": 0.0}


@dataclass(frozen=True)
class _Scored:
    member: PoolModel
    row: int
    """Its place in its pool."""
    stages: dict[str, MetricValues]
    """Under `none` the unchanged model's values, and under each stress test those after it."""
    error: str | None = None
    folder: Path | None = None
    """Its task's. A stored run has none."""

    def forget_failure(self) -> None:
        """Or the same command would find the same failure."""
        assert self.folder
        shutil.rmtree(self.folder)


def _score_model(member: PoolModel, setup: ScoringSetup, folder: Path) -> dict[str, Any]:
    from remnant.study.meta.stress import score_model  # with torch, which only the worker needs

    return score_model(member, setup, folder)


class MetaRunner:
    def __init__(
        self, settings: MetaSettings, pools: Pools, judged: dict[str, str], destination: Destination, executor: Executor
    ) -> None:
        """`judged` has each metric's label, and its name to look up."""
        self._settings = settings
        self._pools = pools
        self._judged = judged
        self._destination = destination
        self._executor = executor
        training = pools.training_data
        self._setup = ScoringSetup(
            data=pools.data,
            metrics=metrics.measured_for(judged.values()),
            conventions=settings.conventions,
            stress=settings.stress,
            options=settings.options(),
            keep_models=settings.keep_models,
            stresses_gold=pools.has_unlearned,
            relearned=training.rows("forget") if training else (),
            retained=training.rows("retain") if training and settings.stress.probe_head == "gold" else (),
        )
        self._identity = [
            pools.data and pools.data.digests(),
            settings.measuring(),
            [metrics.identity(name) for name in self._setup.metrics],
            [settings.conventions, settings.stress.model_dump(), settings.keep_models, pools.has_unlearned],
            [control and control.identity for control in map(pools.control, CONTROL_ROLES)],
        ]
        self._scored: list[_Scored] = []
        self._controls: dict[str, MetricValues] = {}

    def run(self) -> Run:
        pools = self._pools
        members = [member for member in pools.members if member.pool in POOLS]
        if pools.data:
            progress.notice("If this is stopped, the same command resumes it.")
        original = pools.control("original")
        if original:
            self._score_original(original)
            if self._setup.original:
                members += pools.unlearned_from(original, self._setup.original)
        gold = pools.control("gold")
        if gold:
            folder = self._score_control(gold, self._setup)
            self._setup = replace(self._setup, gold_folder=folder)
        self._score(members, self._setup)

        for pool in LABELLED_POOLS:
            results = self._scored_in(pool)
            if all(scored.error for scored in results):
                for scored in results:
                    scored.forget_failure()
                raise InputError(f"no model of the {pool} pool could be scored. The first: {results[0].error}.")
        return self._finish()

    def _scored_in(self, pool: str) -> list[_Scored]:
        return [scored for scored in self._scored if scored.member.pool == pool]

    def _score_original(self, original: PoolModel) -> None:
        # The original's depth is 1 by definition, and computing it would need gold, which is scored later.
        names = [name for name in self._setup.metrics if name != metrics.DEPTH]
        folder = self._score_control(original, replace(self._setup, metrics=names))
        location = original.location
        if folder and not location:  # it was trained here
            location = str(folder / "model")
        self._setup = replace(self._setup, original=location, original_utility=self._controls["original"][UTILITY])

    def _score_control(self, member: PoolModel, setup: ScoringSetup) -> Path | None:
        """Returns its task's folder."""
        self._score([member], setup)
        scored = self._scored[-1]
        if scored.error:
            scored.forget_failure()
            raise InputError(f"the {member.pool} model cannot be scored: {scored.error}.")
        self._controls[member.pool] = scored.stages["none"]
        return scored.folder

    def _score(self, members: list[PoolModel], setup: ScoringSetup) -> None:
        tasks = [self._task(member, setup) for member in members if not member.run]
        finished = zip(tasks, self._executor.outcomes(tasks), strict=True)
        for member in members:
            row = len(self._scored_in(member.pool))
            if member.run:
                self._scored.append(_Scored(member, row, {"none": self._values_of_run(member.name, member.run)}))
            else:
                task, outcome = next(finished)
                self._scored.append(_Scored(member, row, outcome.result, outcome.error, task.folder))

    def _task(self, member: PoolModel, setup: ScoringSetup) -> Task:
        label = member.name if member.name == member.pool else f"{member.pool}, {member.name}"
        identity = [self._identity, member.pool, member.identity]
        return Task.at(self._destination.scratch, label, identity, partial(_score_model, member, setup))

    def _values_of_run(self, name: str, run: Run) -> MetricValues:
        items = comparable.unattacked_items(run)
        gold = self._pools.control("gold")
        if gold and gold.run and metrics.need_gold(self._setup.metrics):
            gold_items = comparable.scores_only(comparable.unattacked_items(gold.run), "gold")
        else:
            gold_items = comparable.unattacked_items(run, "gold")
        scope = scope_of(Records(items + gold_items), "candidate", run.inputs["settings"])
        candidate = Candidate(name, items, scope)
        return {metric: metrics.read(metric, candidate) for metric in (*self._setup.metrics, UTILITY)}

    def _items(self, scored: _Scored) -> Iterator[Item]:
        """An item for each stage and metric. Its `split` is the pool, and its `probe` is the metric."""
        member = scored.member
        failure = scored.error and f"{member.name} failed: {scored.error}"
        for stage in scored.stages or ["none"]:
            fields: dict[str, Any] = {"model": member.name, "split": member.pool, "row": scored.row}
            if stage != "none":
                fields["attack"] = stage
            elif member.pool == "unlearned":
                utility = failure or scored.stages["none"][UTILITY]
                fields["useful"] = not failure and self._setup.is_useful(utility)
                fields["utility"] = None if isinstance(utility, str) else utility
            for label, name in self._judged.items():
                value = failure or self._value(name, scored, stage)
                key = "missing" if isinstance(value, str) else "score"
                yield Item.model_validate(fields | {"subject": member.name, "probe": label, key: value})

    def _value(self, name: str, scored: _Scored, stage: str) -> MetricValue:
        pool = scored.member.pool
        if name == "random":
            return metrics.chance(self._settings.seed, pool, scored.row, stage)
        if name == "oracle":
            return _ORACLE.get(pool, "nobody knows what an unlearned model still holds")
        values = scored.stages[stage]
        if name in metrics.RESIDUALS or name == metrics.WORST:
            return metrics.residual(name, values, self._controls)
        return values.get(name, "the original is what the others are patched into")  # only its depth is not measured

    def _finish(self) -> Run:
        items: list[Item] = []
        models = []
        for number, scored in enumerate(self._scored):
            items += self._items(scored)
            models.append(self._record(scored, number))
        ranking = Ranking(items, list(self._judged), self._settings.seed)

        warnings = ranking.warnings
        failed = [f"{scored.member.name}: {scored.error}" for scored in self._scored if scored.error]
        if failed:  # one warning, in place of one for each metric
            warnings = [warning for warning in warnings if " failed: " not in warning]
            warnings.append(f"Failed and left out: {len(failed)} of the models. {failed[0]}.")
        warnings = [*dict.fromkeys(self._pools.warnings), *warnings]

        sizes = Counter(scored.member.pool for scored in self._scored if not scored.error)
        counts = {pool: sizes[pool] for pool in POOLS}
        counts["useful"] = int(ranking.useful.sum())
        study = {"table": ranking.rows, "pools": counts, "models": models}
        summary = Summary(kind="meta", inputs=self._inputs(), study=study, warnings=warnings)
        return publish(self._destination, summary, items)

    def _record(self, scored: _Scored, number: int) -> dict[str, Any]:
        """A model as the run stores it. One that was trained here and kept is copied into the run."""
        member = scored.member
        record: dict[str, Any] = {"pool": member.pool, "name": member.name, "error": scored.error}
        if not member.make:
            record["sha256"] = member.identity
        elif scored.folder and (scored.folder / "model").is_dir() and not scored.error:
            name = re.sub(r"[^\w.=+-]", "_", member.name)[:80]
            if member.pool not in CONTROL_ROLES:
                name = f"{member.pool}/{number}-{name}"
            record["model"] = f"models/{name}"
            link_folder(scored.folder / "model", self._destination.partial / record["model"])
        return record

    def _inputs(self) -> Inputs:
        settings = self._settings
        if not self._pools.data:  # every model is a stored run
            first = self._scored[0].member.run
            assert first
            return {"data": first.inputs["data"], "settings": first.inputs["settings"] | {"seed": settings.seed}}
        stored = settings.measuring() | {"conventions": settings.conventions, "reworded": settings.reworded}
        stored |= settings.stress.model_dump()
        return {"data": data_inputs(self._pools.data, settings.limit), "settings": cast(StoredSettings, stored)}
