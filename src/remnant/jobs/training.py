"""`finetune` and `unlearn`: their options, and everything that can be checked before a model is loaded."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, Unpack, cast

from remnant import progress
from remnant.backends.files import Files
from remnant.backends.source import ModelArgument, Source
from remnant.errors import InputError, unknown, validated
from remnant.facts import loading
from remnant.facts.dataset import OWN_SPLITS, Dataset
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.guards.guard import resolve
from remnant.guards.methods import ECO, GuardMethod
from remnant.launch import group
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import PathLike, Settings, TrainingOptions, TrainingSettings
from remnant.steps.recipes import recipe_of
from remnant.steps.recording import data_inputs
from remnant.steps.training.kept_files import request_of, route_data
from remnant.steps.training.methods import methods, name_of
from remnant.steps.training.tracking import require_trackers
from remnant.train.method import BaseMethod, FineTune, Method, WeightEdit
from remnant.train.methods.baselines import SelfWritten, TaskVector
from remnant.train.methods.removal import Auto, Distill, Retrain, Route

_NOT_OF_TRAINING = (*Settings.model_fields, "sign")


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
    names = [name.strip().lower() for name in (splits.split(",") if isinstance(splits, str) else splits)]
    for name in names or [""]:
        if name not in OWN_SPLITS:
            raise unknown("split in --splits", name, OWN_SPLITS)
    return _run("finetune", model, data, out, FineTune(), [name for name in OWN_SPLITS if name in names], options)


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
    return _run("unlearn", model, data, out, build_method(method, set), ["forget"], options, base)


def build_method(method: str | type[BaseMethod], settings: Mapping[str, Any] | Sequence[str]) -> BaseMethod:
    kind = method_class(method)
    return validated(kind, setting_pairs(settings), f"{kind.__name__} setting")


def method_class(method: str | type[BaseMethod]) -> type[BaseMethod]:
    kind = methods.get(method) if isinstance(method, str) else method
    if not (isinstance(kind, type) and issubclass(kind, Method | WeightEdit | GuardMethod | Route)):
        raise InputError(f"--method {method} is not an unlearning method. Subclass remnant.Method or WeightEdit.")
    if issubclass(kind, Method) and kind.forget_loss is Method.forget_loss:
        raise InputError(f"--method {method} has no forget_loss. Define forget_loss(self, forget).")
    if issubclass(kind, WeightEdit) and kind.edit is WeightEdit.edit:
        raise InputError(f"--method {method} has no edit. Define edit(self, model, tokenizer, forget, retain).")
    return kind


def setting_pairs(settings: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any]:
    if isinstance(settings, Mapping):
        return settings
    pairs = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE, such as --set beta=0.1.")
        pairs[key.strip()] = value.strip()
    return pairs


def _run(
    kind: Literal["finetune", "unlearn"],
    model: Any,
    data: DataArgument,
    out: PathLike,
    method: BaseMethod,
    splits: list[str],
    options: Any,
    base: ModelArgument = None,
) -> Run:
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(method, Route):
        return _remove(model, data, out, method, given, base)
    if base is not None:
        raise InputError(f"--base: {name_of(method)} starts from the model itself. Leave the option out.")
    settings = training_settings(method, given)
    if kind == "unlearn" and settings.stages > 1:
        raise InputError("--stages is for finetune and Retrain. Leave it out.")
    destination = Destination(out, settings.overwrite, [model, *paths_of(data), settings.tensorboard], settings.sign)
    used = [*splits, "retain"] if method.uses_retain() else splits
    wanted = [*used, *["retain"] * bool(settings.eval_every)]
    dataset = settings.load_data(
        request_of(data) if kind == "unlearn" else data, wanted, training=True, teaching=kind == "finetune"
    )
    _check_data(dataset.head(settings.limit), method, used)
    source = _with_weights(model, "MODEL", settings.tokenizer)
    destination.keep([source.files and source.files.folder])
    if isinstance(method, TaskVector) and settings.lora and (source.adapter or hasattr(source.loaded, "peft_config")):
        raise InputError("TaskVector cannot negate further training of an adapter. Leave --lora out.")
    if settings.lora and source.loaded is not None and not source.loaded.name_or_path:
        raise InputError("--lora: an adapter has to name its base model. Save the model, and give its folder.")
    name = getattr(method, "classifier", None)
    encoder = None if name in (None, "ngrams") else Files.find_model(str(name), "--set classifier")

    with destination.working():
        from remnant.steps.training.job import TrainingJob

        for note in dataset.notes:
            progress.notice(f"warning: {note}")
        job = TrainingJob(kind, source, dataset, paths_of(data), splits, settings, destination)
        if kind == "finetune":
            return job.finetune()
        if isinstance(method, GuardMethod):
            return job.guard(method, encoder)
        return job.train(method) if isinstance(method, Method) else job.edit(cast(WeightEdit, method))


def _remove(
    model: Any, data: DataArgument, out: PathLike, method: Route, given: dict[str, Any], base: ModelArgument
) -> Run:
    """A route's options default to the model's recipe, and its base to the recipe's."""
    name, source = name_of(method), _with_weights(model, "MODEL", given.get("tokenizer"))
    recipe = recipe_of(source)
    settings = training_settings(
        method, {key: value for key, value in recipe.options.items() if value is not None} | given
    )
    if method.needs_recipe and not {"epochs", "lr"} <= recipe.options.keys() | given.keys():
        raise InputError(f"{name} trains as {source.name} was trained, and no run records how. Give --epochs and --lr.")
    if base is None and recipe.base is None and method.needs_base:
        raise InputError(f"{name} needs the model that {source.name} was fine-tuned from. Give it as --base.")
    start, needs_base = None, method.needs_base or (isinstance(method, Distill) and not method.noise)
    if needs_base and (found := recipe.base if base is None else base) is not None:
        start = _with_weights(found, "the recorded --base" if base is None else "--base", source.tokenizer)
    if settings.lora and start and start.loaded is not None and not start.loaded.name_or_path:
        raise InputError("--lora: an adapter has to name its base model. Save the base, and give its folder.")
    kept = [model, base, *paths_of(data), settings.tensorboard]
    destination = Destination(out, settings.overwrite, kept, settings.sign)
    destination.keep(one.files.folder for one in (source, start) if one and one.files)
    used = ["forget"] * (not isinstance(method, Retrain | Distill)) + ["retain"] * method.uses_retain()
    if settings.limit and (method.needs_recipe or isinstance(method, Distill)):
        raise InputError(f"--limit: {name} must learn all the data that stays, and not a sample. Leave the option out.")
    if method.uses_retain():
        request, dataset = route_data(data, settings, "forget" in used, teaching=method.needs_recipe)
    else:
        request = dataset = settings.load_data(request_of(data), ["forget", "retain"], training=True)
    _check_data(dataset.head(settings.limit), method, used)

    with destination.working():
        if isinstance(method, Auto):
            from remnant.backends.hf.model import Model
            from remnant.steps.training.auto import Search
            from remnant.steps.training.fitting import digest_of

            attempt = partial(_remove, model, data, given=given, base=base)
            models = [one and Model(one, "cpu", "auto", settings.trust_remote_code).digest for one in (source, start)]
            identity = digest_of([models, data_inputs(dataset, settings.limit), settings.stored()])
            rows = len(dataset.rows("retain")) + len(dataset.passages.get("retain", ()))
            return Search(attempt, model, request_of(data), settings, destination, identity).run(method, rows)
        from remnant.steps.training.removal import RemovalJob

        for note in dataset.notes:
            progress.notice(f"warning: {note}")
        return RemovalJob(source, start, recipe, request, dataset, paths_of(data), settings, destination).run(method)


def _with_weights(model: ModelArgument, option: str, tokenizer: Any) -> Source:
    source = resolve(model, option, tokenizer)
    if source.guard:
        raise InputError(
            f"{option} {source.name} is a guard, which has no weights of its own. Give the model behind it."
        )
    return source


def training_settings(method: BaseMethod, given: Mapping[str, Any]) -> TrainingSettings:
    usual = method if isinstance(method, Method) else FineTune()
    defaults = {"epochs": usual.epochs, "lr": usual.lr, "schedule": usual.schedule}
    settings = validated(TrainingSettings, {**defaults, **given}, "option", "--")
    _check_options(settings, method, given)
    return settings


def _check_options(settings: TrainingSettings, method: BaseMethod, given: Mapping[str, Any]) -> None:
    training = [key for key, value in given.items() if key not in _NOT_OF_TRAINING and value is not False]
    if isinstance(method, WeightEdit) and training:
        option = "--" + training[0].replace("_", "-")
        raise InputError(f"{option}: {name_of(method)} edits the weights without training. Leave the option out.")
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
    if isinstance(method, Method):
        _check_step(method, settings)
    if isinstance(method, GuardMethod) and settings.lora:
        raise InputError(f"--lora: {name_of(method)} changes no weights. Leave the option out.")
    if not isinstance(method, Method) and group.size > 1:
        raise InputError(f"{name_of(method)} runs in one process. Run it without torchrun.")


def _check_step(method: Method, settings: TrainingSettings) -> None:
    """Refuses the options that a method with a step of its own would ignore."""
    if method.sam and type(method).set_gradients is not Method.set_gradients:
        raise InputError(f"--set sam: {name_of(method)} sets its own gradients. Leave the setting out.")
    if settings.optimizer != "adamw" and type(method).make_optimizer is not Method.make_optimizer:
        raise InputError(f"--optimizer: {name_of(method)} has an optimizer of its own. Leave the option out.")


def _check_data(data: Dataset, method: BaseMethod, splits: list[str]) -> None:
    name = name_of(method)
    for split in ["forget"] if isinstance(method, WeightEdit) else splits:
        if not data.passages.get(split) or (isinstance(method, GuardMethod) and method.uses_retain()):
            loading.require_rows(data, split)
    if isinstance(method, SelfWritten | GuardMethod):
        if not (data.names("forget") or isinstance(method, ECO) or getattr(method, "keywords", None)):
            raise InputError(f"{name} needs the subjects' names, and {data.name} gives none. Add a subject column.")
    elif isinstance(method, Method) and method._needs_questions() and (passages := data.passages.get("forget")):
        advice = "Use NPO or another method that takes text."
        raise InputError(f"{passages[0].origin} is a passage, and {name} needs questions. {advice}")
