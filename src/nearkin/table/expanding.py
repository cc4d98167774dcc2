"""Points as one plain matrix: scaled, centred, and with a column for each one-hot category.

The matrix keeps the table's order of columns. The Euclidean distance between two of its rows is
that between the points, missing values and unseen categories aside. A place becomes three
Cartesian coordinates, so its distance is the chord instead of the arc.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.typing import Ints
from nearkin.distances.points import MISSING, Points
from nearkin.table.column_map import ColumnMap
from nearkin.table.kinds import KINDS
from nearkin.table.kinds.place import cartesian_km
from nearkin.table.schema import Schema

Matrix: TypeAlias = NDArray[Any] | sparse.csr_array

MOST_DENSE_LEVELS = 1000
"""Above this many one-hot columns, ``sparse_output="auto"`` gives a sparse matrix."""


def _widths(schema: Schema) -> Ints:
    """Return how many columns of the matrix each coordinate of `Points` takes."""
    scales = schema.scales
    levels = np.array(list(map(len, scales.levels)), np.int64)
    numbers, places = np.ones(len(scales.numbers), np.int64), np.full(len(scales.places), 3)
    return np.concatenate([numbers, levels, places])


def expanded_map(schema: Schema) -> ColumnMap:
    """Return which columns of the matrix belong to which of the user's columns."""
    columns = schema.column_map
    in_table_order = np.argsort(columns.positions)
    widths = np.add.reduceat(_widths(schema), columns.starts[:-1])[in_table_order]
    starts = np.append(0, np.cumsum(widths))
    names = [columns.names[index] for index in in_table_order.tolist()]
    return ColumnMap(names, columns.positions[in_table_order], starts, int(starts[-1]), 0)


def feature_names(schema: Schema, renamed: dict[str, str]) -> list[str]:
    """Name each column of the matrix. ``renamed`` gives other names to the table's columns."""
    names = []
    for span in expanded_map(schema):
        field, name = schema.field(span.position), renamed.get(span.name, span.name)
        names += KINDS[field.kind].feature_names(field, name, span.width)
    return names


def expand(schema: Schema, points: Points, sparse_output: bool | str) -> Matrix:
    """Return the matrix, which is the points' own block of numbers if that needs no change."""
    scales = schema.scales
    d, c = len(scales.numbers), len(scales.levels)
    roots = np.sqrt(scales.weights)
    numbers: Any = _scaled(points.numbers, schema.centres, scales.numbers * roots[:d])
    if sparse_output == "auto":
        sparse_output = points.is_sparse or sum(map(len, scales.levels)) > MOST_DENSE_LEVELS
    has_categories = any(field.encoding for field in schema.fields.values() if field.used)
    if has_categories and np.isinf(numbers).any():  # infinity marks an unseen level
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
    if d == len(schema.order):
        if sparse_output == points.is_sparse:
            return numbers
        return sparse.csr_array(numbers) if sparse_output else numbers.toarray()

    widths, in_table_order = _widths(schema), np.argsort(schema.order, kind="stable")
    starts = np.empty_like(widths)  # each coordinate's first column in the matrix
    starts[in_table_order] = np.cumsum(widths[in_table_order]) - widths[in_table_order]
    pieces = [(starts[:d], numbers)]
    for at, scale in enumerate(scales.places * roots[d + c :]):
        place = scale * cartesian_km(points.places[:, 2 * at : 2 * at + 2])
        pieces.append((starts[d + c + at] + np.arange(3), place))
    for at, codes in enumerate(points.codes.T):
        heights = scales.levels[at] * roots[d + at]
        cells = np.append(heights, [0, np.nan])[codes]
        pieces.append((starts[d + at] + codes.clip(0)[:, None], cells[:, None]))
    columns = np.hstack([np.broadcast_to(where, values.shape) for where, values in pieces])
    cells = np.hstack([values for _, values in pieces], dtype=float)
    shape = len(cells), int(widths.sum())
    if sparse_output:
        ends = np.arange(len(cells) + 1) * cells.shape[1]
        matrix = sparse.csr_array((cells.ravel(), columns.ravel(), ends), shape)
        matrix.sort_indices()
        matrix.eliminate_zeros()
        return matrix
    dense = np.zeros(shape)
    np.put_along_axis(dense, columns, cells, axis=1)
    for at, centres in enumerate(schema.level_centres):
        one_hot = dense[:, starts[d + at] : starts[d + at] + len(centres)]
        if centres.any():
            one_hot -= centres * scales.levels[at] * roots[d + at]
        one_hot[points.codes[:, at] == MISSING] = np.nan
    return dense


def _scaled(numbers: Matrix, centres: NDArray[Any], factors: NDArray[Any]) -> Matrix:
    if not centres.any() and (factors == 1).all():
        return numbers
    if not isinstance(numbers, np.ndarray):
        cells = numbers.data * factors[numbers.indices]
        return sparse.csr_array((cells, numbers.indices, numbers.indptr), numbers.shape, copy=True)
    scaled = numbers - centres
    scaled *= factors
    return scaled
