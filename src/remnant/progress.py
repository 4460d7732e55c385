"""Progress and notices, on standard error so that standard output holds results alone."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from remnant.launch import group

_LOG_EVERY_SECONDS = 15
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CI_COMMAND = re.compile(
    r"(?i):(?=:(error|warning|notice|debug|echo|(end)?group|(add|remove|set|save|stop|internal)-[a-z-]+)(\s|::|$))"
    r"|(?<!\S):(?=:[a-z])|#(?=#(vso)?\[)"
)
"""The first character of a GitHub or Azure log command, anywhere in a line, as wrapping can bring it to the start."""


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot drive a terminal or a CI job."""
    return without_controls(_CI_COMMAND.sub(lambda match: f"\\x{ord(match[0]):x}", text))


def without_controls(text: str) -> str:
    """Control characters, and those that reorder what follows them, are spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def notice(text: str, from_any_process: bool = False) -> None:
    console = Console(stderr=True, quiet=not (group.leads or from_any_process))
    console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def bar(label: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount of work done. Logs get a line now and then instead of a bar."""
    if label is None:
        yield lambda amount: None
        return
    console = Console(stderr=True)
    if not (console.is_terminal and group.leads):
        yield _logger(label, total)
        return
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(printable(label), total=total)
        yield lambda amount: progress.advance(task, amount)


def _logger(label: str, total: int) -> Callable[[int], None]:
    started = last_logged = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last_logged
        done += amount
        now = time.monotonic()
        if done and now - last_logged >= _LOG_EVERY_SECONDS:
            last_logged = now
            seconds_left = round((now - started) * (total - done) / done)
            notice(f"{label}: {done}/{total}, {timedelta(seconds=seconds_left)} left")

    return advance
