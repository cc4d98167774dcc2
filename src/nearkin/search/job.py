"""One search under way: cut the queries into blocks, fill a pool for each, hand on the result."""

from dataclasses import dataclass

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.parallel import run_tasks, shares, spans
from nearkin._utils.typing import Floats, Ints
from nearkin.search.duplicates import Copies
from nearkin.search.request import SearchRequest, Visit
from nearkin.search.searcher import Plan
from nearkin.search.ties import TIE
from nearkin.search.top_k import MOST_ORDERED, Pool

_POOL_CELLS = 2**17  # candidates held by one thread, unless one query needs more
_NOBODY = frozen((), np.int64)


@dataclass(slots=True)
class Job:
    """A request, and the plan by which an index serves it."""

    request: SearchRequest
    visit: Visit
    plan: Plan
    copies: Copies
    n_rows: int
    power: float
    wanted: int = 0  # the candidates that fix a query's bound
    room: int = 0  # for a query's candidates at its first try

    def run(self) -> None:
        """Visit every query once."""
        request, n, plan = self.request, self.n_rows, self.plan
        count, n_jobs = request.queries.n_rows, request.n_jobs
        wanted = self.wanted = min((request.k or n) + (request.leave_out is not None), n)
        room = MOST_ORDERED if request.k is None else wanted * 9 // 8 + 2
        room = room if room <= MOST_ORDERED else wanted * 3 // 2 + 16
        self.room = min(room, (len(self.copies.heads) or n) + 1)
        seconds = plan.seconds and plan.seconds + wanted * 1e-7 * (request.k is not None)
        run_tasks(self._task, shares(count, seconds, n_jobs, plan.block), n_jobs if seconds else 1)

    def _task(self, span: slice) -> None:
        turns = np.arange(span.start, span.stop)
        request, bounds = self.request, np.empty(len(turns))
        radius = request.radius
        bounds.fill(np.inf if radius is None else np.float64(radius * TIE) ** self.power)
        self._search(turns, self.room, bounds)
        if request.progress is not None:
            request.progress(len(turns))

    def _search(self, turns: Ints, room: int, bounds: Floats) -> None:
        request, size, order = self.request, max(1, _POOL_CELLS // room), self.plan.order
        if len(turns) > size:
            for span in spans(len(turns), size):
                self._search(turns[span], room, bounds[span])
            return
        positions = turns if order is None else order.take(turns).astype(np.int64)
        pool = Pool.empty(self.wanted, bool(request.next_distance), self.power, room, bounds)
        block = (
            request.queries
            if request.queries.n_rows == 1
            else request.queries.take(positions).frozen()
        )
        self.plan.fill(block, turns, pool)
        own = (
            _NOBODY if request.leave_out is None else frozen(request.leave_out[positions], np.int64)
        )
        neighbours, whole = pool.neighbourhood(
            request.k or self.n_rows, bool(request.mergeable), self.copies, own
        )
        if whole:
            self.visit(positions, neighbours)
            return
        done, spilled = np.flatnonzero(pool.spills == 0), np.flatnonzero(pool.spills)
        if len(done):
            self.visit(positions[done], neighbours.take(done))
        room, spills = pool.totals.shape[1], np.sort(pool.spills)
        # Later blocks start with the room that nine queries in ten needed here.
        self.room = max(self.room, min(room + int(spills[len(spills) * 9 // 10]), 512))
        self._search(turns[spilled], room + int(spills[-1]) + 1, pool.bounds[spilled])
