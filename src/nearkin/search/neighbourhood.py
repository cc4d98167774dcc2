"""The result of every search: each query's nearest rows, with all that tie with the k-th."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen
from nearkin._utils.typing import Floats, Ints
from nearkin.search import ties as tie_rule

_NO_LABELS, _NO_VALUES = frozen(np.empty(0, np.int32)), frozen(np.empty((0, 1)))


class Ties(NamedTuple):
    """The tie group of each entry."""

    before: Ints  # rows nearer than the group
    size: Ints  # rows in the group
    distance: Floats  # the group's smallest


def ranges(firsts: Ints, counts: Ints) -> Ints:
    """Return ``range(first, first + count)`` for each pair, end to end."""
    shifts: Ints = (firsts - counts.cumsum() + counts).repeat(counts)
    return shifts + np.arange(len(shifts))


def covered(firsts: Ints, counts: Ints) -> Ints:
    """Return the union of some `ranges`, which may overlap, in rising order."""
    order = np.argsort(firsts)
    ends = (firsts + counts)[order]
    fresh = np.maximum(firsts[order], np.maximum.accumulate(np.append(0, ends))[:-1])
    return ranges(fresh, np.maximum(ends - fresh, 0))


def _starts(counts: Ints | list[int]) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


class Neighbourhood:
    """The neighbours of a batch of queries, nearest first.

    Tie groups form from the nearest row outward, each holding the distances within a relative
    1e-9 of its smallest. A query keeps every group that starts among its ``k`` nearest rows, so it
    may hold more than ``k`` rows, or fewer where few are eligible.

    The layout is that of a CSR matrix: query ``q`` has the entries ``starts[q] : starts[q + 1]``.
    An *entry* is a run of rows, ``members[first : first + count]`` in rising order, that agree in
    every column that the query compares, so that twenty thousand of them cost one entry. They may
    differ where the query has a missing value or an unseen category, in a column of weight 0, and
    in their keys. In a column of many categories they may hold different ones that cost the same
    to mismatch. A search that is asked for ``identical`` rows gives none of these differences.

    Attributes
    ----------
    k : int
        The number of neighbours asked for; after a radius search, the number of training rows.
    starts : ndarray of shape (queries + 1,)
        Where each query's entries start.
    distances, firsts, counts : ndarray of shape (entries,)
        Each entry's distance, its start in ``members``, and its number of rows.
    members : ndarray
        Training row numbers.
    next_distances : ndarray of shape (queries,)
        The distance of the nearest row after the last tie group, if it was asked for and there is
        one; otherwise infinity.
    """

    __slots__ = "counts", "distances", "firsts", "k", "members", "next_distances", "starts"

    def __init__(
        self,
        k: int,
        starts: Ints,
        distances: Floats,
        firsts: Ints,
        counts: Ints,
        members: Ints,
        next_distances: Floats,
    ) -> None:
        self.k, self.starts, self.distances = k, starts, distances
        self.next_distances = next_distances
        self.firsts, self.counts, self.members = firsts, counts, frozen(members)

    @classmethod
    def empty(cls, k: int) -> Self:
        """Return the neighbourhood of no queries."""
        ints, floats = np.empty(0, np.int64), np.empty(0)
        return cls(k, np.zeros(1, np.int64), floats, ints, ints, ints, floats)

    def __len__(self) -> int:
        return len(self.next_distances)

    def __reduce__(self) -> tuple[Any, ...]:
        entries = self.distances, self.firsts, self.counts
        return type(self), (self.k, self.starts, *entries, self.members, self.next_distances)

    def query_indices(self) -> Ints:
        """Return the position of the query that each entry belongs to."""
        return np.arange(len(self)).repeat(self.starts[1:] - self.starts[:-1])

    def rows(self) -> Ints:
        """Return the lowest row number of each entry: after `expand`, its only one."""
        return self.members.take(self.firsts)

    def row_counts(self) -> Ints:
        """Return the number of rows that each query holds."""
        row_counts = np.zeros(len(self), np.int64)
        tie_rule.count_rows(self.starts, self.counts, row_counts)
        return row_counts

    def ties(self) -> Ties:
        """Return the tie group of each entry."""
        size = len(self.counts)
        ties = Ties(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size))
        tie_rule.find_tie_groups(self.starts, self.distances, self.counts, *ties)
        return ties

    def tie_fractions(self) -> Floats:
        """Return how much each row of each entry counts: 1, except in a tie for the k-th neighbour.

        If five rows tie for the last two of the k, each of them counts 2/5.
        """
        before, size, _ = self.ties()
        return np.minimum(size, self.k - before) / size

    def cut(self, k: int, mergeable: bool = False) -> Self:
        """Return the neighbourhood of a smaller ``k``.

        A ``mergeable`` cut also keeps the rows that could join the last tie in a later `merge`.
        """
        starts, next_distances = np.empty_like(self.starts), self.next_distances.copy()
        entries = self.distances, self.firsts, self.counts
        kept = np.empty_like(entries[0]), np.empty_like(entries[1]), np.empty_like(entries[2])
        end = tie_rule.cut(self.starts, *entries, k, mergeable, starts, *kept, next_distances)
        distances, firsts, counts = kept[0][:end], kept[1][:end], kept[2][:end]
        return type(self)(k, starts, distances, firsts, counts, self.members, next_distances)

    def take(self, queries: Ints | slice) -> Self:
        """Return the neighbourhoods of some of the queries."""
        sizes = np.diff(self.starts)[queries]
        return self._pick(_starts(sizes), ranges(self.starts[:-1][queries], sizes), queries)

    def _pick(self, starts: Ints, entries: Ints, queries: Ints | slice) -> Self:
        picked = self.distances[entries], self.firsts[entries], self.counts[entries]
        return type(self)(self.k, starts, *picked, self.members, self.next_distances[queries])

    def by_entry(self, entries: Ints | slice = slice(None)) -> Self:
        """Return each entry as a query of its own, so that `sum` and `tally` go by entry."""
        picked = self.distances[entries], self.firsts[entries], self.counts[entries]
        count = len(picked[0])
        return type(self)(1, np.arange(count + 1), *picked, self.members, np.full(count, np.inf))

    def entry_sums(self, values: Floats) -> Floats:
        """Return what each entry's rows of (n, t) ``values`` add up to."""
        sums, runs = values.take(self.rows(), 0), np.flatnonzero(self.counts > 1)
        sums[runs] = self.by_entry(runs).sum(np.ones(len(runs)), values)
        return sums

    def entry_votes(
        self, labels: NDArray[np.int32], n_classes: int, row_weights: Floats | None = None
    ) -> Floats:
        """Return each entry's rows, or their weight, in each of a few classes."""
        rows, runs = self.rows(), np.flatnonzero(self.counts > 1)
        votes = np.eye(n_classes).take(labels.take(rows), 0)
        if row_weights is not None:
            votes *= row_weights.take(rows)[:, None]
        votes[runs] = self.by_entry(runs).tally(np.ones(len(runs)), labels, n_classes, row_weights)
        return votes

    def expand(self) -> Self:
        """Return the same neighbourhood with an entry for every row."""
        if not np.count_nonzero(self.counts != 1):
            return self
        firsts, starts = ranges(self.firsts, self.counts), _starts(self.counts)[self.starts]
        distances, ones = np.repeat(self.distances, self.counts), np.ones_like(firsts)
        return type(self)(
            self.k, starts, distances, firsts, ones, self.members, self.next_distances
        )

    def compact(self, offset: int = 0) -> Self:
        """Return a copy that holds only the members it needs, with ``offset`` added to them."""
        needed = covered(self.firsts, self.counts)
        moved, members = np.searchsorted(needed, self.firsts), self.members[needed] + offset
        entries = self.distances, moved, self.counts
        return type(self)(self.k, self.starts, *entries, members, self.next_distances)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the neighbourhoods of several batches of queries, one after another."""
        if len(parts) == 1:
            return parts[0]
        parts = [p.compact() if len(p.members) > len(p.firsts) * 2 else p for p in parts]
        shifts = _starts([len(part.members) for part in parts])
        return cls(
            parts[0].k,
            _starts(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.distances for part in parts]),
            np.concatenate([p.firsts + shift for p, shift in zip(parts, shifts, strict=False)]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.members for part in parts]),
            np.concatenate([part.next_distances for part in parts]),
        )

    @classmethod
    def merge(cls, shards: Sequence[Self], mergeable: bool = False) -> Self:
        """Return the neighbourhood of the same queries among all the rows of disjoint shards.

        Each shard must have been searched with ``mergeable=True``. Pass that here too if the
        result is to be merged again.
        """
        count, whole = len(shards[0]), cls.concatenate(shards)
        query_indices = whole.query_indices() % max(count, 1)
        starts = _starts(np.bincount(query_indices, minlength=count))
        merged = whole._pick(starts, np.lexsort((whole.distances, query_indices)), slice(count))
        merged.next_distances = whole.next_distances.reshape(len(shards), count).min(axis=0)
        return merged.cut(whole.k, mergeable)

    def nearest(self, pad_row: int) -> tuple[Floats, Ints]:
        """Return (queries, k) distances and rows, the lowest row number first among ties.

        Tied rows show their group's distance. A query with fewer than k neighbours is padded with
        infinity and ``pad_row``.
        """
        distances, rows = np.empty((len(self), self.k)), np.empty((len(self), self.k), np.int64)
        self.write_nearest(pad_row, np.arange(len(self)), distances, rows)
        return distances, rows

    def write_nearest(self, pad_row: int, positions: Ints, distances: Floats, rows: Ints) -> None:
        """Write `nearest` into the given rows of two larger arrays."""
        entries = self.distances, self.firsts, self.counts
        tie_rule.nearest(self.starts, *entries, self.members, pad_row, positions, distances, rows)

    def sum(self, weights: Floats, values: Floats) -> Floats:
        """Return each query's sum of its rows' (n, t) ``values``, times their entry's weight."""
        return self._add_up(weights, _NO_LABELS, frozen(values, float), values.shape[1])

    def tally(
        self,
        weights: Floats,
        labels: NDArray[np.int32],
        n_classes: int,
        row_weights: Floats | None = None,
    ) -> Floats:
        """Return each query's vote for each class: entries' weights times rows' weights."""
        values = _NO_VALUES if row_weights is None else frozen(row_weights, float)[:, None]
        return self._add_up(weights, frozen(labels, np.int32), values, n_classes)

    def _add_up(
        self, weights: Floats, labels: NDArray[np.int32], values: Floats, width: int
    ) -> Floats:
        sums, span = np.zeros((len(self), width)), max(128, 4 * width)
        spans = len(self.members) // span + 1
        cache = span, np.empty((spans, width)), np.zeros(spans, bool)
        entries = self.firsts, self.counts, frozen(weights, float)
        tie_rule.add_up(self.starts, *entries, self.members, labels, values, *cache, sums)
        return sums
