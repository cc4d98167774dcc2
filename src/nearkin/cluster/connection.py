"""Reach a Dask cluster, and hand it work.

Nothing is scattered. Every value on a worker comes from a task that the scheduler remembers, so
that it can be made again when the worker dies.
"""

import logging
import pickle
import pkgutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

import nearkin
from nearkin._utils.errors import NearkinWarning, collecting_notices, notify

try:
    import cloudpickle  # type: ignore[import-untyped]
    import dask
    import distributed
    from dask.base import annotate
    from dask.delayed import delayed
except ImportError as error:
    raise ImportError("A cluster needs Dask: pip install 'nearkin[dask]'.") from error

Client = Any
"""A ``distributed.Client``. Most of its methods have no annotations."""

Lazy = Any
"""A Dask ``Delayed`` or ``Future``: a value that a worker has computed, or will."""

FAN_IN = 8
"""How many results one step of a tree joins."""

QUIET_WAIT = 10
"""Seconds to wait for a cluster's first worker before saying so."""


@contextmanager
def connect(address: str, **local: Any) -> Iterator[Client]:
    """Yield a client of the scheduler at ``address``, or with ``"local"``, of a new cluster.

    That cluster listens on 127.0.0.1 only, has no dashboard, and ends with the block. ``local``
    goes to Dask's ``LocalCluster``.
    """
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            # With no dashboard to show it, sampling the workers' stacks is time lost.
            stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
            unseen = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            settings = {"silence_logs": logging.CRITICAL, "scheduler_kwargs": unseen} | local
            cluster = distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **settings)
            target = stack.enter_context(cluster)
        try:
            client = stack.enter_context(distributed.Client(target))
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {address!r} ({error}). Give the address that "
                "`dask scheduler` prints, or 'local' to start a cluster on this machine."
            ) from None
        try:
            yield client
        except distributed.KilledWorker as error:
            raise ConnectionError(
                "One task has ended several workers, most likely for want of memory. Add workers, "
                "or give each more."
            ) from error


def current() -> Client:
    """Return Dask's current client, or None."""
    try:
        return distributed.get_client()
    except ValueError:
        return None


def ready(client: Client = None) -> Client:
    """Return the client, by default the current one, once its cluster can run this nearkin."""
    client = client or current()
    if client is None or client.status != "running":
        raise ConnectionError(
            "Shards live on a Dask cluster, and no client is open. Make one with "
            "dask.distributed.Client(address), or give the command --cluster."
        )
    if not client.nthreads():
        _wait_for_worker(client)
    question = pkgutil.resolve_name, "nearkin:__version__"  # which needs no nearkin to unpickle
    answers = client.run(*question, on_error="return")
    versions = {f"worker at {address}": answer for address, answer in answers.items()}
    try:
        versions["scheduler"] = client.run_on_scheduler(*question)
    except ImportError as error:
        versions["scheduler"] = error
    for who, version in versions.items():
        # A worker that has just died gives a network error, and Dask will do without it.
        if isinstance(version, str | ImportError) and version != nearkin.__version__:
            has = f"nearkin {version}" if isinstance(version, str) else f"no nearkin ({version})"
            raise ImportError(
                f"The {who} has {has}. Install nearkin[dask]=={nearkin.__version__} on the "
                "scheduler and on every worker."
            )
    return client


def _wait_for_worker(client: Client) -> None:
    """Run an empty task, since an adaptive cluster starts a worker only when there is work.

    How long that may take is left to Dask's ``distributed.scheduler.no-workers-timeout``.
    """
    first = client.submit(int, pure=False)
    try:
        distributed.wait(first, timeout=QUIET_WAIT)
    except TimeoutError:
        notify(
            f"Waiting for a worker to join the scheduler at {client.scheduler.address}. If the "
            "cluster does not start its own, start some with `dask worker`."
        )
    if isinstance(error := first.exception(), distributed.scheduler.NoWorkerError):
        raise ConnectionError(
            f"The scheduler at {client.scheduler.address} has no workers. Start some with "
            "`dask worker`, or raise Dask's distributed.scheduler.no-workers-timeout."
        ) from error


def task(function: Callable[..., Any], *inputs: Lazy) -> Lazy:
    """Return the lazy result of a function of other lazy results.

    Bind constants with `functools.partial`: Dask would take them apart, looking for tasks.
    """
    return delayed(function, pure=False)(*inputs)


def holders(client: Client, futures: Sequence[Any]) -> list[list[str]]:
    """Wait for futures, and return the workers that hold each."""
    distributed.wait(futures)
    workers = client.who_has(futures)
    return [list(workers.get(future.key, ())) for future in futures]


def task_at(workers: Sequence[str], function: Callable[..., Any], *inputs: Lazy) -> Lazy:
    """Return a `task` for one of these workers, or for any if they are gone."""
    with annotate(workers=list(workers), allow_other_workers=True):
        return task(function, *inputs)


def tree(join: Callable[..., Any], parts: Sequence[Any], root: Callable[..., Any]) -> Any:
    """Join lazy parts in order, `FAN_IN` at a time, until ``root`` can take those that are left."""
    while len(parts) > FAN_IN:
        parts = [task(join, *parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return task(root, *parts)


def given(value: object) -> Lazy:
    """Return a value as a lazy result, for the tasks of one job to share."""
    return task(partial(_given, value))


def _given(value: Any) -> Any:
    return value


class Broadcast:
    """A value that travels without copies of its arrays, and is opened once on each worker.

    A model's rows, points and index are views of one array, which a plain pickle would repeat.
    Dask takes a broadcast for small, and so lets every worker have one.
    """

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        firsts: dict[tuple[int, int], Any] = {}
        self._arrays = [firsts.setdefault((one.ctypes.data, len(one)), one) for one in arrays]

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled, "_arrays": self._arrays}

    @cached_property
    def value(self) -> Any:
        """What was sent."""
        return pickle.loads(self._pickled, buffers=self._arrays)


def send(client: Client, value: object) -> Lazy:
    """Send a value once, and return its lazy `Broadcast` for any number of tasks to use."""
    if client is None:
        return given(Broadcast(value))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(_given, Broadcast(value), pure=False)


def in_order(client: Client, jobs: Iterable[Any], tasks_each: int = 1) -> Iterator[Any]:
    """Yield the results of lazy jobs, running only enough ahead to keep every thread busy."""
    ahead = 2 + 2 * sum(client.nthreads().values()) // tasks_each
    running: deque[Any] = deque()
    for job in jobs:
        running.append(client.compute(job))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def relayed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function on a worker, and have the client show its notices."""
    with collecting_notices() as notices:
        result = function(*arguments, **options)
    for notice in notices:
        distributed.warn(notice, NearkinWarning)
    return result
