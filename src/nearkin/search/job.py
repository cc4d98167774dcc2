"""One search under way: cut the queries into blocks, fill a pool for each, hand on the result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.parallel import run_tasks, shares, spans
from nearkin._utils.typing import Floats, Ints
from nearkin.distances import Points
from nearkin.search.duplicates import Copies
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.searcher import Plan
from nearkin.search.top_k import MOST_ORDERED, Pool

Visit = Callable[[Ints, Neighbourhood], object]
Progress = Callable[[int], object] | None

_POOL_CELLS = 2**17  # candidates held by one thread, unless one query needs more
_NOBODY = frozen((), np.int64)


@dataclass(slots=True)
class Job:
    """The queries, what is asked about them, and how to search. `Index.each` explains the rest."""

    queries: Points
    plan: Plan
    copies: Copies
    n_rows: int
    power: float
    k: int | None
    bound: float  # on the total
    leave_out: Ints | None
    beyond: bool
    loose: bool
    visit: Visit
    progress: Progress
    wanted: int = 0  # the candidates that fix a query's bound
    room: int = 0  # for a query's candidates at its first try

    def run(self, n_jobs: int | None) -> None:
        """Visit every query once."""
        n, count, plan = self.n_rows, self.queries.n_rows, self.plan
        wanted = self.wanted = min((self.k or n) + (self.leave_out is not None), n)
        room = MOST_ORDERED if self.k is None else wanted * 9 // 8 + 2
        room = room if room <= MOST_ORDERED else wanted * 3 // 2 + 16
        self.room = min(room, (len(self.copies.heads) or n) + 1)
        seconds = plan.seconds and plan.seconds + wanted * 1e-7 * (self.k is not None)
        run_tasks(self._task, shares(count, seconds, n_jobs, plan.block), n_jobs if seconds else 1)

    def _task(self, span: slice) -> None:
        turns = np.arange(span.start, span.stop)
        bounds = np.empty(len(turns))
        bounds.fill(self.bound)
        self._search(turns, self.room, bounds)
        if self.progress is not None:
            self.progress(len(turns))

    def _search(self, turns: Ints, room: int, bounds: Floats) -> None:
        size, order = max(1, _POOL_CELLS // room), self.plan.order
        if len(turns) > size:
            for span in spans(len(turns), size):
                self._search(turns[span], room, bounds[span])
            return
        positions = turns if order is None else order.take(turns).astype(np.int64)
        pool = Pool.empty(self.wanted, self.beyond, self.power, room, bounds)
        block = self.queries if self.queries.n_rows == 1 else self.queries.take(positions).frozen()
        self.plan.fill(block, turns, pool)
        own = _NOBODY if self.leave_out is None else frozen(self.leave_out[positions], np.int64)
        neighbours, whole = pool.neighbourhood(self.k or self.n_rows, self.loose, self.copies, own)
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
