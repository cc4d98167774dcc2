"""Embeddings: inner products, small types of number, and rows that come and go."""

import pickle
import time
import tracemalloc

from harness import compare, main, report  # isort: skip

import numpy as np

from nearkin import KNNRegressor, NearestNeighbors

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


def add_remove_query(model, rounds):
    """Time a loop of add one, remove one, query one, over that of the queries alone."""
    rng, new = np.random.default_rng(3), vectors(1000, 4)[:, None]
    ask = getattr(model, "predict", model.kneighbors)
    model.fit(vectors(N_ROWS), rng.integers(10, size=N_ROWS))
    for row in new[:100]:  # builds the index
        ask(row)
    start = time.process_time()
    for row in new[:300]:
        ask(row)
    alone, start = (time.process_time() - start) / 300, time.process_time()
    for turn in range(rounds):
        targets = [[turn % 10]] if hasattr(model, "predict") else []
        model.add_rows(new[turn % 1000] + turn / rounds, *targets)
        ask(new[-turn % 1000])
        model.remove_rows(rng.integers(N_ROWS))
    each = (time.process_time() - start) / rounds
    times = f"{each * 1e3:.2f} ms", f"query {alone * 1e3:.2f} ms", f"{each / alone:.2f}x as long"
    report(f"add, remove, query: {type(model).__name__}", *times, "3x")


def changes():
    """Enough rounds for one rebuilding of the index, which is so amortised."""
    for model in NearestNeighbors(10), KNNRegressor(10, scale=None):
        add_remove_query(model, 3700)


if __name__ == "__main__":
    main({"inner product": inner_product, "sizes": sizes, "changes": changes})
