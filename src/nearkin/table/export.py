"""Build a pandas, Polars or Arrow frame from NumPy arrays, with that library alone.

Polars' thread pool does not survive a fork, so no frame passes through Polars on its way to another
library. narwhals reads frames for us but does not build them: it cannot take rows with nulls in one
step, and the extra steps for each column would be most of the time that a small frame takes.
"""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import unknown
from nearkin._utils.typing import Frame
from nearkin.distances.points import MISSING
from nearkin.table.column import Column, for_json, to_dates

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

LIBRARIES = ("pandas", "polars", "pyarrow")


class Cells(NamedTuple):
    """A frame's column: ``values``, or those at the positions ``rows``.

    A position of -1, a NaN and a NaT are missing values.
    """

    values: NDArray[Any]
    rows: NDArray[np.integer] | None = None

    @classmethod
    def of(cls, column: Column) -> "Cells":
        """Return a table's column in the user's terms: levels for codes, and dates for days."""
        if column.type in ("text", "vector"):
            column = column.as_text().compact()
            return cls(column.levels.values, column.values)
        return cls(to_dates(column.values) if column.type == "date" else column.values)

    def take(self, rows: NDArray[np.integer]) -> "Cells":
        """Return some of the cells; -1 gives a missing value."""
        return Cells(
            self.values, rows if self.rows is None else np.append(self.rows, MISSING)[rows]
        )


def default_library() -> str:
    """Name the library for a frame when neither the caller nor the input names one.

    That is pandas, if it is installed and the program has not imported Polars.
    """
    return "polars" if "polars" in sys.modules or not find_spec("pandas") else "pandas"


def build_frame(columns: Mapping[str, Cells], library: str | None = None) -> Frame:
    """Return a frame of ``"pandas"``, ``"polars"`` or ``"pyarrow"``."""
    library = library or default_library()
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame({name: _for_pandas(cells) for name, cells in columns.items()})
    if library == "polars":
        import polars as pl

        return pl.DataFrame({name: _for_polars(cells) for name, cells in columns.items()})
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table({name: _for_arrow(cells) for name, cells in columns.items()})
    raise unknown("library", library, LIBRARIES)


def _for_pandas(cells: Cells) -> "NDArray[Any] | pd.arrays.IntegerArray":
    import pandas as pd

    values, rows = cells
    if rows is None or not (rows < 0).any():
        return values if rows is None else values[rows]
    if values.dtype.kind in "iu":  # floats would round a long identifier
        return pd.array(values).take(rows, allow_fill=True)
    values = values if values.dtype.kind in "fM" else values.astype(object)
    return np.append(values, np.array(None, values.dtype))[rows]


def _for_polars(cells: Cells) -> "pl.Series":
    import polars as pl

    values, rows = cells
    if values.dtype == object:
        series = pl.Series(_of_one_type(values), dtype=None if len(values) else pl.String)
    else:
        series = pl.Series(values, nan_to_null=values.dtype.kind == "f")
    if rows is None:
        return series
    series.append(pl.Series([None], dtype=series.dtype))
    return series[np.where(rows < 0, len(values), rows)]


def _for_arrow(cells: Cells) -> "pa.Array":
    import pyarrow as pa

    values, rows = cells
    if values.dtype == object:
        array = pa.array(_of_one_type(values), None if len(values) else pa.string())
        array = array.cast(pa.large_string()) if pa.types.is_string(array.type) else array
    else:
        array = pa.array(values, from_pandas=True)
    return array if rows is None else array.take(pa.array(rows, mask=rows < 0))


def _of_one_type(values: NDArray[np.object_]) -> list[object]:
    """Return objects as plain values, and as text if their types differ."""
    plain: list[object] = values.tolist()
    if set(map(type, plain)) != {str}:
        plain = list(map(for_json, plain))
    return plain if len(set(map(type, plain))) < 2 else list(map(str, plain))
