"""Sending a training's curves to Accelerate's trackers. They get numbers and the method's name, and no text."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from remnant.errors import InputError, described, unknown
from remnant.launch import group
from remnant.steps.options import TrainingSettings, split_names

_PROJECT = "remnant"

Log = Callable[[int, dict[str, float]], None]


def require_trackers(settings: TrainingSettings) -> None:
    names = split_names(settings.track)
    if not names:
        return
    from accelerate import tracking

    known = [name for name in tracking.LOGGER_TYPE_TO_CLASS if name != "tensorboard"]
    for name in names:
        if name == "tensorboard":
            raise InputError("--track tensorboard needs a folder. Give --tensorboard DIR instead.")
        if name not in known:
            raise unknown("tracker in --track", name, known)
        if not find_spec(name):
            raise InputError(f"--track {name} needs its package. Run: pip install {name}")


@contextmanager
def tracked(settings: TrainingSettings, method: str, values: Mapping[str, Any]) -> Iterator[Log | None]:
    """Yields the function that logs a step. Of `values` only numbers are sent, as a setting may name a person."""
    if not (settings.track or settings.tensorboard):
        yield None
        return
    from remnant.backends.hf import collective  # imports torch

    collective.connect()  # or Accelerate would try to, in the leader alone
    numbers = {key: value for key, value in values.items() if isinstance(value, int | float)}
    with ExitStack() as running:
        trackers = _start_trackers(settings, running, {"method": method, **numbers}) if group.leads else []

        def log(step: int, step_values: dict[str, float]) -> None:
            for tracker in trackers:
                tracker.log(step_values, step=step)

        yield log


def _start_trackers(settings: TrainingSettings, running: ExitStack, config: dict[str, Any]) -> list[Any]:
    """They are finished when `running` closes."""
    from accelerate import PartialState, tracking

    PartialState()  # the trackers' own log needs it
    makers = {}  # by the option that asks for each
    for name in split_names(settings.track):
        makers[f"--track {name}"] = partial(tracking.LOGGER_TYPE_TO_CLASS[name], _PROJECT)
    if folder := settings.tensorboard:
        makers[f"--tensorboard {folder}"] = partial(tracking.TensorBoardTracker, "", folder.expanduser())
    trackers = []
    for option, make in makers.items():
        try:
            tracker = make()
            tracker.start()
            running.callback(tracker.finish)
            tracker.store_init_configuration(config)
        except Exception as error:  # each tracker fails in its own way
            raise InputError(f"cannot write to {option} ({described(error)}). Mend that, or leave it out.") from None
        trackers.append(tracker)
    return trackers
