"""Turn a finished `TopK` into a `Neighbourhood`: sort, restore duplicates, and cut at k."""

import numpy as np

from nearkin._utils.jit import inlined, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.terms import root
from nearkin.search.duplicates import DuplicateGroups
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.ties import cut_at, sort_rows
from nearkin.search.top_k import TopK

_ALREADY_SORTED = np.empty((0, 0), np.int64)


def to_neighbourhood(
    top_k: TopK, k: int, mergeable: bool, duplicates: DuplicateGroups, leave_out: Ints
) -> tuple[Neighbourhood, bool]:
    """Return the neighbours, and whether they are complete: no query overflowed its capacity.

    ``leave_out`` has a row for each query, or is empty.
    """
    order = _ALREADY_SORTED
    if not top_k.ordered:
        order = np.argsort(top_k.totals[:, : top_k.sizes.max()], axis=1)
    count = len(top_k.sizes)
    capacity = (top_k.sizes.item() if count == 1 else int(top_k.sizes.sum())) + count + 1
    starts, next_distances = np.empty(count + 1, np.int64), np.empty(count)
    distances, rows = np.empty(capacity), np.empty(top_k.rows.shape[1], np.int64)
    firsts, counts = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    outputs = rows, starts, distances, firsts, counts, next_distances
    end, complete, finite = _entries(top_k, order, duplicates, leave_out, k, mergeable, *outputs)
    if not finite:
        raise ValueError(
            "A distance is too large for a float64. Scale the columns, or lower the power p."
        )
    firsts, members = firsts[:end], duplicates.members
    if not len(duplicates.labels):
        firsts, members = np.arange(end), firsts
    neighbours = Neighbourhood(
        k, starts, distances[:end], firsts, counts[:end], members, next_distances
    )
    return neighbours, complete


@inlined
def _position(members: Ints, low: int, high: int, row: int) -> int:
    """Return where ``row`` is, or would be, in a rising run of members."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if members[middle] < row else (low, middle)
    return low


@inlined
def _list_in_order(top_k: TopK, order: Ints, q: int, rows: Ints) -> None:
    """List a query's rows by total and then number, so that sums over them round the same way."""
    start, last = 0, -1.0
    for rank in range(top_k.sizes[q]):
        i = rank if top_k.ordered else order[q, rank]
        if top_k.totals[q, i] != last:
            if rank - start > 1:
                sort_rows(rows[start:rank])
            start, last = rank, top_k.totals[q, i]
        rows[rank] = top_k.rows[q, i]
    sort_rows(rows[start : top_k.sizes[q]])


@jit
def _entries(
    top_k: TopK,
    order: Ints,
    duplicates: DuplicateGroups,
    leave_out: Ints,
    k: int,
    mergeable: bool,
    rows: Ints,
    starts: Ints,
    distances: Floats,
    firsts: Ints,
    counts: Ints,
    next_distances: Floats,
) -> tuple[int, bool, bool]:
    """Write each query's entries, cut at k. Queries that overflowed keep their count.

    Returns the number of entries, whether no query overflowed, and whether no distance did.
    """
    at = starts[0] = 0
    complete = finite = True
    for q in range(len(top_k.sizes)):
        if top_k.least_overflow[q] > top_k.bounds[q]:
            top_k.overflows[q] = 0
        complete &= top_k.overflows[q] == 0
        own = leave_out[q] if len(leave_out) else -1
        _list_in_order(top_k, order, q, rows)
        for rank in range(top_k.sizes[q]):
            row, i = rows[rank], rank if top_k.ordered else order[q, rank]
            first, end, distance = np.int64(row), row + 1, root(top_k.totals[q, i], top_k.power)
            if len(duplicates.labels):
                group = duplicates.labels[row]
                first, end = duplicates.starts[group], duplicates.starts[group + 1]
                if own >= 0 and duplicates.labels[own] == group:  # the runs before it and after it
                    hole = _position(duplicates.members, first, end, own)
                    distances[at], firsts[at], counts[at] = distance, first, hole - first
                    at += hole > first
                    first = hole + (hole < end and duplicates.members[hole] == own)
            elif row == own:
                continue
            distances[at], firsts[at], counts[at] = distance, first, end - first
            at += end > first
        end = cut_at(distances, counts, starts[q], at, k, mergeable)
        next_distances[q] = distances[end] if top_k.next_distance and end < at else np.inf
        finite &= end == starts[q] or max(distances[end - 1], -distances[starts[q]]) < np.inf
        at = starts[q + 1] = end
    return at, complete, finite
