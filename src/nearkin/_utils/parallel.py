"""Run tasks that release the GIL on several threads.

Numba's own pools are unsafe under concurrent callers or after fork. These threads live for one
call, so there is no shared state to inherit, and Ctrl-C is seen between tasks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from numbers import Integral
from threading import Lock, Thread
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORTH_THREADS, _SHORT_TASK, _LONG_TASK = 5e-4, 2e-3, 0.25  # seconds
_TASK_OVERHEAD = 2e-4  # seconds for which a task holds the GIL
_LIMITING = Lock()
_spare_threads: ContextVar[int | None] = ContextVar("spare_threads", default=None)


def count_threads(n_jobs: int | None) -> int:
    """Return the threads that ``n_jobs`` asks for, read as scikit-learn reads it."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a count of threads, or -1 for all; got {n_jobs!r}.")
    if n_jobs > 0:
        return n_jobs
    return max(1, _cpus() + 1 + n_jobs)


@cache
def _cpus() -> int:
    """Return the CPUs that this process may use, within any container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def spans(total: int, size: int) -> list[slice]:
    """Cut ``range(total)`` into slices of at most ``size``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def balanced_spans(
    total: int, seconds: float, n_jobs: int | None, most: int = 2**62
) -> list[slice]:
    """Cut ``range(total)`` into tasks of at most ``most`` items, an equal number for each thread.

    An item takes about ``seconds``. A job too short to repay threads is cut only by ``most``.
    """
    if seconds * total <= _WORTH_THREADS:
        return spans(total, most)
    threads, most = count_threads(n_jobs), min(most, max(6, int(_LONG_TASK / seconds)))
    # Tasks queue for the GIL, so the more threads there are, the longer each task must be.
    threads = min(threads, max(2, int((seconds * total / _TASK_OVERHEAD) ** 0.5)))
    to_balance = min(int(seconds * total / (_SHORT_TASK * max(threads / 2, 1))) // threads, 8)
    rounds = max(-(-total // (most * threads)), to_balance)
    return spans(total, -(-total // (rounds * threads)))


def run_tasks(work: Callable[[Task], object], tasks: Sequence[Task], n_jobs: int | None) -> None:
    """Call ``work`` on every task. The first error stops the rest and is raised here."""
    if len(tasks) == 1:
        work(tasks[0])
        return
    pending = iter(tasks)
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            for task in pending:
                if errors:
                    break
                work(task)
        except BaseException as error:
            errors.append(error)

    count = min(count_threads(n_jobs), len(tasks))
    threads = [
        Thread(target=copy_context().run, args=[drain], daemon=True) for _ in range(count - 1)
    ]
    try:  # Ctrl-C may also come while a thread is started or awaited
        for thread in threads:
            thread.start()
        drain()
        for thread in threads:
            thread.join()
    except BaseException as error:
        errors.append(error)
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    if errors:
        raise errors[0]


@contextmanager
def spare_threads(n_jobs: int | None) -> Iterator[None]:
    """Let code that is too deep to be passed ``n_jobs`` use that many threads."""
    token = _spare_threads.set(n_jobs)
    try:
        yield
    finally:
        _spare_threads.reset(token)


def count_spare_threads() -> int:
    """Return the threads that `spare_threads` allows here, counting the caller's own."""
    return count_threads(_spare_threads.get())


def map_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], seconds: float
) -> list[Result]:
    """Return ``work`` of each task, in order, using the `spare_threads` if there are any.

    A task spends about ``seconds`` outside the GIL. Threads that are left over are divided among
    the tasks, for their own use.
    """
    threads = count_spare_threads()
    if threads == 1 or len(tasks) < 2 or seconds < _WORTH_THREADS:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}

    def run(at: int) -> None:
        results[at] = work(tasks[at])

    with spare_threads(max(1, threads // len(tasks))):
        run_tasks(run, range(len(tasks)), threads)
    return [results[at] for at in range(len(tasks))]


def share_out(work: Callable[[slice], object], total: int, seconds: float) -> None:
    """Call ``work`` on spans of ``range(total)``, with the `spare_threads` if there are any.

    An item takes about ``seconds``.
    """
    n_jobs = _spare_threads.get()
    if n_jobs is None or seconds * total < _SHORT_TASK:
        work(slice(0, total))
        return
    with spare_threads(None):
        run_tasks(work, balanced_spans(total, seconds, n_jobs), n_jobs)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS's threads out of a small job: they would go on spinning through the search."""
    if not _LIMITING.acquire(blocking=False):  # overlapping limits would restore each other's
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
