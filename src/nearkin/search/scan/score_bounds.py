"""Turn a distance into the lowest 8-bit score that a row within that distance can have.

For one query in one leaf, the conversion is a row of `ScanScratch.score_bounds`, with these fields:

ZERO, RATE
    A row whose codes are at a total t from the query's scores at least ``ZERO - RATE * t``.
ERROR
    The distance, in steps, that rounding can hide.
OUTSIDE
    The part of every row's total that the codes do not show.
CLIPPED
    The squared length that clipping took off the query.
THRESHOLD
    The score down to which candidates are being measured in this round.
LAST_MARGIN
    In the first row only: how far below ZERO the last threshold lay, as a guess for the next.
"""

import math
from typing import Any

import numpy as np

from nearkin._utils import simd
from nearkin._utils.jit import inlined
from nearkin._utils.simd import WIDTH, broadcast, read, where, write
from nearkin._utils.typing import Floats
from nearkin.distances.terms import ABSOLUTE, SQUARES
from nearkin.search.scan.int8_kernel import ROW_OFFSET, ROWS, read_byte, split_codes
from nearkin.search.scan.quantizer import CONSTANTS, DISPLACEMENT, LENGTH, ROUNDING, encode
from nearkin.search.scan.tree import norm_term, to_interval
from nearkin.search.scan.workspace import ScanIndex, ScanScratch

LOWEST, HIGHEST = -(2**31), 2**31 - 1
ZERO, RATE, ERROR, OUTSIDE, CLIPPED, THRESHOLD, LAST_MARGIN = range(7)


@inlined
def _uncoded_terms(index: ScanIndex, leaf: int, coordinates: Floats, clipped: bool, j: int) -> Any:
    """Return what eight coordinates add to every row's total, beyond what the codes show.

    That is the way to the leaf's box if a coordinate is left out and, if the query is ``clipped``,
    what clipping takes off that way.
    """
    norm, node = index.lower_bound.norm, index.tree.leaf_nodes[leaf]
    low, high = read(index.tree.lows[node], j), read(index.tree.highs[node], j)
    centre, half = read(index.leaves.centres[leaf], j), read(index.leaves.halves[leaf], j)
    point = read(coordinates, j)
    shown = whole = norm_term(norm, to_interval(point, low, high))
    if clipped:
        coded = simd.clipped(point, centre - half, centre + half)
        shown = norm_term(norm, to_interval(coded, low, high))
    return whole - where(half > 0.0, shown, 0.0)


@inlined
def _outside(index: ScanIndex, leaf: int, coordinates: Floats, clipped: bool) -> float:
    """Return the total of `_uncoded_terms` over all coordinates."""
    totals = broadcast(0.0)
    for j in range(0, len(coordinates), WIDTH):
        totals = totals + _uncoded_terms(index, leaf, coordinates, clipped, j)
    return float(simd.reduce_sum(totals)) * (1 - 1e-9)


@inlined
def _extent(index: ScanIndex, leaf: int, coordinates: Floats) -> tuple[float, float]:
    """Return a point's largest coordinate on a leaf's grid, and its squared length, in steps."""
    centres, halves = index.leaves.centres[leaf], index.leaves.halves[leaf]
    widest = squares = broadcast(0.0)
    for j in range(0, len(coordinates), WIDTH):
        offset = where(read(halves, j) > 0.0, read(coordinates, j) - read(centres, j), 0.0)
        offset = offset / index.leaves.steps[leaf]
        widest, squares = simd.maximum(abs(offset), widest), squares + offset * offset
    return simd.reduce_max(widest), simd.reduce_sum(squares)


@inlined
def quantize_query(
    index: ScanIndex, scratch: ScanScratch, leaf: int, products: bool, i: int, coordinates: Floats
) -> None:
    """Encode a query on a leaf's grid as the tile's ``i``-th, and fill in its score bound."""
    leaves, norm, score_bound = index.leaves, index.lower_bound.norm, scratch.score_bounds[i]
    low, high = scratch.words[i, 0].view(np.uint8), scratch.words[i, 1].view(np.uint8)
    errors, offset, shift, length = leaves.errors[leaf], 0.0 if products else 128.0, 0, 0.0
    while True:
        shrink = 1.0 / (1 << shift) if shift else 1.0
        error, cut_off, sums, squares = encode(
            norm, leaves, leaf, coordinates, shrink, offset, scratch.buffer, low
        )
        # Clipping loses more of a far query than leaving it whole loses to the rows' clipping.
        if shift or not products or cut_off <= (2 * errors[DISPLACEMENT] + 16) ** 2:
            break
        widest, length = _extent(index, leaf, coordinates)
        if not widest < 2.0**37:
            break
        shift = math.frexp(widest / 126)[1]
    scratch.shifts[i], score_bound[OUTSIDE] = shift, 0.0
    score_bound[CLIPPED] = cut_off if products and not shift else 0.0
    score_bound[ZERO], score_bound[RATE], score_bound[ERROR] = (
        0.0,
        1.0,
        error + errors[ROUNDING] + 1e-4,
    )
    if shift:  # its rounding then matters only through its product with a row's codes
        squares = length * shrink * (1 - 1e-12) - 2 * (error * errors[LENGTH] + 1)
        score_bound[ERROR] = errors[DISPLACEMENT] * (1 + 1e-12) + 1e-4
    if products:
        score_bound[ZERO], score_bound[RATE] = squares / 2 + ROW_OFFSET * sums, shrink / 2
        split_codes(scratch.words[i], leaves.depths[leaf])
    else:
        for j in range(4 * leaves.depths[leaf]):
            high[j] = low[j] if low[j] else 255
    left_out = errors[CONSTANTS] > 0 or 4 * leaves.depths[leaf] < index.lower_bound.width
    if norm <= ABSOLUTE and (cut_off > 0 or left_out):
        score_bound[OUTSIDE] = _outside(index, leaf, coordinates, cut_off > 0)


@inlined
def lowest_score(norm: int, score_bound: Floats, step: float, within: float) -> int:
    """Return the lowest score of a row whose lower bound is ``within`` a distance."""
    squared = norm == SQUARES
    left = (within * within if squared else within) - score_bound[OUTSIDE]
    if left < 0:
        return HIGHEST
    if score_bound[OUTSIDE] > 0:
        within = math.sqrt(left) if squared else left
    codes = within * (1 / step) + score_bound[ERROR]
    lowest = score_bound[ZERO] - (codes * codes if squared else codes) * score_bound[RATE]
    return math.ceil(min(lowest, HIGHEST)) if lowest > LOWEST else LOWEST


@inlined
def unclip(index: ScanIndex, scratch: ScanScratch, leaf: int, i: int, coordinates: Floats) -> None:
    """Tighten the scores of a query that was clipped to the leaf's cube.

    Where a row lies inside the cube, the part of the query that was clipped off adds a known amount
    to their distance. This adds it to the scores, so that fewer rows pass the filter.
    """
    leaves, score_bound, step = index.leaves, scratch.score_bounds[i], index.leaves.steps[leaf]
    positions, offsets, counted, count = scratch.clips[0], scratch.clips[1], scratch.clips[2], 0
    for j in range(0, len(coordinates), WIDTH):
        write(counted, j, _uncoded_terms(index, leaf, coordinates, True, j) / step / step)
    depth, picked = leaves.depths[leaf], 4 * leaves.depths[leaf] < leaves.columns.shape[1]
    for position in range(4 * depth):
        j = leaves.columns[leaf, position] if picked else position
        offset = (coordinates[j] - leaves.centres[leaf, j]) / step
        positions[count], offsets[count], counted[count] = position, offset, counted[j]
        count += (abs(offset) > 128) & (leaves.halves[leaf, j] > 0)
    scores, first = scratch.scores[i], leaves.panels[leaf] * ROWS * leaves.columns.shape[1] // 4
    for hit in range(scratch.hits[i]):
        panel = first + scratch.hit_panels[i, hit] * ROWS * depth
        for lane in range(0, ROWS, WIDTH):
            coded = simd.maximum((score_bound[ZERO] - read(scores, hit * ROWS + lane)) * 2.0, 0.0)
            near = simd.maximum(simd.sqrt(coded) - score_bound[ERROR], 0.0)
            total = near * near
            for c in range(count):
                position, lost = int(positions[c]), abs(offsets[c]) - 127
                byte = read_byte(leaves.codes, panel + (position >> 2) * ROWS + lane, position & 3)
                inside = 255.0 - byte if offsets[c] > 0 else byte - 1.0
                more = (inside * 2.0 + (lost - 1)) * (lost * (1 - 1e-9)) - counted[c]
                total = total + where(inside > 0.0, simd.maximum(more, 0.0), 0.0)
            write(scores, hit * ROWS + lane, simd.maximum(total * -0.5, LOWEST + 1.0))
    score_bound[ZERO], score_bound[ERROR] = 0.0, 1e-4
