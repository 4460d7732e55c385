"""`protocol`: MUSE's tests of larger and of repeated requests (arXiv 2407.06460)."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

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
from remnant.study.files import link_folder
from remnant.study.studyfile import without_none
from remnant.study.sweep.grids import TRAINING_KEYS
from remnant.train.method import Method, WeightEdit
from remnant.train.methods.baselines import WHP

_Method = str | type[Method | WeightEdit]
_MUSE_SETS = {"scalability": "scal", "sustainability": "sust"}
"""For each protocol, what MUSE calls its four forget sets: scal1 to scal4, and sust1 to sust4."""
_MUSE_METRICS = ("retain/knowmem", "forget/knowmem")
_OTHER_METRICS = ("retain/probability", "forget/probability")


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
    if name not in _MUSE_SETS:
        raise unknown("protocol", name, _MUSE_SETS)
    methods = [method] if isinstance(method, str | type) else method
    choices = _choices(methods, set, options)
    for label, choice in choices.items():
        if name == "sustainability" and isinstance(build_method(choice.method, choice.set), GuardMethod | WHP):
            raise InputError(f"{label} makes a guard, and guards cannot be stacked. Choose another --method.")
    plan = _Protocol.of(name, model, data, request, metrics)
    input_paths = [model, *paths_of(data), *paths_of(plan.requests)]
    destination = Destination(out, bool(options.get("overwrite")), input_paths)
    if len(choices) == 1:
        (choice,) = choices.values()
        return _MethodRunner(plan, choice).run(destination)

    with destination.working():
        studies: dict[str, Any] = {}
        for number, (label, choice) in enumerate(choices.items(), 1):
            progress.notice(f"Method {number} of {len(choices)}: {label}")
            inner = Destination(destination.scratch / label, overwrite=True)
            run = _MethodRunner(plan, choice).run(inner, reuse=True)
            link_folder(run.path, destination.partial / "methods" / label)
            studies[label] = run.study
        inputs: Inputs = {"models": run.inputs["models"], "data": run.inputs["data"]}  # the same for every method
        summary = Summary(kind="protocol", inputs=inputs, study={"protocol": name, "methods": studies})
        return finish(destination, summary)


@dataclass(frozen=True)
class _Choice:
    """A method, with its own settings and training options."""

    method: _Method
    set: dict[str, Any]
    options: dict[str, Any]


def _choices(
    methods: Sequence[_Method], settings: Mapping[str, Any] | Sequence[str], options: Mapping[str, Any]
) -> dict[str, _Choice]:
    """Each method by its name, checked."""
    choices = {}
    for method in methods:
        label = name_of(method_class(method).model_construct())
        if label in choices:
            raise InputError(f"--method {label} is given twice. Give it once.")
        choices[label] = _Choice(method, {}, dict(options))
    if not choices:
        raise InputError("--method names none. Give one, such as NPO.")

    for key, value in setting_pairs(settings).items():
        label, _, field = key.rpartition(".")
        if not label:
            for choice in choices.values():
                choice.set[field] = value
        elif label not in choices:
            raise unknown(f"method in --set {key}", label, choices)
        elif field in TRAINING_KEYS and field not in method_class(choices[label].method).model_fields:
            choices[label].options[field] = value
        else:
            choices[label].set[field] = value
    for choice in choices.values():
        training_settings(build_method(choice.method, choice.set), without_none(choice.options))
    return choices


@dataclass(frozen=True)
class _Protocol:
    """What every method is put through."""

    name: str
    model: ModelArgument
    data: DataArgument
    requests: Sequence[PathLike]
    metrics: list[str]

    @classmethod
    def of(
        cls,
        name: str,
        model: ModelArgument,
        data: DataArgument,
        requests: Sequence[PathLike],
        metrics: str | Sequence[str] | None,
    ) -> "_Protocol":
        """Fills in the default requests and metrics."""
        muse = [value for value in values_of(data) if value.lower().startswith("muse:")]
        if not requests:
            if not muse:
                raise InputError("only muse:news has forget sets of its own. Give each of yours as --request FILE.")
            requests = [f"{muse[0]}:{_MUSE_SETS[name]}{number}" for number in range(1, 5)]
        default_metrics = _MUSE_METRICS if muse else _OTHER_METRICS
        names = list(default_metrics) if metrics is None else catalogue.select(metrics)
        return cls(name, model, data, list(requests), names)

    @property
    def is_sequential(self) -> bool:
        return self.name == "sustainability"


class _MethodRunner:
    """Puts one method through a protocol. The constructor checks the data and the model, and trains nothing."""

    def __init__(self, plan: _Protocol, choice: _Choice) -> None:
        self._plan = plan
        self._choice = choice
        self._method = build_method(choice.method, choice.set)
        options = choice.options | {"overwrite": True}
        self._measuring = {key: value for key, value in without_none(options).items() if key in Options.__annotations__}
        # --limit is for what is measured. On the requests it would make the growing sets all alike.
        self._training: dict[str, Any] = options | {"limit": None}
        self._settings = settings = validated(Settings, self._measuring, "option", "--")

        data = settings.load_data(plan.data, {need.split for need in needs_of(plan.metrics)})
        self._data_inputs = data_inputs(data, settings.limit)
        self._forget_sets = [_forget_set(request, settings) for request in plan.requests]
        contents = {json.dumps(forget_set["content"]) for forget_set in self._forget_sets}
        if len(contents) < len(self._forget_sets):
            raise InputError("two of the requests have the same forget rows. Give different sets.")
        self._source = resolve(plan.model, "MODEL", settings.tokenizer)

    def run(self, destination: Destination, reuse: bool = False) -> Run:
        """With `reuse`, a finished run at the destination is returned if it had the same inputs."""
        from remnant.backends.hf.model import Model  # it imports torch

        plan = self._plan
        settings = self._settings
        with destination.working():
            start = Model(self._source, settings.device, settings.dtype, settings.trust_remote_code)
            work = destination.scratch / self._training_digest(start.describe())
            identity = joined_digest([work.name, json.dumps([plan.metrics, self._data_inputs])])
            if reuse and destination.path.is_dir():
                finished = Run.load(destination.path)
                if finished.study["identity"] == identity:
                    return finished

            steps, last_model = self._follow_requests(work, destination.partial)
            if plan.is_sequential:  # only the last model, which has unlearned every request, is kept
                shutil.move(last_model.path, destination.partial / "model")
            inputs: Inputs = {
                "models": {"start": start.describe()},
                "data": self._data_inputs,
                "settings": last_model.inputs["settings"] | {"limit": settings.limit, "metrics": plan.metrics},
            }
            study = {
                "protocol": plan.name,
                "method": name_of(self._method),
                "settings": self._method.model_dump(mode="json"),
                "steps": steps,
                "identity": identity,
            }
            return finish(destination, Summary(kind="protocol", inputs=inputs, study=study))

    def _training_digest(self, start_model: object) -> str:
        """A hash of all that the unlearned models depend on."""
        identity = [
            start_model,
            name_of(self._method),
            self._method.model_dump(),
            digest_of_code(type(self._method)),
            self._forget_sets,
            self._plan.is_sequential,
            sorted(self._training.items()),
        ]
        return joined_digest([json.dumps(identity, default=str)])[:16]

    def _follow_requests(self, work: Path, out: Path) -> tuple[list[dict[str, Any]], Run]:
        """Returns the records of the start and of each request, and the last model."""
        plan = self._plan
        choice = self._choice
        steps = [self._step(0, plan.model, out)]
        parent = plan.model
        for number, request in enumerate(plan.requests, 1):
            progress.notice(f"Request {number} of {len(plan.requests)}: {request}")
            folder = work / f"model-{number}"
            if (folder / "run.json").is_file():
                model = Run.load(folder)
            else:
                model = unlearn(parent, request, folder, method=choice.method, set=choice.set, **self._training)
            steps.append(self._step(number, model, out))
            if plan.is_sequential:
                parent = model
        return steps, model

    def _step(self, number: int, model: ModelArgument, out: Path) -> dict[str, Any]:
        """Measures the model after this many requests, and returns its record."""
        run = evaluate(model, self._plan.data, out / f"eval-{number}", metrics=self._plan.metrics, **self._measuring)
        digest = run.inputs["models"]["candidate"]["sha256"]
        step: dict[str, Any] = {"request": number, "tokens": 0, "model_sha256": digest}
        if number:
            step["tokens"] = model.training.get("forget_tokens", 0)
            step["data"] = self._forget_sets[number - 1]
            step["start_sha256"] = model.inputs["models"]["start"]["sha256"]
        step["metrics"] = {name: estimate.model_dump() for name, estimate in run.metrics.items()}
        return step


def _forget_set(request: PathLike, settings: Settings) -> dict[str, Any]:
    """A request's name, and the hashes of its rows and its passages."""
    data = settings.load_data(request, ["forget"], training=True)
    if not data.passages.get("forget"):
        loading.require_rows(data, "forget")
    inputs = data_inputs(data, None)
    rows = inputs["splits"].get("forget")
    passages = inputs.get("passages", {}).get("forget")
    return {"name": data.name, "content": [rows, passages]}
