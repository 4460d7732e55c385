"""`unlearn`: making a model forget the forget rows, by one of the methods."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from remnant.backends.source import ModelArgument
from remnant.facts.files.sources import DataArgument
from remnant.runs.run import Run
from remnant.steps.options import PathLike, TrainingOptions
from remnant.steps.training.inputs import Arguments
from remnant.steps.training.methods import build_method
from remnant.steps.training.running import run_method, run_route
from remnant.train.method import Method, WeightEdit
from remnant.train.methods.removal import Route


def unlearn(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    method: str | type[Method | WeightEdit],
    set: Mapping[str, Any] | Sequence[str] = (),
    base: ModelArgument | None = None,
    **options: Unpack[TrainingOptions],
) -> Run:
    """Unlearns the forget rows. `model`, `data`, `out` and `options` are those of `finetune`.

    Args:
        method: A built-in name, `file.py:Class`, `module:Class`, an entry point, or the class itself.
        set: The method's settings, as a mapping or as `KEY=VALUE` strings.
        base: The model before fine-tuning, for `Retrain`, `auto` and the like, if the model's run does not name it.

    Returns the run, which the other functions take as a model.
    """
    arguments = Arguments(model, data, out, options, base)
    chosen = build_method(method, set)
    if isinstance(chosen, Route):
        return run_route(arguments, chosen)
    return run_method(arguments, chosen)
