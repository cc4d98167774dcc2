"""Rows that deserve a second look: far from the others, or at odds with their neighbours."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import (
    MeanAggregator,
    VoteAggregator,
    divide,
    read_target,
    winning_class,
)
from nearkin.core.training_set import Progress
from nearkin.models.base import NeighbourModel
from nearkin.models.knn import NearestNeighbors
from nearkin.models.neighbour_statistics import gap_allowance, moments, with_powers
from nearkin.models.predictors import Predictor, check_lengths
from nearkin.search import Neighbourhood
from nearkin.search.equidistant import entry_means
from nearkin.table.categories import Codes

_AGREEMENT = 0.8
_SPREADS = 4.0


class OutlierScores(NamedTuple):
    """How far each training row is from the others; NaN for a row with no eligible neighbour.

    Attributes
    ----------
    distance : (rows,) float64
        The distance to the k-th nearest other row.
    factor : (rows,) float64
        The local outlier factor: about 1 where a row is as crowded as its neighbours, and higher
        where it is more alone than they are.
    n_neighbors : int
    """

    distance: Floats
    factor: Floats
    n_neighbors: int

    def top(self, count: int = 10) -> Ints:
        """Return the rows with the highest factors, highest first."""
        rows = np.argsort(-self.factor, kind="stable")[:count]
        return rows[~np.isnan(self.factor[rows])]


class Contradictions(NamedTuple):
    """The training rows whose target their neighbours contradict, the clearest case first.

    Attributes
    ----------
    rows : (found,) int64
    actual, suggested : (found,) ndarray
        The row's own label or value, and the neighbours'.
    strength : (found,) float64
        For labels, the share of the neighbours that hold the suggested one. For values, how many
        of the neighbours' spreads lie between the two.
    n_neighbors : int
    """

    rows: Ints
    actual: NDArray[Any]
    suggested: NDArray[Any]
    strength: Floats
    n_neighbors: int


def outlier_scores(
    data: Any, n_neighbors: int | None = None, *, progress: Progress = None
) -> OutlierScores:
    """Score every row of a table by how far it lies from the others, from one search.

    The factor is that of Breunig, Kriegel, Ng and Sander (2000). Rows that tie share their places.
    A row with k or more copies would be infinitely dense, so it counts as if its k-th neighbour
    were the nearest different row, or as far as a typical row's if that is nearer.

    Parameters
    ----------
    data : table or fitted estimator
        An estimator brings its training rows, distance and constraints. A table is z-scored.
    n_neighbors : int, optional
        By default 20, or all the other rows if they are fewer.
    progress : callable, optional
        Called with the number of rows just finished.

    Examples
    --------
    >>> scores = outlier_scores([[0], [1], [2], [3], [40]], 2)
    >>> scores.top(1).tolist(), scores.factor.round(1).tolist()
    ([4], [1.0, 1.0, 1.0, 1.0, 25.0])
    """
    model = _searchable(data)
    k, base = _places(model, n_neighbors, 20), model.training_set_
    allowance = gap_allowance(base, base.points)
    distance, beyond = np.full(base.n_rows, np.nan), np.empty(base.n_rows)
    blocks = []

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        owners, held = neighbours.query_indices(), np.diff(neighbours.starts) > 0
        apart = neighbours.distances * allowance[positions][owners]
        distance[positions[held]] = apart[neighbours.starts[1:][held] - 1]
        beyond[positions] = neighbours.next_distances * allowance[positions]
        blocks.append(
            (positions, owners, neighbours, neighbours.tie_fractions() * neighbours.counts, apart)
        )

    model.each(None, visit, k, beyond=True, progress=progress)
    radius, heaped = np.nan_to_num(distance), distance == 0
    if heaped.any():
        spacing = np.where(heaped, beyond, distance)
        spacing = spacing[np.isfinite(spacing)]
        radius[heaped] = np.minimum(beyond[heaped], np.median(spacing) if len(spacing) else 1)
    reach, factor = np.empty(base.n_rows), np.empty(base.n_rows)
    for positions, owners, neighbours, places, apart in blocks:
        reaches = entry_means(neighbours.by_entry(), np.maximum, apart[:, None], radius[:, None])[
            :, 0
        ]
        reach[positions] = _mean(len(positions), owners, places, reaches)
    density = divide(np.ones(base.n_rows), reach)
    for positions, owners, neighbours, places, _ in blocks:
        densities = neighbours.entry_sums(density[:, None])[:, 0] / neighbours.counts
        factor[positions] = _mean(len(positions), owners, places, densities) * reach[positions]
    factor[np.isnan(factor) & ~np.isnan(distance)] = 1  # its neighbours have none of their own
    return OutlierScores(distance, factor, k)


def contradicted_labels(
    data: Any,
    y: Any = None,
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
        What ``y`` holds, as in `KNNFeatures`.
    progress : callable, optional

    Examples
    --------
    >>> found = contradicted_labels([[0], [1], [2], [3], [8], [9], [10]], list("aabaccc"), 2)
    >>> found.rows.tolist(), found.actual.tolist(), found.suggested.tolist()
    ([2], ['b'], ['a'])
    """
    if threshold is not None and not (isinstance(threshold, Real) and threshold > 0):
        raise ValueError(f"threshold must be a number above 0; got {threshold!r}.")
    model = _searchable(data)
    k, n_rows = _places(model, n_neighbors, 10), model.training_set_.n_rows
    aggregator = (
        model.aggregator_ if y is None and isinstance(model, Predictor) else read_target(y, task)
    )
    check_lengths(n_rows, len(aggregator.y))
    if (classes := aggregator.classes) is not None:
        actual, least = classes[aggregator.y], _AGREEMENT
        suggested, strength = _against_labels(model, aggregator.y, classes, k, progress)
    else:
        actual, least = aggregator.y[:, 0], _SPREADS
        suggested, strength = _against_values(model, actual, k, progress)
    rows = np.flatnonzero(strength >= (threshold or least))
    rows = rows[np.argsort(-strength[rows], kind="stable")]
    return Contradictions(rows, actual[rows], suggested[rows], strength[rows], k)


def _against_labels(
    model: NeighbourModel, labels: Codes, classes: NDArray[Any], k: int, progress: Progress
) -> tuple[NDArray[Any], Floats]:
    plain, rates = VoteAggregator(labels=labels, classes=classes), np.bincount(labels)
    rivals, strength = np.empty(len(labels), np.int64), np.empty(len(labels))

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        shares, own = plain.answer(neighbours), labels[positions]
        rivals[positions] = leading = winning_class(shares)
        scarce = shares[np.arange(len(own)), own] < rates[own] / len(labels)
        strength[positions] = shares.max(1) * (
            scarce & (leading != own) & (neighbours.row_counts() >= k)
        )

    model.each(None, visit, k, progress=progress)
    return classes[rivals], strength


def _against_values(
    model: NeighbourModel, values: Floats, k: int, progress: Progress
) -> tuple[Floats, Floats]:
    aggregator = with_powers(MeanAggregator(targets=values[:, None]))
    means, spreads = np.empty((2, len(values), 1))

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        means[positions], spreads[positions] = moments(aggregator.answer(neighbours))
        spreads[positions[neighbours.row_counts() < k]] = np.nan

    model.each(None, visit, k, progress=progress)
    misses, known = np.abs(values - means[:, 0]), ~np.isnan(spreads[:, 0])
    # A few neighbours may agree by chance, so their spread is padded with the usual miss.
    usual = misses[known].mean() if known.any() else np.nan
    return means[:, 0], divide(misses, np.hypot(spreads[:, 0], usual) + 1e-9 * np.abs(values))


def _searchable(data: Any) -> NeighbourModel:
    data = getattr(data, "best_estimator_", data) if hasattr(type(data), "fit") else data
    return data if isinstance(data, NeighbourModel) else NearestNeighbors(scale="auto").fit(data)


def _places(model: NeighbourModel, asked: int | None, usual: int) -> int:
    return max(1, min(usual, model.n_samples_fit_ - 1)) if asked is None else asked


def _mean(count: int, owners: Ints, places: Floats, values: Floats) -> Floats:
    """Return each query's weighted mean of the values that are known."""
    unknown = np.isnan(values)
    if unknown.any():
        places, values = np.where(unknown, 0, places), np.where(unknown, 0, values)
    sums, totals = np.array(
        [np.bincount(owners, part, count) for part in (places * values, places)]
    )
    return divide(sums, totals)
