"""Top-k selection: each query's best candidates so far, and the bound that they set.

A searcher calls `offer` with rows and their totals, and reads `TopK.bounds` to skip rows that are
too far. Candidates that may tie with the k-th are kept too. There are two strategies:

* For a small k, candidates stay sorted by a branch-free SIMD insertion, so the bound is always
  as tight as it can be.
* For a large k, they are appended, pruned from time to time, and sorted at the end (the reservoir
  of FAISS; Douze et al., 2024, "The Faiss library").

A kernel cannot allocate, so the capacity is fixed. Where ties exceed it, the overflow is counted,
and `SearchJob` searches for those queries again with enough capacity.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from nearkin._utils import simd
from nearkin._utils.jit import aligned, inlined, intrinsic, jit
from nearkin._utils.simd import I32, WIDTH, address, count_bits, emit_broadcast, emit_shuffle, read
from nearkin._utils.typing import Floats, Ints
from nearkin.search.ties import TIE, tie_limit

STRIDE = 16  # candidates that one SIMD insertion moves
MOST_ORDERED = 48  # the largest capacity that is kept sorted, whose cost is quadratic


class TopK(NamedTuple):
    """The candidates of a block of queries, compared by total (the distance to a power)."""

    k: int
    next_distance: bool  # whether to keep the first candidate after the ties
    ordered: bool  # if not, candidates are appended, and sorted at the end
    power: float
    tie: float  # the ratio of totals that may tie
    totals: Floats  # (queries, capacity)
    rows: NDArray[np.int32]
    sizes: Ints  # (queries,) how many candidates each has
    overflows: Ints  # (queries,) how many candidates did not fit...
    least_overflow: Floats  # ...and the smallest total among them
    bounds: Floats  # no row with a larger total matters

    @classmethod
    def empty(
        cls, k: int, next_distance: bool, power: float, capacity: int, bounds: Floats
    ) -> Self:
        """Allocate ``capacity`` candidates for each query, starting from the given ``bounds``."""
        count, capacity = len(bounds), -(-capacity // STRIDE) * STRIDE
        totals = aligned((count, capacity), np.float64, np.empty)
        rows = aligned((count, capacity), np.int32, np.empty)
        totals.fill(np.inf)
        sizes, overflows = np.zeros(count, np.int64), np.zeros(count, np.int64)
        ordered, tie, least = capacity <= MOST_ORDERED, TIE**power * (1 + 1e-13), np.zeros(count)
        return cls(
            k, next_distance, ordered, power, tie, totals, rows, sizes, overflows, least, bounds
        )


@intrinsic
def _insert(_: Any, totals: Any, rows: Any, at: Any, below: Any, new: Any) -> Any:
    """Insert ``new`` into the 16 pairs from ``at``, where ``below`` is the pair before them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tests = None
        for i, element in enumerate((ir.DoubleType(), I32)):
            vector = ir.VectorType(element, STRIDE)
            pointer = address(
                context, builder, signature.args[i], arguments[i], arguments[2], vector
            )
            old = builder.load(pointer, align=4)
            carry, value = (
                emit_broadcast(builder, builder.extract_value(pair, i), STRIDE)
                for pair in arguments[3:]
            )
            moved = emit_shuffle(builder, carry, old, range(STRIDE - 1, 2 * STRIDE - 1))
            tests = tests or [builder.fcmp_ordered(">", side, value) for side in (moved, old)]
            result = builder.select(tests[0], moved, builder.select(tests[1], value, old))
            builder.store(result, pointer, align=4)

    pair = types.Tuple([types.float64, types.int32])
    return types.void(totals, rows, types.int64, pair, pair), emit


@inlined
def _overflow(top_k: TopK, q: int, total: float, bound: float) -> None:
    """Count a candidate that did not fit, forgetting earlier ones that are now past the bound."""
    if top_k.overflows[q] == 0 or top_k.least_overflow[q] > bound:
        top_k.overflows[q], top_k.least_overflow[q] = 0, np.inf
    top_k.overflows[q], top_k.least_overflow[q] = (
        top_k.overflows[q] + 1,
        min(top_k.least_overflow[q], total),
    )


@inlined
def _insert_by_rank(top_k: TopK, q: int, rows: Any, totals: Floats) -> int:
    """Sort up to 15 first candidates at once by counting their ranks, and return how many.

    It returns 0, having done nothing, unless the query has no candidates yet, 16 totals can be
    read, and all the candidates are within the bound.
    """
    count = min(len(rows), STRIDE - 1)
    if top_k.sizes[q] or count < 4 or len(totals) < STRIDE:
        return 0
    low, high, given = read(totals, 0), read(totals, WIDTH), (1 << count) - 1
    if ((low <= top_k.bounds[q]) | (high <= top_k.bounds[q]) << WIDTH) & given != given:
        return 0
    for i in range(count):
        total = totals[i]
        before = (total > low) | (total > high) << WIDTH
        before |= ((total == low) | (total == high) << WIDTH) & ((1 << i) - 1)
        rank = np.uint32(count_bits(before & given))
        top_k.totals[q, rank], top_k.rows[q, rank] = total, rows[i]
    return count


@inlined
def _trimmed(top_k: TopK, kept_totals: Floats, size: int, bound: float) -> tuple[int, float]:
    """Return how many sorted candidates still matter, and the bound that they give."""
    if size >= top_k.k:
        ties = tie_limit(kept_totals[top_k.k - 1], top_k.tie)
        while (
            size > top_k.k + top_k.next_distance
            and kept_totals[size - 1 - top_k.next_distance] > ties
        ):
            size -= 1
        if not top_k.next_distance:
            bound = min(bound, ties)
        elif kept_totals[size - 1] > ties:
            bound = kept_totals[size - 1]
    return size, bound


@inlined
def _offer_in_order(top_k: TopK, q: int, rows: Any, totals: Floats) -> None:
    """Insert candidates one by one, keeping them sorted."""
    kept_totals, capacity, inserted = (
        top_k.totals[q],
        top_k.totals.shape[1],
        _insert_by_rank(top_k, q, rows, totals),
    )
    size, bound = top_k.sizes[q], top_k.bounds[q]
    if inserted:
        size, bound = _trimmed(top_k, kept_totals, inserted, bound)
    for i in range(inserted, len(rows)):
        total, new = totals[i], (totals[i], np.int32(rows[i]))
        if not total <= bound:
            continue
        if total < np.inf:
            at = q * capacity + (size & -STRIDE)
            while True:
                below = (-np.inf, np.int32(0))
                if at > q * capacity:
                    below = kept_totals[at - q * capacity - 1], top_k.rows[q, at - q * capacity - 1]
                _insert(top_k.totals, top_k.rows, at, below, new)
                if below[0] <= total:
                    break
                at -= STRIDE
        else:
            kept_totals[size], top_k.rows[q, size] = new
        size, bound = _trimmed(top_k, kept_totals, size + 1, bound)
        if size == capacity:
            size -= 1
            _overflow(top_k, q, kept_totals[size], bound)
            kept_totals[size] = np.inf
    top_k.sizes[q], top_k.bounds[q] = size, bound


@inlined
def approximate_kth(kept_totals: Floats, size: int, k: int) -> float:
    """Return a total that ``k`` of the first ``size``, or a few more, do not exceed."""
    least, most = simd.broadcast(np.inf), simd.broadcast(-np.inf)
    for j in range(0, size, WIDTH):
        values = read(kept_totals, j)
        least = simd.minimum(values, least)
        most = simd.maximum(simd.where(values == np.inf, -np.inf, values), most)
    low, high, under, within = simd.reduce_min(least), simd.reduce_max(most), 0, size
    threshold = np.inf
    for attempt in range(32):  # by interpolation, and by halving where that is slow
        fraction = (k + k // 64 + 1 - under) / (within - under) if attempt % 3 < 2 else 0.5
        trial, count = low + (high - low) * min(fraction, 1.0), 0
        if attempt == 5 and threshold == np.inf:  # the k-th may tie with the largest
            trial = high
        for j in range(0, size, WIDTH):
            count += count_bits(read(kept_totals, j) <= trial)
        if count < k:
            low, under = trial, count
            continue
        threshold, high, within = trial, trial, count
        if count <= k + k // 32 + 2 or high <= low:
            break
    return threshold


@jit
def _prune(top_k: TopK, q: int) -> None:
    """Tighten the bound of a query whose candidates are unsorted, and drop those past it."""
    kept_totals, rows, size, kept = top_k.totals[q], top_k.rows[q], top_k.sizes[q], np.uint32(0)
    bound = tie_limit(approximate_kth(kept_totals, size, top_k.k), top_k.tie)
    if top_k.next_distance:
        after = simd.broadcast(np.inf)
        for j in range(0, size, WIDTH):
            after = simd.minimum(
                simd.where(read(kept_totals, j) > bound, read(kept_totals, j), np.inf), after
            )
        bound = simd.reduce_min(after)
    bound = top_k.bounds[q] = min(bound, top_k.bounds[q])
    for i in range(size):
        total = kept_totals[i]
        kept_totals[i], kept_totals[kept], rows[kept] = np.inf, total, rows[i]
        kept = np.uint32(kept + (total <= bound))
    if kept < size:
        kept_totals[kept] = np.inf
    top_k.sizes[q] = kept


@inlined
def _replace_farthest(top_k: TopK, q: int, row: int, total: float) -> float:
    """Put a row in the place of the farthest candidate, if nearer; return the total that is out."""
    kept_totals, farthest = top_k.totals[q], 0
    for i in range(top_k.sizes[q]):
        farthest = i if kept_totals[i] > kept_totals[farthest] else farthest
    lost: float = max(kept_totals[farthest], total)
    if total < lost:
        kept_totals[farthest], top_k.rows[q, farthest] = total, row
    return lost


@inlined
def _append(top_k: TopK, q: int, rows: Any, totals: Floats) -> None:
    """Append the candidates that are within the bound, pruning when enough have gathered."""
    kept_totals, kept, last = top_k.totals[q], top_k.rows[q], top_k.totals.shape[1] - 1
    before = size = top_k.sizes[q]
    bound = top_k.bounds[q]
    for i in range(len(rows)):
        if size == last and totals[i] <= bound:
            # A row that is nearer than those which did not fit may tighten the bound, so it stays.
            nearer = tie_limit(totals[i], top_k.tie) < top_k.least_overflow[q]
            wanted = size >= top_k.k and (nearer or not top_k.overflows[q])
            if wanted:
                kept_totals[size], top_k.sizes[q] = np.inf, size
                _prune(top_k, q)
                before, size, bound = top_k.sizes[q], top_k.sizes[q], top_k.bounds[q]
            if size == last:
                lost = _replace_farthest(top_k, q, rows[i], totals[i]) if wanted else totals[i]
                _overflow(top_k, q, lost, bound)
                continue
        kept_totals[np.uint32(size)], kept[np.uint32(size)] = totals[i], rows[i]
        size += totals[i] <= bound
    kept_totals[size], top_k.sizes[q], interval = np.inf, size, top_k.k // 8 + 4
    while 16 * interval < size:  # ties cannot be pruned, so do not try again for every few rows
        interval *= 2
    if (size - top_k.k) // interval > (before - top_k.k) // interval and size >= top_k.k:
        _prune(top_k, q)


@inlined
def offer(top_k: TopK, q: int, rows: Any, totals: Floats) -> None:
    """Keep those of ``rows`` that are within query ``q``'s bound, and tighten it."""
    if top_k.ordered:
        _offer_in_order(top_k, q, rows, totals)
    else:
        _append(top_k, q, rows, totals)


@jit
def offer_pairs(top_k: TopK, queries: Ints, rows: Any, totals: Floats) -> None:
    """Offer each row to its query."""
    for i in range(len(rows)):
        offer(top_k, queries[i], rows[i : i + 1], totals[i:])
