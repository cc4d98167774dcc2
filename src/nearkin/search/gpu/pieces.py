"""Training rows on the card, a piece at a time, and the bounds of a block of queries to them."""

from collections.abc import Callable
from threading import Lock
from typing import NamedTuple, Self

import numpy as np
import torch

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.search.gpu import kernels
from nearkin.search.gpu.coordinates import Vectors
from nearkin.search.gpu.kernels import GROUP, LANES, QUERIES
from nearkin.search.gpu.support import is_interpreted
from nearkin.search.searcher import Rows

TILE_ROWS = GROUP * LANES
BYTES_PER_CELL = 6  # on the card: float16 for the filter, and float32 for refining

_MOST_PAIRS = 2**19  # (query, group) pairs that are refined at once
_LAUNCH = Lock()  # Triton's interpreter is not safe on threads, and a launch is brief


class BlockTooLargeError(Exception):
    """The queries of a block pass more groups than are refined at once."""


def current_card() -> torch.device:
    """Return the card that PyTorch is set to use, or the CPU under Triton's interpreter."""
    if is_interpreted():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def free_bytes(card: torch.device) -> int:
    """Return the memory that is free on a card. The interpreter is given a gigabyte."""
    if card.type == "cpu":
        return 2**30
    cached = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return int(torch.cuda.mem_get_info(card)[0] + cached)


class CardVectors(NamedTuple):
    """Vectors on the card, in both precisions, and the squared lengths of the rounded ones."""

    single: torch.Tensor
    half: torch.Tensor
    squared_lengths: torch.Tensor

    @classmethod
    def upload(cls, vectors: Vectors, card: torch.device, multiple: int = 1) -> Self:
        """Copy vectors to the card, with rows of zeros after them up to a ``multiple`` of rows."""
        count, width = vectors.shape
        single = torch.zeros((count + -count % multiple, width), dtype=torch.float32, device=card)
        single[:count].copy_(torch.from_numpy(vectors))
        half = single.to(torch.float16)
        return cls(single, half, torch.linalg.vector_norm(half, dim=1, dtype=torch.float32) ** 2)


class Piece:
    """Some training rows, which stay on the card or else are copied there for each use."""

    def __init__(self, rows: Rows, vectors: Vectors, card: torch.device, stays: bool) -> None:
        self.rows, self.card, self.stays = rows, card, stays
        self._vectors = CardVectors.upload(vectors, card, TILE_ROWS) if stays else vectors

    def on_card(self, allowed: Mask | None) -> tuple[CardVectors, torch.Tensor]:
        """Return the vectors, and the ``offsets`` of `kernels.group_bounds`."""
        vectors = self._vectors
        if not isinstance(vectors, CardVectors):
            vectors = CardVectors.upload(vectors, self.card, TILE_ROWS)
        offsets = vectors.squared_lengths * (0.5 - kernels.sum_error(vectors.half.shape[1]) / 2)
        offsets[len(self.rows) :] = torch.inf
        if allowed is not None:
            barred = torch.from_numpy(~allowed[self.rows]).to(self.card)
            offsets[: len(self.rows)].masked_fill_(barred, torch.inf)
        return vectors, offsets


class GroupBounds:
    """The bound from each of some queries to each group of a piece's rows, kept on the card.

    A row's *key* is the larger of its group's bound and its own. It is at most its distance, and
    is the same each time that it is computed, so disjoint ranges of keys hold disjoint rows.
    """

    def __init__(self, queries: Vectors, rows: CardVectors, offsets: torch.Tensor) -> None:
        card, n_groups = offsets.device, len(offsets) // GROUP
        self._queries, self._rows, self._offsets = CardVectors.upload(queries, card), rows, offsets
        self._bounds = torch.empty((len(queries), n_groups), dtype=torch.float32, device=card)
        grid = -(-len(queries) // QUERIES), n_groups // LANES
        arrays = self._queries.half, self._queries.squared_lengths, rows.half, offsets, self._bounds
        constants = kernels.group_constants(queries.shape[1])
        with _LAUNCH, torch.cuda.device_of(offsets):
            kernels.group_bounds[grid](*arrays, len(queries), n_groups, num_warps=8, **constants)

    def _of(self, queries: Ints) -> torch.Tensor:
        whole = len(queries) == len(self._bounds)
        return self._bounds if whole else self._bounds[self._tensor(queries)]

    def _tensor(self, values: Ints | Floats) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self._bounds.device)

    def reach(self, queries: Ints, count: int) -> Floats:
        """Estimate the distance within which each query has ``count`` rows, erring on the far side.

        That many groups hold as many different rows. It is infinite if there are fewer groups.
        """
        bounds = self._of(queries)
        if count > bounds.shape[1]:
            return np.full(len(queries), np.inf)
        if bounds.shape[1] >= 1024 * count:  # the least of every 32 serves nearly as well
            bounds = bounds.view(len(queries), 32, -1).amin(1)
        kth = bounds.topk(count, largest=False, sorted=False).values.amax(1).clamp(min=0)
        lengths = self._queries.squared_lengths[self._tensor(queries)].sqrt()
        slack = kernels.sum_error(self._rows.half.shape[1]) + 2.0**-9
        return np.asarray((kth + (kth + lengths) * slack).double().cpu().numpy())

    def rows_between(self, queries: Ints, floors: Floats, ceilings: Floats) -> tuple[Ints, Ints]:
        """Return the (query, row of the piece) pairs whose key is in (floor, ceiling], by query."""
        bounds = self._of(queries)
        # No finite bound exceeds the largest float32, and a group with no allowed row does.
        limits = self._tensor(ceilings.clip(max=np.finfo(np.float32).max))
        passing = bounds <= limits.float()[:, None]
        if len(queries) > 1 and int(passing.count_nonzero()) > _MOST_PAIRS:
            raise BlockTooLargeError
        at, groups = (index.contiguous() for index in passing.nonzero(as_tuple=True))
        pair_queries = self._tensor(queries)[at]
        keys = torch.empty((len(at), GROUP), dtype=torch.float32, device=bounds.device)
        arrays = self._queries.single, self._queries.squared_lengths, self._rows.single
        if len(at):
            constants = kernels.row_constants(self._rows.half.shape[1])
            with _LAUNCH, torch.cuda.device_of(keys):
                kernels.row_bounds[(len(at),)](*arrays, pair_queries, groups, keys, **constants)
        keys = torch.maximum(keys, bounds[at, groups, None]).double()
        kept = (keys > self._tensor(floors)[at, None]) & (keys <= limits[at, None])
        kept &= self._offsets.view(-1, GROUP)[groups] < torch.inf
        pairs, members = kept.nonzero(as_tuple=True)
        rows = groups[pairs] * GROUP + members
        return pair_queries[pairs].cpu().numpy(), rows.cpu().numpy()


def in_halves(work: Callable[[Ints], None], positions: Ints) -> None:
    """Do some work for all the ``positions`` at once or, if the card lacks the memory, by halves.

    The work must have had no effect by the time that it runs out of memory.
    """
    try:
        work(positions)
        return
    except (torch.OutOfMemoryError, BlockTooLargeError) as error:
        if len(positions) == 1:
            raise MemoryError("The GPU has too little free memory even for one query.") from error
    for half in np.array_split(positions, 2):
        in_halves(work, half)
