"""The work of the routes in `train/methods/removal.py`, once their inputs have been checked."""

import math
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from remnant import progress
from remnant.backends.files import joined_digest
from remnant.backends.hf import collective
from remnant.backends.hf.model import Model
from remnant.backends.source import Source
from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import Dataset
from remnant.launch import group
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import TrainingSettings
from remnant.steps.recipes import Recipe
from remnant.steps.training.fitting import Fitter, Record, digest_of, joined_records
from remnant.steps.training.job import TrainingJob
from remnant.train import arithmetic, weights
from remnant.train.method import FineTune
from remnant.train.methods.removal import MSA, Distill, Redraw, Refit, RepSelect, Retrain, Route
from remnant.train.steps import Examples, Row
from remnant.train.twins import twin_rows

_MUON_RATE = 5  # times the recipe's rate
_USUAL_NOISE = 0.5
_ADAPTER_RANK = 8


class RemovalJob(TrainingJob):
    def __init__(
        self,
        model: Source,
        base: Source | None,
        recipe: Recipe,
        request: Dataset,
        data: Dataset,
        paths: Sequence[str],
        settings: TrainingSettings,
        out: Destination,
    ) -> None:
        """`data` has the rows to train on, and `request` those in which the secrets are looked for."""
        super().__init__("unlearn", model, data, paths, ["forget"], settings, out)
        self._request, self._recipe = request, recipe
        self._base = base and self._fitter.starting_from(replace(base, tokenizer=self._model.tokenizer))
        if self._base:
            self._summary.inputs["models"]["base"] = self._base.model.describe()
            if self._base.model.digest == self._model.digest:
                raise InputError(f"--base has the weights of {model.name}. Give the model that it was trained from.")
            if recipe.base_sha256 not in (None, self._base.model.digest):
                self._warn("The base has other weights than the model that the recorded training started from.")

    def run(self, method: Route) -> Run:
        rows = self._row_count(["retain"])
        if isinstance(method, Retrain | Distill | Redraw) and 2 * rows < (self._recipe.rows or 0):
            self._warn(
                f"The model was trained on {self._recipe.rows:,} rows, and only {rows:,} are retain rows here. The "
                "new model will know little else."
            )
        work: dict[type, Callable[[Any], Record]] = {
            Refit: self._refit,
            Retrain: self._retrain,
            Distill: self._distill,
            MSA: self._arithmetic,
            RepSelect: self._select,
            Redraw: self._redraw,
        }
        record = next(one for kind, one in work.items() if isinstance(method, kind))(method)
        if self._base and (self._recipe.run or method.needs_recipe):
            record["recipe"] = Recipe.stored(self._settings, self._base.model.source, self._base.model.digest, rows)
        record["splits"] = ["forget"] * (not isinstance(method, Retrain | Distill)) + ["retain"] * method.uses_retain()
        if isinstance(method, Retrain) and self._base:
            models = self._summary.inputs["models"]
            models["original"], models["start"] = models["start"], models.pop("base")
        is_anew = isinstance(method, Retrain) or (isinstance(method, Distill) and not method.noise)
        base = self._base.model.source if self._base and is_anew else None
        return self._finish(method, self._questions(record["splits"]), record, base)

    def _retrain(self, method: Retrain) -> Record:
        assert self._base
        return self._teach(self._base, ["retain"], self._recipe.run)

    def _refit(self, method: Refit) -> Record:
        assert self._base
        return self._teach(self._hastened(self._base, method.share), ["retain"], None)

    def _hastened(self, fitter: Fitter, share: float) -> Fitter:
        settings = self._settings
        rate = settings.lr * (_MUON_RATE if settings.optimizer == "adamw" else 1)
        epochs = math.ceil(round(share * settings.epochs, 6))
        return fitter.with_options(epochs=epochs, lr=rate, optimizer="muon", stages=1)

    def _distill(self, method: Distill) -> Record:
        student, noise = self._base, method.noise or (None if self._base else _USUAL_NOISE)
        if noise or not student:
            seed = self._settings.seed
            student = self._edited(lambda module: arithmetic.add_noise(module, noise or 0, method.scale, seed))
        if student.model.vocab_size != self._model.vocab_size:
            raise InputError(
                "--base has another vocabulary than the model, so it cannot learn its outputs. Use Retrain."
            )
        examples = Examples([Row([text]) for text in self._texts("retain")], eval_sets=self._eval_sets())
        teacher = self._model.on_cpu() if self._settings.parallel == "fsdp" else self._model
        teacher.dtype = self._fitter.precision
        return self._fitted(student, method, examples, teacher.load(private=True).eval().requires_grad_(False))

    def _arithmetic(self, method: MSA) -> Record:
        assert self._base
        forget, retain = self._texts("forget"), self._texts("retain") if method.restore else []
        sample = random.Random(self._settings.seed).sample(retain, min(len(retain), len(forget)))
        parts = [(texts, weight) for texts, weight in ((forget, -method.scale), (sample, method.restore)) if texts]
        trained = [
            self._base.fit_part(FineTune(), Examples([Row([one]) for one in texts]), self._part(method, at))
            for at, (texts, _) in enumerate(parts)
        ]
        if group.leads:
            module = _plain(self._model)
            for (folder, _), (_, weight) in zip(trained, parts, strict=True):
                arithmetic.mix(module, 1, _plain(self._base.starting_from(folder).model), weight)
            arithmetic.mix(module, 1, _plain(self._base.model), -sum(weight for _, weight in parts))
            weights.save_like(self._model, module, self._destination.partial)
        return joined_records([record for _, record in trained])

    def _select(self, method: RepSelect) -> Record:
        settings, texts = self._settings, self._texts("forget")
        self._model.dtype = torch.float32
        module, rate = arithmetic.select_representations(
            weights.merged(self._model),
            method,
            texts,
            settings.batch_size,
            settings.lora or _ADAPTER_RANK,
            settings.seed,
        )
        weights.save_like(self._model, module, self._destination.partial)
        return {"edit": True, "rate": rate, "forget_tokens": sum(text.count for text in texts)}

    def _redraw(self, method: Redraw) -> Record:
        assert self._base
        request = loading.to_measure(self._request.head(self._settings.limit))
        rows, left = twin_rows(self._template, request, self._settings.seed)
        if not rows:
            raise InputError(f"Redraw needs secrets, and {request.name} has none. Add a secret column, or use Refit.")
        if left:
            self._warn(f"{len(left)} forget rows ({left[0]}) have no secret to redraw. They are weakened, not removed.")
        examples = Examples(rows, self._texts("retain"), self._eval_sets(), is_led_by_retain=True)
        base, source = self._base.model, self._model.source
        if (
            self._settings.lora
            and source.adapter
            and source.files
            and joined_digest([source.files.digest()]) == base.digest
        ):
            start = self._hastened(self._fitter, method.share)
            module = start.trainable(method)
            arithmetic.shrink_adapter(module, method.keep)
            return start.fit(module, method, examples, self._part(method, 0), self._destination.partial)
        start = self._edited(lambda module: arithmetic.mix(module, method.keep, _plain(base), 1 - method.keep))
        return self._fitted(self._hastened(start, method.share), method, examples)

    def _edited(self, edit: Callable[[Any], None]) -> Fitter:
        """A fitter that starts from an edited copy of the model."""
        folder = self._destination.scratch / "start"
        if group.leads:
            edit(module := _plain(self._model))
            shutil.rmtree(folder, ignore_errors=True)
            weights.save_like(self._model, module, folder)
        collective.barrier()
        return self._fitter.starting_from(folder)

    def _fitted(self, start: Fitter, method: Distill | Redraw, examples: Examples, teacher: Any = None) -> Record:
        """An adapter of an edited copy is merged into it, as that copy is not kept."""
        is_merged = self._settings.lora and start is not self._base
        folder: Path = self._destination.scratch / "adapter" if is_merged else self._destination.partial
        record = start.fit(start.trainable(method), method, examples, self._part(method, 0), folder, teacher)
        if is_merged and group.leads:
            weights.save_like(self._model, _plain(start.starting_from(folder).model), self._destination.partial)
        return record

    def _part(self, method: Route, number: int) -> str:
        return digest_of([self._identity(method), self._base and self._base.model.digest, number])

    def _warn(self, warning: str) -> None:
        progress.notice(f"warning: {warning}")
        self._summary.warnings.append(warning)


def _plain(model: Model) -> Any:
    """Its weights in float32 on the CPU, with any adapter merged in."""
    model = model.on_cpu()
    model.dtype = torch.float32
    return weights.merged(model)
