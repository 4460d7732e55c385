"""The tables and the curves of `protocol`: the scores after each request."""

from collections.abc import Iterator, Sequence

from remnant.render import compare, words
from remnant.render.cells import Stored
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import Estimate, Summary

_NOTES = {
    "scalability": "Each request was unlearned from the untouched model, which is request 0.",
    "sustainability": "Each request was unlearned from the model that the one before left. Request 0 is untouched.",
}
_X_KEYS = {"scalability": "tokens", "sustainability": "request"}
_X_LABELS = {"scalability": "tokens to forget", "sustainability": "requests so far"}


def sections(run: Summary) -> Iterator[Section]:
    protocol = run.study["protocol"]
    if "methods" in run.study:
        yield from _several_methods(protocol, run.study["methods"])
    else:
        yield _one_method(protocol, run.study["method"], run.study["steps"])


def _one_method(protocol: str, method: str, steps: Sequence[Stored]) -> Section:
    """One plot, with a line for each metric."""
    metrics = steps[0]["metrics"]
    table = [["Request", "Tokens", *metrics], *map(_cells, steps)]
    lines = {metric: _line(protocol, steps, metric) for metric in metrics}
    plot = Plot(_X_LABELS[protocol], "score", lines)
    return Section(f"{protocol.capitalize()} of {method}", table, _NOTES[protocol], plot)


def _several_methods(protocol: str, methods: Stored) -> Iterator[Section]:
    """A plot for each metric, with a line for each method."""
    metrics = next(iter(methods.values()))["steps"][0]["metrics"]
    table = [["Method", "Request", "Tokens", *metrics]]
    for name, method in methods.items():
        table += [[name, *_cells(step)] for step in method["steps"]]
    yield Section(protocol.capitalize(), table, _NOTES[protocol])
    for metric in metrics:
        lines = {name: _line(protocol, method["steps"], metric) for name, method in methods.items()}
        yield Section(f"{metric} by method", plot=Plot(_X_LABELS[protocol], metric, lines))


def _cells(step: Stored) -> list[str]:
    scores = [words.estimate(Estimate(**score)) for score in step["metrics"].values()]
    return [str(step["request"]), f"{step['tokens']:,}", *scores]


def _line(protocol: str, steps: Sequence[Stored], metric: str) -> list[Mark]:
    xs = [step[_X_KEYS[protocol]] for step in steps]
    return compare.line(xs, steps, metric)
