"""The inputs of `finetune` and `unlearn`, with everything checked that can be before a model is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from remnant.backends.files import Files
from remnant.backends.source import ModelArgument, Source
from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import Dataset
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.guards.guard import resolve
from remnant.guards.methods import ECO, GuardMethod
from remnant.runs.folder import Destination
from remnant.steps.options import PathLike, TrainingSettings
from remnant.steps.recipes import Recipe, recipe_of
from remnant.steps.training.kept_files import request_of, route_data
from remnant.steps.training.methods import name_of
from remnant.steps.training.settings import training_settings
from remnant.train.method import BaseMethod, FineTune, Method, WeightEdit
from remnant.train.methods.baselines import SelfWritten, TaskVector
from remnant.train.methods.removal import Distill, Route


@dataclass(frozen=True)
class Arguments:
    """What `finetune` or `unlearn` was called with."""

    model: ModelArgument
    data: DataArgument
    out: PathLike
    options: Mapping[str, Any]
    base: ModelArgument = None


@dataclass(frozen=True)
class TrainingInputs:
    command: Literal["finetune", "unlearn"]
    model: Source
    data: Dataset
    paths: list[str]  # those of --data
    splits: list[str]  # the splits to teach, or to forget
    settings: TrainingSettings
    destination: Destination
    base: Source | None = None  # for a route that starts from it
    recipe: Recipe = field(default_factory=Recipe)  # for a route: how the model was trained


def finetune_inputs(arguments: Arguments, splits: list[str]) -> TrainingInputs:
    method = FineTune()
    settings = training_settings(method, _given(arguments.options))
    destination = _destination(arguments, settings)
    data = settings.load_data(arguments.data, _with_eval_split(splits, settings), training=True, teaching=True)
    _check_data(data, method, splits, settings)
    model = _model_to_change(arguments, method, settings, destination)
    return TrainingInputs("finetune", model, data, paths_of(arguments.data), splits, settings, destination)


def method_inputs(arguments: Arguments, method: BaseMethod) -> TrainingInputs:
    """For every method but the routes."""
    if arguments.base is not None:
        raise InputError(f"--base: {name_of(method)} starts from the model itself. Leave the option out.")
    settings = training_settings(method, _given(arguments.options))
    if settings.stages > 1:
        raise InputError("--stages is for finetune and Retrain. Leave it out.")
    destination = _destination(arguments, settings)
    splits = ["forget", "retain"] if method.uses_retain() else ["forget"]
    data = settings.load_data(request_of(arguments.data), _with_eval_split(splits, settings), training=True)
    _check_data(data, method, splits, settings)
    model = _model_to_change(arguments, method, settings, destination)
    return TrainingInputs("unlearn", model, data, paths_of(arguments.data), ["forget"], settings, destination)


def route_inputs(arguments: Arguments, route: Route) -> TrainingInputs:
    """A route's options and base default to those of the recipe that made the model."""
    name = name_of(route)
    options = _given(arguments.options)
    model = _with_weights(arguments.model, "MODEL", options.get("tokenizer"))
    recipe = recipe_of(model)
    options = _given(recipe.options) | options
    settings = training_settings(route, options)
    if route.needs_recipe and not {"epochs", "lr"} <= options.keys():
        raise InputError(f"{name} trains as {model.name} was trained, and no run records how. Give --epochs and --lr.")
    base = _base_for(route, model, arguments.base, recipe)
    if base:
        _require_named_for_lora(base, "base", settings)

    destination = _destination(arguments, settings)
    destination.keep(source.files.folder for source in (model, base) if source and source.files)
    if settings.limit and (route.needs_recipe or isinstance(route, Distill)):
        raise InputError(f"--limit: {name} must learn all the data that stays, and not a sample. Leave the option out.")
    data = route_data(arguments.data, settings, route)
    _check_data(data, route, route.splits(), settings)
    paths = paths_of(arguments.data)
    return TrainingInputs("unlearn", model, data, paths, ["forget"], settings, destination, base, recipe)


def encoder_of(method: BaseMethod) -> Files | None:
    """The pretrained model that a guard's classifier starts from, if --set classifier names one."""
    name = getattr(method, "classifier", None)
    if name in (None, "ngrams"):
        return None
    return Files.find_model(str(name), "--set classifier")


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _with_eval_split(splits: list[str], settings: TrainingSettings) -> list[str]:
    return [*splits, "retain"] if settings.eval_every else splits


def _destination(arguments: Arguments, settings: TrainingSettings) -> Destination:
    to_keep = [arguments.model, arguments.base, *paths_of(arguments.data), settings.tensorboard]
    return Destination(arguments.out, settings.overwrite, to_keep, settings.sign)


def _with_weights(model: ModelArgument, option: str, tokenizer: Any) -> Source:
    source = resolve(model, option, tokenizer)
    if source.guard:
        raise InputError(
            f"{option} {source.name} is a guard, which has no weights of its own. Give the model behind it."
        )
    return source


def _model_to_change(arguments: Arguments, method: BaseMethod, settings: TrainingSettings, out: Destination) -> Source:
    model = _with_weights(arguments.model, "MODEL", settings.tokenizer)
    if model.files:
        out.keep([model.files.folder])
    is_adapter = model.adapter or hasattr(model.loaded, "peft_config")
    if isinstance(method, TaskVector) and settings.lora and is_adapter:
        raise InputError("TaskVector cannot negate further training of an adapter. Leave --lora out.")
    _require_named_for_lora(model, "model", settings)
    return model


def _require_named_for_lora(source: Source, role: str, settings: TrainingSettings) -> None:
    if settings.lora and source.loaded is not None and not source.loaded.name_or_path:
        raise InputError(f"--lora: an adapter has to name its base model. Save the {role}, and give its folder.")


def _base_for(route: Route, model: Source, given: ModelArgument, recipe: Recipe) -> Source | None:
    """The base, if the route starts from it. Distill does so where there is one, unless it is told to use noise."""
    is_wanted = route.needs_base or (isinstance(route, Distill) and not route.noise)
    if not is_wanted:
        return None
    if given is not None:
        return _with_weights(given, "--base", model.tokenizer)
    if recipe.base is not None:
        return _with_weights(recipe.base, "the recorded --base", model.tokenizer)
    if route.needs_base:
        raise InputError(f"{name_of(route)} needs the model that {model.name} was fine-tuned from. Give it as --base.")
    return None


def _check_data(data: Dataset, method: BaseMethod, splits: list[str], settings: TrainingSettings) -> None:
    data = data.head(settings.limit)
    name = name_of(method)
    if isinstance(method, WeightEdit):
        splits = ["forget"]  # it gets retain rows only if there are any
    trains_a_classifier = isinstance(method, GuardMethod) and method.uses_retain()  # which takes no passages
    for split in splits:
        if trains_a_classifier or not data.passages.get(split):
            loading.require_rows(data, split)

    if isinstance(method, SelfWritten | GuardMethod):
        needs_names = not (isinstance(method, ECO) or getattr(method, "keywords", None))
        if needs_names and not data.names("forget"):
            raise InputError(f"{name} needs the subjects' names, and {data.name} gives none. Add a subject column.")
    elif isinstance(method, Method) and method._needs_questions() and data.passages.get("forget"):
        origin = data.passages["forget"][0].origin
        raise InputError(
            f"{origin} is a passage, and {name} needs questions. Use NPO or another method that takes text."
        )
