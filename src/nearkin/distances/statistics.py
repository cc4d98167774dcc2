"""What distances learn from the training rows.

Every statistic is a function of a part of the rows and a sum over the parts. The parts are blocks
of one table, so that nothing is copied whole, or the shards of a cluster.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import MISSING, Points
from nearkin.distances.terms import DEGREE

Over = Callable[[Callable[[Points], Any]], Iterable[Any]]
"""Applies a function to each part of the training rows, and yields the results."""

_BLOCK_CELLS = 2**16


def over_blocks(points: Points) -> Over:
    """Return an `Over` that visits one table in blocks of rows."""
    width = 1 + points.numbers.shape[1] + points.codes.shape[1]
    blocks = spans(points.n_rows, max(256, _BLOCK_CELLS // width)) or [slice(0)]
    return lambda function: (function(points.take(block)) for block in blocks)


def missing_by_coordinate(points: Points) -> NDArray[np.bool_]:
    """Return, for each coordinate, whether any row lacks its value."""
    if points.is_sparse:
        numbers = np.zeros(points.numbers.shape[1], bool)
        numbers[points.numbers.indices[np.isnan(points.numbers.data)]] = True
    elif points.numbers.dtype.kind == "f" and np.isnan(points.numbers.min(initial=0)):
        numbers = np.isnan(points.numbers).any(axis=0)
    else:
        numbers = np.zeros(points.numbers.shape[1], bool)
    places = _any_row(np.isnan(points.places)).reshape(-1, 2).any(axis=1)
    return np.concatenate([numbers, _any_row(points.codes == MISSING), places])


def _any_row(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return ``flags.any(axis=0)``, which is slow on few columns, at once if none is set."""
    return np.asarray(flags[: None if flags.any() else 0].any(axis=0))


def origin(points: Points) -> Floats:
    """Return a typical value of each number, to subtract before anything is rounded."""
    sample = np.sort(points.numbers[:: points.n_rows // 32 + 1].astype(float), axis=0)
    middle = sample[(sample == sample).sum(axis=0) // 2, np.arange(sample.shape[1])]
    return np.where(np.isfinite(middle), middle, 0.0)


def power_sums(
    columns: Ints, start: Floats, mean: Floats, scales: Floats, points: Points
) -> Floats:
    """Return the count, sum and sum of squares of ``(numbers - start) * scales - mean``."""
    values = (points.numbers[:, columns] - start) * scales - mean
    present = ~np.isnan(values)
    values[~present] = 0
    return np.array([present.sum(axis=0), values.sum(axis=0), (values * values).sum(axis=0)])


def moments(over: Over, columns: Ints, start: Floats, scales: Floats) -> Floats:
    """Return the count, mean and variance (over n) of ``(numbers - start) * scales``."""
    count, total, _ = reduce(np.add, over(partial(power_sums, columns, start, np.zeros(1), scales)))
    mean = total / np.maximum(count, 1)
    _, _, squares = reduce(np.add, over(partial(power_sums, columns, start, mean, scales)))
    return np.array([count, mean, squares / np.maximum(count, 1)])


def _refuse_extremes(extreme: NDArray[np.bool_], statistic: str) -> None:
    if extreme.any():
        raise ValueError(
            f"The numbers at column position {extreme.argmax()} are too large or too small for "
            f"their {statistic} to fit a float64. Change their unit."
        )


def _scatter(start: Floats, points: Points) -> Floats:
    """Return the products of the columns, and of a column of ones that yields the sums."""
    values = np.ones((points.n_rows, len(start) + 1))
    np.subtract(points.numbers, start, out=values[:, 1:])
    return values.T @ values


def covariance(over: Over, start: Floats) -> Floats:
    """Return the numbers' covariance (over n - 1). With a typical ``start``, one pass will do."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = reduce(np.add, over(partial(_scatter, start)))
    count, sums, squares = products[0, 0], products[0, 1:], np.diag(products)[1:]
    vanished = squares < 1e-280
    if vanished.any():  # unless the column is constant, its squares have underflowed
        vanished &= ranges(over, len(start))[0] > 0
    _refuse_extremes(vanished | ~(squares < 1e280), "covariance")
    return np.asarray((products[1:, 1:] - np.outer(sums, sums) / count) / max(count - 1, 1))


def on_sphere(places: Floats, unit: float = DEGREE) -> Floats:
    """Return three coordinates on the unit sphere for each place."""
    north, east = places[:, 0::2] * unit, places[:, 1::2] * unit
    ring = np.cos(north)
    axes = ring * np.cos(east), ring * np.sin(east), np.sin(north)
    return np.stack(axes, axis=2).reshape(len(places), 3 * north.shape[1])


def _extremes(points: Points) -> Floats:
    values = np.hstack([points.numbers, on_sphere(points.places)])
    return np.array([f.reduce(values, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def ranges(over: Over, d: int) -> tuple[Floats, Floats]:
    """Return the range of each of ``d`` numbers, and the angle across each place's extent."""
    parts = np.concatenate(list(over(_extremes)))
    with np.errstate(over="ignore"):
        width = np.fmax(np.fmax.reduce(parts) - np.fmin.reduce(parts), 0)
    _refuse_extremes(np.isinf(width) | ((width > 0) & (width < 1e-300)), "range")
    chords = np.linalg.norm(width[d:].reshape(-1, 3), axis=1)
    return width[:d], 2 * np.arcsin(np.minimum(chords / 2, 1))


def count_values(column: int, points: Points) -> tuple[Any, Any]:
    """Return a coordinate's distinct values in order, and the number of rows with each."""
    d, c = points.numbers.shape[1], points.codes.shape[1]
    if column < d:
        values = points.numbers[:, column].astype(float)
    elif column < d + c:
        codes = points.codes[:, column - d]
        values = np.where(codes == MISSING, np.nan, codes)
    else:  # a complex number sorts as a pair
        values = points.places.view(complex)[:, column - d - c]
    return np.unique(values[~np.isnan(values)], return_counts=True)


def distribution(over: Over, column: int) -> tuple[Any, Floats]:
    """Return a column's distinct values in order, and their relative frequencies."""
    values, counts = map(np.concatenate, zip(*over(partial(count_values, column)), strict=True))
    values, which = np.unique(values, return_inverse=True)
    return values, np.bincount(which, counts, len(values)) / max(counts.sum(), 1)
