"""The search against its peers: fit plus query through `NearestNeighbors`."""

import os
import subprocess
import sys
import tracemalloc
import warnings
from functools import partial
from statistics import geometric_mean

from harness import DATA, best_time, compare, main, report  # isort: skip

import numpy as np
import pandas as pd
import peers
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from workloads import HEADLINE, WORKLOADS, normal

from nearkin import KNNClassifier, NearestNeighbors, NearkinWarning

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
ratios = {}


def search(workload, rows, queries, **settings):
    model = NearestNeighbors(workload.k, metric=workload.metric, p=workload.p, **settings)
    return model.fit(rows).kneighbors(queries)


def check(workload, rows, queries, ours, peers_rows):
    """Some queries must match float64 brute force, and the peer must have done the same job."""
    some = np.arange(0, queries.shape[0], max(queries.shape[0] // 16, 1))
    if sparse.issparse(rows) or workload.metric == "haversine":
        every = pairwise_distances(queries[some], rows, workload.metric)
    else:
        options = {"p": workload.p} if workload.metric == "minkowski" else {}
        if workload.metric == "mahalanobis":
            options = {"VI": np.linalg.inv(np.cov(rows.T))}
        metric = workload.metric.replace("manhattan", "cityblock")
        every = cdist(queries[some], rows, metric, **options)
    nearest = np.sort(every)[:, : workload.k]
    np.testing.assert_allclose(ours[0][some], nearest, rtol=1e-8)
    np.testing.assert_allclose(np.take_along_axis(every, ours[1][some], 1), nearest, rtol=1e-8)
    theirs = np.take_along_axis(every, peers_rows[some].astype(int), 1)
    assert np.median(theirs / nearest.clip(1e-300)) < 1.01


def against_peers(name):
    workload = WORKLOADS[name]
    data = workload, *workload.data()
    avx2 = os.environ.get("NUMBA_CPU_NAME") == AVX2["NUMBA_CPU_NAME"]
    label, target = (f"{name}, AVX2", "1x") if avx2 else (name, workload.target)
    jobs = peers.jobs(*data)
    ratios[name] = compare(label, partial(search, *data), jobs, partial(check, *data), target)
    if name == HEADLINE[-1] and set(HEADLINE) <= set(ratios):
        mean = geometric_mean(ratios[name] for name in HEADLINE)
        report("geometric mean of the ten above", "", "", f"{mean:.1f}x", "10x")


def mnist_classifier():
    workload = WORKLOADS[HEADLINE[0]]
    rows, queries = workload.data()
    with np.load(DATA / "mnist.npz") as images:
        labels, truth = images["y_train"], images["y_test"]

    def predict(k):
        return KNNClassifier(k, scale=None).fit(rows, labels).predict(queries)

    def agree(ours, peers_rows):
        votes = np.eye(10)[labels[peers_rows]].sum(axis=1)
        assert (ours == votes.argmax(axis=1)).mean() > 0.999

    jobs = {
        name: job for name, job in peers.jobs(workload, rows, queries).items() if "sci" not in name
    }
    compare("MNIST classifier", partial(predict, workload.k), jobs, agree, "8x")
    report("MNIST errors at k=1 and k=3", *((predict(k) != truth).sum() for k in (1, 3)))


def limited_to_avx2():
    names = [f"peers: {name}" for name in HEADLINE[:3]]
    subprocess.run([sys.executable, __file__, *names], env=os.environ | AVX2, check=True)


def gower_on_adult():
    import gower

    table = pd.read_csv(DATA / "adult.csv").drop(columns="income").dropna()
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object))
    rows = table.astype(dict.fromkeys(table.select_dtypes("number"), float))
    queries = rows.iloc[:200]

    def theirs():
        return np.sort(np.partition(gower.gower_matrix(queries, rows), 10)[:, :10])

    def ours():
        return NearestNeighbors(10, metric="gower").fit(rows).kneighbors(queries)[0]

    agree = partial(np.testing.assert_allclose, atol=1e-5)
    compare("Gower on adult, 200 queries", ours, {"gower": theirs}, agree, "200x")


def memory():
    """Kernels cannot allocate, so tracemalloc sees all the working memory."""
    for name, workload in WORKLOADS.items():
        rows, queries = workload.data()
        sizes = [
            part.data.nbytes + part.indices.nbytes if sparse.issparse(part) else part.nbytes
            for part in (rows, queries)
        ]
        search(workload, rows, queries)
        tracemalloc.start()
        result = sum(part.nbytes for part in search(workload, rows, queries))
        extra = tracemalloc.get_traced_memory()[1] - result - sizes[0]
        tracemalloc.stop()
        report(f"memory: {name}", f"{extra / 1e6:.1f} MB", f"{extra / sum(sizes):.2f}x", "1.5x")


def auto_against_best():
    for name, workload in WORKLOADS.items():
        data = workload, *workload.data()
        if not sparse.issparse(data[1]):
            search(*data)
            times = {
                algorithm: best_time(partial(search, *data, algorithm=algorithm))[0]
                for algorithm in ("auto", "kd_tree", "scan")
            }
            best = min(("kd_tree", "scan"), key=times.get)
            report(f"auto: {name}", best, f"{times['auto'] / times[best]:.2f}x", "1.3x")


def constraints():
    """Time with a constraint over time without, on made-up sales."""
    rng, n = np.random.default_rng(0), 210_000
    for width in (4, 32):
        sales = pd.DataFrame(rng.standard_normal((n, width))).add_prefix("x")
        sales["area"], sales["day"] = rng.lognormal(7, 0.4, n), rng.integers(3650, size=n)
        sales["lat"], sales["lon"] = 42 + rng.random(n) / 10, -93 + rng.random(n) / 10
        sales["district"], sales["id"] = rng.integers(30, size=n), rng.integers(n // 2, size=n)
        ignored = {"district": "ignore", "id": "identifier"}
        common = {"scale": "auto", "columns": {"where": {"kind": "place", "from": ["lat", "lon"]}}}
        cases = {
            "match": {"match": ["district"]},
            "before": {"before": "day"},
            "exclude_same": {"exclude_same": ["id"]},
            "within": {"within": {"area": "20%", "day": 365, "where": "1 km"}},
        }
        cases["all four"] = {key: value for case in cases.values() for key, value in case.items()}

        def run(sales=sales, columns=common["columns"] | ignored, **rules):
            model = NearestNeighbors(10, scale="auto", columns=columns, **rules)
            return model.fit(sales[:-10_000]).kneighbors(sales[-10_000:])

        run()
        free = best_time(run)[0]
        for name, rules in cases.items():
            seconds = best_time(partial(run, **rules))[0]
            report(
                f"{name}, {width + 3} columns", f"{seconds:.3f} s", f"{seconds / free:.2f}x", "1x"
            )


def cover_tree():
    """Calls of a user's function, fit and queries together, against measuring every pair."""
    for width in (2, 4, 8, 16):
        rows, queries, calls = *normal(5000, width, 500), []

        def counted(a, b, calls=calls):
            calls.append(None)
            return np.abs(a - b).sum()

        found = NearestNeighbors(5, metric=counted, algorithm="cover_tree").fit(rows)
        expected = np.sort(cdist(queries, rows, "cityblock"))[:, :5]
        np.testing.assert_allclose(found.kneighbors(queries)[0], expected)
        share = len(calls) / (len(rows) * len(queries))
        report(f"cover tree, 5,000 x {width}, 500 queries", f"{len(calls):,} calls", f"{share:.0%}")


CASES = {f"peers: {name}": partial(against_peers, name) for name in WORKLOADS} | {
    "classifier": mnist_classifier,
    "gower": gower_on_adult,
    "avx2": limited_to_avx2,
    "memory": memory,
    "auto": auto_against_best,
    "constraints": constraints,
    "cover tree": cover_tree,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", NearkinWarning)  # of queries with few eligible rows
    main(CASES)
