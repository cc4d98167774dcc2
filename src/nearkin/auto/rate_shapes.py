"""Say in words where a curve bends or jumps, which its average slope would hide."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nearkin._utils.typing import Floats

_MOST_PIECES = 4
_TOLERANCE = 0.1  # of the curve's height: a piece may stray this far from it
_NARROW, _TALL = 0.15, 0.25  # a step covers at most and at least these shares of width and height


def corners(x: Floats, y: Floats) -> list[int]:
    """Return the ends of a few straight pieces that follow a curve (Ramer-Douglas-Peucker).

    >>> corners(np.arange(6.0), np.array([0, 0, 0, 9, 9, 9.0]))
    [0, 2, 3, 5]
    """
    ends = [0, len(x) - 1]
    while len(ends) <= _MOST_PIECES:
        errors = abs(y - np.interp(x, x[ends], y[ends]))
        if errors.max() <= _TOLERANCE * np.ptp(y):
            break
        ends = sorted([*ends, int(errors.argmax())])
    return ends


def describe_shape(
    x: Floats,
    y: Floats,
    value: Callable[[float], str],
    slope: Callable[[float], str],
    amount: Callable[[float], str],
) -> str:
    """Describe a curve through rising ``x``, piece by piece; "" if it is straight.

    The three functions write a value of ``x``, a slope and a change of ``y``.
    """
    pieces = list(pairwise(corners(x, y)))
    if len(pieces) < 2:
        return ""
    phrases = []
    for start, end in pieces:
        width, height = x[end] - x[start], y[end] - y[start]
        if width <= _NARROW * np.ptp(x) and abs(height) >= _TALL * np.ptp(y) and start:
            phrases.append(f"a step of {amount(height)} from {value(x[start])} to {value(x[end])}")
        else:
            reach = "from there" if end == len(x) - 1 else f"up to {value(x[end])}"
            phrases.append(f"{slope(height / width)} {reach}")
    return f"the rate is an average, of {', '.join(phrases[:-1])} and {phrases[-1]}"
