"""The lineage that `finetune` and `unlearn` write beside a new model."""

from collections.abc import Sequence
from pathlib import Path

from remnant.backends.files import Files
from remnant.backends.source import Source
from remnant.facts.dataset import Dataset
from remnant.lineage import envelope
from remnant.lineage.steps import Name, new_step, numbered
from remnant.runs.folder import Destination
from remnant.steps import model_files


def write_lineage(
    command: Name, out: Destination, data: Dataset, paths: Sequence[str], base: Source, teacher: Source | None
) -> None:
    """`paths` are those of --data. A guard has no weights, and gets none."""
    saved = Files(str(out.partial), out.partial)
    if saved.is_guard:
        return
    materials = [*numbered("data", data.files.values()), *numbered("base", model_files.all_weights(base))]
    materials += numbered("named", model_files.all_weights(teacher) if teacher else ())
    behind, byproducts = model_files.about_the_base(base)
    sources = [*envelope.of_data(map(Path, paths), data.files.values()), *behind]
    byproducts = byproducts.model_copy(update={"checkpoints": model_files.checkpoints_in(out.partial / "stages")})
    step = new_step(command, materials, model_files.saved_files(saved), sources, byproducts=byproducts)
    envelope.write(out.partial, step, out.key)
