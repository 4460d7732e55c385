"""The work of the methods that start from the model itself: a loss, an edit of the weights, or a guard."""

import json
import sys
from typing import Any

import torch

from remnant.backends.files import Files
from remnant.backends.hf import collective
from remnant.errors import InputError
from remnant.facts.wrong_answers import with_wrong_answers
from remnant.guards.building import GuardBuilder
from remnant.guards.methods import GuardMethod
from remnant.launch import group
from remnant.registry import users_code
from remnant.runs.run import Run
from remnant.steps.options import Settings
from remnant.steps.training.inputs import TrainingInputs
from remnant.steps.training.job import TrainingJob
from remnant.steps.training.methods import name_of
from remnant.steps.training.settings import general_options
from remnant.train import weights
from remnant.train.checkpoints import damaged, replace_json
from remnant.train.examples import plain_rows, question_rows, written_rows
from remnant.train.method import Method, WeightEdit
from remnant.train.methods.baselines import SelfWritten
from remnant.train.methods.losses import AltPO
from remnant.train.methods.writing import Writer, Written
from remnant.train.steps import Examples, Row
from remnant.wording import counted


def make_guard(inputs: TrainingInputs, method: GuardMethod, encoder: Files | None) -> Run:
    job = TrainingJob(inputs)
    guard = GuardBuilder(job.model, job.template, job.data, job.folder, job.settings.seed, encoder).build(method)
    record = {"guard": guard.model_dump(include={"action", "threshold", "strength"})}
    seen_by_classifier = job.questions(["forget", "retain"]) if guard.threshold else []
    return job.finish(method, seen_by_classifier, record)


def edit_weights(inputs: TrainingInputs, method: WeightEdit) -> Run:
    job = TrainingJob(inputs)
    job.summary.inputs["settings"] = Settings(**general_options(job.settings)).stored()
    forget = job.texts.edit_rows("forget")
    retain = job.texts.edit_rows("retain") if method.uses_retain() else []
    splits = ["forget", "retain"] if retain else ["forget"]
    forget_tokens = sum(len(row.tokens) - row.start for row in forget)

    if job.settings.dtype == "auto":
        job.model.dtype = torch.float32
    module = weights.merged(job.model).eval()
    torch.manual_seed(job.settings.seed)
    what = f"the method {name_of(method)}"
    with users_code(what), torch.no_grad():
        returned = method.edit(module, job.model.tokenizer, forget, retain)  # type: ignore[func-returns-value]
    if returned is not None and returned is not module:
        raise InputError(f"{what} returned a value. Change the model in place, and return nothing.")
    for name, weight in module.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{what} left values that are not finite in {name}. Check its settings.")

    weights.save_like(job.model, module, job.folder)
    return job.finish(method, job.questions(splits), {"splits": splits, "edit": True, "forget_tokens": forget_tokens})


def train_on_loss(inputs: TrainingInputs, method: Method) -> Run:
    job = TrainingJob(inputs)
    method = method._fitted(job.model.text_config.num_hidden_layers)
    identity = job.identity(method)
    # Tokenize first, so that a row that is too long is reported before the weights load.
    forget = _forget_rows(job, method)
    retain = job.texts.of("retain") if method.uses_retain() else []
    eval_sets = job.eval_sets()
    questions = job.questions(["forget"])

    module = job.fitter.trainable(method)
    if isinstance(method, SelfWritten | AltPO):
        written = _written(job, module, method, identity)
        longest = job.texts.chunk_tokens if isinstance(method, SelfWritten) else job.model.context
        forget = written_rows(method, job.template, written, longest or sys.maxsize)
        questions = [row["question"] for row in written]
    if not forget or (method.uses_retain() and not retain):
        raise job.no_text()
    if retain:
        questions += job.questions(["retain"])

    record = job.fitter.fit(module, method, Examples(forget, retain, eval_sets), identity, job.folder)
    record["forget_tokens"] = sum(row.texts[0].count for row in forget)
    return job.finish(method, questions, record)


def _forget_rows(job: TrainingJob, method: Method) -> list[Row]:
    if isinstance(method, SelfWritten):
        return []  # the model has yet to write them
    if method._needs_questions():
        return question_rows(method, job.template, job.data.rows("forget"))
    return plain_rows(job.texts.of("forget"))


def _written(job: TrainingJob, module: Any, method: SelfWritten | AltPO, identity: str) -> list[Written]:
    """The text that the model writes. It is saved with the checkpoint, so a resumed run trains on the same."""
    file = job.scratch / f"written-{identity[:12]}.json"
    try:
        stored = json.loads(file.read_bytes()) if file.is_file() else None
    except ValueError as error:
        raise damaged(job.scratch, error) from None
    written: list[Written] | None = collective.from_leader(stored)
    if written is None:
        writer = Writer(module, job.template, job.settings.max_new_tokens, job.settings.seed)
        if isinstance(method, SelfWritten):
            written = writer.corpus(job.data.names("forget"), method)
        else:
            written = writer.alternates(with_wrong_answers(job.data).rows("forget"), method.alternates)

    if group.leads:
        replace_json(file, written)
        if job.settings.in_clear or not job.data.own:
            (job.folder / "written.jsonl").write_text("".join(json.dumps(row) + "\n" for row in written))
    if stand_ins := sum(row.get("stand_in", False) for row in written):
        rows = counted(stand_ins, "row")
        job.summary.warnings.append(f"For {rows} the model wrote no false answer; wrong answers stood in.")
    return written
