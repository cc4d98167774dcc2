"""The flat scan: score every row in 8 bits, with no tree, for rows of which a tree would skip none.

By the inequality in `flat_quantizer`, the int8 kernel's score is at least
``(query . row - |row|^2 / 2) / step(query)``, so a distance gives a floor on the score. Rows that
reach the floor wait on their query's *shortlist*. When that is full, the few with the best scores
are measured, which raises the floor and clears most of the others off it. Those that are left at
the end are measured too.

A run of panels stays in the second-level cache while all the queries of a block are scored on it.
"""

from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import aligned, frozen, inlined, jit, with_fixed_types
from nearkin._utils.numba_internals import trailing_zeros
from nearkin._utils.simd import WIDTH
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.lower_bounds import (
    LowerBound,
    bound_coordinates,
    bound_radius,
    query_tolerance,
)
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import AHEAD, PreparedQueries, Terms, measure, prefetch_point
from nearkin.search.scan.flat_quantizer import FlatCodes, encode_vector
from nearkin.search.scan.int8_kernel import (
    QUERIES,
    QUICKER_IN_7_BITS,
    ROW_OFFSET,
    ROWS,
    at_least,
    score_scaled_panels,
    split_codes,
)
from nearkin.search.scan.quantizer import Words
from nearkin.search.searcher import Corpus, Rows, SearchPlan
from nearkin.search.top_k import TopK, approximate_kth, offer

_CACHED_BYTES = 2**18  # of a run of panels
_ALL_ALLOWED = frozen((), np.bool_)
_STEP, _SQUARED, _STRETCH, _SLACK = range(4)


class FlatIndex(NamedTuple):
    """All that the kernels read about the training rows."""

    terms: Terms
    lower_bound: LowerBound
    points: Points
    flat: FlatCodes
    allowed: Mask  # empty if every row is


class _FlatBlock(NamedTuple):
    """A block of queries, and the memory to search for them. Its tiles are filled up to six."""

    prepared: PreparedQueries
    top_k: TopK
    words: Words  # for `score_scaled_panels`, as are the next five
    factors: NDArray[np.float32]
    floors: NDArray[np.float32]
    hits: Words
    hit_panels: Words
    scores: NDArray[np.float32]
    measures: Floats  # (queries, 4) _STEP, _SQUARED, and the two of `query_tolerance`
    listed: Rows  # (queries, capacity) the shortlists...
    costs: Floats  # ...minus their rows' scores, with space for padding...
    sizes: Ints  # ...and their lengths
    chosen: Rows  # (capacity,) the rows to measure next
    totals: Floats

    @classmethod
    def fitting(cls, flat: FlatCodes, prepared: PreparedQueries, top_k: TopK) -> Self:
        count, width = -(-len(top_k.sizes) // QUERIES) * QUERIES, len(flat.basis.centre)
        panels = min(max(_CACHED_BYTES // flat.codes[0].nbytes, 1), len(flat.codes))
        capacity = min(max(width // 3, 48) + 3 * top_k.k, 2048)
        return cls(
            prepared,
            top_k,
            aligned((count, 2, width // 4), np.int32),
            np.zeros((count, 3), np.float32),
            np.full(count, np.inf, np.float32),
            np.empty(QUERIES, np.int32),
            np.empty((QUERIES, panels), np.int32),
            aligned((QUERIES, panels * ROWS), np.float32, np.empty),
            np.empty((count, 4)),
            np.empty((count, capacity), np.int32),
            np.empty((count, capacity + WIDTH)),
            np.zeros(count, np.int64),
            np.empty(capacity, np.int32),
            np.empty(capacity),
        )


class FlatScan:
    """Searches `FlatCodes`, for queries that have no missing value and no unseen category."""

    def __init__(self, corpus: Corpus, lower_bound: LowerBound, flat: FlatCodes) -> None:
        self.distance = cast(BuiltinDistance, corpus.distance)
        self.index = FlatIndex(self.distance.terms, lower_bound, corpus.points, flat, _ALL_ALLOWED)
        self.scan = with_fixed_types(scan_flat)

    def plan(self, allowed: Mask | None) -> SearchPlan:
        """Plan a search among the ``allowed`` rows; None allows all."""
        index = self.index if allowed is None else self.index._replace(allowed=frozen(allowed))
        width = len(index.flat.basis.centre)

        def fill(queries: Points, _: Ints, top_k: TopK) -> None:
            block = _FlatBlock.fitting(index.flat, self.distance.prepare(queries), top_k)
            # As float64, so that the scan is not compiled again for each type of query.
            queries = queries._replace(numbers=queries.numbers.astype(float, copy=False))
            self.scan(index, block, queries.frozen(), np.empty((1, width)))

        seconds = 2e-6 + len(index.flat.rows) * (width + 16) * 3e-12
        return SearchPlan(fill, min(max(2**17 // width, 192), 768) // QUERIES * QUERIES, seconds)


@inlined
def _in_7_bits(index: FlatIndex) -> bool:
    """Say whether to use the 7-bit product. A saved index may come from another kind of CPU."""
    return QUICKER_IN_7_BITS and index.flat.basis.levels == 64


@inlined
def _update_floor(index: FlatIndex, block: _FlatBlock, q: int) -> None:
    """Turn a query's top-k bound into the lowest score that a row within it can have."""
    measures, total = block.measures[q], block.top_k.bounds[q] * (1 + 1e-12)
    radius = bound_radius(
        index.terms.formula, index.lower_bound, total, measures[_STRETCH], measures[_SLACK]
    )
    radius /= index.flat.basis.unit
    floor = (measures[_SQUARED] * (1 - 1e-11) - radius * radius) / (2 * measures[_STEP])
    floor -= abs(floor) * 1e-6 + 1e-30  # more than float32 rounds it up
    block.floors[q] = floor if floor > -np.inf else -np.inf


@inlined
def _encode_query(
    index: FlatIndex, block: _FlatBlock, queries: Points, q: int, coordinates: Floats
) -> None:
    """Fill in a query's codes, its factors and its first floor."""
    terms, lower_bound, measures = index.terms, index.lower_bound, block.measures[q]
    block.chosen[0] = q
    bound_coordinates(terms, lower_bound, queries, block.chosen[:1], True, coordinates)
    measures[_STRETCH], measures[_SLACK] = query_tolerance(
        terms, block.prepared, lower_bound, q, coordinates[0]
    )
    step, size, measures[_SQUARED], sums = encode_vector(
        index.flat.basis, coordinates[0], 0.0, block.words[q, 0].view(np.uint8)
    )
    if not _in_7_bits(index):
        split_codes(block.words[q], block.words.shape[2])
    levels = index.flat.basis.levels
    block.factors[q].view(np.int32)[0] = (128 - levels - ROW_OFFSET) * int(sums)
    block.factors[q, 1], block.factors[q, 2] = size / levels / step, 1 / step
    measures[_STEP] = step
    _update_floor(index, block, q)


@jit
def _refine(index: FlatIndex, block: _FlatBlock, q: int, most_left: int) -> None:
    """Measure a shortlist's rows, the best first, until at most ``most_left`` still matter."""
    listed, costs, size = block.listed[q], block.costs[q], block.sizes[q]
    wanted = block.top_k.k + block.top_k.next_distance
    while size > most_left:
        threshold, count, kept = np.inf, 0, 0
        if size > wanted + 4:
            for j in range(size, size + WIDTH):
                costs[j] = np.inf
            threshold = approximate_kth(costs, size, wanted)
        for i in range(size):
            block.chosen[count], best = listed[i], costs[i] <= threshold
            costs[i], count = np.inf if best else costs[i], count + best
        rows = block.chosen[:count]
        for row in rows[: min(count, AHEAD)]:
            prefetch_point(index.points, row)
        measure(index.terms, block.prepared, q, index.points, rows, block.totals)
        offer(block.top_k, q, rows, block.totals)
        _update_floor(index, block, q)
        highest = min(-float(block.floors[q]), 1e300)
        for i in range(size):
            listed[kept], costs[kept] = listed[i], costs[i]
            kept += costs[i] <= highest
        size, wanted = kept, 2 * wanted
    block.sizes[q] = size


@inlined
def _shortlist(index: FlatIndex, block: _FlatBlock, first_panel: int, i: int, q: int) -> None:
    """List the allowed rows that reach the floor of query ``q``, the ``i``-th of its tile."""
    rows, scores, capacity = index.flat.rows, block.scores[i], block.listed.shape[1]
    for hit in range(block.hits[i]):
        slot = (first_panel + block.hit_panels[i, hit]) * ROWS
        mask = at_least(scores, hit * ROWS, block.floors[q])
        if slot + ROWS > len(rows):
            mask &= (1 << len(rows) - slot) - 1
        while mask:
            lane, mask, size = trailing_zeros(mask), mask & (mask - 1), block.sizes[q]
            row = block.listed[q, size] = rows[slot + lane]
            block.costs[q, size] = -scores[hit * ROWS + lane]
            block.sizes[q] = size + (not len(index.allowed) or index.allowed[row])
            if block.sizes[q] == capacity:
                _refine(index, block, q, capacity * 2 // 3)


@jit
def scan_flat(index: FlatIndex, block: _FlatBlock, queries: Points, coordinates: Floats) -> None:
    """Offer the top-k every row that could be a neighbour of a block of queries."""
    flat, count, run = index.flat, len(block.top_k.sizes), block.hit_panels.shape[1]
    for q in range(count):
        _encode_query(index, block, queries, q, coordinates)
    first = 0
    while first < len(flat.codes):
        panels = min(run, 2 * first + 2, len(flat.codes) - first)  # few, while floors are low
        sizes = panels, flat.codes.shape[1], block.words.shape[2], run
        for tile in range(0, count, QUERIES):
            rows = flat.codes[first], flat.factors[first]
            given = block.words[tile], block.factors[tile], block.floors[tile:]
            score_scaled_panels(_in_7_bits(index), rows + given + block[5:8], sizes)
            for i in range(min(QUERIES, count - tile)):
                _shortlist(index, block, first, i, tile + i)
        first += panels
    for q in range(count):
        _refine(index, block, q, 0)
