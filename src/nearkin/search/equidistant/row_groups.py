"""Training rows in equidistant groups: their representatives, and each query's rows of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.search.constraints import KeyLimits, Rule
from nearkin.search.duplicates import label_rows
from nearkin.search.equidistant.keys import VaryingKeys
from nearkin.search.neighbourhood import Neighbourhood, ranges

_ROUNDS = 3


class _Entities(NamedTuple):
    """The rows that one entity key can ban from inside a group, sorted by that key."""

    column: int
    keys: Floats
    positions: Ints


class RowGroups:
    """The allowed training rows, in groups that are equally far from some queries.

    A group's *representatives* are enough of its rows that a query that may have any row of the
    group may have one of them. The k nearest representatives, with their ties, therefore name
    every group that holds one of the k nearest rows, and the next one gives the next distance.

    Parameters
    ----------
    points : the training rows, made equal in the columns that the queries do not compare
    rules : the constraints on ``points.keys``
    varying, shared_keys : the keys that may differ within a group, and what of them may not
    allowed : which rows may be neighbours; None if all may

    Attributes
    ----------
    rows : the allowed rows, by group, then ordered key, then number. A *position* counts in these.
    representatives : the rows to search, group by group
    """

    def __init__(
        self,
        points: Points,
        rules: Sequence[Rule],
        varying: VaryingKeys,
        shared_keys: Floats,
        allowed: Mask | None,
    ) -> None:
        self._rules, self._ordered, self._n_rows = rules, varying.ordered, points.n_rows
        usable = ~np.isnan(points.keys).any(axis=1)
        rows = np.flatnonzero(usable if allowed is None else usable & allowed)
        labels, first_rows = label_rows(points._replace(keys=shared_keys))
        if self._ordered is not None:
            rows = rows[np.argsort(points.keys[rows, self._ordered], kind="stable")]
        narrow = labels[rows].astype(np.min_scalar_type(len(first_rows)))  # for a radix sort
        self.rows = rows = frozen(rows[np.argsort(narrow, kind="stable")])
        groups = labels[rows].astype(np.int64)
        self._starts = np.append(0, np.cumsum(np.bincount(groups, minlength=len(first_rows))))
        self._positions = _inverse(rows, points.n_rows)

        self._entities: list[_Entities] = []
        for column in varying.entities:
            inside = np.flatnonzero(np.isnan(shared_keys[rows, column]))
            inside = inside[np.argsort(points.keys[rows[inside], column], kind="stable")]
            self._entities.append(_Entities(column, points.keys[rows[inside], column], inside))
        from_an_end = offsets = np.arange(len(rows)) - self._starts[groups]
        if varying.rule is not None and varying.rule.kind != "before":
            from_an_end = np.minimum(offsets, np.diff(self._starts)[groups] - 1 - offsets)
        chosen = self._enough_to_represent(groups, from_an_end)
        self.representatives, self._represented = rows[chosen], groups[chosen]
        self._as_representative = _inverse(self.representatives, points.n_rows)

        self._members = rows
        if self._ordered is not None:
            self._values, ranks = np.unique(points.keys[rows, self._ordered], return_inverse=True)
            self._ranks = groups * (len(self._values) + 1) + ranks
            if ((np.diff(rows) < 0) & (offsets[1:] > 0)).any():
                self._members = _sorted_blocks(rows, offsets)

    def _enough_to_represent(self, groups: Ints, from_an_end: Ints) -> Ints:
        """Return the positions, at the ends of each group, of more rows than a query can ban.

        A query bans one row by its number, and one entity for each entity key. An entity has no
        more rows among fewer candidates, so each round may shorten the ends further.
        """
        chosen = np.ones(len(groups), bool)
        for _ in range(_ROUNDS if self._entities else 1):
            needed = np.full(len(self._starts), 2)
            for _, keys, positions in self._entities:
                kept = chosen[positions]
                needed += _most_of_one_entity(keys[kept], groups[positions[kept]], len(needed))
            chosen = from_an_end < needed[groups]
        return np.flatnonzero(chosen)

    def among_representatives(self, rows: Ints) -> Ints:
        """Return where training rows are in `representatives`; -1 for the others, and for -1."""
        return self._as_representative[np.maximum(rows, -1)]

    def all_rows(
        self,
        representatives: Neighbourhood,
        keys: Floats,
        leave_out: Ints | None,
        k: int | None,
        mergeable: bool,
    ) -> Neighbourhood:
        """Turn some queries' neighbourhood among the representatives into that among all rows.

        ``keys`` are those queries'. The other arguments are as in `SearchRequest`.
        """
        query_indices, groups = (
            representatives.query_indices(),
            self._represented[representatives.rows()],
        )
        # A group's representatives are consecutive and equally far, so they are listed together.
        entries = np.flatnonzero(np.diff(query_indices * len(self._starts) + groups, prepend=-1))
        firsts, ends = self._slices(groups[entries], query_indices[entries], keys)
        if len(banned := self._banned(keys, leave_out)):
            shifts = query_indices[entries] * len(self.rows)
            sources, firsts, ends = _without(banned, firsts + shifts, ends + shifts)
            entries, firsts, ends = (
                entries[sources],
                firsts - shifts[sources],
                ends - shifts[sources],
            )
        starts = np.searchsorted(query_indices[entries], np.arange(len(representatives) + 1))
        runs = representatives.distances[entries], firsts, ends - firsts
        k = k or self._n_rows
        neighbours = Neighbourhood(k, starts, *runs, self.rows, representatives.next_distances).cut(
            k, mergeable
        )
        return neighbours if self._members is self.rows else self._in_rising_runs(neighbours)

    def _slices(self, groups: Ints, query_indices: Ints, keys: Floats) -> tuple[Ints, Ints]:
        """Return the first and end positions of the rows that the ordered key admits."""
        if self._ordered is None:
            return self._starts[groups], self._starts[groups + 1]
        limits, bases = KeyLimits.of(self._rules, keys), groups * (len(self._values) + 1)
        low = self._values.searchsorted(limits.low[:, self._ordered], "left")[query_indices]
        high = self._values.searchsorted(limits.high[:, self._ordered], "right")[query_indices]
        return self._ranks.searchsorted(bases + low), self._ranks.searchsorted(bases + high)

    def _banned(self, keys: Floats, leave_out: Ints | None) -> Ints:
        """Return ``query * len(rows) + position``, sorted, for each row that a query leaves out."""
        bases, pairs = np.arange(len(keys)) * len(self.rows), [np.empty(0, np.int64)]
        if leave_out is not None:
            positions = self._positions[np.maximum(leave_out, -1)]
            pairs.append((bases + positions)[positions >= 0])
        for column, sorted_keys, positions in self._entities:
            firsts = sorted_keys.searchsorted(keys[:, column], "left")
            counts = sorted_keys.searchsorted(keys[:, column], "right") - firsts
            pairs.append(np.repeat(bases, counts) + positions[ranges(firsts, counts)])
        return np.sort(np.concatenate(pairs))

    def _in_rising_runs(self, neighbours: Neighbourhood) -> Neighbourhood:
        """Cut each slice of positions into the fewest of `_sorted_blocks`."""
        origins = self._starts[self._starts.searchsorted(neighbours.firsts, "right") - 1]
        entries, low = np.arange(len(origins)), neighbours.firsts - origins
        high, level, blocks = low + neighbours.counts, 0, []
        while len(entries):  # low and high count blocks of this level
            left, right = low % 2 == 1, high % 2 == 1
            for taken, block in ((left, low), (right, high - 1)):
                first = level * len(self.rows) + origins[entries[taken]] + (block[taken] << level)
                blocks.append((entries[taken], first, np.full(len(first), 1 << level)))
            low, high, level = (low + 1) // 2, high // 2, level + 1
            entries, low, high = entries[low < high], low[low < high], high[low < high]
        if not blocks:
            return neighbours
        sources, firsts, counts = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(sources, kind="stable")
        starts = sources[order].searchsorted(neighbours.starts)
        runs = neighbours.distances[sources[order]], firsts[order], counts[order]
        return Neighbourhood(neighbours.k, starts, *runs, self._members, neighbours.next_distances)


def _inverse(rows: Ints, n_rows: int) -> Ints:
    """Return where each of ``n_rows`` rows is in ``rows``, or -1; row -1 also gives -1."""
    positions = np.full(n_rows + 1, -1)
    positions[rows] = np.arange(len(rows))
    return positions


def _most_of_one_entity(keys: Floats, groups: Ints, n_groups: int) -> Ints:
    """Return the most rows that one entity has in each group, for rows sorted by key and group."""
    changes = np.ones(len(keys), bool)
    changes[1:] = (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])
    firsts, most = np.flatnonzero(changes), np.zeros(n_groups, np.int64)
    np.maximum.at(most, groups[firsts], np.diff(firsts, append=len(keys)))
    return most


def _without(banned: Ints, firsts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints]:
    """Cut sorted positions out of slices. Return each remaining part's slice, first and end."""
    low, high = banned.searchsorted(firsts), banned.searchsorted(ends)
    sources, cuts = np.repeat(np.arange(len(low)), high - low + 1), ranges(low, high - low + 1)
    firsts = np.where(cuts > low[sources], banned[cuts - 1] + 1, firsts[sources])
    ends = np.where(cuts < high[sources], banned.take(cuts, mode="clip"), ends[sources])
    kept = firsts < ends
    return sources[kept], firsts[kept], ends[kept]


def _sorted_blocks(rows: Ints, offsets: Ints) -> Ints:
    """Return the levels of a merge sort tree, end to end.

    Level j is ``rows`` with each group cut into blocks of ``2 ** j``, and each block sorted. Any
    slice of a group is then a logarithmic number of rising runs, as `Neighbourhood` needs them.
    ``offsets`` is each row's position in its group.
    """
    levels, scale = np.empty((int(offsets.max() + 1).bit_length(), len(rows)), np.int64), 2**31
    levels[0] = rows
    for level in range(1, len(levels)):
        block_starts = np.arange(len(rows)) - offsets % (1 << level)
        levels[level] = np.sort(block_starts * scale + rows) % scale
    return frozen(levels.ravel())
