"""`Schema`: all that an encoder has learned, and how it turns any table into `Points`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.errors import listing, notify
from nearkin._utils.jit import no_columns
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import MISSING, NUMBER_DTYPES, UNSEEN, Points, Scales
from nearkin.table.blocks import (
    PIECE_ROWS,
    common_dtype,
    concatenated,
    joined_in_pieces,
    side_by_side,
)
from nearkin.table.column import Column
from nearkin.table.column_map import ColumnMap, ColumnSpan
from nearkin.table.fields import CATEGORIES, Field, ScaleMethod, infinity_error
from nearkin.table.kinds import KINDS, Scaling, Source
from nearkin.table.kinds.date import in_months
from nearkin.table.table import Header, Table

_STORED_SCALES = StoredFields(
    numbers="numbers", places="places", weights="weights", unseen="unseen"
)


@dataclass(frozen=True, eq=False)
class Schema:
    """The fitted columns.

    A column is known by its position in the training table. Columns that are built from others
    take the positions after its last.

    Attributes
    ----------
    header : Header
        The training table's.
    fields : dict of Field
        Every column but the plain numbers, so that a wide array costs no object per column.
    order : (coordinates,) int64
        For each coordinate of `Points`, the position of its column. `column_map` is made from it.
    scales : Scales
        How much a difference counts in each coordinate.
    centres : float64 array
        What `TableEncoder.transform` subtracts from each coordinate of the block of numbers.
    level_centres : tuple of float64 arrays
        Likewise for each one-hot column of each coordinate of the block of codes.
    keys : list of (position, form)
        The columns that constraints compare.
    method : str or float
        How the plain numbers are scaled.
    is_sparse : bool
        Whether the block of numbers is a sparse matrix.
    """

    header: Header
    fields: dict[int, Field]
    order: Ints
    scales: Scales
    centres: Floats
    level_centres: tuple[Floats, ...]
    keys: list[tuple[int, str]]
    method: ScaleMethod
    is_sparse: bool

    def field(self, position: int) -> Field:
        """Return what was decided about a column."""
        return self.fields.get(position) or Field(self.header.names[position], scale=self.method)

    @property
    def _starts_column(self) -> NDArray[np.bool_]:
        """For each coordinate, whether it is the first of its column."""
        return np.concatenate([[True], self.order[1:] != self.order[:-1]])

    @cached_property
    def column_map(self) -> ColumnMap:
        """Which coordinates of `Points` each column in the distance fills."""
        starts = np.concatenate([self._starts_column, [True]]).nonzero()[0]
        positions, given, fields = self.order[starts[:-1]], self.header.names, self.fields
        names = [fields[at].name if at in fields else given[at] for at in positions.tolist()]
        return ColumnMap(names, positions, starts, len(self.centres), len(self.level_centres))

    def scaling(self, span: ColumnSpan) -> Scaling:
        """Return how much a difference counts in one column, as its kind decided."""
        scales, within = self.scales, span.in_block
        if span.block == "codes":
            return Scaling(scales.levels[within.start], self.level_centres[within.start])
        if span.block == "places":
            return Scaling(scales.places[within], np.zeros(span.width))
        return Scaling(scales.numbers[within], self.centres[within], scales.unseen[within.start])

    @cached_property
    def _positions_by_block(self) -> list[list[int]]:
        """The positions of the columns in the blocks of numbers, of codes and of places."""
        # Found without `column_map`, whose names would slow the first query of a wide matrix.
        order, d, c = self.order, len(self.centres), len(self.level_centres)
        is_first, blocks = self._starts_column, (slice(d), slice(d, d + c), slice(d + c, None))
        return [order[block][is_first[block]].tolist() for block in blocks]

    @cached_property
    def _sources(self) -> dict[int, list[int]]:
        """For each built column, the positions of those that it is built from."""
        built = {at: field.sources for at, field in self.fields.items() if field.sources}
        return {at: [self.header.exact[name] for name in names] for at, names in built.items()}

    @cached_property
    def _needed(self) -> list[int]:
        """The columns that every query must have."""
        direct = {*self.order.tolist(), *(at for at, _ in self.keys)}
        return sorted({part for at in direct for part in self._sources.get(at, [at])})

    @cached_property
    def _kept(self) -> list[int]:
        """The columns worth keeping and showing."""
        ignored = {at for at, field in self.fields.items() if field.kind == "ignore"}
        return [at for at in range(self.header.width) if at not in ignored]

    @cached_property
    def _converted(self) -> frozenset[int]:
        """The columns in the distance whose cells are not simply their coordinates."""
        special = self.fields.items()
        return frozenset(at for at, field in special if field.used and field.kind != "number")

    @cached_property
    def _numbers_as_given(self) -> bool:
        return not self._converted or self._converted.isdisjoint(self._positions_by_block[0])

    @cached_property
    def _takes_arrays_whole(self) -> bool:
        whole = len(self.centres) == len(self.order) == self.header.width
        return whole and not (self._converted or self.keys or self.is_sparse)

    def locate(self, table: Table, owner: str) -> Sequence[int]:
        """Return where each fitted column is in the table, or -1 for an absent, optional one.

        ``owner`` is the estimator to name in an error.
        """
        width, header = self.header.width, table.header
        if header.given is not None:
            if header.given == self.header.names:
                return range(width)
            # What `read` makes of an array is named x0, x1 and so on.
            if self.header.given or all(name in self.header.exact for name in header.given):
                return self._locate_by_name(header)
        if header.width != width:
            raise ValueError(
                f"X has {header.width} features, but {owner} is expecting {width} features as "
                "input. Where columns have no names, they go by position."
            )
        return range(width)

    def _locate_by_name(self, header: Header) -> list[int]:
        where = [header.exact.get(name, -1) for name in self.header.names]
        taken = set(where)
        for at in self._kept:
            found = where[at] if where[at] >= 0 else header.find(self.header.names[at])
            if found is not None and found not in taken:
                where[at] = found
                taken.add(found)
        missing = [self.header.names[at] for at in self._needed if where[at] < 0]
        if missing:
            spare = [name for at, name in enumerate(header.names) if at not in taken]
            close = "".join(f" Is it {name!r}?" for name in get_close_matches(missing[0], spare, 1))
            raise ValueError(
                f"The table lacks {_listed('column', missing)}, seen in training.{close} "
                "If the values are unknown, add an empty column of that name."
            )
        return where

    def array_points(self, array: NDArray[Any], finite: bool = False) -> Points | None:
        """Return the points of an array that needs nothing done to it, else None.

        It is checked for infinity unless it is known to be ``finite``.
        """
        if not (
            self._takes_arrays_whole
            and array.shape[1:] == (self.header.width,)
            and array.dtype in NUMBER_DTYPES
            and array.flags.c_contiguous
        ):
            return None
        if not finite:
            self._refuse_infinity(array)
        nothing = no_columns(len(array), float)
        return Points(array, no_columns(len(array), np.int32), nothing, nothing)

    def points(self, table: Table, owner: str, report_unseen: bool) -> Points:
        """Return the table's rows as the search takes them."""
        where = self.locate(table, owner)
        in_order = isinstance(where, range) and type(table.matrix) is np.ndarray
        if in_order and (whole := self.array_points(table.matrix, table.finite)):
            return whole
        table = table.by_cells()
        cells, n_rows = _MatchedTable(self, table, where), len(table)
        number_columns, code_columns, place_columns = self._positions_by_block
        numbers = cells.numbers_as_given(number_columns) if self._numbers_as_given else None
        finite = table.finite
        if numbers is None:
            numbers, finite = cells.converted_numbers(number_columns)
        if not finite:
            self._refuse_infinity(numbers)
        if self.is_sparse:
            numbers = sparse.csr_array(numbers, dtype=np.result_type(numbers.dtype, np.float32))
        codes = cells.codes(code_columns)
        places = [part for at in place_columns for part in cells.coordinates(at).T]
        keys = [part for at, form in self.keys for part in cells.keys(at, form)]
        points = Points(
            numbers,
            side_by_side(codes, n_rows, np.int32),
            side_by_side(places, n_rows, float),
            side_by_side(keys, n_rows, float),
        )
        if report_unseen and self._converted:
            self._report_unseen(points, cells.column)
        return points

    def _refuse_infinity(self, numbers: Any) -> None:
        cells = numbers if isinstance(numbers, np.ndarray) else numbers.data
        if cells.dtype.kind != "f":
            return
        if cells.size < 1 << 16:
            if not np.count_nonzero(np.isinf(cells)):
                return
        elif not any(np.isinf(part).any() for part in np.array_split(cells, cells.size >> 16)):
            return
        infinite = np.nonzero(np.isinf(cells))
        coordinates = infinite[1] if cells is numbers else numbers.indices[infinite]
        for coordinate, first in zip(*np.unique(coordinates, return_index=True), strict=True):
            field = self.field(int(self.order[coordinate]))
            if field.kind not in CATEGORIES:
                raise infinity_error(field.name, cells[infinite][first])

    def missing(self, points: Points) -> NDArray[np.bool_]:
        """Return (rows, columns), which cells are missing."""
        numbers, codes, places, _ = points
        if points.is_sparse:
            missing, stored = np.zeros(numbers.shape, bool), numbers.tocoo()
            is_nan = np.isnan(stored.data)
            missing[stored.row[is_nan], stored.col[is_nan]] = True
            return missing
        flags = np.isnan(numbers), codes == MISSING, np.isnan(places[:, ::2])
        return self.column_map.any_by_column(np.concatenate(flags, axis=1))

    def notes(self, points: Points) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which cells are missing and which are unseen levels, each (rows, columns)."""
        numbers, codes, places, _ = points
        if points.is_sparse:
            return self.missing(points), np.zeros(numbers.shape, bool)
        flags = np.isinf(numbers), codes == UNSEEN, np.zeros(places[:, ::2].shape, bool)
        return self.missing(points), self.column_map.any_by_column(np.concatenate(flags, axis=1))

    def _report_unseen(self, points: Points, column: Callable[[int], Column]) -> None:
        if not np.count_nonzero(points.codes == UNSEEN) and (
            self._numbers_as_given or not np.count_nonzero(np.isinf(points.numbers))
        ):
            return
        unseen, clauses = self.notes(points)[1], []
        for index in np.flatnonzero(unseen.any(axis=0)).tolist():
            span = self.column_map[index]
            text = column(span.position).take(unseen[:, index]).as_text()
            labels = sorted(text.levels.take(np.unique(text.values)).labels)
            clauses.append(f"column {span.name!r} has {_listed('level', labels)}")
        notify(
            f"Not seen in training: {'; '.join(clauses)}. "
            "An unseen level counts as a mismatch with every training row."
        )

    def read(self, table: Table, owner: str) -> Table:
        """Return the columns worth keeping, under their fitted names and read as their kinds."""
        where, header = self.locate(table, owner), self.header
        if table.matrix is not None and isinstance(where, range) and not self.fields:
            return Table(header, len(table), matrix=table.matrix, finite=table.finite)
        kept = [at for at in self._kept if where[at] >= 0]
        if len(kept) < header.width:
            header = Header(len(kept), (header.names[at] for at in kept))
        positions = [where[at] for at in kept]
        dates = any(field.kind == "date" and not field.sources for field in self.fields.values())
        if table.matrix is not None and not dates:
            return table.pick(positions, header)
        table = table.by_cells()
        columns = []
        for at in kept:
            field = self.field(at)
            columns.append(KINDS[field.kind].read(field, table.column(where[at])))
        return Table(header, len(table), columns)

    def state(self) -> dict[str, Any]:
        """Return the schema as nested dicts of JSON values and arrays."""
        scales = self.scales
        return {
            "n_columns": self.header.width,
            "names": self.header.given and list(self.header.given),
            "columns": {str(at): field.state() for at, field in self.fields.items()},
            "order": self.order,
            "scales": _STORED_SCALES.of(scales) | {"levels": np.concatenate([[], *scales.levels])},
            "centres": self.centres,
            "level_centres": np.concatenate([[], *self.level_centres]),
            "level_counts": [len(heights) for heights in scales.levels],
            "constraint_keys": [{"column": at, "form": form} for at, form in self.keys],
            "scale": self.method,
            "is_sparse": self.is_sparse,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        """Rebuild what `state` described."""

        def split(values: Floats) -> tuple[Floats, ...]:
            return tuple(np.split(values, np.cumsum(state["level_counts"], dtype=int))[:-1])

        return cls(
            Header(state["n_columns"], state["names"]),
            {int(at): Field.from_state(field) for at, field in state["columns"].items()},
            state["order"],
            Scales(
                levels=split(state["scales"]["levels"]), **_STORED_SCALES.arguments(state["scales"])
            ),
            state["centres"],
            split(state["level_centres"]),
            [(key["column"], key["form"]) for key in state["constraint_keys"]],
            state["scale"],
            state["is_sparse"],
        )


class _MatchedTable(NamedTuple):
    """A table whose columns are read by their positions in a schema, as `Schema.locate` found."""

    schema: Schema
    table: Table
    where: Sequence[int]

    def column(self, at: int) -> Column:
        return self.table.column(self.where[at])

    def coordinates(self, at: int) -> NDArray[Any]:
        """Return a column as unscaled numbers, (rows,) or (rows, width)."""
        schema = self.schema
        if at in schema._sources:
            sources = [Source(schema.field(one), self.column(one)) for one in schema._sources[at]]
            return KINDS[schema.fields[at].kind].coordinates(schema.fields[at], sources)
        cells = self.table.column(self.where[at])
        if cells.type == "number" and at not in schema.fields:
            return cells.values
        field = schema.field(at)
        return KINDS[field.kind].coordinates(field, [Source(field, cells)])

    def numbers_as_given(self, positions: list[int]) -> Any:
        """Return the block of numbers straight from a matrix or a single row; otherwise None."""
        schema, table, where = self
        if table.matrix is None:
            return table.row_of_numbers(map(where.__getitem__, positions))
        in_order = isinstance(where, range)
        picked = schema.order[: len(schema.centres)] if in_order else [where[p] for p in positions]
        numbers = table.pick(picked, schema.header).matrix
        if table.is_sparse and schema.is_sparse:
            return numbers
        numbers = numbers.toarray() if table.is_sparse else numbers
        return np.ascontiguousarray(numbers, common_dtype({numbers.dtype}))

    def converted_numbers(self, positions: list[int]) -> tuple[NDArray[Any], bool]:
        """Return the block of numbers, and whether it is known to hold no infinity."""
        n_rows, width = len(self.table), len(self.schema.centres)
        if len(positions) < width and n_rows > PIECE_ROWS:
            return joined_in_pieces(list(map(self._by_rows, positions)), n_rows)
        columns = list(map(self.coordinates, positions))
        dtype = common_dtype({part.dtype for part in columns})
        if any(part.ndim > 1 for part in columns):
            return concatenated(columns, np.empty((n_rows, width), dtype)), self.table.finite
        return side_by_side(columns, n_rows, dtype), self.table.finite

    def _by_rows(self, at: int) -> Callable[[slice], NDArray[Any]]:
        """Return a function that gives a column's coordinates for some rows."""
        field, kind = self.schema.fields.get(at), KINDS["vector"]
        if field is None or field.kind != "vector":
            return self.coordinates(at).__getitem__
        cells = kind.read(field, self.column(at))  # too large to be encoded and then copied
        return lambda rows: kind.coordinates(field, [Source(field, cells.take(rows))])

    def codes(self, positions: list[int]) -> list[Sequence[int] | NDArray[Any]]:
        """Return the codes of some categories. A single row's are looked up without a `Column`."""
        fields, where, row = self.schema.fields, self.where, self.table.only_row()
        return [
            (code,)
            if row and (code := fields[at].levels.exact_code(row[where[at]])) != UNSEEN
            else fields[at].codes(self.column(at))
            for at in positions
        ]

    def keys(self, at: int, form: str) -> list[Floats]:
        """Return the columns of ``Points.keys`` for one constraint."""
        field = self.schema.fields[at]
        if form == "level" and not field.sources:
            return [field.level_keys(self.column(at))]
        keys = self.coordinates(at).astype(float)
        if np.isinf(keys).any():
            if field.kind != "ordered":
                raise infinity_error(field.name, keys[np.isinf(keys)][0])
            keys[np.isinf(keys)] = np.nan
        if form == "place":
            return list(keys.T)
        return [in_months(keys) if form == "month" else keys]


def _listed(what: str, names: list[str]) -> str:
    return f"the {what}{'s' * (len(names) > 1)} {listing(map(repr, names))}"
