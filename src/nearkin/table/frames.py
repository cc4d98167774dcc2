"""Read the columns of pandas, Polars and Arrow frames.

pandas is read directly, since its object columns can hold anything and its own hashing is the
quickest way to codes. The columns of every other library are read through narwhals.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import NDArray

from nearkin.table.categories import Levels
from nearkin.table.column import LARGEST_EXACT, Column
from nearkin.table.distinct_text import distinct_arrow_text, distinct_polars_text

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

_NARROW = 32
_PLAIN = (list, tuple, dict, np.ndarray)  # narwhals takes 20 us to find that these are not frames
_SHORT = 2048  # up to this many rows, Python factorises text faster than a library call


class FrameReader(NamedTuple):
    """Reads a frame's columns on demand, so that unused ones are never converted.

    Attributes
    ----------
    names : list or None
        None where the columns are only numbered.
    matrix : ndarray or None
        The values, if they are all numbers of one dtype.
    column, first_row : callable
        Convert the column at a position; list the cells of the first row.
    """

    shape: tuple[int, int]
    names: list[Any] | None
    matrix: NDArray[Any] | None
    column: Callable[[int], Column]
    first_row: Callable[[], Sequence[object]]


def is_dask(data: object) -> bool:
    """Say whether something is a Dask frame, series or array, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def open_frame(data: object) -> FrameReader | None:
    """Return a reader of the frame, or None if the data is not a frame."""
    if isinstance(data, _PLAIN):
        return None
    if is_pandas_dataframe(data):
        return _open_pandas(data)
    if is_polars_dataframe(data):
        return _open_polars(data)
    if type(data).__name__ == "RecordBatch":
        return _open_other(nw.from_arrow(cast("pa.RecordBatch", data), backend="pyarrow"))
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first, so that its rows are in memory.")
    return _open_other(frame) if isinstance(frame, nw.DataFrame) else None


def read_column(values: Any, name: object) -> Column:
    """Convert a list, an array, or a series or extension array as its frame would be."""
    if hasattr(values, "factorize"):  # pandas
        return _from_pandas(getattr(values, "array", values), name)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "fiub":
        return Column.of_matrix(values)
    if type(values) is list and len(values) == 1:
        return Column.of_cell(values[0], name)
    if isinstance(values, _PLAIN):
        return Column.of(values, name)
    series = nw.from_native(values, allow_series=True, pass_through=True)
    return _from_series(series) if isinstance(series, nw.Series) else Column.of(values, name)


def _worth_a_matrix(shape: tuple[int, int]) -> bool:
    """Say whether to try for one matrix. A single narrow row is faster to read cell by cell."""
    return shape[1] > (_NARROW if shape[0] == 1 else 0)


def _open_pandas(frame: "pd.DataFrame") -> FrameReader:
    names = frame.columns.tolist()
    matrix = None
    if _worth_a_matrix(frame.shape):
        dtype, *others = set(frame.dtypes.tolist())
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            matrix = frame.to_numpy()
    return FrameReader(
        frame.shape,
        None if names == list(range(len(names))) else names,
        matrix,
        lambda position: _from_pandas(frame[names[position]].array, names[position]),
        lambda: _first_pandas_row(frame),
    )


def _first_pandas_row(frame: "pd.DataFrame") -> Sequence[object]:
    row = frame.iloc[0]  # with text columns, several times as fast as `to_numpy`
    if row.dtype.kind == "f":  # which may have rounded a long whole number
        row = frame.to_numpy(object)[0]
    cells: list[object] = row.tolist()
    return cells


def _from_pandas(array: Any, name: object) -> Column:
    dtype = array.dtype
    in_arrow = getattr(dtype, "storage", None) == "pyarrow"
    if in_arrow and (column := _from_arrow(array.__arrow_array__(), name)):
        return column
    if dtype.name == "category":
        distinct = _from_pandas(array.categories.array, name)
        return Column.coded(array.codes, distinct, bool(dtype.ordered))
    if dtype.kind in "Mm" and hasattr(array, "asi8"):  # which is in UTC, whatever the zone
        return Column.of(array.asi8.view(f"{dtype.kind}8[{array.unit}]"))
    if dtype.kind in "fiub":
        values = np.asarray(array)
        rounded = dtype.kind in "iu" and values.dtype.kind == "f" and _may_be_rounded(values)
        return Column.of(array.to_numpy(object) if rounded else values, name)
    try:
        codes, distinct = array.factorize()
    except (TypeError, NotImplementedError):  # lists cannot be hashed
        return Column.of(array.to_numpy(object), name)
    if dtype.type is str:
        return Column("text", codes.astype(np.int32), Levels(np.asarray(distinct, object)))
    inner = Column.of(np.asarray(distinct, object), name)
    if inner.type == "text":
        return Column.coded(codes, inner)
    if inner.type in ("vector", "nested"):  # tuples
        return Column.of(array.to_numpy(object), name)
    values = inner.values if codes.min(initial=0) == 0 else np.append(inner.values, np.nan)
    if inner.type == "number" and values is not inner.values and _may_be_rounded(values):
        return Column.of(array.to_numpy(object), name)
    return inner._replace(values=values[codes])


def _from_arrow(chunks: "pa.ChunkedArray", name: object) -> Column | None:
    """Convert Arrow's dictionaries, string views, distinct strings and lists; else None."""
    import pyarrow as pa

    if pa.types.is_string(chunks.type) or pa.types.is_large_string(chunks.type):
        return distinct_arrow_text(chunks)
    if isinstance(chunks.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _from_arrow_lists(chunks, name)
    if pa.types.is_string_view(chunks.type):
        return _from_text(nw.from_native(chunks.cast(pa.large_string()), series_only=True))
    if not pa.types.is_dictionary(chunks.type):
        return None
    parts = [
        Column.coded(
            part.indices.cast(pa.int32()).fill_null(-1).to_numpy(),
            Column.of(part.dictionary.to_pylist(), name),
            chunks.type.ordered,
        )
        for part in chunks.chunks or [chunks.combine_chunks()]
    ]
    whole = Column.stack(parts) if len(parts) > 1 else parts[0]
    return whole._replace(levels=Levels(whole.levels.values, chunks.type.ordered))


def _from_arrow_lists(chunks: "pa.ChunkedArray", name: object) -> Column:
    import pyarrow.compute as pc

    present = chunks.drop_null() if chunks.null_count else chunks
    lengths = np.unique(pc.list_value_length(present).to_numpy())
    numbers = pc.list_flatten(present).to_numpy()
    if len(lengths) != 1 or numbers.dtype.kind not in "fiub":
        return Column.of(chunks.to_pylist(), name)
    vectors = Column.of_matrix(numbers.reshape(len(present), lengths[0]))
    return vectors.scattered(chunks.is_valid().to_numpy())


def _from_polars_lists(series: "pl.Series") -> Column:
    import polars as pl

    present = series.drop_nulls()
    if (
        isinstance(present.dtype, pl.List)
        and present.list.len().n_unique() == 1
        and len(present[0])
    ):
        present = present.list.to_array(len(present[0]))
    if not isinstance(present.dtype, pl.Array) or not present.dtype.inner.is_numeric():
        return Column.of(series.to_list(), series.name)
    return Column.of_matrix(present.to_numpy()).scattered(series.is_not_null().to_numpy())


def _may_be_rounded(values: NDArray[Any]) -> bool:
    return bool((np.abs(values) >= np.float64(LARGEST_EXACT)).any())


def _open_polars(frame: "pl.DataFrame") -> FrameReader:
    """Open a frame without narwhals, which takes longer to wrap it than to answer one row."""
    names, wrapped = frame.columns, None

    def column(position: int) -> Column:
        nonlocal wrapped
        wrapped = nw.from_native(frame) if wrapped is None else wrapped
        return _from_series(wrapped.get_column(names[position]))

    matrix = _one_matrix(frame, frame.dtypes) if _worth_a_matrix(frame.shape) else None
    return FrameReader(frame.shape, names, matrix, column, lambda: frame.row(0))


def _open_other(frame: nw.DataFrame[Any]) -> FrameReader:
    names = frame.columns
    return FrameReader(
        frame.shape,
        names,
        _one_matrix(frame, frame.schema.dtypes()) if _worth_a_matrix(frame.shape) else None,
        lambda position: _from_series(frame.get_column(names[position])),
        lambda: _first_row(frame),
    )


def _one_matrix(
    frame: "nw.DataFrame[Any] | pl.DataFrame", dtypes: "Sequence[nw.dtypes.DType | pl.DataType]"
) -> NDArray[Any] | None:
    """Return a frame's values if they are numbers of one dtype, which NumPy holds exactly."""
    dtype = dtypes[0]
    if not (dtype.is_float() or _is_plain_integer(dtype)) or len(set(dtypes)) > 1:
        return None
    matrix = frame.to_numpy()
    return None if dtype.is_integer() and matrix.dtype.kind == "f" else matrix


def _first_row(frame: nw.DataFrame[Any]) -> Sequence[object]:
    if frame.implementation.is_pyarrow():
        return [column[0].as_py() for column in frame.to_native().columns]
    return frame.row(0)


def _is_plain_integer(dtype: "nw.dtypes.DType | pl.DataType") -> bool:
    return bool(dtype.is_integer()) and type(dtype).__name__ not in ("Int128", "UInt128")


def _from_series(series: nw.Series[Any]) -> Column:
    if series.implementation.is_pyarrow() and (
        column := _from_arrow(series.to_native(), series.name)
    ):
        return column
    dtype = series.dtype
    if series.implementation.is_polars() and dtype in (nw.List, nw.Array):
        return _from_polars_lists(series.to_native())
    if isinstance(dtype, nw.Enum):
        return _coded(series.cast(nw.String), list(dtype.categories), ordered=True)
    if dtype == nw.Categorical:
        series, dtype = series.cast(nw.String), nw.String()
    if dtype == nw.String:
        return _from_text(series)
    if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration, nw.Boolean):
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Column.of(series.to_numpy(), series.name)
    if _is_plain_integer(dtype):
        values = series.to_numpy()
        if values.dtype.kind != "f" or not _may_be_rounded(values):
            return Column.of(values)
    return Column.of(series.to_list(), series.name)


def _from_text(series: nw.Series[Any]) -> Column:
    if len(series) <= _SHORT:
        return Column.of(series.to_list())
    if series.implementation.is_polars() and (column := distinct_polars_text(series.to_native())):
        return column
    distinct = series.unique().drop_nulls()
    if len(distinct) == len(series):
        return Column("text", np.arange(len(series), dtype=np.int32), Levels(series.to_list()))
    return _coded(series, distinct.to_list(), ordered=False)


def _coded(series: nw.Series[Any], distinct: list[str], ordered: bool) -> Column:
    if not distinct:
        return Column.of([None] * len(series))
    if series.implementation.is_polars():  # in half the time of the general way
        positions = series.cast(nw.Enum(distinct)).to_native().to_physical()
        codes = positions.cast(int).fill_null(-1).to_numpy()
    else:
        numbers = list(range(len(distinct)))
        codes = series.replace_strict(distinct, numbers, return_dtype=nw.Int32)
        codes = codes.fill_null(-1).to_numpy()
    return Column("text", codes.astype(np.int32), Levels(distinct, ordered))
