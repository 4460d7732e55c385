"""Where the passes run: in this process, in a pool of processes, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from remnant import progress
from remnant.errors import InputError, first_line
from remnant.launch import safe_path
from remnant.records.streams import PART_BYTES

T = TypeVar("T")
_CONNECT_SECONDS = 10
_SENT_AHEAD = 2  # tasks for each helper, so that it has one to go on with while this process is busy


class Workers:
    def __init__(self, executor: Executor | None = None, helpers: int | None = None) -> None:
        """`helpers` is the number of the executor's processes, if this process is to take tasks too."""
        self._executor = executor
        self._helpers = helpers

    def map(
        self, label: str, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], sizes: Sequence[int]
    ) -> Iterator[T]:
        """The results in the order of the tasks, so that nothing depends on who did which. `sizes` are for progress."""
        waiting = deque(tasks)
        begun: deque[Future[T]] = deque()
        try:
            with progress.bar(label, sum(sizes)) as advance:
                for size in sizes:
                    while waiting and not (begun and begun[0].done()):
                        begun.append(self._begin(function, waiting, begun))
                    yield begun.popleft().result()
                    advance(size)
        except BrokenExecutor:
            raise InputError("a worker of the scan died, maybe for lack of memory. Give fewer --workers.") from None
        finally:
            for future in begun:
                future.cancel()

    def _begin(
        self, function: Callable[..., T], waiting: deque[tuple[Any, ...]], begun: Iterable[Future[T]]
    ) -> Future[T]:
        """Sends the next task away, or does it here."""
        task = waiting.popleft()
        if self._executor and self._should_send(begun, is_last=not waiting):
            return self._executor.submit(function, *task)
        future: Future[T] = Future()
        try:
            future.set_result(function(*task))
        except InputError as error:  # an earlier part's error comes first
            future.set_exception(error)
        return future

    def _should_send(self, begun: Iterable[Future[T]], is_last: bool) -> bool:
        """A cluster gets every task. Beside a pool, this process takes one if the helpers have enough, and the last."""
        if self._helpers is None:
            return True
        running = sum(not future.done() for future in begun)
        return not is_last and running < _SENT_AHEAD * self._helpers


@contextmanager
def started(count: int | None, scheduler: str | None, total_bytes: int) -> Iterator[Workers]:
    """With no count, there is a process for each core, unless the files are too small. This process is one of them."""
    if count and scheduler:
        raise InputError("--workers and --scheduler both say where to run. Leave one out.")
    if scheduler:
        with _client(scheduler) as client:
            yield Workers(client.get_executor(pure=False))
        return
    import loky  # unlike the standard pool, it neither forks nor runs the user's script again

    count = count or min(loky.cpu_count(), total_bytes // PART_BYTES)
    helpers = count - 1
    if helpers <= 0:
        yield Workers()
        return
    with safe_path():
        pool = loky.ProcessPoolExecutor(helpers)
        try:
            yield Workers(pool, helpers)
        finally:
            pool.shutdown(kill_workers=True)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. Install it with: pip install "remnant[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach --scheduler {address}: {first_line(error)}. Check the address.") from None
    if not client.nthreads():
        progress.notice(f"Waiting for a worker to join {address}.")
    return client
