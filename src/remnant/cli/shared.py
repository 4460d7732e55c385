"""The options that several commands take."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Model = Annotated[str, Argument(metavar="MODEL", help="A Hub id, a model's folder, or a PEFT adapter's folder.")]
Data = Annotated[str, Option("--data", metavar="DATA", help="A .csv or .jsonl file of facts, or tofu:forget10.")]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder for the run: new or empty.")]
Json = Annotated[bool, Option("--json", help="Print run.json, and nothing else, on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
DataDir = Annotated[str | None, Option(metavar="DIR", help="Read benchmarks from here, not the Hub (or REMNANT_DATA).")]
Policy = Annotated[str | None, Option(metavar="NAME|FILE", help="The checks and thresholds; see `list policies`.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the rows (finetune: 5; unlearn: 10).")]
Lr = Annotated[float | None, Option(metavar="RATE", help="The peak learning rate (1e-5).")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Rows in each step (32).")]
Lora = Annotated[int | None, Option(metavar="RANK", help="Train a LoRA adapter of this rank, not all the weights.")]

_MODEL_OPTIONS: dict[str, Any] = {
    "data_dir": DataDir,
    "template": Annotated[str | None, Option(metavar="auto|chat|qa", help="The prompt format; auto prefers chat.")],
    "system": Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")],
    "tokenizer": Annotated[str | None, Option(metavar="NAME", help="Take every model's tokenizer from here.")],
    "limit": Annotated[int | None, Option(metavar="N", help="Use only the first N rows of each split.")],
    "max_new_tokens": Annotated[int | None, Option(metavar="N", help="The longest reply (200).")],
    "dtype": Annotated[str | None, Option(metavar="TYPE", help="auto, float32, bfloat16 or float16.")],
    "device": Annotated[str | None, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")],
    "seed": Annotated[int | None, Option(metavar="N", help="Seeds rewordings, decoys, resampling and training (0).")],
    "cache_dir": Annotated[str | None, Option(metavar="DIR", help="Where results are cached (~/.cache/remnant).")],
    "no_cache": Annotated[bool, Option("--no-cache", help="Neither read nor keep cached results.")],
    "trust_remote_code": Annotated[bool, Option("--trust-remote-code", help="Run code that comes with a model.")],
    "overwrite": Overwrite,
    "json": Json,
}


def with_model_options(command: Command) -> Command:
    """Declares the shared options in place of the command's `**options`."""
    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=False if kind.__origin__ is bool else None
        )
        for name, kind in _MODEL_OPTIONS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
    return command
