"""The other libraries' exact searches. Each job fits, queries, and returns the rows it found."""

from functools import partial

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

try:
    from sklearnex.neighbors import NearestNeighbors as IntelNeighbors
except ImportError:  # it exists for x86 only
    IntelNeighbors = None

FAISS_METRICS = {
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "minkowski": faiss.METRIC_Lp,
}
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def with_estimator(estimator, rows, queries):
    return estimator.fit(rows).kneighbors(queries)[1]


def with_faiss(metric, p, k, rows, queries):
    index = faiss.IndexFlat(rows.shape[1], FAISS_METRICS[metric])
    index.metric_arg = p
    index.add(rows)
    return index.search(queries, k)[1]


def transformed(metric, rows, queries):
    """Return data on which Euclidean distance ranks as the metric does. This is not timed."""
    if metric == "cosine":
        return [part / np.linalg.norm(part, axis=1, keepdims=True) for part in (rows, queries)]
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(rows.T))).T
    return [part @ whitening for part in (rows, queries)]


def jobs(workload, rows, queries):
    """Return each peer that offers the workload, with float32 and its trees where they may help."""
    k, metric, p = workload.k, workload.metric, POWERS.get(workload.metric, workload.p)
    dense = not sparse.issparse(rows)
    if metric in ("cosine", "mahalanobis") and dense:
        metric, (rows, queries) = "euclidean", transformed(metric, rows, queries)
    if metric != "haversine":
        rows, queries = rows.astype(np.float32), queries.astype(np.float32)
    width, settings = rows.shape[1], {"n_neighbors": k, "metric": metric, "p": p, "n_jobs": -1}
    algorithms = ["brute"] * (width > 3) + ["kd_tree"] * (width <= 26 or workload.tree)
    algorithms = ["ball_tree"] if metric == "haversine" else algorithms
    found = {}
    for algorithm in algorithms:
        estimators = {"scikit-learn": NearestNeighbors}
        if IntelNeighbors and dense and metric in FAISS_METRICS:
            estimators["intelex"] = IntelNeighbors
        for name, estimator in estimators.items():
            model = estimator(algorithm=algorithm, **settings)
            found[f"{name} {algorithm}"] = partial(with_estimator, model, rows, queries)
    if "brute" in algorithms and dense and metric in FAISS_METRICS:
        found["FAISS"] = partial(with_faiss, metric, p, k, rows, queries)
    if "kd_tree" in algorithms:
        found["pykdtree"] = lambda: KDTree(rows).query(queries, k)[1]
        found["SciPy"] = lambda: cKDTree(rows, balanced_tree=False).query(queries, k, workers=-1)[1]
    return dict(sorted(found.items(), key=lambda item: item[0].startswith("scikit")))
