"""Functions that are straight between their knots: evaluate one, or make one monotonic."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats

_BLOCK = 256
_EMPTY_KNOT_WEIGHT = 1e-9  # a knot with no rows follows the others


def piecewise_linear(
    values: Floats, knots: Floats, heights: Floats, slope: float = 0.0, missing: float = np.nan
) -> Floats:
    """Do as `numpy.interp` does, several times as fast on values that are not in order.

    Past the end knots the function has this ``slope``. NaN gives ``missing``, and so does an
    infinite value if the slope is 0.
    """
    result, scratch = np.empty(len(values)), np.empty(_BLOCK, np.uint32)
    arrays = frozen(values, float), frozen(knots, float), frozen(heights, float)
    _evaluate(*arrays, float(slope), float(missing), scratch, result)
    return result


def monotonic(heights: Floats, weights: Floats, rises: bool) -> Floats:
    """Return the nearest heights that only rise, or only fall, given the rows at each knot."""
    fit = isotonic_regression(heights, weights=weights + _EMPTY_KNOT_WEIGHT, increasing=rises)
    return np.asarray(fit.x)


@jit
def _evaluate(
    values: Floats,
    knots: Floats,
    heights: Floats,
    slope: float,
    missing: float,
    below: NDArray[np.uint32],
    out: Floats,
) -> None:
    """Fill ``out``. A block's binary searches go in step, so that they need no branches."""
    last = len(knots) - 1
    for start in range(0, len(values), _BLOCK):
        count, size = min(_BLOCK, len(values) - start), last
        for i in range(count):
            below[i] = 0
        while size > 1:
            half = np.uint32(size >> 1)
            for i in range(count):
                below[i] += half * (knots[below[i] + half] <= values[np.uint64(start + i)])
            size -= size >> 1
        for i in range(count):
            value, at = values[np.uint64(start + i)], below[i]
            if knots[0] < value < knots[last]:
                rate = (heights[at + 1] - heights[at]) / (knots[at + 1] - knots[at])
                height = rate * (value - knots[at]) + heights[at]
            else:
                end = last * (value > knots[0])
                height = heights[end] + slope * (value - knots[end])
            out[np.uint64(start + i)] = missing if np.isnan(height) else height
