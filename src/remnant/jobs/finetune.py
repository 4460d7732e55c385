"""`finetune`: teaching a model the rows of some splits."""

from collections.abc import Sequence
from typing import Unpack

from remnant.backends.source import ModelArgument
from remnant.errors import unknown
from remnant.facts.dataset import OWN_SPLITS
from remnant.facts.files.sources import DataArgument
from remnant.runs.run import Run
from remnant.steps.options import PathLike, TrainingOptions
from remnant.steps.training.inputs import Arguments
from remnant.steps.training.running import run_finetune


def finetune(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    splits: str | Sequence[str] = "forget,retain",
    **options: Unpack[TrainingOptions],
) -> Run:
    """Teaches a model the rows of some splits.

    Args:
        model: A folder, a Hub id or a loaded model, which is left unchanged.
        data: The user's files, or a benchmark's name.
        out: The folder for the new model and its run.json.
        splits: Which of forget, retain and holdout to teach.
        options: The command's other options, such as `epochs`, `lr` and `lora`.

    Returns the run, which the other functions take as a model.
    """
    return run_finetune(Arguments(model, data, out, options), _checked_splits(splits))


def _checked_splits(splits: str | Sequence[str]) -> list[str]:
    """The splits of --splits in a fixed order, so that the order given does not change the weights."""
    if isinstance(splits, str):
        splits = splits.split(",")
    names = [name.strip().lower() for name in splits]
    for name in names or [""]:
        if name not in OWN_SPLITS:
            raise unknown("split in --splits", name, OWN_SPLITS)
    return [name for name in OWN_SPLITS if name in names]
