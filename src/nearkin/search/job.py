"""One search under way: cut the queries into blocks, collect candidates, visit the results."""

from dataclasses import dataclass

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.parallel import balanced_spans, run_tasks, spans
from nearkin._utils.typing import Floats, Ints
from nearkin.search.duplicates import DuplicateGroups
from nearkin.search.request import SearchRequest, Visit
from nearkin.search.results import to_neighbourhood
from nearkin.search.searcher import SearchPlan
from nearkin.search.ties import TIE
from nearkin.search.top_k import MOST_ORDERED, TopK

_MOST_CANDIDATES = 2**17  # candidates held by one thread, unless one query needs more
_NO_ROWS = frozen((), np.int64)
_FIRST = slice(0, 1)


@dataclass(slots=True)
class SearchJob:
    """A request, and the plan by which an index serves it."""

    request: SearchRequest
    visit: Visit
    plan: SearchPlan
    duplicates: DuplicateGroups
    n_rows: int
    power: float
    bound: float = np.inf  # the largest total within the radius
    wanted: int = 0  # k, plus one if a row may be left out
    capacity: int = 0  # the candidates that a query has space for, at the first try

    def run(self) -> None:
        """Visit every query once."""
        request, n, plan = self.request, self.n_rows, self.plan
        count, n_jobs = request.queries.n_rows, request.n_jobs
        wanted = self.wanted = min((request.k or n) + (request.leave_out is not None), n)
        capacity = MOST_ORDERED if request.k is None else wanted * 9 // 8 + 2
        capacity = capacity if capacity <= MOST_ORDERED else wanted * 3 // 2 + 16
        self.capacity = min(capacity, (len(self.duplicates.representatives) or n) + 1)
        if (radius := request.radius) is not None:
            self.bound = np.float64(max(radius * TIE, radius / TIE)) ** self.power
        if count == 1:  # there is nothing to share out, and one query's time is mostly overhead
            self._task(_FIRST)
            return
        seconds = plan.seconds and plan.seconds + wanted * 1e-7 * (request.k is not None)
        tasks = balanced_spans(count, seconds, n_jobs, plan.block_size)
        run_tasks(self._task, tasks, n_jobs if seconds else 1)

    def _task(self, span: slice) -> None:
        """Search for one span of the queries, on one thread."""
        turns = np.arange(span.start, span.stop)
        request, bounds = self.request, np.empty(len(turns))
        bounds.fill(self.bound)
        self._search(turns, self.capacity, bounds)
        if request.progress is not None:
            request.progress(len(turns))

    def _search(self, turns: Ints, capacity: int, bounds: Floats) -> None:
        """Search with space for ``capacity`` candidates a query, and retry those that overflow."""
        request, size, order = self.request, max(1, _MOST_CANDIDATES // capacity), self.plan.order
        if len(turns) > size:
            for span in spans(len(turns), size):
                self._search(turns[span], capacity, bounds[span])
            return
        positions = turns if order is None else order.take(turns).astype(np.int64)
        top_k = TopK.empty(self.wanted, bool(request.next_distance), self.power, capacity, bounds)
        queries, leave_out, k = request.queries, request.leave_out, request.k or self.n_rows
        whole = order is None and len(turns) == queries.n_rows
        block = queries if whole else queries.take(positions).frozen()
        self.plan.fill(block, turns, top_k)
        own = _NO_ROWS if leave_out is None else frozen(leave_out[positions], np.int64)
        mergeable = bool(request.mergeable)
        neighbours, complete = to_neighbourhood(top_k, k, mergeable, self.duplicates, own)
        if complete:
            self.visit(positions, neighbours)
            return
        done, retry = np.flatnonzero(top_k.overflows == 0), np.flatnonzero(top_k.overflows)
        if len(done):
            self.visit(positions[done], neighbours.take(done))
        capacity, overflows = top_k.totals.shape[1], np.sort(top_k.overflows)
        # Later blocks start with the capacity that nine queries in ten needed here.
        needed = capacity + int(overflows[len(overflows) * 9 // 10])
        self.capacity = max(self.capacity, min(needed, 512))
        self._search(turns[retry], capacity + int(overflows[-1]) + 1, top_k.bounds[retry])
