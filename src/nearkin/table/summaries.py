"""All that fitting needs to know of a table: moments of its numbers and counts of its levels.

Summaries of the parts of a table merge into the summary of the whole, so that rows spread over
several machines give the encoder that they would give on one.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils import simd
from nearkin._utils.jit import frozen, jit
from nearkin._utils.simd import WIDTH, load, read, write
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import NUMBER_DTYPES
from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.table import Header

Positions = Sequence[int] | NDArray[np.integer[Any]] | slice

_BLOCK_CELLS = 1 << 17
_WIDE = 32  # columns, from which NumPy is the quicker along each row
_MOMENTS_OF_NO_ROWS = np.array([[0.0], [0.0], [0.0], [np.inf], [-np.inf]])


class Statistics(Protocol):
    """What a kind of column gathers from some training rows. `Moments` is an example."""

    @property
    def n_present(self) -> int:
        """The number of rows that have a value."""

    def plus(self, other: Self) -> Self:
        """Return the statistics of both sets of rows."""


class Moments(NamedTuple):
    """The count, mean, deviation and range of each of some columns, without missing values.

    ``rms`` is the root mean square deviation, which unlike a sum of squares cannot overflow.
    """

    size: Floats
    mean: Floats
    rms: Floats
    low: Floats
    high: Floats

    @classmethod
    def empty(cls, width: int) -> "Moments":
        """Return the moments of no rows."""
        return cls(*_MOMENTS_OF_NO_ROWS.repeat(width, axis=1))

    @classmethod
    def of(cls, columns: Sequence[NDArray[Any]] | NDArray[Any]) -> "Moments":
        """Measure columns of equal length, a block of rows at a time."""
        if not len(columns) or not len(columns[0]):
            return cls.empty(len(columns))
        if isinstance(columns, np.ndarray) and (quick := _measure_matrix(columns.T)):
            return quick
        step = max(256, _BLOCK_CELLS // len(columns))

        def measure(start: int) -> Moments:
            if not isinstance(columns, np.ndarray):
                return _measure(np.array([part[start : start + step] for part in columns], float))
            block = columns[:, start : start + step]
            return _measure(block.astype(float, order="C" if len(block) < _WIDE else "K"))

        with np.errstate(all="ignore"):  # infinity is refused later, by name
            return reduce(Moments.plus, map(measure, range(0, len(columns[0]), step)))

    @classmethod
    def of_sparse(cls, matrix: sparse.csr_array) -> "Moments":
        """Measure the columns of a CSR matrix."""
        n_rows, width = matrix.shape
        present = ~np.isnan(matrix.data)
        values, at = matrix.data[present].astype(float), matrix.indices[present]
        size = np.bincount(at, minlength=width).astype(float)
        stored = cls.empty(width)._replace(size=size)
        np.minimum.at(stored.low, at, values)
        np.maximum.at(stored.high, at, values)
        zeros = n_rows - np.bincount(matrix.indices, minlength=width).astype(float)
        nothing = np.zeros(width)
        edge = np.where(zeros > 0, 0, np.inf)
        with np.errstate(all="ignore"):
            stored.mean[:] = np.bincount(at, values, width) / size.clip(1)
            squares = np.bincount(at, (values - stored.mean[at]) ** 2, width)
            stored.rms[:] = np.sqrt(squares / size.clip(1))
            return stored.plus(cls(zeros, nothing, nothing, edge, -edge))

    def plus(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
        size = self.size + other.size
        mine, theirs = self.size / size.clip(1), other.size / size.clip(1)
        half = other.mean / 2 - self.mean / 2
        within = np.hypot(self.rms * np.sqrt(mine), other.rms * np.sqrt(theirs))
        return Moments(
            size,
            self.mean + half * theirs + half * theirs,
            np.hypot(within, half * (2 * np.sqrt(mine * theirs))),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def take(self, positions: Positions) -> "Moments":
        """Return the moments of some of the columns."""
        return Moments(*(field[positions] for field in self))

    def put(self, positions: Positions, other: "Moments") -> None:
        """Overwrite the moments of some of the columns."""
        for field, values in zip(self, other, strict=True):
            field[positions] = values

    @property
    def n_present(self) -> int:
        """The number of values in the first column."""
        return int(self.size[0])

    @property
    def sd(self) -> Floats:
        """The standard deviation, with n - 1; exactly 0 for a constant column."""
        sd = self.rms * np.sqrt(self.size / np.maximum(self.size - 1, 1))
        return np.where(self.low < self.high, sd, 0.0)


def _measure(block: Floats) -> Moments:
    """Measure the rows of a (columns, rows) block, which is overwritten."""
    low, high = block.min(axis=1), block.max(axis=1)
    size = np.full(len(block), float(block.shape[1]))
    missing = np.isnan(block) if np.isnan(low).any() else None
    if missing is not None:
        low = np.fmin.reduce(block, axis=1, initial=np.inf)
        high = np.fmax.reduce(block, axis=1, initial=-np.inf)
        size -= missing.sum(axis=1)
        np.putmask(block, missing, 0)
    exponent = np.frexp(np.maximum(-low, high))[1]
    unit = np.ones(len(block))
    if np.abs(exponent).max() > 300:  # squares would overflow or vanish
        unit = np.ldexp(0.5, exponent)
        block /= unit[:, None]
    divisor = np.maximum(size, 1)
    mean = block.sum(axis=1) / divisor
    block -= mean[:, None]
    if missing is not None:
        np.putmask(block, missing, 0)
    rms = np.sqrt(np.einsum("ij,ij->i", block, block) / divisor)
    return Moments(size, mean * unit, rms * unit, low, high)


def _measure_matrix(matrix: NDArray[Any]) -> Moments | None:
    """Measure a large row-major matrix in one pass, unless it has missing or extreme values."""
    n_rows, width = matrix.shape
    stored = matrix.dtype in NUMBER_DTYPES and matrix.flags.c_contiguous
    if matrix.size < _BLOCK_CELLS or not stored:
        return None
    found = np.array(Moments.empty(simd.padded(width))[1:])
    _add_up(frozen(matrix), max(32, 4096 // width), found)
    mean, squares, low, high = found[:, :width]
    largest = np.maximum(-low, high)
    if np.isnan(mean).any() or largest.max() > 1e90 or (largest[largest > 0] < 1e-90).any():
        return None
    return Moments(np.full(width, float(n_rows)), mean, np.sqrt(squares / n_rows), low, high)


@jit
def _add_up(matrix: NDArray[Any], step: int, found: Floats) -> None:
    """Update each column's mean, squared deviations and extremes, ``step`` rows at a time."""
    means, deviations, lows, highs = found[0], found[1], found[2], found[3]
    for start in range(0, len(matrix), step):
        block = matrix[start : start + step]
        share = len(block) / (start + len(block))
        for j in range(0, len(means), WIDTH):
            low, high, first = read(lows, j), read(highs, j), load(block[0], j)
            sums = squares = simd.broadcast(0.0)
            for row in range(len(block)):
                values = load(block[row], j)
                sums = sums + (values - first)
                low, high = simd.minimum(values, low), simd.maximum(values, high)
            mean = first + sums / float(len(block))
            for row in range(len(block)):
                apart = load(block[row], j) - mean
                squares = squares + apart * apart
            apart = mean - read(means, j)
            write(means, j, read(means, j) + apart * share)
            write(deviations, j, read(deviations, j) + squares + apart * apart * (start * share))
            write(lows, j, low)
            write(highs, j, high)


class Tally(NamedTuple):
    """The distinct values of a column, and the number of rows that hold each."""

    levels: Levels
    counts: Ints

    @classmethod
    def of(cls, column: Column) -> "Tally":
        """Count a column's values, leaving out missing ones."""
        values = column.values
        if column.type == "text":
            tally = cls(column.levels, column.counts())
        elif values.dtype == np.uint8:
            tally = cls(Levels(np.arange(256)), np.bincount(values, minlength=256))
        else:
            distinct, counts = np.unique(values[~column.missing()], return_counts=True)
            return cls(Levels(distinct), counts)
        if tally.levels.ordered or np.count_nonzero(tally.counts) == len(tally.counts):
            return tally
        return tally.take(tally.counts > 0)

    @classmethod
    def merge(cls, parts: Sequence["Tally"]) -> "Tally":
        """Return the counts over all the parts."""
        levels, found = Levels.union([part.levels for part in parts])
        counts = np.zeros(len(levels), np.int64)
        for part, codes in zip(parts, found, strict=True):
            counts[codes[:-1]] += part.counts
        return cls(levels, counts)

    def take(self, kept: NDArray[Any]) -> "Tally":
        """Return the counts of some of the values."""
        return Tally(self.levels.take(kept), self.counts[kept])

    def present(self) -> "Tally":
        """Return the counts without words for a missing value, or levels that no row has."""
        kept = ~self.levels.missing & (self.counts > 0)
        return self if kept.all() else self.take(kept)

    def renumbered(self, values: Floats) -> "Tally":
        """Return the counts with each level replaced by a number; NaN leaves the level out."""
        present = ~np.isnan(values) & (self.counts > 0)
        distinct, codes = np.unique(values[present], return_inverse=True)
        return Tally(Levels(distinct), np.bincount(codes, self.counts[present]).astype(np.int64))

    def moments(self) -> Moments:
        """Return the moments of a tally of numbers."""
        return Moments.of([np.repeat(self.levels.values, self.counts)])

    def quantiles(self, probabilities: Iterable[float]) -> Floats:
        """Return quantiles of a sorted tally of numbers, interpolated as NumPy's are."""
        ends = np.cumsum(self.counts)
        ranks = np.array(probabilities) * (ends[-1] - 1)
        below, above = (
            self.levels.values[np.searchsorted(ends, rank, side="right")].astype(float)
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        quantiles: Floats = below + (above - below) * (ranks % 1)
        return quantiles

    def is_near_zero_variance(self, n_rows: int) -> bool:
        """Whether the column is constant, or has few values and one of them is nearly all."""
        counts = np.sort(self.counts[self.counts > 0])
        if len(counts) < 2:
            return True
        return bool(counts[-1] > 19 * counts[-2] and 10 * len(counts) <= n_rows)


class Summary(NamedTuple):
    """What is known of a table's columns, by position. `TableEncoder.summarise` makes one.

    Attributes
    ----------
    types : dict
        The `Column.type` of each column that was looked at and does not hold numbers.
    moments : Moments
        Of numbers and dates, built columns included. Only the sizes, where nothing is scaled.
    tallies : dict of Tally
        Of text, and of numbers where the moments are not enough.
    statistics : dict of Statistics
        Of the columns whose kind gathers its own, such as places.
    durations : set of int
        The columns whose numbers came as timedeltas.
    """

    header: Header
    n_rows: int
    is_sparse: bool
    types: dict[int, str]
    moments: Moments
    tallies: dict[int, Tally]
    statistics: dict[int, Statistics]
    durations: set[int]

    @classmethod
    def merge(cls, parts: Sequence["Summary"]) -> "Summary":
        """Return the summary of the rows of all the parts, which must have the same columns."""
        first = parts[0]
        if any(part.header.names != first.header.names for part in parts):
            raise ValueError("Every part of a table must have the same columns, in the same order.")
        types, tallies = {}, {}
        for at in {at for part in parts for at in (*part.types, *part.tallies)}:
            filled = [part for part in parts if part._holds_values(at)] or [first]
            found = sorted({part.types.get(at, "number") for part in filled})
            if len(found) > 1:
                raise ValueError(
                    f"Column {first.header.names[at]!r} has type {found[0]} in one part of the "
                    f"table and {found[1]} in another. Give it one type throughout."
                )
            if found != ["number"]:
                types[at] = found[0]
            if all(at in part.tallies for part in filled):
                tallies[at] = Tally.merge([part.tallies[at] for part in filled])
        with np.errstate(invalid="ignore"):
            moments = reduce(Moments.plus, (part.moments for part in parts))
        statistics: dict[int, Statistics] = {}
        for at, more in (item for part in parts for item in part.statistics.items()):
            statistics[at] = statistics[at].plus(more) if at in statistics else more
        n_rows = sum(part.n_rows for part in parts)
        durations = {at for part in parts for at in part.durations}
        return cls(
            first.header, n_rows, first.is_sparse, types, moments, tallies, statistics, durations
        )

    def _holds_values(self, at: int) -> bool:
        counted = at in self.tallies and self.tallies[at].counts.any()
        return bool(counted or self.moments.size[at] or self.types.get(at) == "nested")
