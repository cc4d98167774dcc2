"""Which coordinates of `Points` belong to which of the user's columns.

A *coordinate* is one entry of a row of `Points`: a number, a category's code, or a place (its
latitude and longitude together). Coordinates are numbered through the three blocks in turn, and
the distances give one weight and one term to each. A column fills a run of coordinates in one
block: a single one for a number, a category or a place, and many for a vector.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import Points

Block = Literal["numbers", "codes", "places"]
"""The name of one of the arrays of `Points` that distances read."""

BLOCKS: tuple[Block, ...] = ("numbers", "codes", "places")


class ColumnSpan(NamedTuple):
    """Where one of the user's columns lies in `Points`.

    Attributes
    ----------
    name : str
    position : int
        The column's position in the training table. Built columns follow the table's last.
    block : {"numbers", "codes", "places"}
    coordinates : slice
        Its coordinates, counted through all the blocks. This indexes ``Scales.weights``.
    in_block : slice
        The same coordinates, counted from the start of its block.
    """

    name: str
    position: int
    block: Block
    coordinates: slice
    in_block: slice

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return int(self.coordinates.stop - self.coordinates.start)

    def values(self, points: Points) -> NDArray[Any]:
        """Return a view of the column in dense points: (rows, width), or (rows, 2) for a place."""
        if self.block == "places":
            return points.places[:, 2 * self.in_block.start : 2 * self.in_block.stop]
        block: NDArray[Any] = points.codes if self.block == "codes" else points.numbers
        return block[:, self.in_block]


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """The columns that a distance is made of, as a sequence of `ColumnSpan`.

    Only arrays are stored, so that a very wide matrix costs no object per column.

    Attributes
    ----------
    names : list of str
        The columns, in the order of their coordinates.
    positions : (columns,) int64
        Each column's position in the training table.
    starts : (columns + 1,) int64
        Each column's first coordinate, and then the number of coordinates.
    n_numbers, n_codes : int
        The number of coordinates in the first two blocks. The rest are places.

    Examples
    --------
    >>> columns = ColumnMap(["area", "colour", "town"], np.arange(3), np.array([0, 1, 4, 5]), 4, 1)
    >>> columns.span("colour").coordinates, columns.span("town").block
    (slice(1, 4, None), 'codes')
    >>> columns.sum_by_column(np.array([[1.0, 2.0, 3.0, 4.0, 5.0]]))
    array([[1., 9., 5.]])
    """

    names: list[str]
    positions: Ints
    starts: Ints
    n_numbers: int
    n_codes: int

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[ColumnSpan]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> ColumnSpan:
        start, stop = int(self.starts[index]), int(self.starts[index + 1])
        offsets = 0, self.n_numbers, self.n_numbers + self.n_codes
        block = (start >= offsets[1]) + (start >= offsets[2])
        in_block = slice(start - offsets[block], stop - offsets[block])
        position = int(self.positions[index])
        return ColumnSpan(self.names[index], position, BLOCKS[block], slice(start, stop), in_block)

    def span(self, name: str) -> ColumnSpan:
        """Return where the column of this name lies."""
        return self[self.names.index(name)]

    def in_block(self, block: Block) -> list[ColumnSpan]:
        """Return the columns of one block."""
        return [self[index] for index in range(len(self))[self.block_slice(block)]]

    def block_slice(self, block: Block) -> slice:
        """Return the part of `names` and `positions` that lies in one block."""
        edges = 0, self.n_numbers, self.n_numbers + self.n_codes, self.n_coordinates
        first = BLOCKS.index(block)
        return slice(*self.starts.searchsorted(edges[first : first + 2]).tolist())

    @property
    def n_coordinates(self) -> int:
        """The number of coordinates in all the blocks."""
        return int(self.starts[-1])

    @cached_property
    def column_of(self) -> Ints:
        """For each coordinate, the index of its column."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def sum_by_column(self, values: Floats) -> Floats:
        """Add up (..., coordinates) values, such as terms of a distance, to (..., columns)."""
        return self._reduce(np.add, values)

    def any_by_column(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Reduce (..., coordinates) flags to (..., columns): whether any of a column's is set."""
        return self._reduce(np.logical_or, flags)

    def _reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        if self.n_coordinates == len(self):
            return values
        return operation.reduceat(values, self.starts[:-1], axis=-1)
