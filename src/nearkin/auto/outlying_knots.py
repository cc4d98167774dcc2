"""Keep a removed outlier's value out of an Auto model's curves.

A column's extremes are knots of its curves, and an extreme far from all the other values would
single out its row. Such a knot is moved inward, to a round distance from the remaining values. The
curves are straight there, so they stay as they are for every value up to the new knot.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin._utils.typing import Floats, Mask
from nearkin.auto.parameters import Parameters
from nearkin.distances.points import Points


def blur_outliers(
    parameters: Parameters, removed: Points, remaining: Callable[[], Points]
) -> Parameters | None:
    """Return the parameters without knots at removed outliers; None if there are none.

    An outlier is farther from the ``remaining`` rows than their range is wide. Those rows are
    asked for only if a removed value is a knot.
    """
    embedding, gam, basis = parameters.embedding, parameters.gam, parameters.gam.basis
    knots, coordinates = list(basis.knots), embedding.coordinates.copy()
    coefficients, changed = gam.coefficients.copy(), False
    for column, old in enumerate(basis.knots):
        if not (exposed := np.isin(old, basis.values(removed, column))).any():
            continue
        new = _moved(old, exposed, basis.values(remaining(), column))
        if not np.array_equal(new, old):
            knots[column], span, changed = new, basis.span(column), True
            for curve in coordinates, *coefficients.T:
                curve[span] = np.interp(new, old, curve[span])
    if not changed:
        return None
    basis = replace(basis, knots=knots)
    return replace(
        parameters,
        embedding=replace(embedding, basis=basis, coordinates=coordinates),
        gam=replace(gam, basis=basis, coefficients=coefficients),
    )


def _moved(knots: Floats, exposed: Mask, values: Floats) -> Floats:
    """Return the knots, with the gap to each ``exposed`` outlier cut to two significant digits."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not high > low:
        return knots
    ends, moved = knots.clip(low, high), knots.copy()
    for at in np.flatnonzero(exposed & (abs(knots - ends) > high - low)):
        gap = knots[at] - ends[at]
        step = np.sign(gap) * 10 ** (np.floor(np.log10(abs(gap))) - 1)
        moved[at] = ends[at] + (np.ceil(gap / step) - 1) * step
    return moved if (np.diff(moved) > 0).all() else _spread(moved)


def _spread(knots: Floats) -> Floats:
    """Return knots that rise strictly, where rounding has made some meet or cross."""
    knots = np.sort(knots)
    for at in range(1, len(knots)):
        if knots[at] <= knots[at - 1]:
            knots[at] = knots[at - 1] + abs(knots[at - 1]) * 1e-9
    return knots
