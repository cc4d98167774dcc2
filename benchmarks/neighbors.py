"""Each class and function of `nearkin.neighbors` against scikit-learn's, on 100,000 rows.

    python benchmarks/neighbors.py [WORD ...]

The predictors, transformers and searches answer 10,000 queries. The outlier factor and the graph
functions search for every row. The radius holds about ten rows. scikit-learn gets every thread.
It would take minutes to search for every row, so there its time is that of fitting, plus ten times
that of searching for a tenth of the rows.
"""

import time
from functools import cache, partial

import harness
import numpy as np
from scipy import sparse
from sklearn import neighbors as theirs

from nearkin import neighbors as ours

_ONCE = 0.4  # seconds; a slower peer is timed once


@cache
def workload(width):
    """Return rows, queries, classes, and the median distance to the tenth nearest row."""
    values = np.random.default_rng(0).normal(size=(110_000, width)).astype(np.float32)
    rows, queries = values[:100_000], values[100_000:]
    distances = ours.NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(queries[:200])[0]
    return rows, queries, (rows[:, 0] > 0).astype(int), float(np.median(distances[:, -1]))


def run(module, name, width):
    rows, queries, classes, radius = workload(width)
    settings = {"radius": radius} if "adius" in name else {"n_neighbors": 10}
    make = partial(getattr(module, name), n_jobs=-1, **settings)
    if name.endswith("graph"):
        return make(rows)
    if name == "LocalOutlierFactor":
        return make().fit(rows).negative_outlier_factor_
    if name == "NearestNeighbors":
        return make().fit(rows).kneighbors(queries)[0]
    if name.endswith("Transformer"):
        return make().fit(rows).transform(queries)
    lonely = {"outlier_label": 0} if name == "RadiusNeighborsClassifier" else {}
    y = classes if name.endswith("Classifier") else rows[:, 1].astype(float)
    return make(**lonely).fit(rows, y).predict(queries)


def check(found, expected):
    """Nearly all must agree: scikit-learn's float32 sums misplace a few rows."""
    if sparse.issparse(found):
        found, expected = found.sum(1), expected.sum(1)
    assert np.isclose(found, expected, rtol=1e-3, equal_nan=True).mean() > 0.995


def compare(name, width):
    peers = {"scikit-learn": partial(run, theirs, name, width)}
    title = f"{name}, {width} columns"
    harness.compare(title, partial(run, ours, name, width), peers, check, "3x", _ONCE)


@cache
def their_graph(by_radius, width):
    """Return scikit-learn's estimated seconds for all the rows, and a tenth of its graph."""
    rows, _, _, radius = workload(width)
    start = time.perf_counter()
    search = theirs.NearestNeighbors(n_neighbors=11, radius=radius, n_jobs=-1).fit(rows)
    fitted = time.perf_counter()
    ask = search.radius_neighbors_graph if by_radius else search.kneighbors_graph
    graph = ask(rows[: len(rows) // 10])
    seconds = fitted - start + 10 * (time.perf_counter() - fitted)
    graph.setdiag(0)  # a row is not its own neighbour
    return seconds, graph


def compare_on_every_row(name, width):
    rows = workload(width)[0]
    theirs_seconds, expected = their_graph("radius" in name, width)
    if name == "LocalOutlierFactor":
        factors = [module.LocalOutlierFactor(10).fit(rows[:5000]) for module in (ours, theirs)]
        check(*(one.negative_outlier_factor_ for one in factors))
    seconds, found = harness.best_time(partial(run, ours, name, width), 1.0)
    if sparse.issparse(found):
        numbers = np.arange(len(rows))
        check(found[: expected.shape[0]] @ numbers, expected @ numbers)
    times = f"{seconds:.3g} s", f"scikit-learn about {theirs_seconds:.3g} s"
    harness.report(f"{name}, {width} columns", *times, f"{theirs_seconds / seconds:.1f}x", "3x")


EVERY_ROW = "LocalOutlierFactor", "kneighbors_graph", "radius_neighbors_graph"
CASES = {
    f"{name} {width}": partial(compare_on_every_row if name in EVERY_ROW else compare, name, width)
    for name in ours.__all__
    if getattr(ours, name) is not getattr(theirs, name)
    for width in (8, 64)
}

if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore", UserWarning)  # of queries with no row within the radius
    harness.main(CASES)
