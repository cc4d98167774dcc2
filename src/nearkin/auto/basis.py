"""One table of slots on which every learned curve is stored.

A number column has a slot per knot, and a curve is straight between knots. A category has a slot
per common level and one for the rest. Each column's last slot is for gaps. A value's *position* is
its slot plus the fraction of the way to the next, so a curve of any column is read in one way.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances.points import Points

_MOST_KNOTS = 160
_TAILS = 0.6  # how much closer, in rank, knots lie in the sparse tails


@dataclass(frozen=True, eq=False)
class Grid:
    """The slots of some columns: first those with knots, then those with levels.

    Attributes
    ----------
    sources : (columns,) int64
        Each column's place among the numbers, the latitudes and longitudes, and the codes of
        `Points`, in that order.
    knots : list of (knots,) float64
    levels : list of (levels,) int64
        The slot of each level code, counted from the column's first.
    meridians : (places,) float64
        Longitudes are measured from these, so that a region may span the date line.
    """

    sources: Ints
    knots: list[Floats]
    levels: list[Ints]
    meridians: Floats

    @classmethod
    def fit(cls, points: Points, level_counts: list[int], budget: float) -> Self:
        """Lay slots over all the columns of ``points``, about ``budget`` for each sort of column.

        Columns of few distinct values, where single values can matter, have a budget of their own.
        """
        meridians = np.angle(np.nansum(np.exp(1j * np.radians(points.places[:, 1::2])), 0), True)
        width = points.numbers.shape[1] + points.places.shape[1]
        bare = cls(np.arange(width + len(level_counts)), [], [], meridians)
        columns = (bare.values(points, column) for column in range(width))
        tallies = [np.unique(values[np.isfinite(values)], return_counts=True) for values in columns]
        few = np.array([len(distinct) <= _MOST_KNOTS for distinct, _ in tallies], bool)
        shares = budget / np.where(few, few.sum(), (~few).sum())
        most = np.minimum(shares, 0.75 * points.n_rows**0.5).clip(4, np.where(few, _MOST_KNOTS, 48))
        knots = [_knots(*tally, int(count)) for tally, count in zip(tallies, most, strict=True)]
        most_levels = int(np.clip(2 * budget / max(len(level_counts), 1), 8, 255))
        levels = [
            _level_slots(codes, count, most_levels)
            for codes, count in zip(points.codes.T, level_counts, strict=True)
        ]
        return cls(bare.sources, knots, levels, meridians)

    def take(self, kept: Mask) -> Self:
        """Return the grid of some columns. Its slots are those where ``kept[owners]``."""
        knots = [knots for knots, keep in zip(self.knots, kept, strict=False) if keep]
        levels = [self.levels[at] for at in np.flatnonzero(kept[len(self.knots) :])]
        return type(self)(self.sources[kept], knots, levels, self.meridians)

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def starts(self) -> Ints:
        """(columns + 1,) where each column's slots begin."""
        sizes = [*map(len, self.knots), *(slots.max() + 1 for slots in self.levels)]
        return np.concatenate([[0], np.cumsum(np.add(sizes, 1))]).astype(np.int64)

    @cached_property
    def owners(self) -> Ints:
        """(slots,) the column of each slot."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def span(self, column: int) -> slice:
        """Return a column's slots, without the one for gaps."""
        return slice(self.starts[column], self.starts[column + 1] - 1)

    def homes(self, n_numbers: int, n_codes: int) -> Ints:
        """Return each column's place among the numbers, codes and places, as the encoder counts."""
        places = n_numbers + n_codes + np.arange(2 * len(self.meridians)) // 2
        homes: Ints = np.r_[:n_numbers, places, n_numbers : n_numbers + n_codes]
        return homes[self.sources]

    def values(self, points: Points, column: int) -> NDArray[Any]:
        """Return a column of the encoder's points: floats, or level codes."""
        at = self.sources[column] - points.numbers.shape[1]
        if at < 0:
            return np.asarray(points.numbers[:, at], float)
        if at >= points.places.shape[1]:
            return points.codes[:, at - points.places.shape[1]]
        degrees = points.places[:, at]
        return (degrees - self.meridians[at // 2] + 180) % 360 if at % 2 else degrees

    def locate(self, column: int, values: NDArray[Any], knots: Floats | None = None) -> Floats:
        """Return the positions of a column's values. Values past the end knots stop there."""
        span = self.span(column)
        if column >= len(self.knots):
            slots = self.levels[column - len(self.knots)]
            return np.asarray(
                np.where(values < 0, span.stop, span.start + slots[values.clip(0)]), float
            )
        knots = self.knots[column] if knots is None else knots
        inside = np.interp(values, knots, np.arange(span.start, span.stop))
        return np.asarray(np.where(np.isfinite(values), inside, span.stop))

    def positions(self, points: Points) -> Floats:
        """Return (rows, columns), the positions of the encoder's points."""
        return np.column_stack([self.locate(j, self.values(points, j)) for j in range(len(self))])

    def hats(self, positions: Floats) -> Any:
        """Return the sparse (rows, slots) matrix that reads a table of slots and sums columns."""
        (n_rows, width), size = positions.shape, len(self.owners)
        below = positions.astype(np.int32)
        part = positions - below
        shares = np.stack([1 - part, part], 2).ravel()
        slots = np.stack([below, np.minimum(below + 1, size - 1)], 2).ravel()
        starts = np.arange(n_rows + 1, dtype=np.int32) * (2 * width)
        matrix = sparse.csr_array((shares, slots, starts), (n_rows, size))
        matrix.eliminate_zeros()
        return matrix

    def total(self, table: Floats) -> Floats:
        """Return each column's sum of a (slots,) table."""
        return np.add.reduceat(table, self.starts[:-1])

    def variance(self, table: Floats, mass: Floats) -> Floats:
        """Return each column's variance of a (slots,) table, given each slot's share of rows."""
        return self.total(mass * (table - self.total(mass * table)[self.owners]) ** 2)


def read(table: Floats, positions: Floats) -> Floats:
    """Return a (slots, t) table at some positions, as (*positions.shape, t)."""
    below = positions.astype(np.int64)
    low, high = table.take(below, 0), table.take(below + 1, 0, mode="clip")
    return np.asarray(low + (positions - below)[..., None] * (high - low))


def standardise(values: Floats, share: Floats) -> Floats:
    """Return z-scores, given each value's share of the rows; zeros if all are equal."""
    values = (values - values[0]) / (np.ptp(values) or 1)
    values = values - share @ values
    return np.asarray(values / (np.sqrt(share @ values**2) or np.inf))


def _knots(distinct: Floats, counts: Ints, most: int) -> Floats:
    """Choose knots among the values. The root of the counts keeps a spike from taking them all."""
    if len(distinct) <= most:
        return distinct if len(distinct) else np.zeros(1)
    mass = np.cumsum(np.sqrt(counts))
    even = np.linspace(0, 1, most)
    shares = even - _TAILS * np.sin(2 * np.pi * even) / (2 * np.pi)
    if most > 8:  # the end knots may be freak values, which are not to bend much of a curve
        shares[[1, -2]] = min(shares[1], 0.01), max(shares[-2], 0.99)
    picks = np.searchsorted(mass, mass[0] + shares * (mass[-1] - mass[0]))
    return np.unique(distinct.take(picks, mode="clip"))


def _level_slots(codes: NDArray[np.int32], n_levels: int, most: int) -> Ints:
    counts = np.bincount(codes[codes >= 0], minlength=max(n_levels, 1))
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    slots = np.full(len(counts), len(common))
    slots[common] = np.arange(len(common))
    return slots
