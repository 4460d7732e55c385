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
from remnant.render.sweep import settings_line
from remnant.steps.options import Settings, TrainingSettings
from remnant.steps.training.methods import methods, name_of
from remnant.study.studyfile import Strict, StudyConfig, errors_in, plugin_name
from remnant.train.method import BaseMethod, WeightEdit

_NOT_TUNED = (*Settings.model_fields, "parallel", "tensorboard")
TRAINING_KEYS = [key for key in TrainingSettings.model_fields if key not in _NOT_TUNED]
"""The training options that a study may set or tune."""
_PLACEHOLDERS = {"epochs": 1, "lr": 1.0, "schedule": "linear"}
"""Values for the required training options, so that any other can be validated alone."""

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
"""A value for each setting."""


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
    method_class: type[BaseMethod]
    axes: dict[str, list[Any] | Range]
    common: Point
    """The study's training options, which an axis replaces."""

    @property
    def folder_name(self) -> str:
        return safe_name(self.label)[:80]

    def name_of(self, point: Point) -> str:
        return f"{self.label} {settings_line(point)}".strip()

    def identity(self, point: Point) -> list[Any]:
        """All that training at a point depends on, besides the model, the data and the study's options."""
        arguments = self.arguments(point) | {"method": self.method_class.__name__}
        return [digest_of_code(self.method_class), arguments]

    def _is_setting(self, key: str) -> bool:
        """A key that names both a method's setting and a training option is the setting."""
        return key in self.method_class.model_fields

    def is_integer(self, key: str) -> bool:
        schema = self.method_class if self._is_setting(key) else TrainingSettings
        return schema.model_fields[key].annotation in (int, int | None)

    def arguments(self, point: Point) -> dict[str, Any]:
        """The arguments of `unlearn`."""
        arguments: dict[str, Any] = {"method": self.method, "set": {}, **self.common}
        for key, value in point.items():
            if self._is_setting(key):
                arguments["set"][key] = value
            else:
                arguments[key] = value
        return arguments

    def typed(self, key: str, value: Any) -> Any:
        """Validates a value and converts it to the setting's type, as YAML reads 1e-5 as text."""
        schema: Any = TrainingSettings
        required = _PLACEHOLDERS
        if self._is_setting(key):
            schema = self.method_class
            required = {name: self._first(name) for name, field in schema.model_fields.items() if field.is_required()}
        checked = validated(schema, required | {key: value}, "setting")
        return checked.model_dump(mode="json")[key]

    def _first(self, key: str) -> Any:
        if key not in self.axes:
            raise InputError(f"setting {key} is missing. Add it.")
        axis = self.axes[key]
        return axis.low if isinstance(axis, Range) else axis[0]

    def grid(self, budget: int, seed: int) -> list[Point]:
        """Every point, or a random `budget` of them."""
        axes = {key: axis for key, axis in self.axes.items() if isinstance(axis, list)}
        ranges = self.axes.keys() - axes.keys()
        if ranges:
            raise InputError(
                f"{self.label}: {min(ranges)} is a range. List its values, or in a sweep set search: optuna."
            )
        size = math.prod(map(len, axes.values()))
        if size > 10**12:
            raise InputError(f"{self.label}: the grid has over 10^12 points. List fewer values.")
        rng = random.Random(f"{seed} {self.label}")
        numbers = rng.sample(range(size), min(size, budget))
        return [_point_at(number, axes) for number in sorted(numbers)]


def _point_at(number: int, axes: dict[str, list[Any]]) -> Point:
    """The point with this number in the product of the axes, where the last axis changes fastest."""
    point = dict.fromkeys(axes)
    for key, values in reversed(axes.items()):
        number, index = divmod(number, len(values))
        point[key] = values[index]
    return point


def safe_name(name: str) -> str:
    """A name that can be a folder's."""
    return re.sub(r"[^\w.+-]", "_", name).lstrip(".") or "_"


def spaces(given: Any, config: StudyConfig, common: Point) -> list[Space]:
    """Reads the key `methods`: `published`, a list of methods with published grids, or a mapping of methods to axes."""
    axes_by_method = _as_mapping(given)
    if not axes_by_method:
        raise InputError(
            f"{config.name}: methods names none. Write, for example, `methods: {{NPO: {{lr: [1e-5, 2e-5]}}}}`."
        )
    by_folder: dict[str, Space] = {}
    for label, axes in axes_by_method.items():
        with errors_in(f"{config.name}, method {label}"):
            name = plugin_name(label) if isinstance(label, type) else str(label)
            space = _space(name, axes, config, common)
        folder = space.folder_name.casefold()
        if folder in by_folder:
            raise InputError(f"{config.name}: two methods are called {space.label}. Rename one, and give it `method:`.")
        by_folder[folder] = space
    return list(by_folder.values())


def _as_mapping(given: Any) -> Mapping[Any, Any]:
    """The key `methods` in its longest form. It is empty if the key has none of its forms."""
    if given == "published":
        return dict.fromkeys(PUBLISHED, "published")
    if isinstance(given, str):
        return {given: "published"}
    if isinstance(given, list):
        mapping: dict[Any, Any] = {}
        for entry in given:
            mapping.update(entry if isinstance(entry, dict) else {str(entry): "published"})
        return mapping
    return given if isinstance(given, Mapping) else {}


def _space(label: str, given: Any, config: StudyConfig, common: Point) -> Space:
    if given is None:
        given = {}
    elif isinstance(given, str):
        given = {"extends": given}
    elif not isinstance(given, Mapping):
        raise InputError("expected `published`, or settings with their values, such as `lr: [1e-5, 2e-5]`.")
    axes = dict(given)
    method = config.plugin(str(axes.pop("method", label)))
    method_class = methods.get(method)
    if not (isinstance(method_class, type) and issubclass(method_class, BaseMethod)):
        raise InputError("it is not an unlearning method. Make it a subclass of remnant.Method.")
    name = name_of(method_class.model_construct())
    if "method" not in given:
        label = name
    parent = axes.pop("extends", None)
    if parent is not None:
        axes = {**_parent_grid(parent, name), **axes}

    known = list(method_class.model_fields)
    if issubclass(method_class, WeightEdit):  # it does not train
        common = {}
    else:
        known += TRAINING_KEYS
    for key in axes:
        if key not in known:
            raise unknown("setting", str(key), known)
    axes = {key: _axis(key, values) for key, values in axes.items()}
    space = Space(label, method, method_class, axes, common)
    return replace(space, axes={key: _typed_axis(space, key) for key in axes})


def _parent_grid(parent: object, method_name: str) -> Mapping[str, Any]:
    if parent != "published":
        raise unknown("grid", str(parent), ["published"])
    grid = PUBLISHED.get(method_name) or _OTHER_GRIDS.get(method_name)
    if not grid:
        raise InputError("it has no published grid. List its settings, such as `lr: [1e-5, 2e-5]`, or give `{}`.")
    return grid


def _axis(key: str, given: Any) -> list[Any] | Range:
    if isinstance(given, Mapping):
        return validated(Range, given, f"range of {key}:")
    if not isinstance(given, list | tuple):
        return [given]
    if not given:
        raise InputError(f"{key} has no values. List some, or leave it out.")
    return list(given)


def _typed_axis(space: Space, key: str) -> list[Any] | Range:
    """The axis with its values validated, and each only once."""
    axis = space.axes[key]
    if isinstance(axis, Range):
        space.typed(key, axis.low)
        space.typed(key, axis.high)
        return axis
    distinct = []
    for value in axis:
        typed = space.typed(key, value)
        if typed not in distinct:
            distinct.append(typed)
    return distinct


def training_options(content: Mapping[str, Any], place: str) -> Point:
    """The training options among a study's keys, validated. `place` begins the message of an error."""
    given = {key: content[key] for key in TRAINING_KEYS if content.get(key) is not None}
    try:
        checked = validated(TrainingSettings, _PLACEHOLDERS | given, "key")
    except InputError as error:
        raise InputError(f"{place}: {error} Values to try go under each method.") from None
    options = checked.model_dump(mode="json", include=set(given))
    if "track" in given:  # a dump leaves it out, as runs do not store it
        options["track"] = given["track"]
    return options


def split_training_options(config: StudyConfig) -> tuple[StudyConfig, Point]:
    """The study without its training options, and those options."""
    others = {key: value for key, value in config.content.items() if key not in TRAINING_KEYS}
    return replace(config, content=others), training_options(config.content, config.name)
