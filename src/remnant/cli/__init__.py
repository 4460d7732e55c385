"""Arguments in, exit code out."""

import os
import sys

import typer

from remnant.cli import exits, studies  # noqa: F401 (studies adds its commands)
from remnant.cli.commands import app
from remnant.launch import group

BAD_INPUT = 2


def main() -> None:
    # Logits are large and short-lived. Without huge pages, a CPU spends a third of its time faulting them in.
    if sys.platform == "linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # PyTorch's threads spin while they wait for each other, which on shared cores keeps the awaited one from running.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    group.join()
    exits.guard_the_process()
    exits.finish(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    try:
        typer.main.get_command(app).main(arguments, prog_name="remnant")
    except SystemExit as stop:
        return int(stop.code or 0)
    except ValueError as error:  # InputError is one, and its module is too slow to import for `--help`
        from remnant.errors import InputError
        from remnant.progress import notice

        if not isinstance(error, InputError):
            raise
        notice(f"error: {error}", from_any_process=True)
        return BAD_INPUT
    return 0
