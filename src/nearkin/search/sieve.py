"""Filter, then decide: search one leaf for a tile of queries.

Each query's bound becomes a floor on the 8-bit scores. Only rows that reach the floor are measured
in float64. Where many do, the best few go first, which raises the floor for the rest.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nearkin.compiling import inlined
from nearkin.distances import lanes
from nearkin.distances.lanes import WIDTH, count_bits, read, spread, where, write
from nearkin.distances.points import Floats
from nearkin.distances.terms import (
    ABSOLUTE,
    AHEAD,
    SQUARES,
    is_plain,
    measure,
    measure_plain,
    prefetch_point,
)
from nearkin.search.constraints import admits, in_circles
from nearkin.search.leaves import LENGTH, ROUNDING, STRAY, Words, encode
from nearkin.search.pool import offer
from nearkin.search.tiles import (
    PRODUCT,
    QUERIES,
    ROW_OFFSET,
    ROWS,
    SHRUNK,
    at_least,
    read_byte,
    sweep,
)
from nearkin.search.tree import norm_term, to_interval
from nearkin.search.workspace import REACH, Block, Held, Scratch, refresh

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1

# A query's gauge: a row at a total t on the grid scores at least _ZERO - _RATE * t. _ERROR is the
# distance that rounding can hide, and _OUTSIDE the total that lies off the grid. _LEAST is the
# score being decided down to; the first query's _GUESS is how far below _ZERO that lay last time.
_ZERO, _RATE, _ERROR, _OUTSIDE, _LEAST, _GUESS, _CLIPPED = range(7)


@inlined
def _unseen_terms(held: Held, leaf: int, at: Floats, clipped: bool, j: int) -> Any:
    """Return what eight coordinates add to every row's total, beyond what the codes show.

    That is the way to the leaf's box if a coordinate is left out and, if the query is ``clipped``,
    what clipping takes off that way.
    """
    norm, node = held.sketch.norm, held.tree.leaf_nodes[leaf]
    low, high = read(held.tree.lows[node], j), read(held.tree.highs[node], j)
    centre, half = read(held.leaves.centres[leaf], j), read(held.leaves.halves[leaf], j)
    point = read(at, j)
    coded = lanes.clipped(point, centre - half, centre + half) if clipped else point
    shown = where(half > 0.0, norm_term(norm, to_interval(coded, low, high)), 0.0)
    return norm_term(norm, to_interval(point, low, high)) - shown


@inlined
def _outside(held: Held, leaf: int, at: Floats, clipped: bool) -> float:
    totals = spread(0.0)
    for j in range(0, len(at), WIDTH):
        totals = totals + _unseen_terms(held, leaf, at, clipped, j)
    return float(lanes.total(totals)) * (1 - 1e-9)


@inlined
def _extent(held: Held, leaf: int, at: Floats) -> tuple[float, float]:
    """Return a point's largest coordinate on a leaf's grid, and its squared length, in steps."""
    centres, halves = held.leaves.centres[leaf], held.leaves.halves[leaf]
    widest = squares = spread(0.0)
    for j in range(0, len(at), WIDTH):
        offset = where(read(halves, j) > 0.0, read(at, j) - read(centres, j), 0.0)
        offset = offset / held.leaves.steps[leaf]
        widest, squares = lanes.larger(abs(offset), widest), squares + offset * offset
    return lanes.largest(widest), lanes.total(squares)


@inlined
def _load(held: Held, scratch: Scratch, leaf: int, products: bool, i: int, at: Floats) -> None:
    """Put a query on a leaf's grid, in the tile's place ``i``, and fill in its gauge."""
    leaves, norm, gauge = held.leaves, held.sketch.norm, scratch.gauges[i]
    low, high = scratch.words[i, 0].view(np.uint8), scratch.words[i, 1].view(np.uint8)
    errors, offset, shift, length = leaves.errors[leaf], 0.0 if products else 128.0, 0, 0.0
    while True:
        shrink = 1.0 / (1 << shift) if shift else 1.0
        error, cut_off, sums, squares = encode(
            norm, leaves, leaf, at, shrink, offset, scratch.spare, low
        )
        # Clipping loses more of a far query than leaving it whole loses to the rows' clipping.
        if shift or not products or cut_off <= (2 * errors[STRAY] + 16) ** 2:
            break
        widest, length = _extent(held, leaf, at)
        if not widest < 2.0**37:
            break
        shift = math.frexp(widest / 126)[1]
    scratch.shifts[i], gauge[_OUTSIDE] = shift, 0.0
    gauge[_CLIPPED] = cut_off if products and not shift else 0.0
    gauge[_ZERO], gauge[_RATE], gauge[_ERROR] = 0.0, 1.0, error + errors[ROUNDING] + 1e-4
    if shift:  # its rounding then matters only through its product with a row's codes
        squares = length * shrink * (1 - 1e-12) - 2 * (error * errors[LENGTH] + 1)
        gauge[_ERROR] = errors[STRAY] * (1 + 1e-12) + 1e-4
    if products:
        gauge[_ZERO], gauge[_RATE] = squares / 2 + ROW_OFFSET * sums, shrink / 2
    else:
        for j in range(4 * leaves.depths[leaf]):
            high[j] = low[j] if low[j] else 255
    if norm <= ABSOLUTE and (cut_off > 0 or 4 * leaves.depths[leaf] < held.sketch.width):
        gauge[_OUTSIDE] = _outside(held, leaf, at, not shift)


@inlined
def _floor(norm: int, gauge: Floats, step: float, within: float) -> int:
    """Return the lowest score of a row that lies ``within`` a distance in the sketch."""
    squared = norm == SQUARES
    left = (within * within if squared else within) - gauge[_OUTSIDE]
    if left < 0:
        return _HIGHEST
    codes = (math.sqrt(left) if squared else left) / step + gauge[_ERROR]
    lowest = gauge[_ZERO] - (codes * codes if squared else codes) * gauge[_RATE]
    return math.ceil(min(lowest, _HIGHEST)) if lowest > _LOWEST else _LOWEST


@inlined
def _admitted(held: Held, block: Block, q: int, panel: int) -> int:
    """Return a bit for each row of a panel that a query may have."""
    mask = held.leaves.live[panel]
    for j in range(held.leaves.keys.shape[1]):
        bits = 0
        for lane in range(0, ROWS, WIDTH):
            bits |= admits(block.limits, q, j, read(held.leaves.keys[panel, j], lane)) << lane
        mask &= bits
    return int(mask)


@inlined
def _threshold(scratch: Scratch, i: int, wanted: int) -> int:
    """Return a score that a little over ``wanted`` candidates reach, starting from the last one."""
    zero, scores = int(min(scratch.gauges[i, _ZERO], _HIGHEST - 2)), scratch.scores[i]
    near, far = -2, zero - scratch.floors[i]  # below zero: too few lie within, and enough do
    trial = min(int(scratch.gauges[0, _GUESS]), far)
    while far - near > 1:
        count = 0
        for hit in range(scratch.hits[i]):
            count += count_bits(scratch.masks[i, hit] & at_least(scores, hit * ROWS, zero - trial))
        if wanted <= count <= wanted + 4 + wanted // 4:
            far = trial
            break
        near, far = (trial, far) if count < wanted else (near, trial)
        factor = 1.5 if count * 4 > wanted and count < wanted * 4 else 3.0
        trial = int(trial * factor) + 1 if count < wanted else int(trial / factor)
        if not near < trial < far:
            trial = (near + far) // 2
    scratch.gauges[0, _GUESS] = max(far, 1)
    return int(zero - far)


@inlined
def _unclip(held: Held, scratch: Scratch, leaf: int, i: int, at: Floats) -> None:
    """Give a clipped query's scores back what it lost, for rows that were not clipped with it."""
    leaves, gauge, step = held.leaves, scratch.gauges[i], held.leaves.steps[leaf]
    places, offsets, counted, count = scratch.clips[0], scratch.clips[1], scratch.clips[2], 0
    for j in range(0, len(at), WIDTH):
        write(counted, j, _unseen_terms(held, leaf, at, True, j) / step / step)
    depth, picked = leaves.depths[leaf], 4 * leaves.depths[leaf] < leaves.columns.shape[1]
    for place in range(4 * depth):
        j = leaves.columns[leaf, place] if picked else place
        offset = (at[j] - leaves.centres[leaf, j]) / step
        places[count], offsets[count], counted[count] = place, offset, counted[j]
        count += (abs(offset) > 128) & (leaves.halves[leaf, j] > 0)
    scores, first = scratch.scores[i], leaves.panels[leaf] * ROWS * leaves.columns.shape[1] // 4
    for hit in range(scratch.hits[i]):
        panel = first + scratch.hit_panels[i, hit] * ROWS * depth
        for lane in range(0, ROWS, WIDTH):
            coded = lanes.larger((gauge[_ZERO] - read(scores, hit * ROWS + lane)) * 2.0, 0.0)
            near = lanes.larger(lanes.sqrt(coded) - gauge[_ERROR], 0.0)
            total = near * near
            for c in range(count):
                place, lost = int(places[c]), abs(offsets[c]) - 127
                byte = read_byte(leaves.codes, panel + (place >> 2) * ROWS + lane, place & 3)
                inside = 255.0 - byte if offsets[c] > 0 else byte - 1.0
                more = (inside * 2.0 + (lost - 1)) * (lost * (1 - 1e-9)) - counted[c]
                total = total + where(inside > 0.0, lanes.larger(more, 0.0), 0.0)
            write(scores, hit * ROWS + lane, lanes.larger(total * -0.5, _LOWEST + 1.0))
    gauge[_ZERO], gauge[_ERROR] = 0.0, 1e-4


@inlined
def _mark(scratch: Scratch, i: int) -> int:
    """Unmark the candidates that are below a query's floor, and return how many are left."""
    masks, count = scratch.masks[i], 0
    for hit in range(scratch.hits[i]):
        masks[hit] &= at_least(scratch.scores[i], hit * ROWS, scratch.floors[i])
        count += count_bits(masks[hit])
    return count


@inlined
def _shortlist(held: Held, block: Block, scratch: Scratch, leaf: int, i: int, q: int) -> None:
    """Mark a query's candidates, and choose the score down to which they are decided first."""
    gauge, first = scratch.gauges[i], held.leaves.panels[leaf]
    for hit in range(scratch.hits[i]):
        scratch.masks[i, hit] = _admitted(held, block, q, first + scratch.hit_panels[i, hit])
    count, wanted = _mark(scratch, i), block.pool.k + block.pool.beyond
    if gauge[_CLIPPED] > 64 and count > 4 * scratch.hits[i]:
        _unclip(held, scratch, leaf, i, block.at[q])
        scratch.floors[i] = _floor(SQUARES, gauge, held.leaves.steps[leaf], block.notes[REACH, q])
        count = _mark(scratch, i)
    gauge[_LEAST] = _threshold(scratch, i, wanted) if count > 2 * wanted + 8 else scratch.floors[i]


@inlined
def _fetch(held: Held, scratch: Scratch, first: int, i: int) -> None:
    """List the candidates that reach the chosen score, and start fetching their rows."""
    rows, masks, count = scratch.rows[i], scratch.masks[i], np.uint32(0)
    scores, least = scratch.scores[i], int(scratch.gauges[i, _LEAST])
    for hit in range(scratch.hits[i]):
        mask = masks[hit] & at_least(scores, hit * ROWS, least)
        masks[hit] ^= mask
        slot, at = (first + scratch.hit_panels[i, hit]) * ROWS, count
        count = np.uint32(count + count_bits(mask))
        while True:  # four at a time, wanted or not, since the exit is hard to predict
            for _ in range(4):
                rows[at], mask, at = slot + trailing_zeros(mask), mask & (mask - 1), np.uint32(at + 1)
            if not mask:
                break
    for j in range(count):
        rows[j] = held.leaves.rows[np.uint32(rows[j])]
    for row in rows[: min(count, AHEAD)]:
        prefetch_point(held.points, row)
    rows[-1] = count


@inlined
def _decide(held: Held, block: Block, q: int, rows: Words, totals: Floats) -> None:
    """Measure some candidates and offer them to the pool."""
    points, pool = held.points, block.pool
    if is_plain(held.terms, block.probes, q):  # inline, which spares a call with long arguments
        measure_plain(held.terms, block.probes.numbers[q], points.numbers, rows, totals)
    else:
        measure(held.terms, block.probes, q, points, rows, totals)
    for i in range(len(rows) if points.keys.shape[1] else 0):
        if totals[i] <= pool.bounds[q] and not in_circles(block.limits, q, points.keys[rows[i]]):
            totals[i] = np.nan
    offer(pool, q, rows, totals)
    refresh(held, block, q)


@inlined
def sift_leaf(held: Held, block: Block, scratch: Scratch, leaf: int, queries: Words) -> None:
    """Offer the pool every row of a leaf that could matter to up to six queries."""
    leaves, norm, step = held.leaves, held.sketch.norm, held.leaves.steps[leaf]
    products = norm == SQUARES
    for q in queries:
        products &= not block.probes.partial[q]
    mode = PRODUCT if products else norm
    for i in range(QUERIES):
        scratch.floors[i] = _HIGHEST
    for i, q in enumerate(queries):
        _load(held, scratch, leaf, products, i, block.at[q])
        scratch.floors[i] = _floor(norm, scratch.gauges[i], step, block.notes[REACH, q])
        mode = SHRUNK if scratch.shifts[i] else mode
    first, slot = leaves.panels[leaf], leaves.panels[leaf] * ROWS
    given = leaves.codes[slot * leaves.columns.shape[1] // 4 :], leaves.bias[slot:]
    panels, stride = leaves.panels[leaf + 1] - first, scratch.hit_panels.shape[1]
    sweep(mode, given + scratch[:6], (panels, leaves.depths[leaf], scratch.words.shape[2], stride))
    again = False
    for i, q in enumerate(queries):
        _shortlist(held, block, scratch, leaf, i, q)
        again |= scratch.hits[i] > 0
    while again:  # all six fetch before any decides, so that their waits overlap
        again = False
        for i in range(len(queries)):
            _fetch(held, scratch, first, i)
        for i, q in enumerate(queries):
            floor, gauge = int(scratch.floors[i]), scratch.gauges[i]
            if scratch.rows[i, -1]:
                _decide(held, block, q, scratch.rows[i, : scratch.rows[i, -1]], scratch.totals)
                if floor < gauge[_LEAST]:
                    floor = _floor(norm, gauge, step, block.notes[REACH, q])
            if scratch.hits[i] and floor < gauge[_LEAST]:
                again, gauge[_LEAST], scratch.floors[i] = True, floor, floor
            else:
                scratch.hits[i] = 0
