"""Tasks in worker processes on this machine."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue

import loky

from remnant.errors import first_line
from remnant.launch import safe_path
from remnant.study.executors import worker
from remnant.study.executors.tasks import NO_RESULT, Task
from remnant.study.studyfile import StudySettings

_EXIT_CODE = re.compile(r"\((-?\d+)\)\}")  # loky gives it only in its message, as in {SIGKILL(-9)}


class Workers:
    """`--jobs` processes. Each runs many tasks, as importing torch can take longer than one task."""

    def __init__(self, settings: StudySettings) -> None:
        self._settings = settings
        self._slots: list[_Slot] = []

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, str]]:
        """Each task as it ends, with the error to report if it saved no outcome."""
        if not self._slots:
            self._slots = [_Slot(environment) for environment in _environments(self._settings)]
        idle: SimpleQueue[_Slot] = SimpleQueue()
        for slot in self._slots:
            idle.put(slot)

        def perform(task: Task) -> tuple[Task, str]:
            slot = idle.get()
            try:
                return task, slot.perform(task)
            finally:
                idle.put(slot)

        threads = ThreadPoolExecutor(len(self._slots))
        with safe_path():
            try:
                for future in as_completed([threads.submit(perform, task) for task in tasks]):
                    yield future.result()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    def stop(self) -> None:
        for slot in self._slots:
            slot.stop()


class _Slot:
    """One process, which is replaced if it dies. It has a pool to itself, since a death fails all of a pool's tasks.

    The pool is loky's, which unlike the standard one neither forks nor runs the user's script again.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._pool: loky.ProcessPoolExecutor | None = None

    def perform(self, task: Task) -> str:
        """Returns the error to report if the task saved no outcome."""
        if self._pool is None:
            self._pool = loky.ProcessPoolExecutor(
                1, env=self._environment, initializer=worker.start, initargs=[os.getpid()]
            )
        try:
            self._pool.submit(worker.perform, task).result()
        except Exception as error:  # not of the task's work, whose errors are in its outcome
            self.stop()
            return _cause_of_death(error)
        return NO_RESULT

    def stop(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(kill_workers=True)


def _cause_of_death(error: Exception) -> str:
    code = _EXIT_CODE.search(str(error))
    if not code:
        return f"its process failed: {first_line(error)}"
    hint = ", perhaps for lack of memory" if code[1] == "-9" else ""
    return f"its process ended with code {code[1]}{hint}"


def _environments(settings: StudySettings) -> list[dict[str, str]]:
    """For each worker, the environment variables that give it its share of the cores and GPUs."""
    jobs = settings.jobs or 1
    if jobs == 1:
        return [{}]
    import torch

    threads = max(1, loky.cpu_count() // jobs)
    shared = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads))}
    gpu_count = torch.cuda.device_count() if settings.device in ("auto", "cuda") else 0
    if gpu_count < 2:
        return [shared] * jobs
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else range(gpu_count)
    return [shared | {"CUDA_VISIBLE_DEVICES": str(gpus[job % gpu_count])} for job in range(jobs)]
