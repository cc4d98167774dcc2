"""Find the nearest row of each of the nearest entities, where entities have many rows each.

A search for rows would have to pass all the rows of k entities. This one goes entity by entity,
and skips those whose bounding box is too far. It serves the Euclidean distance.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import SQUARES, PreparedQueries, Terms, measure
from nearkin.search import SearchRequest, Visit
from nearkin.search.constraints import KeyLimits, eligible, with_wrapped_keys
from nearkin.search.duplicates import DuplicateGroups
from nearkin.search.job import SearchJob
from nearkin.search.searcher import Corpus, SearchPlan
from nearkin.search.top_k import TopK, offer

_BLOCK_CELLS = 2**17  # queries times entities
_ROW_SECONDS = 1e-8


class _Layout(NamedTuple):
    """The rows sorted by entity, so that each entity's lie together in memory."""

    points: Points
    rows: NDArray[np.int32]  # the training row at each position; an entity's go by priority
    starts: Ints  # (entities + 1,)
    low: Floats  # (entities, numbers) the corners of the boxes; NaN where a value is missing
    high: Floats


class EntityScan:
    """Searches as `Index.search_blocks` does, but finds at most one row of each entity.

    Parameters
    ----------
    corpus : Corpus
    codes : (rows,) int64
        Each row's entity, numbered from 0 with none skipped.
    priorities : (rows,) int64
        Of an entity's equally near rows, the one with the lowest is taken.
    """

    def __init__(self, corpus: Corpus, codes: Ints, priorities: Ints) -> None:
        assert isinstance(corpus.distance, BuiltinDistance)
        assert corpus.distance.terms.formula == SQUARES
        self.points, self.distance, self.rules = corpus.points, corpus.distance, corpus.rules
        self.codes, self.priorities = codes, priorities

    @cached_property
    def _layout(self) -> _Layout:
        rows = np.lexsort((self.priorities, self.codes))
        starts = np.append(0, np.bincount(self.codes).cumsum())
        points = self.points.take(rows).frozen()
        low, high = (end.reduceat(points.numbers, starts[:-1]) for end in (np.minimum, np.maximum))
        return _Layout(points, rows.astype(np.int32), starts, low, high)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Call ``visit(positions, neighbours)`` on blocks of the queries, from any thread."""
        layout, distance, n_queries = self._layout, self.distance, request.queries.n_rows
        n_rows, n_entities, most = len(layout.rows), len(layout.low), np.diff(layout.starts).max()
        k, leave_out = min(request.k or n_entities, n_entities), request.leave_out
        leave_out = np.full(n_queries, -1) if leave_out is None else leave_out
        leave_out = leave_out.reshape(n_queries, -1).astype(np.int64)
        allowed = np.ones(n_rows, bool) if request.allowed is None else request.allowed

        def fill(block: Points, turns: Ints, top_k: TopK) -> None:
            prepared, bounds = distance.prepare(block), np.zeros((block.n_rows, n_entities))
            _bound_boxes(distance.terms.scales, prepared.numbers, layout.low, layout.high, bounds)
            order = np.argpartition(bounds, min(k, n_entities - 1), axis=1)
            limits = KeyLimits.of(self.rules, block.keys)
            usable = allowed.copy(), frozen(allowed), leave_out[turns]
            scratch = np.empty(most, np.int32), np.empty(most)
            _scan(distance.terms, prepared, limits, layout, bounds, order, *usable, top_k, *scratch)

        plan = SearchPlan(fill, _BLOCK_CELLS // n_entities + 1, _ROW_SECONDS * k * most)
        queries = with_wrapped_keys(distance.arrange(request.queries), self.rules)
        request = request._replace(queries=queries, leave_out=None)
        SearchJob(request, visit, plan, DuplicateGroups.none(), n_rows, distance.power).run()


@jit
def _bound_boxes(
    scales: Floats, queries: Floats, low: Floats, high: Floats, bounds: Floats
) -> None:
    """Write the squared distance from each query to each box, over the values that both have."""
    for q in range(len(bounds)):
        for entity in range(len(low)):
            total = 0.0
            for j in range(low.shape[1]):
                gap = max(low[entity, j] - queries[q, j], queries[q, j] - high[entity, j])
                total += (gap * scales[j]) ** 2 if 0 < gap < np.inf else 0.0
            bounds[q, entity] = total * (1 - 1e-12)  # so that rounding cannot lift it


@jit
def _scan(
    terms: Terms,
    prepared: PreparedQueries,
    limits: KeyLimits,
    layout: _Layout,
    bounds: Floats,
    order: Ints,
    usable: Mask,
    allowed: Mask,
    leave_out: Ints,
    top_k: TopK,
    kept: NDArray[np.int32],
    totals: Floats,
) -> None:
    """Offer each query the nearest eligible row of every entity that could be near enough."""
    for q in range(len(bounds)):
        if prepared.weights[q] == 0:
            continue
        for row in leave_out[q]:
            if row >= 0:
                usable[row] = False
        for entity in order[q]:
            if bounds[q, entity] > top_k.bounds[q]:
                continue
            count = 0
            for at in range(layout.starts[entity], layout.starts[entity + 1]):
                kept[count] = at
                count += usable[layout.rows[at]]
                if layout.points.keys.shape[1] and usable[layout.rows[at]]:
                    count -= not eligible(limits, q, layout.points.keys[at])
            if count:
                measure(terms, prepared, q, layout.points, kept[:count], totals)
                least, first = np.inf, 0
                for at in range(count):
                    least = min(least, totals[at])
                while totals[first] > least * top_k.tie:
                    first += 1
                kept[0], totals[0] = layout.rows[kept[first]], least
                offer(top_k, q, kept[:1], totals)
        for row in leave_out[q]:
            if row >= 0:
                usable[row] = allowed[row]
