"""Local slopes: how the target changes among one query's own neighbours.

The curves say what a difference is worth over the whole table. Near one query it may be worth
more or less, as when columns interact. A ridge regression through the neighbours finds out.
"""

from typing import NamedTuple

import numpy as np

from nearkin._utils.jit import frozen, inlined, jit
from nearkin._utils.typing import Floats, Ints

AXES = 12
"""Only the widest coordinates get a slope."""


class Slopes(NamedTuple):
    """Each query's slopes, (q, axes, t), and how far from it they stop being followed, (q, axes).

    A slope is not followed past the last neighbour, so it never extrapolates.
    """

    slopes: Floats
    stops: Floats

    def parts(self, queries: Floats, owners: Ints, rows: Floats) -> Floats:
        """Return (pairs, axes, t), what each slope adds to the target of a row at ``rows``."""
        width = self.stops.shape[1]
        with np.errstate(invalid="ignore"):
            apart = rows[:, :width] - queries[owners, :width]
        apart[~np.isfinite(apart)] = 0
        return np.asarray(self.slopes[owners] * (self.stops[owners] - apart)[:, :, None])


def fit_slopes(
    queries: Floats,
    numbers: Floats,
    starts: Ints,
    rows: Ints,
    weights: Floats,
    values: Floats,
    ridge: float,
) -> tuple[Slopes, Floats]:
    """Return the slopes of the entries' ``values``, (E, t), and what they add to each of them.

    Query i has the entries ``starts[i]:starts[i + 1]``, which lie at ``numbers[rows]``. The penalty
    is ``ridge`` times the neighbours' mean variance on an axis; an infinite one means no slopes.
    """
    width = min(AXES, numbers.shape[1]) if ridge < np.inf else 0
    found = Slopes(
        np.zeros((len(queries), width, values.shape[1])), np.zeros((len(queries), width))
    )
    lifts = np.zeros(values.shape)
    if width and len(rows):
        given = frozen(queries), frozen(numbers), frozen(starts), frozen(rows)
        scratch = np.empty((width, np.diff(starts).max())), np.empty((width + 1, width))
        _fit(*given, frozen(weights), frozen(values), ridge, *scratch, *found, lifts)
    return found, lifts


@jit
def _fit(
    queries: Floats,
    numbers: Floats,
    starts: Ints,
    rows: Ints,
    weights: Floats,
    values: Floats,
    ridge: float,
    apart: Floats,
    matrix: Floats,
    slopes: Floats,
    stops: Floats,
    lifts: Floats,
) -> None:
    """``apart``, (axes, entries), and ``matrix``, (axes + 1, axes), are scratch."""
    width, means = len(apart), matrix[-1]
    for query in range(len(queries)):
        first, count = starts[query], starts[query + 1] - starts[query]
        weight, total, trace = weights[first : first + count], 0.0, 0.0
        for i in range(count):
            total += weight[i]
            for a in range(width):
                gap = numbers[rows[first + i], a] - queries[query, a]
                apart[a, i] = gap if np.isfinite(gap) else 0.0
        for a in range(width):
            line, low, high, mean = apart[a], np.inf, -np.inf, 0.0
            for i in range(count):
                low, high, mean = min(low, line[i]), max(high, line[i]), mean + weight[i] * line[i]
            stops[query, a] = min(max(0.0, low), high)
            means[a] = mean / total if low < high else low
            for i in range(count):
                line[i] -= means[a]
            for b in range(a + 1):
                matrix[a, b] = _dot(weight, line, apart[b])
            trace += matrix[a, a]
        if not 1e-200 < trace < 1e200:
            stops[query] = 0
            continue
        for a in range(width):  # Cholesky, in place
            matrix[a, a] += ridge * trace / width
            for b in range(a + 1):
                left = matrix[a, b]
                for c in range(b):
                    left -= matrix[a, c] * matrix[b, c]
                matrix[a, b] = np.sqrt(left) if a == b else left / matrix[b, b]
        for output in range(values.shape[1]):
            slope = slopes[query, :, output]
            for a in range(width):
                left = 0.0
                for i in range(count):
                    left += weight[i] * apart[a, i] * values[first + i, output]
                for b in range(a):
                    left -= matrix[a, b] * slope[b]
                slope[a] = left / matrix[a, a]
            for a in range(width - 1, -1, -1):
                for b in range(a + 1, width):
                    slope[a] -= matrix[b, a] * slope[b]
                slope[a] /= matrix[a, a]
                rate, stop = slope[a], stops[query, a] - means[a]
                for i in range(count):
                    lifts[first + i, output] += rate * (stop - apart[a, i])


@inlined
def _dot(weights: Floats, left: Floats, right: Floats) -> float:
    """Return a weighted dot product. Four running sums let the processor overlap the additions."""
    a = b = c = d = 0.0
    whole = len(weights) // 4 * 4
    for i in range(0, whole, 4):
        a += weights[i] * left[i] * right[i]
        b += weights[i + 1] * left[i + 1] * right[i + 1]
        c += weights[i + 2] * left[i + 2] * right[i + 2]
        d += weights[i + 3] * left[i + 3] * right[i + 3]
    for i in range(whole, len(weights)):
        a += weights[i] * left[i] * right[i]
    return a + b + c + d
