"""Let each entity, such as a house that was sold twice, be at most one of a query's neighbours.

An entity is represented by its nearest eligible row. Among equally near ones the choice is as good
as random, but is made by a hash of their contents, so it does not depend on the order of the rows.

The ordinary search is asked for more rows than k, and the repeats are dropped. Where that leaves
too few, it is asked for more again, and in the end `EntityScan` takes over.
"""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, jit
from nearkin._utils.parallel import map_tasks, spans
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.entity_scan import EntityScan
from nearkin.distances.points import Points
from nearkin.search import Index, Neighbourhood, SearchRequest, Visit
from nearkin.search.request import BlockSearch, search_subset
from nearkin.search.ties import group_at

MOST_TIED = 1000
"""A tie among more entities than this is kept whole, so that it costs no more than a small one."""

_WIDENING = 4

_HASHED_ROWS = 2**15  # at once, so that they stay in the cache


class Entities(NamedTuple):
    """The entity of each training row.

    Attributes
    ----------
    codes : (rows,) int64
        From 0. A row without an identifier is an entity of its own.
    priorities : (rows,) int64
        Of an entity's equally near rows, the one with the lowest stands for it.
    n_entities : int
        The number of entities.
    """

    codes: Ints
    priorities: Ints
    n_entities: int

    @classmethod
    def of(cls, keys: Floats, points: Points, targets: Floats) -> Self:
        """Read the rows' `entity_keys`. Their points and targets decide the priorities."""
        digests = _mix(row_digests(points, targets) ^ row_digests(Points.of(keys[:, None]), keys))
        order = np.argsort(digests, kind="stable")
        # Each copy of a row draws a priority of its own, so that every row is as likely to win.
        copies = np.arange(len(order)) - digests[order].searchsorted(digests[order])
        digests[order] += _mix(copies.astype(np.uint64))
        return cls.with_priorities(keys, _mix(digests).view(np.int64))

    @classmethod
    def with_priorities(cls, keys: Floats, priorities: Ints) -> Self:
        """Number the entities of rows whose priorities are known."""
        distinct, codes = np.unique(keys, return_inverse=True, equal_nan=False)
        return cls(frozen(codes, np.int64), frozen(priorities), len(distinct))

    def take(self, rows: Ints) -> Self:
        """Return the entities of some of the rows."""
        return self.with_priorities(self.codes[rows].astype(float), self.priorities[rows])


def row_digests(points: Points, targets: Floats) -> NDArray[np.uint64]:
    """Return a hash of each row and its target, which does not depend on the columns' order."""
    digests = np.zeros(points.n_rows, np.uint64)
    columns = [values for block in (*points, targets[:, None] + 0.5) for values in block.T]

    def add_up(rows: slice) -> None:
        for values in columns:
            floats = np.add(values[rows], 0.0, dtype=float)  # without a negative zero
            digests[rows] += _mix(np.nan_to_num(floats, copy=False, nan=np.pi).view(np.uint64))

    map_tasks(add_up, spans(points.n_rows, _HASHED_ROWS), _HASHED_ROWS * len(columns) * 5e-9)
    return digests


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


class OnePerEntityIndex:
    """Searches as `Index.search_blocks` does, but counts each entity once.

    Parameters
    ----------
    search, scan : BlockSearch
        The ordinary search of the rows, and that of an `EntityScan` of them.
    entities : Entities
    """

    def __init__(self, search: BlockSearch, scan: BlockSearch, entities: Entities) -> None:
        self._search, self._scan, self.entities = search, scan, entities

    @classmethod
    def of(cls, index: Index, entities: Entities) -> Self:
        """Return the index that searches the rows of another."""
        scan = EntityScan(index.corpus, entities.codes, entities.priorities)
        return cls(index.search_blocks, scan.search_blocks, entities)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Call ``visit(positions, neighbours)`` on blocks of the queries, from any thread."""
        if request.k is None:
            self._search(request, visit)
        else:
            self._search_wider(request.k * 5 // 4 + 8, request, visit)

    def _search_wider(self, width: int, request: SearchRequest, visit: Visit) -> None:
        """Search for ``width`` rows, and again for the queries that see too few entities."""
        k, n_rows = request.k, len(self.entities.codes)
        assert k is not None
        retries: list[tuple[Ints, int]] = []

        def thin(positions: Ints, wide: Neighbourhood) -> None:
            neighbours, is_done = _nearest_of_each(wide, self.entities, k, request.mergeable)
            if not request.next_distance:
                neighbours.next_distances = np.full(len(positions), np.inf)
            if not is_done.all():
                retries.append((positions[~is_done], int(wide.row_counts()[~is_done].max())))
                positions, neighbours = positions[is_done], neighbours.take(np.flatnonzero(is_done))
            if len(positions):
                visit(positions, neighbours)
                if request.progress:
                    request.progress(len(positions))

        self._search(
            request._replace(k=min(width, n_rows), next_distance=True, progress=None), thin
        )
        if not retries:
            return
        positions = np.sort(np.concatenate([positions for positions, _ in retries]))
        wider = _WIDENING * max(seen for _, seen in retries)
        # That is, cheaper than bounding a box for every entity.
        is_cheaper = wider <= max(self.entities.n_entities // 4, 6 * k + 40)
        search = partial(self._search_wider, wider) if is_cheaper else self._scan_entities
        search_subset(search, request, positions, visit)

    def _scan_entities(self, request: SearchRequest, visit: Visit) -> None:
        k = request.k
        assert k is not None

        def cut(positions: Ints, wide: Neighbourhood) -> None:
            visit(positions, _nearest_of_each(wide, self.entities, k, True)[0])

        if request.mergeable:
            self._scan(request._replace(k=2 * k + 1), cut)
        else:
            self._scan(request, visit)


def merge_entities(
    shards: Sequence[Neighbourhood], entities: Entities, mergeable: bool
) -> Neighbourhood:
    """Do as `Neighbourhood.merge` does, where an entity may have rows in several shards."""
    parts = [copy(part) for part in shards]
    for part in parts:
        part.k = len(entities.codes) + 1  # so that nothing is cut before the repeats are dropped
    return _nearest_of_each(Neighbourhood.merge(parts), entities, shards[0].k, mergeable)[0]


def _nearest_of_each(
    wide: Neighbourhood, entities: Entities, k: int, mergeable: bool
) -> tuple[Neighbourhood, Mask]:
    """Return the k nearest entities in a wider search, and whether it reached past them.

    ``wide`` must have its next distances. A ``mergeable`` result holds the next entity as well,
    since its distance alone would not tell whether another shard has a nearer row of it.
    """
    sizes = np.minimum(wide.row_counts(), k + 2 * MOST_TIED)
    size = int(sizes.sum()) + len(wide.counts)
    starts, is_done = np.zeros_like(wide.starts), np.isinf(wide.next_distances)
    distances, (firsts, counts) = np.empty(size), np.empty((2, size), np.int64)
    kept = distances, firsts, counts
    scratch = np.zeros((2, entities.n_entities), np.int64)
    entries = wide.distances, wide.firsts, wide.counts, wide.members
    _drop_repeats(
        wide.starts,
        *entries,
        entities.codes,
        entities.priorities,
        k,
        scratch,
        starts,
        *kept,
        is_done,
    )
    distances, firsts, counts = kept[0][: starts[-1]], kept[1][: starts[-1]], kept[2][: starts[-1]]
    thinned = Neighbourhood(k, starts, distances, firsts, counts, wide.members, wide.next_distances)
    return thinned if mergeable else thinned.cut(k), is_done


@jit
def _drop_repeats(
    starts: Ints,
    distances: Floats,
    firsts: Ints,
    counts: Ints,
    members: Ints,
    codes: Ints,
    priorities: Ints,
    k: int,
    scratch: Ints,
    new_starts: Ints,
    new_distances: Floats,
    new_firsts: Ints,
    new_counts: Ints,
    is_done: Mask,
) -> None:
    """Copy each entity's nearest row, tie group by tie group, up to the first one past the k-th."""
    seen_by, slots, out = scratch[0], scratch[1], 0
    for q in range(len(is_done)):
        start, n_kept = starts[q], 0
        while start < starts[q + 1]:
            end, size = group_at(distances, counts, start, starts[q + 1])
            group = out
            for entry in range(start, end):
                for at in range(firsts[entry], firsts[entry] + counts[entry]):
                    if out - group > MOST_TIED:
                        break
                    entity = codes[members[at]]
                    if seen_by[entity] != q + 1:
                        seen_by[entity], slots[entity] = q + 1, out
                        new_distances[out], new_firsts[out] = distances[entry], at
                        new_counts[out], out = 1, out + 1
                    elif slots[entity] >= group:
                        rival = members[new_firsts[slots[entity]]]
                        if priorities[members[at]] < priorities[rival]:
                            new_firsts[slots[entity]] = at
            is_past, is_whole = n_kept >= k and out > group, out - group > MOST_TIED
            n_kept += size if is_whole else out - group
            if is_whole:
                out = group
                for entry in range(start, end):
                    new_distances[out], new_firsts[out] = distances[entry], firsts[entry]
                    new_counts[out], out = counts[entry], out + 1
            start = end
            if is_past or (is_whole and n_kept >= k):
                is_done[q] = True
                if not is_past and end < starts[q + 1]:  # only its distance is wanted
                    new_distances[out], new_firsts[out] = distances[end], firsts[end]
                    new_counts[out], out = counts[end], out + 1
                break
        new_starts[q + 1] = out
