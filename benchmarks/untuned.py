"""The search on workloads that it was not tuned to, on hard ones, and with AVX2 alone."""

from harness import compare, main, report  # isort: skip

import os
import subprocess
import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
import peers
from search import AVX2, check, search
from sklearn.neighbors import KNeighborsClassifier
from workloads import HARD, HEADLINE, UNTUNED, WORKLOADS

from nearkin import KNNClassifier

PEERS_ON_AVX2 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "AVX2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "LIMITED_TO_AVX2": "1",
}
ratios = {}


def against_peers(name, workload, target, only=""):
    """Time a workload against the peers other than scikit-learn, which is slow on all of them."""
    rows, queries = data = workload.data()
    jobs = peers.jobs(workload, rows, queries)
    jobs = {peer: job for peer, job in jobs.items() if only in peer and "scikit" not in peer}
    ours, agree = partial(search, workload, *data), partial(check, workload, *data)
    ratios[name] = compare(name, ours, jobs, agree, target, slow=1.5)


def mean(workloads):
    if set(workloads) <= set(ratios):
        found = geometric_mean(ratios[name] for name in workloads)
        report(f"geometric mean of the {len(workloads)} above", "", "", f"{found:.1f}x", "")


def cases(title, workloads):
    each = {
        f"{title}: {name}": partial(against_peers, name, one, one.target)
        for name, one in workloads.items()
    }
    return each | {f"{title}: mean": partial(mean, workloads)}


def few_queries():
    """Against FAISS alone, which copies the rows as nearkin does. intelex keeps the caller's."""
    for name, workload in HARD.items():
        if "quer" in name:
            against_peers(f"{name}, FAISS alone", workload, workload.target, only="FAISS")


def one_row_a_call():
    def each(model, rows):
        return [model.predict(row) for row in rows]

    rng = np.random.default_rng(0)
    for n_rows, width in (10_000, 20), (50_000, 32):
        X, queries = rng.normal(size=(n_rows, width)), rng.normal(size=(200, 1, width))
        models = KNNClassifier(scale=None), KNeighborsClassifier()
        ours, theirs = (partial(each, model.fit(X, X[:, 0] > 0), queries) for model in models)
        name = f"one row a call, {n_rows:,} x {width}"
        compare(name, ours, {"scikit-learn": theirs}, np.testing.assert_array_equal, "10x")


def limited_to_avx2():
    """Run the first three tuned workloads in a process where each side has only AVX2."""
    subprocess.run([sys.executable, __file__], env=os.environ | AVX2 | PEERS_ON_AVX2, check=True)


CASES = cases("untuned", UNTUNED) | cases("hard", HARD)
CASES |= {
    "few queries": few_queries,
    "one row a call": one_row_a_call,
    "avx2": limited_to_avx2,
}
if "LIMITED_TO_AVX2" in os.environ:
    peers.IntelNeighbors = None  # it chooses its own instructions
    CASES = {
        name: partial(against_peers, f"{name}, AVX2", WORKLOADS[name], "2.5x")
        for name in HEADLINE[:3]
    }

if __name__ == "__main__":
    main(CASES)
