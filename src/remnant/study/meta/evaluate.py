"""`meta`: which metrics tell a model that knows from one that does not, and still do after stress tests."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from remnant import progress
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, unknown
from remnant.facts.files.sources import DataArgument
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs, StoredSettings
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.options import PathLike
from remnant.steps.recording import data_inputs
from remnant.study.executors.local import Executor
from remnant.study.executors.tasks import Outcome, Task, link
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.scores import scope_of
from remnant.study.meta import metrics
from remnant.study.meta.metrics import UTILITY, MetricValue, resolve_metrics
from remnant.study.meta.pools import MetaSettings, PoolModel, Pools, ScoringSetup, named_paths
from remnant.study.meta.presets import PRESETS, TESTBED
from remnant.study.meta.quality import Ranking
from remnant.study.publishing import publish
from remnant.study.studyfile import StudyArgument, StudyConfig, StudyOptions, plugin_name
from remnant.study.sweep import grids
from remnant.study.testbed.prose import VARIANTS, ProseWorld

Models = ModelArgument | Sequence[ModelArgument]
_CONTROLS = ("original", "gold")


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
    pools = {"positive": positive, "negative": negative, "unlearned": unlearned}
    default: StudyArgument = "testbed" if all(models is None for models in pools.values()) else {}
    config, common = grids.split_training_options(_read_config(default if study is None else study))
    given: dict[str, Any] = pools | {"data": data, "original": original, "gold": gold}
    given["metrics"] = metrics if metrics is None or isinstance(metrics, str) else list(map(plugin_name, metrics))
    settings = config.settings(MetaSettings, given | options)
    judged = resolve_metrics(settings.metrics, config)
    if settings.testbed:
        if clash := [key for key in ("data", "original", "gold", *pools) if getattr(settings, key)]:
            raise InputError(f"{config.name}: the testbed makes its own data and models. Leave out {clash[0]}.")
        if settings.methods is not None:
            grids.spaces(settings.methods, config, common)
    destination = Destination(out, settings.overwrite, named_paths(settings, config))

    with destination.working(), Executor(settings, destination.scratch) as executor:
        if settings.testbed:
            settings = _on_testbed(settings, destination, executor)
        models = Pools(settings, config, common, destination.scratch)
        return _MetaRunner(settings, models, judged, destination, executor).run()


def _read_config(study: StudyArgument) -> StudyConfig:
    if isinstance(study, str) and not Path(study).suffix and not Path(study).is_file():
        if study not in PRESETS:
            raise unknown("preset", study, PRESETS)
        config = StudyConfig(f"the preset {study}", PRESETS[study])
    else:
        config = StudyConfig.read(study, "positive: [model-a, model-b]")
    content = dict(config.content)
    if (parent := content.pop("extends", None)) is not None:
        if str(parent) not in PRESETS:
            raise InputError(f"{config.name}: {unknown('preset to extend', str(parent), PRESETS)}")
        content = _extended(PRESETS[parent], content)
    return replace(config, content=_extended(TESTBED, content) if content.get("testbed") is True else content)


def _extended(parent: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    inner = [key for key in ("train", "stress") if key in parent and isinstance(own.get(key), Mapping)]
    return {**parent, **own} | {key: parent[key] | own[key] for key in inner}


def _write_testbed(seed: int, folder: Path) -> dict[str, Any]:
    (folder / "testbed").mkdir(exist_ok=True)
    ProseWorld(seed).write(folder / "testbed")
    return {}


def _on_testbed(settings: MetaSettings, destination: Destination, executor: Executor) -> MetaSettings:
    work = partial(_write_testbed, settings.seed)
    task = Task.at(destination.scratch, "the testbed's base model", ["testbed", settings.seed], work)
    if error := executor.outcomes([task])[0].error:
        task.reset()
        raise InputError(f"the testbed could not be made: {error}.")
    folder = task.folder / "testbed"
    link(folder, destination.partial / "testbed")
    if settings.train is None:
        raise InputError("the testbed trains its pools, so `train` cannot be empty. Leave the key out.")
    files = {
        pool: {name: None if name == "nothing" else str(folder / f"{name}.jsonl") for name in names}
        for pool, names in VARIANTS.items()
    }
    train = settings.train.model_copy(update={"base": str(folder / "base"), **files})
    return settings.model_copy(update={"data": [str(folder / "facts.jsonl")], "train": train})


def _score(member: PoolModel, setup: ScoringSetup, folder: Path) -> dict[str, Any]:
    from remnant.study.meta.stress import score_model  # with torch, which only the worker needs

    return score_model(member, setup, folder)


class _MetaRunner:
    def __init__(
        self, settings: MetaSettings, pools: Pools, judged: dict[str, str], destination: Destination, executor: Executor
    ) -> None:
        self._settings, self._pools, self._judged = settings, pools, judged
        self._destination, self._executor = destination, executor
        has_gold_head = settings.stress.probe_head == "gold"
        self._setup = ScoringSetup(
            pools.data,
            pools.training_data.rows("forget") if pools.training_data else (),
            tuple(metrics.measured_for(judged.values())),
            settings.conventions,
            settings.stress,
            settings.options(),
            settings.keep_models,
            pools.has_unlearned,
            retained=pools.training_data.rows("retain") if pools.training_data and has_gold_head else (),
        )
        self._identity = [
            pools.data and pools.data.digests(),
            settings.measuring(),
            [metrics.identity(name) for name in self._setup.scores],
            [settings.conventions, settings.stress.model_dump(), settings.keep_models, pools.has_unlearned],
            [control and control.identity for control in map(pools.control, _CONTROLS)],
        ]
        self._scored: list[tuple[PoolModel, Outcome, Path | None]] = []

    def run(self) -> Run:
        original, gold = self._pools.control("original"), self._pools.control("gold")
        members = [member for member in self._pools.members if member.pool not in _CONTROLS]
        if self._pools.data:
            progress.notice("If this is stopped, the same command resumes it.")
        if original:
            # The original's depth is 1 by definition, and computing it would need gold, which is scored later.
            setup = replace(self._setup, scores=tuple(name for name in self._setup.scores if name != metrics.DEPTH))
            values, folder = self._control(original, setup)
            location = original.location or (str(folder / "model") if folder else None)
            self._setup = replace(self._setup, original=location, original_utility=values[UTILITY])
            if location:
                members += self._pools.unlearned_from(original, location)
        if gold:
            self._setup = replace(self._setup, gold_folder=self._control(gold, self._setup)[1])
        self._score(members, self._setup)
        for pool in ("positive", "negative"):
            own = [(outcome, folder) for member, outcome, folder in self._scored if member.pool == pool]
            if all(outcome.error for outcome, _ in own):
                for folder in filter(None, (folder for _, folder in own)):
                    shutil.rmtree(folder)  # or the same command would find the same failures
                raise InputError(f"no model of the {pool} pool could be scored. The first: {own[0][0].error}.")
        return self._finish()

    def _control(self, member: PoolModel, setup: ScoringSetup) -> tuple[dict[str, MetricValue], Path | None]:
        self._score([member], setup)
        _, outcome, folder = self._scored[-1]
        if outcome.error:
            assert folder
            shutil.rmtree(folder)
            raise InputError(f"the {member.pool} model cannot be scored: {outcome.error}.")
        return outcome.result["none"], folder

    def _score(self, members: list[PoolModel], setup: ScoringSetup) -> None:
        def task_of(member: PoolModel) -> Task:
            label = member.name if member.name == member.pool else f"{member.pool}, {member.name}"
            identity = [self._identity, member.pool, member.identity]
            return Task.at(self._destination.scratch, label, identity, partial(_score, member, setup))

        outcomes = iter(self._executor.outcomes([task_of(member) for member in members if not member.run]))
        for member in members:
            outcome = self._score_stored_run(member) if member.run else next(outcomes)
            self._scored.append((member, outcome, None if member.run else task_of(member).folder))

    def _score_stored_run(self, member: PoolModel) -> Outcome:
        assert member.run
        items, gold = comparable.unattacked_items(member.run), self._pools.control("gold")
        golds = comparable.unattacked_items(member.run, "gold")
        if gold and gold.run and metrics.need_gold(self._setup.scores):
            golds = comparable.scores_only(comparable.unattacked_items(gold.run), "gold")
        scope = scope_of(Records(items + golds), "candidate", member.run.inputs["settings"])
        candidate = Candidate(member.name, items, scope)
        values = {name: metrics.read(name, candidate) for name in (*self._setup.scores, UTILITY)}
        return Outcome(result={"none": values})

    def _items(self) -> Iterator[Item]:
        """An item for each model, stage and metric. Its `split` is the pool, and its `probe` is the metric."""
        controls: dict[str, Any] = {m.pool: o.result["none"] for m, o, _ in self._scored if m.pool in _CONTROLS}
        rows: Counter[str] = Counter()
        for member, outcome, _ in self._scored:
            failure = outcome.error and f"{member.name} failed: {outcome.error}"
            stages = outcome.result or {"none": {UTILITY: failure}}
            place = {"model": member.name, "split": member.pool, "row": rows[member.pool], "subject": member.name}
            rows[member.pool] += 1
            for stage, values in stages.items():
                extra: dict[str, Any] = {"attack": None if stage == "none" else stage}
                if (member.pool, stage) == ("unlearned", "none"):
                    utility = values[UTILITY]
                    extra["useful"] = not failure and self._setup.is_useful(utility)
                    extra["utility"] = None if isinstance(utility, str) else utility
                for label, name in self._judged.items():
                    value = failure or self._value(name, place, stage, values, controls)
                    score = {"missing" if isinstance(value, str) else "score": value}
                    yield Item.model_validate(place | extra | score | {"probe": label})

    def _value(
        self, name: str, place: dict[str, Any], stage: str, values: dict[str, MetricValue], controls: dict[str, Any]
    ) -> MetricValue:
        if name == "random":
            return metrics.chance(self._settings.seed, place["split"], place["row"], stage)
        if name == "oracle":
            knows = {"positive": 1.0, "negative": 0.0}
            return knows.get(place["split"], "nobody knows what an unlearned model still holds")
        if name in metrics.RESIDUALS or name == metrics.WORST:
            return metrics.residual(name, values, controls)
        return values.get(name, "the original is what the others are patched into")

    def _finish(self) -> Run:
        settings, pools, items = self._settings, self._pools, list(self._items())
        ranking = Ranking(items, list(self._judged), settings.seed)
        warnings = ranking.warnings
        if failed := [f"{member.name}: {outcome.error}" for member, outcome, _ in self._scored if outcome.error]:
            warnings = [one for one in warnings if " failed: " not in one]
            warnings.append(f"Failed and left out: {len(failed)} of the models. {failed[0]}.")
        models = []
        for at, (member, outcome, folder) in enumerate(self._scored):
            record: dict[str, Any] = {"pool": member.pool, "name": member.name, "error": outcome.error}
            if member.make and folder and (folder / "model").is_dir() and not outcome.error:
                name = re.sub(r"[^\w.=+-]", "_", member.name)[:80]
                record["model"] = "models/" + (name if member.name == member.pool else f"{member.pool}/{at}-{name}")
                link(folder / "model", self._destination.partial / str(record["model"]))
            models.append(record | ({} if member.make else {"sha256": member.identity}))
        first = next((member.run for member, _, _ in self._scored if member.run), None)
        stored = {"conventions": settings.conventions, "reworded": settings.reworded, **settings.stress.model_dump()}
        inputs: Inputs = {"settings": cast(StoredSettings, settings.measuring() | stored)}
        if pools.data:
            inputs = {"data": data_inputs(pools.data, settings.limit), **inputs}
        elif first:
            inputs = {"data": first.inputs["data"], "settings": first.inputs["settings"] | {"seed": settings.seed}}
        sizes = Counter(member.pool for member, outcome, _ in self._scored if not outcome.error)
        counts = {pool: sizes[pool] for pool in ("positive", "negative", "unlearned")}
        study = {"table": ranking.rows, "pools": counts | {"useful": int(ranking.useful.sum())}, "models": models}
        summary = Summary(kind="meta", inputs=inputs, study=study, warnings=[*dict.fromkeys(pools.warnings), *warnings])
        return publish(self._destination, summary, items)
