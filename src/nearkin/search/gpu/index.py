"""The GPU index: propose rows from the card in rounds, until no row that matters can be left.

In each round, every row whose lower bound is within a *ceiling* is measured on the CPU and offered
to the top-k selection. The first ceiling is an estimate of the k-th distance. If the selection's
bound then lies within it, which is usual, the query is done. Otherwise the ceiling rises. So the
answer is exact however poor the estimate, and ties, left-out rows and radii need no special case.
"""

from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import torch

from nearkin._utils.jit import frozen
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.search.brute import BruteForce
from nearkin.search.gpu import pieces
from nearkin.search.gpu.coordinates import CardCoordinates, CardQueries
from nearkin.search.gpu.kernels import GROUP, QUERIES
from nearkin.search.gpu.pieces import BYTES_PER_CELL, TILE_ROWS, GroupBounds, Piece, in_halves
from nearkin.search.gpu.support import notify_cpu_used
from nearkin.search.scan.index import Scan
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK

_MOST_BOUNDS = 2**26  # (query, group) bounds that one thread holds on the card
_BLOCK_QUERIES = 8192
_MOST_PIECE_ROWS = 2**22
_CHECKED_ROWS, _CHECKED_QUERIES, _CHECKED_K = 2048, 4, 3

_checked: set[tuple[torch.device, int]] = set()  # the kernels are compiled for each width


class GpuState(NamedTuple):
    """All that is stored. What the card holds is made again at the first search."""

    rows: Rows


class GpuIndex(Searcher[GpuState]):
    """Filters every row on a GPU's tensor cores, and leaves the decision to the CPU."""

    state_type = GpuState

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        return cls(corpus, GpuState(rows))

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        if reason := self._obstacle(queries):
            notify_cpu_used(reason)
            return self._on_cpu.plan(queries, allowed, n_jobs)
        key = pieces.current_card(), self._coordinates.width
        if key not in _checked:
            self._check_against_cpu()
            _checked.add(key)
        all_stay = all(piece.stays for piece in self._pieces)

        def fill(block: Points, _: Ints, top_k: TopK) -> None:
            self._fill(block, allowed, top_k)

        # While one thread measures its block's rows, the others keep the card busy. Where pieces
        # must be copied in, there is memory for only one thread's.
        return SearchPlan(fill, _BLOCK_QUERIES, 1e-6 if all_stay else 0.0)

    def _obstacle(self, queries: Points) -> str | None:
        """Return why these queries must be searched on the CPU, if they must."""
        if self.corpus.rules:
            return "the GPU does not test constraints"
        if not queries.are_complete():
            return "some queries have a missing value or an unseen category"
        return None

    @cached_property
    def _on_cpu(self) -> Scan:
        return Scan.build(self.corpus, self.state.rows, BuildOptions("auto", 0, -1))

    @cached_property
    def _coordinates(self) -> CardCoordinates:
        distance = cast(BuiltinDistance, self.corpus.distance)
        return CardCoordinates(distance, self.corpus.points, self.state.rows)

    @cached_property
    def _pieces(self) -> list[Piece]:
        """The rows in pieces. The first stay on the card, up to 60% of its free memory."""
        card, made = pieces.current_card(), []
        rows_that_fit = pieces.free_bytes(card) // (self._coordinates.width * BYTES_PER_CELL)
        size = max(1, min(rows_that_fit // 10, _MOST_PIECE_ROWS) // TILE_ROWS) * TILE_ROWS
        for span in spans(len(self.state.rows), size):
            rows = self.state.rows[span]
            vectors = self._coordinates.of_rows(self.corpus.points, rows)
            try:
                made.append(Piece(rows, vectors, card, span.stop <= 0.6 * rows_that_fit))
            except torch.OutOfMemoryError:  # another process has taken it meanwhile
                made.append(Piece(rows, vectors, card, False))
        return made

    def _fill(self, block: Points, allowed: Mask | None, top_k: TopK) -> None:
        """Offer ``top_k`` every row that could be a neighbour of a block of queries."""
        mapped = self._coordinates.of_queries(block)
        for piece in self._pieces:
            self._search_piece(piece, block, mapped, allowed, top_k)

    def _search_piece(
        self, piece: Piece, block: Points, mapped: CardQueries, allowed: Mask | None, top_k: TopK
    ) -> None:
        coordinates, everyone = self._coordinates, np.arange(block.n_rows)
        (vectors, tolerances), on_card = mapped, piece.on_card(allowed)

        def search(queries: Ints) -> None:
            bounds = GroupBounds(vectors[queries], *on_card)
            searched = np.full(len(queries), -np.inf)  # every row up to this key has been offered
            count = top_k.k + top_k.next_distance + 1

            def needed(some: Ints) -> Floats:
                return coordinates.radii(top_k.bounds[queries[some]], tolerances[queries[some]])

            def one_round(some: Ints) -> None:
                ceilings = np.minimum(bounds.reach(some, count), needed(some))
                ceilings = np.maximum(ceilings, searched[some])
                at, rows = bounds.rows_between(some, searched[some], ceilings)
                self.corpus.measure_into(top_k, block, queries[at], piece.rows[rows])
                searched[some] = ceilings

            pending = np.arange(len(queries))
            while len(pending):
                in_halves(one_round, pending)
                pending, count = pending[needed(pending) > searched[pending]], 4 * count

        size = max(1, _MOST_BOUNDS * GROUP // len(on_card[1]) // QUERIES) * QUERIES
        for span in spans(block.n_rows, size):
            in_halves(search, everyone[span])

    def _check_against_cpu(self) -> None:
        """Search a few of the rows on the card and by brute force, and raise if they differ."""
        points, state = self.corpus.points, GpuState(self.state.rows[:_CHECKED_ROWS])
        complete = [row for row in state.rows[:256] if not self._obstacle(points.take(row[None]))]
        queries = points.take(np.array(complete[:_CHECKED_QUERIES], np.int64)).frozen()
        found, expected = (
            TopK.empty(_CHECKED_K, False, self.corpus.distance.power, 32, bounds)
            for bounds in np.full((2, queries.n_rows), np.inf)
        )
        type(self)(self.corpus, state)._fill(queries, None, found)
        brute = BruteForce.build(self.corpus, frozen(state.rows), BuildOptions("direct", 0, 1))
        brute.plan(queries, None, 1).fill(queries, np.arange(queries.n_rows), expected)
        if not np.array_equal(found.totals[:, :_CHECKED_K], expected.totals[:, :_CHECKED_K]):
            raise RuntimeError(
                f"The GPU {pieces.current_card()} and the CPU find different neighbours, so the "
                "GPU will not be used. Check the driver and the versions of PyTorch and Triton, "
                "or search on the CPU."
            )
