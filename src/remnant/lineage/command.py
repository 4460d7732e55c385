"""The user's training command: filling it in, running it, and what a lineage may say of it."""

import glob
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from remnant.errors import InputError
from remnant.records.kinds import kind_of

_PLACEHOLDERS = ("{data}", "{base}", "{out}")
_PLACEHOLDER = re.compile("|".join(map(re.escape, _PLACEHOLDERS)))
_OPTION_NAME = re.compile(r"--?[A-Za-z][\w.-]*=?")
_PLAIN_VALUE = re.compile(r"(?i)\d{1,4}|\d?\.?\d{1,6}e-\d|0?\.\d{1,6}|true|false|")
"""A value that is too short to identify anybody, such as 128, 2e-5, 0.05 or true."""
_BETWEEN_PATHS = re.compile(r"""[\s,;:=\[\]()"']+""")
_LIKE_A_PATH = re.compile(r"\w[./]\w|\*")
_LONGEST_PATTERN = 1000  # characters. A longer word with a * in it is not tried as a pattern of files
_EXAMPLE = "-- python train.py {data} {base} {out}"


def checked(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str):
        raise InputError(f"COMMAND is one string, and no shell runs it. Give its words, as in {_EXAMPLE}")
    words = [os.fspath(word) for word in command]
    lacking = [name for name in _PLACEHOLDERS if name not in " ".join(words)]
    if lacking:
        raise InputError(f"COMMAND lacks {' and '.join(lacking)}. It must take all three, as in {_EXAMPLE}")
    if not shutil.which(words[0]):
        raise InputError(f"COMMAND: there is no program {words[0]}. No shell runs it; give its words, as in {_EXAMPLE}")
    return words


def paths_in(command: Sequence[str]) -> list[Path]:
    """The files and folders that it names besides its placeholders: as words, in lists, and by patterns."""
    texts = []
    for word in command:
        texts += [word, word.partition("=")[2]]
    for word in command:
        texts += filter(_LIKE_A_PATH.search, _BETWEEN_PATHS.split(word))
    paths = list(filter(os.path.exists, texts))  # `Path.exists` raises for a long word
    for text in texts:
        if "*" in text and len(text) <= _LONGEST_PATTERN and kind_of(Path(text)):
            paths += sorted(glob.glob(text, recursive=True))  # noqa: PTH207
    return list(map(Path, dict.fromkeys(paths)))


def public(command: Sequence[str]) -> list[str]:
    """The program, the options' names, the placeholders and short numbers. Other words may hold a name or a token."""
    program = Path(command[0]).name
    shown = [program if shutil.which(program) else "…"]
    for word in command[1:]:
        match = _OPTION_NAME.match(word)
        option = match[0] if match else ""
        value = word.removeprefix(option)
        if not _PLAIN_VALUE.fullmatch(value):
            value = "".join(_PLACEHOLDER.findall(value)) or "…"
        shown.append(option + value)
    return shown


def filled(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """A placeholder that has no value stays."""
    return [_PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), word) for word in command]


def run(command: Sequence[str], values: Mapping[str, str], environment: Mapping[str, str]) -> None:
    """`values` are those of the placeholders. The command writes to this process's own output."""
    try:
        process = subprocess.Popen(filled(command, values), env={**os.environ, **environment})
    except OSError as error:
        raise InputError(f"cannot run COMMAND: {error.strerror}. Begin it with its interpreter: {_EXAMPLE}") from None
    code = _wait_for(process)
    if code:
        how = f"exited with {code}" if code > 0 else f"was stopped by signal {-code}"
        raise InputError(f"COMMAND {how}, so no lineage was written. Mend the cause, and run attest again.")


def _wait_for(process: subprocess.Popen[bytes]) -> int:
    """Its exit code. Ctrl-C is passed on, and is raised here only once the process has saved its work and stopped."""
    was_interrupted = False

    def pass_on(number: int, frame: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        if number != signal.SIGINT or not _is_in_the_foreground():
            process.send_signal(number)

    usual_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in (signal.SIGINT, signal.SIGTERM):
            usual_handlers[number] = signal.signal(number, pass_on)
    try:
        code = process.wait()
    finally:
        for number, handler in usual_handlers.items():
            signal.signal(number, handler)
    if was_interrupted:
        raise KeyboardInterrupt
    return code


def _is_in_the_foreground() -> bool:
    """If so, the terminal has sent Ctrl-C to the trainer too, and a second one would cut its saving short."""
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return os.name == "nt"
