"""The training rows within a radius of each query: end to end, or as an array for each query."""

from collections.abc import Callable
from itertools import chain, pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.memory import NEIGHBOUR_BYTES, check_memory
from nearkin._utils.typing import Floats, Ints, TableLike
from nearkin.core.fitted import FittedModel
from nearkin.core.queries import read_queries
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.search.neighbourhood import ranges

Lists = NDArray[np.object_]
"""An array for each query."""

_MANY_QUERIES = 256  # from which it pays to take those of equal counts together


def rows_within(
    model: FittedModel, X: TableLike | None, radius: float | None
) -> tuple[Floats, Ints, Ints]:
    """Return the distances and rows within a radius, end to end, and each query's count."""
    request = _request(model, X, radius)
    counts, parts = np.zeros(request.queries.n_rows, np.int64), []

    def receive(positions: Ints, distances: Floats, rows: Ints, sizes: Ints) -> None:
        counts[positions] = sizes
        parts.append((positions, distances, rows))

    _search(model, request, receive)
    starts, total = counts.cumsum() - counts, counts.sum()
    distances, rows = np.empty(total), np.empty(total, np.int64)
    while parts:
        positions, *part = parts.pop()
        slots = ranges(starts[positions], counts[positions])
        distances[slots], rows[slots] = part
    return distances, rows, counts


def lists_within(
    model: FittedModel, X: TableLike | None, radius: float | None, return_distance: bool
) -> tuple[Lists, Lists] | Lists:
    """Return what ``radius_neighbors`` does.

    Making the arrays holds the GIL, so each thread does so for its block while the others search.
    """
    request = _request(model, X, radius)
    results = [np.empty(request.queries.n_rows, object) for _ in range(1 + bool(return_distance))]

    def receive(positions: Ints, distances: Floats, rows: Ints, sizes: Ints) -> None:
        flats = (distances, rows) if return_distance else (rows,)
        for result, lists in zip(results, split_by_query(sizes, *flats), strict=True):
            result[positions] = lists

    _search(model, request, receive)
    return (results[0], results[1]) if return_distance else results[0]


def split_by_query(counts: Ints, *flats: NDArray[Any]) -> list[Lists]:
    """Cut arrays that hold each query's ``counts`` items, end to end, into an array for each."""
    n_queries, ends = len(counts), counts.cumsum()
    if n_queries < _MANY_QUERIES:
        spans = list(pairwise([0, *ends.tolist()]))
        return [np.fromiter([flat[i:j] for i, j in spans], object, n_queries) for flat in flats]
    # NumPy lists the rows of a matrix in under half the time that it takes to make slices.
    order = counts.argsort()
    lengths, heights = np.unique(counts, return_counts=True)
    items, matrix_ends = ranges((ends - counts)[order], counts[order]), (lengths * heights).cumsum()
    layout = list(zip(matrix_ends.tolist(), heights.tolist(), lengths.tolist(), strict=True))
    results = []
    for flat in flats:
        cells, lists = flat.take(items), np.empty(n_queries, object)
        matrices = [cells[end - n * length : end].reshape(n, length) for end, n, length in layout]
        lists[order] = np.fromiter(chain.from_iterable(matrices), object, n_queries)
        results.append(lists)
    return results


def _request(model: FittedModel, X: TableLike | None, radius: float | None) -> SearchRequest:
    request = model.request_for(*read_queries(model.source, X, None, model.excludes_entities), 1)
    least = -np.inf if model.source.metric == "inner_product" else 0
    if not isinstance(radius, Real) or not float(radius) >= least:
        raise ValueError(f"radius must be a number, zero or more; got {radius!r}.")
    return request._replace(k=None, radius=float(radius))


def _search(
    model: FittedModel, request: SearchRequest, receive: Callable[[Ints, Floats, Ints, Ints], None]
) -> None:
    """Pass on each block's positions, its distances and rows end to end, and their counts."""
    total = 0

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        nonlocal total
        total += int(neighbours.counts.sum())
        check_memory(total, 2 * NEIGHBOUR_BYTES, "neighbours within the radius")
        neighbours = neighbours.expand()
        distances, rows, starts = neighbours.distances, neighbours.rows(), neighbours.starts
        queries = neighbours.query_indices()
        if ((distances[1:] <= distances[:-1]) & (queries[1:] == queries[:-1])).any():  # ties
            order = np.lexsort((rows, distances, queries))
            distances, rows = distances[order], rows[order]
        receive(positions, distances, rows, starts[1:] - starts[:-1])

    model.source.search_blocks(request, visit)
