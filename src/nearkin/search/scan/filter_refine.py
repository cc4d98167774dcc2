"""Filter, then decide: search one leaf for a tile of queries.

Each query's bound becomes a floor on the 8-bit scores. Only rows that reach the floor are measured
in float64. Where many do, the best few go first, which raises the floor for the rest.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nearkin._utils.jit import inlined
from nearkin._utils.simd import WIDTH, count_bits, read
from nearkin._utils.typing import Floats
from nearkin.distances.terms import (
    AHEAD,
    SQUARES,
    is_plain,
    measure,
    measure_plain,
    prefetch_point,
)
from nearkin.search.constraints import admits, in_circles
from nearkin.search.scan.int8_kernel import (
    PRODUCT,
    QUERIES,
    ROWS,
    SHRUNK,
    at_least,
    sweep,
)
from nearkin.search.scan.quantizer import Words
from nearkin.search.scan.score_bounds import (
    CLIPPED,
    GUESS,
    HIGHEST,
    LEAST,
    ZERO,
    lowest_score,
    place_query,
    unclip,
)
from nearkin.search.scan.workspace import REACH, Block, Held, Scratch, refresh
from nearkin.search.top_k import offer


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
    zero, scores = int(min(scratch.gauges[i, ZERO], HIGHEST - 2)), scratch.scores[i]
    near, far = -2, zero - scratch.floors[i]  # below zero: too few lie within, and enough do
    trial = min(int(scratch.gauges[0, GUESS]), far)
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
    scratch.gauges[0, GUESS] = max(far, 1)
    return int(zero - far)


@inlined
def _mark(held: Held, block: Block, scratch: Scratch, first: int, i: int, q: int) -> int:
    """Mark the rows that a query may have and that reach its floor, and return how many."""
    scores, floor, count = scratch.scores[i], scratch.floors[i], 0
    for hit in range(scratch.hits[i]):
        admitted = _admitted(held, block, q, first + scratch.hit_panels[i, hit])
        mask = scratch.masks[i, hit] = admitted & at_least(scores, hit * ROWS, floor)
        count += count_bits(mask)
    return count


@inlined
def _shortlist(held: Held, block: Block, scratch: Scratch, leaf: int, i: int, q: int) -> None:
    """Mark a query's candidates, and choose the score down to which they are decided first."""
    gauge, first = scratch.gauges[i], held.leaves.panels[leaf]
    count, wanted = _mark(held, block, scratch, first, i, q), block.pool.k + block.pool.beyond
    if gauge[CLIPPED] > 64 and count > 4 * scratch.hits[i]:
        unclip(held, scratch, leaf, i, block.at[q])
        within = block.notes[REACH, q]
        scratch.floors[i] = lowest_score(SQUARES, gauge, held.leaves.steps[leaf], within)
        count = _mark(held, block, scratch, first, i, q)
    gauge[LEAST] = _threshold(scratch, i, wanted) if count > 2 * wanted + 8 else scratch.floors[i]


@inlined
def _fetch(held: Held, scratch: Scratch, first: int, i: int) -> None:
    """List the candidates that reach the chosen score, and start fetching their rows."""
    rows, masks, count = scratch.rows[i], scratch.masks[i], np.uint32(0)
    scores, least = scratch.scores[i], int(scratch.gauges[i, LEAST])
    for hit in range(scratch.hits[i]):
        mask = masks[hit] & at_least(scores, hit * ROWS, least)
        masks[hit] ^= mask
        slot, at = (first + scratch.hit_panels[i, hit]) * ROWS, count
        count = np.uint32(count + count_bits(mask))
        while True:  # four at a time, wanted or not, since the exit is hard to predict
            for _ in range(4):
                rows[at] = slot + trailing_zeros(mask)
                mask, at = mask & (mask - 1), np.uint32(at + 1)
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
        scratch.floors[i] = HIGHEST
    for i, q in enumerate(queries):
        place_query(held, scratch, leaf, products, i, block.at[q])
        scratch.floors[i] = lowest_score(norm, scratch.gauges[i], step, block.notes[REACH, q])
        mode = SHRUNK if scratch.shifts[i] else mode
    first, slot = leaves.panels[leaf], leaves.panels[leaf] * ROWS
    given = leaves.codes[slot * leaves.columns.shape[1] // 4 :], leaves.bias[slot:]
    panels, stride = leaves.panels[leaf + 1] - first, scratch.hit_panels.shape[1]
    sweep(mode, given + scratch[:6], (panels, leaves.depths[leaf], scratch.words.shape[2], stride))
    waiting, count = scratch.waiting, 0
    for i in range(len(queries)):
        waiting[count], count = i, count + (scratch.hits[i] > 0)
    for i in waiting[:count]:
        _shortlist(held, block, scratch, leaf, i, queries[i])
    while count:  # all fetch before any decides, so that their waits overlap
        for i in waiting[:count]:
            _fetch(held, scratch, first, i)
        deciding, count = waiting[:count], 0
        for i in deciding:
            q, gauge, rows = queries[i], scratch.gauges[i], scratch.rows[i]
            _decide(held, block, q, rows[: rows[-1]], scratch.totals)
            floor = int(scratch.floors[i])
            if floor < gauge[LEAST]:
                floor = lowest_score(norm, gauge, step, block.notes[REACH, q])
            waiting[count], count = i, count + (floor < gauge[LEAST])
            gauge[LEAST], scratch.floors[i] = floor, floor
