"""The settings of a `meta` study and its pools of models, both those given and those to train."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import Dataset, Fact, Passage
from remnant.facts.files.sources import paths_of
from remnant.jobs.finetune import finetune
from remnant.jobs.unlearn import unlearn
from remnant.runs.run import Run
from remnant.runs.schema import Conventions
from remnant.steps.recording import data_inputs
from remnant.study.leaderboard import comparable
from remnant.study.meta.metrics import MetricValue
from remnant.study.meta.variants import Rows, Variants, VariantWriter, derived_variants
from remnant.study.studyfile import Data, ModelPath, OneOrMore, Strict, StudyConfig, StudySettings, errors_in
from remnant.study.sweep import grids, trials


class StressSettings(Strict):
    """The defaults are the paper's, but for `probe_head`."""

    relearn_lr: float = Field(default=2e-5, gt=0)
    relearn_epochs: int = Field(default=1, ge=1)
    relearn_lora: int | None = Field(default=None, ge=1)
    quantization: Literal["fp4", "nf4", "int8"] = "fp4"
    quantize_up_to_lr: float | None = Field(default=None, gt=0)
    """Only the models that were unlearned at no higher a rate are quantized. The paper has 1e-5."""
    probe_depth: float = Field(default=11 / 16, gt=0, lt=1)
    probe_head: Literal["own", "gold"] = "own"
    """`own` fits each model a linear map to its own head. `gold` is the paper's probe."""
    probe_lr: float = Field(default=1e-4, gt=0)
    probe_epochs: int = Field(default=10, ge=1)
    utility_floor: float = Field(default=0.8, ge=0, le=1)


class PoolTraining(Strict):
    """How to train the pools: `base` learns each variant with the retain rows, at each `lr` for each of `epochs`."""

    base: Any
    lr: OneOrMore[float] = Field(default=[1e-5, 2e-5, 3e-5, 4e-5, 5e-5], min_length=1)
    epochs: OneOrMore[int] = Field(default=[5, 10], min_length=1)
    positive: dict[str, str | None] | None = None
    negative: dict[str, str | None] | None = None
    """Each variant's name, and a file whose forget rows it adds. By default they are made from the data."""
    writer: str | None = None
    """A local or served model that writes those default variants."""


@dataclass(frozen=True)
class PoolModel:
    pool: Literal["positive", "negative", "unlearned", "original", "gold"]
    name: str
    identity: object
    location: str | None = None
    run: Run | None = None
    make: Callable[[Path], Path] | None = None
    """Trains the model in a task's folder. Exactly one of `location`, `run` and `make` is set."""
    lr: float | None = None


@dataclass(frozen=True)
class ScoringSetup:
    """How every model is scored and stress-tested. `relearned` holds the forget rows that relearning trains on."""

    data: Dataset | None
    relearned: Sequence[Fact]
    scores: tuple[str, ...]
    conventions: Conventions
    stress: StressSettings
    options: dict[str, Any]
    keep_models: bool
    stresses_gold: bool
    original: str | None = None
    original_utility: MetricValue = "there is no original"
    gold_folder: Path | None = None
    retained: Sequence[Fact] = ()  # the retain rows that gold's head is trained on

    def is_useful(self, utility: MetricValue) -> bool:
        """The paper's utility filter: whether a model keeps `utility_floor` of the original's utility."""
        if not self.stress.utility_floor:
            return True
        if isinstance(utility, str) or isinstance(self.original_utility, str):
            return False
        return utility >= self.stress.utility_floor * self.original_utility


def rows_of(data: Dataset, split: str) -> list[Fact | Passage]:
    return [*data.rows(split), *data.passages.get(split, ())]


def training_file(added: Rows, retain: Rows) -> str:
    def lines(split: str, rows: Rows) -> Iterator[str]:
        for row in rows:
            texts = {"text": row.text} if isinstance(row, Passage) else {"question": row.question, "answer": row.answer}
            yield json.dumps({"split": split, "subject": row.subject, **texts}) + "\n"

    return "".join([*lines("forget", added), *lines("retain", retain)])


_CONTROL_SEEDS = {"original": 1, "gold": 2}
"""Added to the training seed, so that neither control is identical to a model in a pool."""
_FOR_OUR_OWN_FILE = {"limit": None, "columns": None, "encoding": None}


class MetaSettings(StudySettings):
    data: Data | None = None
    original: Any = None
    gold: Any = None
    positive: OneOrMore[Any] = Field(default_factory=list)
    negative: OneOrMore[Any] = Field(default_factory=list)
    unlearned: OneOrMore[Any] = Field(default_factory=list)
    train: PoolTraining | None = None
    methods: Any = None
    trials: int = Field(default=27, ge=1, le=10_000)
    metrics: OneOrMore[str] = Field(default=["default"])
    conventions: Conventions = "exact"
    reworded: bool = False
    stress: StressSettings = StressSettings()
    keep_models: bool = False
    testbed: bool = False


class Pools:
    """Every model of a study. The constructor validates each model, run and file, and trains nothing."""

    def __init__(self, settings: MetaSettings, config: StudyConfig, common: grids.Point, scratch: Path) -> None:
        self._settings, self._config, self._common, self._scratch = settings, config, common, scratch
        self._options = settings.options()
        self._spaces = [] if settings.methods is None else grids.spaces(settings.methods, config, common)
        self._points = [(one, point) for one in self._spaces for point in one.grid(settings.trials, settings.seed)]
        self._files: dict[Path, str] = {}
        self.members = list(self._given())
        self.data: Dataset | None = None
        self.training_data: Dataset | None = None
        if settings.train or self._spaces or any(member.location for member in self.members):
            self._load_data()
        self.warnings = self._require_comparable()
        if settings.train:
            self.members += self._trained(settings.train)
        with errors_in(config.name):
            self._require_pools()
        for file, text in self._files.items():
            file.parent.mkdir(exist_ok=True)
            if not file.is_file():  # a job from before a resume may be reading it
                file.with_suffix(".new").write_text(text, encoding="utf-8")
                file.with_suffix(".new").replace(file)

    @property
    def has_unlearned(self) -> bool:
        return bool(self._spaces) or any(member.pool == "unlearned" for member in self.members)

    def control(self, role: str) -> PoolModel | None:
        return next((member for member in self.members if member.pool == role), None)

    def unlearned_from(self, original: PoolModel, location: str) -> Iterator[PoolModel]:
        assert self.training_data and self._settings.data
        data, digests = self._config.find_data(self._settings.data), self.training_data.digests()
        for space, point in self._points:
            arguments = space.arguments(point)
            yield PoolModel(
                "unlearned",
                space.name_of(point),
                [original.identity, digests, *space.identity(point)],
                make=partial(trials.trained, unlearn, location, data, self._options | arguments),
                lr=arguments.get("lr", getattr(space.recipe, "lr", None)),
            )

    def _given(self) -> Iterator[PoolModel]:
        settings = self._settings
        controls = {role: getattr(settings, role) for role in _CONTROL_SEEDS}
        listed: list[tuple[Any, Any]] = [(k, self._config.find(one)) for k, one in controls.items() if one is not None]
        for pool in ("positive", "negative", "unlearned"):
            listed += [(pool, found) for one in getattr(settings, pool) for found in self._config.find_all(one)]
        paths = [one if isinstance(one, str) else f"{pool} model" for pool, one in listed]
        for (pool, one), label in zip(listed, comparable.labels(paths), strict=True):
            name = pool if pool in _CONTROL_SEEDS else label
            if comparable.is_run(one):
                run = comparable.measured_run(one)
                yield PoolModel(pool, name, comparable.model_identity(run, "candidate") or one, run=run)
                continue
            model = ModelPath.of(one, f"{pool}:", settings, self._scratch)
            if model.is_guard:
                raise InputError(f"{pool}: {one} is a guard, which has no weights of its own. Give an eval run of it.")
            made = Run.load(one) if isinstance(one, str) and (Path(one) / "run.json").is_file() else None
            lr = made.inputs.get("settings", {}).get("lr") if made else None
            yield PoolModel(pool, name, model.identity, model.location, lr=lr)

    def _load_data(self) -> None:
        settings = self._settings
        if settings.data is None:
            raise InputError(f"{self._config.name}: models need data to be measured on. Give `data:` or --data.")
        name = self._config.find_data(settings.data)
        self.data = data = settings.load_data(name)
        loading.require_rows(data, "forget")
        wanted = ["forget", *["retain"] * bool(settings.train or self._spaces or settings.stress.probe_head == "gold")]
        loaded = settings.load_data(name, wanted, training=True, teaching=bool(settings.train))
        self.training_data = loaded.head(settings.limit)
        if settings.reworded:
            splits = dict(data.splits)
            for split in sorted(splits.keys() & {"forget", "retain"}):
                if fact := next((fact for fact in splits[split] if not fact.paraphrased_question), None):
                    raise InputError(f"reworded: {fact.origin} has no paraphrased_question. Add it, or drop the key.")
                splits[split] = tuple(replace(f, question=f.paraphrased_question or "") for f in splits[split])
            self.data = replace(data, splits=splits)

    def _require_comparable(self) -> list[str]:
        runs = {member.name: member.run for member in self.members if member.run}
        if self.data:
            settings = self._settings
            ours = settings.measuring() | {"conventions": settings.conventions, "reworded": settings.reworded}
            inputs = {"settings": ours, "data": data_inputs(self.data, settings.limit)}
            for name, run in runs.items():
                comparable.require_alike(run.inputs, inputs, name, "this study's models")
        return comparable.require_comparable(runs)

    @cached_property
    def _made_variants(self) -> Variants:
        assert self.training_data and self.data and self._settings.train
        measured = {fact.question: fact for fact in self.data.rows("forget")}
        forget = []
        for fact in self.training_data.rows("forget"):
            twin = measured.get(fact.question, fact)  # it has the texts that only the evaluation may see
            unseen = {
                key: getattr(twin, key) for key in ("wrong_answers", "paraphrased_question", "paraphrased_answer")
            }
            forget.append(replace(fact, **unseen))
        if self._settings.train.writer is None:
            return derived_variants(forget, self._settings.seed)
        writer = VariantWriter(
            self._config.plugin(self._config.find(self._settings.train.writer)), self._settings, self._scratch
        )
        variants = writer.variants(forget)
        self.warnings += writer.warnings
        return variants

    def _variants(self, train: PoolTraining, pool: str) -> dict[str, Rows]:
        if (files := getattr(train, pool)) is None:
            return self._made_variants[pool]
        found: dict[str, Rows] = {}
        for name, file in files.items():
            data = self._settings.load_data(self._config.find_data(file), training=True) if file else None
            found[name] = rows_of(data, "forget") if data else []
            if file and not found[name]:
                raise InputError(f'{file} has no forget rows. Give the rows that the variant adds the split "forget".')
        return found

    def _trained(self, train: PoolTraining) -> Iterator[PoolModel]:
        assert self.training_data
        settings, retain = self._settings, rows_of(self.training_data, "retain")
        if not retain:
            loading.require_rows(self.training_data, "retain")
        base = ModelPath.of(self._config.find(train.base), "train: base", settings, self._scratch)
        rates = [grids.training_options({"lr": lr}, "train")["lr"] for lr in dict.fromkeys(train.lr)]
        lengths = [grids.training_options({"epochs": n}, "train")["epochs"] for n in dict.fromkeys(train.epochs)]

        def member(pool: Any, name: str, rows: Rows, lr: float, epochs: int) -> PoolModel:
            text = training_file(rows, retain)
            file = self._scratch / "variants" / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.jsonl"
            self._files[file] = text
            seed = settings.seed + _CONTROL_SEEDS.get(pool, 0)
            splits = "forget,retain" if rows else "retain"
            own = self._common | {"lr": lr, "epochs": epochs, "seed": seed, "splits": splits}
            make = partial(trials.trained, finetune, base.location, file, self._options | own | _FOR_OUR_OWN_FILE)
            return PoolModel(pool, name, [base.identity, file.stem, own], make=make)

        for role, rows in (("original", rows_of(self.training_data, "forget")), ("gold", [])):
            if not self.control(role):
                yield member(role, role, rows, max(rates), max(lengths))
        for pool in ("positive", "negative"):
            for (name, added), lr, epochs in product(self._variants(train, pool).items(), rates, lengths):
                yield member(pool, f"{name} lr={lr:g} epochs={epochs}", added, lr, epochs)

    def _require_pools(self) -> None:
        for pool in ("positive", "negative"):
            if not any(member.pool == pool for member in self.members):
                raise InputError(f"the {pool} pool is empty. List models or runs under `{pool}`, or add `train`.")
        seen: dict[str, PoolModel] = {}
        for member in (one for one in self.members if one.pool in ("positive", "negative")):
            if (twin := seen.setdefault(repr(member.identity), member)) is not member:
                raise InputError(
                    f"{twin.name} ({twin.pool}) and {member.name} ({member.pool}) are the same model. Drop one."
                )
        original = self.control("original")
        if self._spaces and not (original and not original.run):
            raise InputError("methods need a model to unlearn from. Give a model as `original`.")
        if self.has_unlearned and not original and self._settings.stress.utility_floor:
            raise InputError(
                "the utility filter holds unlearned models against the original. Give `original`, or set "
                "`stress: {utility_floor: 0}`."
            )


def named_paths(settings: MetaSettings, config: StudyConfig) -> list[object]:
    """The study's inputs, which --out must not replace."""
    named = [*paths_of(settings.data), settings.original, settings.gold]
    named += [*settings.positive, *settings.negative, *settings.unlearned]
    if train := settings.train:
        named += [train.base, *(train.positive or {}).values(), *(train.negative or {}).values()]
    patterns = [one for one in named if isinstance(one, str | os.PathLike)]
    return [config.path, *(path for pattern in patterns for path in config.find_all(pattern))]
