"""The search of a k-d tree with 8-bit leaves, for a block of queries at once.

Queries come sorted by the leaf that they fall in. Each scans that leaf first, which gives it a
good bound, and then climbs, going down into the other half of every node on the way. The list of
queries shrinks as it descends, to those whose reach meets the node's box. In a leaf, six queries
at a time are scored in 8 bits, and only the rows that the scores cannot rule out are measured.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nearkin.compiling import aligned, inlined, kernel
from nearkin.distances import lanes
from nearkin.distances.lanes import WIDTH, read, spread
from nearkin.distances.points import Floats, Ints, Points
from nearkin.distances.sketch import Sketch, allowance, reach
from nearkin.distances.terms import (
    ABSOLUTE,
    SQUARES,
    UNEQUAL,
    Probes,
    Terms,
    is_plain,
    measure,
    plain_total,
)
from nearkin.search.constraints import Limits, admits, in_circles
from nearkin.search.leaves import Leaves, Words, encode
from nearkin.search.pool import Pool, offer
from nearkin.search.tiles import PRODUCT, QUERIES, ROW_OFFSET, ROWS, at_least, count_bits, sweep
from nearkin.search.tree import DEEPEST, Tree, box_total, norm_term

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_CONSTANT, _STRETCH, _SLACK, _REACH = range(4)  # what is noted of a query
_ZERO, _ROUNDING, _OUTSIDE, _GUESS = range(4)  # and of each query in the tile


class Scratch(NamedTuple):
    """A thread's working memory, which fits any leaf."""

    words: Words  # (6, 2, words) for `sweep`...
    floors: Words
    hits: Words
    hit_panels: Words
    scores: Words
    tile: Floats  # (6, 4) the score of distance zero, the rounding, the total outside the leaf
    spare: Any  # bytes for `encode`
    masks: Ints  # (panels,) the candidates in each panel that was hit
    rows: Words  # (slots,) candidates...
    totals: Floats  # ...and their measure
    stack: Ints  # (depth, 2) a node to visit, and the level of its parent's list
    counts: Ints  # (depth,) the length of each level's list

    @classmethod
    def fitting(cls, leaves: Leaves) -> Self:
        """Allocate for these leaves."""
        panels, width = int(np.diff(leaves.panels).max()), leaves.centres.shape[1]
        return cls(
            np.zeros((QUERIES, 2, width // 4), np.int32),
            np.empty(QUERIES, np.int32),
            np.empty(QUERIES, np.int32),
            np.empty((QUERIES, panels), np.int32),
            aligned((QUERIES, panels * ROWS), np.int32),
            np.ones((QUERIES, 4)),
            np.empty(width, np.uint8),
            np.empty(panels, np.int64),
            np.empty(panels * ROWS, np.int32),
            np.empty(panels * ROWS),
            np.empty((2 * DEEPEST + 4, 2), np.int64),
            np.empty(DEEPEST + 3, np.int64),
        )


class Block(NamedTuple):
    """A block of queries under way."""

    probes: Probes
    limits: Limits
    at: Floats  # (queries, coordinates)
    homes: Words  # (queries,) rising
    notes: Floats  # (4, queries)
    lists: Words  # (depth, queries) those still in play at each level of a descent
    pool: Pool


class Held(NamedTuple):
    """The index."""

    terms: Terms
    sketch: Sketch
    points: Points
    tree: Tree
    leaves: Leaves


@inlined
def _refresh(held: Held, block: Block, q: int) -> None:
    """Turn a query's bound into its reach in the sketch."""
    notes = block.notes
    total = block.pool.bounds[q] * (1 + 1e-12) - notes[_CONSTANT, q]
    notes[_REACH, q] = reach(
        held.terms.kind, held.sketch, total, notes[_STRETCH, q], notes[_SLACK, q]
    )


@inlined
def _outside(held: Held, leaf: int, at: Floats) -> float:
    """Return the part of every row's total that clipping the query to the leaf's cube hides."""
    norm, node = held.sketch.norm, held.tree.leaf_nodes[leaf]
    totals = spread(0.0)
    if norm <= ABSOLUTE:
        centres, halves = held.leaves.centres[leaf], held.leaves.halves[leaf]
        for j in range(0, len(at), WIDTH):
            point, centre, half = read(at, j), read(centres, j), read(halves, j)
            low = lanes.smaller(read(held.tree.lows[node], j), centre - half)
            high = lanes.larger(read(held.tree.highs[node], j), centre + half)
            totals = totals + norm_term(
                norm, lanes.larger(low - point, lanes.larger(point - high, 0.0))
            )
    return float(lanes.total(totals)) * (1 - 1e-9)


@inlined
def _floor(mode: int, norm: int, tile: Floats, step: float, within: float) -> int:
    """Return the lowest score of a row that lies ``within`` a distance in the sketch."""
    squared = norm == SQUARES
    left = (within * within if squared else within) - tile[_OUTSIDE]
    if left < 0:
        return _HIGHEST
    codes = (math.sqrt(left) if squared else left) / step + tile[_ROUNDING]
    lowest = tile[_ZERO] - (codes * codes if squared else codes) * (0.5 if mode == PRODUCT else 1.0)
    return math.ceil(lowest) if lowest > _LOWEST else _LOWEST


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
def _threshold(scratch: Scratch, i: int, floor: int, wanted: int) -> int:
    """Return a score that a little over ``wanted`` candidates reach, starting from the last one."""
    zero, scores = int(scratch.tile[i, _ZERO]), scratch.scores[i]
    near, far = -2, zero - floor  # below the score of zero: too few within, and enough
    trial = min(int(scratch.tile[0, _GUESS]), far)
    while far - near > 1:
        count = 0
        for hit in range(scratch.hits[i]):
            count += count_bits(scratch.masks[hit] & at_least(scores, hit * ROWS, zero - trial))
        if wanted <= count <= wanted + 4 + wanted // 4:
            far = trial
            break
        near, far = (trial, far) if count < wanted else (near, trial)
        factor = 1.5 if count * 4 > wanted and count < wanted * 4 else 3.0
        trial = int(trial * factor) + 1 if count < wanted else int(trial / factor)
        if not near < trial < far:
            trial = (near + far) // 2
    scratch.tile[0, _GUESS] = max(far, 1)
    return zero - far


@inlined
def _decide(held: Held, block: Block, scratch: Scratch, q: int, count: int) -> None:
    """Measure the candidates in ``scratch.rows`` and offer them to the pool."""
    rows, totals, points = scratch.rows[:count], scratch.totals, held.points
    if is_plain(held.terms, block.probes, q):
        for i in range(count):
            totals[i] = plain_total(held.terms, block.probes.numbers[q], points.numbers[rows[i]])
    else:
        measure(held.terms, block.probes, q, points, rows, totals)
    if points.keys.shape[1]:
        for i in range(count):
            if totals[i] <= block.pool.bounds[q] and not in_circles(
                block.limits, q, points.keys[rows[i]]
            ):
                totals[i] = np.nan
    offer(block.pool, q, rows, totals)
    _refresh(held, block, q)


@inlined
def _sift(held: Held, block: Block, scratch: Scratch, leaf: int, mode: int, i: int, q: int) -> None:
    """Decide the rows that passed for the tile's query ``i``: where they are many, best first."""
    leaves, scores, masks = held.leaves, scratch.scores[i], scratch.masks
    first, floor, wanted = leaves.panels[leaf], np.int64(scratch.floors[i]), block.pool.k
    left = 0
    for hit in range(scratch.hits[i]):
        admitted = _admitted(held, block, q, first + scratch.hit_panels[i, hit])
        masks[hit] = admitted & at_least(scores, hit * ROWS, floor)
        left += count_bits(masks[hit])
    wanted += block.pool.beyond
    choosy = block.pool.ordered and left > 2 * wanted + 8
    while left:
        least = _threshold(scratch, i, floor, wanted) if choosy else floor
        count = 0
        for hit in range(scratch.hits[i]):
            mask = masks[hit] & at_least(scores, hit * ROWS, least)
            masks[hit] ^= mask
            slots = leaves.rows[(first + scratch.hit_panels[i, hit]) * ROWS :]
            while mask:
                scratch.rows[count] = row = slots[trailing_zeros(mask)]
                lanes.prefetch_row(held.points.numbers, row)
                mask, count = mask & (mask - 1), count + 1
        if count:
            _decide(held, block, scratch, q, count)
        floor = _floor(
            mode, held.sketch.norm, scratch.tile[i], leaves.steps[leaf], block.notes[_REACH, q]
        )
        left, choosy = left - count if floor < least else 0, False


@inlined
def _scan(held: Held, block: Block, scratch: Scratch, leaf: int, queries: Words) -> None:
    """Search one leaf for up to six queries."""
    leaves, norm = held.leaves, held.sketch.norm
    mode = PRODUCT if norm == SQUARES else norm
    for q in queries:
        mode = norm if block.probes.partial[q] else mode
    depth = leaves.depths[leaf]
    for i in range(QUERIES):
        scratch.floors[i] = _HIGHEST
    for i, q in enumerate(queries):
        low, high = scratch.words[i, 0].view(np.uint8), scratch.words[i, 1].view(np.uint8)
        offset = 0.0 if mode == PRODUCT else 128.0
        error, sums, squares = encode(norm, leaves, leaf, block.at[q], offset, scratch.spare, low)
        if mode != PRODUCT:
            for j in range(4 * depth):
                high[j] = low[j] if low[j] else 255
        tile = scratch.tile[i]
        tile[_ZERO] = squares / 2 + ROW_OFFSET * sums if mode == PRODUCT else 0.0
        tile[_ROUNDING] = error + leaves.errors[leaf] + 1e-4
        tile[_OUTSIDE] = _outside(held, leaf, block.at[q])
        scratch.floors[i] = _floor(mode, norm, tile, leaves.steps[leaf], block.notes[_REACH, q])
    first = leaves.panels[leaf] * ROWS
    codes, bias = leaves.codes[first * leaves.columns.shape[1] // 4 :], leaves.bias[first:]
    found = scratch.hits, scratch.hit_panels, scratch.scores
    strides = scratch.words.shape[2], scratch.hit_panels.shape[1]
    sweep(
        mode,
        (codes, bias, scratch.words, scratch.floors, found[0], found[1], found[2]),
        (leaves.panels[leaf + 1] - leaves.panels[leaf], depth, strides[0], strides[1]),
    )
    for i, q in enumerate(queries):
        if scratch.hits[i]:
            _sift(held, block, scratch, leaf, mode, i, q)


@inlined
def _narrow(held: Held, block: Block, node: int, queries: Words, kept: Words) -> int:
    """List the queries that may have a neighbour below a node, and return how many."""
    tree, norm, width = held.tree, held.sketch.norm, block.at.shape[1]
    low, high, reaches = tree.lows[node], tree.highs[node], block.notes[_REACH]
    axis, count = tree.axes[max(tree.parents[node], 0)], 0
    if axis < width and norm != UNEQUAL:  # the coordinate that was cut rules out most, cheaply
        for q in queries:
            kept[count], value = q, block.at[q, axis]
            count += not max(low[axis] - value, value - high[axis]) > reaches[q]
        queries, count = kept[:count], 0
    for q in queries:
        within = reaches[q] * reaches[q] if norm == SQUARES else reaches[q]
        near = box_total(norm, block.at[q], low, high) <= within
        for j in range(len(low) - width):
            near &= (block.limits.low[q, j] <= high[width + j]) & (
                block.limits.high[q, j] >= low[width + j]
            )
        kept[count] = q
        count += near
    return count


@inlined
def _descend(held: Held, block: Block, scratch: Scratch, node: int, start: int, stop: int) -> None:
    """Search everything below a node for a range of the queries."""
    tree, stack, counts = held.tree, scratch.stack, scratch.counts
    counts[0] = 0
    for q in range(start, stop):
        block.lists[0, counts[0]] = q
        counts[0] += block.probes.weights[q] > 0
    stack[0, 0], stack[0, 1], top = node, 0, 1
    while top:
        top -= 1
        node, level = stack[top, 0], stack[top, 1] + 1
        above, queries = block.lists[level - 1, : counts[level - 1]], block.lists[level]
        count = counts[level] = _narrow(held, block, node, above, queries)
        if tree.children[node, 0] == node:
            for first in range(0, count, QUERIES):
                tile = queries[first : min(first + QUERIES, count)]
                _scan(held, block, scratch, tree.leaves[node, 0], tile)
        elif count:
            q, axis, width = queries[count // 2], tree.axes[node], block.at.shape[1]
            value = block.at[q, axis] if axis < width else block.limits.own[q, axis - width]
            nearer = int(value > tree.cuts[node])
            for side in (1 - nearer, nearer):
                stack[top, 0], stack[top, 1] = tree.children[node, side], level
                top += 1


@kernel
def walk(held: Held, block: Block, scratch: Scratch) -> None:
    """Offer the pool every row that could matter to a block of queries."""
    tree, homes, count = held.tree, block.homes, len(block.homes)
    for q in range(count):
        stretch, slack = allowance(held.terms, block.probes, held.sketch, q, block.at[q])
        block.notes[_STRETCH, q], block.notes[_SLACK, q] = stretch, slack
        _refresh(held, block, q)
    stop = 0
    while stop < count:
        start, home = stop, homes[stop]
        while stop < count and homes[stop] == home:
            stop += 1
        # The run's own leaf; then the sibling of each node whose last run this is.
        # A lone query starts at the root, since a descent takes its nearer side first.
        node = target = tree.leaf_nodes[home] if count > 1 else 0
        while True:
            _descend(held, block, scratch, target, start, stop)
            if node == 0 or (stop < count and homes[stop] < tree.leaves[node, 1]):
                break
            while start and homes[start - 1] >= tree.leaves[node, 0]:
                start -= 1
            parent = tree.parents[node]
            target = tree.children[parent, 0] + tree.children[parent, 1] - node
            node = parent
