"""The share of each large job in which only one thread can work. It needs Linux, and one core.

nearkin is told that there are 16 CPUs, but its threads are never started, so the main thread does
their tasks. Another thread samples it. A sample is serial if no threads would be running, or if
the main thread holds the GIL, which shows as the sampler blocking once more than it sleeps.
Threads of BLAS and Polars are not seen, so their work counts as serial.
"""

from harness import main, report  # isort: skip

import resource
import sys
import threading
import time
import warnings
from collections import Counter
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import normal, spectrum

import nearkin
from nearkin._utils import parallel

CPUS, INTERVAL = 16, 3e-4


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
        if package == "nearkin":
            return f"{module}.{frame.f_code.co_name}"
        frame = frame.f_back
    return "other"


def serial_seconds(job):
    """Return a job's CPU seconds, and those of them that were serial, by function."""
    worker, done, serial = threading.get_ident(), threading.Event(), Counter()
    clock = partial(time.clock_gettime, time.pthread_getcpuclockid(worker))

    def sample():
        while not done.is_set():
            start, waits = clock(), resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            time.sleep(INTERVAL)
            blocked = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > waits + 1
            if blocked or not UnstartedThread.running:
                serial[innermost(sys._current_frames()[worker])] += clock() - start

    sampler = threading.Thread(target=sample)
    with (
        patch.object(parallel, "Thread", UnstartedThread),
        patch.object(parallel, "_cpus", lambda: CPUS),
        threadpool_limits(1),
    ):
        job()  # compile
        sampler.start()
        start = clock()
        job()
        seconds = clock() - start
        done.set()
        sampler.join()
    return seconds, serial


def measure(name, make_job, target):
    seconds, serial = serial_seconds(make_job())
    worst = ", ".join(f"{where} {part / seconds:.0%}" for where, part in serial.most_common(5))
    report(name, f"{seconds:.2f} s", f"{serial.total() / seconds:.1%}", target, worst)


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


def auto_predict():
    rows, values = table(60_000)
    return partial(nearkin.AutoKNNRegressor().fit(rows[:30_000], values[:30_000]).predict, rows)


def impute():
    rows, _ = table(50_000)
    rows = rows.mask(np.random.default_rng(1).random(rows.shape) < 0.03)
    return partial(nearkin.KNNImputer().fit_transform, rows)


JOBS = {
    "search 200,000 x 32": (partial(search, normal, 200_000, 32, 20_000), "5%"),
    "search 1,000,000 x 3": (partial(search, normal, 10**6, 3, 10**6), "5%"),
    "search 100,000 x 384": (partial(search, spectrum, 100_000, 384, metric="cosine"), "5%"),
    "search 100,000 x 384, 100 queries": (partial(search, normal, 100_000, 384, 100), "5%"),
    "plain fit and predict": (fit_and_predict, "5%"),
    "Auto fit": (auto_fit, "25%"),
    "Auto predict": (auto_predict, "5%"),
    "impute": (impute, "5%"),
}
CASES = {name: partial(measure, name, *job) for name, job in JOBS.items()}

if __name__ == "__main__":
    warnings.simplefilter("ignore", nearkin.NearkinWarning)
    main(CASES)
