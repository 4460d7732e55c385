"""`protocol`: MUSE's tests of larger and of repeated requests (arXiv 2407.06460)."""

import json
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Unpack

from remnant import progress
from remnant.backends.files import joined_digest
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, unknown, validated
from remnant.facts import loading
from remnant.facts.files.sources import DataArgument, paths_of, values_of
from remnant.guards.guard import resolve
from remnant.guards.methods import GuardMethod
from remnant.jobs.evaluate import evaluate
from remnant.jobs.unlearn import unlearn
from remnant.metrics import catalogue
from remnant.metrics.metric import needs_of
from remnant.registry import digest_of_code
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.options import Options, PathLike, Settings, TrainingOptions
from remnant.steps.recording import data_inputs, finish
from remnant.steps.training.methods import build_method, method_class, name_of, setting_pairs
from remnant.steps.training.settings import training_settings
from remnant.study.executors.tasks import link
from remnant.study.sweep.grids import TRAINING
from remnant.train.method import Method, WeightEdit
from remnant.train.methods.baselines import WHP

_Method = str | type[Method | WeightEdit]
_SETS = {"scalability": "scal", "sustainability": "sust"}
_DEFAULT_METRICS = {True: ("retain/knowmem", "forget/knowmem"), False: ("retain/probability", "forget/probability")}


def protocol(
    name: str,
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    method: _Method | Sequence[_Method],
    set: Mapping[str, Any] | Sequence[str] = (),
    request: Sequence[PathLike] = (),
    metrics: str | Sequence[str] | None = None,
    **options: Unpack[TrainingOptions],
) -> Run:
    """Unlearns each request, afresh (scalability) or in turn (sustainability), and measures `data` after each.

    Args:
        name: `scalability` or `sustainability`.
        model, out, options: As for `unlearn`.
        method: One method or several.
        set: The methods' settings. `NPO.beta` is one method's alone, and so is a training option such as `NPO.lr`.
        data, metrics: What to measure, as for `evaluate`. By default, one forget and one retain metric.
        request: A data file for each request. `muse:news` has its own.
    Returns: The run, with the metrics after each request in `study["steps"]`, or for several methods in
        `study["methods"][METHOD]["steps"]`.
    """
    if name not in _SETS:
        raise unknown("protocol", name, _SETS)
    methods = _methods([method] if isinstance(method, str | type) else method, set, options)
    for label, (kind, own_set, _) in methods.items():
        if name == "sustainability" and isinstance(build_method(kind, own_set), GuardMethod | WHP):
            raise InputError(f"{label} makes a guard, and guards cannot be stacked. Choose another --method.")
    follow = partial(_follow, name, model, data, request=request, metrics=metrics)
    if len(methods) == 1:
        return follow(out, *methods.values())

    destination = Destination(out, bool(options.get("overwrite")), [model, *paths_of(data), *paths_of(request)])
    with destination.working():
        runs: dict[str, Run] = {}
        for label, chosen in methods.items():
            progress.notice(f"Method {len(runs) + 1} of {len(methods)}: {label}")
            runs[label] = follow(destination.scratch / label, chosen, resumes=True)
            link(runs[label].path, destination.partial / "methods" / label)
        first = next(iter(runs.values()))
        inputs: Inputs = {"models": first.inputs["models"], "data": first.inputs["data"]}
        study = {"protocol": name, "methods": {label: run.study for label, run in runs.items()}}
        return finish(destination, Summary(kind="protocol", inputs=inputs, study=study))


class _Chosen(NamedTuple):
    method: _Method
    set: dict[str, Any]
    options: dict[str, Any]


def _methods(
    given: Sequence[_Method], settings: Mapping[str, Any] | Sequence[str], options: Mapping[str, Any]
) -> dict[str, _Chosen]:
    """Each method by its name, with its own settings and training options, all checked."""
    chosen, kinds = {}, {}
    for method in given:
        kind = method_class(method)
        if (label := name_of(kind.model_construct())) in chosen:
            raise InputError(f"--method {label} is given twice. Give it once.")
        chosen[label], kinds[label] = _Chosen(method, {}, dict(options)), kind
    if not chosen:
        raise InputError("--method names none. Give one, such as NPO.")
    for key, value in setting_pairs(settings).items():
        owner, _, field = key.rpartition(".")
        if owner and owner not in chosen:
            raise unknown(f"method in --set {key}", owner, chosen)
        for label in [owner] if owner else chosen:
            is_option = owner and field in TRAINING and field not in kinds[label].model_fields
            (chosen[label].options if is_option else chosen[label].set)[field] = value
    for method, own_set, own_options in chosen.values():
        given_options = {key: value for key, value in own_options.items() if value is not None}
        training_settings(build_method(method, own_set), given_options)
    return chosen


def _follow(
    name: str,
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    chosen: _Chosen,
    *,
    request: Sequence[PathLike],
    metrics: str | Sequence[str] | None,
    resumes: bool = False,
) -> Run:
    """One method's run. With `resumes`, a run in `out` is kept if it had the same inputs, and is else replaced."""
    method, set, options = chosen
    recipe, sequential = build_method(method, set), name == "sustainability"
    muse = next((value for value in values_of(data) if value.lower().startswith("muse:")), None)
    if not (request or muse):
        raise InputError("only muse:news has forget sets of its own. Give each of yours as --request FILE.")
    requests = list(request) or [f"{muse}:{_SETS[name]}{number}" for number in range(1, 5)]
    training: dict[str, Any] = {**options, "overwrite": True}
    measuring = {key: value for key, value in training.items() if key in Options.__annotations__ and value is not None}
    settings = validated(Settings, measuring, "option", "--")
    names = list(_DEFAULT_METRICS[bool(muse)]) if metrics is None else catalogue.select(metrics)
    destination = Destination(
        out, resumes or bool(options.get("overwrite")), [model, *paths_of(data), *paths_of(requests)]
    )
    measured = settings.load_data(data, {need.split for need in needs_of(names)})
    # --limit is for what is measured. On the requests it would make the growing sets all alike.
    training["limit"] = None
    forget_sets = [_forget_set(one, settings) for one in requests]
    if len({json.dumps(one["content"]) for one in forget_sets}) < len(forget_sets):
        raise InputError("two of the requests have the same forget rows. Give different sets.")
    source = resolve(model, "MODEL", settings.tokenizer)

    with destination.working():
        from remnant.backends.hf.model import Model

        start = Model(source, settings.device, settings.dtype, settings.trust_remote_code)
        identity = [
            start.describe(),
            name_of(recipe),
            recipe.model_dump(),
            digest_of_code(type(recipe)),
            forget_sets,
            sequential,
            sorted(training.items()),
        ]
        work = destination.scratch / joined_digest([json.dumps(identity, default=str)])[:16]
        whole = joined_digest([work.name, json.dumps([names, data_inputs(measured, settings.limit)])])
        if resumes and destination.path.is_dir() and (done := Run.load(out)).study["identity"] == whole:
            return done
        steps, current = [], model
        for number in range(len(requests) + 1):
            tokens = 0
            if number:
                progress.notice(f"Request {number} of {len(requests)}: {requests[number - 1]}")
                folder, parent = work / f"model-{number}", current if sequential else model
                if (folder / "run.json").is_file():
                    current = Run.load(folder)
                else:
                    current = unlearn(parent, requests[number - 1], folder, method=method, set=set, **training)
                tokens = current.training.get("forget_tokens", 0)
            run = evaluate(current, data, destination.partial / f"eval-{number}", metrics=names, **measuring)
            digest = run.inputs["models"]["candidate"]["sha256"]
            step: dict[str, Any] = {"request": number, "tokens": tokens, "model_sha256": digest}
            if number:
                step |= {"data": forget_sets[number - 1], "start_sha256": current.inputs["models"]["start"]["sha256"]}
            steps.append(step | {"metrics": {key: found.model_dump() for key, found in run.metrics.items()}})
        if sequential:  # only the last model, which has unlearned every request, is kept
            shutil.move(current.path, destination.partial / "model")

        inputs: Inputs = {
            "models": {"start": start.describe()},
            "data": data_inputs(measured, settings.limit),
            "settings": current.inputs["settings"] | {"limit": settings.limit, "metrics": names},
        }
        study = {"protocol": name, "method": name_of(recipe), "settings": recipe.model_dump(mode="json")}
        return finish(
            destination, Summary(kind="protocol", inputs=inputs, study=study | {"steps": steps, "identity": whole})
        )


def _forget_set(request: PathLike, settings: Settings) -> dict[str, Any]:
    """A request's name and hashes. All are read before any training, so that a bad one is found at once."""
    data = settings.load_data(request, ["forget"], training=True)
    if not data.passages.get("forget"):
        loading.require_rows(data, "forget")
    read = data_inputs(data, None)
    return {"name": data.name, "content": [read["splits"].get("forget"), read.get("passages", {}).get("forget")]}
