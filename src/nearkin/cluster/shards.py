"""Training rows that stay on the workers.

Rows are numbered across the shards, in order. A block of queries goes to every shard, which runs
the ordinary search. The neighbourhoods meet in a tree of merges, and carry the cargo of their own
rows with them, so that whatever votes at the root needs no second trip.
"""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.cluster.connection import task, tree
from nearkin.distances import Distance
from nearkin.distances.points import Ints, Points
from nearkin.search import Index, Neighbourhood
from nearkin.table import Table

Cargo = dict[str, NDArray[Any]]
"""Arrays with an item for each row."""

_NO_POINTS = Points.of(np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Shard:
    """Some rows with their cargo; later their points; later still their built index."""

    table: Table
    cargo: Cargo
    points: Points = _NO_POINTS
    index: Index | None = None

    def take(self, rows: Ints) -> "Shard":
        """Return some of the rows, without an index."""
        points = self.points.take(rows) if self.points.n_rows else self.points
        return Shard(self.table.take(rows).copy(), _take(self.cargo, rows), points)

    @staticmethod
    def stack(parts: Sequence["Shard"]) -> "Shard":
        """Return the rows of all the parts, without an index."""
        table, cargo = Table.stack([p.table for p in parts]), _stack([p.cargo for p in parts])
        return Shard(table, cargo, Points.stack([part.points for part in parts]))

    @cached_property
    def stamp(self) -> int:
        """A checksum of what searching and voting read."""
        stamp = 0
        for array in _arrays([self.points, self.cargo]):
            stamp = zlib.crc32(np.ascontiguousarray(array).data, stamp)
        return stamp

    def __sizeof__(self) -> int:
        """Dask sends a task to the worker that holds most of its input, and spills by size."""
        parts = self.table.state(), self.cargo, self.points, self.index and self.index.state()
        return sum({id(array): array.nbytes for array in _arrays(parts)}.values())

    def __reduce__(self) -> tuple[Any, ...]:
        """An index's own pickle would hold the points a second time."""
        index = self.index and (self.index.state(), self.index.corpus.distance)
        return _unpickled, (self.table, self.cargo, self.points, index)


def _unpickled(table: Table, cargo: Cargo, points: Points, index: tuple[Any, Distance]) -> Shard:
    built = Index.from_state(index[0], points, index[1]) if index else None
    return Shard(table, cargo, points, built)


def _arrays(value: Any) -> list[NDArray[Any]]:
    if hasattr(value, "indptr"):
        return [value.data, value.indices, value.indptr]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items if not isinstance(item, str) for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _take(cargo: Cargo, rows: Ints) -> Cargo:
    return {name: values[rows] for name, values in cargo.items()}


def _stack(parts: Sequence[Cargo]) -> Cargo:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Errand(NamedTuple):
    """What every shard is asked, besides the queries.

    Attributes
    ----------
    k, radius, beyond : as in `Index.each`
    carry : the cargo, and the blocks of the points, to bring for the rows found
    allowed : gives, from a shard's cargo, the rows that may be neighbours, or None for all
    struck : rows that may not
    """

    k: int | None = None
    radius: float | None = None
    beyond: bool = False
    carry: tuple[str, ...] = ()
    allowed: Callable[[Cargo], NDArray[np.bool_] | None] | None = None
    struck: tuple[int, ...] = ()


class Block(NamedTuple):
    """Queries, and the training row that is not each one's neighbour, or -1."""

    queries: Points
    leave_out: Ints | None = None

    def take(self, span: slice) -> "Block":
        """Return some of the queries."""
        own = None if self.leave_out is None else self.leave_out[span]
        return Block(self.queries.take(span), own)


class Haul(NamedTuple):
    """A neighbourhood, its distinct ``rows`` in rising order, and their cargo."""

    hood: Neighbourhood
    rows: Ints
    cargo: Cargo

    def renumbered(self) -> Neighbourhood:
        """Return the neighbourhood with each row's position in the cargo for its number."""
        hood, members = self.hood, np.searchsorted(self.rows, self.hood.members)
        entries = hood.distances, hood.firsts, hood.counts
        return Neighbourhood(hood.k, hood.starts, *entries, members, hood.beyond)


def _search(errand: Errand, first: int, total: int, stamp: int, shard: Shard, block: Block) -> Haul:
    assert shard.index is not None
    if shard.stamp != stamp:
        raise ValueError(
            f"The shard that starts at row {first} was lost, and its source no longer holds the "
            "rows that were fitted. Fit again, or load a saved model."
        )
    size, own = len(shard.table), block.leave_out
    if own is not None:
        own = np.where((own >= first) & (own < first + size), own - first, -1)
    allowed = errand.allowed(shard.cargo) if errand.allowed else None
    if struck := [row - first for row in errand.struck if first <= row < first + size]:
        allowed = np.ones(size, bool) if allowed is None else allowed.copy()
        allowed[struck] = False
    options = {"radius": errand.radius, "beyond": errand.beyond, "leave_out": own}
    # Dask has given this task one thread.
    hood = shard.index.search(
        block.queries, errand.k, allowed=allowed, loose=True, n_jobs=1, **options
    ).compact(first)
    hood.k = errand.k or total
    rows, held = np.unique(hood.members), shard.points._asdict() | shard.cargo
    return Haul(hood, rows, {name: held[name][rows - first] for name in errand.carry})


def _merge(*hauls: Haul, loose: bool = True) -> Haul:
    hood = Neighbourhood.merge([haul.hood for haul in hauls], loose).compact()
    rows, held = np.unique(hood.members), np.concatenate([haul.rows for haul in hauls])
    return Haul(hood, rows, _take(_stack([h.cargo for h in hauls]), np.searchsorted(held, rows)))


class Shards:
    """The client's handle on shards: a future of each, and where its rows start.

    Parameters
    ----------
    client : the Dask client
    shards : a lazy `Shard` for each, none of them empty
    sizes : their rows
    """

    def __init__(self, client: Any, shards: Sequence[Any], sizes: Sequence[int]) -> None:
        self.client, self.sizes = client, list(sizes)
        self.futures = client.compute(list(shards))
        self.firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        self.n_rows = sum(sizes)
        self.stamps: list[int] = []
        self._held: tuple[Ints, Shard] | None = None

    def __len__(self) -> int:
        return len(self.futures)

    def then(self, change: Callable[[Shard], Shard]) -> "Shards":
        """Return the shards after a change to each."""
        return Shards(self.client, [task(change, shard) for shard in self.futures], self.sizes)

    def settle(self) -> Self:
        """Wait for indexed shards, and note what they hold, in case one has to be made again."""
        self.stamps = self.map(lambda shard: shard.stamp)
        return self

    def map(self, function: Callable[..., Any], *others: Sequence[Any]) -> list[Any]:
        """Return ``function(item of each of the others, shard)`` for every shard."""
        jobs = [
            task(partial(function, *items), shard)
            for shard, *items in zip(self.futures, *others, strict=True)
        ]
        return list(self.client.compute(jobs, sync=True))

    def over(self, function: Callable[[Points], Any]) -> list[Any]:
        """Apply a function to each shard's points; this is what `fit_distance` takes."""
        return self.map(lambda shard: function(shard.points))

    def take(self, rows: Any) -> Shard:
        """Bring some rows to the client."""
        if self._held and np.isin(rows, self._held[0]).all():
            return self._held[1].take(np.searchsorted(self._held[0], rows))
        distinct, picks = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        wanted = np.split(distinct, np.searchsorted(distinct, self.firsts[1:]))
        jobs = [
            task(partial(Shard.take, rows=some - first), shard)
            for shard, first, some in zip(self.futures, self.firsts, wanted, strict=True)
            if len(some) or not first
        ]
        return Shard.stack(self.client.compute(jobs, sync=True)).take(picks)

    def sample(self, most: int, seed: int = 0) -> tuple[Ints, Shard]:
        """Bring at most so many rows and their numbers, drawn whatever the number of shards."""
        random = np.random.default_rng(seed)
        rows = np.sort(random.choice(self.n_rows, min(most, self.n_rows), replace=False))
        return rows, self.take(rows)

    def holding(self, rows: Ints) -> Self:
        """Return a handle that has these rows at hand, and needs no cluster to `take` them."""
        shards, distinct = copy(self), np.unique(rows)
        shards._held = distinct, self.take(distinct)
        return shards

    def search(self, block: Any, errand: Errand) -> Any:
        """Return the lazy `Haul` of a lazy `Block`."""
        hauls = [
            task(partial(_search, errand, first, self.n_rows, stamp), shard, block)
            for shard, first, stamp in zip(self.futures, self.firsts, self.stamps, strict=True)
        ]
        return tree(_merge, hauls, partial(_merge, loose=False))


def encoded(encode: Callable[[Table], Points], shard: Shard) -> Shard:
    """Give a shard its points."""
    return replace(shard, points=encode(shard.table))


def indexed(build: Callable[[Points], Index], shard: Shard) -> Shard:
    """Give a shard its index, built now so that its size is known and no two threads build it."""
    index = build(shard.points)
    index.state()
    return replace(shard, index=index)
