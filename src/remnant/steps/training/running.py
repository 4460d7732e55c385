"""`finetune` and `unlearn`: their options, and everything that can be checked before a model is loaded."""

from functools import partial
from typing import Any, Literal, cast

from remnant import progress
from remnant.backends.files import Files
from remnant.backends.source import ModelArgument, Source
from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import Dataset
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.guards.guard import resolve
from remnant.guards.methods import ECO, GuardMethod
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.steps.options import PathLike
from remnant.steps.recipes import recipe_of
from remnant.steps.recording import data_inputs
from remnant.steps.training.kept_files import request_of, route_data
from remnant.steps.training.methods import name_of
from remnant.steps.training.settings import training_settings
from remnant.train.method import BaseMethod, FineTune, Method, WeightEdit
from remnant.train.methods.baselines import SelfWritten, TaskVector
from remnant.train.methods.removal import Auto, Distill, Retrain, Route


def run_finetune(model: ModelArgument, data: DataArgument, out: PathLike, splits: list[str], options: Any) -> Run:
    return _run("finetune", model, data, out, FineTune(), splits, options)


def run_method(model: ModelArgument, data: DataArgument, out: PathLike, method: BaseMethod, options: Any) -> Run:
    return _run("unlearn", model, data, out, method, ["forget"], options)


def run_route(
    model: ModelArgument, data: DataArgument, out: PathLike, method: Route, options: Any, base: ModelArgument
) -> Run:
    return _remove(model, data, out, method, {key: value for key, value in options.items() if value is not None}, base)


def _run(
    kind: Literal["finetune", "unlearn"],
    model: Any,
    data: DataArgument,
    out: PathLike,
    method: BaseMethod,
    splits: list[str],
    options: Any,
) -> Run:
    given = {key: value for key, value in options.items() if value is not None}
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
