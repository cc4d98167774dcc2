"""The share of each large job in which only one thread can work. It needs Linux, and one core.

nearkin is told that there are 16 CPUs, but its threads are never started, so the main thread does
their tasks. A timer of CPU time interrupts it, and a compiled signal handler sees whether it holds
the GIL. Time is serial if it does, if no threads would be running, or if it is the part of a task
that outlasts all the others of its pool. Threads of BLAS and Polars are not seen, so their work
counts as serial. The first case checks the method, on a job whose share is known.
"""

from harness import DATA, main, report  # isort: skip

import ctypes
import os
import signal
import time
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import numba
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import normal, spectrum

import nearkin
from nearkin._utils import parallel
from nearkin._utils.parallel import run_tasks

CPUS, INTERVAL, LEAST_SECONDS = 16, 1e-3, 3.0
HOLDING, NOT_HOLDING = int(signal.SIGUSR1), int(signal.SIGUSR2)

holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
tell_python = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(
    ("PyErr_SetInterruptEx", ctypes.pythonapi)
)


@numba.cfunc("void(intc)")
def on_timer(_):
    """Send Python one signal or the other. It handles that when it next runs a line."""
    tell_python(HOLDING if holds_gil() else NOT_HOLDING)


class UnstartedThread:
    running = 0

    def __init__(self, **_):
        pass

    def start(self):
        UnstartedThread.running += 1

    def join(self):
        UnstartedThread.running -= 1


def innermost(frame):
    """Name the function of nearkin that a thread is in."""
    while frame:
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package == "nearkin" and module != "_utils.parallel":
            return f"{module}.{frame.f_code.co_name}"
        frame = frame.f_back
    return "other"


class Sampler:
    """Counts the samples of a job, and those that are serial, by function."""

    def __init__(self):
        self.total, self.serial = 0, Counter()
        self.lone = Counter()  # those without the GIL, by how many threads would be running
        self.pipe, writing = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writing)  # gets a byte for every signal, even those handled as one
        for number in HOLDING, NOT_HOLDING:
            signal.signal(number, self.count)
        ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(on_timer.address))

    def count(self, _, frame):
        with suppress(BlockingIOError):
            samples, running = os.read(self.pipe, 2**16), UnstartedThread.running
            held = samples.count(HOLDING) if running else len(samples)
            self.total += len(samples)
            self.serial[innermost(frame)] += held
            self.lone[running] += len(samples) - held

    def run_tasks(self, work, tasks, n_jobs):
        """Run a pool's tasks, and count as serial what the longest would do alone."""
        lengths = []

        def timed(task):
            running = UnstartedThread.running
            start, total, lone = time.thread_time(), self.total, self.lone[running]
            work(task)
            share = (self.lone[running] - lone) / max(self.total - total, 1)
            lengths.append((time.thread_time() - start, self.total - total, share))

        run_tasks(timed, tasks, n_jobs)
        if len(lengths) > 1:
            (second, *_), (longest, samples, share) = sorted(lengths)[-2:]
            self.serial["uneven tasks"] += samples * share * (1 - second / longest)


def sample(job):
    """Run a job until there are enough samples; return the CPU seconds of one run, and those."""
    sampler, runs = Sampler(), 0
    with (
        patch.object(parallel, "Thread", UnstartedThread),
        patch.object(parallel, "_cpus", lambda: CPUS),
        threadpool_limits(1),
    ):
        job()  # compile
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
        with patch.object(parallel, "run_tasks", sampler.run_tasks):
            while (seconds := time.thread_time() - start) < LEAST_SECONDS:
                job()
                runs += 1
        signal.setitimer(signal.ITIMER_PROF, 0)
    return seconds / runs, sampler


def measure(name, make_job, target):
    seconds, sampler = sample(make_job())
    serial, total = sampler.serial, sampler.total
    worst = ", ".join(f"{where} {part / total:.0%}" for where, part in serial.most_common(5))
    report(name, f"{seconds:.2f} s", f"{serial.total() / total:.1%}", target, worst)


def known_share():
    """Return tasks that hold the GIL for 0.1 ms, and then release it for 0.3 ms."""

    def seconds_each(loop):
        loop(1)
        start = time.thread_time()
        loop(10**7)
        return (time.thread_time() - start) / 10**7

    @numba.njit(nogil=True)
    def releasing(n):
        root = 1.0
        for _ in range(n):
            root = np.sqrt(root + 1)
        return root

    def holding(n):
        return sum(range(n))

    held, released = int(1e-4 / seconds_each(holding)), int(3e-4 / seconds_each(releasing))
    return partial(run_tasks, lambda _: (holding(held), releasing(released)), range(1000), -1)


def search(data, *shape, metric="euclidean"):
    rows, queries = data(*shape)
    return lambda: nearkin.NearestNeighbors(10, metric=metric).fit(rows).kneighbors(queries)


def table(n):
    """Return made-up rows of eight numbers and two categories, and a target."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((n, 8))).add_prefix("x")
    rows["town"], rows["type"] = (rng.choice(list("abcdefgh"), n) for _ in range(2))
    values = np.sin(rows.x0) * rows.x1 + rows.x2 + (rows.town < "c") + rng.normal(0, 0.1, n)
    return rows, values


def fit_and_predict():
    rows, values = table(200_000)
    return lambda: nearkin.KNNRegressor(10).fit(rows, values).predict(rows[:50_000])


def auto_fit():
    return partial(nearkin.AutoKNNRegressor().fit, *table(100_000))


def auto_fit_adult():
    rows = pd.read_csv(DATA / "adult.csv")
    return partial(nearkin.AutoKNNClassifier().fit, rows.drop(columns="income"), rows.income)


def auto_predict():
    rows, values = table(60_000)
    return partial(nearkin.AutoKNNRegressor().fit(rows[:30_000], values[:30_000]).predict, rows)


def impute():
    rows, _ = table(50_000)
    rows = rows.mask(np.random.default_rng(1).random(rows.shape) < 0.03)
    return partial(nearkin.KNNImputer().fit_transform, rows)


JOBS = {
    "a job that is 25% serial": (known_share, "25%"),
    "search 200,000 x 32": (partial(search, normal, 200_000, 32, 20_000), "5%"),
    "search 1,000,000 x 3": (partial(search, normal, 10**6, 3, 10**6), "5%"),
    "search 100,000 x 384": (partial(search, spectrum, 100_000, 384, metric="cosine"), "5%"),
    "search 100,000 x 384, 100 queries": (partial(search, normal, 100_000, 384, 100), "5%"),
    "plain fit and predict": (fit_and_predict, "5%"),
    "Auto fit": (auto_fit, "25%"),
    "Auto fit, adult": (auto_fit_adult, "25%"),
    "Auto predict": (auto_predict, "5%"),
    "impute": (impute, "5%"),
}
CASES = {name: partial(measure, name, *job) for name, job in JOBS.items()}

if __name__ == "__main__":
    warnings.simplefilter("ignore", nearkin.NearkinWarning)
    main(CASES)
