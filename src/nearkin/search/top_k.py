"""Each query's best candidates so far, and the bound that they put on the rest of the search.

A few candidates stay sorted by a branch-free vector insertion, so their bound is always fresh.
Many are appended, thinned now and then, and sorted last. The pool cannot grow inside a kernel:
where ties overfill it, it counts what spills, and the index searches those queries again with
enough room.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from nearkin._utils import simd as lanes
from nearkin._utils.jit import aligned, inlined, intrinsic, jit
from nearkin._utils.simd import I32, WIDTH, address, count_bits, read, repeated, shuffled
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.terms import root
from nearkin.search.duplicates import Copies
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.ties import TIE, cut_at, sort_rows

STRIDE = 16
MOST_ORDERED = 48  # room; keeping candidates sorted costs their square
_AS_THEY_ARE = np.empty((0, 0), np.int64)


class Pool(NamedTuple):
    """Candidates for a block of queries, by total (the distance to a power)."""

    k: int
    beyond: bool  # whether to keep the first candidate after the ties
    ordered: bool  # if not, candidates are appended, and sorted at the end
    power: float
    tie: float  # the ratio of totals that may tie
    totals: Floats  # (queries, room)
    rows: NDArray[np.int32]
    sizes: Ints  # (queries,)
    spills: Ints  # how many found no room...
    spilled: Floats  # ...and the least total among them
    bounds: Floats  # no row with a larger total matters

    @classmethod
    def empty(cls, k: int, beyond: bool, power: float, room: int, bounds: Floats) -> Self:
        """Make a pool for queries with the given first bounds."""
        count, room = len(bounds), -(-room // STRIDE) * STRIDE
        totals, rows = aligned((count, room)), aligned((count, room), np.int32)
        totals.fill(np.inf)
        sizes, spills = np.zeros(count, np.int64), np.zeros(count, np.int64)
        state = totals, rows, sizes, spills, np.zeros(count), bounds
        return cls(k, beyond, room <= MOST_ORDERED, power, TIE**power * (1 + 1e-13), *state)

    def neighbourhood(
        self, k: int, loose: bool, copies: Copies, leave_out: Ints
    ) -> tuple[Neighbourhood, bool]:
        """Return what was found, and whether all of it is there."""
        order = _AS_THEY_ARE
        if not self.ordered:
            order = np.argsort(self.totals[:, : self.sizes.max()], axis=1)
        count = len(self.sizes)
        room = int(self.sizes[0] + 1 if count == 1 else self.sizes.sum() + count) + 1
        starts, beyond, distances = np.empty(count + 1, np.int64), np.empty(count), np.empty(room)
        firsts, counts = np.empty(room, np.int64), np.empty(room, np.int64)
        found = np.empty(self.rows.shape[1], np.int64), starts, distances, firsts, counts, beyond
        end, whole, finite = _entries(self, order, copies, leave_out, k, loose, *found)
        if not finite:
            raise ValueError(
                "A distance is too large for a float64. Scale the columns, or lower the power p."
            )
        firsts, members = firsts[:end], copies.members
        if not len(copies.bundles):
            firsts, members = np.arange(end), firsts
        return Neighbourhood(
            k, starts, distances[:end], firsts, counts[:end], members, beyond
        ), whole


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
                repeated(builder, builder.extract_value(pair, i), STRIDE) for pair in arguments[3:]
            )
            moved = shuffled(builder, carry, old, range(STRIDE - 1, 2 * STRIDE - 1))
            tests = tests or [builder.fcmp_ordered(">", side, value) for side in (moved, old)]
            result = builder.select(tests[0], moved, builder.select(tests[1], value, old))
            builder.store(result, pointer, align=4)

    pair = types.Tuple([types.float64, types.int32])
    return types.void(totals, rows, types.int64, pair, pair), emit


@inlined
def _spill(pool: Pool, q: int, total: float, bound: float) -> None:
    """Count a candidate that found no room, forgetting earlier ones that no longer matter."""
    if pool.spills[q] == 0 or pool.spilled[q] > bound:
        pool.spills[q], pool.spilled[q] = 0, np.inf
    pool.spills[q], pool.spilled[q] = pool.spills[q] + 1, min(pool.spilled[q], total)


@inlined
def _place_by_rank(pool: Pool, q: int, rows: Any, totals: Floats) -> int:
    """Put the first 15 candidates or fewer straight into their places, and return how many.

    That takes 16 totals to read, an empty pool, and all of them within the bound.
    """
    count = min(len(rows), STRIDE - 1)
    if pool.sizes[q] or count < 4 or len(totals) < STRIDE:
        return 0
    low, high, given = read(totals, 0), read(totals, WIDTH), (1 << count) - 1
    if ((low <= pool.bounds[q]) | (high <= pool.bounds[q]) << WIDTH) & given != given:
        return 0
    for i in range(count):
        total = totals[i]
        before = (total > low) | (total > high) << WIDTH
        before |= ((total == low) | (total == high) << WIDTH) & ((1 << i) - 1)
        place = np.uint32(count_bits(before & given))
        pool.totals[q, place], pool.rows[q, place] = total, rows[i]
    return count


@inlined
def _trimmed(pool: Pool, held: Floats, size: int, bound: float) -> tuple[int, float]:
    """Return how many sorted candidates still matter, and the bound that they give."""
    if size >= pool.k:
        ties = held[pool.k - 1] * pool.tie
        while size > pool.k + pool.beyond and held[size - 1 - pool.beyond] > ties:
            size -= 1
        if not pool.beyond:
            bound = min(bound, ties)
        elif held[size - 1] > ties:
            bound = held[size - 1]
    return size, bound


@inlined
def _offer_in_order(pool: Pool, q: int, rows: Any, totals: Floats) -> None:
    held, room, placed = pool.totals[q], pool.totals.shape[1], _place_by_rank(pool, q, rows, totals)
    size, bound = pool.sizes[q], pool.bounds[q]
    if placed:
        size, bound = _trimmed(pool, held, placed, bound)
    for i in range(placed, len(rows)):
        total, new = totals[i], (totals[i], np.int32(rows[i]))
        if not total <= bound:
            continue
        if total < np.inf:
            at = q * room + (size & -STRIDE)
            while True:
                below = (-np.inf, np.int32(0))
                if at > q * room:
                    below = held[at - q * room - 1], pool.rows[q, at - q * room - 1]
                _insert(pool.totals, pool.rows, at, below, new)
                if below[0] <= total:
                    break
                at -= STRIDE
        else:
            held[size], pool.rows[q, size] = new
        size, bound = _trimmed(pool, held, size + 1, bound)
        if size == room:
            size -= 1
            _spill(pool, q, held[size], bound)
            held[size] = np.inf
    pool.sizes[q], pool.bounds[q] = size, bound


@inlined
def _near_kth(held: Floats, size: int, k: int) -> float:
    """Return a total that ``k`` of the first ``size``, or a few more, do not exceed."""
    least, most = lanes.spread(np.inf), lanes.spread(0.0)
    for j in range(0, size, WIDTH):
        values = read(held, j)
        least = lanes.smaller(values, least)
        most = lanes.larger(lanes.where(values == np.inf, 0.0, values), most)
    low, high, under, within = lanes.smallest(least), lanes.largest(most), 0, size
    found = np.inf
    for attempt in range(32):  # by interpolation, and by halving where that is slow
        share = (k + k // 64 + 1 - under) / (within - under) if attempt % 3 < 2 else 0.5
        trial, count = low + (high - low) * min(share, 1.0), 0
        for j in range(0, size, WIDTH):
            count += count_bits(read(held, j) <= trial)
        if count < k:
            low, under = trial, count
            continue
        found, high, within = trial, trial, count
        if count <= k + k // 32 + 2 or high <= low:
            break
    return found


@jit
def _thin(pool: Pool, q: int) -> None:
    """Tighten the bound of a query whose candidates are in no order, and drop those beyond it."""
    held, rows, size, kept = pool.totals[q], pool.rows[q], pool.sizes[q], np.uint32(0)
    bound = _near_kth(held, size, pool.k) * pool.tie
    if pool.beyond:
        after = lanes.spread(np.inf)
        for j in range(0, size, WIDTH):
            after = lanes.smaller(lanes.where(read(held, j) > bound, read(held, j), np.inf), after)
        bound = lanes.smallest(after)
    bound = pool.bounds[q] = min(bound, pool.bounds[q])
    for i in range(size):
        total = held[i]
        held[i], held[kept], rows[kept] = np.inf, total, rows[i]
        kept = np.uint32(kept + (total <= bound))
    if kept < size:
        held[kept] = np.inf
    pool.sizes[q] = kept


@inlined
def _append(pool: Pool, q: int, rows: Any, totals: Floats) -> None:
    held, kept, last = pool.totals[q], pool.rows[q], pool.totals.shape[1] - 1
    before = size = pool.sizes[q]
    bound = pool.bounds[q]
    for i in range(len(rows)):
        if size == last and totals[i] <= bound:
            if size >= pool.k and not pool.spills[q]:
                held[size], pool.sizes[q] = np.inf, size
                _thin(pool, q)
                before, size, bound = pool.sizes[q], pool.sizes[q], pool.bounds[q]
            if size == last:
                _spill(pool, q, totals[i], bound)
                continue
        held[np.uint32(size)], kept[np.uint32(size)] = totals[i], rows[i]
        size += totals[i] <= bound
    held[size], pool.sizes[q], often = np.inf, size, pool.k // 8 + 4
    while 16 * often < size:  # ties cannot be thinned, and must not be passed over for each row
        often *= 2
    if (size - pool.k) // often > (before - pool.k) // often and size >= pool.k:
        _thin(pool, q)


@inlined
def offer(pool: Pool, q: int, rows: Any, totals: Floats) -> None:
    """Keep those of ``rows`` that are within query ``q``'s bound, and tighten it."""
    if pool.ordered:
        _offer_in_order(pool, q, rows, totals)
    else:
        _append(pool, q, rows, totals)


@jit
def offer_pairs(pool: Pool, queries: Ints, rows: Any, totals: Floats) -> None:
    """Offer each row to its query."""
    for i in range(len(rows)):
        offer(pool, queries[i], rows[i : i + 1], totals[i:])


@inlined
def _position(members: Ints, low: int, high: int, row: int) -> int:
    """Return where ``row`` is, or would be, in a rising run of members."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if members[middle] < row else (low, middle)
    return low


@inlined
def _list_in_order(pool: Pool, order: Ints, q: int, rows: Ints) -> None:
    """List a query's rows by total and then number, so that sums over them round the same way."""
    start, last = 0, -1.0
    for place in range(pool.sizes[q]):
        i = place if pool.ordered else order[q, place]
        if pool.totals[q, i] != last:
            if place - start > 1:
                sort_rows(rows[start:place])
            start, last = place, pool.totals[q, i]
        rows[place] = pool.rows[q, i]
    sort_rows(rows[start : pool.sizes[q]])


@jit
def _entries(
    pool: Pool,
    order: Ints,
    copies: Copies,
    leave_out: Ints,
    k: int,
    loose: bool,
    rows: Ints,
    starts: Ints,
    distances: Floats,
    firsts: Ints,
    counts: Ints,
    beyond: Floats,
) -> tuple[int, bool, bool]:
    """Turn candidates into runs of rows. Queries that spilled keep their count in ``spills``."""
    at = starts[0] = 0
    whole = finite = True
    for q in range(len(pool.sizes)):
        if pool.spilled[q] > pool.bounds[q]:
            pool.spills[q] = 0
        whole &= pool.spills[q] == 0
        own = leave_out[q] if len(leave_out) else -1
        _list_in_order(pool, order, q, rows)
        for place in range(pool.sizes[q]):
            row, i = rows[place], place if pool.ordered else order[q, place]
            first, end, distance = np.int64(row), row + 1, root(pool.totals[q, i], pool.power)
            if len(copies.bundles):
                bundle = copies.bundles[row]
                first, end = copies.starts[bundle], copies.starts[bundle + 1]
                if own >= 0 and copies.bundles[own] == bundle:  # the runs before it and after it
                    hole = _position(copies.members, first, end, own)
                    distances[at], firsts[at], counts[at] = distance, first, hole - first
                    at += hole > first
                    first = hole + (hole < end and copies.members[hole] == own)
            elif row == own:
                continue
            distances[at], firsts[at], counts[at] = distance, first, end - first
            at += end > first
        end = cut_at(distances, counts, starts[q], at, k, loose)
        beyond[q] = distances[end] if pool.beyond and end < at else np.inf
        finite &= end == starts[q] or distances[end - 1] < np.inf
        at = starts[q + 1] = end
    return at, whole, finite
