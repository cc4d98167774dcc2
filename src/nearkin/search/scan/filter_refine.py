"""Filter and refine: search one leaf for a tile of up to six queries.

The filter turns each query's bound into a floor on the 8-bit scores. The refinement measures, in
float64, only the rows that reach the floor. Where many do, the best few go first, which raises the
floor for the rest (Seidl and Kriegel, 1998, "Optimal multi-step k-nearest neighbor search").
"""

import numpy as np

from nearkin._utils.jit import inlined
from nearkin._utils.numba_internals import trailing_zeros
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
    score_panels,
)
from nearkin.search.scan.quantizer import Words
from nearkin.search.scan.score_bounds import (
    CLIPPED,
    HIGHEST,
    LAST_MARGIN,
    THRESHOLD,
    ZERO,
    lowest_score,
    quantize_query,
    unclip,
)
from nearkin.search.scan.workspace import RADIUS, QueryBlock, ScanIndex, ScanScratch, update_radius
from nearkin.search.top_k import offer


@inlined
def _admitted(index: ScanIndex, block: QueryBlock, q: int, panel: int) -> int:
    """Return a bit for each row of a panel that a query may have."""
    mask = index.leaves.live[panel]
    for j in range(index.leaves.keys.shape[1]):
        bits = 0
        for lane in range(0, ROWS, WIDTH):
            bits |= admits(block.limits, q, j, read(index.leaves.keys[panel, j], lane)) << lane
        mask &= bits
    return int(mask)


@inlined
def _threshold(scratch: ScanScratch, i: int, wanted: int) -> int:
    """Return a score that a little over ``wanted`` candidates reach, starting from the last one."""
    zero, scores = int(min(scratch.score_bounds[i, ZERO], HIGHEST - 2)), scratch.scores[i]
    near, far = -2, zero - scratch.floors[i]  # margins that admit too few, and enough
    trial = min(int(scratch.score_bounds[0, LAST_MARGIN]), far)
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
    scratch.score_bounds[0, LAST_MARGIN] = max(far, 1)
    return int(zero - far)


@inlined
def _filter(
    index: ScanIndex, block: QueryBlock, scratch: ScanScratch, first: int, i: int, q: int
) -> int:
    """Mark the rows that a query may have and that reach its floor, and return how many."""
    scores, floor, count = scratch.scores[i], scratch.floors[i], 0
    for hit in range(scratch.hits[i]):
        admitted = _admitted(index, block, q, first + scratch.hit_panels[i, hit])
        mask = scratch.masks[i, hit] = admitted & at_least(scores, hit * ROWS, floor)
        count += count_bits(mask)
    return count


@inlined
def _shortlist(
    index: ScanIndex, block: QueryBlock, scratch: ScanScratch, leaf: int, i: int, q: int
) -> None:
    """Filter a query's candidates, and choose the score down to which they are refined first."""
    score_bound, first = scratch.score_bounds[i], index.leaves.panels[leaf]
    count, wanted = (
        _filter(index, block, scratch, first, i, q),
        block.top_k.k + block.top_k.next_distance,
    )
    if score_bound[CLIPPED] > 64 and count > 4 * scratch.hits[i]:
        unclip(index, scratch, leaf, i, block.coordinates[q])
        within = block.radii[RADIUS, q]
        scratch.floors[i] = lowest_score(SQUARES, score_bound, index.leaves.steps[leaf], within)
        count = _filter(index, block, scratch, first, i, q)
    score_bound[THRESHOLD] = (
        _threshold(scratch, i, wanted) if count > 2 * wanted + 8 else scratch.floors[i]
    )


@inlined
def _list_and_prefetch(index: ScanIndex, scratch: ScanScratch, first: int, i: int) -> None:
    """List the candidates that reach the threshold, and start loading their rows into cache."""
    rows, masks, count = scratch.rows[i], scratch.masks[i], np.uint32(0)
    scores, least = scratch.scores[i], int(scratch.score_bounds[i, THRESHOLD])
    for hit in range(scratch.hits[i]):
        mask = masks[hit] & at_least(scores, hit * ROWS, least)
        masks[hit] ^= mask
        slot, cursor = (first + scratch.hit_panels[i, hit]) * ROWS, count
        count = np.uint32(count + count_bits(mask))
        while True:  # four at a time, wanted or not, since the exit is hard to predict
            for _ in range(4):
                rows[cursor] = slot + trailing_zeros(mask)
                mask, cursor = mask & (mask - 1), np.uint32(cursor + 1)
            if not mask:
                break
    for j in range(count):
        rows[j] = index.leaves.rows[np.uint32(rows[j])]
    for row in rows[: min(count, AHEAD)]:
        prefetch_point(index.points, row)
    rows[-1] = count


@inlined
def _refine(index: ScanIndex, block: QueryBlock, q: int, rows: Words, totals: Floats) -> None:
    """Measure some candidates exactly, and offer them to the top-k."""
    points, top_k = index.points, block.top_k
    if is_plain(index.terms, block.prepared, q):  # inline, which spares a call with long arguments
        measure_plain(index.terms, block.prepared.numbers[q], points.numbers, rows, totals)
    else:
        measure(index.terms, block.prepared, q, points, rows, totals)
    for i in range(len(rows) if points.keys.shape[1] else 0):
        if totals[i] <= top_k.bounds[q] and not in_circles(block.limits, q, points.keys[rows[i]]):
            totals[i] = np.nan
    offer(top_k, q, rows, totals)
    update_radius(index, block, q)


@inlined
def search_leaf(
    index: ScanIndex, block: QueryBlock, scratch: ScanScratch, leaf: int, queries: Words
) -> None:
    """Offer the top-k every row of a leaf that could be a neighbour of up to six queries."""
    leaves, norm, step = index.leaves, index.lower_bound.norm, index.leaves.steps[leaf]
    products = norm == SQUARES
    for q in queries:
        products &= not block.prepared.partial[q]
    mode = PRODUCT if products else norm
    for i in range(QUERIES):
        scratch.floors[i] = HIGHEST
    for i, q in enumerate(queries):
        quantize_query(index, scratch, leaf, products, i, block.coordinates[q])
        scratch.floors[i] = lowest_score(
            norm, scratch.score_bounds[i], step, block.radii[RADIUS, q]
        )
        mode = SHRUNK if scratch.shifts[i] else mode
    first, slot = leaves.panels[leaf], leaves.panels[leaf] * ROWS
    given = leaves.codes[slot * leaves.columns.shape[1] // 4 :], leaves.bias[slot:]
    panels, stride = leaves.panels[leaf + 1] - first, scratch.hit_panels.shape[1]
    score_panels(
        mode, given + scratch[:6], (panels, leaves.depths[leaf], scratch.words.shape[2], stride)
    )
    waiting, count = scratch.waiting, 0
    for i in range(len(queries)):
        waiting[count], count = i, count + (scratch.hits[i] > 0)
    for i in waiting[:count]:
        _shortlist(index, block, scratch, leaf, i, queries[i])
    while count:  # prefetch for all before refining any, so that the memory waits overlap
        for i in waiting[:count]:
            _list_and_prefetch(index, scratch, first, i)
        refining, count = waiting[:count], 0
        for i in refining:
            q, score_bound, rows = queries[i], scratch.score_bounds[i], scratch.rows[i]
            _refine(index, block, q, rows[: rows[-1]], scratch.totals)
            floor = int(scratch.floors[i])
            if floor < score_bound[THRESHOLD]:
                floor = lowest_score(norm, score_bound, step, block.radii[RADIUS, q])
            waiting[count], count = i, count + (floor < score_bound[THRESHOLD])
            score_bound[THRESHOLD], scratch.floors[i] = floor, floor
