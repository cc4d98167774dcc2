"""The tie rule, and the compiled loops behind the methods of `Neighbourhood`."""

from typing import Any

import numpy as np

from nearkin._utils.jit import inlined, jit
from nearkin._utils.simd import prefetch_row
from nearkin._utils.typing import Floats, Ints

TIE = 1 + 1e-9
"""A distance ties with a group if it is at most this times the group's smallest."""


@inlined
def tie_limit(value: float, ratio: float) -> float:
    """Return the largest value that ties with one, which for inner products may be negative."""
    return value * (ratio if value >= 0.0 else 2.0 - ratio)


@inlined
def group_at(distances: Floats, counts: Ints, start: int, stop: int) -> tuple[int, int]:
    """Return where the tie group that starts at an entry ends, and its number of rows."""
    limit, end, size = tie_limit(distances[start], TIE), start + 1, counts[start]
    while end < stop and distances[end] <= limit:
        end, size = end + 1, size + counts[end]
    return end, size


@inlined
def cut_at(distances: Floats, counts: Ints, start: int, stop: int, k: int, mergeable: bool) -> int:
    """Return the end of the entries that hold the ``k`` nearest rows and all that tie with them.

    With ``mergeable``, the last tie group starts at the k-th row itself, which keeps every row that
    could belong to that group once the rows of other shards are merged in.
    """
    n_rows = 0
    while start < stop and n_rows < k:
        if mergeable and n_rows + counts[start] < k:
            start, size = start + 1, counts[start]
        else:
            start, size = group_at(distances, counts, start, stop)
        n_rows += size
    return start


@jit
def count_rows(starts: Ints, counts: Ints, row_counts: Ints) -> None:
    """Add up each query's rows."""
    for q in range(len(row_counts)):
        for entry in range(starts[q], starts[q + 1]):
            row_counts[q] += counts[entry]


@jit
def find_tie_groups(
    starts: Ints, distances: Floats, counts: Ints, before: Ints, sizes: Ints, smallest: Floats
) -> None:
    """Write the fields of `Ties` for each entry."""
    for q in range(len(starts) - 1):
        start, n_rows = starts[q], 0
        while start < starts[q + 1]:
            end, size = group_at(distances, counts, start, starts[q + 1])
            for entry in range(start, end):
                before[entry], sizes[entry], smallest[entry] = n_rows, size, distances[start]
            start, n_rows = end, n_rows + size


@jit
def cut(
    starts: Ints,
    distances: Floats,
    firsts: Ints,
    counts: Ints,
    k: int,
    mergeable: bool,
    new_starts: Ints,
    new_distances: Floats,
    new_firsts: Ints,
    new_counts: Ints,
    next_distances: Floats,
) -> int:
    """Copy the entries that `cut_at` keeps, update ``next_distances``, and return how many."""
    at = new_starts[0] = 0
    for q in range(len(starts) - 1):
        end = cut_at(distances, counts, starts[q], starts[q + 1], k, mergeable)
        if end < starts[q + 1]:
            next_distances[q] = min(next_distances[q], distances[end])
        for entry in range(starts[q], end):
            new_distances[at] = distances[entry]
            new_firsts[at], new_counts[at] = firsts[entry], counts[entry]
            at += 1
        new_starts[q + 1] = at
    return at


@inlined
def _sift(heap: Ints, size: int, row: int, at: int) -> None:
    """Sift ``row`` down a max-heap of ``size`` rows, starting from position ``at``."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= row:
            break
        heap[at], at = heap[child], child
    heap[at] = row


@inlined
def sort_rows(rows: Ints) -> None:
    """Heapsort in place. NumPy's sort cannot be called where nothing may be allocated."""
    for at in range(len(rows) // 2 - 1, -1, -1):
        _sift(rows, len(rows), rows[at], at)
    for size in range(len(rows) - 1, 0, -1):
        row, rows[size] = rows[size], rows[0]
        _sift(rows, size, row, 0)


@inlined
def _lowest_rows(firsts: Ints, counts: Ints, members: Ints, out: Ints) -> None:
    """Fill ``out`` with the lowest row numbers of some entries, in order."""
    for i in range(len(out)):
        out[i] = 2**62
    for entry in range(len(firsts)):
        for member in range(firsts[entry], firsts[entry] + counts[entry]):
            if members[member] >= out[0]:
                break
            _sift(out, len(out), members[member], 0)
    sort_rows(out)


@jit
def nearest(
    starts: Ints,
    distances: Floats,
    firsts: Ints,
    counts: Ints,
    members: Ints,
    pad_row: int,
    positions: Ints,
    out_distances: Floats,
    out_rows: Ints,
) -> None:
    """Write exactly k rows for each query; see `Neighbourhood.nearest`."""
    k = out_rows.shape[1]
    for i, q in enumerate(positions):
        if i + 4 < len(positions):
            prefetch_row(out_distances, positions[i + 4])
            prefetch_row(out_rows, positions[i + 4])
        start, rank = starts[i], 0
        while start < starts[i + 1] and rank < k:
            end, size = group_at(distances, counts, start, starts[i + 1])
            if size == 1:
                out_distances[q, rank], out_rows[q, rank] = (
                    distances[start],
                    members[firsts[start]],
                )
            else:
                size = min(size, k - rank)
                rows = out_rows[q, rank : rank + size]
                _lowest_rows(firsts[start:end], counts[start:end], members, rows)
                for j in range(rank, rank + size):
                    out_distances[q, j] = distances[start]
            start, rank = end, rank + size
        for j in range(rank, k):
            out_distances[q, j], out_rows[q, j] = np.inf, pad_row


@inlined
def _add_row(row: int, weight: float, labels: Any, values: Floats, sums: Floats) -> None:
    if len(labels):
        sums[labels[row]] += weight * values[row, 0] if len(values) else weight
    else:
        for j in range(len(sums)):
            sums[j] += weight * values[row, j]


@jit
def add_up(
    starts: Ints,
    firsts: Ints,
    counts: Ints,
    weights: Floats,
    members: Ints,
    labels: Any,
    values: Floats,
    span: int,
    span_sums: Floats,
    is_summed: Any,
    sums: Floats,
) -> None:
    """Add up each query's weighted values or, given ``labels``, its votes for each class.

    Long entries recur from query to query, so the sum of each ``span`` members is cached.
    """
    for q in range(len(starts) - 1):
        for entry in range(starts[q], starts[q + 1]):
            at, end = firsts[entry], firsts[entry] + counts[entry]
            while at < end and weights[entry] != 0.0:
                if end - at < span or at % span:
                    _add_row(members[at], weights[entry], labels, values, sums[q])
                    at += 1
                    continue
                part = span_sums[at // span]
                if not is_summed[at // span]:
                    is_summed[at // span] = True
                    for j in range(len(part)):
                        part[j] = 0.0
                    for member in range(at, at + span):
                        _add_row(members[member], 1.0, labels, values, part)
                for j in range(len(part)):
                    sums[q, j] += weights[entry] * part[j]
                at += span
