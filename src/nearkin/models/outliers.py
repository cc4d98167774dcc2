"""Outliers (rows far from the others) and label noise (rows whose neighbours contradict them)."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.core.aggregation import (
    MeanAggregator,
    VoteAggregator,
    divide,
    read_target,
    winning_class,
)
from nearkin.core.checks import check_lengths
from nearkin.core.training_set import in_memory
from nearkin.models.base import NeighbourModel
from nearkin.models.knn import NearestNeighbors
from nearkin.models.neighbour_statistics import distance_inflation, moments, with_powers
from nearkin.models.predictors import Predictor
from nearkin.search import Neighbourhood, Progress
from nearkin.search.equidistant import entry_means
from nearkin.table.categories import Codes

_AGREEMENT = 0.8
_DEVIATIONS = 4.0


class OutlierScores(NamedTuple):
    """How far each row is from the training rows; NaN for a row with no eligible neighbour.

    Attributes
    ----------
    distance : (rows,) float64
        The distance to the k-th nearest other row.
    factor : (rows,) float64
        The local outlier factor: about 1 where a row is as crowded as its neighbours, and higher
        where it is more alone than they are.
    n_neighbors : int
        The k that was used.
    """

    distance: Floats
    factor: Floats
    n_neighbors: int

    def top(self, count: int = 10) -> Ints:
        """Return the rows with the highest factors, highest first.

        Parameters
        ----------
        count : int, default=10
            The most rows to return.

        Returns
        -------
        ndarray of int
        """
        rows = np.argsort(-self.factor, kind="stable")[:count]
        return rows[~np.isnan(self.factor[rows])]


class Contradictions(NamedTuple):
    """The training rows whose target their neighbours contradict, the clearest case first.

    Attributes
    ----------
    rows : (found,) int64
        Their row numbers.
    actual, suggested : (found,) ndarray
        The row's own label or value, and the neighbours'.
    strength : (found,) float64
        For labels, the share of the neighbours that hold the suggested one. For values, how many
        of the neighbours' standard deviations lie between the two.
    n_neighbors : int
        The k that was used.
    """

    rows: Ints
    actual: NDArray[Any]
    suggested: NDArray[Any]
    strength: Floats
    n_neighbors: int


def outlier_scores(
    data: TableLike | BaseEstimator,
    n_neighbors: int | None = None,
    *,
    queries: TableLike | None = None,
    progress: Progress = None,
) -> OutlierScores:
    """Score every row of a table by how far it lies from the others, from one search.

    The local outlier factor is that of Breunig, Kriegel, Ng and Sander (2000). Rows that tie with
    the k-th neighbour share its weight.
    A row with k or more copies would be infinitely dense, so it counts as if its k-th neighbour
    were the nearest different row, or as far as a typical row's if that is nearer.

    Parameters
    ----------
    data : table or fitted estimator
        An estimator brings its training rows, distance and constraints. A table is z-scored.
    n_neighbors : int, optional
        By default 20, or all the other rows if they are fewer.
    queries : table, optional
        New rows, which are then scored against the rows of ``data`` (novelty detection).
    progress : callable, optional
        Called with the number of rows just finished.

    Returns
    -------
    OutlierScores
        Each row's ``distance`` and ``factor``; ``top()`` gives the most outlying rows.

    See Also
    --------
    contradicted_labels : Rows whose target is the odd part.

    Examples
    --------
    >>> scores = outlier_scores([[0], [1], [2], [3], [40]], 2)
    >>> scores.top(1).tolist(), scores.factor.round(1).tolist()
    ([4], [1.0, 1.0, 1.0, 1.0, 25.0])
    """
    model = _searchable(data)
    k = _choose_k(model, n_neighbors, 20)
    training = _Surroundings(model, None, k, progress)
    radii = training.radii()
    reach = training.mean_reachability(radii)
    densities = divide(np.ones(len(reach)), reach)
    scored = training
    if queries is not None:
        scored = _Surroundings(model, queries, k, progress)
        reach = scored.mean_reachability(radii)
    factor = scored.mean_over_neighbours(densities) * reach
    factor[np.isnan(factor) & ~np.isnan(scored.distance)] = 1  # its neighbours have none
    return OutlierScores(scored.distance, factor, k)


class _Surroundings:
    """The k nearest training rows of some rows, kept for the passes of the outlier factor.

    With None for ``X`` the rows are the training rows, each without itself. ``distance`` and
    ``next_distance`` are each row's distances to its k-th neighbour and to the next farther row.
    """

    def __init__(
        self, model: NeighbourModel, X: TableLike | None, k: int, progress: Progress
    ) -> None:
        fitted = model.snapshot()
        training_set = in_memory(fitted.source)
        if training_set.metric == "inner_product":
            raise ValueError("Outlier scores need a distance, not inner products. Use the cosine.")
        request = fitted.request(X, None, k, progress)._replace(next_distance=True)
        self._inflation = distance_inflation(training_set, request.queries)
        self.distance, self.next_distance = np.full((2, request.queries.n_rows), np.nan)
        self._blocks: list[tuple[Ints, Neighbourhood, Floats, Floats]] = []
        training_set.search_blocks(request, self._keep)

    def _keep(self, positions: Ints, neighbours: Neighbourhood) -> None:
        inflation, answered = self._inflation[positions], np.diff(neighbours.starts) > 0
        distances = neighbours.distances * inflation[neighbours.query_indices()]
        self.distance[positions[answered]] = distances[neighbours.starts[1:][answered] - 1]
        self.next_distance[positions] = neighbours.next_distances * inflation
        weights = neighbours.tie_fractions() * neighbours.counts
        self._blocks.append((positions, neighbours, weights, distances))

    def radii(self) -> Floats:
        """Return each row's k-distance, with a positive one for a row that has k copies."""
        radii: Floats = np.nan_to_num(self.distance)
        duplicated = self.distance == 0
        if duplicated.any():
            spacing = self.distance.copy()
            spacing[duplicated] = self.next_distance[duplicated]
            spacing = spacing[np.isfinite(spacing)]
            typical = np.median(spacing) if len(spacing) else 1
            radii[duplicated] = np.minimum(self.next_distance[duplicated], typical)
        return radii

    def mean_reachability(self, radii: Floats) -> Floats:
        """Return each row's mean distance to its neighbours, none taken as less than its radius."""

        def reachability(neighbours: Neighbourhood, distances: Floats) -> Floats:
            entries = neighbours.by_entry()
            return entry_means(entries, np.maximum, distances[:, None], radii[:, None])[:, 0]

        return self._mean(reachability)

    def mean_over_neighbours(self, values: Floats) -> Floats:
        """Return each row's mean of its neighbours' ``values``."""
        return self._mean(lambda found, _: found.entry_sums(values[:, None])[:, 0] / found.counts)

    def _mean(self, per_entry: Callable[[Neighbourhood, Floats], Floats]) -> Floats:
        means = np.empty(len(self.distance))
        for positions, neighbours, weights, distances in self._blocks:
            query_of, values = neighbours.query_indices(), per_entry(neighbours, distances)
            means[positions] = _weighted_mean(len(positions), query_of, weights, values)
        return means


def contradicted_labels(
    data: TableLike | BaseEstimator,
    y: ColumnLike | None = None,
    n_neighbors: int | None = None,
    *,
    threshold: float | None = None,
    task: str = "auto",
    progress: Progress = None,
) -> Contradictions:
    """Find the rows whose neighbours agree with each other, and not with the row's own target.

    Parameters
    ----------
    data : table or fitted estimator
        An estimator brings its training rows, distance and constraints. A table is z-scored.
    y : (rows,) labels or values, optional
        By default the estimator's own; of several outputs, the first.
    n_neighbors : int, optional
        By default 10, or all the other rows if they are fewer.
    threshold : float, optional
        The least `Contradictions.strength`: by default 0.8 for labels and 4 for values. Labels are
        also held to their base rates: a class is not contradicted where it is as common as it is
        in the whole table.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes numbers for classes only if they are whole, at most 10 and repeated.
    progress : callable, optional
        Called with the number of rows just finished.

    Returns
    -------
    Contradictions
        The ``rows``, their ``actual`` and ``suggested`` targets, and the ``strength`` of each case.

    See Also
    --------
    outlier_scores : Rows that lie far from the others.

    Examples
    --------
    >>> found = contradicted_labels([[0], [1], [2], [3], [8], [9], [10]], list("aabaccc"), 2)
    >>> found.rows.tolist(), found.actual.tolist(), found.suggested.tolist()
    ([2], ['b'], ['a'])
    """
    if threshold is not None and not (isinstance(threshold, Real) and threshold > 0):
        raise ValueError(f"threshold must be a number above 0; got {threshold!r}.")
    model = _searchable(data)
    k, n_rows = _choose_k(model, n_neighbors, 10), model.training_set_.n_rows
    aggregator = (
        model.aggregator_ if y is None and isinstance(model, Predictor) else read_target(y, task)
    )
    check_lengths(n_rows, len(aggregator.y))
    if (classes := aggregator.classes) is not None:
        actual, least = classes[aggregator.y], _AGREEMENT
        suggested, strength = _against_labels(model, aggregator.y, classes, k, progress)
    else:
        actual, least = aggregator.y[:, 0], _DEVIATIONS
        suggested, strength = _against_values(model, actual, k, progress)
    rows = np.flatnonzero(strength >= (threshold or least))
    rows = rows[np.argsort(-strength[rows], kind="stable")]
    return Contradictions(rows, actual[rows], suggested[rows], strength[rows], k)


def _against_labels(
    model: NeighbourModel, labels: Codes, classes: NDArray[Any], k: int, progress: Progress
) -> tuple[NDArray[Any], Floats]:
    plain, rates = VoteAggregator(labels=labels, classes=classes), np.bincount(labels)
    suggested, strength = np.empty(len(labels), np.int64), np.empty(len(labels))

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        shares, own = plain.answer(neighbours), labels[positions]
        suggested[positions] = leading = winning_class(shares)
        scarce = shares[np.arange(len(own)), own] < rates[own] / len(labels)
        strength[positions] = shares.max(1) * (
            scarce & (leading != own) & (neighbours.row_counts() >= k)
        )

    model.each(None, visit, k, progress=progress)
    return classes[suggested], strength


def _against_values(
    model: NeighbourModel, values: Floats, k: int, progress: Progress
) -> tuple[Floats, Floats]:
    aggregator = with_powers(MeanAggregator(targets=values[:, None]))
    means, deviations = np.empty((2, len(values), 1))

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        means[positions], deviations[positions] = moments(aggregator.answer(neighbours))
        deviations[positions[neighbours.row_counts() < k]] = np.nan

    model.each(None, visit, k, progress=progress)
    errors, known = np.abs(values - means[:, 0]), ~np.isnan(deviations[:, 0])
    # A few neighbours may agree by chance, so the mean error is added to their deviation.
    usual = errors[known].mean() if known.any() else np.nan
    return means[:, 0], divide(errors, np.hypot(deviations[:, 0], usual) + 1e-9 * np.abs(values))


def _searchable(data: TableLike | BaseEstimator) -> NeighbourModel:
    data = getattr(data, "best_estimator_", data) if hasattr(type(data), "fit") else data
    return data if isinstance(data, NeighbourModel) else NearestNeighbors(scale="auto").fit(data)


def _choose_k(model: NeighbourModel, given: int | None, usual: int) -> int:
    return max(1, min(usual, model.n_samples_fit_ - 1)) if given is None else given


def _weighted_mean(count: int, query_of: Ints, weights: Floats, values: Floats) -> Floats:
    """Return each query's weighted mean of the values that are known."""
    unknown = np.isnan(values)
    if unknown.any():
        weights, values = np.where(unknown, 0, weights), np.where(unknown, 0, values)
    sums, totals = np.array(
        [np.bincount(query_of, part, count) for part in (weights * values, weights)]
    )
    return divide(sums, totals)
