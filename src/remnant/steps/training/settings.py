"""The options of `finetune` and `unlearn`, checked against each other and against the method."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from remnant.errors import InputError, validated
from remnant.guards.methods import GuardMethod
from remnant.launch import group
from remnant.steps.options import Settings, TrainingSettings
from remnant.steps.training.methods import name_of
from remnant.steps.training.tracking import require_trackers
from remnant.train.method import BaseMethod, FineTune, Method, WeightEdit


def training_settings(method: BaseMethod, given: Mapping[str, Any]) -> TrainingSettings:
    """The options that were given, with the method's own epochs, rate and schedule as defaults."""
    usual = method if isinstance(method, Method) else FineTune()
    defaults = {"epochs": usual.epochs, "lr": usual.lr, "schedule": usual.schedule}
    settings = validated(TrainingSettings, {**defaults, **given}, "option", "--")
    if isinstance(method, WeightEdit):
        _refuse_training_options(method, given)
    _check_options(settings)
    _check_method(method, settings)
    return settings


def general_options(settings: TrainingSettings) -> dict[str, Any]:
    """The values of the options that every command has."""
    return {key: getattr(settings, key) for key in Settings.model_fields}


def _refuse_training_options(method: WeightEdit, given: Mapping[str, Any]) -> None:
    for key, value in given.items():
        if key not in (*Settings.model_fields, "sign") and value is not False:
            option = key.replace("_", "-")
            raise InputError(f"--{option}: {name_of(method)} edits the weights without training. Leave the option out.")


def _check_options(settings: TrainingSettings) -> None:
    if settings.dtype == "float16":
        raise InputError("--dtype float16 overflows in training. Use bfloat16 or float32.")
    if settings.redact:
        raise InputError("--redact is for eval and audit: a trained model holds its data. Leave it out.")
    if settings.device == "split":
        raise InputError(
            "--device split is for eval and audit. To train a large model, use torchrun and --parallel fsdp."
        )
    if settings.parallel == "fsdp" and group.size == 1:
        raise InputError("--parallel fsdp needs several processes. Start with: torchrun --nproc-per-node N -m remnant")
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs its package. Run: pip install tensorboard")
    require_trackers(settings)
    if settings.optimizer not in ("adamw", "muon"):
        if not find_spec("bitsandbytes"):
            raise InputError(f"--optimizer {settings.optimizer} needs its package. Run: pip install bitsandbytes")
        if settings.parallel == "fsdp":
            raise InputError(f"--optimizer {settings.optimizer} cannot step FSDP's shards. Use adamw, or ddp.")


def _check_method(method: BaseMethod, settings: TrainingSettings) -> None:
    """Refuses the options that this method would ignore."""
    name = name_of(method)
    if isinstance(method, Method):
        if method.sam and type(method).set_gradients is not Method.set_gradients:
            raise InputError(f"--set sam: {name} sets its own gradients. Leave the setting out.")
        if settings.optimizer != "adamw" and type(method).make_optimizer is not Method.make_optimizer:
            raise InputError(f"--optimizer: {name} has an optimizer of its own. Leave the option out.")
    elif isinstance(method, GuardMethod) and settings.lora:
        raise InputError(f"--lora: {name} changes no weights. Leave the option out.")
    elif group.size > 1:
        raise InputError(f"{name} runs in one process. Run it without torchrun.")
