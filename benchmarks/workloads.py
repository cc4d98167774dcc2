"""The data that the search is timed on. Each function returns training rows and queries."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from harness import DATA  # isort: skip

import numpy as np
import pandas as pd
from scipy import sparse


class Workload(NamedTuple):
    data: Callable
    target: str
    k: int = 10
    metric: str = "euclidean"
    p: float = 2
    tree: bool = False  # whether to try the peers' trees despite many columns


def split(rows, queries):
    rows = np.ascontiguousarray(rows, np.float32)
    return rows[:-queries], rows[-queries:]


def normal(n, d, queries=10_000):
    return split(np.random.default_rng(0).standard_normal((n + queries, d)), queries)


def clusters(n, d, queries=10_000):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((50, d))[rng.integers(50, size=n + queries)]
    return split(centres + 0.02 * rng.standard_normal(centres.shape), queries)


def heavy_tails(n, d):
    return tuple(np.exp(2 * part) for part in normal(n, d))


def correlated(n, d):
    mixing = np.random.default_rng(1).standard_normal((d, d)).astype(np.float32)
    return tuple(part @ mixing for part in normal(n, d))


def spectrum(n, d, queries=4000, rotated=True):
    """Like embeddings: the i-th principal component has the standard deviation i^-0.3."""
    scales = (np.arange(1, d + 1) ** -0.3).astype(np.float32)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n + queries, d), np.float32) * scales
    if rotated:
        rows = rows @ np.linalg.qr(rng.standard_normal((d, d), np.float32))[0]
    return split(rows, queries)


def drawn(method, n, d, queries, /, **parameters):
    """Independent columns, from a method of NumPy's random generator."""
    draw = getattr(np.random.default_rng(0), method)
    return split(draw(**parameters, size=(n + queries, d)), queries)


def flags(n, d, queries):
    return split(np.random.default_rng(0).random((n + queries, d)) < 0.1, queries)


def levels(n, d, queries):
    return split(np.random.default_rng(0).integers(4, size=(n + queries, d)), queries)


def mixture(n, d, queries):
    """Thirty overlapping normal clusters, each with a spread of its own."""
    rng = np.random.default_rng(0)
    centres, spreads = rng.standard_normal((30, d)), rng.uniform(0.5, 1.5, (30, 1))
    labels = rng.integers(30, size=n + queries)
    return split(centres[labels] + spreads[labels] * rng.standard_normal((len(labels), d)), queries)


def manifold(n, d, queries):
    """A curved surface of seven dimensions, with a little noise."""
    rng = np.random.default_rng(0)
    rows = np.tanh(rng.standard_normal((n + queries, 7)) @ rng.standard_normal((7, d)) / 2)
    return split(rows + rng.normal(0, 0.03, rows.shape), queries)


def places(n, queries):
    rng = np.random.default_rng(0)
    north, east = np.arcsin(rng.uniform(-1, 1, n + queries)), rng.uniform(-3.14, 3.14, n + queries)
    rows = np.column_stack([north, east])
    return rows[:n], rows[n:]


def mnist():
    with np.load(DATA / "mnist.npz") as images:
        return images["x_train"].reshape(-1, 784), images["x_test"].reshape(-1, 784)


def one_hot(name, target):
    """A real table, one-hot and z-scored, with 10,000 random rows as the queries."""
    table = pd.read_csv(DATA / f"{name}.csv").drop(columns=target)
    rows = pd.get_dummies(table).to_numpy(float)
    return split(np.random.default_rng(0).permutation((rows - rows.mean(0)) / rows.std(0)), 10_000)


def documents(n, queries, words=50_000, length=80):
    """Synthetic TF-IDF rows: words drawn by Zipf's law."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, total = np.random.default_rng(0), n + queries
    chances = 1 / np.arange(10, words + 10)
    drawn = rng.choice(words, total * length, p=chances / chances.sum()).astype(np.int32)
    cells = np.repeat(np.arange(total, dtype=np.int32), length), drawn
    counts = sparse.csr_matrix((np.ones(len(drawn)), cells), (total, words))
    rows = TfidfTransformer().fit_transform(counts)
    return rows[:n], rows[n:]


WORKLOADS = {
    "MNIST 60,000 x 784": Workload(mnist, "8x", k=5),
    "normal 100,000 x 128": Workload(partial(normal, 100_000, 128), "5x"),
    "normal 200,000 x 32": Workload(partial(normal, 200_000, 32), "5x"),
    "adult, one-hot": Workload(partial(one_hot, "adult", "income"), "3x", tree=True),
    "tight clusters 200,000 x 32": Workload(partial(clusters, 200_000, 32), "3x", tree=True),
    "heavy tails 200,000 x 32": Workload(partial(heavy_tails, 200_000, 32), "3x"),
    "k=271, 100,000 x 32": Workload(partial(normal, 100_000, 32), "2x", k=271),
    "diamonds, one-hot": Workload(partial(one_hot, "diamonds", "price"), "2x"),
    "normal 500,000 x 8": Workload(partial(normal, 500_000, 8, 50_000), "3x"),
    "normal 1,000,000 x 3": Workload(partial(normal, 10**6, 3, 10**6), "2.5x"),
    "normal 1,000,000 x 2": Workload(partial(normal, 10**6, 2, 10**6), "2.5x"),
    "clusters 1,000,000 x 3": Workload(partial(clusters, 10**6, 3, 10**6), "2.5x"),
    "cosine 100,000 x 128": Workload(partial(normal, 100_000, 128), "5x", metric="cosine"),
    "Mahalanobis 200,000 x 32": Workload(
        partial(correlated, 200_000, 32), "5x", metric="mahalanobis"
    ),
    "Manhattan 100,000 x 64": Workload(partial(normal, 100_000, 64, 2000), "4x", 10, "manhattan"),
    "Minkowski p=3 100,000 x 32": Workload(
        partial(normal, 100_000, 32, 100), "3x", 10, "minkowski", 3
    ),
    "Chebyshev 100,000 x 32": Workload(partial(normal, 100_000, 32, 2000), "3x", 10, "chebyshev"),
    "Hamming 100,000 x 64": Workload(partial(levels, 100_000, 64, 1000), "3x", 10, "hamming"),
    "haversine 1,000,000": Workload(partial(places, 10**6, 100_000), "5x", metric="haversine"),
    "sparse TF-IDF 50,000": Workload(partial(documents, 50_000, 2000), "2x", metric="cosine"),
}
HEADLINE = list(WORKLOADS)[:10]

COSINE = partial(Workload, metric="cosine")
HARD = {
    "cosine 100,000 x 384": COSINE(partial(spectrum, 100_000, 384), "4x"),
    "cosine 40,000 x 1,024": COSINE(partial(spectrum, 40_000, 1024), "4x"),
    "cosine 15,000 x 3,072": COSINE(partial(spectrum, 15_000, 3072), "4x"),
    "cosine 20,000 x 1,024, unrotated": COSINE(partial(spectrum, 20_000, 1024, 2000, False), "4x"),
    "100,000 x 384, 1 query": COSINE(partial(spectrum, 100_000, 384, 1), "1x"),
    "100,000 x 384, 20 queries": COSINE(partial(spectrum, 100_000, 384, 20), "1x"),
    "100,000 x 384, 200 queries": COSINE(partial(spectrum, 100_000, 384, 200), "1.5x"),
    "normal 10,000 x 3,000": Workload(partial(normal, 10_000, 3000, 2000), "1.5x"),
    "0/1 columns, 100,000 x 30": Workload(partial(flags, 100_000, 30, 10_000), "2x"),
    "Student's t, 100,000 x 45": Workload(
        partial(drawn, "standard_t", 100_000, 45, 10_000, df=2), "4x"
    ),
    "uniform 80,000 x 75": Workload(partial(drawn, "uniform", 80_000, 75, 10_000), ""),
    "k=150, 80,000 x 50": Workload(partial(normal, 80_000, 50, 5000), "", k=150),
    "Laplace 300,000 x 4": Workload(partial(drawn, "laplace", 300_000, 4, 100_000), ""),
    "Manhattan 50,000 x 40": Workload(partial(normal, 50_000, 40, 3000), "", metric="manhattan"),
}

# Nothing is tuned on these. One that is used for tuning moves to HARD, and a new one is drawn.
UNTUNED = {
    "cosine 60,000 x 768": COSINE(partial(spectrum, 60_000, 768, 3000), ""),
    "mixture 120,000 x 90": Workload(partial(mixture, 120_000, 90, 8000), ""),
    "manifold 90,000 x 56": Workload(partial(manifold, 90_000, 56, 12_000), ""),
    "exponential 150,000 x 22": Workload(partial(drawn, "exponential", 150_000, 22, 7000), ""),
    "beta 70,000 x 250, k=50": Workload(
        partial(drawn, "beta", 70_000, 250, 3000, a=2, b=5), "", 50
    ),
    "uniform 400,000 x 6": Workload(partial(drawn, "uniform", 400_000, 6, 100_000), ""),
    "logistic 20,000 x 14, k=25": Workload(partial(drawn, "logistic", 20_000, 14, 20_000), "", 25),
    "lognormal 250,000 x 10, k=5": Workload(partial(drawn, "lognormal", 250_000, 10, 9000), "", 5),
    "binomial 50,000 x 160": Workload(
        partial(drawn, "binomial", 50_000, 160, 1000, n=4, p=0.2), ""
    ),
    "Manhattan, Gumbel 40,000 x 24": Workload(
        partial(drawn, "gumbel", 40_000, 24, 4000), "", metric="manhattan"
    ),
}
