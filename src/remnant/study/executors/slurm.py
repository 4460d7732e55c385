"""Tasks as Slurm job arrays. The study's folder must be one that the nodes share."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.errors import InputError, first_line
from remnant.study.executors.tasks import Task
from remnant.study.studyfile import StudySettings
from remnant.wording import counted

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001
_LONGEST_PAUSE = 30  # seconds between polls
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")
"""Prefixes of the environment variables by which a user chooses a cluster. They describe no allocation."""
_FILE_DELAY = 60
"""Seconds that a file written on a node can take to show on a network file system."""


def require_cluster() -> None:
    if not find_spec("submitit"):
        raise InputError("--executor slurm needs submitit. Run: pip install submitit")
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
        raise InputError("--executor slurm: sbatch is not on this machine. Run this on a login node, or use local.")


def run(tasks: Sequence[Task], settings: StudySettings, logs: Path) -> Iterator[tuple[Task, str]]:
    """Each task as it ends, with the error to report if it saved no outcome. Closing this cancels the other jobs."""
    for start in range(0, len(tasks), _LARGEST_ARRAY):
        batch = tasks[start : start + _LARGEST_ARRAY]
        jobs = _submit(batch, settings, logs)
        array_id = jobs[0].job_id.partition("_")[0]
        progress.notice(f"Slurm job {array_id} has {counted(len(batch), 'task')}. The logs are in {logs}.")
        waiting = dict(zip(jobs, batch, strict=True))
        try:
            yield from _watch(array_id, waiting)
        finally:
            if waiting:
                subprocess.run(["scancel", array_id], check=False, capture_output=True)


def _submit(tasks: Sequence[Task], settings: StudySettings, logs: Path) -> list[Any]:
    submitit = import_module("submitit")
    resources = settings.slurm
    parameters = {
        "job_name": "remnant",
        "stderr_to_stdout": True,
        "partition": resources.partition,
        "account": resources.account,
        "time": resources.minutes,
        "cpus_per_task": resources.cpus,
        "gpus_per_node": resources.gpus,
        "mem": resources.memory,
        "array_parallelism": settings.jobs,
        "setup": list(resources.setup),
        "additional_parameters": resources.sbatch,
    }
    executor = submitit.SlurmExecutor(str(logs).replace("%", "%%"))
    executor.update_parameters(**{key: value for key, value in parameters.items() if value})
    cluster = {name: value for name, value in os.environ.items() if name.startswith(_CLUSTER_VARIABLES)}
    try:
        with submitit.helpers.clean_env():  # or a study that is itself a job would pass on its allocation
            os.environ.update(cluster)
            return list(executor.map_array(Task.perform, tasks))
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {first_line(error)}. Check the keys under `slurm:`.") from None


def _watch(array_id: str, waiting: dict[Any, Task]) -> Iterator[tuple[Task, str]]:
    """Takes each job out of `waiting` as it ends.

    It polls `squeue`. Submitit polls `sacct`, so without accounting it would wait for a killed job for ever.
    """
    started = time.monotonic()
    left_queue_at: dict[Any, float] = {}
    while True:
        queued = _queued(array_id)
        now = time.monotonic()
        for job, task in list(waiting.items()):
            if queued is not None and job.job_id not in queued:
                left_queue_at.setdefault(job, now)
            is_overdue = now - left_queue_at.get(job, now) > _FILE_DELAY
            if task.outcome() or is_overdue:
                del waiting[job]
                with suppress(OSError), task.log.open("ab") as log:
                    log.write(job.paths.stdout.read_bytes())
                yield task, f"Slurm job {job.job_id} ended without a result; it may need more minutes or memory"
        if not waiting:
            return
        pause = 0.5 + (now - started) / 30  # the longer the jobs run, the less often the controller is asked
        time.sleep(min(_LONGEST_PAUSE, pause))


def _queued(array_id: str) -> set[str] | None:
    """The ids of the array's jobs that wait or run, or None if the controller did not answer."""
    command = ["squeue", "-h", "-r", "-o", "%i", "-j", array_id]
    squeue = subprocess.run(command, capture_output=True, text=True, check=False)
    if squeue.returncode == 0 or "Invalid job id" in squeue.stderr:
        return set(squeue.stdout.split())
    return None
