"""The one form in which nearkin holds a user's rows, whichever library they came from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.errors import counted, unknown
from nearkin._utils.jit import aligned
from nearkin._utils.parallel import balanced_spans, run_tasks
from nearkin._utils.typing import Frame, TableLike
from nearkin.table.column import LARGEST_EXACT, Column
from nearkin.table.export import Cells, build_frame
from nearkin.table.frames import FrameReader, is_dask, open_frame, read_column
from nearkin.table.parsing import comparison_key

_PIECE_BYTES = 2**19
_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})


@lru_cache(maxsize=4)
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(width))


class Header:
    """The names of a table's columns. Those of an array are x0, x1 and so on."""

    def __init__(self, width: int, names: Iterable[object] | None = None) -> None:
        self.width = width
        self.given = None if names is None else tuple(map(str, names))
        if self.given and len(set(self.given)) < width:
            name = Counter(self.given).most_common(1)[0][0]
            raise ValueError(f"More than one column is named {name!r}. Give each its own name.")

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return _numbered(self.width) if self.given is None else self.given

    @cached_property
    def exact(self) -> dict[str, int]:
        """The position of each name."""
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        folded: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            folded.setdefault(comparison_key(name), []).append(position)
        return folded

    def find(self, name: object) -> int | None:
        """Return the position of the one column so named, forgiving spaces and letter case."""
        position = self.exact.get(str(name))
        if position is not None:
            return position
        found = self._folded.get(comparison_key(str(name)), [])
        if len(found) > 1:
            one, other = (self.names[position] for position in found[:2])
            raise ValueError(f"Column {name!r} could be {one!r} or {other!r}. Spell it exactly.")
        return found[0] if found else None

    def position(self, name: object) -> int:
        """Return the position of a column, given by name or by position."""
        position = self.find(name)
        if position is not None:
            return position
        numbered = self.given is None and isinstance(name, str) and name.isdecimal()
        if (numbered or isinstance(name, int | np.integer)) and 0 <= int(str(name)) < self.width:
            return int(str(name))
        raise unknown("column", name, self.names)


class Table:
    """Rows as named NumPy columns, or as one matrix of numbers. Build one with `Table.of`.

    Attributes
    ----------
    header : Header
    matrix : ndarray, CSR array or None
        All the values, where they are numbers of one dtype.
    finite : bool
        Whether the matrix is known to hold no NaN and no infinity. `copy` checks this.

    Examples
    --------
    >>> table = Table.of({"town": ["Ames", None, "Boone"], "rooms": [3, 4, 5]})
    >>> table.take([2, 1]).to_dict()
    {'town': ['Boone', None], 'rooms': [5, 4]}
    """

    def __init__(
        self,
        header: Header,
        n_rows: int,
        columns: Sequence[Column] = (),
        matrix: Any = None,
        frame: FrameReader | None = None,
        finite: bool = False,
    ) -> None:
        self.header, self.matrix, self.finite = header, matrix, finite
        self.shape = n_rows, header.width
        self._columns = dict(enumerate(columns))
        self._frame = frame

    @classmethod
    def of(cls, data: TableLike) -> "Table":
        """Wrap an array, a sparse matrix, a frame, a list of rows or a dict of columns.

        Nothing is copied, and a frame's columns are converted when first used: see `copy`.
        """
        if isinstance(data, Table):
            return data
        if type(data) is np.ndarray:
            return _from_array(data)
        if is_dask(data):
            return cls.of(cast(Any, data).compute())
        if type(data).__module__ == "torch":  # a tensor, perhaps on a GPU
            return _from_array(_tensor_values(data))
        if sparse.issparse(data):
            return _from_sparse(data)
        if frame := open_frame(data):
            header = Header(frame.shape[1], frame.names)
            kept = frame if frame.matrix is None else None
            return cls(header, frame.shape[0], (), frame.matrix, kept)
        if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            names = dict.fromkeys(name for row in data for name in row)
            data = {name: [row.get(name) for row in data] for name in names}
        return _from_columns(data) if isinstance(data, Mapping) else _from_array(_as_array(data))

    @classmethod
    def stack(cls, parts: Sequence["Table"]) -> "Table":
        """Return the rows of all the parts, in the first one's columns. Absent ones are missing."""
        header, n_rows = parts[0].header, sum(map(len, parts))
        if all(part.matrix is not None and part.names == header.names for part in parts):
            matrices = [part.matrix for part in parts]
            if any(part.is_sparse for part in parts):
                return cls(header, n_rows, matrix=sparse.csr_array(sparse.vstack(matrices)))
            return cls(header, n_rows, matrix=np.concatenate(matrices))

        def column(part: Table, name: str) -> Column:
            return part[name] if name in part else Column.of(np.full(len(part), np.nan))

        columns = [Column.stack([column(part, name) for part in parts]) for name in header.names]
        return cls(header, n_rows, columns)

    def __len__(self) -> int:
        return self.shape[0]

    def __contains__(self, name: object) -> bool:
        return self.header.find(name) is not None

    def __getitem__(self, name: object) -> Column:
        return self.column(self.position(name))

    def __repr__(self) -> str:
        return f"<Table of {counted(self.shape[0], 'row')} and {counted(self.shape[1], 'column')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.header, len(self), self._all_columns(), self.matrix)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return self.header.names

    @property
    def named(self) -> bool:
        """Whether the user named the columns."""
        return self.header.given is not None

    @property
    def is_sparse(self) -> bool:
        """Whether the values are a sparse matrix."""
        return self.matrix is not None and not isinstance(self.matrix, np.ndarray)

    def position(self, name: object) -> int:
        """Return the position of a column, forgiving stray spaces and letter case."""
        return self.header.position(name)

    def column(self, position: int) -> Column:
        """Return the column at a position."""
        if self.is_sparse:
            return Column.of(self.matrix[:, [position]].toarray()[:, 0])
        if self.matrix is not None:
            return Column.of(self.matrix[:, position])
        if self._frame and position not in self._columns:
            self._columns[position] = self._frame.column(position)
        return self._columns[position]

    def _all_columns(self) -> list[Column]:
        return [] if self.matrix is not None else list(map(self.column, range(self.shape[1])))

    def by_cells(self) -> "Table":
        """Return a one-row frame's table that reads the row once, not each column in turn.

        The columns' types come from the cells, which suits a query but not training rows.
        """
        if len(self) != 1 or not self._frame:
            return self
        cells, names = self._frame.first_row(), self.names
        frame = self._frame._replace(
            column=lambda at: Column.of_cell(cells[at], names[at]), first_row=lambda: cells
        )
        return Table(self.header, 1, frame=frame)

    def only_row(self) -> Sequence[object] | None:
        """Return the cells of a one-row frame, or None for any other table."""
        return self._frame.first_row() if self._frame and len(self) == 1 else None

    def row_of_numbers(self, positions: Iterable[int]) -> NDArray[Any] | None:
        """Return these columns of a one-row frame as a matrix, if all hold plain numbers."""
        if (row := self.only_row()) is None:
            return None
        cells = list(map(row.__getitem__, positions))
        with suppress(OverflowError):
            return np.array([cells], float) if _NUMBERS.issuperset(map(type, cells)) else None
        return None

    def take(self, rows: slice | Sequence[int] | NDArray[Any]) -> "Table":
        """Return some of the rows: a slice, row numbers or a mask."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if len(rows) else np.empty(0, int)
        if self.matrix is not None:
            matrix = self.matrix[rows]
            return Table(self.header, matrix.shape[0], matrix=matrix)
        columns = [column.take(rows) for column in self._all_columns()]
        n_rows = len(columns[0].values if columns else np.arange(len(self))[rows])
        return Table(self.header, n_rows, columns)

    def pick(self, positions: Sequence[int] | NDArray[Any], header: Header) -> "Table":
        """Return the columns at these positions, under a new header."""
        if self.matrix is None:
            return Table(header, len(self), [self.column(position) for position in positions])
        whole = np.array_equal(positions, np.arange(self.shape[1]))
        return Table(header, len(self), matrix=self.matrix if whole else self.matrix[:, positions])

    def select(self, names: Iterable[object]) -> "Table":
        """Return the named columns."""
        positions = [self.position(name) for name in names]
        return self.pick(positions, Header(len(positions), (self.names[at] for at in positions)))

    def copy(self, n_jobs: int | None = 1) -> "Table":
        """Return a table that shares no mutable array with the data, without unused levels."""
        if self.is_sparse:
            return Table(self.header, len(self), matrix=self.matrix.copy())
        if self.matrix is not None:
            copied = aligned(self.shape, self.matrix.dtype, np.empty)
            return Table(
                self.header, len(self), matrix=copied, finite=_fill(copied, self.matrix, n_jobs)
            )
        columns = [column.compact() for column in self._all_columns()]
        copies = [column._replace(values=column.values.copy()) for column in columns]
        return Table(self.header, len(self), copies)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return each column as a list of Python values, with None where missing."""
        return {name: self.column(at).display() for at, name in enumerate(self.names)}

    def to_frame(self, library: str | None = None) -> Frame:
        """Return a frame of ``"pandas"``, ``"polars"``, ``"pyarrow"`` or `default_library`."""
        columns = {name: Cells.of(self.column(at)) for at, name in enumerate(self.names)}
        return build_frame(columns, library)

    def state(self) -> dict[str, Any]:
        """Return the table as nested dicts of JSON values and arrays."""
        matrix = self.matrix
        if self.is_sparse:
            matrix = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        return {
            "shape": list(self.shape),
            "names": list(self.names) if self.named else None,
            "matrix": matrix,
            "columns": {str(at): column.state() for at, column in enumerate(self._all_columns())},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Table":
        """Rebuild what `state` described, without copying its arrays."""
        (n_rows, width), matrix, stored = state["shape"], state["matrix"], state["columns"]
        if isinstance(matrix, dict):
            parts = matrix["data"], matrix["indices"], matrix["indptr"]
            matrix = sparse.csr_array(parts, shape=(n_rows, width))
        columns = [Column.from_state(stored[str(at)]) for at in range(len(stored))]
        return cls(Header(width, state["names"]), n_rows, columns, matrix)


def _fill(target: NDArray[Any], source: NDArray[Any], n_jobs: int | None) -> bool:
    """Copy a matrix, and say whether it is finite; each piece is tested while in the cache."""
    step = _PIECE_BYTES // max(source[:1].nbytes, 1) + 1
    non_finite: list[slice] = []

    def work(span: slice) -> None:
        for start in range(span.start, span.stop, step):
            rows = slice(start, min(start + step, span.stop))
            target[rows] = source[rows]
            if source.dtype.kind == "f" and not non_finite and not np.isfinite(target[rows]).all():
                non_finite.append(rows)

    run_tasks(work, balanced_spans(len(source), source[:1].nbytes * 1e-10, n_jobs), n_jobs)
    return not non_finite and source.itemsize <= 8  # a longer float may overflow a float64


def _as_array(data: Any) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        numeric = data.dtype.kind in "fiub"
        return np.where(np.ma.getmaskarray(data), np.nan if numeric else np.array(None), data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError("The rows of X differ in length. Use None or NaN if missing.") from error
    # NumPy would spell the numbers of a mixed list as text and a NaN as "nan", and round a long
    # whole number that stands beside a fraction.
    rounded = type(data) is list and array.dtype == float and (abs(array) >= LARGEST_EXACT).any()
    return np.array(data, object) if rounded or array.dtype.kind == "U" else array


def _check_matrix(data: Any) -> None:
    if data.ndim == 0:
        raise TypeError(f"X must be an array, a frame or a list of rows, not {data.item()!r:.60}.")
    if data.ndim != 2:
        raise ValueError(
            f"Expected 2D array of rows and columns, got {data.ndim}D of shape {data.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row, "
            "X.reshape(len(X), -1) for images."
        )
    if data.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts a column each.")


def _tensor_values(tensor: Any) -> NDArray[Any]:
    """Return a PyTorch tensor's values in host memory. NumPy has no bfloat16."""
    tensor = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
    return np.asarray(tensor.numpy(force=True))


def _from_array(array: NDArray[Any]) -> Table:
    if array.dtype.names:
        return _from_columns({name: array[name] for name in array.dtype.names})
    if array.ndim == 1 and array.size and isinstance(array[0], list | np.ndarray):
        array = _as_array(array.tolist())  # a series with a vector in each cell
    _check_matrix(array)
    header = Header(array.shape[1])
    if array.dtype.kind in "fiub":
        return Table(header, len(array), matrix=array)
    return Table(header, len(array), list(map(Column.of, array.T, header.names)))


def _from_sparse(data: Any) -> Table:
    _check_matrix(data)
    matrix = sparse.csr_array(data, dtype=np.float32 if data.dtype == np.float32 else np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Table(Header(matrix.shape[1]), matrix.shape[0], matrix=matrix)


def _from_columns(data: Mapping[Any, Any]) -> Table:
    """Convert a dict of columns, or of the cells of one row."""
    columns = [
        read_column(values, name)
        if isinstance(values, Iterable) and not isinstance(values, str)
        else Column.of_cell(values, name)
        for name, values in data.items()
    ]
    lengths = {len(column.values): name for name, column in zip(data, columns, strict=True)}
    if len(lengths) > 1:
        listed = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"The columns must have the same number of rows, but {listed}.")
    return Table(Header(len(columns), data), next(iter(lengths), 0), columns)
