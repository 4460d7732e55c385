"""What runs inside a local worker. It imports little, so that `start` takes effect at once."""

import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING

from remnant.launch import SAFE_PATH

if TYPE_CHECKING:
    from remnant.study.executors.tasks import Task


_POLL_SECONDS = 0.2


def start(study_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the study gets Ctrl-C too, and stops its workers
    os.environ.pop(SAFE_PATH, None)  # it was for starting this process, and is not for the programs that a task runs
    threading.Thread(target=_end_with_study, args=[study_pid], daemon=True).start()


def _end_with_study(study_pid: int) -> None:
    """If the study is killed, its worker must not train on."""
    while os.getppid() == study_pid:
        time.sleep(_POLL_SECONDS)
    os._exit(0)


def perform(task: "Task") -> None:
    """All that the task prints goes to its log."""
    with task.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    task.perform()
    sys.stdout.flush()
