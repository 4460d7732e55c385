"""What each of torchrun's two processes runs for `test_processes.py`. They share one start-up, which takes longest.

The argument is a JSON file with four entries, each of which holds commands as lists of arguments:

- `killed_alone`: one for each process, which runs it by itself and is killed in its sixth step.
- `killed_together`: both processes run each of them, and are killed in its sixth step.
- `finished`: both run each of them to its end. What process R prints for the command NAME goes to the file `NAME.R`.
- `last`: a single command, which runs as `python -m remnant` would run it.
"""

import itertools
import json
import multiprocessing
import os
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

import peft  # noqa: F401 (imported once, before the forks)
import torch.distributed

from remnant import cli
from remnant.launch import group
from remnant.steps.training import unlearning  # noqa: F401 (likewise)
from remnant.train.loop import _Trainer


def die_in_the_sixth_step(arguments, meeting_file):
    take_step, calls = _Trainer._take_step, itertools.count(1)

    def killed(*given):
        if next(calls) == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        return take_step(*given)

    _Trainer._take_step = killed
    if meeting_file:  # torchrun's own store serves one group only
        group.join()
        torch.distributed.init_process_group("gloo", meeting_file.as_uri(), world_size=group.size, rank=group.rank)
    cli.run(arguments)


def run_and_kill(arguments, meeting_file=None):
    child = multiprocessing.get_context("fork").Process(target=die_in_the_sixth_step, args=(arguments, meeting_file))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL, (arguments, child.exitcode)


def main(file):
    plan, rank = json.loads(file.read_text()), int(os.environ["RANK"])
    run_and_kill(plan["killed_alone"][rank])
    for number, arguments in enumerate(plan["killed_together"]):
        run_and_kill(arguments, file.with_name(f"meeting-{number}"))
    group.join()
    for name, arguments in plan["finished"].items():
        with file.with_name(f"{name}.{rank}").open("w") as printed, redirect_stdout(printed):
            assert cli.run(arguments) == 0, arguments
    sys.argv[1:] = plan["last"]
    cli.main()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
