"""The tables and plots of a report, before they are rendered in any format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from remnant.render.cells import Stored

# The edges of a plot in the HTML report, in pixels.
_LEFT = 56
_RIGHT = 480
_TOP = 12
_BOTTOM = 232
_MOST_INTERVALS = 5  # between the least value of an axis and the greatest
_ROUNDING = 1e-9  # a value that is this close to a tick counts as on it


class Mark(NamedTuple):
    """A point, and the interval of its y."""

    x: float
    y: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, x: float, estimate: Stored) -> "Mark":
        return cls(x, estimate["value"], estimate.get("low"), estimate.get("high"))


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float  # the pixel of the first tick
    end: float  # and that of the last

    def pixel(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def _ticks(values: Sequence[float]) -> list[float]:
    """Two or more round numbers that cover the values. Their step is 1, 2 or 5 times a power of ten."""
    low = min(values, default=0.0)
    high = max(values, default=1.0)
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / _MOST_INTERVALS))
    step = next(power * factor for factor in (1, 2, 5, 10) if span <= _MOST_INTERVALS * power * factor)
    are_counts = high > 1 and all(float(value).is_integer() for value in values)
    if are_counts:
        step = max(step, 1.0)
    first = math.floor(low / step + _ROUNDING)
    last = max(first + 1, math.ceil(high / step - _ROUNDING))
    return [round(multiple * step, 10) for multiple in range(first, last + 1)]


@dataclass(frozen=True)
class Plot:
    x_label: str
    y_label: str
    series: dict[str, list[Mark]]
    """Series are told apart by a number or a shape, so colour is not needed."""
    is_joined: bool = True  # by a line through each series' marks
    has_diagonal: bool = False
    x_names: Sequence[str] = ()  # if x counts categories, from 0

    def axes(self) -> tuple[Axis, Axis]:
        xs = []
        ys = []
        for marks in self.series.values():
            for x, *heights in marks:
                xs.append(x)
                ys += [height for height in heights if height is not None]
        if self.has_diagonal:
            xs = ys = xs + ys
        return Axis(_ticks(xs), _LEFT, _RIGHT), Axis(_ticks(ys), _BOTTOM, _TOP)


@dataclass(frozen=True)
class Section:
    title: str
    table: Sequence[Sequence[str]] = ()  # header first
    note: str = ""
    plot: Plot | None = None
    is_folded: bool = False  # the HTML report shows it folded, and the terminal leaves it out
