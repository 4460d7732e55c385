"""Runs a study's tasks in worker processes, in this one, or on a Slurm cluster, and skips those that are finished."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from remnant import progress
from remnant.study.executors import slurm
from remnant.study.executors.local import Workers
from remnant.study.executors.tasks import NO_RESULT, Outcome, Task
from remnant.study.studyfile import StudySettings
from remnant.wording import by_count


class Executor:
    """Use it in a `with` block: workers start with the first task, and stop when the block ends."""

    def __init__(self, settings: StudySettings, scratch: Path) -> None:
        self._settings = settings
        self._scratch = scratch
        self._workers = Workers(settings)
        if settings.executor == "slurm":
            slurm.require_cluster()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.stop()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Each distinct task with its outcome, in the order that they end. A failure stops no other task."""
        distinct: dict[Path, Task] = {}
        for task in tasks:
            distinct.setdefault(task.folder, task)

        todo = []
        for task in distinct.values():
            outcome = task.outcome()
            if outcome and outcome.lasting:
                yield task, outcome
                continue
            task.folder.mkdir(parents=True, exist_ok=True)
            if outcome:
                task.reset()
            todo.append(task)
        if len(todo) < len(distinct):
            finished = len(distinct) - len(todo)
            progress.notice(f"{finished} of {len(distinct)} {by_count(finished, 'was', 'were')} finished before.")

        with closing(self._dispatch(todo)) as ended:
            for number, (task, error) in enumerate(ended, 1):
                outcome = task.outcome() or Outcome(error=error, lasting=False)
                state = f"failed: {outcome.error}" if outcome.error else f"done in {outcome.seconds:.0f} s"
                progress.notice(f"[{number}/{len(todo)}] {task.label}: {state}")
                yield task, outcome

    def outcomes(self, tasks: Sequence[Task]) -> list[Outcome]:
        """The outcomes in the order of the tasks."""
        by_folder = {task.folder: outcome for task, outcome in self.run(tasks)}
        return [by_folder[task.folder] for task in tasks]

    def _dispatch(self, tasks: list[Task]) -> Generator[tuple[Task, str]]:
        """Each task as it ends, with the error to report if it saved no outcome."""
        if self._settings.executor == "slurm":
            yield from slurm.run(tasks, self._settings, self._scratch / "slurm")
        elif self._settings.executor == "inline":
            for task in tasks:
                task.perform()
                yield task, NO_RESULT
        elif tasks:
            yield from self._workers.run(tasks)
