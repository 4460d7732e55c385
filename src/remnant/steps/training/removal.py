"""The work of the routes in `train/methods/removal.py`."""

import math
import random
import shutil
from dataclasses import replace
from typing import Any

import torch

from remnant.backends.hf import collective
from remnant.backends.hf.model import Model
from remnant.errors import InputError
from remnant.launch import group
from remnant.runs.run import Run
from remnant.steps.recipes import stored_recipe
from remnant.steps.training.fitting import Fitter, Record, digest_of, joined_records
from remnant.steps.training.inputs import TrainingInputs
from remnant.steps.training.job import TrainingJob
from remnant.steps.training.teaching import teach
from remnant.train import arithmetic, weights
from remnant.train.examples import plain_rows
from remnant.train.methods.removal import MSA, Distill, Refit, RepSelect, Retrain, Route
from remnant.train.repselect import select_representations
from remnant.train.stages import rows_in
from remnant.train.steps import Examples
from remnant.wording import counted

_MUON_RATE = 5  # times the rate of a recipe that has AdamW
_USUAL_NOISE = 0.5  # for Distill, where there is no base
_ADAPTER_RANK = 8  # of RepSelect's temporary adapter, without --lora


def remove(inputs: TrainingInputs, route: Route) -> Run:
    job = TrainingJob(inputs)
    base = _base_fitter(job)
    recipe = inputs.recipe
    rows = len(rows_in(job.data, ["retain"]))
    learns_anew = isinstance(route, Retrain | Distill)
    if learns_anew and recipe.rows and rows < recipe.rows / 2:
        retained = counted(rows, "is a retain row", "are retain rows")
        job.warn(
            f"The model was trained on {recipe.rows:,} rows, and only {retained} here. The new model "
            "will know little else."
        )

    record = _take_route(job, route, base)
    if base and (recipe.run or route.needs_recipe):
        record["recipe"] = stored_recipe(job.settings, base.model.source, base.model.digest, rows)
    record["splits"] = route.splits()
    questions = job.questions(route.splits())
    if not (base and learns_anew):
        return job.finish(route, questions, record)
    if isinstance(route, Distill):
        return job.finish(route, questions, record, base.model.source, teacher=job.model.source)
    models = job.summary.inputs["models"]
    models["original"] = models["start"]
    models["start"] = models.pop("base")
    return job.finish(route, questions, record, base.model.source)


def _base_fitter(job: TrainingJob) -> Fitter | None:
    """A fitter that starts from the base, which is checked and recorded in the run."""
    if not job.inputs.base:
        return None
    base = job.fitter.starting_from(replace(job.inputs.base, tokenizer=job.model.tokenizer))
    job.summary.inputs["models"]["base"] = base.model.describe()
    if base.model.digest == job.model.digest:
        raise InputError(f"--base has the weights of {job.model.name}. Give the model that it was trained from.")
    if job.inputs.recipe.base_sha256 not in (None, base.model.digest):
        job.warn("The base has other weights than the model that the recorded training started from.")
    return base


def _take_route(job: TrainingJob, route: Route, base: Fitter | None) -> Record:
    """Saves the new model in the job's folder."""
    if isinstance(route, RepSelect):
        return _repselect(job, route)
    if isinstance(route, Distill):
        return _distill(job, route, base)
    assert base  # the other routes have `needs_base`
    if isinstance(route, MSA):
        return _msa(job, route, base)
    if isinstance(route, Refit):
        return _refit(job, route, base)
    return teach(job, base, ["retain"], job.inputs.recipe.run)


def _refit(job: TrainingJob, route: Refit, base: Fitter) -> Record:
    lr = job.settings.lr
    if job.settings.optimizer == "adamw":
        lr *= _MUON_RATE
    epochs = math.ceil(round(route.share * job.settings.epochs, 6))  # rounded, as 0.28 * 25 is just above 7 in floats
    return teach(job, base.with_options(epochs=epochs, lr=lr, optimizer="muon", stages=1), ["retain"])


def _distill(job: TrainingJob, route: Distill, base: Fitter | None) -> Record:
    student = base or _noised_copy(job, route)
    if student.model.vocab_size != job.model.vocab_size:
        raise InputError("--base has another vocabulary than the model, so it cannot learn its outputs. Use Retrain.")
    examples = Examples(plain_rows(job.texts.of("retain")), eval_sets=job.eval_sets())
    original = job.model.on_cpu() if job.settings.parallel == "fsdp" else job.model
    original.dtype = job.fitter.precision
    teacher = original.load(private=True).eval().requires_grad_(False)

    # An adapter of the noised copy is merged into it, as that copy is not kept.
    is_merged = job.settings.lora and not base
    folder = job.scratch / "adapter" if is_merged else job.folder
    record = student.fit(student.trainable(route), route, examples, _identity(job, route, base, 0), folder, teacher)
    if is_merged and group.leads:
        weights.save_like(job.model, _merged_on_cpu(student.starting_from(folder).model), job.folder)
    return record


def _noised_copy(job: TrainingJob, route: Distill) -> Fitter:
    folder = job.scratch / "start"
    if group.leads:
        module = _merged_on_cpu(job.model)
        arithmetic.add_noise(module, route.noise or _USUAL_NOISE, route.scale, job.settings.seed)
        shutil.rmtree(folder, ignore_errors=True)
        weights.save_like(job.model, module, folder)
    collective.barrier()
    return job.fitter.starting_from(folder)


def _msa(job: TrainingJob, route: MSA, base: Fitter) -> Record:
    forget = job.texts.of("forget")
    retain = job.texts.of("retain") if route.restore else []
    retain = random.Random(job.settings.seed).sample(retain, min(len(retain), len(forget)))
    factors = {}  # for each trained copy of the base, by its folder
    records: list[Record] = []
    for texts, factor in ((forget, -route.scale), (retain, route.restore)):
        if texts:
            folder, record = base.fit_part(Examples(plain_rows(texts)), _identity(job, route, base, len(records)))
            factors[folder] = factor
            records.append(record)

    if group.leads:
        module = _merged_on_cpu(job.model)
        for folder, factor in factors.items():
            arithmetic.add_weights(module, _merged_on_cpu(base.starting_from(folder).model), factor)
        arithmetic.add_weights(module, _merged_on_cpu(base.model), -sum(factors.values()))
        weights.save_like(job.model, module, job.folder)
    return joined_records(records)


def _repselect(job: TrainingJob, route: RepSelect) -> Record:
    settings = job.settings
    texts = job.texts.of("forget")
    rank = settings.lora or _ADAPTER_RANK
    job.model.dtype = torch.float32
    module = weights.merged(job.model)
    module, rate = select_representations(module, route, texts, settings.batch_size, rank, settings.seed)
    weights.save_like(job.model, module, job.folder)
    return {"edit": True, "rate": rate, "forget_tokens": sum(text.count for text in texts)}


def _identity(job: TrainingJob, route: Route, base: Fitter | None, number: int) -> str:
    """The identity of one of a route's trainings, which are numbered from 0."""
    return digest_of([job.identity(route), base.model.digest if base else None, number])


def _merged_on_cpu(model: Model) -> Any:
    """Its weights in float32, with any adapter merged in."""
    model = model.on_cpu()
    model.dtype = torch.float32
    return weights.merged(model)
