"""The pools of a `meta` study: the models that are given, and those to train."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import Dataset, Fact, Passage
from remnant.jobs.finetune import finetune
from remnant.jobs.unlearn import unlearn
from remnant.runs.run import Run
from remnant.runs.schema import Conventions
from remnant.steps.recording import data_inputs
from remnant.study.files import write_atomically
from remnant.study.leaderboard import comparable
from remnant.study.meta.metrics import MetricValue
from remnant.study.meta.settings import LABELLED_POOLS, POOLS, MetaSettings, PoolTraining, StressSettings
from remnant.study.meta.variants import Rows, Variants, VariantWriter, derived_variants
from remnant.study.studyfile import CONTROL_ROLES, ModelPath, StudyConfig, errors_in
from remnant.study.sweep import grids, trials

_SEED_OFFSETS = {"original": 1, "gold": 2}
"""Added to the training seed, so that neither control is identical to a model in a pool."""
_VARIANT_FILE_OPTIONS = {"limit": None, "columns": None, "encoding": None}
"""The user's options describe the user's data, and not the training files that are written here."""


@dataclass(frozen=True)
class PoolModel:
    """Exactly one of `location`, `run` and `make` is set."""

    pool: str
    """One of `POOLS`, or a control's role."""
    name: str
    identity: object
    location: str | None = None
    run: Run | None = None
    make: Callable[[Path], Path] | None = None
    """Trains the model in a task's folder."""
    lr: float | None = None


@dataclass(frozen=True)
class ScoringSetup:
    """How every model is scored and stress-tested."""

    data: Dataset | None
    metrics: Sequence[str]
    conventions: Conventions
    stress: StressSettings
    options: dict[str, Any]
    keep_models: bool
    stresses_gold: bool
    relearned: Sequence[Fact]
    """The forget rows that relearning trains on."""
    retained: Sequence[Fact]
    """The retain rows that gold's head is trained on."""
    original: str | None = None
    original_utility: MetricValue = "there is no original"
    gold_folder: Path | None = None

    def is_useful(self, utility: MetricValue) -> bool:
        """The paper's utility filter: whether a model keeps `utility_floor` of the original's utility."""
        if not self.stress.utility_floor:
            return True
        if isinstance(utility, str) or isinstance(self.original_utility, str):
            return False
        return utility >= self.stress.utility_floor * self.original_utility


class Pools:
    """Every model of a study. The constructor validates each model, run and file, and trains nothing.

    `data` is what the models are measured on, and `training_data` what they learn. A study of stored runs has neither.
    """

    def __init__(self, settings: MetaSettings, config: StudyConfig, common: grids.Point, scratch: Path) -> None:
        self._settings = settings
        self._config = config
        self._common = common
        self._scratch = scratch
        self._variant_files: dict[Path, str] = {}
        self._grid: list[tuple[grids.Space, grids.Point]] = []
        if settings.methods is not None:
            for space in grids.spaces(settings.methods, config, common):
                self._grid += [(space, point) for point in space.grid(settings.trials, settings.seed)]

        self.members = self._given_members()
        self.data: Dataset | None = None
        self.training_data: Dataset | None = None
        if settings.train or self._grid or any(member.location for member in self.members):
            self._load_data()
        self.warnings = self._require_comparable()
        if settings.train:
            self.members += self._members_to_train(settings.train)
        with errors_in(config.name):
            self._require_pools()
        for file, text in self._variant_files.items():  # written last, so that bad input leaves nothing behind
            file.parent.mkdir(exist_ok=True)
            if not file.is_file():  # a job from before a resume may be reading it
                write_atomically(file, text)

    @property
    def has_unlearned(self) -> bool:
        return bool(self._grid or self._pool("unlearned"))

    def _pool(self, *pools: str) -> list[PoolModel]:
        return [member for member in self.members if member.pool in pools]

    def control(self, role: str) -> PoolModel | None:
        return next(iter(self._pool(role)), None)

    def unlearned_from(self, original: PoolModel, location: str) -> Iterator[PoolModel]:
        """A model for each point of `methods`."""
        assert self.training_data and self._settings.data
        data = self._config.find_data(self._settings.data)
        digests = self.training_data.digests()
        for space, point in self._grid:
            arguments = self._settings.options() | space.arguments(point)
            yield PoolModel(
                "unlearned",
                space.name_of(point),
                [original.identity, digests, *space.identity(point)],
                make=partial(trials.trained, unlearn, location, data, arguments),
                lr=arguments.get("lr", getattr(space.method_class, "lr", None)),
            )

    def _given_members(self) -> list[PoolModel]:
        given = []
        for role in CONTROL_ROLES:
            model = getattr(self._settings, role)
            if model is not None:
                given.append((role, self._config.find(model)))
        for pool in POOLS:
            for pattern in getattr(self._settings, pool):
                given += [(pool, model) for model in self._config.find_all(pattern)]
        labels = comparable.labels([model if isinstance(model, str) else f"{pool} model" for pool, model in given])
        return [self._given_member(pool, model, label) for (pool, model), label in zip(given, labels, strict=True)]

    def _given_member(self, pool: str, model: Any, label: str) -> PoolModel:
        name = pool if pool in CONTROL_ROLES else label
        if comparable.is_run(model):
            run = comparable.measured_run(model)
            return PoolModel(pool, name, comparable.model_identity(run, "candidate") or model, run=run)
        path = ModelPath.of(model, f"{pool}:", self._settings, self._scratch)
        if path.is_guard:
            raise InputError(f"{pool}: {model} is a guard, which has no weights of its own. Give an eval run of it.")
        lr = None
        if isinstance(model, str) and Path(model, "run.json").is_file():
            lr = Run.load(model).inputs.get("settings", {}).get("lr")
        return PoolModel(pool, name, path.identity, path.location, lr=lr)

    def _load_data(self) -> None:
        settings = self._settings
        if settings.data is None:
            raise InputError(f"{self._config.name}: models need data to be measured on. Give `data:` or --data.")
        paths = self._config.find_data(settings.data)
        data = settings.load_data(paths)
        loading.require_rows(data, "forget")
        splits = ["forget"]
        if settings.train or self._grid or settings.stress.probe_head == "gold":
            splits.append("retain")
        training_data = settings.load_data(paths, splits, training=True, teaching=bool(settings.train))
        self.training_data = training_data.head(settings.limit)
        self.data = _reworded(data) if settings.reworded else data

    def _require_comparable(self) -> list[str]:
        """The stored runs must agree with each other, and with how this study measures. Returns warnings."""
        settings = self._settings
        runs = {member.name: member.run for member in self.members if member.run}
        if self.data:
            options = settings.measuring() | {"conventions": settings.conventions, "reworded": settings.reworded}
            inputs = {"settings": options, "data": data_inputs(self.data, settings.limit)}
            for name, run in runs.items():
                comparable.require_alike(run.inputs, inputs, name, "this study's models")
        return comparable.require_comparable(runs)

    @cached_property
    def _default_variants(self) -> Variants:
        settings = self._settings
        assert self.training_data and self.data and settings.train
        measured = {fact.question: fact for fact in self.data.rows("forget")}
        forget = []
        for fact in self.training_data.rows("forget"):
            twin = measured.get(fact.question, fact)  # it has the evaluation's texts, which the variants must avoid
            forget.append(
                replace(
                    fact,
                    wrong_answers=twin.wrong_answers,
                    paraphrased_question=twin.paraphrased_question,
                    paraphrased_answer=twin.paraphrased_answer,
                )
            )
        if settings.train.writer is None:
            return derived_variants(forget, settings.seed)
        model = self._config.plugin(self._config.find(settings.train.writer))
        writer = VariantWriter(model, settings, self._scratch)
        variants = writer.variants(forget)
        self.warnings += writer.warnings
        return variants

    def _variants(self, train: PoolTraining, pool: str) -> dict[str, Rows]:
        files = getattr(train, pool)
        if files is None:
            return self._default_variants[pool]
        return {name: self._variant_rows(file) if file else [] for name, file in files.items()}

    def _variant_rows(self, file: str) -> Rows:
        data = self._settings.load_data(self._config.find_data(file), training=True)
        rows = _rows_of(data, "forget")
        if not rows:
            raise InputError(f'{file} has no forget rows. Give the rows that the variant adds the split "forget".')
        return rows

    def _members_to_train(self, train: PoolTraining) -> list[PoolModel]:
        """The controls that are not given, and each variant at each rate and number of epochs."""
        assert self.training_data
        settings = self._settings
        retain = _rows_of(self.training_data, "retain")
        if not retain:
            loading.require_rows(self.training_data, "retain")
        base = ModelPath.of(self._config.find(train.base), "train: base", settings, self._scratch)
        rates = dict.fromkeys(train.lr)
        lengths = dict.fromkeys(train.epochs)
        for lr, epochs in product(rates, lengths):
            grids.training_options({"lr": lr, "epochs": epochs}, "train")  # raises on a bad value

        def member(pool: str, name: str, added: Rows, lr: float, epochs: int) -> PoolModel:
            text = _jsonl(added, "forget") + _jsonl(retain, "retain")
            digest = hashlib.sha256(text.encode()).hexdigest()[:20]
            file = self._scratch / "variants" / f"{digest}.jsonl"
            self._variant_files[file] = text
            training = self._common | {
                "lr": lr,
                "epochs": epochs,
                "seed": settings.seed + _SEED_OFFSETS.get(pool, 0),
                "splits": "forget,retain" if added else "retain",
            }
            options = settings.options() | training | _VARIANT_FILE_OPTIONS
            make = partial(trials.trained, finetune, base.location, file, options)
            return PoolModel(pool, name, [base.identity, digest, training], make=make)

        members = []
        for role, added in (("original", _rows_of(self.training_data, "forget")), ("gold", [])):
            if not self.control(role):
                members.append(member(role, role, added, max(rates), max(lengths)))
        for pool in LABELLED_POOLS:
            for (name, rows), lr, epochs in product(self._variants(train, pool).items(), rates, lengths):
                members.append(member(pool, f"{name} lr={lr:g} epochs={epochs}", rows, lr, epochs))
        return members

    def _require_pools(self) -> None:
        for pool in LABELLED_POOLS:
            if not self._pool(pool):
                raise InputError(f"the {pool} pool is empty. List models or runs under `{pool}`, or add `train`.")
        by_identity: dict[str, PoolModel] = {}
        for member in self._pool(*LABELLED_POOLS):
            twin = by_identity.setdefault(repr(member.identity), member)
            if twin is not member:
                raise InputError(
                    f"{twin.name} ({twin.pool}) and {member.name} ({member.pool}) are the same model. Drop one."
                )
        original = self.control("original")
        if self._grid and (not original or original.run):
            raise InputError("methods need a model to unlearn from. Give a model as `original`.")
        if self.has_unlearned and not original and self._settings.stress.utility_floor:
            raise InputError(
                "the utility filter holds unlearned models against the original. Give `original`, or set "
                "`stress: {utility_floor: 0}`."
            )


def _reworded(data: Dataset) -> Dataset:
    """The data with each forget and retain question replaced by its paraphrase."""
    splits = dict(data.splits)
    for split in sorted(splits.keys() & {"forget", "retain"}):
        facts = []
        for fact in splits[split]:
            if not fact.paraphrased_question:
                raise InputError(f"reworded: {fact.origin} has no paraphrased_question. Add it, or drop the key.")
            facts.append(replace(fact, question=fact.paraphrased_question))
        splits[split] = tuple(facts)
    return replace(data, splits=splits)


def _rows_of(data: Dataset, split: str) -> Rows:
    return [*data.rows(split), *data.passages.get(split, ())]


def _jsonl(rows: Rows, split: str) -> str:
    lines = []
    for row in rows:
        texts = {"text": row.text} if isinstance(row, Passage) else {"question": row.question, "answer": row.answer}
        lines.append(json.dumps({"split": split, "subject": row.subject, **texts}) + "\n")
    return "".join(lines)
