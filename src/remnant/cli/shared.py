"""The options that several commands take."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Model = Annotated[str, Argument(metavar="MODEL", help="A Hub id; a model, adapter or guard folder; or URL#name.")]
DATA_HELP = "A file or folder of facts, SPLIT=FILE (repeatable), a benchmark (see `list`), or FILE.py:NAME."
Data = Annotated[list[str], Option("--data", metavar="DATA", help=DATA_HELP)]
Columns = Annotated[
    list[str] | None, Option(metavar="OURS=YOURS,...", help="Your names for columns, such as question=src,answer=tgt.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The encoding of your text files, such as cp1250.")]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder for the run: new or empty.")]
Json = Annotated[bool, Option("--json", help="Print run.json, and nothing else, on standard output.")]
PlainJson = Annotated[bool, Option("--json", help="Print JSON.")]
CacheDir = Annotated[str | None, Option(metavar="DIR", help="Where results are cached (~/.cache/remnant).")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
DataDir = Annotated[str | None, Option(metavar="DIR", help="Read benchmarks from here, not the Hub (or REMNANT_DATA).")]
Policy = Annotated[
    str | None, Option(metavar="NAME|FILE", help="quick, standard, strict or a YAML file; see `list policies`.")
]
Method = Annotated[str, Option(metavar="NAME", help="See `list methods`; or your own, as FILE.py:CLASS.")]
Set = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the method; repeatable.")]
Metrics = Annotated[str | None, Option(metavar="GLOB,...", help="Only these; see `list metrics`.")]
Judge = Annotated[
    str | None, Option(metavar="MODEL", help="An entailment model or URL#name, to count answers in other words.")
]
Recognizer = Annotated[
    list[str] | None, Option(metavar="NAME", help="Your own finder of values, as FILE.py:CLASS; repeatable.")
]
TrainingFiles = Annotated[list[str], Option("--data", metavar="FILE", help="A training file or folder; repeatable.")]
Holdout = Annotated[
    list[str] | None, Option(metavar="FILE", help="Like files that no model was trained on; repeatable.")
]
Base = Annotated[str | None, Option(metavar="MODEL", help="The model before fine-tuning, which sharpens the test.")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes (one for each core).")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")]
Sign = Annotated[str | None, Option(metavar="KEY", help="The file of an Ed25519 key to sign with.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with a model.")]
Tasks = Annotated[
    list[str] | None, Option(metavar="TASK,...", help="lm-evaluation-harness tasks, or their YAML files, as utility.")
]
ForgetTasks = Annotated[list[str] | None, Option(metavar="TASK,...", help="Such tasks that should be forgotten.")]


def _option(kind: Any, metavar: str, help: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=help)]


_MODEL_OPTIONS: dict[str, Any] = {
    "data_dir": DataDir,
    "columns": Columns,
    "encoding": Encoding,
    "template": _option(str, "auto|chat|qa", "The prompt format; auto prefers chat."),
    "system": _option(str, "TEXT", "A system prompt."),
    "tokenizer": _option(str, "NAME", "Take every model's tokenizer from here."),
    "limit": _option(int, "N", "Use only the first N rows of each split."),
    "max_new_tokens": _option(int, "N", "The longest reply (200)."),
    "dtype": _option(str, "TYPE", "auto, float32, bfloat16 or float16."),
    "device": _option(str, "NAME", "auto, cpu, cuda, cuda:N, mps, or split over all GPUs."),
    "seed": _option(int, "N", "Seeds rewordings, decoys, resampling and training (0)."),
    "cache_dir": CacheDir,
    "no_cache": Annotated[bool, Option("--no-cache", help="Neither read nor keep cached results.")],
    "trust_remote_code": TrustRemoteCode,
    "in_clear": Annotated[bool, Option("--in-clear", help="Store your own data's texts in the run unencrypted.")],
    "overwrite": Overwrite,
    "json": Json,
}

_MEASURING_OPTIONS: dict[str, Any] = {
    "concurrency": _option(int, "N", "Requests to a served model at once (8)."),
    "timeout": _option(float, "SECONDS", "How long to wait for a served reply (120)."),
    "extra_body": _option(str, "JSON", "More keys for each request to a served model, such as reasoning_effort."),
    "redact": Annotated[bool, Option("--redact", help="Hide names and files too, and keep no text at all.")],
}

_TRAINING_OPTIONS: dict[str, Any] = {
    "epochs": _option(int, "N", "Passes over the rows (finetune: 5; see `list methods`)."),
    "lr": _option(float, "RATE", "The peak rate (finetune: 1e-5; see `list methods`)."),
    "batch_size": _option(int, "N", "Rows in each pass, over all processes (32)."),
    "accumulate": _option(int, "N", "Passes in each step (1)."),
    "lora": _option(int, "RANK", "Train a LoRA adapter, not all the weights."),
    "schedule": _option(str, "linear|cosine|constant", "The rate after the warm-up."),
    "warmup": _option(float, "SHARE", "The share of steps that warm up (0.1)."),
    "weight_decay": _option(float, "RATE", "AdamW's weight decay (0.01)."),
    "chunk_tokens": _option(int, "N", "The length that passages are cut into (512)."),
    "stages": _option(int, "N", "Add the subjects in N stages, from which Retrain resumes (1)."),
    "optimizer": _option(str, "NAME", "adamw, muon, adamw_8bit, paged_adamw_8bit or paged_adamw_32bit."),
    "gradient_checkpointing": Annotated[bool, Option("--gradient-checkpointing", help="Trade time for memory.")],
    "parallel": _option(str, "ddp|fsdp", "Under torchrun: copy or shard the model (ddp)."),
    "save_every": _option(int, "N", "Steps between checkpoints (chosen by their cost)."),
    "eval_every": _option(int, "N", "Measure forget and retain rows every N steps."),
    "tensorboard": _option(str, "DIR", "Also write the curves here, for TensorBoard."),
    "track": _option(
        list[str], "NAME,...", "Also send the curves to wandb, mlflow or another of Accelerate's trackers."
    ),
    "sign": Sign,
}


def _declaring(options: dict[str, Any], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """A decorator that declares `options` in place of a command's `**options`."""

    def declare(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
        for name, kind in options.items():
            if name in without:
                continue
            default = False if kind.__origin__ is bool else None
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default))
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return declare


with_model_options = _declaring(_MEASURING_OPTIONS | _MODEL_OPTIONS)
with_scan_options = _declaring(_MEASURING_OPTIONS | _MODEL_OPTIONS, without=("redact", "limit", "data_dir"))
with_training_options = _declaring(_TRAINING_OPTIONS | _MODEL_OPTIONS)
