"""Search without the training rows of each query's own entity.

A query that names entities has their keys after those of the constraints, in ``Points.keys``.
They travel with it to every shard, which looks up its own rows. The rows of a small entity go into
the request's ``leave_out``. Those of a large one are masked in ``allowed``, in a separate request
for that entity's queries.
"""

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances.points import Points
from nearkin.search import SearchRequest, Visit
from nearkin.search.neighbourhood import ranges
from nearkin.search.request import BlockSearch, positions_by_label
from nearkin.table.entities import EntityIndex

_MOST_REMOVED = 1024  # an entity with more rows is masked
_BLOCK_PAIRS = 2**20  # the cells of ``leave_out`` in one request


def with_entities(queries: Points, keys: Floats) -> Points:
    """Return the queries with their entities' keys, unless none of them has one."""
    if np.isnan(keys).all():
        return queries
    return queries._replace(keys=np.hstack([queries.keys, keys]))


def search_without_entities(
    search_rows: BlockSearch, entities: EntityIndex, request: SearchRequest, visit: Visit
) -> None:
    """Search as `Index.search_blocks` does, for queries that come from `with_entities`.

    ``entities`` describes the rows that ``search_rows`` searches.
    """
    keys, entity_keys = np.hsplit(request.queries.keys, [-entities.width])
    queries = request.queries._replace(keys=np.ascontiguousarray(keys))
    firsts, counts = entities.find(entity_keys)  # (queries, entities) ranges of entities.rows
    if not np.count_nonzero(counts):  # as for new cases
        search_rows(request._replace(queries=queries), visit)
        return
    large = counts > _MOST_REMOVED
    masked, counts_left_out = np.where(large, firsts, -1), np.where(large, 0, counts)
    own = np.full(queries.n_rows, -1) if request.leave_out is None else request.leave_out
    request = request._replace(queries=queries, leave_out=None)

    def search(positions: Ints, allowed: Mask | None) -> None:
        sizes = counts_left_out[positions].sum(1)
        rows = np.full((len(positions), sizes.max()), -1)
        spans = firsts[positions].ravel(), counts_left_out[positions].ravel()
        rows[np.arange(sizes.max()) < sizes[:, None]] = entities.rows[ranges(*spans)]
        leave_out = np.column_stack([own[positions], rows])
        search_rows(
            request.take(positions)._replace(leave_out=leave_out, allowed=allowed),
            lambda block, neighbours: visit(positions[block], neighbours),
        )

    labels = np.unique(masked, axis=0, return_inverse=True)[1] if large.any() else masked[:, 0]
    for group in positions_by_label(labels.ravel()):
        allowed, query = request.allowed, group[0]
        if large[query].any():
            allowed = np.ones(entities.n_rows, bool) if allowed is None else allowed.copy()
            spans = firsts[query, large[query]], counts[query, large[query]]
            allowed[entities.rows[ranges(*spans)]] = False
        # Similar sizes go together, so that one large entity does not pad every query's rows.
        sizes = counts_left_out[group].sum(1)
        for similar in positions_by_label(np.log2(sizes.clip(1)) // 2):
            n_blocks = len(similar) * int(sizes[similar].max()) // _BLOCK_PAIRS + 1
            for block in np.array_split(group[similar], n_blocks):
                search(block, allowed)
