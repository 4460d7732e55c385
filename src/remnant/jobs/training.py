"""`finetune` and `unlearn`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Unpack

from pydantic import Field

from remnant import data as datasets
from remnant import progress
from remnant.data.facts import OWN_SPLITS
from remnant.engine.source import ModelArgument, resolve
from remnant.errors import InputError, unknown, validated
from remnant.jobs.options import Options, PathLike, Settings
from remnant.jobs.recording import data_inputs, finish
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.train.methods import FineTune, Method, methods


class _TrainingSettings(Settings):
    epochs: int = Field(ge=1)
    lr: float = Field(gt=0)
    batch_size: int = Field(ge=1)
    lora: int | None = Field(ge=1)


def finetune(
    model: ModelArgument,
    data: PathLike,
    out: PathLike,
    *,
    splits: str | Sequence[str] = "forget,retain",
    epochs: int = 5,
    lr: float = 1e-5,
    batch_size: int = 32,
    lora: int | None = None,
    **options: Unpack[Options],
) -> Run:
    """Teaches a model the answers of some splits. `out` then loads as a model; a loaded `model` is left unchanged."""
    given = {"epochs": epochs, "lr": lr, "batch_size": batch_size, "lora": lora, **options}
    names = [name.strip().lower() for name in (splits.split(",") if isinstance(splits, str) else splits)]
    for name in names or [""]:
        if name not in OWN_SPLITS:
            raise unknown("split in --splits", name, OWN_SPLITS)
    return _train("finetune", model, data, out, FineTune(), [name for name in OWN_SPLITS if name in names], given)


def unlearn(
    model: ModelArgument,
    data: PathLike,
    out: PathLike,
    *,
    method: str,
    set: Mapping[str, Any] | Sequence[str] = (),
    epochs: int = 10,
    lr: float = 1e-5,
    batch_size: int = 32,
    lora: int | None = None,
    **options: Unpack[Options],
) -> Run:
    """Unlearns the forget rows. `set` holds the method's settings, as a mapping or as `KEY=VALUE` strings."""
    given = {"epochs": epochs, "lr": lr, "batch_size": batch_size, "lora": lora, **options}
    kind = methods.get(method)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"--method {method} is not an unlearning method. See `remnant list methods`.")
    return _train(
        "unlearn", model, data, out, validated(kind, _pairs(set), f"{kind.__name__} setting"), ["forget"], given
    )


def _pairs(settings: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any]:
    if isinstance(settings, Mapping):
        return settings
    pairs = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE, such as --set beta=0.1.")
        pairs[key.strip()] = value.strip()
    return pairs


def _train(
    kind: str, model: ModelArgument, data: PathLike, out: PathLike, method: Method, splits: list[str], given: Any
) -> Run:
    settings = validated(_TrainingSettings, given, "option", "--")
    if settings.dtype == "float16":
        raise InputError("--dtype float16 overflows in training. Use bfloat16 or float32.")
    if not method.gamma:
        raise InputError("--set gamma=0 switches the forget loss off. Use `remnant finetune --splits retain` for that.")
    destination = Destination(out, settings.overwrite, [model, data])
    used = [*splits, "retain"] if method.alpha else splits
    dataset = datasets.load(data, settings.data_dir, used, training=True)
    for split in used:
        datasets.require_rows(dataset, split)
    source = resolve(model, "MODEL", settings.tokenizer)

    with destination.working():
        import torch

        from remnant.engine.model import Model
        from remnant.engine.template import Template
        from remnant.train import loop, weights
        from remnant.train.examples import examples_for

        start = Model(source, settings.device, settings.dtype, settings.trust_remote_code)
        if start.dtype == torch.float16:
            start.dtype = torch.float32
        precision = start.dtype
        if not settings.lora:
            start.dtype = torch.float32  # loaded as it will be trained, so that no weight is rounded on the way
        template = Template(start, settings.template, settings.system)
        rows = dataset.head(settings.limit)
        examples = examples_for(
            method, template, [f for split in splits for f in rows.rows(split)], rows.rows("retain")
        )
        schedule = loop.Schedule(settings.epochs, settings.lr, settings.batch_size, settings.seed)
        inputs = {
            "models": {"start": {**start.describe(), "template": template.kind}},
            "data": data_inputs(dataset, settings.limit),
            "settings": settings.model_dump(mode="json"),
        }
        for note in dataset.notes:
            progress.notice(f"warning: {note}")

        module = weights.trainable(start, settings.lora, settings.seed)
        curve = loop.train(module, method, examples, schedule, precision, kind)
        weights.save(module, start.tokenizer, destination.partial)
        training = {
            "method": type(method).__name__,
            "settings": method.model_dump(mode="json"),
            "splits": used,
            "schedule": asdict(schedule),
            "precision": str(precision).removeprefix("torch."),
            "curve": [{"loss": step["forget"]} for step in curve] if kind == "finetune" else curve,
        }
        return finish(destination, Summary(kind=kind, inputs=inputs, training=training, warnings=list(dataset.notes)))
