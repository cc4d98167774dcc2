"""Search without the training rows of each query's own entity.

A query that names entities has their keys after those of the constraints, in ``Points.keys``.
They travel with it to every shard, which looks up its own rows. The search is then exact, by the
cheapest of three ways: one row is left out by the index itself; a few are removed from a search
for that many more neighbours; and many are masked, in a search for their queries alone.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood
from nearkin.search.neighbourhood import ranges
from nearkin.table.entities import EntityIndex

Visit = Callable[[Ints, Neighbourhood], object]

_MOST_REMOVED = 1024  # an entity with more rows is masked
_BLOCK_PAIRS = 2**20  # of a query and a row to leave out


def with_entities(queries: Points, keys: Floats) -> Points:
    """Return the queries with their entities' keys, unless none of them has one."""
    if np.isnan(keys).all():
        return queries
    return queries._replace(keys=np.hstack([queries.keys, keys]))


class EntitySearch:
    """A search that leaves out the rows that share an entity with each query.

    Parameters
    ----------
    each : callable
        The ordinary search, with the arguments of `Index.each`.
    index : EntityIndex
        Of the rows that it searches.
    """

    def __init__(self, each: Callable[..., None], index: EntityIndex) -> None:
        self._each, self._index = each, index

    def each(
        self, queries: Points, visit: Visit, leave_out: Ints | None = None, **options: Any
    ) -> None:
        """Search as `Index.each` does, for queries that come from `with_entities`."""
        keys, entities = np.hsplit(queries.keys, [-self._index.width])
        queries = queries._replace(keys=np.ascontiguousarray(keys))
        own = np.full(queries.n_rows, -1) if leave_out is None else leave_out
        self._mask_large(queries, visit, own, *self._index.find(entities), options)

    def search(self, queries: Points, k: int | None, **options: Any) -> Neighbourhood:
        """Return the neighbourhoods of all the queries, in order."""
        parts: list[tuple[Ints, Neighbourhood]] = []
        self.each(queries, lambda *part: parts.append(part), k=k, **options)
        if not parts:
            return Neighbourhood.empty(k or 0)
        positions, hoods = zip(*parts, strict=True)
        return Neighbourhood.concatenate(hoods).take(np.argsort(np.concatenate(positions)))

    def _mask_large(
        self,
        queries: Points,
        visit: Visit,
        own: Ints,
        firsts: Ints,
        counts: Ints,
        options: dict[str, Any],
    ) -> None:
        """Search for the queries of each large entity in turn, and for all the others at once."""
        index, positions = self._index, np.arange(queries.n_rows)
        largest = positions, counts.argmax(1)
        large = counts[largest] > _MOST_REMOVED
        for group in _groups(np.where(large, firsts[largest], -1)):
            if not large[group[0]]:
                for block in _groups(counts[group].sum(1).cumsum() // _BLOCK_PAIRS):
                    some = group[block]
                    excluded = self._pairs(own[some], firsts[some], counts[some])
                    self._remove(queries.take(some), _at(visit, some), *excluded, options)
                continue
            entity, allowed = (group[0], largest[1][group[0]]), options.get("allowed")
            allowed = np.ones(index.n_rows, bool) if allowed is None else allowed.copy()
            allowed[index.rows[firsts[entity] : firsts[entity] + counts[entity]]] = False
            others = counts[group]
            others[:, entity[1]] = 0
            found = own[group], firsts[group], others, options | {"allowed": allowed}
            self._mask_large(queries.take(group), _at(visit, group), *found)

    def _pairs(self, own: Ints, firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """Return how many rows each query must do without, and those rows, in rising order."""
        n_rows, positions = self._index.n_rows, np.arange(len(own))
        rows = self._index.rows[ranges(firsts.ravel(), counts.ravel())]
        shared = np.repeat(positions, counts.sum(1)) * n_rows + rows
        owners, rows = np.divmod(np.union1d(shared, (positions * n_rows + own)[own >= 0]), n_rows)
        return np.bincount(owners, minlength=len(own)), rows

    def _remove(
        self, queries: Points, visit: Visit, sizes: Ints, rows: Ints, options: dict[str, Any]
    ) -> None:
        """Search for queries with a similar number of rows to leave out together."""
        firsts = sizes.cumsum() - sizes
        for group in _groups(np.where(sizes > 1, np.log2(sizes.clip(1)) // 2, -1)):
            some, most = queries.take(group), int(sizes[group].max())
            excluded = np.full((len(group), most), -1)
            excluded[np.arange(most) < sizes[group, None]] = rows[
                ranges(firsts[group], sizes[group])
            ]
            if most > 1:
                self._widen(some, _at(visit, group), excluded, most, options)
            else:
                leave_out = excluded[:, 0] if most else None
                self._each(some, _at(visit, group), leave_out=leave_out, **options)

    def _widen(
        self, queries: Points, visit: Visit, excluded: Ints, extra: int, options: dict[str, Any]
    ) -> None:
        """Search for ``extra`` more neighbours, and remove each query's ``excluded`` rows."""
        n_rows, k, progress = self._index.n_rows, options.get("k"), options.get("progress")
        again: list[tuple[Ints, int]] = []

        def cut(positions: Ints, wide: Neighbourhood) -> None:
            kept = _without(wide, excluded[positions], n_rows)
            neighbours = kept.cut(k or n_rows, options.get("loose", False))
            if not options.get("beyond"):
                neighbours.beyond[:] = np.inf
            # Where a tie fills the wider search, the next distance may be an excluded row's.
            unmet = wide.found() - kept.found() < (excluded[positions] >= 0).sum(1)
            unsure = unmet & np.isfinite(neighbours.beyond) & (neighbours.found() == kept.found())
            if k and unsure.any():
                again.append((positions[unsure], int(wide.found()[unsure].max())))
                positions, neighbours = positions[~unsure], neighbours.take(np.flatnonzero(~unsure))
            if len(positions):
                visit(positions, neighbours)
                if progress:
                    progress(len(positions))

        wider = {"k": k and min(k + extra, n_rows), "loose": True, "progress": None}
        self._each(queries, cut, **options | wider)
        if again:
            some = np.concatenate([positions for positions, _ in again])
            extra = max(found for _, found in again) + excluded.shape[1]
            self._widen(queries.take(some), _at(visit, some), excluded[some], extra, options)


def _at(visit: Visit, positions: Ints) -> Visit:
    """Return a visit for some of the queries, which stand at these positions among all."""
    return lambda block, neighbours: visit(positions[block], neighbours)


def _groups(labels: NDArray[Any]) -> list[Ints]:
    """Return the positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    starts = np.unique(labels[order], return_index=True)[1]
    return [order[start:end] for start, end in pairwise([*starts, len(order)])]


def _without(neighbours: Neighbourhood, excluded: Ints, n_rows: int) -> Neighbourhood:
    """Return the neighbourhood without each query's ``excluded`` rows, which -1 pads.

    A run of identical rows is split around those that it holds, and never spread out.
    """
    owners, members = neighbours.owners(), neighbours.members
    pairs = (np.arange(len(neighbours))[:, None] * n_rows + excluded)[excluded >= 0]
    singles = np.flatnonzero(
        (neighbours.counts == 1) & np.isin(owners * n_rows + neighbours.rows(), pairs)
    )

    runs = np.flatnonzero(neighbours.counts > 1)
    wanted, runs = excluded[owners[runs]].ravel(), np.repeat(runs, excluded.shape[1])
    places, left = neighbours.firsts[runs], neighbours.counts[runs]
    while left.max(initial=0) > 1:  # bisect all the runs at once
        half = left // 2
        places, left = places + half * (members[places + half] <= wanted), left - half
    held = members[places] == wanted

    entries = np.concatenate([np.arange(len(owners)), singles, runs[held]])
    holes = np.concatenate([neighbours.firsts[singles], places[held]])
    firsts, ends = (
        np.append(neighbours.firsts, holes + 1),
        np.append(neighbours.firsts + neighbours.counts, holes),
    )
    firsts, ends = firsts[np.lexsort((firsts, entries))], ends[np.lexsort((ends, entries))]
    filled = ends > firsts
    entries = np.sort(entries)[filled]
    starts = np.searchsorted(owners[entries], np.arange(len(neighbours) + 1))
    parts = neighbours.distances[entries], firsts[filled], (ends - firsts)[filled]
    return Neighbourhood(neighbours.k, starts, *parts, members, neighbours.beyond)
