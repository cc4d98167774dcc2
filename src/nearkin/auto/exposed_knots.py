"""Keep a removed row's values out of the knots of an Auto model's curves.

Some knots are values of training rows: a column's extremes, and values that several rows share or
that are among a column's few. A knot is *exposed* once the last row with its value is removed. It
then moves to a position that is reckoned from the remaining rows, and the curves are read off anew.

An inner knot moves within the gap between the remaining values on either side of it. An end knot
moves outward along the curve's last segment, which keeps the curve as it was over the whole
training range; but never as far out as an outlier lay.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import SplineBasis
from nearkin.auto.derived import Derivation, Factor
from nearkin.auto.parameters import Parameters
from nearkin.distances.points import Points

_SHARE = (5**0.5 - 1) / 2  # of a gap. It is irrational, so that no knot lands on a round value.
_BLOCK_CELLS = 2**18


def count_on_knots(basis: SplineBasis, take_points: Callable[[Ints], Points], rows: Ints) -> Ints:
    """Count, column after column, how many of some rising ``rows`` lie exactly on each knot."""
    knots, step = basis.knot_keys, _BLOCK_CELLS // len(basis) + 1
    counts = np.zeros(len(knots), np.int64)
    for start in range(0, len(rows) if len(knots) else 0, step):
        values = _number_columns(basis, take_points(rows[start : start + step]))
        keys = np.empty(values.shape, complex)
        keys.real, keys.imag = np.arange(values.shape[1]), values
        at = np.minimum(knots.searchsorted(keys), len(knots) - 1)
        counts += np.bincount(at[knots[at] == keys], minlength=len(knots))
    return counts


def _number_columns(basis: SplineBasis, points: Points) -> Floats:
    """Return (rows, number columns), rounded as they were when the knots were laid."""
    values = np.empty((points.n_rows, len(basis.knots)))
    n_plain = len(basis.knots) - len(basis.derived)
    n_numbers = int(np.count_nonzero(basis.sources[:n_plain] < points.numbers.shape[1]))
    values[:, :n_numbers] = points.numbers[:, basis.sources[:n_numbers]]
    for column in range(n_numbers, len(basis.knots)):
        values[:, column] = basis.values(points, column)
    values[:, n_plain:] = values[:, n_plain:].round(12)
    return values


def move_knots(parameters: Parameters, exposed: Mask, remaining: Points) -> Parameters:
    """Return the parameters without the ``exposed`` knots, in `count_on_knots`'s order."""
    embedding, gam, basis = parameters.embedding, parameters.gam, parameters.gam.basis
    knots, derivations = list(basis.knots), basis.derivations
    curves = np.column_stack([embedding.coordinates, gam.coefficients[:-1]])
    by_column = np.split(exposed, np.cumsum([len(each) for each in knots])[:-1])
    for column, (old, flags) in enumerate(zip(basis.knots, by_column, strict=True)):
        derivation, span = basis.derived.get(column), basis.span(column)
        if not flags.any() or (derivation and derivation.form == "weekday"):
            continue  # the days of the week are the same in any table
        with_rows = np.flatnonzero((embedding.frequencies[span] > 0) | flags)
        inner = slice(with_rows[0], with_rows[-1] + 1)  # the others continue a trend
        moved = _moved(old[inner], flags[inner], basis.values(remaining, column))
        knots[column], curves[span] = _with_trends(old, curves[span], inner, moved)
        if derivation is None:
            source = int(basis.sources[column])
            derivations = tuple(_refactored(one, source, old[inner], moved) for one in derivations)
    basis = replace(basis, knots=knots, derivations=derivations)
    coefficients = np.vstack([curves[:, 1:], gam.coefficients[-1]])
    return replace(
        parameters,
        embedding=replace(embedding, basis=basis, coordinates=curves[:, 0].copy()),
        gam=replace(gam, basis=basis, coefficients=coefficients),
    )


def _moved(knots: Floats, exposed: Mask, values: Floats) -> Floats:
    """Return the knots, with the ``exposed`` ones spread over their gaps among the ``values``."""
    anchors = np.union1d(values[np.isfinite(values)], knots[~exposed])
    anchors = anchors if len(anchors) else np.zeros(1)
    gaps, moved = anchors.searchsorted(knots), knots.copy()
    width = np.ptp(anchors) or abs(anchors[0]) or 1.0
    for gap in np.unique(gaps[exposed]):
        some = np.flatnonzero(exposed & (gaps == gap))
        steps = np.arange(len(some))
        if 0 < gap < len(anchors):
            low, high = anchors[gap - 1 : gap + 1]
            moved[some] = low + (high - low) * (steps + _SHARE) / len(some)
        else:  # the reach is a power of two times a share of the width
            side, end = (1, anchors[-1]) if gap else (-1, anchors[0])
            farthest = max(abs(knots[some] - end).max() / (_SHARE * width), 1e-9)
            reach = _SHARE * width * 2 ** min(np.ceil(np.log2(farthest)), 1)
            moved[some[::side]] = end + side * reach * (steps + 1) / len(some)
    return moved


def _read_off(knots: Floats, curves: Floats, at: Floats) -> Floats:
    """Return (len(at), t) of (knots, t) ``curves``, whose end segments go on straight."""
    if len(knots) == 1:
        return curves
    below = (knots.searchsorted(at, "right") - 1).clip(0, len(knots) - 2)
    fraction = ((at - knots[below]) / (knots[below + 1] - knots[below]))[:, None]
    return np.asarray((1 - fraction) * curves[below] + fraction * curves[below + 1])


def _with_trends(
    knots: Floats, curves: Floats, inner: slice, moved: Floats
) -> tuple[Floats, Floats]:
    """Return a column's knots and curves once its ``inner`` knots have ``moved``.

    A trend's knot lies a training range past an end, which would tell where the other end was. So
    if an end has moved, the length of each trend is rounded to two digits, at the same slope.
    """
    new_knots, new_curves = knots.copy(), curves.copy()
    new_knots[inner], new_curves[inner] = moved, _read_off(knots[inner], curves[inner], moved)
    if moved[0] != knots[inner][0] or moved[-1] != knots[inner][-1]:
        for side, trend in (-1, range(inner.start)[::-1]), (1, range(inner.stop, len(knots))):
            for at in trend:
                length = knots[at] - knots[at - side]
                rounded, rise = float(f"{length:.2g}"), curves[at] - curves[at - side]
                new_knots[at] = new_knots[at - side] + rounded
                new_curves[at] = new_curves[at - side] + rise * rounded / length
    return new_knots, new_curves


def _refactored(derivation: Derivation, source: int, old: Floats, moved: Floats) -> Derivation:
    """Move the knots of a product's factor with those of its column, of which they are a copy."""
    factors = [
        Factor(moved, _read_off(factor.knots, factor.heights[:, None], moved)[:, 0])
        if read == source and np.isin(factor.knots, old).any()
        else factor
        for read, factor in zip(derivation[1:3], derivation.factors, strict=False)
    ]
    return derivation._replace(factors=tuple(factors))
