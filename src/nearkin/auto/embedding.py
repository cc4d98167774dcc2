"""The embedding: the learned map from a row to the point at which the search sees it.

Each column gets one coordinate, and the distance is Euclidean, plus a cost for each category that
differs. `metric_learning` learns the coordinates and the costs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import SplineBasis, share_out_rows
from nearkin.auto.piecewise import piecewise_linear
from nearkin.distances import Distance, fit_distance
from nearkin.distances.points import Points, Scales
from nearkin.distances.statistics import Over

_STORED = StoredFields(
    coordinates="coordinates", mismatch_costs="mismatch_costs", frequencies="frequencies"
)


@dataclass(frozen=True, eq=False)
class Embedding:
    """A coordinate for each value of each column, and a cost for unequal categories.

    A number's coordinate rises strictly with it. Rows that the search takes as identical therefore
    have the same values, and get the same adjustments.

    Attributes
    ----------
    basis : SplineBasis
    coordinates : (functions,) float64
        The coordinate at each knot or category.
    mismatch_costs : (functions,) float64
        Two unequal categories add both their costs to the squared distance.
    frequencies : (functions,) float64
        Each basis function's share of the training rows that have a value in its column. It is 0
        at the knots that `extend_trends` adds past the training range.
    """

    basis: SplineBasis
    coordinates: Floats
    mismatch_costs: Floats
    frequencies: Floats

    @classmethod
    def linear(cls, basis: SplineBasis, frequencies: Floats, scales: Floats) -> Self:
        """Return the embedding that only multiplies each column by a scale."""
        coordinates, factors = np.zeros(len(frequencies)), scales[basis.column_of]
        for column, knots in enumerate(basis.knots):
            coordinates[basis.span(column)] = knots - knots[len(knots) // 2]
        costs = factors**2 * (basis.column_of >= len(basis.knots))
        return cls(basis, coordinates * factors, costs, frequencies)

    def take(self, kept: Mask) -> Self:
        """Return the embedding of some columns."""
        functions = kept[self.basis.column_of]
        arrays = self.coordinates, self.mismatch_costs, self.frequencies
        return type(self)(self.basis.take(kept), *(array[functions] for array in arrays))

    @cached_property
    def _variances(self) -> Floats:
        return self.basis.variance(self.coordinates, self.frequencies)

    @cached_property
    def weights(self) -> Floats:
        """(columns,) half of what each column adds to the squared distance of two random rows."""
        mismatches = self.frequencies * (1 - self.frequencies) * self.mismatch_costs
        return self._variances + self.basis.sum_by_column(mismatches)

    @cached_property
    def axes(self) -> Ints:
        """The column behind each number of an embedded row, by falling variance."""
        order = np.argsort(-self._variances, kind="stable")
        order = order[self.basis.in_distance[order]]
        return order[(order < len(self.basis.knots)) | (self._variances[order] > 0)]

    @cached_property
    def columns(self) -> Ints:
        """The column behind each number, then each code, of an embedded row."""
        return np.concatenate([self.axes, np.arange(len(self.basis.knots), len(self.basis))])

    @cached_property
    def mean_slopes(self) -> list[float]:
        """The mean slope of each number's coordinate over the range of the training rows."""
        slopes = []
        for column, knots in enumerate(self.basis.knots):
            span = self.basis.span(column)
            seen = self.frequencies[span] > 0 if self.frequencies[span].any() else slice(None)
            slope = np.ptp(self.coordinates[span][seen]) / (np.ptp(knots[seen]) or 1)
            slopes.append(float(slope or np.finfo(float).tiny))
        return slopes

    @cached_property
    def _lookups(self) -> list[Floats]:
        """For each column, the coordinate of each knot, or of each code (NaN for negative ones)."""
        basis = self.basis
        lookups = [self.coordinates[basis.span(column)] for column in range(len(basis))]
        for column, functions in enumerate(basis.categories, len(basis.knots)):
            lookups[column] = np.append(lookups[column][functions], [np.nan, np.nan])
        return list(map(frozen, lookups))

    @cached_property
    def knots_in_range(self) -> dict[int, Floats]:
        """For each column that has knots past its training range, those within it."""
        found = {}
        for column, knots in enumerate(self.basis.knots):
            seen = self.frequencies[self.basis.span(column)] > 0
            if seen.any() and not seen.all():
                found[column] = knots[seen]
        return found

    def project(self, points: Points, n_axes: int | None = None) -> Floats:
        """Return (rows, axes), the coordinates of the encoder's points on the first so many axes.

        A missing value or an unseen category gets a coordinate that is not finite.
        """
        axes = self.axes[:n_axes].tolist()
        projected = np.empty((points.n_rows, len(axes)))

        def work(rows: slice, some: Points) -> None:
            projected[rows] = self._along(axes, some).T

        share_out_rows(work, points, len(axes))
        return projected

    def _along(self, axes: list[int], points: Points) -> Floats:
        """Return (axes, rows), the coordinates that these columns of the basis give."""
        basis, numbers = self.basis, np.empty((len(axes), points.n_rows))
        for axis, column in enumerate(axes):
            values, lookup = basis.values(points, column), self._lookups[column]
            if column >= len(basis.knots):
                numbers[axis] = lookup[values]
                continue
            # Past the end knots the mean slope holds, so that a strange row lies far away.
            slope = self.mean_slopes[column]
            numbers[axis] = piecewise_linear(values, basis.knots[column], lookup, slope)
        return numbers

    def embed(self, points: Points) -> Points:
        """Return the encoder's points as the search sees them. Missing values stay missing."""
        first_code = points.numbers.shape[1] + points.places.shape[1]
        codes = points.codes[:, self.basis.sources[len(self.basis.knots) :] - first_code]
        return Points.of(self.project(points), codes, keys=points.keys)

    def distance(self, embedded: Points, over: Over | None = None) -> Distance:
        """Return the distance among embedded training rows; ``over`` is as in `fit_distance`."""
        heights = [
            np.sqrt(self.mismatch_costs[self.basis.span(column)][functions])
            for column, functions in enumerate(self.basis.categories, len(self.basis.knots))
        ]
        unseen = np.sqrt(2 * self._variances[self.axes])
        scales = replace(Scales.plain(embedded), levels=tuple(heights), unseen=unseen)
        return fit_distance("euclidean", embedded, scales, over=over)

    def state(self) -> State:
        """Return the embedding, without its basis, as a model file holds it."""
        return _STORED.of(self)

    @classmethod
    def from_state(cls, state: State, basis: SplineBasis) -> Self:
        """Rebuild what `state` described."""
        return cls(basis, **_STORED.arguments(state))
