"""Scalability and sustainability: the scores after each request."""

from collections.abc import Iterator

from remnant.render import words
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import Estimate, Summary

_NOTES = {
    "scalability": "Each request was unlearned from the untouched model, which is request 0.",
    "sustainability": "Each request was unlearned from the model that the one before left. Request 0 is untouched.",
}


def sections(run: Summary) -> Iterator[Section]:
    protocol, steps = run.study["protocol"], run.study["steps"]
    scores = [{name: Estimate(**value) for name, value in step["metrics"].items()} for step in steps]
    across = "tokens" if protocol == "scalability" else "request"
    series = {
        name: [
            Mark(step[across], found.value, found.low, found.high)
            for step, one in zip(steps, scores, strict=True)
            if (found := one[name]).value is not None
        ]
        for name in scores[0]
    }
    rows = [
        [str(step["request"]), f"{step['tokens']:,}", *map(words.estimate, one.values())]
        for step, one in zip(steps, scores, strict=True)
    ]
    yield Section(
        f"{protocol.capitalize()} of {run.study['method']}",
        [["Request", "Tokens", *series], *rows],
        _NOTES[protocol],
        Plot("tokens to forget" if across == "tokens" else "requests so far", "score", series),
    )
