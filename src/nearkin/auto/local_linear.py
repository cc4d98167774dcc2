"""Local linear regression: how the target changes among one query's own neighbours.

The additive model says what a difference is worth over the whole table. Near one query it may be
worth more or less, as when columns interact. A ridge regression through the neighbours, on their
embedded coordinates, finds out (Cleveland and Devlin, "Locally weighted regression", 1988).
"""

from typing import NamedTuple

import numpy as np

from nearkin._utils.jit import frozen, inlined, jit
from nearkin._utils.parallel import share_out
from nearkin._utils.typing import Floats, Ints

MOST_AXES = 12
"""Only the coordinates of greatest variance get a slope."""


class LocalLinearFit(NamedTuple):
    """A plane through the neighbours of each query.

    Attributes
    ----------
    slopes : (queries, axes, t) float64
    clip_bounds : (queries, axes) float64
        Where the plane is evaluated, relative to the query. That is 0 unless all the neighbours
        lie to one side: a slope is not followed past the last of them.
    """

    slopes: Floats
    clip_bounds: Floats

    def itemise(self, query_index: Ints, offsets: Floats) -> Floats:
        """Return (pairs, axes, t), the corrections of rows at ``offsets`` from their queries."""
        steps = self.clip_bounds[query_index] - np.where(np.isfinite(offsets), offsets, 0)
        return np.asarray(self.slopes[query_index] * steps[:, :, None])


def fit_local_linear(
    queries: Floats,
    coordinates: Floats,
    starts: Ints,
    rows: Ints,
    weights: Floats,
    values: Floats,
    ridge: float,
) -> tuple[LocalLinearFit, Floats]:
    """Fit the entries' (E, t) ``values``; return the fit, and each entry's correction.

    Query i has the entries ``starts[i]:starts[i + 1]``, which lie at ``coordinates[rows]``. The
    penalty is ``ridge`` times the neighbours' mean variance on an axis.
    """
    width = min(MOST_AXES, coordinates.shape[1])
    fit = LocalLinearFit(
        np.zeros((len(queries), width, values.shape[1])), np.zeros((len(queries), width))
    )
    corrections = np.zeros(values.shape)
    if not (width and len(rows)):
        return fit, corrections
    coordinates, entries = frozen(coordinates), (frozen(rows), frozen(weights), frozen(values))

    def work(span: slice) -> None:
        own = frozen(starts[span.start : span.stop + 1])
        scratch = np.empty((width, np.diff(own).max())), np.empty((width + 1, width))
        outputs = fit.slopes[span], fit.clip_bounds[span], corrections
        _fit(frozen(queries[span]), coordinates, own, *entries, ridge, *scratch, *outputs)

    share_out(work, len(queries), len(rows) / len(queries) * width * 5e-9)
    return fit, corrections


@jit
def _fit(
    queries: Floats,
    coordinates: Floats,
    starts: Ints,
    rows: Ints,
    weights: Floats,
    values: Floats,
    ridge: float,
    offsets: Floats,
    matrix: Floats,
    slopes: Floats,
    clip_bounds: Floats,
    corrections: Floats,
) -> None:
    """Solve each query's ridge regression into ``slopes``, ``clip_bounds`` and ``corrections``.

    ``offsets``, (axes, entries), and ``matrix``, (axes + 1, axes), are scratch.
    """
    width, means = len(offsets), matrix[-1]
    for query in range(len(queries)):
        first, count = starts[query], starts[query + 1] - starts[query]
        weight, total, trace = weights[first : first + count], 0.0, 0.0
        for i in range(count):
            total += weight[i]
            for a in range(width):
                offset = coordinates[rows[first + i], a] - queries[query, a]
                offsets[a, i] = offset if np.isfinite(offset) else 0.0
        for a in range(width):
            along, low, high, mean = offsets[a], np.inf, -np.inf, 0.0
            for i in range(count):
                low, high = min(low, along[i]), max(high, along[i])
                mean += weight[i] * along[i]
            clip_bounds[query, a] = min(max(0.0, low), high)
            means[a] = mean / total if low < high else low
            for i in range(count):
                along[i] -= means[a]
            for b in range(a + 1):
                matrix[a, b] = _dot(weight, along, offsets[b])
            trace += matrix[a, a]
        if not 1e-200 < trace < 1e200:
            clip_bounds[query] = 0
            continue
        for a in range(width):  # Cholesky, in place
            matrix[a, a] += ridge * trace / width
            for b in range(a + 1):
                remainder = matrix[a, b]
                for c in range(b):
                    remainder -= matrix[a, c] * matrix[b, c]
                matrix[a, b] = np.sqrt(remainder) if a == b else remainder / matrix[b, b]
        for output in range(values.shape[1]):
            slope = slopes[query, :, output]
            for a in range(width):
                remainder = 0.0
                for i in range(count):
                    remainder += weight[i] * offsets[a, i] * values[first + i, output]
                for b in range(a):
                    remainder -= matrix[a, b] * slope[b]
                slope[a] = remainder / matrix[a, a]
            for a in range(width - 1, -1, -1):
                for b in range(a + 1, width):
                    slope[a] -= matrix[b, a] * slope[b]
                slope[a] /= matrix[a, a]
                rate, bound = slope[a], clip_bounds[query, a] - means[a]
                for i in range(count):
                    corrections[first + i, output] += rate * (bound - offsets[a, i])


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
