"""Scalar quantization: the rows of each leaf in 8 bits, on a grid of the leaf's own.

A leaf's coordinates are clipped to a cube and rounded to multiples of one step; the results are
its *codes*. Clipping never lengthens a distance, so in any of the lower bound's norms

    distance >= step * (distance between codes - the query's rounding - the row's rounding).

Because the grid is local, tight clusters get fine steps. The cube is sized from typical rows, so
outliers do not coarsen it, and coordinates that barely vary within the leaf are left out.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils import simd
from nearkin._utils.jit import aligned, inlined, jit
from nearkin._utils.parallel import balanced_spans, run_tasks
from nearkin._utils.simd import WIDTH, broadcast, padded, read, where, write
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.lower_bounds import LowerBound, bound_coordinates
from nearkin.distances.points import Points
from nearkin.distances.terms import SQUARES, UNEQUAL, Terms, combine_simd, reduce_terms
from nearkin.search.scan.int8_kernel import ROWS
from nearkin.search.scan.tree import KDTree, fill_inner_boxes, norm_term, variance_along

_SAMPLE = 128  # rows from which a leaf's grid is chosen
_MOST_COORDINATES = 32768  # more could overflow a 32-bit score
_WORTH_NARROWING = 2**17  # bytes in a leaf; below this, leaving coordinates out saves nothing
_MANY_COORDINATES = 192  # from which their rounding adds up to more than a little clipping loses
ROUNDING, DISPLACEMENT, LENGTH, CONSTANTS = range(4)
"""The columns of `QuantizedLeaves.errors`.

The first three are in steps, and the largest over a leaf's rows: the rounding error, that plus
what clipping took off, and the length of the codes. The last counts constant coordinates.
"""

Words = NDArray[np.int32]


class QuantizedLeaves(NamedTuple):
    """The rows' codes, leaf after leaf.

    A *slot* holds one row, and a *panel* is the 64 slots that the int8 kernel scores together.
    A *word* is an int32 of four codes, and a leaf's *depth* is its number of words a row.
    """

    panels: Ints  # (leaves + 1,) each leaf's first panel
    rows: Words  # (slots,) the row in each, or -1
    live: Ints  # (panels,) a bit for each slot that holds a row which may be a neighbour
    codes: Words  # a leaf's words start at (its first slot) * (the greatest depth)
    bias: Words  # (slots,) minus half the squared length of each row's codes
    keys: Floats  # (panels, keys, 64)
    depths: Ints  # (leaves,) words a row; below the greatest, `columns` lists the coordinates
    columns: Words  # (leaves, 4 * greatest depth)
    centres: Floats  # (leaves, coordinates) of the cube...
    halves: Floats  # ...and half its side, or 0 where a coordinate is left out
    steps: Floats  # (leaves,)
    errors: Floats  # (leaves, 4) ROUNDING, DISPLACEMENT, LENGTH and CONSTANTS

    @classmethod
    def build(
        cls,
        tree: KDTree,
        terms: Terms,
        lower_bound: LowerBound,
        points: Points,
        rows: Words,
        droppable: float,
        whole: bool,
        n_jobs: int | None,
    ) -> Self:
        """Route ``rows`` to their leaves, encode them, and fill in the tree's boxes.

        A leaf may leave out coordinates that together hold a ``droppable`` share of its variance.
        If ``whole``, it keeps all that it can, and clips no row.
        """
        count, width, depth = (
            len(tree.leaf_nodes),
            padded(lower_bound.width),
            -(-lower_bound.width // 4),
        )
        slots, starts = tree.gather(
            tree.route(terms, lower_bound, points, rows, False, n_jobs), ROWS
        )
        panels = starts // ROWS
        if len(rows) < points.n_rows:
            slots = np.where(slots < 0, slots, rows[slots])
        leaves = cls(
            panels,
            slots,
            live_bits(slots >= 0),
            aligned((len(slots) * depth,), np.int32),
            aligned((len(slots) * (lower_bound.norm == SQUARES),), np.int32),
            aligned((int(panels[-1]), points.keys.shape[1], ROWS)),
            np.empty(count, np.int64),
            np.zeros((count, 4 * depth), np.int32),
            aligned((count, width)),
            aligned((count, width)),
            np.empty(count),
            np.zeros((count, 4)),
        )

        def work(span: slice) -> None:
            floats = aligned((_SAMPLE, width)), np.empty((2, width))
            scratch = *floats, np.arange(_SAMPLE, dtype=np.int32), np.empty(_SAMPLE, np.int32)
            encoded = np.empty((2, width), np.uint8)
            _quantize_leaves(
                leaves,
                tree,
                terms,
                lower_bound,
                points,
                span.start,
                span.stop,
                droppable,
                whole,
                *scratch,
                encoded,
            )

        run_tasks(
            work, balanced_spans(count, len(slots) / count * (width + 16) * 1e-9, n_jobs), n_jobs
        )
        fill_inner_boxes(tree)
        return leaves


def live_bits(live: NDArray[np.bool_]) -> Ints:
    """Pack a flag for each slot into a 64-bit mask for each panel."""
    return np.packbits(live, bitorder="little").view(np.int64)


@inlined
def encode(
    norm: int,
    leaves: QuantizedLeaves,
    leaf: int,
    coordinates: Floats,
    shrink: float,
    offset: float,
    buffer: Any,
    out: Any,
) -> tuple[float, float, float, float]:
    """Write a point's codes on a leaf's grid as bytes, adding ``offset``; NaN as 0.

    The point is first drawn towards the centre by the factor ``shrink``. Returns, in steps: the
    norm of the rounding, the squared length clipped off, and the codes' sum and sum of squares.
    """
    centre, half = leaves.centres[leaf], leaves.halves[leaf]
    inverse = shrink / leaves.steps[leaf]
    picked = 4 * leaves.depths[leaf] < leaves.columns.shape[1]
    target = buffer if picked else out
    errors = cut_off = sums = squares = broadcast(0.0)
    for j in range(0, len(coordinates), WIDTH):
        whole = where(read(half, j) > 0.0, (read(coordinates, j) - read(centre, j)) * inverse, 0.0)
        known = whole == whole
        whole = where(known, whole, 0.0)
        exact = simd.clipped(whole, -127.0, 127.0)
        code = simd.rounded(exact)
        errors = combine_simd(norm, errors, norm_term(norm, exact - code))
        cut_off = simd.fma(whole - exact, whole - exact, cut_off)
        sums, squares = sums + code, simd.fma(code, code, squares)
        write(target, j, where(known, code + offset, 0.0))
    if picked:
        columns = leaves.columns[leaf]
        for j in range(4 * leaves.depths[leaf]):
            out[j] = buffer[np.uint32(columns[j])]
    error = math.sqrt(reduce_terms(norm, errors)) if norm == SQUARES else reduce_terms(norm, errors)
    return error, simd.reduce_sum(cut_off), simd.reduce_sum(sums), simd.reduce_sum(squares)


@inlined
def _typical_difference(sample: Floats) -> float:
    """Return the geometric mean of two rows' largest difference, which sees rare ones too."""
    logs, pairs = 0.0, 0
    for i in range(1, min(len(sample), 32)):
        differences = broadcast(0.0)
        for j in range(0, sample.shape[1], WIDTH):
            differences = simd.maximum(
                abs(read(sample[i], j) - read(sample[i - 1], j)), differences
            )
        if simd.reduce_max(differences) > 0:
            logs, pairs = logs + math.log(simd.reduce_max(differences)), pairs + 1
    return math.exp(logs / pairs) if pairs else np.inf


@inlined
def _cube_side(sample: Floats, lows: Floats, highs: Floats, means: Floats) -> float:
    """Write each coordinate's extremes and mean, and return a side that fits typical rows."""
    widest = deviation = broadcast(0.0)
    typical = _typical_difference(sample)
    for j in range(0, len(means), WIDTH):
        low, high, count, sums = (
            broadcast(np.inf),
            broadcast(-np.inf),
            broadcast(0.0),
            broadcast(0.0),
        )
        for i in range(len(sample)):
            values = read(sample[i], j)
            low, high = simd.minimum(values, low), simd.maximum(values, high)
            count = count + where(values == values, 1.0, 0.0)
            sums = sums + where(values == values, values, 0.0)
        mean, sums = sums / count, broadcast(0.0)
        for i in range(len(sample)):  # capped, or one outlier would decide it
            differences = abs(
                read(sample[i], j) - read(sample[(i + len(sample) // 2) % len(sample)], j)
            )
            sums = sums + simd.minimum(simd.maximum(differences, 0.0), 3 * typical)
        widest, deviation = simd.maximum(high - low, widest), simd.maximum(sums / count, deviation)
        write(lows, j, low)
        write(highs, j, high)
        write(means, j, mean)
    side = max(6.5 * simd.reduce_max(deviation), 1.8 * typical)
    side *= 1.5 if len(means) <= 16 else 1.0  # few coordinates round little, so clip less
    return float(min(1.3 * simd.reduce_max(widest), side))


@inlined
def _centre(low: Any, high: Any, mean: Any, half: float) -> Any:
    """Return a centre near the mean, from which ``half`` reaches all of a sample that it can."""
    ends = low + half, high - half
    return simd.clipped(mean, simd.minimum(ends[0], ends[1]), simd.maximum(ends[0], ends[1]))


@inlined
def _tightest_side(sample: Floats, extremes: Floats, means: Floats, side: float) -> float:
    """Shrink a cube for as long as that raises the Euclidean lower bounds between sampled rows."""
    best, trial = -np.inf, side
    for _ in range(12):
        bounds, half, inverse = 0.0, trial / 2, 254 / trial
        for i in range(0, min(len(sample), 32) - 1, 2):
            squares = errors = broadcast(0.0)
            for j in range(0, len(means), WIDTH):
                centre = _centre(read(extremes[0], j), read(extremes[1], j), read(means, j), half)
                one = simd.clipped(read(sample[i], j) - centre, -half, half) * inverse
                other = simd.clipped(read(sample[i + 1], j) - centre, -half, half) * inverse
                error = one - simd.rounded(one)
                squares = squares + simd.maximum((one - other) * (one - other), 0.0)
                errors = errors + simd.maximum(error * error, 0.0)
            steps = math.sqrt(simd.reduce_sum(squares)) - 2 * math.sqrt(simd.reduce_sum(errors))
            bounds += steps * trial
        if not bounds > best:
            break
        best, side, trial = bounds, trial, trial * 0.87
    return side


@inlined
def _least_kept(variances: Floats, droppable: float) -> float:
    """Return a variance such that coordinates at or below it hold a ``droppable`` share."""
    budget = least = most = 0.0
    for variance in variances:
        budget, most = budget + droppable * variance, max(most, variance)
    for _ in range(16):
        trial, lost = (least + most) / 2, 0.0
        for variance in variances:
            lost += variance if variance <= trial else 0.0
        least, most = (trial, most) if lost <= budget else (least, trial)
    return least


@inlined
def _choose_grid(
    norm: int, leaves: QuantizedLeaves, leaf: int, sample: Floats, extremes: Floats
) -> None:
    """Set a leaf's step, and the centre and half side of its cube, from a sample of its rows."""
    centres, halves, lows, highs = (
        leaves.centres[leaf],
        leaves.halves[leaf],
        extremes[0],
        extremes[1],
    )
    side = _cube_side(sample, lows, highs, centres)
    if norm == SQUARES and len(centres) >= _MANY_COORDINATES:
        side = _tightest_side(sample, extremes, centres, side)
    step = leaves.steps[leaf] = 1.0 if norm == UNEQUAL or side < 1e-290 else side / 254
    half = 127 * step
    for j in range(0, len(centres), WIDTH):
        low, high = read(lows, j), read(highs, j)
        centre = _centre(low, high, read(centres, j), half)
        write(centres, j, broadcast(127.0) if norm == UNEQUAL else where(high >= low, centre, 0.0))
        write(halves, j, where(high >= low, half, 0.0))


@inlined
def _widen_cube(leaves: QuantizedLeaves, leaf: int, coordinates: Floats) -> None:
    """Make a leaf's cube hold some more rows without clipping."""
    centres, halves, farthest = leaves.centres[leaf], leaves.halves[leaf], broadcast(0.0)
    for i in range(len(coordinates)):
        for j in range(0, len(centres), WIDTH):
            farthest = simd.maximum(abs(read(coordinates[i], j) - read(centres, j)), farthest)
    step = leaves.steps[leaf] = max(leaves.steps[leaf], simd.reduce_max(farthest) / 127)
    for j in range(0, len(halves), WIDTH):
        write(halves, j, broadcast(127 * step))


@inlined
def _choose_columns(
    leaves: QuantizedLeaves,
    leaf: int,
    sample: Floats,
    rows: Words,
    droppable: float,
    variances: Floats,
) -> None:
    """Leave out the coordinates that vary least in a sample, where that saves enough."""
    columns, halves = leaves.columns[leaf], leaves.halves[leaf]
    slots, count = (leaves.panels[leaf + 1] - leaves.panels[leaf]) * ROWS, len(columns)
    if slots * count < _WORTH_NARROWING:
        return
    for j in range(0, len(halves), WIDTH):
        centre, half = read(leaves.centres[leaf], j), read(halves, j)
        for row in rows:  # or one outlier would make all the other coordinates look idle
            write(sample[row], j, simd.clipped(read(sample[row], j), centre - half, centre + half))
        write(variances, j, variance_along(sample, rows, j))
    least, kept, listed = _least_kept(variances, droppable), 0, 0
    for j in range(count):
        kept += variances[j] > least
    # Short rows spend little of their time in the int8 kernel, so they must lose more to gain.
    if kept > (0.8 if count >= _MANY_COORDINATES else 0.6) * count and count <= _MOST_COORDINATES:
        return
    kept = min(-(-kept // 4) * 4, _MOST_COORDINATES)
    leaves.depths[leaf] = kept // 4
    for j in range(count):
        if listed < kept and (variances[j] > least or kept - listed >= count - j):
            columns[listed], listed = j, listed + 1
        else:
            halves[j] = 0.0


@inlined
def _leave_out_constants(
    leaves: QuantizedLeaves, leaf: int, low: Floats, high: Floats, width: int
) -> None:
    """Leave out the coordinates in which all of a leaf's rows are equal, and have the code 0.

    The leaf's box gives what they add exactly, whereas the grid would clip a query that differs.
    """
    for j in range(width):
        if low[j] == high[j] and abs(low[j] - leaves.centres[leaf, j]) < leaves.steps[leaf] / 4:
            leaves.halves[leaf, j] = 0.0
            leaves.errors[leaf, CONSTANTS] += 1


@jit
def _quantize_leaves(
    leaves: QuantizedLeaves,
    tree: KDTree,
    terms: Terms,
    lower_bound: LowerBound,
    points: Points,
    first_leaf: int,
    last_leaf: int,
    droppable: float,
    whole: bool,
    coordinates: Floats,
    extremes: Floats,
    counting: Words,
    picks: Words,
    encoded: Any,
) -> None:
    """Choose each leaf's grid, encode its rows, and record its box and its largest errors."""
    width, words = coordinates.shape[1], encoded[0].view(np.int32)
    for leaf in range(first_leaf, last_leaf):
        first, stop = leaves.panels[leaf] * ROWS, leaves.panels[leaf + 1] * ROWS
        while leaves.rows[stop - 1] < 0:
            stop -= 1
        size = min(stop - first, max(32, min((stop - first) // 8, _SAMPLE)))
        for i in range(size):
            picks[i] = leaves.rows[first + i * (stop - first) // size]
        bound_coordinates(terms, lower_bound, points, picks[:size], False, coordinates)
        _choose_grid(lower_bound.norm, leaves, leaf, coordinates[:size], extremes)
        leaves.depths[leaf] = leaves.columns.shape[1] // 4
        if whole and lower_bound.norm != UNEQUAL:  # whose coordinates are codes already
            for start in range(first, stop, ROWS):
                rows = leaves.rows[start : min(start + ROWS, stop)]
                bound_coordinates(terms, lower_bound, points, rows, False, coordinates)
                _widen_cube(leaves, leaf, coordinates[: len(rows)])
            bound_coordinates(terms, lower_bound, points, picks[:size], False, coordinates)
        if not whole or width > _MOST_COORDINATES:
            _choose_columns(leaves, leaf, coordinates, counting[:size], droppable, extremes[0])
        low, high = tree.lows[tree.leaf_nodes[leaf]], tree.highs[tree.leaf_nodes[leaf]]
        depth, worst, displacement, longest = leaves.depths[leaf], 0.0, 0.0, 0.0
        for start in range(first, stop, ROWS):
            rows = leaves.rows[start : min(start + ROWS, stop)]
            bound_coordinates(terms, lower_bound, points, rows, False, coordinates)
            codes = leaves.codes[first * leaves.columns.shape[1] // 4 + (start - first) * depth :]
            for i in range(len(rows)):
                for j in range(0, width, WIDTH):  # a missing value makes the box unbounded
                    values = read(coordinates[i], j)
                    missing = values != values
                    write(low, j, where(missing, -np.inf, simd.minimum(values, read(low, j))))
                    write(high, j, where(missing, np.inf, simd.maximum(values, read(high, j))))
                error, cut_off, _, squares = encode(
                    lower_bound.norm,
                    leaves,
                    leaf,
                    coordinates[i],
                    1.0,
                    128.0,
                    encoded[1],
                    encoded[0],
                )
                worst, displacement, longest = (
                    max(worst, error),
                    max(displacement, cut_off),
                    max(longest, squares),
                )
                for j in range(depth):
                    codes[j * ROWS + i] = words[j]
                if len(leaves.bias):
                    leaves.bias[start + i] = -(int(squares) // 2)
                for j in range(points.keys.shape[1]):
                    key = leaves.keys[start // ROWS, j, i] = points.keys[rows[i], j]
                    low[width + j] = key if key < low[width + j] else low[width + j]
                    high[width + j] = key if key > high[width + j] else high[width + j]
        errors = leaves.errors[leaf]
        errors[ROUNDING], errors[LENGTH] = worst, math.sqrt(longest)
        errors[DISPLACEMENT] = worst + math.sqrt(displacement)
        if lower_bound.norm == SQUARES:
            _leave_out_constants(leaves, leaf, low, high, lower_bound.width)
