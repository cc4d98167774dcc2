"""Dask workers against threads, a table larger than a worker, and the cost model of docs/scale.md.

``memory`` needs 8 GB. ``SCALE=0.05`` tries the script out at a twentieth of the size.
"""

import os
import resource
import time
from functools import partial

from harness import main, report

# isort: split
import dask.array as da
import numpy as np
from scipy.spatial.distance import cdist

from nearkin import KNNRegressor
from nearkin.cluster import search
from nearkin.cluster.connection import FAN_IN, connect, task
from nearkin.search import SearchRequest

SCALE = float(os.environ.get("SCALE", 1))
K, COLUMNS, THREADS = 10, 64, 2
NEIGHBOUR_BYTES = 40  # a distance, a run's start and length, a row number and one target


def table(rows, chunk, seed):
    """Independent columns, which no tree can prune: every query meets every row."""
    return da.random.default_rng(seed).standard_normal((rows, COLUMNS), chunks=(chunk, COLUMNS))


def timed(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def spent(client):
    """Return the bytes that the workers have sent each other so far, and their CPU seconds."""
    each = client.run(
        lambda dask_worker: (dask_worker.transfer_outgoing_bytes_total, time.process_time())
    )
    return np.sum(list(each.values()), 0)


def unit_costs(client, model, queries):
    """Return the seconds to merge one neighbour, and those that Dask spends on one task."""
    base = model.training_set_
    fitted = model.snapshot()
    _, result = next(base.results(fitted.request(queries[:1000]), fitted.head))
    merging = min(timed(lambda: search._merge(*[result] * FAN_IN))[0] for _ in range(5))
    idle = [task(partial(abs, number)) for number in range(500)]
    return merging / (FAN_IN * 1000 * K), timed(lambda: client.compute(idle, sync=True))[0] / 500


def check_costs(name, client, model, queries, pair):
    """Predict from shards, and print the cost model's time and bytes beside those measured."""
    base, workers, count = model.training_set_, len(client.nthreads()), len(queries)
    merge, overhead = unit_costs(client, model, queries)
    before = spent(client)
    seconds, predictions = timed(lambda: model.predict(queries))
    moved, cpu = spent(client) - before
    size, blocks = len(base.shards), len(base.blocks(count, K, None))
    results = size + (size > FAN_IN) * size / (FAN_IN - 1)
    compute = count * base.n_rows * pair / THREADS
    merging, tasks = count * K * results * merge / THREADS, blocks * (results + 3) * overhead
    sent = count * (workers - 1) * (8 * COLUMNS + K * NEIGHBOUR_BYTES * results / workers)
    units = (
        f"{pair * 1e9:.2f} ns a pair, {merge * 1e9:.0f} ns a merge, {overhead * 1e3:.1f} ms a task"
    )
    report(name, "unit costs", units)
    parts = f"{compute:.1f} + {merging:.2f} + {tasks:.2f} s"
    took = f"measured {seconds:.1f} s, workers' CPU {cpu / THREADS:.1f} s a core"
    report(name, "compute + merge + tasks", f"model {parts}", took)
    report(name, "between workers", f"model {sent / 1e6:.1f} MB", f"measured {moved / 1e6:.1f} MB")
    return seconds, predictions


def memory():
    """Run first: the client's peak is that of the whole process, the scheduler included."""
    rows, limit, workers, size = int(7_000_000 * SCALE), 3e9, 4, 28
    X = da.random.default_rng(0).random((rows, COLUMNS), chunks=(rows // size, COLUMNS))
    queries = np.random.default_rng(1).random((8000, COLUMNS))
    with connect("local", n_workers=workers, threads_per_worker=1, memory_limit=limit) as client:
        fitting, model = timed(lambda: KNNRegressor(K, scale=None).fit(X, X[:, 0]))
        held = f"{X.nbytes / 1e9:.2f} GB on {workers} workers of {limit / 1e9:.0f} GB"
        report("memory", held, f"fitted in {fitting:.0f} s")

        def pair_seconds(shard):
            points = shard.points.take(slice(len(queries)))._replace(numbers=queries)
            start = time.thread_time()
            shard.index.search(SearchRequest(points, K, n_jobs=1))
            return (time.thread_time() - start) / (len(queries) * len(shard.table))

        model.predict(queries[:100])  # load the kernels
        pair = client.submit(pair_seconds, model.training_set_.shards.futures[0]).result()
        _, predictions = check_costs("memory", client, model, queries, pair)
        found = np.vstack(model.training_set_.shards.map(partial(naive_nearest, queries[0])))
        np.testing.assert_allclose(predictions[0], found[np.argsort(found[:, 0])[:K], 1].mean())
        largest = max(client.run(peak_bytes).values())
    report("memory", "fullest worker", f"{largest / 1e9:.2f} GB")
    share = f"{peak_bytes() / 1e6:.0f} MB, {peak_bytes() / X.nbytes:.1%}"
    report("memory", "client", share, "target under 10%")


def naive_nearest(query, shard):
    """Return the distances and targets of a shard's nearest rows, without nearkin's search."""
    rows = shard.table.matrix
    distances = cdist([query], rows)[0]
    return np.column_stack([distances, rows[:, 0]])[np.argsort(distances)[:K]]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def throughput():
    """Two one-thread workers against two threads, on about 32 seconds of queries."""
    X = table(1_000_000, 500_000, seed=0)
    rows = X.compute()
    local = KNNRegressor(K, n_jobs=THREADS).fit(rows, rows[:, 0])
    local.predict(rows[:2000])  # build the index
    trial = table(8000, 8000, seed=2).compute()
    count = int(32 * SCALE * len(trial) / timed(lambda: local.predict(trial))[0])
    lazy = table(count, -(-count // 16), seed=1)
    queries = lazy.compute()
    threads, expected = timed(lambda: local.predict(queries))
    report("throughput", f"{count:,} queries, 1,000,000 x {COLUMNS}", f"threads {threads:.1f} s")

    def show(name, seconds, predictions):
        np.testing.assert_allclose(predictions, expected, atol=1e-12)
        report("throughput", name, f"{seconds:.1f} s", f"{threads / seconds:.0%}", "target 80%")

    with connect("local", n_workers=THREADS, threads_per_worker=1) as client:
        model = KNNRegressor(K).fit(X, X[:, 0])
        model.predict(queries[:100])  # load the kernels
        show("many queries, model sent", *timed(lambda: local.predict(lazy).compute()))
        pair = threads * THREADS / (count * len(rows))
        show("two shards", *check_costs("throughput", client, model, queries, pair))


CASES = {"memory": memory, "throughput": throughput}

if __name__ == "__main__":
    main(CASES)
