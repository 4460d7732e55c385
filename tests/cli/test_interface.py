"""What the user docs of a release show keeps working: nothing in its snapshot may go or change. All else may.

At a release, `python tests/cli/test_interface.py > tests/released/interface.json` takes the next snapshot.
"""

import inspect
import json
import re
from pathlib import Path

import pytest
import typer

import remnant
from remnant.cli import app
from remnant.cli.running import EXIT_CODES
from remnant.gate.policy import policies
from remnant.runs.schema import Check, Item, Summary
from remnant.steps.options import Options

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
USER_DOCS = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
PAGES_OF_PART = {
    "python": ["python.md", "extending.md", "reference.md"],
    "policy keys": ["policies.md"],
    "stored keys": ["reference.md"],
}
"""The names of these parts are common words, which may mean something else on another page."""


# Each of these yields pairs: an entry of the snapshot, and the name that the docs must show for it to be frozen.


def signatures():
    for name in remnant.__all__:
        thing = getattr(remnant, name)
        if inspect.isclass(thing):
            yield name, name
            for kind in thing.__mro__:
                if kind.__module__.startswith("remnant"):
                    yield from ((f"{name}.{key}", key) for key in vars(kind) if not key.startswith(("_", "model_")))
            continue
        for index, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = index if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
            entry = f"{name}({parameter.name}) {place}"
            yield f"{entry} required", parameter.name  # a call that gives it works whether or not it must
            if parameter.default is not parameter.empty:
                yield f"{entry} {parameter.default!r}", parameter.name
    for name in Options.__annotations__:
        yield f"**options {name}", "--" + name.replace("_", "-")


def options():
    for name, command in COMMANDS.items():
        arguments = [parameter for parameter in command.params if not parameter.opts[0].startswith("-")]
        for index in range(len(arguments)):
            yield f"{name} argument {index}", name
        for parameter in command.params:
            if parameter not in arguments:
                flag = parameter.opts[0]
                yield (f"{name} {flag}" if parameter.is_flag else f"{name} {flag} VALUE"), flag


def required_options():
    for name, command in COMMANDS.items():
        required = [parameter.opts[0] for parameter in command.params if parameter.required]
        yield f"{name}: {sorted(flag for flag in required if flag.startswith('-'))}", name


def stored_keys():
    for kind in (Summary, Check, Item):
        yield from ((f"{kind.__name__}.{key}", key) for key in kind.model_fields)


def interface():
    """part -> entry -> name"""
    parts = {
        "python": dict(signatures()),
        "options": dict(options()),
        "required options": dict(required_options()),
        "exit codes": {f"{verdict} {code}": "audit" for verdict, code in EXIT_CODES.items()},
        "policy keys": {key: key for key in policies.get("standard").model_dump()},
        "stored keys": dict(stored_keys()),
    }
    for kind, names in remnant.list_available().items():
        parts[kind] = {name: name for name in names}
    # The docs give a family of metrics once: `SPLIT/rouge`, or `mia/NAME_tpr_at_1`.
    parts["metrics"] = {name: re.sub(r".*/|(_reverse)?_tpr_at_\d", "", name) for name in parts["metrics"]}
    return parts


def names_shown(pages):
    """The words that stand in code, or head a row of a table."""
    text = "\n".join(page.read_text() for page in pages)
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`|\n\| [\w, -]+ (?=\|)", text, re.DOTALL))
    return set(re.findall(r"[\w-]+", code))


def snapshot():
    flags = {name for name in names_shown(USER_DOCS) if name.startswith("--")}
    frozen = {}
    for part, entries in interface().items():
        pages = [ROOT / "docs" / name for name in PAGES_OF_PART.get(part, ())]
        shown = flags | names_shown(pages or USER_DOCS)
        frozen[part] = sorted(entry for entry, name in entries.items() if name in shown)
    return frozen


@pytest.mark.parametrize("part", interface())
def test_nothing_that_was_released_and_documented_is_gone(part):
    released = json.loads((ROOT / "tests/released/interface.json").read_text())
    assert released[part]
    assert sorted(set(released[part]) - set(interface()[part])) == []


def test_a_snapshot_leaves_out_what_the_docs_do_not_show():
    assert {"Run.load", "Run.at"} <= interface()["python"].keys()
    assert {"Run.load", "Run.at"}.intersection(snapshot()["python"]) == {"Run.load"}


if __name__ == "__main__":
    print(json.dumps(snapshot(), indent=1))
