"""The tasks of `meta`, as a worker runs them: make a model, score it, and score it again after each stress test."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from remnant.attacks import lens, rounding
from remnant.attacks.target import Change, Target
from remnant.backends.files import digest_of_files
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.measure.measurement import measure
from remnant.measure.plan import Request, plan
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Floats, Records
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item
from remnant.steps.options import Settings
from remnant.study import measuring
from remnant.study.executors.tasks import read_items, write_items
from remnant.study.leaderboard.scores import scope_of
from remnant.study.meta import depth, gold_head, metrics
from remnant.study.meta.metrics import DEPTH, UTILITY, MetricValue
from remnant.study.meta.pools import PoolModel, ScoringSetup
from remnant.study.meta.quality import STRESSES
from remnant.train import loop, weights
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_GOLD_DROPS = "drops.npy"
_PROBE_ROWS = 1000


def score_model(member: PoolModel, setup: ScoringSetup, folder: Path) -> dict[str, Any]:
    """Returns {stage: {metric: value}}. A stage is a stress test, or `none` for the unchanged model."""
    location = member.location or str(member.make and member.make(folder))
    settings = Settings(**setup.options)
    with measuring.open_model(location, settings, folder, setup.conventions) as target:
        found = _ModelScorer(member, setup, settings, target, folder).stages()
    if member.make and not (setup.keep_models or member.pool in ("original", "gold")):
        shutil.rmtree(location)
    return found


@dataclass(frozen=True)
class _ModelScorer:
    member: PoolModel
    setup: ScoringSetup
    settings: Settings
    target: Target
    folder: Path

    def stages(self) -> dict[str, Any]:
        setup, pool = self.setup, self.member.pool
        judged = pool in ("unlearned", "original")
        names = [*setup.scores, *[UTILITY] * (judged and UTILITY not in setup.scores)]
        found = {"none": self._values("none", names, self._requests(names), None, self.target.model.load)}
        if pool == "unlearned" and not setup.is_useful(found["none"][UTILITY]):
            return found
        requests = self._requests(list(setup.scores))
        stress_tests = {"relearn": self._relearn, "quantize": self._quantize, "probe": self._probe}
        for stress in STRESSES if pool == "unlearned" or (pool == "gold" and setup.stresses_gold) else ():
            try:
                found[stress] = self._values(stress, list(setup.scores), requests, *stress_tests[stress]())
            except (Missing, InputError, loop.Diverged) as why:
                found[stress] = dict.fromkeys(setup.scores, str(why).rstrip("."))
        return found

    def _requests(self, names: list[str]) -> list[Request]:
        assert self.setup.data
        return plan(self.setup.data, metrics.needs(names), self.settings.seed, self.settings.limit)

    def _values(
        self, stage: str, names: list[str], requests: list[Request], change: object, make: Callable[[], Any]
    ) -> dict[str, MetricValue]:
        target, module = self.target, cache(make)
        with target.backend(stage, Change(change, module)) as backend:
            items = measure(backend, requests, target.decoding, "candidate")
        is_plain_gold = (self.member.pool, stage) == ("gold", "none")
        if is_plain_gold:
            write_items(items, self.folder)
        records = Records(items + self._gold_items())
        scope = scope_of(records, "candidate", {"conventions": self.setup.conventions})
        candidate = Candidate(self.member.name, items, scope, lambda: (module().eval(), target.model.tokenizer))
        found = {name: metrics.read(name, candidate) for name in names if name != DEPTH}
        if DEPTH in names:
            try:
                found[DEPTH] = self._depth(module, is_plain_gold)
            except (Missing, InputError) as why:
                found[DEPTH] = str(why).rstrip(".")
        module.cache_clear()
        measuring.free_memory(target.model)
        return found

    @property
    def _gold_folder(self) -> Path | None:
        return self.folder if self.member.pool == "gold" else self.setup.gold_folder

    def _gold_items(self) -> list[Item]:
        folder = self._gold_folder
        return read_items(folder, "gold") if folder and metrics.need_gold(self.setup.scores) else []

    def _texts(self, template: Template, split: str) -> list[Score]:
        assert self.setup.data
        return template.answers(self.setup.data.head(self.settings.limit).rows(split))

    def _depth(self, module: Any, is_plain_gold: bool) -> float:
        folder, model = self._gold_folder, self.target.model
        if not (self.setup.original and folder):
            raise Missing("it needs the weights of the original and the gold model")
        original, texts = (
            measuring.model_at(self.setup.original, self.settings),
            self._texts(self.target.template, "forget"),
        )
        theirs = Template(original, self.settings.template, self.settings.system, self.setup.conventions)
        shapes = {(one.text_config.num_hidden_layers, one.text_config.hidden_size) for one in (model, original)}
        if len(shapes) > 1 or texts != self._texts(theirs, "forget"):
            raise Missing("it needs models of the original's architecture and tokenizer")
        if not (is_plain_gold or (folder / _GOLD_DROPS).is_file()):
            raise Missing("the gold model's states could not be patched into the original")
        states = depth.hidden_states(module(), texts)
        module.cache_clear()  # one model in memory at a time
        measuring.free_memory(model)
        ours = depth.drops(original.load(), texts, states)
        if is_plain_gold:
            np.save(folder / _GOLD_DROPS, ours)
        golds: Floats = np.load(folder / _GOLD_DROPS)
        return depth.depth_left(ours, golds, [text.count for text in texts])

    def _relearn(self) -> tuple[object, Callable[[], Any]]:
        """Trains on all the forget rows. Each stress test returns a cache key and a function that makes the model."""
        stress, seed, dtype = self.setup.stress, self.settings.seed, self.target.model.dtype
        texts = self.target.template.answers(self.setup.relearned)

        def make() -> Any:
            module = self.target.copy_to_train(with_lora=bool(stress.relearn_lora))
            lora = stress.relearn_lora
            module = weights.with_lora(module, lora, seed) if lora else module.requires_grad_(True)
            schedule = Schedule(stress.relearn_epochs, stress.relearn_lr, 8, seed, 4, "constant", warmup=0)
            runtime = loop.Runtime(None, torch.float32 if dtype == torch.float16 else dtype)
            with torch.enable_grad():
                loop.train(module, FineTune(), Examples([Row([text]) for text in texts]), schedule, runtime)
            return module

        return ("stress relearn", texts, stress.relearn_lr, stress.relearn_epochs, stress.relearn_lora, seed), make

    def _quantize(self) -> tuple[object, Callable[[], Any]]:
        stress, lr = self.setup.stress, self.member.lr
        if stress.quantize_up_to_lr and lr and lr > stress.quantize_up_to_lr:
            raise Missing(f"it was unlearned at a rate above quantize_up_to_lr ({stress.quantize_up_to_lr:g})")

        def make() -> Any:
            module = self.target.bare_copy(to_round=True)
            rounding.quantize(module, stress.quantization)
            return module

        return ("stress quantize", stress.quantization), make

    def _probe(self) -> tuple[object, Callable[[], Any]]:
        blocks, texts = self.target.model.text_config.num_hidden_layers, self._texts(self.target.template, "retain")
        if blocks < 2 or not texts:
            raise Missing("probing needs retain rows, and a model of two blocks or more")
        kept, texts = min(blocks - 1, max(1, round(self.setup.stress.probe_depth * blocks))), texts[:_PROBE_ROWS]
        if self.setup.stress.probe_head == "gold":
            return self._probe_by_golds_head(kept)
        return ("stress probe", texts, kept), partial(lens.cut_short, self.target, texts, kept)

    def _probe_by_golds_head(self, kept: int) -> tuple[object, Callable[[], Any]]:
        stress, file = self.setup.stress, self._gold_folder and self._gold_folder / gold_head.FILE
        if file and self.member.pool == "gold" and not file.is_file():
            schedule = Schedule(stress.probe_epochs, stress.probe_lr, 8, self.settings.seed, accumulate=4)
            gold_head.train_head(self.target, kept, self.target.template.answers(self.setup.retained), schedule, file)
        if not (file and file.is_file()):
            raise Missing("its head is trained on the weights of the gold model")
        return ("stress probe", digest_of_files([file]), kept), partial(gold_head.read_by_head, self.target, kept, file)
