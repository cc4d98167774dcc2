"""Write imputed values into a copy of the user's own table, keeping its library and its types.

Each library's own calls do this, since narwhals' types do not keep every distinction (Arrow's
string widths and dictionaries, pandas' sparse and object columns), and observed cells must come out
untouched.
"""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Integral
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Ints
from nearkin.table import Column, Table
from nearkin.table.categories import label
from nearkin.table.column import to_dates
from nearkin.table.fields import Field
from nearkin.table.formatting import spelled_dates, spelled_durations, spelled_numbers
from nearkin.table.kinds.cyclic import spelled_cyclic

_DAY = dt.timedelta(days=1)
_WHOLE = (int, np.int64, np.uint64)
_EXAMPLES = {"String": "", "Duration": _DAY, "Time": dt.time(), "Date": dt.date.min}


class ColumnPatch(NamedTuple):
    """New values for some rows of one column.

    Attributes
    ----------
    position : the column's position in the user's table
    rows, values : which cells change, and to what
    style : the decimal mark or date order of a column of text
    example : a row that holds a value and so shows the cells' type, or None
    spellings : the distinct cells of a column that spells its numbers or dates as text
    field : the column's field, if its kind is "duration" or "cyclic"
    """

    position: int
    rows: Ints
    values: Column
    style: str | None
    example: int | None
    spellings: Sequence[str] = ()
    field: Field | None = None

    def cells(self, like: Any) -> NDArray[Any]:
        """Return the values as the same type of cell as ``like``, where they can be."""
        kind, values, levels = self.values
        if kind == "vector":
            return np.fromiter((_vector_like(vector, like) for vector in values), object)
        if kind == "text" and levels.is_text and type(like) in _WHOLE:  # too long for floats
            with suppress(ValueError):
                return np.asarray(np.array(list(map(int, levels.labels)), object)[values])
        if kind == "text" and (levels.is_text or isinstance(like, str)):
            return np.asarray(np.array(levels.labels, object)[values])
        if kind == "text":
            return np.asarray(levels.values[values])
        if kind == "date":
            moments = to_dates(values)
            if isinstance(like, str):
                times = moments.astype("M8[us]").tolist()
                return np.array(spelled_dates(times, self.spellings, self.style), object)
            return np.array(moments.astype("M8[D]" if type(like) is dt.date else "M8[us]"), object)
        if isinstance(like, dt.timedelta | np.timedelta64):
            spans: NDArray[Any] = np.rint(values * 86_400e6).astype("m8[us]")
            return spans.astype(object)
        if isinstance(like, bool | np.bool_):
            return np.asarray(values >= 0.5)
        if isinstance(like, Integral):
            return np.array(np.rint(values), np.int64)
        if isinstance(like, str) and self.field and self.field.kind == "duration":
            return np.array(spelled_durations(values.tolist(), self.spellings), object)
        if isinstance(like, str) and self.field:
            return np.array(spelled_cyclic(self.field, values, self.spellings), object)
        if isinstance(like, str):
            return np.array(spelled_numbers(values.tolist(), self.spellings, self.style), object)
        if isinstance(like, Decimal):
            return np.array([Decimal(v).quantize(like) for v in values], object)
        if isinstance(like, dt.time):
            seconds = np.rint(values * 3600).astype("M8[s]").tolist()
            return np.array([moment.time() for moment in seconds], object)
        return values

    def into(self, cells: Any) -> None:
        """Write into a list or a one-dimensional array."""
        like = None if self.example is None else cells[self.example]
        if isinstance(cells, np.ndarray) and cells.dtype != object:
            cells[self.rows] = self.cells(like)
            return
        # Among plain Python numbers, a whole one does not show that the others must be.
        like = None if type(like) is int and (self.values.values % 1).any() else like
        for row, cell in zip(self.rows.tolist(), _as_given(self.cells(like), cells), strict=True):
            cells[row] = cell


def patched(X: Any, patches: list[ColumnPatch]) -> Any:
    """Return a copy of ``X`` with the patches applied.

    A frame, a dict of columns or a list of dicts gives its like, and other rows give an array.
    """
    if nw.dependencies.is_pandas_dataframe(X):
        import pandas as pd

        parts = [series for _, series in X.items()]
        for patch in patches:
            parts[patch.position] = _patched_pandas(parts[patch.position], patch)
        return pd.concat(parts, axis=1).set_axis(X.columns, axis=1).__finalize__(X)
    if nw.dependencies.is_polars_dataframe(X):
        X = X.clone()
        for patch in patches:
            X.replace_column(patch.position, _patched_polars(X.to_series(patch.position), patch))
        return X
    if nw.dependencies.is_pyarrow_table(X):
        for patch in patches:
            column = _patched_arrow(X.column(patch.position).combine_chunks(), patch)
            X = X.set_column(patch.position, X.field(patch.position).with_type(column.type), column)
        return X
    if isinstance(X, Mapping):
        columns = [list(cells) if _is_column(cells) else [cells] for cells in X.values()]
        for patch in patches:
            patch.into(columns[patch.position])
        pairs = zip(X.items(), columns, strict=True)
        return {name: new if _is_column(old) else new[0] for (name, old), new in pairs}
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for row in X for name in row)
        filled = patched({name: [row.get(name) for row in X] for name in names}, patches)
        return [dict(zip(names, row, strict=True)) for row in zip(*filled.values(), strict=True)]
    return _patched_array(X, Table.of(X), patches)


def with_columns(table: Any, columns: dict[str, NDArray[Any]]) -> Any:
    """Return a frame, a dict of columns or a list of dicts with more columns after its own."""
    if isinstance(table, dict):
        return table | {name: values.tolist() for name, values in columns.items()}
    if isinstance(table, list):
        added = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [
            row | dict(zip(columns, new, strict=True))
            for row, new in zip(table, added, strict=True)
        ]
    frame = nw.from_native(table, eager_only=True)
    backend = frame.implementation
    series = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
    return frame.with_columns(series).to_native()


def _patched_array(X: Any, table: Table, patches: list[ColumnPatch]) -> NDArray[Any]:
    matrix = table.matrix
    texts = any(
        p.values.type == "date" or len(p.values.levels) * p.values.levels.is_text for p in patches
    )
    if matrix is not None and not texts:
        array = matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64)
    else:
        array = np.array(X, X.dtype if table.named and isinstance(X, np.ndarray) else object)
    for patch in patches:
        names = array.dtype.names
        patch.into(array[names[patch.position]] if names else array[:, patch.position])
    if matrix is None and not texts and not table.named:
        numbers = all(table.column(at).type == "number" for at in range(table.shape[1]))
        if numbers:  # None was the only reason for objects
            with suppress(TypeError):
                return np.array(array, float)
    return np.asarray(array)


def _is_column(cells: object) -> bool:
    return np.iterable(cells) and not isinstance(cells, str)


def _vector_like(vector: NDArray[Any], like: object) -> object:
    """Return a vector as the same type of cell as ``like``: an array, text, or else a list."""
    if isinstance(like, np.ndarray):
        return vector.astype(np.result_type(like.dtype, np.float32))
    if isinstance(like, str):
        return f"[{', '.join(f'{value:.7g}' for value in vector)}]"
    return tuple(vector.tolist()) if isinstance(like, tuple) else vector.tolist()


def _as_given(cells: NDArray[Any], given: Iterable[Any]) -> list[Any]:
    """Put the user's own objects, such as intervals, in the place of the text that names them."""
    new = cells.tolist()
    if not isinstance(new[0], str):
        return list(new)
    own = {label(cell): cell for cell in given if not isinstance(cell, str)}
    return [own.get(cell, cell) for cell in new] if own else list(new)


def _patched_pandas(series: Any, patch: ColumnPatch) -> Any:
    import pandas as pd

    dtype, array = series.dtype, series.array.copy()
    if isinstance(dtype, pd.ArrowDtype) and dtype.name.startswith(("dictionary", "string_view")):
        filled = _patched_arrow(array.__arrow_array__().combine_chunks(), patch)
        return pd.Series(pd.arrays.ArrowExtensionArray(filled), series.index)
    if isinstance(dtype, pd.SparseDtype):  # which cannot be written to
        dense = _patched_pandas(series.sparse.to_dense(), patch)
        return dense.astype(dtype) if dense.dtype == dtype.subtype else dense
    if pd.api.types.is_object_dtype(dtype):
        cells = series.to_numpy(copy=True)
        patch.into(cells)
        return pd.Series(cells, series.index, object)
    like = {"i": 0, "u": 0, "m": _DAY, "b": False}.get(
        dtype.kind, "" if dtype.type is str else None
    )
    new: Any = patch.cells(like if patch.example is None else array[patch.example])
    if dtype.name == "category":
        new = _as_given(new, array.categories)
        unseen = [cell for cell in dict.fromkeys(new) if cell not in array.categories]
        array = array.add_categories(unseen) if unseen else array
    elif isinstance(dtype, np.dtype) and dtype.kind == new.dtype.kind == "f":
        new = new.astype(dtype)  # pandas refuses to round
    elif dtype.kind in "Mm" and hasattr(array, "unit") and new.dtype == object:
        with suppress(TypeError, ValueError):
            new = (pd.DatetimeIndex if dtype.kind == "M" else pd.TimedeltaIndex)(new)
            new = new.as_unit(array.unit)
            if getattr(dtype, "tz", None):
                new = new.tz_localize("UTC").tz_convert(dtype.tz)
    try:
        array[patch.rows] = new
    except (TypeError, ValueError, OverflowError):  # text for a column of NaN, say
        cells = np.where(series.isna(), np.array(None), series.to_numpy(object))
        cells[patch.rows] = list(new)
        return pd.Series(cells.tolist(), series.index)
    return pd.Series(array, series.index, copy=False)


def _example(series: Any, patch: ColumnPatch) -> Any:
    """Return a cell of the type of a Polars or Arrow series, though the series may hold none."""
    if patch.example is not None:
        cell = series.slice(patch.example, 1)
        return (cell.to_list() if hasattr(cell, "to_list") else cell.to_pylist())[0]
    dtype = nw.from_native(series, series_only=True).dtype
    return 0 if dtype.is_integer() else _EXAMPLES.get(type(dtype).__name__)


def _patched_order(n_rows: int, patch: ColumnPatch) -> Ints:
    """Return which to take of the old cells, followed by the new. Not every type can be set."""
    order = np.arange(n_rows)
    order[patch.rows] = np.arange(n_rows, n_rows + len(patch.rows))
    return order


def _patched_polars(series: Any, patch: ColumnPatch) -> Any:
    import polars as pl

    cells, dtype = patch.cells(_example(series, patch)), series.dtype
    if dtype.is_float() and cells.dtype.kind == "f":
        return series.clone().scatter(patch.rows, cells)
    new = pl.Series(series.name, cells.tolist() if cells.dtype == object else cells)
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum(list(dict.fromkeys([*dtype.categories, *new.unique().sort()])))
    fitted = new if dtype == pl.Null else new.cast(dtype, strict=False)
    if fitted.null_count() or (patch.values.type == "date" and dtype.is_numeric()):
        fitted = new  # text for a column of NaN, say
    series = series.fill_nan(None) if dtype.is_float() and fitted.dtype != dtype else series
    return series.cast(fitted.dtype).clone().append(fitted)[_patched_order(len(series), patch)]


def _patched_arrow(array: Any, patch: ColumnPatch) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    # Arrow cannot take rows from string views, so they are patched as plain strings.
    if pa.types.is_string_view(array.type):
        return _as_string_views(_patched_arrow(array.cast(pa.large_string()), patch))
    if pa.types.is_dictionary(array.type):
        viewed = pa.types.is_string_view(array.type.value_type)
        known = array.dictionary.cast(pa.large_string()) if viewed else array.dictionary
        plain = _patched_arrow(known.take(array.indices), patch)
        levels = pc.unique(pa.concat_arrays([known.cast(plain.type), plain.drop_null()]))
        codes = pc.index_in(plain, levels).cast(array.type.index_type)
        levels = _as_string_views(levels) if viewed else levels
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=array.type.ordered)
    cells = patch.cells(_example(pa.chunked_array([array]), patch))
    new = pa.array(cells.tolist() if cells.dtype == object else cells)
    try:
        new = new.cast(array.type, safe=not pa.types.is_temporal(array.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # text for a column of NaN, say
        array = pa.nulls(len(array), new.type) if patch.example is None else array.cast(new.type)
    return pa.chunked_array([array, new]).take(_patched_order(len(array), patch)).combine_chunks()


def _as_string_views(strings: Any) -> Any:
    import pyarrow as pa

    views = strings.cast(pa.string_view())
    # If every string is short, pyarrow 18's cast leaves a null buffer, which crashes an export.
    return pa.array(strings.to_pylist(), views.type) if views.buffers()[-1] is None else views
