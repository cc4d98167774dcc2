"""`IndexedRows`: training rows in memory with their index, and how rows are added and removed.

A change makes a new object that shares the old rows and their index, and holds `RowEdits`. It reads
only the rows that change, since what depends on all of them is kept as running totals.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin._utils.typing import Ints, TableLike
from nearkin.core.missing_totals import FEW_ROWS, MissingTotals
from nearkin.core.recoding import Recoding, costs_as_unseen
from nearkin.core.row_edits import RowEdits
from nearkin.core.shared_numbers import with_views, without_views
from nearkin.core.source import CalibrationCache
from nearkin.core.training_rows import (
    encode_rows,
    held_once,
)
from nearkin.distances import (
    Distance,
)
from nearkin.distances.points import UNSEEN, Points
from nearkin.search import Index, Rule
from nearkin.table import Table, TableEncoder
from nearkin.table.forgetting import (
    Usage,
    add_usage,
    count_usage,
    encodes_alike,
    forget,
    forget_rows,
)


def _has_unseen(encoder: TableEncoder, points: Points) -> bool:
    if not encoder.fields_ or points.is_sparse:
        return False
    return bool((points.codes == UNSEEN).any() or np.isinf(points.numbers).any())


class IndexedRows:
    """Training rows with their encoding, distance, constraints and index.

    Attributes
    ----------
    encoder : TableEncoder
    table : Table
        The rows as the user gave them, without ignored columns.
    points : Points
        The same rows, encoded.
    indexed_points : Points
        The rows as the distance sees them: ``points``, unless a subclass overrides `embed`.
    distance : Distance
    rules : tuple of Rule
    index : Index
    expanded : bool
        Whether the distance takes one plain block of numbers, with categories one-hot.
    edits : RowEdits or None
        The rows added to and removed from `unedited`. While there are any, searching copies no
        rows, and the attributes that hold all the rows are put together only if they are read.
    """

    own_row_attributes: tuple[str, ...] = ()  # a subclass's cached properties with an item a row
    edits: RowEdits | None = None
    _unedited: Self | None = None
    _missing: MissingTotals | None = None  # where the edits change the cost of a missing value

    def __init__(
        self,
        encoder: TableEncoder,
        table: Table,
        points: Points,
        distance: Distance,
        rules: tuple[Rule, ...] = (),
        algorithm: str = "auto",
        expanded: bool = False,
    ) -> None:
        self.points = points
        self._index(encoder, table, self.embed(points), distance, rules, algorithm, expanded)

    def _index(
        self,
        encoder: TableEncoder,
        table: Table,
        indexed_points: Points,
        distance: Distance,
        rules: tuple[Rule, ...],
        algorithm: str,
        expanded: bool,
    ) -> None:
        """Set all but ``points``. The index is built when it is first searched."""
        self.encoder, self.table, self.indexed_points = encoder, table, indexed_points
        self.distance, self.rules = distance, rules
        self.algorithm, self.expanded = algorithm, expanded
        self.index = Index(indexed_points, distance, rules, algorithm)
        self.n_rows = indexed_points.n_rows
        self.metadata: dict[str, Any] = {}
        self.calibration = CalibrationCache()

    @property
    def unedited(self) -> Self:
        """The training set that `edits` apply to; itself if there are none."""
        return self._unedited or self

    @cached_property
    def points(self) -> Points:
        """The encoded rows of a loaded training set. A model file holds only the indexed ones."""
        return self.indexed_points

    # `_index` sets the next four, so they are computed only where there are edits.

    @cached_property
    def indexed_points(self) -> Points:
        assert self.edits is not None
        return self.edits.gather_points(self.unedited.indexed_points, self.edits.indexed_points)

    @cached_property
    def table(self) -> Table:
        assert self.edits is not None
        unedited = self.unedited.table
        if unedited.matrix is self.unedited.points.numbers:
            return Table(unedited.header, self.n_rows, matrix=self.points.numbers)
        table = self.edits.take_table(unedited, np.flatnonzero(self.edits.remains))
        return table if table.matrix is not None else table.copy()  # with only its own categories

    @cached_property
    def distance(self) -> Distance:
        return self.unedited.distance

    @cached_property
    def index(self) -> Index:
        return Index(self.indexed_points, self.distance, self.rules, self.algorithm)

    @property
    def has_fixed_codes(self) -> bool:
        """Whether the distance was fitted to just these categories, so that none can come or go."""
        return self.expanded

    def encode(self, X: TableLike, notify: bool = True) -> Points:
        """Return rows as queries. With ``notify``, unseen categories are reported."""
        return encode_rows(self.encoder, self.expanded, X, notify)

    def encode_training(self, table: Table) -> Points:
        """Return more training rows as `points`. Unseen, a category sets no one-hot column."""
        return self.encode(table, notify=False)

    def embed(self, points: Points) -> Points:
        """Map encoded rows to the space that is indexed. Here, that is the same space."""
        return points

    def take(self, rows: Ints) -> Table:
        """Return some rows as the user gave them."""
        if self.edits is None:
            return self.table.take(rows)
        return self.edits.take_table(self.unedited.table, self.edits.slots(np.asarray(rows, int)))

    def take_indexed(self, rows: Ints) -> Points:
        """Return some rising rows of `indexed_points`, without putting all of those together."""
        if self.edits is None:
            return self.indexed_points.take(rows)
        return self.edits.take_points(self.unedited.indexed_points, self.edits.indexed_points, rows)

    def extended(self, X: TableLike) -> Self:
        """Return these rows followed by those of ``X``, on the same scales."""
        self._refuse_precomputed("added to")
        table = self.encoder.read(X).copy()
        if not len(table):
            return self
        before, points = self, self.encode_training(table)
        if not self.has_fixed_codes and _has_unseen(self.encoder, points):
            before = self._recoded(self.encoder.with_levels(table))
            points = before.encode_training(table)
        indexed, keys = self.embed(points), self.encoder.entity_keys(table)
        edits = before._edits_so_far().adding(table, points, indexed, keys)
        edited = before._edited(edits, indexed, 1)
        usage = add_usage(self._usage, count_usage(edited.encoder, table))
        if before is not self and not costs_as_unseen(self.encoder, edited.encoder):
            edited = edited.compacted()
        return edited._settled(usage)

    def without(self, rows: Ints) -> Self:
        """Return all but some distinct, rising rows. The others' numbers close up."""
        self._refuse_precomputed("removed from")
        removed, edits = self.take(rows), self._edits_so_far()
        edited = self._edited(edits.removing(rows), self.take_indexed(rows), -1)
        gone = count_usage(self.encoder, removed)
        left = {key: counts - gone[key] for key, counts in self._usage.items()}
        # What a file must forget is forgotten at once, so that saving changes no answer.
        encoder, usage = forget(self.encoder, removed, gone, left, self.has_fixed_codes)
        if encoder is not self.encoder:
            alike = encodes_alike(self.encoder, encoder)
            edited = edited._recoded(encoder) if alike else edited.compacted(encoder)
        return edited._settled(usage)

    def _refuse_precomputed(self, change: str) -> None:
        if self.unedited.distance.name == "precomputed":
            raise ValueError(
                f"Rows cannot be {change} precomputed distances. Fit on the new matrix."
            )

    def _edits_so_far(self) -> RowEdits:
        return self.edits or RowEdits.none(
            self.points, self.indexed_points, len(self.encoder.entities_)
        )

    def _with_edits(self, edits: RowEdits) -> Self:
        """Return the unedited rows with these edits, and the present encoder and distance."""
        edited = self.successor()
        edited.edits, edited._unedited, edited.n_rows = edits, self.unedited, edits.n_rows
        edited.distance, edited._missing = self.distance, self._missing
        return edited

    def _edited(self, edits: RowEdits, changed: Points, sign: int) -> Self:
        """Return these rows with the ``changed`` ones added (``sign`` 1) or removed (-1)."""
        edited, distance = self._with_edits(edits), self.distance
        if distance.reads_training_rows(changed):
            after = None
            if self.n_rows > FEW_ROWS:
                before = self._missing or MissingTotals.of(distance, self.indexed_points)
                after = before.changed(changed, sign)
            edited._missing = after or MissingTotals.of(distance, edited.indexed_points)
            edited.distance = edited._missing.distance
        return edited

    def _recoded(self, encoder: TableEncoder) -> Self:
        """Return these rows under an encoder that changes at most their categories' codes."""
        change, edits = Recoding.between(self.encoder, encoder), self._edits_so_far()
        recoded = self._with_edits(edits.recoded(change) if change.forward else edits)
        recoded.encoder = encoder
        if change.forward:
            recoded.distance = distance = change.new_distance(self.distance, encoder.scales_)
            recoded._missing = self._missing and self._missing.recoded(change, distance)
        return recoded

    def _settled(self, usage: Usage) -> Self:
        """Finish a change: fold the edits in, if there are enough of them to repay it."""
        settled = self.compacted() if self.edits is not None and self.edits.are_many else self
        settled._usage = usage
        return settled

    @cached_property
    def _usage(self) -> Usage:
        return count_usage(self.encoder, self.table)

    def successor(self) -> Self:
        """Return a copy with the settings and what was learned, but with no rows yet."""
        successor, kind = type(self).__new__(type(self)), type(self)
        for name, value in vars(self).copy().items():
            if not isinstance(getattr(kind, name, None), cached_property):
                setattr(successor, name, value)
        successor.edits, successor._unedited, successor._missing = None, None, None
        successor.calibration = CalibrationCache()
        return successor

    def compacted(self, encoder: TableEncoder | None = None) -> Self:
        """Return the same rows with no `edits`, and so with no trace of the removed ones.

        If there is another ``encoder``, they are encoded afresh.
        """
        if self.edits is None:
            return self
        table, encoder = self.table, encoder or self.encoder
        if len(self.edits.removed):
            removed = self.edits.take_table(self.unedited.table, self.edits.removed)
            encoder = forget_rows(encoder, removed, table, self.has_fixed_codes, used=False)
        fresh = self.successor()
        if encoder is self.encoder:
            fresh.points, indexed = self.points, self.indexed_points
        else:
            fresh.encoder = encoder
            fresh.points = fresh.encode_training(table)
            indexed = fresh.embed(fresh.points)
        if not self.expanded:
            table = held_once(encoder, table, fresh.points)
        elif fresh.points.numbers.dtype == self.unedited.points.numbers.dtype:
            views = without_views(self.unedited.table, self.unedited.points.numbers)[1]
            table = with_views(table, fresh.points.numbers, views)
        scales = None if self.has_fixed_codes else encoder.scales_
        distance = self.unedited.distance.extended(indexed, scales)
        fresh._index(encoder, table, indexed, distance, self.rules, self.algorithm, self.expanded)
        fresh.metadata = self.metadata
        vars(fresh).update({name: getattr(self, name) for name in self.own_row_attributes})
        return fresh

    def __copy__(self) -> Self:
        copied = type(self).__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __getstate__(self) -> dict[str, Any]:
        rows = self.compacted()
        table, views = without_views(rows.table, rows.points.numbers)
        names = "points", "indexed_points", "distance", "index", *self.own_row_attributes
        held = {name: getattr(rows, name) for name in names}
        kept = vars(rows.successor()) | {"calibration": rows.calibration}
        return kept | held | {"table": table, "views": views}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.table = with_views(self.table, self.points.numbers, vars(self).pop("views"))
