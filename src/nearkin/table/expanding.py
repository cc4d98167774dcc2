"""Points as one plain matrix: scaled, centred, and with a column for each one-hot level.

The Euclidean distance between two of its rows is that between the points, gaps and unseen levels
aside; for a place it is the chord instead of the arc.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.typing import Ints
from nearkin.distances.points import GAP, Points
from nearkin.table.fields import in_space
from nearkin.table.schema import Layout

MOST_DENSE_LEVELS = 1000


def widths(layout: Layout) -> Ints:
    """Return how many columns of the matrix each column of `Points` takes."""
    numbers, _, places = layout.blocks
    return np.array([1] * len(numbers) + list(map(len, layout.shares)) + [3] * len(places))


def slots(layout: Layout) -> Ints:
    """Return the column of `Points` that each column of the matrix comes from."""
    in_table_order = np.argsort(layout.order)
    return np.repeat(in_table_order, widths(layout)[in_table_order])


def feature_names(layout: Layout, names: list[str]) -> list[str]:
    """Return a name for each column of the matrix, given one for each column of `Points`."""
    expanded = []
    for slot in np.argsort(layout.order).tolist():
        if slot < len(layout.centres):
            expanded.append(names[slot])
        else:
            field = layout.fields[int(layout.order[slot])]
            parts = "xyz" if field.kind == "place" else field.levels.labels
            expanded += [f"{names[slot]}_{part}" for part in parts]
    return expanded


def expand(layout: Layout, points: Points, sparse_output: bool | str) -> Any:
    """Return the matrix, which is the points' own block of numbers if that needs no change."""
    scales, d, c = layout.scales, len(layout.centres), len(layout.shares)
    roots = np.sqrt(scales.weights)
    numbers = _scaled(points.numbers, layout.centres, scales.numbers * roots[:d])
    if sparse_output == "auto":
        sparse_output = points.is_sparse or sum(map(len, layout.shares)) > MOST_DENSE_LEVELS
    if (
        any(field.encoding for field in layout.fields.values() if field.used)
        and np.isinf(numbers).any()
    ):
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
    if d == len(layout.order):
        if sparse_output == points.is_sparse:
            return numbers
        return sparse.csr_array(numbers) if sparse_output else numbers.toarray()

    starts = np.unique(slots(layout), return_index=True)[1]
    pieces = [(starts[:d], numbers)]
    for at, scale in enumerate(scales.places * roots[d + c :]):
        place = scale * in_space(points.places[:, 2 * at : 2 * at + 2])
        pieces.append((starts[d + c + at] + np.arange(3), place))
    for at, codes in enumerate(points.codes.T):
        heights = scales.levels[at] * roots[d + at]
        cells = np.append(heights, [0, np.nan])[codes]
        pieces.append((starts[d + at] + codes.clip(0)[:, None], cells[:, None]))
    columns = np.hstack([np.broadcast_to(where, values.shape) for where, values in pieces])
    cells = np.hstack([values for _, values in pieces], dtype=float)
    shape = len(cells), int(widths(layout).sum())
    if sparse_output:
        ends = np.arange(len(cells) + 1) * cells.shape[1]
        matrix = sparse.csr_array((cells.ravel(), columns.ravel(), ends), shape)
        matrix.sort_indices()
        matrix.eliminate_zeros()
        return matrix
    dense = np.zeros(shape)
    np.put_along_axis(dense, columns, cells, axis=1)
    for at, shares in enumerate(layout.shares):
        hot = dense[:, starts[d + at] : starts[d + at] + len(shares)]
        if shares.any():
            hot -= shares * scales.levels[at] * roots[d + at]
        hot[points.codes[:, at] == GAP] = np.nan
    return dense


def _scaled(numbers: Any, centres: NDArray[Any], factors: NDArray[Any]) -> Any:
    if not centres.any() and (factors == 1).all():
        return numbers
    if sparse.issparse(numbers):
        cells = numbers.data * factors[numbers.indices]
        return sparse.csr_array((cells, numbers.indices, numbers.indptr), numbers.shape, copy=True)
    scaled = numbers - centres
    scaled *= factors
    return scaled
