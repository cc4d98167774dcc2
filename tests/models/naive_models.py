"""k-NN answers by the definitions, one query at a time. Imports nothing from the package."""

import numpy as np
from scipy.stats import norm

KERNELS = [
    *("uniform", "distance", "triangular", "epanechnikov", "biweight", "triweight"),
    *("cosine", "inverse", "gaussian", "steep", "rank", "optimal"),
]


def place_weights(distances, beyond, k, kernel, dimensions):
    """Weigh the places, whose distances are given."""
    rank = np.arange(1, len(distances) + 1)
    if callable(kernel):
        return kernel(distances)
    if kernel == "distance":
        return distances == 0 if (distances == 0).any() else 1 / distances
    if kernel == "rank":
        return k + 1 - rank
    if kernel == "optimal":
        d = dimensions
        steps = rank ** (1 + 2 / d) - (rank - 1) ** (1 + 2 / d)
        return 1 + d / 2 - d / (2 * k ** (2 / d)) * steps
    if kernel == "uniform" or beyond is None:
        return np.ones(len(distances))
    u = np.clip(distances / beyond, 1e-6, 1 - 1e-6)
    return {
        "triangular": 1 - u,
        "epanechnikov": 1 - u**2,
        "biweight": (1 - u**2) ** 2,
        "triweight": (1 - u**2) ** 3,
        "cosine": np.cos(np.pi * u / 2),
        "inverse": 1 / u,
        "steep": ((1 - u) / (u + 0.1)) ** 2,
        "gaussian": norm.pdf(u * abs(norm.ppf(1 / (2 * k + 2)))),
    }[kernel]


def row_weights(X, query, k, kernel="uniform", factors=None, eligible=None):
    """Return every training row's share of the answer; all NaN if no row is eligible."""
    factors = np.ones(len(X)) if factors is None else np.asarray(factors, float)
    distances = np.sqrt(((X - query) ** 2).sum(1))
    rows = [row for row in np.argsort(distances) if factors[row] > 0]
    rows = [row for row in rows if eligible is None or eligible[row]]
    groups, places = [], []
    while rows and len(places) < k:
        smallest = distances[rows[0]]
        group = [row for row in rows if distances[row] <= smallest * (1 + 1e-9)]
        rows = rows[len(group) :]
        groups.append((group, len(places)))
        places += [smallest] * len(group)
    if not groups:
        return np.full(len(X), np.nan)
    beyond = distances[rows[0]] if rows else None
    by_place = place_weights(np.array(places[:k]), beyond, k, kernel, X.shape[1])
    weights = np.zeros(len(X))
    for group, first in groups:
        weights[group] = by_place[first : first + len(group)].sum() / len(group)
    return weights * factors / (weights * factors).sum()
