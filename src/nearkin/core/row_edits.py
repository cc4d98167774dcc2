"""The rows added to and removed from a training set since its index was built.

Copying the rows and building their index takes as long as hundreds of queries, so a change does
neither. Removed rows are masked in the old index, added ones get a small index of their own, and
the two results are merged (edited_index.py). `IndexedRows` folds the changes in when there
are enough of them to repay it, and before it is saved.

A *slot* numbers a row among the indexed rows followed by the added ones, removed rows included.
A row's number, as users see it, is its slot less the removed slots before it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.jit import aligned
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.recoding import Recoding
from nearkin.core.row_matching import labelled
from nearkin.distances.points import Points
from nearkin.table import Table
from nearkin.table.entities import EntityIndex

_MOST_TABLES = 16  # of added rows; joining wide tables at every change would be slow
_SPARE_ROWS = 256


class _Buffer:
    """Memory with room after a matrix, so that appending a row seldom copies the others."""

    def __init__(self) -> None:
        self._memory = self._latest = np.empty((0, 0))

    def appended(self, matrix: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
        """Return both matrices' rows. No matrix that was returned before is written to."""
        n_rows, dtype = len(matrix) + len(more), np.result_type(matrix, more)
        if matrix is not self._latest or n_rows > len(self._memory) or dtype != matrix.dtype:
            self._memory = np.empty((n_rows + _SPARE_ROWS, matrix.shape[1]), dtype)
            self._memory[: len(matrix)] = matrix
        self._memory[len(matrix) : n_rows] = more
        self._latest = self._memory[:n_rows]
        return self._latest


@dataclass(frozen=True, eq=False)
class RowEdits:
    """Some changes to indexed rows. They never change themselves.

    Attributes
    ----------
    n_indexed : int
        The number of rows before any change.
    removed : int64 array
        The slots of the removed rows, rising.
    tables : tuple of Table
        The added rows as the user gave them, in a few pieces.
    points, indexed_points : Points
        The added rows as in `IndexedRows`.
    entity_keys : (added rows, identifiers) float64
    buffers : tuple
        The memory of the numbers of both sets of points, which later changes share.
    recoding : Recoding
        From the codes of the indexed rows' categories to the present ones, which added rows have.
    """

    n_indexed: int
    removed: Ints
    tables: tuple[Table, ...]
    points: Points
    indexed_points: Points
    entity_keys: Floats
    buffers: tuple[_Buffer, _Buffer]
    recoding: Recoding

    @classmethod
    def none(cls, points: Points, indexed_points: Points, n_identifiers: int) -> Self:
        """Return no change to these rows."""
        no_rows = np.empty(0, np.int64)
        added = points.take(no_rows), indexed_points.take(no_rows), np.empty((0, n_identifiers))
        return cls(points.n_rows, no_rows, (), *added, (_Buffer(), _Buffer()), Recoding({}, {}))

    @property
    def n_slots(self) -> int:
        """The number of rows, with those that were removed."""
        return self.n_indexed + self.points.n_rows

    @property
    def n_rows(self) -> int:
        """The number of rows that remain."""
        return self.n_slots - len(self.removed)

    @property
    def are_many(self) -> bool:
        """Whether it is time to index the rows afresh.

        That costs time in proportion to the rows, and until then each query costs time in
        proportion to the changes. A limit that grows as the square root balances the two.
        """
        limit = min(8 * self.n_indexed**0.5, self.n_indexed / 4)
        return bool(max(self.points.n_rows, len(self.removed)) > limit)

    def adding(self, table: Table, points: Points, indexed_points: Points, keys: Floats) -> Self:
        """Return these changes and some more rows."""
        tables = (*self.tables, table)
        if len(tables) > _MOST_TABLES and len({piece.names for piece in tables}) == 1:
            tables = (Table.stack(tables),)
        joined = indexed = _append(self.points, points, self.buffers[0])
        if indexed_points is not points:
            indexed = _append(self.indexed_points, indexed_points, self.buffers[1])
        keys = np.concatenate([self.entity_keys, keys])
        return replace(self, tables=tables, points=joined, indexed_points=indexed, entity_keys=keys)

    def removing(self, rows: Ints) -> Self:
        """Return these changes and the removal of some distinct rows."""
        slots = np.concatenate([self.removed, self.slots(rows)])
        return replace(self, removed=np.sort(slots, kind="stable"))

    def recoded(self, change: Recoding) -> Self:
        """Return these changes and one of codes, for rows that are indexed as they are encoded."""
        points, recoding = change.to_new(self.points), self.recoding.then(change)
        return replace(self, points=points, indexed_points=points, recoding=recoding)

    def slots(self, rows: Ints) -> Ints:
        """Return the slots of some rows; -1 stays as it is."""
        rows_before = self.removed - np.arange(len(self.removed))
        return np.asarray(rows + rows_before.searchsorted(rows, "right"))

    def rows(self, slots: Ints) -> Ints:
        """Return the row numbers of some slots that were not removed."""
        return np.asarray(slots - self.removed.searchsorted(slots))

    @cached_property
    def remains(self) -> Mask:
        """A flag for each slot, false if it was removed."""
        flags = np.ones(self.n_slots, bool)
        flags[self.removed] = False
        return flags

    # Reading the rows. Each method is given what the indexed rows hold.

    def take_table(self, indexed: Table, slots: Ints) -> Table:
        """Return the rows in some slots as the user gave them."""
        tables = indexed, *self.tables
        if slots.max(initial=0) < self.n_indexed:
            return indexed.take(slots)
        starts = np.cumsum([0, *map(len, tables)])
        owners = starts.searchsorted(slots, "right") - 1
        # The first piece gives the columns. A copy has only its own rows' categories to join.
        pieces = [tables[at].take(slots[owners == at] - starts[at]) for at in np.union1d(0, owners)]
        joined = Table.stack([p if p.matrix is not None else p.copy() for p in pieces])
        if (np.diff(owners) >= 0).all():
            return joined
        return joined.take(np.argsort(np.argsort(owners, kind="stable")))

    def labelled(self, indexed: Table, name: str, labels: set[str]) -> dict[int, str]:
        """Do as `NeighborSource.labelled` does."""
        found: dict[int, str] = {}
        start = 0
        for table in indexed, *self.tables:
            if name in table.header.exact:
                found |= {start + at: label for at, label in labelled(table, name, labels).items()}
            start += len(table)
        slots = [slot for slot in found if self.remains[slot]]
        rows = self.rows(np.array(slots, np.int64)).tolist()
        return dict(zip(rows, map(found.__getitem__, slots), strict=True))

    def entities(self, indexed: EntityIndex, wanted: Floats) -> EntityIndex:
        """Return an index of the rows that carry any of (queries, identifiers) ``wanted`` keys."""
        old = indexed.rows_with(wanted)
        new = np.flatnonzero(np.isin(self.entity_keys, wanted, kind="sort").any(1))
        slots = np.concatenate([old, new + self.n_indexed])
        keys, kept = np.concatenate([indexed.keys[old], self.entity_keys[new]]), self.remains[slots]
        return EntityIndex(keys[kept], self.rows(slots[kept]), self.n_rows)

    def gather(self, indexed: Any, added: Any) -> Any:
        """Return the remaining rows of two matrices, in one pass if they are dense."""
        old, new = map(np.flatnonzero, np.split(self.remains, [self.n_indexed]))
        if sparse.issparse(indexed):
            return sparse.csr_array(sparse.vstack([indexed[old], added[new]]))
        if added.dtype != indexed.dtype:
            return np.concatenate([indexed[old], added[new]])
        matrix = aligned((self.n_rows, indexed.shape[1]), indexed.dtype, np.empty)
        np.take(indexed, old, 0, matrix[: len(old)], "clip")  # the default mode would buffer it
        matrix[len(old) :] = added[new]
        return matrix

    def gather_points(self, indexed: Points, added: Points) -> Points:
        """Return the remaining rows of two sets of points."""
        return Points.of(*map(self.gather, self.recoding.to_new(indexed), added))

    def take_points(self, indexed: Points, added: Points, rows: Ints) -> Points:
        """Return some rows of two sets of points. The rows must be rising."""
        slots = self.slots(rows)
        n_old = slots.searchsorted(self.n_indexed)
        old = self.recoding.to_new(indexed.take(slots[:n_old]))
        if n_old == len(slots):
            return old
        return Points.stack([old, added.take(slots[n_old:] - self.n_indexed)])


def _append(points: Points, more: Points, buffer: _Buffer) -> Points:
    """Return both sets of rows, in the first one's type of number if that loses nothing."""
    if points.is_sparse:
        return Points.stack([points, more._replace(numbers=sparse.csr_array(more.numbers))])
    numbers = more.numbers.toarray() if more.is_sparse else more.numbers
    numbers = buffer.appended(points.numbers, _narrowed(numbers, points.numbers.dtype))
    others: list[Any] = list(zip(points[1:], more[1:], strict=True))
    return Points.of(numbers, *(np.concatenate(pair) for pair in others))


def _narrowed(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values
