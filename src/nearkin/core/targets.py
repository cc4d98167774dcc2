"""Read what a model is to predict, and its rows' weights and groups, from whatever holds them."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, cast

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from nearkin._utils.errors import Message, Setting, counted, notify, row_position, unknown
from nearkin._utils.typing import ColumnLike, Floats, Ints
from nearkin.table import Column, Table
from nearkin.table.categories import Codes
from nearkin.table.parsing import are_durations, may_be_value, read_numbers

LARGEST = 1e100
"""No target or weight may be larger, so that weighted sums of their squares stay finite."""

_MOST_NUMBERED_CLASSES = 10
_MANY = 4096  # rows
_TEXT_DTYPES = ("str", "string", "String")


def target_names(y: Any) -> tuple[str, ...]:
    """Return the names that ``y`` gives its columns, if it gives any."""
    if isinstance(y, np.ndarray | list):  # narwhals is slow to find that these are not its own
        return ()
    named = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(named, nw.DataFrame):
        return tuple(map(str, named.columns))
    name: object = named.name if isinstance(named, nw.Series) else None
    return () if name in (None, "") else (str(name),)


def holds_classes(y: Any, most: int = _MOST_NUMBERED_CLASSES) -> bool:
    """Guess whether a target holds classes: labels, or at most ``most`` repeated whole numbers.

    >>> holds_classes(["a", "b"]), holds_classes([1, 2, 3] * 2), holds_classes([1, 2, 3])
    (True, True, False)
    """
    cells = np.asarray(y)
    if (cells.ndim == 2 and cells.shape[1] > 1) or cells.dtype.kind in "mM":
        return False
    if str(getattr(y, "dtype", "")) == "category" or cells.dtype.kind not in "fiuO":
        return True
    if not cells.ndim or any(isinstance(cell, str | bool) for cell in cells.ravel()[:1]):
        return True
    distinct = np.unique(cells if cells.dtype.kind in "iu" else read_values(y))
    few = len(distinct) <= min(most, max(2, len(cells) // 2))
    return few and not (distinct % 1).any()


def read_values(y: Any) -> Floats:
    """Return a copy of regression targets as floats, (rows,) or (rows, outputs)."""
    cells = _cells(y)
    if cells.ndim not in (1, 2) or 0 in cells.shape[1:]:
        raise ValueError(f"y must hold one column per target; got shape {cells.shape}.")
    _refuse_missing(y, cells)
    if cells.dtype.kind in "mM":
        raise ValueError(f"{_title(y)} holds times. Give it as a number, such as a count of days.")
    try:
        values = _as_floats(cells, ", ".join(target_names(y)) or "y")
    except (TypeError, ValueError):
        wrong = [index for index, cell in np.ndenumerate(cells) if not _is_number(cell)]
        index = next((at for at in wrong if not may_be_value(str(cells[at]))), wrong[0])
        raise ValueError(
            Message(
                f"{_title(y, index)} must be numbers, but ",
                row_position(index[0]),
                f" holds {cells.item(index)!r}. Mend the value, or use ",
                Setting("task", "class", python="a classifier"),
                " to predict labels.",
            )
        ) from None
    if not (good := abs(values) <= LARGEST).all():
        index = tuple(np.argwhere(~good)[0])
        raise ValueError(
            Message(
                f"{_title(y, index)} holds {values[index]} in ",
                row_position(int(index[0])),
                f"; it must be finite, and at most {LARGEST:g} in size.",
            )
        )
    return values


def read_labels(
    y: Any, order: ColumnLike | None = None, strict: bool = True
) -> tuple[Codes, NDArray[Any]]:
    """Return each row's class as a code, and the classes: sorted, or in the given order.

    With ``strict``, fractions are taken for a regression target given by mistake. If a
    meta-estimator has replaced the labels by numbers (see `label_encoded`), so is the order.
    """
    if hasattr(y, "to_frame") and len(y) > _MANY and str(getattr(y, "dtype", "")) in _TEXT_DTYPES:
        column = Table.of(y.to_frame()).column(0)  # which makes no Python string for each row
        if not column.missing().any():
            codes, classes = read_labels(column.levels.values, order)
            return codes[column.values], classes
    cells = _cells(y)
    if cells.ndim == 2 and cells.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Its one column is used.",
            DataConversionWarning,
            stacklevel=3,
        )
        cells = cells[:, 0]
    if cells.ndim != 1:
        raise ValueError(
            f"y should be a 1d array of labels; got shape {cells.shape}. "
            "Fit one classifier per target, for example with MultiOutputClassifier."
        )
    _refuse_missing(y, cells)
    codes, classes = _factorise(cells)
    if order is not None:
        return _reorder(codes, classes, cast(Sequence[Any], order))
    if strict and classes.dtype.kind == "f" and not (whole := _whole(classes)).all():
        raise ValueError(
            f"{_title(y)} looks continuous: it holds {classes[~whole][0]}. "
            "Use a regressor, or list the labels in `classes`."
        )
    return codes, classes


def read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """Return a copy of the rows' weights, or None if there are none."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, float).copy()
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must be numbers: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {counted(n_rows, 'row')}."
        )
    if not (good := (weights <= LARGEST) & (weights >= 0)).all():
        row = np.argmin(good)
        raise ValueError(
            Message(
                f"sample_weight must be finite and zero or more (up to {LARGEST:g}), but ",
                row_position(int(row)),
                f" holds {weights[row]}.",
            )
        )
    return weights


def read_groups(groups: Any, n_rows: int | None = None) -> Ints:
    """Number the groups from 0. A row with no group is a group of its own."""
    column = Column.of(groups)
    missing = column.missing()
    if n_rows is not None and len(missing) != n_rows:
        raise ValueError(f"Got {counted(len(missing), 'group')} for {counted(n_rows, 'row')}.")
    codes = np.empty(len(missing), np.int64)
    distinct, codes[~missing] = np.unique(column.values[~missing], return_inverse=True)
    codes[missing] = len(distinct) + np.arange(missing.sum())
    return codes


def read_class_weights(
    class_weight: Any, labels: Codes, classes: NDArray[Any], row_weights: Floats | None
) -> Floats | None:
    """Return one weight per class from ``"balanced"`` or a mapping; None stays None."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(labels, row_weights, len(classes))
        present = totals > 0
        return np.where(present, totals.sum() / present.sum() / np.where(present, totals, 1), 1.0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict from class to weight; "
            f"got {class_weight!r}."
        )
    weights = np.ones(len(classes))
    names = classes.tolist()
    # A fold may lack a class. A stray key is a mistake only if some class has no weight.
    complete = all(name in class_weight for name in names)
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"The weight of class {label!r} must be zero or more; got {weight!r}.")
        if label in names or not complete:
            weights[class_code(label, classes)] = weight
    return weights


def class_code(label: Any, classes: NDArray[Any]) -> int:
    """Return the position of a label among the classes."""
    for code, name in enumerate(classes):
        if name == label:
            return code
    raise unknown("class", label.item() if isinstance(label, np.generic) else label, classes)


def sorted_order(classes: NDArray[Any]) -> Ints:
    """Return the positions that sort the classes, even if they are of several types."""
    return np.argsort(_factorise(classes)[0])


def label_encoded(classes: NDArray[Any], named: Sequence[Any]) -> bool:
    """Say whether ``classes`` are the numbers from 0 that stand for labels such as ``named``.

    scikit-learn's ``cross_val_predict``, voting and stacking number the sorted labels before they
    call ``fit``, and leave the labels in an estimator's parameters as they are.
    """
    if classes.dtype.kind not in "iu" or not len(classes) or classes.min() < 0:
        return False
    if all(label in classes.tolist() for label in named):
        return False
    numeric = all(isinstance(label, Real) for label in named)
    return not numeric or int(classes.max()) == len(classes) - 1


def positive_code(positive: Any, order: Sequence[Any] | None, classes: NDArray[Any]) -> int:
    """Return the position of the positive class among ``classes``, by default the last.

    Where the labels have been replaced by numbers, only the user's ``order`` of the classes can
    tell which number is the positive one.
    """
    if positive is not None and not label_encoded(classes, [positive]):
        return class_code(positive, classes)
    if order is not None and len(order) == len(classes) and positive in list(order):
        return list(order).index(positive)
    return len(classes) - 1


def label_array(labels: Sequence[Any]) -> NDArray[Any]:
    """Return labels as a flat array: of numbers if all are of one numeric type, else of objects."""
    types = {type(label) for label in labels}
    if len(types) == 1 and issubclass(types.pop(), int | float | np.number | np.bool_):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def _as_floats(cells: NDArray[Any], name: str) -> Floats:
    """Return numbers as floats, reading text such as ``$1,200`` as a table's columns are read."""
    try:
        return cells.astype(float)
    except ValueError:
        if cells.ndim == 2:
            return np.column_stack([_as_floats(column, name) for column in cells.T])
        column = Column.of(cells).as_text()
        labels, counts = column.levels.labels, column.counts()
        reading = read_numbers(labels, name, counts=counts, required=True)
        if reading is None or np.isnan(reading.values).any():
            raise
    for notice in reading.notices:
        notify(notice)
    if are_durations(labels):
        notify(f"The target {name!r} is read as a number of {reading.unit}.")
    return np.asarray(reading.values[column.values], float)


def _cells(y: Any) -> NDArray[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y is sparse; pass y.toarray().")
    type_name = str(getattr(y, "dtype", getattr(y, "type", "")))
    if "string_view" in type_name or "indices=uint" in type_name:
        # Some versions of pandas and pyarrow cannot convert these Arrow types as a whole.
        y = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
    masked = isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y)
    cells = np.array(y.tolist(), object) if masked else np.asarray(y)
    if cells.ndim == 0:
        raise ValueError(
            f"y must hold a value for each row, as in table['price']; got {y!r:.60}. "
            "Leave that column out of X."
        )
    if isinstance(y, list | tuple) and cells.dtype.kind == "U":
        cells = np.array(y, object)  # NumPy would turn None or a number among text into text
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    return cells


def _title(y: Any, index: tuple[int, ...] = ()) -> str:
    names = target_names(y)
    return f"The target {names[index[1] if index[1:] else 0]!r}" if names else "The target y"


def _whole(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(values) & (values == np.trunc(values)))


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _is_missing(cell: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA: the last three do not equal themselves."""
    same = cell == cell
    return cell is None or not (same is True or same is np.True_)


def _refuse_missing(y: Any, cells: NDArray[Any]) -> None:
    try:
        distinct = set(cells.ravel().tolist()) if cells.dtype == object else None
    except TypeError as error:
        raise ValueError(f"{_title(y)} must hold one plain value in each row: {error}.") from None
    if distinct is not None and not any(map(_is_missing, distinct)):
        return
    missing = cells != cells if distinct is None else np.vectorize(_is_missing, [bool])(cells)
    if missing.any():
        indices = np.argwhere(missing)
        raise ValueError(
            Message(
                f"{_title(y, tuple(indices[0]))} is missing (NaN or None) in "
                f"{len(np.unique(indices[:, 0]))} of {counted(len(cells), 'row')}, first in ",
                row_position(int(indices[0, 0])),
                ". Leave those rows out, or fill them in.",
            )
        )


def _factorise(cells: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    if cells.dtype.kind == "i" and len(cells) > _MANY and 0 <= cells.min() <= cells.max() < _MANY:
        present = np.bincount(cells) > 0
        codes = np.cumsum(present, dtype=np.int32) - 1
        return codes.take(cells), np.flatnonzero(present).astype(cells.dtype)
    if cells.dtype != object:
        classes = np.unique(cells)
        return np.searchsorted(classes, cells).astype(np.int32), classes
    labels = cells.tolist()
    try:
        distinct = sorted(set(labels))
    except TypeError:
        distinct = sorted(set(labels), key=lambda label: (type(label).__name__, str(label)))
    code = {label: position for position, label in enumerate(distinct)}
    return np.fromiter(map(code.__getitem__, labels), np.int32, len(labels)), label_array(distinct)


def _reorder(codes: Codes, found: NDArray[Any], order: Sequence[Any]) -> tuple[Codes, NDArray[Any]]:
    if isinstance(order, str) or len(set(order)) != len(order):
        raise ValueError(f"classes must list each class once; got {order!r}.")
    classes = label_array(list(order))
    if not set(found.tolist()) <= set(order) and label_encoded(found, list(order)):
        if len(found) == len(classes) == found.max() + 1:
            classes = _factorise(classes)[0].astype(found.dtype)
        elif found.max() < len(classes) and classes.dtype == object:
            return codes, found  # a class is absent, so which number is which label is unknown
    position = {label: code for code, label in enumerate(classes)}
    moved = [
        position[label] if label in position else class_code(label, classes) for label in found
    ]
    return np.array(moved, np.int32)[codes], classes
