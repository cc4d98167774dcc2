"""One column of a table, whichever library it came from."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from math import isfinite
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import notify
from nearkin._utils.typing import Floats
from nearkin.distances.points import MISSING
from nearkin.table.categories import Levels, label
from nearkin.table.parsing import is_missing_word

LARGEST_EXACT = 2**53
NO_VECTOR = -1
"""In a nested column, the value of a cell that is not a list of finite numbers."""

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")
_NO_LEVELS = Levels([])
_BOOLEANS = Levels(np.array([False, True]))
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_FLOATS = (float, np.float64, np.float32)
_NESTED = (list, tuple, dict, set, np.ndarray)


def to_days(dates: NDArray[Any]) -> Floats:
    """Return datetime64 values as days since 1970, with NaN for NaT."""
    days: Floats = (dates.astype("datetime64[us]") - _EPOCH) / _DAY
    return days


def to_dates(days: NDArray[Any]) -> NDArray[Any]:
    """Return days since 1970 as datetime64, of days if none has a time of day."""
    whole = np.floor(days)
    dates: NDArray[Any] = whole.astype("datetime64[D]")
    if (days > whole).any():
        # Far from 1970 a float64 count of days no longer holds microseconds.
        step = 1 if np.nanmax(np.abs(days)) < 2**15 else 1000
        microseconds = np.rint((days - whole) * (86_400e6 / step)) * step
        dates = dates + microseconds.astype("timedelta64[us]")
    return dates


def for_json(value: object) -> str | float | None:
    """Return a value as JSON can hold it."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


class Column(NamedTuple):
    """A column's values in one of a few plain forms.

    Attributes
    ----------
    type : {"number", "date", "text", "vector", "nested"}
        Booleans and categoricals are text too. Lists of numbers that all have one length are
        vectors. A column of any other lists or records is nested, and can only be left out.
    values : (rows,) ndarray
        Numbers in their own dtype, or float64 days since 1970, with NaN for a missing value. For
        text, int32 positions in `levels`, with -1 for a missing value. Vectors are (rows, length)
        floats, all NaN where missing. A nested column keeps each list's length, or `NO_VECTOR`.
    levels : Levels
    """

    type: Literal["number", "date", "text", "vector", "nested"]
    values: NDArray[Any]
    levels: Levels = _NO_LEVELS

    @classmethod
    def of(cls, values: Any, name: object = "values") -> "Column":
        """Convert a list or a one-dimensional array. Durations become numbers of days.

        >>> Column.of(["b", None, "a", "b"]).values.tolist()
        [0, -1, 1, 0]
        """
        if isinstance(values, Column):
            return values
        if not hasattr(values, "dtype"):
            return _from_cells(list(values), name)
        array = np.asarray(values)
        kind = array.dtype.kind
        if kind in "fiu":
            return cls("number", array)
        if kind == "b":
            return cls("text", array.astype(np.int32), _BOOLEANS)
        if kind == "M":
            return cls("date", to_days(array))
        if kind == "m":
            return Durations("number", array / _DAY)
        if kind == "S":
            array = np.char.decode(array, "utf-8", "backslashreplace")
        return _from_cells(array.tolist(), name)

    @classmethod
    def of_cell(cls, cell: object, name: object) -> "Column":
        """Convert a column of one row, the commonest kinds of cell quickly."""
        if type(cell) is str:
            return cls("text", np.zeros(1, np.int32), Levels([cell]))
        if type(cell) in _FLOATS or (type(cell) is int and abs(cell) < 2**63):
            return cls("number", np.array([cell]))
        return _from_cells([cell], name)

    @classmethod
    def of_matrix(cls, matrix: NDArray[Any]) -> "Column":
        """Return the column whose cells are the rows of a matrix of numbers."""
        matrix = np.asarray(matrix, np.result_type(matrix.dtype, np.float32))
        with np.errstate(all="ignore"):
            doubtful = np.flatnonzero(~np.isfinite(np.einsum("ij->i", matrix)))
        empty, whole = np.isnan(matrix[doubtful]).all(1), np.isfinite(matrix[doubtful]).all(1)
        if matrix.shape[1] and (empty | whole).all():
            return cls("vector", matrix)
        lengths = np.full(len(matrix), float(matrix.shape[1]))
        lengths[doubtful] = np.where(empty, np.nan, np.where(whole, matrix.shape[1], NO_VECTOR))
        return cls("nested", lengths)

    @classmethod
    def of_vectors(cls, cells: Sequence[object]) -> "Column":
        """Convert cells that are meant to be lists of numbers, with None for a missing value."""
        present = np.array([cell is not None for cell in cells])
        matrix = _as_numbers([cell for cell in cells if cell is not None], 2)
        if matrix is not None:
            return cls.of_matrix(matrix).scattered(present)
        vectors = (_as_numbers(cell, 1) for cell in cells)
        lengths = [NO_VECTOR if v is None or not np.isfinite(v).all() else len(v) for v in vectors]
        return cls("nested", np.where(present, lengths, np.nan))

    def scattered(self, present: NDArray[np.bool_]) -> "Column":
        """Return vectors or lists spread over the rows that are ``present``, the rest missing."""
        if present.all():
            return self
        values = np.full((len(present), *self.values.shape[1:]), np.nan, self.values.dtype)
        values[present] = self.values
        return self._replace(values=values)

    @classmethod
    def coded(
        cls, codes: NDArray[np.integer], distinct: "Column", ordered: bool = False
    ) -> "Column":
        """Return the text column whose cells are these rows of `distinct`; -1 is missing."""
        inner = distinct.as_text()
        if np.array_equal(inner.values, np.arange(len(inner.levels))):
            return cls("text", np.asarray(codes, np.int32), Levels(inner.levels.values, ordered))
        recode = np.append(inner.values, MISSING).astype(np.int32)
        kept = np.array(list(dict.fromkeys(recode[recode >= 0].tolist())), int)
        new_codes = np.full(len(inner.levels) + 1, MISSING, np.int32)
        new_codes[kept] = np.arange(len(kept))
        return cls("text", new_codes[recode][codes], Levels(inner.levels.values[kept], ordered))

    @classmethod
    def stack(cls, parts: Sequence["Column"]) -> "Column":
        """Return the rows of all the parts. Parts of different types are joined as text."""
        types = {part.type for part in parts if not part.missing().all()} or {parts[0].type}
        if types in ({"number"}, {"date"}):
            common = types.pop()
            values = [
                part.values if part.type == common else np.full(len(part.values), np.nan)
                for part in parts
            ]
            return cls(common, np.concatenate(values))
        if types == {"vector"}:
            vectors = [part.values for part in parts if part.type == "vector"]
            present = [np.full(len(part.values), part.type == "vector") for part in parts]
            return cls("vector", np.concatenate(vectors)).scattered(np.concatenate(present))
        texts = [part.as_text() for part in parts]
        filled = [text.levels for text in texts if len(text.levels)] or [_NO_LEVELS]
        levels, recodings = Levels.union([text.levels or filled[0] for text in texts])
        codes = [recode[text.values] for recode, text in zip(recodings, texts, strict=True)]
        return cls("text", np.concatenate(codes), levels)

    def missing(self) -> NDArray[np.bool_]:
        """Return which rows have no value."""
        if self.type == "vector":
            return np.asarray(np.isnan(self.values[:, 0]))
        return self.values < 0 if self.type == "text" else np.asarray(np.isnan(self.values))

    def take(self, rows: slice | NDArray[Any]) -> "Column":
        """Return some of the rows."""
        return type(self)(self.type, self.values[rows], self.levels)

    def as_text(self) -> "Column":
        """Return the same values as codes and levels."""
        if self.type == "text":
            return self
        if self.type == "vector":
            return _from_labels([cell and str(cell) for cell in self.display()])
        distinct, codes = np.unique(self.values, return_inverse=True)
        if len(distinct) and np.isnan(distinct[-1]):
            codes[codes == len(distinct) - 1] = MISSING
            distinct = distinct[:-1]
        if self.type == "date":
            distinct = np.datetime_as_string(to_dates(distinct), "auto").astype(object)
        return Column("text", codes.astype(np.int32), Levels(distinct))

    def counts(self) -> NDArray[np.intp]:
        """Return the number of rows of a text column that hold each level."""
        return np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:]

    def compact(self) -> "Column":
        """Return the column without the levels that no row holds, unless they are ordered."""
        if self.type != "text" or self.levels.ordered:
            return self
        if len(self.levels) > 16 * len(self.values):
            used, codes = np.unique(np.append(self.values, MISSING), return_inverse=True)
            return Column("text", codes[:-1].astype(np.int32) - 1, self.levels.take(used[1:]))
        present = self.counts() > 0
        if present.all():
            return self
        recode = np.append(np.cumsum(present) - 1, MISSING).astype(np.int32)
        return Column("text", recode[self.values], self.levels.take(present))

    def display(self) -> list[Any]:
        """Return the values as Python numbers, strings, booleans, dates or lists, or None."""
        if self.type == "vector":
            pairs = zip(self.values.tolist(), self.missing(), strict=True)
            return [None if missing else vector for vector, missing in pairs]
        if self.type == "date":
            return list(to_dates(self.values).tolist())
        cells = np.full(len(self.values), None)
        present = ~self.missing()
        values = self.values[present]
        cells[present] = self.levels.values[values] if self.type == "text" else values
        return list(cells)

    def state(self) -> dict[str, Any]:
        """Return the column as JSON values and arrays."""
        return {"type": self.type, "values": self.values, "levels": self.levels.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Column":
        """Rebuild what `state` described."""
        return cls(state["type"], state["values"], Levels.from_state(state["levels"]))


class Durations(Column):
    """A column of numbers that came as timedeltas, and so is known to be in days."""


def _from_cells(cells: list[Any], name: object) -> Column:
    """Convert Python objects of any mix of types."""
    types = set(map(type, cells))
    if str in types and types <= {str, type(None)}:
        return _from_labels(cells)
    if types == {float}:
        return Column("number", np.array(cells))
    if any(issubclass(kind, complex | np.complexfloating) for kind in types):
        raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
    nested = [cell for cell in cells if isinstance(cell, _NESTED) and cell is not np.ma.masked]
    given, cells = cells, [None if is_missing(cell) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    if nested and len(nested) >= sum(cell is not None for cell in cells):
        return Column.of_vectors([cell if _is_present(cell) else None for cell in given])
    if nested:
        notify(f"Column {name!r} has cells such as {nested[0]!r:.40}, read as missing.")

    def all_are(*kinds: type) -> bool:
        return all(issubclass(kind, kinds) for kind in types)

    if types and all_are(bool, np.bool_):
        codes = np.array([MISSING if cell is None else int(cell) for cell in cells], np.int32)
        return Column("text", codes, _BOOLEANS)
    if types and all_are(timedelta, np.timedelta64):
        return Column.of(np.array(cells, "timedelta64[us]"))
    if types == {Decimal} and all(cell is None or _is_whole(cell) for cell in cells):
        # A database's long keys come as decimals.
        return _from_cells([None if cell is None else int(cell) for cell in cells], name)
    if types and all_are(Integral):
        largest = max(abs(int(cell)) for cell in cells if cell is not None)
        if largest < 2**63 and None not in cells:
            return Column("number", np.array(cells, np.int64))
        if largest > LARGEST_EXACT:  # floats would merge neighbouring identifiers
            return _from_labels([None if cell is None else str(cell) for cell in cells])
    if all_are(Real, Decimal, np.bool_):
        return Column("number", np.array(cells, np.float64))
    if all_are(date, np.datetime64):
        return Column.of(np.array([_naive(cell) for cell in cells], "datetime64[us]"))
    return _from_labels([None if cell is None else label(cell) for cell in cells])


def _from_labels(cells: list[Any]) -> Column:
    distinct = [text for text in dict.fromkeys(cells) if text is not None]
    index = {None: MISSING} | {text: code for code, text in enumerate(distinct)}
    codes = np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))
    return Column("text", codes, Levels(distinct))


def is_missing(cell: object) -> bool:
    """Say whether a cell holds no single value: it is None, NaN, NaT or NA, or is nested."""
    return isinstance(cell, _NESTED) or type(cell).__name__ in _MISSING_TYPES or bool(cell != cell)


def _is_present(cell: object) -> bool:
    """Say whether a cell among lists holds anything but a missing value, or a word for one."""
    if isinstance(cell, str):
        return not is_missing_word(cell)
    return cell is not np.ma.masked and (isinstance(cell, _NESTED) or not is_missing(cell))


def _as_numbers(cells: object, n_dimensions: int) -> NDArray[Any] | None:
    """Return lists as an array, if they are numbers with that many dimensions."""
    try:
        array = np.asarray(cells)
    except ValueError:  # they differ in length
        return None
    return array if array.ndim == n_dimensions and array.dtype.kind in "fiub" else None


def _is_whole(cell: Decimal) -> bool:
    return cell.adjusted() < 40 and cell.is_finite() and cell == int(cell)


def _naive(cell: object) -> object:
    if isinstance(cell, datetime) and cell.tzinfo:
        return cell.astimezone(UTC).replace(tzinfo=None)
    return cell
