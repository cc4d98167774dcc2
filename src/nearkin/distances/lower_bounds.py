"""A lower bound for every built-in distance: coordinates under one of four plain norms.

The indexes know only these coordinates. Two rows within a total of each other lie within `reach`
of each other here, so whatever lies beyond can be skipped unmeasured.

* Numbers are scaled, or normalised (cosine), whitened (Mahalanobis) or hashed (Hamming).
* Levels are one-hot. Rare ones share coordinates, which only shortens distances.
* A place is a point on a sphere: a chord is no longer than its arc.
* Other Minkowski powers follow from the inequalities between norms.
* A training gap stands at its column's mean (Jensen's inequality), and for squares one more
  coordinate carries the variance. Where the term is not convex it is NaN.
* NaN, in a row or in a query, is a coordinate that adds nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils import simd as lanes
from nearkin._utils.jit import frozen_record, inlined, jit
from nearkin._utils.simd import WIDTH, Lanes, load, read, where, write
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.missing import Gaps
from nearkin.distances.points import UNSEEN, Points
from nearkin.distances.statistics import on_sphere
from nearkin.distances.terms import (
    ABSOLUTE,
    COSINE,
    GOWER,
    JACCARD,
    LARGEST,
    POWER,
    SQUARES,
    UNEQUAL,
    WHITENED,
    Probes,
    Terms,
    inverse_length,
    prefetch_point,
    root,
    whitened,
)

_OWN_COORDINATES, _SHARED_COORDINATES = 24, 24  # for the commonest levels, and for the rest
_GOLDEN = (5**0.5 - 1) / 2
_LIMIT = 1e150  # clipping shortens no distance wrongly, and keeps squares finite


class Sketch(NamedTuple):
    """How a fitted distance places rows in its coordinates."""

    norm: int  # SQUARES, ABSOLUTE, LARGEST or UNEQUAL
    power: float  # the total grows as the norm to this power
    stretch: float  # the norm is at most this times the total's root
    slack: float  # the rounding of the coordinates, over their size
    width: int  # coordinates in use; rows of them are padded to whole lanes
    origin: Floats  # (d,) padded
    level_axes: Ints  # each level's coordinate
    level_heights: Floats
    level_spans: Ints  # (c + 1,) each column's coordinates; the places' follow
    place_scales: Floats
    fill_spans: Ints  # (columns with gaps, 3) their first and last coordinates, and variance's
    fills: Floats  # (width,) a gap's coordinates


def _norm(terms: Terms, columns: int) -> tuple[int, float, float]:
    """Return the norm, power and stretch, where a pair differs in at most so many coordinates."""
    kind, p = terms.kind, terms.power
    if kind == POWER and p > 8:
        return LARGEST, p, 1.0
    if kind == POWER:
        norm, degree = (SQUARES, 2) if p > 2 else (ABSOLUTE, 1)
        return norm, p, max(1.0, columns ** (1 / degree - 1 / p))
    if kind == UNEQUAL:
        return UNEQUAL, 1.0, 1 / terms.weights[terms.weights > 0].min(initial=np.inf)
    if kind in (SQUARES, COSINE, WHITENED):
        return SQUARES, 2.0, 2**0.5 if kind == COSINE else 1.0
    return LARGEST if kind == LARGEST else ABSOLUTE, 1.0, 1.0


def _commonest_first(codes: Any, count: int) -> Ints:
    """Return each level's coordinate, counted from its column's first."""
    if count <= _OWN_COORDINATES + _SHARED_COORDINATES:
        return np.arange(count)
    ranks = np.empty(count, np.int64)
    ranks[np.argsort(-np.bincount(codes[codes >= 0], minlength=count))] = np.arange(count)
    shared = _OWN_COORDINATES + ranks % _SHARED_COORDINATES
    return np.where(ranks < _OWN_COORDINATES, ranks, shared)


def make_sketch(terms: Terms, origin: Floats, gaps: Gaps, points: Points) -> Sketch:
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

    # For each column with gaps: its first coordinate, its mean coordinates and its variance.
    typical: list[tuple[Any, Any, Any]] = []
    if norm != UNEQUAL and power >= 1:
        typical = [(j, [m], v) for j, m, v in zip(gaps.columns, *gaps.moments[1:], strict=True)]
        for j, values, shares in zip(gaps.listed - d, gaps.values, gaps.shares, strict=True):
            if j >= c and len(shares):
                mean = shares @ on_sphere(values.reshape(-1, 2)) * place_scales[j - c]
                typical.append((spans[-1] + 3 * (j - c), mean, 0.0))
            elif 0 <= j < c and len(shares):
                held = values.astype(int)
                sides = heights[terms.level_starts[j] + held]
                mean = np.bincount(axes[j][held], shares * sides, spans[j + 1] - spans[j])
                typical.append((spans[j], mean, max(shares @ sides**2 - mean @ mean, 0) * 0.999))
        empty = gaps.columns[gaps.moments[0] == 0]  # these cost nothing, so they stay NaN
        typical = [column for column in typical if column[0] not in empty]
    fills, fill_spans = np.zeros(width + len(typical)), np.empty((len(typical), 3), np.int64)
    for i, (start, mean, variance) in enumerate(typical):
        fills[start : start + len(mean)] = mean
        fill_spans[i] = start, start + len(mean), width if terms.kind == SQUARES else -1
        if terms.kind == SQUARES:
            fills[width], width = variance**0.5, width + 1
    padded_origin = np.zeros(len(terms.scales))
    padded_origin[:d] = origin
    layout = level_axes, heights, spans, place_scales, fill_spans, fills.clip(-_LIMIT, _LIMIT)
    slack = 1e-8 if terms.kind == WHITENED else 1e-13
    return frozen_record(Sketch(norm, power, float(stretch), slack, width, padded_origin, *layout))


def add_constant_totals(terms: Terms, probes: Probes, totals: Floats) -> None:
    """Add the part of each query's total that unseen levels add to every row alike."""
    if terms.kind <= POWER and np.count_nonzero(probes.partial):
        d = len(terms.weights) - len(terms.place_scales) - probes.codes.shape[1]
        unseen = np.hstack([np.isinf(probes.numbers[:, :d]), probes.codes == UNSEEN])
        totals += (unseen * terms.unseen[: unseen.shape[1]]).sum(axis=1)


@inlined
def allowance(terms: Terms, probes: Probes, sketch: Sketch, q: int, at: Floats) -> tuple[Any, Any]:
    """Return the stretch and the slack for rounding of a query with coordinates ``at``."""
    sizes = lanes.spread(0.0)
    for j in range(0, len(at), WIDTH):
        sizes = sizes + lanes.larger(abs(read(at, j)), 0.0)
    size = lanes.total(sizes)
    # The second part covers terms that underflow to zero when they are measured.
    slack = size * sketch.slack + root(1e-300, sketch.power)
    if terms.kind == JACCARD:
        return size, slack
    return sketch.stretch * (probes.weights[q] if UNEQUAL <= terms.kind <= GOWER else 1.0), slack


@inlined
def reach(kind: int, sketch: Sketch, total: float, stretch: float, slack: float) -> float:
    """Return how far from a query, in the sketch's norm, a row within ``total`` can lie."""
    if kind == JACCARD:  # mismatches <= total * (the query's non-zeros + mismatches)
        if total >= 1.0:
            return np.inf
        total /= 1.0 - total
    return root(max(total, 0.0), sketch.power) * stretch * (1 + 1e-9) + slack


@inlined
def _number_coordinates(terms: Terms, sketch: Sketch, values: Lanes, j: int, unit: float) -> Lanes:
    scales = read(terms.scales, j)
    if terms.kind == UNEQUAL:  # equal values get equal bytes
        turns = values * _GOLDEN
        return lanes.floor((turns - lanes.floor(turns)) * 254.0) * where(scales > 0.0, 1.0, 0.0)
    if terms.kind == JACCARD:
        return where(values != 0.0, scales, 0.0)
    if terms.kind == COSINE:
        return values * scales * unit
    scaled = lanes.clipped((values - read(sketch.origin, j)) * scales, -_LIMIT, _LIMIT)
    return where(abs(values) == np.inf, np.nan, scaled)


@inlined
def _other_coordinates(terms: Terms, sketch: Sketch, codes: Any, place: Any, out: Floats) -> None:
    for j in range(len(codes)):
        if codes[j] >= 0:
            level = terms.level_starts[j] + codes[j]
            out[sketch.level_axes[level]] = sketch.level_heights[level]
        else:
            for axis in range(sketch.level_spans[j], sketch.level_spans[j + 1]):
                out[axis] = np.nan
    for j in range(len(sketch.place_scales)):
        north, east = place[2 * j] * terms.place_unit, place[2 * j + 1] * terms.place_unit
        axis, radius = sketch.level_spans[len(codes)] + 3 * j, sketch.place_scales[j]
        out[axis] = radius * math.cos(north) * math.cos(east)
        out[axis + 1] = radius * math.cos(north) * math.sin(east)
        out[axis + 2] = radius * math.sin(north) + 0.0 * east


@inlined
def _fill_gaps(sketch: Sketch, query: bool, out: Floats) -> None:
    for i in range(len(sketch.fill_spans)):
        start, variance = sketch.fill_spans[i, 0], sketch.fill_spans[i, 2]
        if math.isnan(out[start]):
            if variance >= 0:
                out[variance] = np.nan if query else sketch.fills[variance]
            for axis in range(start, start if query else sketch.fill_spans[i, 1]):
                out[axis] = sketch.fills[axis]


@jit
def locate(
    terms: Terms, sketch: Sketch, points: Points, rows: Any, query: bool, out: Floats
) -> None:
    """Write the coordinates of ``rows``, as training rows or as queries, into ``out``."""
    d = points.numbers.shape[1]
    for i in range(len(rows)):
        values, at = points.numbers[rows[i]], out[i]
        if i + 8 < len(rows):
            prefetch_point(points, rows[i + 8])
        unit = inverse_length(terms, values) if terms.kind == COSINE else 1.0
        written = 0
        while terms.kind == WHITENED and written < min(d, terms.whitening.shape[1]):
            for coordinates in whitened(terms, values, sketch.origin, written):
                if written < d:
                    write(at, written, lanes.clipped(coordinates, -_LIMIT, _LIMIT))
                    written += WIDTH
        while terms.kind != WHITENED and written < d:
            loaded = load(values, written)
            write(at, written, _number_coordinates(terms, sketch, loaded, written, unit))
            written += WIDTH
        for j in range(written, len(at), WIDTH):
            write(at, j, lanes.spread(0.0))
        if sketch.width > d:
            _other_coordinates(terms, sketch, points.codes[rows[i]], points.places[rows[i]], at)
        _fill_gaps(sketch, query, at)
