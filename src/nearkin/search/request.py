"""What a caller asks of a search, and how the answer comes back.

Every layer that searches, from `Index` up to a training set spread over a cluster, has one method
with the signature `BlockSearch`. A layer that alters the question passes on a changed copy of the
request (``request._replace(...)``), so a new field reaches the index without touching the others.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.typing import Ints, Mask
from nearkin.distances import Points
from nearkin.search.neighbourhood import Neighbourhood

Visit = Callable[[Ints, Neighbourhood], object]
"""Receives the positions of a block of queries and their neighbours, from any thread."""

Progress = Callable[[int], object] | None
"""Receives the number of queries that have just been finished."""


class SearchRequest(NamedTuple):
    """A batch of queries, and which neighbours are wanted for them.

    Attributes
    ----------
    queries : Points
        The rows whose neighbours are wanted.
    k : int, optional
        The number of neighbours. All the rows that tie with the k-th are returned too.
    radius : float, optional
        The greatest distance of a neighbour. It may be combined with ``k``.
    leave_out : ndarray of shape (queries,) or (queries, m), optional
        The training rows that each query may not have as neighbours; -1 stands for none.
    allowed : boolean ndarray of shape (rows,), optional
        The training rows that any of the queries may have.
    next_distance : bool
        Whether to find `Neighbourhood.next_distances`, which some weightings use as a bandwidth.
    mergeable : bool
        Whether to keep the few extra rows that `Neighbourhood.merge` needs to settle ties.
    identical : bool
        Whether the rows of one entry must also agree in the columns that a query does not compare.
    n_jobs : int or None
        The number of threads, as in scikit-learn.
    progress : callable, optional
        Called with the number of queries that have just been finished.
    """

    queries: Points
    k: int | None = None
    radius: float | None = None
    leave_out: Ints | None = None
    allowed: Mask | None = None
    next_distance: bool = False
    mergeable: bool = False
    identical: bool = False
    n_jobs: int | None = -1
    progress: Progress = None

    def take(self, positions: Ints | slice) -> Self:
        """Return the same request for some of the queries."""
        leave_out = None if self.leave_out is None else self.leave_out[positions]
        queries = self.queries.take(positions).frozen()
        return self._replace(queries=queries, leave_out=leave_out)


BlockSearch = Callable[[SearchRequest, Visit], None]
"""A search that calls a `Visit` with blocks of queries, in any order, until all are done."""


def search_subset(
    search: BlockSearch, request: SearchRequest, positions: Ints, visit: Visit
) -> None:
    """Search for some of a request's queries; ``visit`` gets their positions in the whole."""
    search(request.take(positions), lambda block, neighbours: visit(positions[block], neighbours))


def collect(search: BlockSearch, request: SearchRequest) -> Neighbourhood:
    """Run a search to its end, and return the neighbours of all its queries, in their order."""
    blocks: list[tuple[Ints, Neighbourhood]] = []
    search(request, lambda *block: blocks.append(block))
    if not blocks:
        return Neighbourhood.empty(request.k or 0)
    positions, parts = zip(*blocks, strict=True)
    whole = Neighbourhood.concatenate(parts)
    return whole.take(np.argsort(np.concatenate(positions))) if len(whole) > 1 else whole


def positions_by_label(labels: Ints) -> list[Ints]:
    """Return the positions of each distinct label, to split a batch into requests of one kind."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
