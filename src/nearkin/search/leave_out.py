"""Leave several training rows out for each query, using a search that can leave out only one.

The search is asked for as many more neighbours as a query has rows to leave out. Those rows are
then removed from the result, which is cut back to k.
"""

from functools import partial

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.request import (
    BlockSearch,
    SearchRequest,
    Visit,
    positions_by_label,
    search_subset,
)


def search_leaving_out(
    search: BlockSearch, n_rows: int, request: SearchRequest, visit: Visit
) -> None:
    """Serve a request whose ``leave_out`` is (queries, m), among ``n_rows`` training rows."""
    assert request.leave_out is not None
    rows = np.sort(np.pad(request.leave_out, ((0, 0), (0, 1)), constant_values=-1))[:, ::-1]
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1  # a row that is named twice counts once
    rows = np.sort(rows)[:, ::-1]
    counts = (rows >= 0).sum(1)
    # Queries with a similar number of rows to leave out, within a factor of 4, go together.
    for positions in positions_by_label(np.where(counts > 1, np.log2(counts.clip(1)) // 2, -1)):
        most = int(counts[positions].max())
        if most > 1:
            widened = partial(_search_wider, search, n_rows, most)
            search_subset(widened, request._replace(leave_out=rows[:, :most]), positions, visit)
        else:
            single = request._replace(leave_out=rows[:, 0] if most else None)
            search_subset(search, single, positions, visit)


def _search_wider(
    search: BlockSearch, n_rows: int, extra: int, request: SearchRequest, visit: Visit
) -> None:
    """Search for ``extra`` more neighbours than k, and remove the rows to leave out."""
    k, left_out = request.k, request.leave_out
    assert left_out is not None
    retries: list[tuple[Ints, int]] = []

    def cut(positions: Ints, wide: Neighbourhood) -> None:
        kept = _without(wide, left_out[positions], n_rows)
        neighbours = kept.cut(k or n_rows, request.mergeable)
        if not request.next_distance:
            neighbours.next_distances[:] = np.inf
        # Where a tie fills the wider search, the next distance may be that of a row left out.
        not_all_seen = wide.row_counts() - kept.row_counts() < (left_out[positions] >= 0).sum(1)
        filled = neighbours.row_counts() == kept.row_counts()
        unsure = not_all_seen & filled & np.isfinite(neighbours.next_distances)
        if k and unsure.any():
            retries.append((positions[unsure], int(wide.row_counts()[unsure].max())))
            positions, neighbours = positions[~unsure], neighbours.take(np.flatnonzero(~unsure))
        if len(positions):
            visit(positions, neighbours)
            if request.progress:
                request.progress(len(positions))

    wider_k = k and min(k + extra, n_rows)
    search(request._replace(k=wider_k, leave_out=None, mergeable=True, progress=None), cut)
    if retries:
        extra = max(size for _, size in retries) + left_out.shape[1]
        positions = np.concatenate([positions for positions, _ in retries])
        search_subset(partial(_search_wider, search, n_rows, extra), request, positions, visit)


def _without(neighbours: Neighbourhood, left_out: Ints, n_rows: int) -> Neighbourhood:
    """Return the neighbourhood without each query's ``left_out`` rows, which -1 pads.

    An entry of many rows is split around those that it holds, and never expanded.
    """
    query_indices, members = neighbours.query_indices(), neighbours.members
    pairs = (np.arange(len(neighbours))[:, None] * n_rows + left_out)[left_out >= 0]
    singles = np.flatnonzero(
        (neighbours.counts == 1) & np.isin(query_indices * n_rows + neighbours.rows(), pairs)
    )

    runs = np.flatnonzero(neighbours.counts > 1)
    sought, runs = left_out[query_indices[runs]].ravel(), np.repeat(runs, left_out.shape[1])
    at, remaining = neighbours.firsts[runs], neighbours.counts[runs]
    while remaining.max(initial=0) > 1:  # a binary search in all the runs at once
        half = remaining // 2
        at, remaining = at + half * (members[at + half] <= sought), remaining - half
    present = members[at] == sought

    entries = np.concatenate([np.arange(len(query_indices)), singles, runs[present]])
    holes = np.concatenate([neighbours.firsts[singles], at[present]])
    firsts = np.append(neighbours.firsts, holes + 1)
    ends = np.append(neighbours.firsts + neighbours.counts, holes)
    firsts, ends = firsts[np.lexsort((firsts, entries))], ends[np.lexsort((ends, entries))]
    filled = ends > firsts
    entries = np.sort(entries)[filled]
    starts = np.searchsorted(query_indices[entries], np.arange(len(neighbours) + 1))
    parts = neighbours.distances[entries], firsts[filled], (ends - firsts)[filled]
    return Neighbourhood(neighbours.k, starts, *parts, members, neighbours.next_distances)
