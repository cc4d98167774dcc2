"""Map rows to the float32 vectors that the card compares.

The vectors are those of the distance's `LowerBound`, centred, scaled by a power of two and clipped
to what float16 can hold. None of those steps lengthens a distance by more than the scale.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import jit
from nearkin._utils.parallel import run_tasks, spans
from nearkin._utils.simd import padded
from nearkin._utils.typing import Floats
from nearkin.distances import Points
from nearkin.distances.lower_bounds import (
    LowerBound,
    bound_coordinates,
    bound_radius,
    make_lower_bound,
    query_tolerance,
)
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import INNER, PreparedQueries, Terms
from nearkin.search.duplicates import stratified_sample
from nearkin.search.gpu.kernels import padded_width
from nearkin.search.searcher import Rows

Vectors = NDArray[np.float32]

_SAMPLE = 1024
_TYPICAL, _LARGEST = 64.0, 2.0**15  # a typical row's largest coordinate, and the clip
_BLOCK_CELLS = 2**17


class CardQueries(NamedTuple):
    """A block of queries, mapped."""

    vectors: Vectors
    tolerances: Floats  # (queries, 2) what `CardCoordinates.radii` needs to know of each


class CardCoordinates:
    """The mapping for one distance and its training rows.

    For inner products, each row gets one more axis that brings its length to 1, and queries are
    normalised. The nearest row then has the largest product (Bachrach et al., 2014).

    Attributes
    ----------
    width : int
        The number of coordinates, padding included.
    """

    def __init__(self, distance: BuiltinDistance, points: Points, rows: Rows) -> None:
        self._distance, self._terms = distance, distance.terms
        self._bound = make_lower_bound(distance.terms, distance.origin, distance.missing, points)
        self._is_inner = distance.terms.formula == INNER
        self.width = padded_width(self._bound.width + self._is_inner)
        some = rows[stratified_sample(len(rows), _SAMPLE)]
        sample = self._exact(self._unmapped(points, some, False), False)
        # A column that no training row has is NaN throughout. Its centre is then NaN, too.
        self._centre = np.median(sample, 0)
        sizes = np.nan_to_num(abs(sample - self._centre)).max(1)
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        self._scale = 2.0 ** np.clip(np.floor(np.log2(_TYPICAL) - np.log2(typical)), -400, 400)

    def of_rows(self, points: Points, rows: Rows) -> Vectors:
        """Return (rows, `width`), the vectors of some training rows."""
        vectors = np.zeros((len(rows), self.width), np.float32)

        def convert(span: slice) -> None:
            self._write(self._unmapped(points, rows[span], False), False, vectors[span])

        run_tasks(convert, spans(len(rows), _BLOCK_CELLS // self.width + 1), -1)
        return vectors

    def of_queries(self, queries: Points) -> CardQueries:
        """Map a block of queries."""
        count, prepared = queries.n_rows, self._distance.prepare(queries)
        mapped = CardQueries(np.zeros((count, self.width), np.float32), np.empty((count, 2)))
        coordinates = self._unmapped(queries, np.arange(count, dtype=np.int32), True)
        _find_tolerances(self._terms, prepared, self._bound, coordinates, mapped.tolerances)
        self._write(coordinates, True, mapped.vectors)
        return mapped

    def radii(self, totals: Floats, tolerances: Floats) -> Floats:
        """Return how far from each query's vector a row can lie whose total is within its own."""
        radii = np.full(len(totals), np.inf)
        if self._is_inner:
            finite = np.isfinite(totals)
            squares = 2 + 1e-11 + 2 * (totals[finite] + 1e-300) * tolerances[finite, 0]
            radii[finite] = np.sqrt(squares.clip(0))
        else:
            _find_radii(self._terms.formula, self._bound, totals, tolerances, radii)
        # Centring rounds in float64, which the kernels' allowance for float32 covers.
        return np.asarray(radii * self._scale)

    def _unmapped(self, points: Points, rows: Rows, are_queries: bool) -> Floats:
        coordinates = np.empty((len(rows), padded(self._bound.width)))
        bound_coordinates(self._terms, self._bound, points, rows, are_queries, coordinates)
        return coordinates

    def _write(self, coordinates: Floats, are_queries: bool, out: Vectors) -> None:
        """Write the vectors of some `_unmapped` coordinates, which are overwritten."""
        block = self._exact(coordinates, are_queries)
        block -= self._centre
        block *= self._scale
        block[:, np.isnan(self._centre)] = 0
        out[:, : block.shape[1]] = block.clip(-_LARGEST, _LARGEST, out=block)

    def _exact(self, coordinates: Floats, are_queries: bool) -> Floats:
        """Return the vectors in float64, before centring and scaling."""
        coordinates = coordinates[:, : self._bound.width]
        if not self._is_inner:
            return coordinates
        squares = np.square(coordinates).sum(1, keepdims=True)
        if are_queries:
            return np.hstack([coordinates / np.sqrt(squares + (squares == 0)), squares * 0])
        return np.hstack([coordinates, np.sqrt((1 - squares).clip(0))])


@jit
def _find_tolerances(
    terms: Terms, prepared: PreparedQueries, bound: LowerBound, coordinates: Floats, out: Floats
) -> None:
    for q in range(len(out)):
        out[q, 0], out[q, 1] = query_tolerance(terms, prepared, bound, q, coordinates[q])


@jit
def _find_radii(
    formula: int, bound: LowerBound, totals: Floats, tolerances: Floats, out: Floats
) -> None:
    for q in range(len(out)):
        out[q] = bound_radius(formula, bound, totals[q], tolerances[q, 0], tolerances[q, 1])
