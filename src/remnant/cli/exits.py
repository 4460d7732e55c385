"""How a command may end: never with 0 before it has a result, and never with somebody's data in a traceback."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import NoReturn

from typer import Exit

CRASH = 1
_status = CRASH  # what the command would exit with if it were stopped now


@contextmanager
def no_early_exit() -> Iterator[None]:
    """A plugin, or a library that it uses, may try to end the process."""
    try:
        yield
    except (SystemExit, Exit) as stop:
        from remnant.errors import InputError, described

        raise InputError(f"a plugin tried to exit before there was a result: {described(stop)}.") from None


def guard_the_process() -> None:
    """For the command's own process. `os._exit` raises nothing that could be caught, so its code is replaced."""
    real_exit = os._exit
    own_process = os.getpid()

    def guarded(status: int) -> NoReturn:
        if status == 0 and os.getpid() == own_process:  # a forked worker may end as it likes
            status = _status
            if status == CRASH:
                print("error: a plugin ended the process before there was a result.", file=sys.stderr, flush=True)
        real_exit(status)

    os._exit = guarded
    sys.excepthook = _print_crash


def finish(status: int) -> NoReturn:
    global _status
    _status = status
    sys.exit(status)


def _print_crash(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    from remnant.errors import described, shows_messages

    if shows_messages():
        traceback.print_exception(error)
    else:
        places = "".join(traceback.format_tb(frames))
        print(f"Traceback (most recent call last):\n{places}{described(error)}", file=sys.stderr)
