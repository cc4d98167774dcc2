"""Search rows that have changed since their index was built, with that index."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.row_edits import RowEdits
from nearkin.distances import Distance
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.points import Points
from nearkin.search import Index, Neighbourhood, SearchRequest, Visit
from nearkin.search.request import search_subset
from nearkin.search.ties import TIE

_ROWS_PER_QUERY = 256  # with fewer, a fresh index is quicker than measuring neighbours again
_ROUNDING = 1 - 1e-12


class EditedIndex:
    """Searches the rows that remain of an index, and the added ones, as one fresh index would.

    The cost of a missing value is a mean over the rows, so every change moves it a little, and the
    index is left with a *stale* distance. It is then asked for more than k rows, which are measured
    again. A row that it did not find is at least a known share of its stale distance away, which
    nearly always proves that row too far. The few other queries go to a fresh index.

    Parameters
    ----------
    index : Index
        Of the rows before the ``edits``.
    edits : RowEdits
    distance : Distance
        That of the rows after the edits.
    """

    def __init__(self, index: Index, edits: RowEdits, distance: Distance) -> None:
        self.index, self.edits, self.distance, old = index, edits, distance, index.corpus.distance
        self.is_stale = (
            isinstance(old, BuiltinDistance)
            and isinstance(distance, BuiltinDistance)
            and old.terms.has_missing
            and old.missing is not distance.missing
        )

    @cached_property
    def _added(self) -> Index:
        points, rules = self.edits.indexed_points, self.index.corpus.rules
        return Index(points, self.distance, rules, group_duplicates=False)

    def search_blocks(
        self, request: SearchRequest, visit: Visit, fresh: Callable[[], Index]
    ) -> None:
        """Search as `Index.search_blocks` does. ``fresh()`` indexes all the rows afresh."""
        edits, allowed, k = self.edits, self.edits.remains, request.k
        is_small = request.queries.n_rows * _ROWS_PER_QUERY <= edits.n_rows
        if self.is_stale and not (is_small and request.radius is None):
            fresh().search_blocks(request, visit)
            return
        if request.allowed is not None:
            allowed = allowed.copy()
            allowed[edits.remains] = request.allowed
        left_out = None if request.leave_out is None else edits.slots(request.leave_out)

        has_added = bool(np.count_nonzero(allowed[edits.n_indexed :]))

        is_plain = left_out is None and request.radius is None and not self.index.corpus.rules
        is_lone = is_plain and request.queries.n_rows == 1

        def within(start: int, stop: int) -> SearchRequest:
            """Return the request for a range of the slots."""
            flags, own = allowed[start:stop], left_out
            if own is not None:
                own = np.where((own >= start) & (own < stop), own - start, -1)
            return request._replace(
                leave_out=own,
                allowed=None if flags.all() else flags,
                next_distance=request.next_distance or self.is_stale,
                mergeable=request.mergeable or has_added,
            )

        def with_added(positions: Ints, found: Neighbourhood) -> Neighbourhood:
            parts = [self._renumbered(found, 0, k)]
            if has_added and is_lone and len(found.counts):
                flags = allowed[edits.n_indexed :]
                if merged := self._with_added_for_one(request, parts[0], flags):
                    return merged
            if has_added:
                among = within(edits.n_indexed, edits.n_slots)._replace(n_jobs=1, progress=None)
                more = self._added.search(among.take(positions))
                parts.append(self._renumbered(more, edits.n_indexed, k))
            elif not self.is_stale:
                return parts[0]
            return Neighbourhood.merge(parts, request.mergeable)

        def deliver(positions: Ints, neighbours: Neighbourhood) -> None:
            if not request.next_distance:
                neighbours.next_distances[:] = np.inf
            visit(positions, neighbours)

        def finish(positions: Ints, found: Neighbourhood) -> None:
            deliver(positions, with_added(positions, found))

        def finish_stale(positions: Ints, found: Neighbourhood) -> None:
            found = self._measured_again(request.queries.take(positions), found)
            neighbours, bounds = with_added(positions, found), found.next_distances
            if ((neighbours.next_distances < bounds) | (bounds == np.inf)).all():
                deliver(positions, neighbours)
            else:
                again = request._replace(n_jobs=1, progress=None)
                search_subset(fresh().search_blocks, again, positions, visit)

        among_indexed = within(0, edits.n_indexed)
        if edits.recoding.backward:
            among_indexed = among_indexed._replace(queries=edits.recoding.to_old(request.queries))
        if self.is_stale and k is not None:
            among_indexed = among_indexed._replace(k=k * 3 // 2 + 8)
        self.index.search_blocks(among_indexed, finish_stale if self.is_stale else finish)

    def _with_added_for_one(
        self, request: SearchRequest, found: Neighbourhood, allowed: Mask
    ) -> Neighbourhood | None:
        """Merge the ``allowed`` added rows into one query's neighbours, without a second search.

        Return None if a distance is not finite, which a search knows how to treat.
        """
        distance, rows = self.distance, np.flatnonzero(allowed)
        queries, points = map(distance.arrange, (request.queries, self.edits.indexed_points))
        totals = distance.totals(queries, points, np.zeros_like(rows), rows)
        if not np.isfinite(totals).all():
            return None
        distances = totals ** (1 / distance.power) if distance.power != 1 else totals
        if len(rows) > 4 * found.k:  # only the nearest can matter: k, their ties and the next
            reach = np.partition(distances, found.k - 1)[found.k - 1]
            near = distances <= max(reach * TIE**2, reach / TIE**2)
            near[np.where(near, np.inf, distances).argmin()] = True
            distances, rows = distances[near], rows[near]
        rows = self.edits.rows(rows + self.edits.n_indexed)
        distances = np.concatenate([found.distances, distances])
        firsts = np.concatenate([found.firsts, len(found.members) + np.arange(len(rows))])
        counts = np.concatenate([found.counts, np.ones_like(rows)])
        order, members = np.argsort(distances, kind="stable"), np.concatenate([found.members, rows])
        entries = np.array([0, len(order)]), distances[order], firsts[order], counts[order]
        merged = Neighbourhood(found.k, *entries, members, found.next_distances)
        return merged.cut(found.k, request.mergeable)

    def _measured_again(self, queries: Points, found: Neighbourhood) -> Neighbourhood:
        """Return the same entries at their present distances, which need not be in order.

        The next distances become lower bounds for all the rows that were not found.
        """
        distance, rows = self.distance, found.rows()
        queries, root = distance.arrange(queries), 1 / distance.power
        points = self.edits.recoding.to_new(self.index.corpus.points.take(rows)).frozen()
        totals = distance.totals(queries, points, found.query_indices(), np.arange(len(rows)))
        shares = np.maximum(self._least_ratios(queries) ** root * _ROUNDING, 1e-300)
        entries = totals**root, found.firsts, found.counts, found.members
        return Neighbourhood(found.k, found.starts, *entries, found.next_distances * shares)

    def _renumbered(self, found: Neighbourhood, first_slot: int, k: int | None) -> Neighbourhood:
        if len(found.members) > 2 * len(found.firsts):  # it lists every group of duplicates
            found = found.compact()
        entries = found.starts, found.distances, found.firsts, found.counts
        rows = self.edits.rows(found.members + first_slot)
        return Neighbourhood(k or self.edits.n_rows, *entries, rows, found.next_distances)

    def _least_ratios(self, queries: Points) -> Floats:
        """Return, for each query, the least ratio of a present term to a stale one, up to 1."""
        new, old = self.distance, self.index.corpus.distance
        assert isinstance(new, BuiltinDistance)
        assert isinstance(old, BuiltinDistance)
        if not new.terms.has_missing:  # the rows that had any are gone
            return np.ones(queries.n_rows)
        now = new.prepare(queries).missing_terms
        before = old.prepare(self.edits.recoding.to_old(queries).frozen()).missing_terms
        lacking = np.zeros(now.shape[1], bool)
        lacking[new.missing.columns] = lacking[new.missing.listed] = True
        ratios = np.divide(now, before, out=np.ones(now.shape), where=lacking & (before > now))
        return np.asarray(ratios.min(1).clip(0))
