"""Force chosen training rows into each query's neighbours, however far away they are."""

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.request import BlockSearch, SearchRequest, Visit
from nearkin.search.searcher import Corpus


def search_including(
    search: BlockSearch, corpus: Corpus, request: SearchRequest, visit: Visit
) -> None:
    """Search among the rows that are not in ``request.include``, then measure and add those."""
    (points, distance, _), include, leave_out = corpus, request.include, request.leave_out
    assert include is not None
    if request.mergeable:
        raise ValueError("Rows cannot be forced into the neighbours of a search over shards.")

    def add_included(positions: Ints, nearest: Neighbourhood) -> None:
        rows, n_rows = include[positions], points.n_rows
        pairs = np.unique((np.arange(len(rows))[:, None] * n_rows + rows)[rows >= 0])
        query_indices, rows = np.divmod(pairs, n_rows)
        totals = distance.totals(request.queries, points, positions[query_indices], rows)
        starts = query_indices.searchsorted(np.arange(len(positions) + 1))
        entries = totals ** (1 / distance.power), np.arange(len(rows)), np.ones_like(rows)
        included = Neighbourhood(n_rows, starts, *entries, rows, nearest.next_distances)
        visit(positions, Neighbourhood.merge([included, nearest]))

    left_out = include if leave_out is None else np.column_stack([leave_out, include])
    search(request._replace(leave_out=left_out, include=None), add_included)
