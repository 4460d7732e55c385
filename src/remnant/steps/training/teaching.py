"""Ordinary training, in one go or in stages. The model after each stage but the last is kept, for `Retrain`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from remnant import progress
from remnant.launch import group
from remnant.runs.run import Run
from remnant.steps.recipes import stored_recipe
from remnant.steps.training.fitting import Fitter, Record, digest_of, joined_records
from remnant.steps.training.inputs import TrainingInputs
from remnant.steps.training.job import TrainingJob
from remnant.steps.training.lineage import STAGES_FOLDER
from remnant.train import stages
from remnant.train.examples import plain_rows
from remnant.train.method import FineTune
from remnant.train.steps import Examples


def finetune(inputs: TrainingInputs) -> Run:
    job = TrainingJob(inputs)
    record = teach(job, job.fitter, inputs.splits)
    rows = len(stages.rows_in(job.data, inputs.splits))
    record["recipe"] = stored_recipe(job.settings, job.model.source, job.model.digest, rows)
    record["forget_tokens"] = None
    return job.finish(FineTune(), job.questions(inputs.splits), record)


def teach(job: TrainingJob, start: Fitter, splits: list[str], earlier: Run | None = None) -> Record:
    """Trains the model of `start` on these splits. It takes over the stages of `earlier` that had the same texts."""
    if start.settings.stages > 1:
        return _teach_in_stages(job, start, splits, earlier)
    method = FineTune()
    examples = Examples(plain_rows(job.texts.of(*splits)), eval_sets=job.eval_sets())
    if not examples.forget:
        raise job.no_text()
    identity = job.identity(method)
    if start is not job.fitter:
        identity = digest_of([identity, start.identity(examples.forget)])
    return start.fit(start.trainable(method), method, examples, identity, job.folder)


def _teach_in_stages(job: TrainingJob, start: Fitter, splits: list[str], earlier: Run | None) -> Record:
    # The subjects who join last are those of the forget rows, or in a retraining those who did so before.
    last = stages.owners(job.data, set(splits) & {"forget"})
    if earlier:
        last = set(earlier.training.get("last", ()))
    eval_sets = job.eval_sets()
    examples = []
    for stage in stages.stages_of(job.data, splits, start.settings.stages, last):
        examples.append(Examples(plain_rows(job.texts.encode(stage.facts, stage.passages)), eval_sets=eval_sets))
    if not examples[-1].forget:
        raise job.no_text()
    record = _fit_stages(start, examples, earlier, job.folder)
    return record | {"last": sorted(last & stages.owners(job.data, splits))}


def _fit_stages(start: Fitter, all_examples: Sequence[Examples], earlier: Run | None, out: Path) -> Record:
    """A stage's id hashes its texts, its options and the id before it. One that `earlier` has too is not trained."""
    count = len(all_examples)
    start = start.with_options(epochs=stages.epochs_of_a_stage(start.settings.epochs, count))
    earlier_stages = earlier.training.get("stages", [])[:-1] if earlier else []  # the last has no folder of its own
    earlier_ids = {number: stage["id"] for number, stage in enumerate(earlier_stages, start=1)}
    folders: dict[int, Path] = {}  # the model after each stage, by its number
    listed = []
    records = []
    stage_id = None
    for number, examples in enumerate(all_examples, start=1):
        stage_id = start.identity(examples.forget, stage_id)
        listed.append({"id": stage_id, "texts": len(examples.forget)})
        if not examples.forget:
            continue
        if earlier and earlier_ids.get(number) == stage_id and number < count:
            if not folders:
                Run.load(earlier.path)  # checks the kept stages against their hashes
            folders[number] = earlier.path / STAGES_FOLDER / str(number)
            progress.notice(f"Stage {number} of {count} had not seen the forget rows, and is kept.")
        else:
            fitter = start.starting_from(folders[max(folders)]) if folders else start
            folders[number], record = fitter.fit_part(examples, stage_id)
            records.append(record)

    if group.leads:
        for number, folder in folders.items():
            target = out if number == count else out / STAGES_FOLDER / str(number)
            shutil.copytree(folder, target, dirs_exist_ok=True)
    return joined_records(records) | {"stages": listed, "stages_trained": len(records)}
