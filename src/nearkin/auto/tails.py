"""Keep a curve straight through a long, sparse tail of its column, where the rows there agree.

The additive model levels off in the tails, so that an outlier earns no large adjustment. That is
wrong where a straight line holds to the end, as between a flight's delays on leaving and arriving.
"""

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats
from nearkin.auto.basis import SplineBasis

_TAIL = 0.01  # of the rows
_LONG = 0.25  # of the range between the tails
_LEAST_GAIN = 9.0  # in squared error, over the residual variance


def straighten_tails(
    basis: SplineBasis, design: sparse.csr_array, targets: Floats, fits: Floats
) -> None:
    """Replace a curve's tail by its line, in all the ``fits``, where the first then fits better.

    ``design`` (n, functions) and ``targets`` (n, 1) are the rows of the first of the ``fits``,
    which are (fits, functions + 1, 1) and are changed in place.
    """
    residuals = targets[:, 0] - design @ fits[0, :-1, 0] - fits[0, -1, 0]
    by_function = design.tocsc()
    totals, least_gain = design.sum(0), _LEAST_GAIN * residuals.var()
    for column, knots in enumerate(basis.knots):
        span = basis.span(column)
        curves, counts = fits[:, span, 0], np.cumsum(totals[span])
        first, last = counts.searchsorted(counts[-1] * np.array([_TAIL, 1 - _TAIL]))
        if last - first < 2 or not curves[0].any():
            continue
        inner = slice(first, last + 1)
        centred = knots[inner] - knots[inner].mean()
        slopes = curves[:, inner] @ centred / (centred @ centred)
        for anchor, tail in (first, np.arange(first)), (last, np.arange(last + 1, len(knots))):
            offsets = knots[tail] - knots[anchor]
            if abs(offsets).max(initial=0) < _LONG * np.ptp(centred):
                continue
            lines = curves[:, [anchor]] + np.outer(slopes, offsets)
            moves = by_function[:, span.start + tail] @ (lines[0] - curves[0, tail])
            if moves @ (2 * residuals - moves) > least_gain:
                curves[:, tail] = lines
                residuals -= moves
