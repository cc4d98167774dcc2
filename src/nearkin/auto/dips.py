"""Level the chance dips in a curve that otherwise only rises or only falls.

A smoothed curve follows some noise. Where it is nearly flat, that can reverse its slope, and a
comparable with a smaller lot than the case's would be adjusted downwards.
"""

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats
from nearkin.auto.basis import SplineBasis
from nearkin.auto.piecewise import monotonic

_MOST_SHARE = 0.02  # of the curve's variance, which levelling may remove
_CHANCE = 2.0  # the largest sum of squares that levelling may remove, over the residual variance


def level_dips(basis: SplineBasis, design: sparse.csr_array, targets: Floats, fits: Floats) -> None:
    """Replace a curve by the nearest monotonic one, where the two differ by no more than chance.

    ``design`` (n, functions) and ``targets`` (n, 1) are the rows of the first of the ``fits``,
    which are (fits, functions + 1, 1) and are changed in place.
    """
    noise = (targets[:, 0] - design @ fits[0, :-1, 0]).var()
    totals = design.sum(0)
    for column in np.flatnonzero(~basis.is_derived[: len(basis.knots)]).tolist():
        span = basis.span(column)
        curves, weights = fits[:, span, 0], totals[span]
        steps = np.diff(curves[0])
        if (steps >= 0).all() or (steps <= 0).all():
            continue
        centred = curves[0] - weights @ curves[0] / weights.sum()
        rises = bool((weights * centred) @ np.arange(len(weights)) > 0)
        levelled = np.array([monotonic(curve, weights, rises) for curve in curves])
        removed = weights @ (levelled[0] - curves[0]) ** 2
        if removed <= min(_CHANCE * noise, _MOST_SHARE * weights @ centred**2):
            curves[:] = levelled
