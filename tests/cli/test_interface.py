"""A program written against a release keeps working: nothing in its snapshot may go or change.

At a release, `python tests/cli/test_interface.py > tests/released/interface.json` takes the next snapshot.
"""

import inspect
import json
from pathlib import Path

import pytest
import typer

import remnant
from remnant.cli import app
from remnant.cli.commands import EXIT_CODES
from remnant.gate.policy import policies
from remnant.runs.schema import Check, Item, Summary
from remnant.steps.options import Options


def signatures():
    for name in remnant.__all__:
        thing = getattr(remnant, name)
        if inspect.isclass(thing):
            own = (key for kind in thing.__mro__ if kind.__module__.startswith("remnant") for key in vars(kind))
            yield from (f"{name}.{key}" for key in own if not key.startswith(("_", "model_")))
            continue
        for at, one in enumerate(inspect.signature(thing).parameters.values()):
            place = at if one.kind == one.POSITIONAL_OR_KEYWORD else one.kind.description
            yield f"{name}({one.name}) {place} required"  # a call that gives it works whether or not it must
            if one.default is not one.empty:
                yield f"{name}({one.name}) {place} {one.default!r}"
    yield from (f"**options {name}" for name in Options.__annotations__)


def options():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [one for one in command.params if not one.opts[0].startswith("-")]
        yield from (f"{name} argument {at}" for at in range(len(arguments)))
        for one in (one for one in command.params if one not in arguments):
            yield from (f"{name} {flag}{' VALUE' * (not one.is_flag)}" for flag in one.opts)


def required():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"{name}: {sorted(one.opts[0] for one in command.params if one.required and one.opts[0][0] == '-')}"


def interface():
    parts = {
        "python": signatures(),
        "options": options(),
        "required options": required(),
        "exit codes": (f"{verdict} {code}" for verdict, code in EXIT_CODES.items()),
        "policy keys": (key for _, policy in policies for key in policy.model_dump()),
        "stored keys": (f"{kind.__name__}.{key}" for kind in (Summary, Check, Item) for key in kind.model_fields),
        **remnant.list_available(),
    }
    return {name: sorted(set(entries)) for name, entries in parts.items()}


@pytest.mark.parametrize("part", interface())
def test_nothing_that_was_released_is_gone(part):
    released = json.loads((Path(__file__).parents[1] / "released/interface.json").read_text())
    assert released[part]
    assert sorted(set(released[part]) - set(interface()[part])) == []


if __name__ == "__main__":
    print(json.dumps(interface(), indent=1))
