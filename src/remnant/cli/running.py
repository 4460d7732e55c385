"""From a command's arguments to its Python function, and from the result to the output and the exit code."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from typer import Exit

import remnant
from remnant.cli.exits import no_early_exit
from remnant.launch import group

if TYPE_CHECKING:
    from remnant.runs.run import Run

EXIT_CODES = {None: 0, "PASS": 0, "FAIL": 10, "INCONCLUSIVE": 11}


def run_command(function: str, arguments: dict[str, Any]) -> None:
    """For a command that makes a run. `arguments` are its `locals()`, with the shared options under `options`."""
    options = arguments.pop("options", {}) | arguments
    show = printer(options.pop("json"))
    run = call(function, **options)
    show(run)
    tries = run.training.get("tries")
    if tries and tries[-1]["verdict"] == "FAIL":  # under `--method auto`, even the retraining failed its audit
        raise Exit(EXIT_CODES["FAIL"])
    raise Exit(EXIT_CODES[run.verdict])


def call(function: str, /, **options: Any) -> "Run":
    """Calls `remnant.<function>` with the options that were given, so that only the function has defaults."""
    if group.size > 1 and function not in ("audit", "evaluate", "finetune", "unlearn"):
        raise remnant.InputError("only audit, eval, finetune and unlearn share their work. Run this without torchrun.")
    given = {name: value for name, value in options.items() if value is not None}
    if len(given.get("data", ())) == 1:
        given["data"] = given["data"][0]
    with guarded_output():
        run: Run = getattr(remnant, function)(**given)
    if not group.leads:  # torchrun stops the leader as soon as another process exits with a code
        raise Exit(0)
    return run


@contextmanager
def guarded_output() -> Iterator[None]:
    """Whatever a library or a plugin prints is not a result, and neither is its exit code."""
    with redirect_stdout(sys.stderr), no_early_exit():
        yield


def printer(as_json: bool, format: str | None = None, subject: str | None = None) -> Callable[["Run"], object]:
    """A function that prints a run. The options are checked now, before any work is done."""
    from remnant.render import outputs, terminal

    outputs.require_statement(format, subject)
    if as_json and format is not None:
        raise remnant.InputError("--json and --format both say what to print. Leave one out.")
    if not as_json and format is None:
        return terminal.show_run
    export = remnant.Run.document if format is None else outputs.exporter(format, subject)
    return lambda run: sys.stdout.buffer.write(export(run).encode())


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def print_lines(*lines: str) -> None:
    from remnant.progress import printable

    print(printable("\n".join(lines)))
