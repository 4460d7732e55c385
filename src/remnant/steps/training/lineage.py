"""The lineage that `finetune` and `unlearn` write beside a new model."""

from pathlib import Path

from remnant.backends.files import Files
from remnant.backends.source import Source
from remnant.lineage import envelope
from remnant.lineage.steps import new_step, numbered
from remnant.steps import model_files
from remnant.steps.training.inputs import TrainingInputs

STAGES_FOLDER = "stages"


def write_lineage(inputs: TrainingInputs, base: Source, teacher: Source | None) -> None:
    folder = inputs.destination.partial
    saved = Files(str(folder), folder)
    if saved.is_guard:  # which has no weights
        return
    data_digests = inputs.data.files.values()
    materials = [*numbered("data", data_digests), *numbered("base", model_files.all_weights(base))]
    if teacher:
        materials += numbered("named", model_files.all_weights(teacher))
    lineage_of_base, byproducts = model_files.about_the_base(base)
    sources = [*envelope.of_data(map(Path, inputs.paths), data_digests), *lineage_of_base]
    byproducts = byproducts.model_copy(update={"checkpoints": model_files.checkpoints_in(folder / STAGES_FOLDER)})
    step = new_step(inputs.command, materials, model_files.saved_files(saved), sources, byproducts=byproducts)
    envelope.write(folder, step, inputs.destination.key)
