"""The learned distance: Euclidean, on a coordinate per column, plus a cost for unequal levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import Grid
from nearkin.distances import Distance, fit_distance
from nearkin.distances.points import Points, Scales
from nearkin.distances.statistics import Over


@dataclass(frozen=True, eq=False)
class Space:
    """Where rows lie.

    A number's coordinate rises strictly with it. So a placed row still says where it is on every
    curve, and rows that the search takes as identical get identical adjustments.

    Attributes
    ----------
    grid : Grid
    coordinates : (slots,) float64
    costs : (slots,) float64
        Two unequal levels add both their costs to the squared distance.
    mass : (slots,) float64
        Each slot's share of the rows that have a value in its column. It is 0 at the knots
        that `extend_trends` adds past the training range.
    """

    grid: Grid
    coordinates: Floats
    costs: Floats
    mass: Floats

    @classmethod
    def straight(cls, grid: Grid, mass: Floats, scales: Floats) -> Self:
        """Return the space that only multiplies each column by a scale."""
        coordinates, factors = np.zeros(len(mass)), scales[grid.owners]
        for column, knots in enumerate(grid.knots):
            coordinates[grid.span(column)] = knots - knots[len(knots) // 2]
        costs = factors**2 * (grid.owners >= len(grid.knots))
        return cls(grid, coordinates * factors, costs, mass)

    def take(self, kept: Mask) -> Self:
        """Return the space of some columns."""
        slots = kept[self.grid.owners]
        tables = (self.coordinates, self.costs, self.mass)
        return type(self)(self.grid.take(kept), *(table[slots] for table in tables))

    @cached_property
    def _variances(self) -> Floats:
        return self.grid.variance(self.coordinates, self.mass)

    @cached_property
    def weights(self) -> Floats:
        """(columns,) half of what each column adds to the squared distance of two random rows."""
        return self._variances + self.grid.total(self.mass * (1 - self.mass) * self.costs)

    @cached_property
    def axes(self) -> Ints:
        """The column of each number of a placed row, the widest first."""
        order = np.argsort(-self._variances, kind="stable")
        return order[(order < len(self.grid.knots)) | (self._variances[order] > 0)]

    @cached_property
    def columns(self) -> Ints:
        """The column of each number, then of each code, of a placed row."""
        return np.concatenate([self.axes, np.arange(len(self.grid.knots), len(self.grid))])

    @cached_property
    def _homes(self) -> dict[int, int]:
        return {column: axis for axis, column in enumerate(self.axes.tolist())}

    @cached_property
    def _outer_slopes(self) -> list[float]:
        slopes = []
        for column, knots in enumerate(self.grid.knots):
            span = self.grid.span(column)
            seen = self.mass[span] > 0 if self.mass[span].any() else slice(None)
            slope = np.ptp(self.coordinates[span][seen]) / (np.ptp(knots[seen]) or 1)
            slopes.append(float(slope or np.finfo(float).tiny))
        return slopes

    def outer_slope(self, column: int) -> float:
        """Return the mean slope of a number's coordinate over the range of the training rows."""
        return self._outer_slopes[column]

    def place(self, points: Points) -> Points:
        """Return the encoder's points as points of this space. Gaps and unseen levels stay so."""
        grid = self.grid
        numbers = np.empty((len(self.axes), points.n_rows))
        for axis, column in enumerate(self.axes):
            values, table = grid.values(points, column), self.coordinates[grid.span(column)]
            if column >= len(grid.knots):
                numbers[axis] = np.r_[table[grid.levels[column - len(grid.knots)]], np.nan, np.nan][
                    values
                ]
                continue
            # Past the end knots the mean slope holds, so that a strange row lies far away.
            knots = grid.knots[column]
            past = values - values.clip(knots[0], knots[-1])
            numbers[axis] = np.interp(values, knots, table) + self.outer_slope(column) * past
        first = points.numbers.shape[1] + points.places.shape[1]
        codes = points.codes[:, grid.sources[len(grid.knots) :] - first]
        return Points.of(numbers.T, codes, keys=points.keys)

    def locate(self, placed: Points, column: int, rows: Ints | slice = slice(None)) -> Floats:
        """Return the positions in one column of some placed rows."""
        grid = self.grid
        if column >= len(grid.knots):
            return grid.locate(column, placed.codes[rows, column - len(grid.knots)])
        values = placed.numbers[rows, self._homes[column]]
        return grid.locate(column, values, self.coordinates[grid.span(column)])

    def positions(self, placed: Points) -> Floats:
        """Return (rows, columns), the positions of placed rows."""
        return np.column_stack([self.locate(placed, column) for column in range(len(self.grid))])

    def unknown(self, placed: Points) -> Mask:
        """Return (rows, columns), where placed rows have a gap or an unseen level."""
        axes = [self._homes[column] for column in range(len(self.grid.knots))]
        return np.hstack([~np.isfinite(placed.numbers[:, axes]), placed.codes < 0])

    def _continued(self, placed: Points) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield, for each column with knots past its training range, three sets of coordinates.

        They are those of the placed rows, of the knots within that range, and of all the knots.
        """
        for column in range(len(self.grid.knots)):
            span = self.grid.span(column)
            knots, seen = self.coordinates[span], self.mass[span] > 0
            if seen.any() and not seen.all():
                values = placed.numbers[:, self._homes[column]]
                yield np.where(np.isfinite(values), values, np.nan), knots[seen], knots

    def out_of_reach(self, placed: Points) -> Mask:
        """Mark the rows with a value that is past even the continued part of a curve."""
        past = np.zeros(placed.n_rows, bool)
        for values, seen, knots in self._continued(placed):
            past |= (values < knots[0]) & (knots[0] < seen[0])
            past |= (values > knots[-1]) & (knots[-1] > seen[-1])
        return past

    def edge_factor(self, placed: Points) -> Floats:
        """Return (rows,), how much farther the nearest row lies merely for being on one side.

        Past a column's training range, as at a later date, half of a ball around a row is empty.
        In d dimensions, a ball that holds as many rows has ``2 ** (1 / d)`` times the radius.
        """
        past = np.zeros(placed.n_rows, bool)
        for values, seen, _ in self._continued(placed):
            past |= (values < seen[0]) | (values > seen[-1])
        shares = (self.weights + 1e-100) / (self.weights + 1e-100).sum()
        return np.where(past, 2 ** (shares @ shares), 1.0)

    def distance(self, placed: Points, over: Over | None = None) -> Distance:
        """Return the distance among placed training rows; ``over`` is as in `fit_distance`."""
        grid = self.grid
        heights = [
            np.sqrt(self.costs[grid.span(column)][slots])
            for column, slots in enumerate(grid.levels, len(grid.knots))
        ]
        unseen = np.sqrt(2 * self._variances[self.axes])
        scales = replace(Scales.plain(placed), levels=tuple(heights), unseen=unseen)
        return fit_distance("euclidean", placed, scales, over=over)

    def state(self) -> dict[str, Any]:
        """Return the space as nested dicts and lists of arrays."""
        grid = {name: getattr(self.grid, name) for name in Grid.__dataclass_fields__}
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"grid": grid}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild what `state` described."""
        return cls(Grid(**state["grid"]), state["coordinates"], state["costs"], state["mass"])
