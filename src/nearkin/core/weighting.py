"""How much each neighbour counts.

A kernel gives a weight to each rank from 1 to k, and rows that tie share equally the
weight of the ranks that they occupy. All but "steep" are those of R's kknn (Hechenbichler and
Schliep 2004), with the next distance past the last tie group as the bandwidth.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from nearkin._utils.errors import unknown
from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Ints
from nearkin.search import Neighbourhood
from nearkin.search.ties import group_at

Kernel = str | Callable[[Floats], Any] | None

CLIP = 1e-6
"""Keeps distance over bandwidth inside (0, 1), so that no weight is zero or infinite."""

SHAPES: dict[str, Callable[[Floats, int], Floats]] = {
    "triangular": lambda u, k: 1 - u,
    "epanechnikov": lambda u, k: 1 - u * u,
    "biweight": lambda u, k: (1 - u * u) ** 2,
    "triweight": lambda u, k: (1 - u * u) ** 3,
    "cosine": lambda u, k: np.cos(u * (np.pi / 2)),
    "inverse": lambda u, k: 1 / u,
    "gaussian": lambda u, k: np.exp(u * u * (-0.5 * ndtri(1 / (2 * k + 2)) ** 2)),
    "steep": lambda u, k: ((1 - u) / (u + 0.1)) ** 2,
}
"""A neighbour's weight, from its distance over the bandwidth."""

RUNNING: dict[str, Callable[[Any, int, int], Any]] = {
    "rank": lambda ranks, k, d: ranks * (2 * k + 1 - ranks) / 2,
    "optimal": lambda ranks, k, d: ranks * (1 + d / 2 * (1 - (ranks / k) ** (2 / d))),
}
"""The total weight of the first so many ranks, in d dimensions. Optimal: Samworth 2012."""

KERNELS = ("uniform", "distance", *SHAPES, *RUNNING)

_NAMES = {name: name for name in KERNELS} | {
    "rectangular": "uniform",
    "cos": "cosine",
    "inv": "inverse",
}


def kernel_name(weights: Kernel) -> str:
    """Return the name in `KERNELS` that ``weights`` stands for, or ``"function"``."""
    if isinstance(weights, str) and weights in _NAMES:
        return _NAMES[weights]
    if weights is None:
        return "uniform"
    if callable(weights):
        return "function"
    raise unknown("weights", weights, _NAMES)


def needs_bandwidth(weights: Kernel) -> bool:
    """Say whether the kernel needs the search to find the next distance past the neighbours."""
    return kernel_name(weights) in SHAPES


def weigh(neighbours: Neighbourhood, weights: Kernel, dimensions: int) -> Floats:
    """Return the weight of each row of each entry, up to a factor per query.

    Uniform weights are whole numbers, so that equal shares of a vote come out as equal floats.
    """
    name, k = kernel_name(weights), neighbours.k
    if name == "uniform":
        whole = np.empty(len(neighbours.counts))
        _share_ranks(neighbours.starts, neighbours.distances, neighbours.counts, k, whole)
        return whole
    before, size, distance = neighbours.ties()
    ranks, query_of = np.minimum(size, k - before), neighbours.query_indices()
    if name in RUNNING:
        running = RUNNING[name]
        total = running(before + ranks, k, dimensions) - running(before, k, dimensions)
        return np.asarray(total / size)
    if not callable(weights) and (distance < 0).any():
        raise ValueError(
            f"weights={name!r} needs distances of zero or more, and inner products give negative "
            "ones. Use 'uniform', 'rank', 'optimal' or a function, or the cosine distance."
        )
    if name in SHAPES:
        bandwidth = neighbours.next_distances[query_of]
        usable = (bandwidth > 0) & (bandwidth < np.inf)
        u = np.clip(distance / np.where(usable, bandwidth, 1), CLIP, 1 - CLIP)
        return np.asarray(np.where(usable, SHAPES[name](u, k), 1) * (ranks / size))
    with np.errstate(divide="ignore", over="ignore"):
        mean = _from_function(neighbours, weights) if callable(weights) else 1 / distance
    exact = np.isinf(mean)
    if exact.any():  # exact matches take all the weight
        has_exact = np.bincount(query_of, exact, len(neighbours)) > 0
        mean = np.where(has_exact[query_of], exact, mean)
    return np.asarray(mean * (ranks / size))


@jit
def _share_ranks(starts: Ints, distances: Floats, counts: Ints, k: int, weights: Floats) -> None:
    """Write each row's share of a rank, times the size of its query's last tie group."""
    for q in range(len(starts) - 1):
        last, end, left, size = starts[q], starts[q], k, 0
        while end < starts[q + 1]:
            last, left = end, left - size
            end, size = group_at(distances, counts, last, starts[q + 1])
        for entry in range(starts[q], end):
            weights[entry] = size if entry < last else min(size, left)


def _from_function(neighbours: Neighbourhood, function: Callable[[Floats], Any]) -> Floats:
    """Return, per entry, the mean weight that a function gives the ranks of its tie group.

    As in scikit-learn, the function maps (queries, k) distances to weights of that shape.
    Ranks that no row fills are at infinity, and their weights are not used.
    """
    before, size, distance = neighbours.ties()
    if not len(before):
        return np.empty(0)
    _, heads, groups = np.unique(
        neighbours.query_indices() * neighbours.k + before, return_index=True, return_inverse=True
    )
    ranks = np.minimum(size, neighbours.k - before)[heads]
    filled = np.arange(neighbours.k) < neighbours.row_counts()[:, None]
    distances = np.full(filled.shape, np.inf)
    distances[filled] = np.repeat(distance[heads], ranks)
    with np.errstate(invalid="ignore"):
        result = np.asarray(function(distances), float)
    if result.shape != filled.shape:
        raise ValueError(
            f"The weights function must return one weight per distance, shape {filled.shape}; "
            f"it returned shape {result.shape}."
        )
    if (silent := filled[:, 0] & ~(filled & (result != 0)).any(1)).any():
        raise ValueError(
            "The weights function gave 0 to every neighbour of a query, whose nearest is at "
            f"{distances[silent.argmax(), 0]:g}. Give far rows a small weight above 0."
        )
    result = result[filled]
    if not (result >= 0).all():
        bad = np.argmin(result >= 0)
        raise ValueError(
            f"The weights function gave {result[bad]} for the distance "
            f"{distances[filled][bad]:g}; weights must be zero or more."
        )
    return np.asarray((np.add.reduceat(result, np.cumsum(ranks) - ranks) / ranks)[groups])
