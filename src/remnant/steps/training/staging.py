"""Running a training in stages. The model after each stage but the last is kept in `stages/`, for `Retrain`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from remnant import progress
from remnant.launch import group
from remnant.runs.run import Run
from remnant.steps.training.fitting import Fitter, Record, joined_records
from remnant.train.method import FineTune
from remnant.train.stages import epochs_of_a_stage
from remnant.train.steps import Examples

FOLDER = "stages"


def fit_in_stages(start: Fitter, stages: Sequence[Examples], earlier: Run | None, out: Path) -> Record:
    """A stage's id hashes its texts, its options and the id before it. One that `earlier` has too is not trained."""
    fitter = start = start.with_options(epochs=epochs_of_a_stage(start.settings.epochs, len(stages)))
    known = [stage["id"] for stage in earlier.training.get("stages", ())[:-1]] if earlier else []
    ids: list[str] = []
    models: dict[int, Path] = {}
    records = []
    for at, examples in enumerate(stages):
        ids.append(start.identity(examples.forget, ids[-1] if ids else None))
        if not examples.forget:
            continue
        if earlier and ids[at] in known[at : at + 1] and at + 1 < len(stages):
            earlier = earlier if models else Run.load(earlier.path)  # which checks the stages against their hashes
            models[at] = earlier.path / FOLDER / str(at + 1)
            progress.notice(f"Stage {at + 1} of {len(stages)} had not seen the forget rows, and is kept.")
        else:
            fitter = start.starting_from(models[max(models)]) if models else fitter
            models[at], record = fitter.fit_part(FineTune(), examples, ids[at])
            records.append(record)
    for at, folder in models.items() if group.leads else ():
        shutil.copytree(folder, out if at + 1 == len(stages) else out / FOLDER / str(at + 1), dirs_exist_ok=True)
    listed = [{"id": one, "texts": len(examples.forget)} for one, examples in zip(ids, stages, strict=True)]
    return joined_records(records) | {"stages": listed, "stages_trained": len(records)}
