"""Rows as the distances and the search see them: a few arrays, each of one type.

A row has d numbers, c category codes and g places, which together are its *coordinates*. The
compiled code knows nothing else. One of the user's columns may fill several coordinates;
`nearkin.table.column_map` keeps track of which.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nearkin._utils.jit import frozen, no_columns
from nearkin._utils.typing import Floats

MISSING = -1
"""The code of a missing level."""

UNSEEN = -2
"""The code of a query's level that no training row has."""

NUMBER_DTYPES = frozenset(map(np.dtype, ("uint8", "int8", "float16", "float32", "float64")))
"""The types of number that the search reads as they are."""


class Points(NamedTuple):
    """Rows, in blocks of coordinates. Build one with `Points.of`.

    Attributes
    ----------
    numbers : (rows, d) array of one of `NUMBER_DTYPES`, or a CSR matrix
        Values as the user gave them, unscaled. NaN is missing. In a query, infinity is an unseen
        level of a column whose levels are numbered.
    codes : (rows, c) int32
        Unordered levels from 0, `MISSING` or `UNSEEN`.
    places : (rows, 2 * g) float64
        Latitude and longitude in degrees, pair after pair. NaN is missing.
    keys : (rows, m) float64
        What constraints compare; no part of the distance. NaN is missing.
    """

    numbers: Any
    codes: NDArray[np.int32]
    places: Floats
    keys: Floats

    @classmethod
    def of(
        cls,
        numbers: ArrayLike | sparse.sparray,
        codes: ArrayLike | None = None,
        places: ArrayLike | None = None,
        keys: ArrayLike | None = None,
    ) -> Self:
        """Gather the blocks, copying only those that have another dtype or layout."""
        if isinstance(numbers, np.ndarray) or not sparse.issparse(numbers):
            numbers = np.asarray(numbers)
            kept = numbers.dtype in NUMBER_DTYPES
            numbers = np.ascontiguousarray(numbers, None if kept else np.float64)
        else:
            numbers = sparse.csr_array(numbers)

        def block(values: ArrayLike | None, dtype: type) -> NDArray[Any]:
            if values is None:
                return no_columns(numbers.shape[0], dtype)
            return np.ascontiguousarray(values, dtype)

        return cls(numbers, block(codes, np.int32), block(places, float), block(keys, float))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all the parts, in order."""
        numbers, *others = zip(*parts, strict=True)
        join = sparse.vstack if parts[0].is_sparse else np.concatenate
        return cls.of(join(numbers), *map(np.concatenate, others))

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.codes)

    @property
    def is_sparse(self) -> bool:
        """Whether the numbers are a sparse matrix."""
        return not isinstance(self.numbers, np.ndarray)

    def are_complete(self) -> bool:
        """Say whether dense rows have no missing value and no unseen category."""
        numbers, codes, places, _ = self
        return not (  # counting is quicker than `any` or `all` on one query
            np.count_nonzero(np.isfinite(numbers)) < numbers.size
            or (codes.size and np.count_nonzero(codes < 0))
            or (places.size and np.count_nonzero(np.isnan(places)))
        )

    def take(self, rows: slice | NDArray[Any]) -> Self:
        """Return some of the rows."""
        blocks: Sequence[Any] = self
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and not self.is_sparse:
            return type(self)(*[_take(block, rows) for block in blocks])
        return type(self)(*[block[rows] for block in blocks])

    def frozen(self) -> Self:
        """Return read-only views, as kernels take them."""
        numbers, codes, places, keys = self
        numbers = frozen(numbers) if isinstance(numbers, np.ndarray) else numbers
        return type(self)(numbers, frozen(codes), frozen(places), frozen(keys))


def _take(block: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """Return ``block[rows]``, twice as fast; NumPy would visit each row of an empty block."""
    return block.take(rows, axis=0) if block.shape[1] else no_columns(len(rows), block.dtype)


@dataclass(frozen=True)
class Scales:
    """How much a difference counts in each coordinate of `Points`.

    With the Minkowski power p, a coordinate adds its weight times the following to the sum.

    Attributes
    ----------
    numbers : (d,) float64
        ``|scale * difference| ** p``; the scale of a z-scored column is 1 / sd.
    levels : c arrays, each (levels,) float64
        The value that each level has in a one-hot encoding. A mismatch between levels with the
        values a and b adds ``a ** p + b ** p``, and an unseen level twice the mean of ``a ** p``.
    places : (g,) float64
        ``(scale * kilometres) ** p``.
    weights : (d + c + g,) float64
        The coordinates' weights, in that order. Gower and Hamming use these and no scale.
    unseen : (d,) float64
        ``unseen ** p`` for an unseen level of a column whose levels are numbered.
    """

    numbers: Floats
    levels: tuple[Floats, ...]
    places: Floats
    weights: Floats
    unseen: Floats

    @classmethod
    def plain(cls, points: Points) -> Self:
        """Return the scales that leave every column as it is."""
        d, g = points.numbers.shape[1], points.places.shape[1] // 2
        levels = tuple(np.ones(codes.max(initial=0) + 1) for codes in points.codes.T)
        return cls(np.ones(d), levels, np.ones(g), np.ones(d + len(levels) + g), np.full(d, 2**0.5))
