"""Each class and function of `nearkin.neighbors` against scikit-learn's, on 100,000 rows.

    python benchmarks/neighbors.py [WORD ...]

The predictors, transformers and searches answer 10,000 queries. The outlier factor and the graph
functions search for every row. The radius holds about ten rows. scikit-learn gets every thread.
"""

from functools import cache, partial

import harness
import numpy as np
from scipy import sparse
from sklearn import neighbors as theirs

from nearkin import neighbors as ours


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
    harness.compare(f"{name}, {width} columns", partial(run, ours, name, width), peers, check, "3x")


CASES = {
    f"{name} {width}": partial(compare, name, width)
    for name in ours.__all__
    if getattr(ours, name) is not getattr(theirs, name)
    for width in (8, 64)
}

if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore", UserWarning)  # of queries with no row within the radius
    harness.main(CASES)
