"""Embeddings: inner products, small types of number, and rows that come and go.

    python benchmarks/embeddings.py [WORD ...]

Each loop of changes takes half a minute or more, so only the first runs unless a word names
others: "loop" names them all.
"""

import pickle
import resource
import sys
import time
import tracemalloc
import warnings
from functools import partial

from harness import compare, main, report  # isort: skip

import numpy as np
import polars as pl
from sklearn.base import clone

from nearkin import AutoKNNRegressor, KNNRegressor, NearestNeighbors

N_ROWS, WIDTH = 200_000, 384


def vectors(n_rows, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, WIDTH), np.float32)


def inner_product():
    """Rows of unequal lengths, against the cosine's scan of the same rows."""
    rows, queries = vectors(N_ROWS // 2), vectors(2000, 1)
    rows *= np.random.default_rng(2).lognormal(0, 0.3, (len(rows), 1))

    def search(metric):
        return lambda: NearestNeighbors(10, metric=metric).fit(rows).kneighbors(queries)

    def check(ours, _):
        exact = np.sort(-queries[:8].astype(float) @ rows.T)[:, :10]
        np.testing.assert_allclose(ours[0][:8], exact, rtol=1e-9)

    compare("inner product", search("inner_product"), {"cosine": search("cosine")}, check, "1x")


def sizes():
    for dtype in "int8", "float16", "float32":
        rows = (vectors(N_ROWS // 4) * 20).astype(dtype)
        NearestNeighbors().fit(rows[:999])  # compile
        tracemalloc.start()
        search = NearestNeighbors(metric="inner_product").fit(rows)
        held = tracemalloc.get_traced_memory()[0] / rows.nbytes
        tracemalloc.stop()
        pickled = len(pickle.dumps(search)) / rows.nbytes
        report(
            f"{dtype}: size over the rows'", f"memory {held:.2f}", f"pickle {pickled:.2f}", "", "1"
        )


def memory():
    """Run 100,000 rounds of changes. This goes first, since the process's peak is measured."""
    rng, peaks = np.random.default_rng(0), []
    search = NearestNeighbors().fit(rng.normal(size=(2000, 64)))
    for _ in range(10):
        for at, row in enumerate(rng.normal(size=(10_000, 1, 64))):
            search.add_rows(row).remove_rows(at % 2000)
            if at % 50 == 0:
                search.kneighbors(row)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    growth = f"{peaks[-1] / peaks[0]:.3f}x"
    report("peak memory after 100,000 rounds, over that after 10,000", "", "", growth, "flat")


def loop(name, model, dtype="float32", missing=0.0):
    """Time add one, remove one, query one, over the queries alone, in processor time.

    There are enough rounds for one rebuilding of the index, which is so amortised.
    """
    rng, rounds = np.random.default_rng(3), int(8 * N_ROWS**0.5) + 100
    rows = vectors(N_ROWS + 2 * rounds)
    y = rows[:, :20].sum(1, dtype=float) + rng.normal(0, 2, len(rows))
    rows *= 20
    rows = rows.astype(dtype, copy=False)
    if missing:
        rows.ravel()[rng.integers(rows.size, size=int(missing * rows.size))] = np.nan
    added, queries = np.split(rows[N_ROWS:, None], 2)
    model = clone(model).fit(rows[:N_ROWS], y[:N_ROWS])
    time_loop(name, model, added, y[N_ROWS:, None], queries)


def time_loop(name, model, added, targets, queries):
    rng, ask = np.random.default_rng(5), getattr(model, "predict", model.kneighbors)
    for row in queries[:100]:  # builds the index
        ask(row)
    start = time.process_time()
    for row in queries[:200]:
        ask(row)
    alone, start = (time.process_time() - start) / 200, time.process_time()
    for row, target, query in zip(added, targets, queries, strict=False):
        model.add_rows(row, *[target] * hasattr(model, "predict"))
        model.remove_rows(rng.integers(model.n_samples_fit_ - 1))
        ask(query)
    each = (time.process_time() - start) / len(added)
    times = f"{each * 1e3:.2f} ms", f"query {alone * 1e3:.2f} ms", f"{each / alone:.2f}x as long"
    report(f"add, remove, query: {name}", *times, "3x")


def frame_loop(n_rows, rounds=2000):
    """Time the same loop on a frame in which one row in twenty has a category of its own."""
    rng, size = np.random.default_rng(4), n_rows + 2 * rounds
    brands = np.where(rng.random(size) < 0.05, 50 + np.arange(size), rng.integers(50, size=size))
    X = pl.DataFrame(rng.normal(size=(size, 8))).with_columns(brand=brands.astype(str))
    y = rng.normal(size=size)
    model = KNNRegressor(10, columns={"brand": "unordered"}).fit(X[:n_rows], y[:n_rows])
    added, queries = (list(X.slice(n_rows + at, rounds).iter_slices(1)) for at in (0, rounds))
    with warnings.catch_warnings(action="ignore"):  # of the queries' unseen categories
        time_loop(f"a frame of {n_rows:,} rows", model, added, y[n_rows:, None], queries)


LOOPS = {
    "cosine": (NearestNeighbors(10, metric="cosine"),),
    "products": (NearestNeighbors(10, metric="inner_product"),),
    "float16": (NearestNeighbors(10, metric="cosine"), "float16"),
    "int8": (NearestNeighbors(10, metric="inner_product"), "int8"),
    "regressor": (KNNRegressor(10),),
    "missing values": (KNNRegressor(10), "float32", 0.01),
    "Auto": (AutoKNNRegressor(random_state=0),),
}
CASES = {"memory": memory, "inner product": inner_product, "sizes": sizes}
CASES |= {f"loop {name}": partial(loop, name, *settings) for name, settings in LOOPS.items()}
CASES |= {f"loop frame {n_rows}": partial(frame_loop, n_rows) for n_rows in (5000, 50_000)}

if __name__ == "__main__":
    main(CASES if len(sys.argv) > 1 else dict(list(CASES.items())[:4]))
