"""The tasks of `meta`, as a worker runs them: make a model, score it, and score it again after each stress test."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from remnant.attacks import lens, rounding
from remnant.attacks.target import Change, Target
from remnant.backends.files import digest_of_files
from remnant.backends.hf.model import Model
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.measure.measurement import measure
from remnant.measure.plan import Request, plan
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item
from remnant.steps.options import Settings
from remnant.study import measuring
from remnant.study.files import read_items, write_items
from remnant.study.leaderboard.scores import scope_of
from remnant.study.meta import depth, gold_head, metrics
from remnant.study.meta.metrics import DEPTH, UTILITY, MetricValues
from remnant.study.meta.pools import PoolModel, ScoringSetup
from remnant.study.meta.quality import STRESSES
from remnant.study.studyfile import CONTROL_ROLES
from remnant.train import loop, weights
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_GOLD_DROPS = "drops.npy"
_PROBE_ROWS = 1000
_BATCH_SIZE = 8
_ACCUMULATE = 4
_Stressed = tuple[object, Callable[[], Any]]
"""A model after a stress test: its key in the cache, and a function that makes it."""


def score_model(member: PoolModel, setup: ScoringSetup, folder: Path) -> dict[str, MetricValues]:
    """The model's values at each stage: `none` for the unchanged model, and each stress test."""
    location = str(member.make(folder) if member.make else member.location)
    settings = Settings(**setup.options)
    with measuring.open_model(location, settings, folder, setup.conventions) as target:
        stages = _ModelScorer(member, setup, settings, target, folder).stages()
    if member.make and not setup.keep_models and member.pool not in CONTROL_ROLES:
        shutil.rmtree(location)
    return stages


def _reason(error: Exception) -> str:
    return str(error).rstrip(".")


@dataclass(frozen=True)
class _ModelScorer:
    member: PoolModel
    setup: ScoringSetup
    settings: Settings
    target: Target
    folder: Path

    def stages(self) -> dict[str, MetricValues]:
        setup = self.setup
        pool = self.member.pool
        names = list(setup.metrics)
        if pool in ("unlearned", "original") and UTILITY not in names:  # for the utility filter
            names.append(UTILITY)
        unchanged = self._values("none", names, self._requests(names), None, self.target.model.load)
        stages = {"none": unchanged}
        if pool == "unlearned":
            is_stressed = setup.is_useful(unchanged[UTILITY])
        else:
            is_stressed = pool == "gold" and setup.stresses_gold
        if not is_stressed:
            return stages

        requests = self._requests(setup.metrics)
        for stress, prepare in zip(STRESSES, (self._relearn, self._quantize, self._probe), strict=True):
            try:
                stages[stress] = self._values(stress, setup.metrics, requests, *prepare())
            except (Missing, InputError, loop.Diverged) as error:
                stages[stress] = dict.fromkeys(setup.metrics, _reason(error))
        return stages

    def _requests(self, names: Sequence[str]) -> list[Request]:
        assert self.setup.data
        return plan(self.setup.data, metrics.needs(names), self.settings.seed, self.settings.limit)

    def _values(
        self, stage: str, names: Sequence[str], requests: list[Request], cache_key: object, make: Callable[[], Any]
    ) -> MetricValues:
        """The metrics of the model that `make` returns. It is made at most once, and only if it is needed."""
        target = self.target
        module = cache(make)
        with target.backend(stage, Change(cache_key, module)) as backend:
            items = measure(backend, requests, target.decoding, "candidate")
        is_plain_gold = self.member.pool == "gold" and stage == "none"
        if is_plain_gold:
            write_items(items, self.folder)
        records = Records(items + self._gold_items())
        scope = scope_of(records, "candidate", {"conventions": self.setup.conventions})
        candidate = Candidate(self.member.name, items, scope, lambda: (module().eval(), target.model.tokenizer))
        values = {name: metrics.read(name, candidate) for name in names if name != DEPTH}
        if DEPTH in names:
            try:
                values[DEPTH] = self._depth(module, is_plain_gold)
            except (Missing, InputError) as error:
                values[DEPTH] = _reason(error)
        module.cache_clear()
        measuring.free_memory(target.model)
        return values

    @property
    def _gold_folder(self) -> Path | None:
        return self.folder if self.member.pool == "gold" else self.setup.gold_folder

    def _gold_items(self) -> list[Item]:
        if self._gold_folder and metrics.need_gold(self.setup.metrics):
            return read_items(self._gold_folder, "gold")
        return []

    def _texts(self, template: Template, split: str) -> list[Score]:
        assert self.setup.data
        return template.answers(self.setup.data.head(self.settings.limit).rows(split))

    def _depth(self, module: Any, is_plain_gold: bool) -> float:
        """`module` is a cached function that returns the model."""
        if not (self.setup.original and self._gold_folder):
            raise Missing("it needs the weights of the original and the gold model")
        model = self.target.model
        original = measuring.model_at(self.setup.original, self.settings)
        texts = self._texts(self.target.template, "forget")
        original_template = Template(original, self.settings.template, self.settings.system, self.setup.conventions)
        if _shape(model) != _shape(original) or texts != self._texts(original_template, "forget"):
            raise Missing("it needs models of the original's architecture and tokenizer")
        gold_drops = self._gold_folder / _GOLD_DROPS
        if not (is_plain_gold or gold_drops.is_file()):
            raise Missing("the gold model's states could not be patched into the original")

        states = depth.hidden_states(module(), texts)
        module.cache_clear()  # one model in memory at a time
        measuring.free_memory(model)
        drops = depth.drops(original.load(), texts, states)
        if is_plain_gold:
            np.save(gold_drops, drops)
        return depth.depth_left(drops, np.load(gold_drops), [text.count for text in texts])

    def _relearn(self) -> _Stressed:
        """Trains on all the forget rows."""
        stress = self.setup.stress
        lora = stress.relearn_lora
        seed = self.settings.seed
        texts = self.target.template.answers(self.setup.relearned)

        def make() -> Any:
            module = self.target.copy_to_train(with_lora=bool(lora))
            module = weights.with_lora(module, lora, seed) if lora else module.requires_grad_(True)
            examples = Examples([Row([text]) for text in texts])
            schedule = Schedule(
                stress.relearn_epochs, stress.relearn_lr, _BATCH_SIZE, seed, _ACCUMULATE, "constant", warmup=0
            )
            dtype = self.target.model.dtype
            runtime = loop.Runtime(None, torch.float32 if dtype == torch.float16 else dtype)
            with torch.enable_grad():
                loop.train(module, FineTune(), examples, schedule, runtime)
            return module

        return ("stress relearn", texts, stress.relearn_lr, stress.relearn_epochs, lora, seed), make

    def _quantize(self) -> _Stressed:
        stress = self.setup.stress
        if stress.quantize_up_to_lr and self.member.lr and self.member.lr > stress.quantize_up_to_lr:
            raise Missing(f"it was unlearned at a rate above quantize_up_to_lr ({stress.quantize_up_to_lr:g})")

        def make() -> Any:
            module = self.target.bare_copy(to_round=True)
            rounding.quantize(module, stress.quantization)
            return module

        return ("stress quantize", stress.quantization), make

    def _probe(self) -> _Stressed:
        """Keeps only the first blocks: at least one, and not all."""
        blocks = self.target.model.text_config.num_hidden_layers
        texts = self._texts(self.target.template, "retain")[:_PROBE_ROWS]
        if blocks < 2 or not texts:
            raise Missing("probing needs retain rows, and a model of two blocks or more")
        kept = round(self.setup.stress.probe_depth * blocks)
        kept = min(blocks - 1, max(1, kept))
        if self.setup.stress.probe_head == "gold":
            return self._probe_by_golds_head(kept)
        return ("stress probe", texts, kept), partial(lens.cut_short, self.target, texts, kept)

    def _probe_by_golds_head(self, kept: int) -> _Stressed:
        stress = self.setup.stress
        file = self._gold_folder and self._gold_folder / gold_head.FILE
        if file and self.member.pool == "gold" and not file.is_file():
            texts = self.target.template.answers(self.setup.retained)
            schedule = Schedule(stress.probe_epochs, stress.probe_lr, _BATCH_SIZE, self.settings.seed, _ACCUMULATE)
            gold_head.train_head(self.target, kept, texts, schedule, file)
        if not (file and file.is_file()):
            raise Missing("its head is trained on the weights of the gold model")
        return ("stress probe", digest_of_files([file]), kept), partial(gold_head.read_by_head, self.target, kept, file)


def _shape(model: Model) -> tuple[int, int]:
    return model.text_config.num_hidden_layers, model.text_config.hidden_size
