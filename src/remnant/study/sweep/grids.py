"""The settings that a method may be tried at, checked before anything is trained."""

import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import model_validator

from remnant.errors import InputError, unknown, validated
from remnant.registry import digest_of_code
from remnant.render.studies import settings_line
from remnant.steps.options import Settings, TrainingSettings
from remnant.steps.training.methods import methods, name_of
from remnant.study.studyfile import Strict, StudyConfig, errors_in, plugin_name
from remnant.train.method import BaseMethod, WeightEdit

_NOT_TUNED = (*Settings.model_fields, "parallel", "tensorboard")
TRAINING = [key for key in TrainingSettings.model_fields if key not in _NOT_TUNED]

_RATES = [1e-5, 2e-5, 5e-5]
_PLAIN = {"lr": [1e-5, 2e-5, 3e-5, 4e-5, 5e-5], "alpha": [1, 2, 5, 10]}
_PREFERENCE = {"lr": _RATES, "alpha": [1, 2, 5], "beta": [0.05, 0.1, 0.5]}
PUBLISHED: dict[str, Mapping[str, Any]] = {
    "GradDiff": _PLAIN,
    "IdkNLL": _PLAIN,
    "IdkDPO": _PREFERENCE,
    "AltPO": _PREFERENCE,
    "NPO": _PREFERENCE,
    "SimNPO": {"lr": _RATES, "beta": [3.5, 4.5], "delta": [0, 1], "gamma": [0.125, 0.25]},
    "RMU": {"lr": _RATES, "c": [1, 10, 100], "layer": [5, 10, 15]},
    "UNDIAL": {"lr": [1e-5, 1e-4, 3e-4], "alpha": [1, 2, 5], "beta": [3, 10, 30]},
}
"""The eight of OpenUnlearning's leaderboard (arXiv 2506.12618), for Llama-3.2-1B on TOFU."""
_OTHER_GRIDS: dict[str, Mapping[str, Any]] = {
    "WGA": {"alpha": [0.1, 1, 10]},
    "SatImp": {"beta1": [5, 6], "alpha": [0.01, 0.1, 1]},
}

Point = dict[str, Any]


class Range(Strict):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("should have low below high, and above 0 if log is true")
        return self


@dataclass(frozen=True)
class Space:
    """One method, and the values to try for each of its settings."""

    label: str
    method: str
    """As `--method` takes it."""
    recipe: type[BaseMethod]
    axes: dict[str, list[Any] | Range]
    common: Point
    """The study's training options, which an axis replaces."""

    @property
    def folder_name(self) -> str:
        return re.sub(r"[^\w.+-]", "_", self.label).lstrip(".")[:80] or "_"

    def name_of(self, point: Point) -> str:
        return f"{self.label} {settings_line(point)}".strip()

    def identity(self, point: Point) -> list[Any]:
        """All that training at a point depends on, besides the model, the data and the study's options."""
        return [digest_of_code(self.recipe), self.arguments(point) | {"method": self.recipe.__name__}]

    def is_whole(self, key: str) -> bool:
        field = (self.recipe.model_fields if key in self.recipe.model_fields else TrainingSettings.model_fields)[key]
        return field.annotation in (int, int | None)

    def arguments(self, point: Point) -> dict[str, Any]:
        """The arguments of `unlearn`. A key that names both a method's setting and a training option is the setting."""
        own = {key: value for key, value in point.items() if key in self.recipe.model_fields}
        return {"method": self.method, "set": own, **self.common, **{k: point[k] for k in point if k not in own}}

    def typed(self, key: str, value: Any) -> Any:
        """Validates a value and converts it to the setting's type, as YAML reads 1e-5 as text."""
        if key in self.recipe.model_fields:
            schema: Any = self.recipe
            required = {name: self._first(name) for name, field in schema.model_fields.items() if field.is_required()}
        else:
            schema, required = TrainingSettings, {"epochs": 1, "lr": 1.0, "schedule": "linear"}
        return validated(schema, required | {key: value}, "setting").model_dump(mode="json")[key]

    def _first(self, key: str) -> Any:
        if (axis := self.axes.get(key)) is None:
            raise InputError(f"setting {key} is missing. Add it.")
        return axis.low if isinstance(axis, Range) else axis[0]

    def grid(self, budget: int, seed: int) -> list[Point]:
        """Every point, or a random `budget` of them."""
        axes = {key: axis for key, axis in self.axes.items() if isinstance(axis, list)}
        if key := min(self.axes.keys() - axes.keys(), default=None):
            raise InputError(f"{self.label}: {key} is a range. List its values, or in a sweep set search: optuna.")
        size, points = math.prod(map(len, axes.values())), []
        if size > 10**12:
            raise InputError(f"{self.label}: the grid has over 10^12 points. List fewer values.")
        for number in sorted(random.Random(f"{seed} {self.label}").sample(range(size), min(size, budget))):
            point: Point = {}
            for key, values in reversed(axes.items()):
                number, at = divmod(number, len(values))
                point = {key: values[at], **point}
            points.append(point)
        return points


def spaces(given: Any, config: StudyConfig, common: Point) -> list[Space]:
    """Reads the key `methods`: `published`, a list of methods with published grids, or a mapping of methods to axes."""
    if given == "published":
        given = list(PUBLISHED)
    if isinstance(given, str | list):
        names = [given] if isinstance(given, str) else given
        given = {k: v for one in names for k, v in (one if isinstance(one, dict) else {str(one): "published"}).items()}
    if not (isinstance(given, Mapping) and given):
        raise InputError(
            f"{config.name}: methods names none. Write, for example, `methods: {{NPO: {{lr: [1e-5, 2e-5]}}}}`."
        )
    found: dict[str, Space] = {}
    for label, axes in given.items():
        with errors_in(f"{config.name}, method {label}"):
            space = _space(plugin_name(label) if isinstance(label, type) else str(label), axes, config, common)
        if found.setdefault(space.folder_name.casefold(), space) is not space:
            raise InputError(f"{config.name}: two methods are called {space.label}. Rename one, and give it `method:`.")
    return list(found.values())


def _space(label: str, given: Any, config: StudyConfig, common: Point) -> Space:
    given = {"extends": given} if isinstance(given, str) else {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError("expected `published`, or settings with their values, such as `lr: [1e-5, 2e-5]`.")
    axes = dict(given)
    method = config.plugin(str(axes.pop("method", label)))
    recipe = methods.get(method)
    if not (isinstance(recipe, type) and issubclass(recipe, BaseMethod)):
        raise InputError("it is not an unlearning method. Make it a subclass of remnant.Method.")
    name = name_of(recipe.model_construct())
    if (parent := axes.pop("extends", None)) is not None:
        grids = PUBLISHED | _OTHER_GRIDS
        if parent != "published":
            raise unknown("grid", str(parent), ["published"])
        if name not in grids:
            raise InputError("it has no published grid. List its settings, such as `lr: [1e-5, 2e-5]`, or give `{}`.")
        axes = {**grids[name], **axes}
    training, common = ([], {}) if issubclass(recipe, WeightEdit) else (TRAINING, common)
    for key in axes:
        if key not in recipe.model_fields and key not in training:
            raise unknown("setting", str(key), [*recipe.model_fields, *training])
    axes = {key: _axis(key, values) for key, values in axes.items()}
    space = Space(label if "method" in given else name, method, recipe, axes, common)
    for key, axis in space.axes.items():
        if isinstance(axis, Range):
            space.typed(key, axis.low), space.typed(key, axis.high)
        else:
            typed = [space.typed(key, value) for value in axis]
            axis[:] = [value for at, value in enumerate(typed) if value not in typed[:at]]
    return space


def _axis(key: str, given: Any) -> list[Any] | Range:
    if isinstance(given, Mapping):
        return validated(Range, given, f"range of {key}:")
    if isinstance(given, list | tuple) and not given:
        raise InputError(f"{key} has no values. List some, or leave it out.")
    return list(given) if isinstance(given, list | tuple) else [given]


def training_options(content: Mapping[str, Any], what: str) -> Point:
    """The training options among a study's keys, validated."""
    given = {key: content[key] for key in TRAINING if content.get(key) is not None}
    try:
        checked = validated(TrainingSettings, {"epochs": 1, "lr": 1.0, "schedule": "linear"} | given, "key")
    except InputError as error:
        raise InputError(f"{what}: {error} Values to try go under each method.") from None
    return checked.model_dump(mode="json", include=set(given)) | {key: given[key] for key in given.keys() & {"track"}}


def split_training_options(config: StudyConfig) -> tuple[StudyConfig, Point]:
    """The study without its training options, and those options."""
    others = {key: value for key, value in config.content.items() if key not in TRAINING}
    return replace(config, content=others), training_options(config.content, config.name)
