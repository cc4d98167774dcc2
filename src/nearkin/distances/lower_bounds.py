"""A lower bound for every built-in distance, which lets an index skip rows unmeasured.

Each row is mapped to a vector of plain numbers, such that one of four simple norms of the
difference between two vectors bounds the distance between their rows from below. The indexes know
only these vectors: a row whose vector lies beyond the query's `bound_radius` is too far away.

* Numbers are scaled, or normalised (cosine), whitened (Mahalanobis) or hashed (Hamming).
* Categories are one-hot. Rare ones share axes, which only shortens distances.
* A place is a point on a sphere: a chord is no longer than its arc.
* For inner products, rows are divided by the longest one's length, and a query is moved far out
  in its own direction. Seen from there, the nearest rows are those with the largest products.
* Other Minkowski powers follow from the inequalities between norms.
* A missing training value is replaced by its column's mean (Jensen's inequality), and for squares
  one more axis carries the variance. Where the term is not convex it stays NaN.
* NaN, in a row or in a query, adds nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils import simd
from nearkin._utils.jit import frozen_record, inlined, jit
from nearkin._utils.simd import WIDTH, Float64x8, load, read, where, write
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.missing import MissingValues
from nearkin.distances.points import UNSEEN, Points
from nearkin.distances.statistics import on_sphere
from nearkin.distances.terms import (
    ABSOLUTE,
    COSINE,
    FORMULAS,
    GOWER,
    INNER,
    JACCARD,
    LARGEST,
    POWER,
    SQUARES,
    UNEQUAL,
    WHITENED,
    PreparedQueries,
    Terms,
    inverse_length,
    prefetch_point,
    root,
    whitened,
)

_OWN_COORDINATES, _SHARED_COORDINATES = 24, 24  # for the commonest levels, and for the rest
_GOLDEN = (5**0.5 - 1) / 2
_FAR = 2.0**14  # the length of a query for inner products, where the longest row has 1
_LIMIT = 1e150  # clipping shortens no distance wrongly, and keeps squares finite


class LowerBound(NamedTuple):
    """How rows are mapped to the vectors whose norm bounds a fitted distance from below."""

    norm: int  # SQUARES, ABSOLUTE, LARGEST or UNEQUAL
    power: float  # the total grows as the norm to this power
    stretch: float  # the norm is at most this times the total's root; INNER: the longest row
    slack: float  # the rounding of the coordinates, over their size
    width: int  # coordinates in use; rows of them are padded to the SIMD width
    origin: Floats  # (d,) padded
    level_axes: Ints  # each level's coordinate
    level_heights: Floats  # each level's value on that coordinate
    level_spans: Ints  # (c + 1,) each column's coordinates; the places' follow
    place_scales: Floats
    fill_spans: Ints  # per column with missing values: first axis, last axis + 1, variance's axis
    fills: Floats  # (width,) the coordinates that stand for a missing value


def _norm(terms: Terms, columns: int) -> tuple[int, float, float]:
    """Return the ``norm``, ``power`` and ``stretch`` that bound a formula.

    They must satisfy ``norm(difference) <= stretch * total ** (1 / power)`` for any two rows,
    which differ in at most ``columns`` coordinates.
    """
    formula, p = terms.formula, terms.power
    if formula == POWER and p > 8:
        return LARGEST, p, 1.0
    if formula == POWER:
        norm, degree = (SQUARES, 2) if p > 2 else (ABSOLUTE, 1)
        return norm, p, max(1.0, columns ** (1 / degree - 1 / p))
    if formula == UNEQUAL:
        return UNEQUAL, 1.0, 1 / terms.weights[terms.weights > 0].min(initial=np.inf)
    if formula in (SQUARES, COSINE, WHITENED, INNER):
        return SQUARES, 2.0, 2**0.5 if formula == COSINE else 1.0
    if formula == LARGEST:
        return LARGEST, 1.0, 1.0
    if formula in (ABSOLUTE, GOWER, JACCARD):
        return ABSOLUTE, 1.0, 1.0
    raise NotImplementedError(f"The formula {FORMULAS[formula]!r} has no lower bound.")


@jit
def _longest(terms: Terms, numbers: Any) -> float:
    """Return the greatest length of a scaled row."""
    longest = 0.0
    for row in range(len(numbers)):
        inverse = inverse_length(terms, numbers[row])
        longest = max(longest, 1 / inverse if inverse else 0.0)
    return longest


def _commonest_first(codes: Any, count: int) -> Ints:
    """Return each level's coordinate, counted from its column's first."""
    if count <= _OWN_COORDINATES + _SHARED_COORDINATES:
        return np.arange(count)
    ranks = np.empty(count, np.int64)
    ranks[np.argsort(-np.bincount(codes[codes >= 0], minlength=count))] = np.arange(count)
    shared = _OWN_COORDINATES + ranks % _SHARED_COORDINATES
    return np.where(ranks < _OWN_COORDINATES, ranks, shared)


def make_lower_bound(
    terms: Terms, origin: Floats, missing: MissingValues, points: Points
) -> LowerBound:
    """Lay out the coordinates for a distance and the rows that it will search."""
    d, c, g = points.numbers.shape[1], points.codes.shape[1], len(terms.place_scales)
    norm, power, stretch = _norm(terms, d + 2 * c + g)
    counts = np.diff(terms.level_starts)
    if norm == UNEQUAL:  # one coordinate a column, which holds the code
        axes = [np.zeros(count, np.int64) for count in counts]
        heights = np.arange(counts.sum()) % 255.0 * (terms.level_terms > 0)
        place_scales = np.zeros(g)
    else:
        axes = [_commonest_first(points.codes[:, j], counts[j]) for j in range(c)]
        heights = terms.level_terms ** (1 / power)
        place_scales = terms.place_scales / (3**0.5 if norm == ABSOLUTE else 1)
    spans = np.cumsum([d, *(column.max() + 1 for column in axes)])
    level_axes = np.concatenate([np.empty(0, np.int64), *map(np.add, axes, spans)])
    width = int(spans[-1]) + 3 * g
    if terms.formula == INNER:
        stretch = _longest(terms, points.numbers) or 1.0

    # For each column with missing values: its first axis, its mean and its variance.
    typical: list[tuple[Any, Any, Any]] = []
    if norm != UNEQUAL and power >= 1:
        typical = [
            (j, [m], v) for j, m, v in zip(missing.columns, *missing.moments[1:], strict=True)
        ]
        for j, values, frequencies in zip(
            missing.listed - d, missing.values, missing.frequencies, strict=True
        ):
            if j >= c and len(frequencies):
                mean = frequencies @ on_sphere(values.reshape(-1, 2)) * place_scales[j - c]
                typical.append((spans[-1] + 3 * (j - c), mean, 0.0))
            elif 0 <= j < c and len(frequencies):
                present = values.astype(int)
                sides = heights[terms.level_starts[j] + present]
                mean = np.bincount(axes[j][present], frequencies * sides, spans[j + 1] - spans[j])
                typical.append(
                    (spans[j], mean, max(frequencies @ sides**2 - mean @ mean, 0) * 0.999)
                )
        empty = missing.columns[missing.moments[0] == 0]  # these cost nothing, so they stay NaN
        typical = [column for column in typical if column[0] not in empty]
    fills, fill_spans = np.zeros(width + len(typical)), np.empty((len(typical), 3), np.int64)
    for i, (start, mean, variance) in enumerate(typical):
        fills[start : start + len(mean)] = mean
        fill_spans[i] = start, start + len(mean), width if terms.formula == SQUARES else -1
        if terms.formula == SQUARES:
            fills[width], width = variance**0.5, width + 1
    padded_origin = np.zeros(len(terms.scales))
    padded_origin[:d] = origin
    layout = level_axes, heights, spans, place_scales, fill_spans, fills.clip(-_LIMIT, _LIMIT)
    slack = 1e-8 if terms.formula == WHITENED else 1e-13
    return frozen_record(
        LowerBound(norm, power, float(stretch), slack, width, padded_origin, *layout)
    )


def add_constant_totals(terms: Terms, prepared: PreparedQueries, totals: Floats) -> None:
    """Add the part of each query's total that unseen levels add to every row alike."""
    if terms.formula <= POWER and np.count_nonzero(prepared.partial):
        d = len(terms.weights) - len(terms.place_scales) - prepared.codes.shape[1]
        unseen = np.hstack([np.isinf(prepared.numbers[:, :d]), prepared.codes == UNSEEN])
        totals += (unseen * terms.unseen[: unseen.shape[1]]).sum(axis=1)


@inlined
def query_tolerance(
    terms: Terms, prepared: PreparedQueries, lower_bound: LowerBound, q: int, at: Floats
) -> tuple[float, float]:
    """Return the stretch and the slack for rounding of a query with coordinates ``at``."""
    sizes = simd.broadcast(0.0)
    for j in range(0, len(at), WIDTH):
        sizes = sizes + simd.maximum(abs(read(at, j)), 0.0)
    size = simd.reduce_sum(sizes)
    # The second part covers terms that underflow to zero when they are measured.
    slack = size * lower_bound.slack + root(1e-300, lower_bound.power)
    if terms.formula == JACCARD:
        return size, slack
    if terms.formula == INNER:
        return inverse_length(terms, prepared.numbers[q]) / lower_bound.stretch, slack
    return lower_bound.stretch * (
        prepared.weights[q] if UNEQUAL <= terms.formula <= GOWER else 1.0
    ), slack


@inlined
def bound_radius(
    formula: int, lower_bound: LowerBound, total: float, stretch: float, slack: float
) -> float:
    """Return how far from a query, in the bound's norm, a row within ``total`` can lie."""
    if formula == INNER:  # |query|^2 + |row|^2 - 2 products, with margins for rounding, underflow
        squared = _FAR * _FAR * (1 + 1e-11) + 1.0 + 2.0 * _FAR * (total + 1e-300) * stretch
        return math.sqrt(max(squared, 0.0)) if abs(squared) < np.inf else np.inf
    if formula == JACCARD:  # mismatches <= total * (the query's non-zeros + mismatches)
        if total >= 1.0:
            return np.inf
        total /= 1.0 - total
    return root(max(total, 0.0), lower_bound.power) * stretch * (1 + 1e-9) + slack


@inlined
def _number_coordinates(
    formula: int, terms: Terms, lower_bound: LowerBound, values: Float64x8, j: int, unit: float
) -> Float64x8:
    scales = read(terms.scales, j)
    if formula == UNEQUAL:  # equal values get equal bytes
        turns = values * _GOLDEN
        return simd.floor((turns - simd.floor(turns)) * 254.0) * where(scales > 0.0, 1.0, 0.0)
    if formula == JACCARD:
        return where(values != 0.0, scales, 0.0)
    if formula in (COSINE, INNER):
        return values * scales * unit
    scaled = simd.clipped((values - read(lower_bound.origin, j)) * scales, -_LIMIT, _LIMIT)
    return where(abs(values) == np.inf, np.nan, scaled)


@inlined
def _write_numbers(
    formula: int, terms: Terms, lower_bound: LowerBound, values: Any, unit: float, out: Floats
) -> None:
    """Write a row's numbers. A constant ``formula`` spares the loop its tests."""
    for j in range(0, len(values), WIDTH):
        write(out, j, _number_coordinates(formula, terms, lower_bound, load(values, j), j, unit))


@inlined
def _other_coordinates(
    terms: Terms, lower_bound: LowerBound, codes: Any, place: Any, out: Floats
) -> None:
    for j in range(len(codes)):
        if codes[j] >= 0:
            level = terms.level_starts[j] + codes[j]
            out[lower_bound.level_axes[level]] = lower_bound.level_heights[level]
        else:
            for axis in range(lower_bound.level_spans[j], lower_bound.level_spans[j + 1]):
                out[axis] = np.nan
    for j in range(len(lower_bound.place_scales)):
        north, east = place[2 * j] * terms.place_unit, place[2 * j + 1] * terms.place_unit
        axis, radius = lower_bound.level_spans[len(codes)] + 3 * j, lower_bound.place_scales[j]
        out[axis] = radius * math.cos(north) * math.cos(east)
        out[axis + 1] = radius * math.cos(north) * math.sin(east)
        out[axis + 2] = radius * math.sin(north) + 0.0 * east


@inlined
def _fill_missing(lower_bound: LowerBound, query: bool, out: Floats) -> None:
    for i in range(len(lower_bound.fill_spans)):
        start, variance = lower_bound.fill_spans[i, 0], lower_bound.fill_spans[i, 2]
        if math.isnan(out[start]):
            if variance >= 0:
                out[variance] = np.nan if query else lower_bound.fills[variance]
            for axis in range(start, start if query else lower_bound.fill_spans[i, 1]):
                out[axis] = lower_bound.fills[axis]


@jit
def bound_coordinates(
    terms: Terms, lower_bound: LowerBound, points: Points, rows: Any, query: bool, out: Floats
) -> None:
    """Write the coordinates of ``rows``, as training rows or as queries, into ``out``."""
    d = points.numbers.shape[1]
    for i in range(len(rows)):
        values, at = points.numbers[rows[i]], out[i]
        if i + 8 < len(rows):
            prefetch_point(points, rows[i + 8])
        unit = inverse_length(terms, values) if terms.formula == COSINE else 1.0
        if terms.formula == INNER:
            unit = inverse_length(terms, values) if query else 1.0 / lower_bound.stretch
        written = 0
        while terms.formula == WHITENED and written < min(d, terms.whitening.shape[1]):
            for coordinates in whitened(terms, values, lower_bound.origin, written):
                if written < d:
                    write(at, written, simd.clipped(coordinates, -_LIMIT, _LIMIT))
                    written += WIDTH
        if terms.formula == SQUARES:
            _write_numbers(SQUARES, terms, lower_bound, values, unit, at)
        elif terms.formula == COSINE:
            _write_numbers(COSINE, terms, lower_bound, values, unit, at)
        elif terms.formula != WHITENED:
            _write_numbers(terms.formula, terms, lower_bound, values, unit, at)
        if terms.formula != WHITENED:
            written = (d + WIDTH - 1) & -WIDTH
        for j in range(written, len(at), WIDTH):
            write(at, j, simd.broadcast(0.0))
        if lower_bound.width > d:
            _other_coordinates(
                terms, lower_bound, points.codes[rows[i]], points.places[rows[i]], at
            )
        _fill_missing(lower_bound, query, at)
        if terms.formula == INNER and query:
            for j in range(0, len(at), WIDTH):
                write(at, j, read(at, j) * _FAR)
