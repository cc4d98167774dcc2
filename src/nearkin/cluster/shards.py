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
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Ints
from nearkin.cluster.connection import homes, task_at, tree
from nearkin.core.exclusion import search_without_entities
from nearkin.distances import Distance
from nearkin.distances.points import Points
from nearkin.search import BlockSearch, Index, Neighbourhood, SearchRequest, collect
from nearkin.table import Table
from nearkin.table.entities import EntityIndex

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

    def entities(self, names: Sequence[str]) -> EntityIndex:
        """Return the index of the model's entity columns, which is built when first needed."""
        if "_entities" not in vars(self):
            vars(self)["_entities"] = EntityIndex(self.table, names)
        index: EntityIndex = vars(self)["_entities"]
        return index

    @cached_property
    def stamp(self) -> int:
        """A checksum of what searching and voting read; 0 until there is an index."""
        stamp = 0
        for array in _arrays([self.points, self.cargo] if self.index else []):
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
    k, radius, beyond : as in `SearchRequest`
    carry : the cargo, and the blocks of the points, to bring for the rows found
    allowed : gives, from a shard's cargo, the rows that may be neighbours, or None for all
    struck : rows that may not
    entities : the identifiers whose keys the queries may carry
    """

    k: int | None = None
    radius: float | None = None
    beyond: bool = False
    carry: tuple[str, ...] = ()
    allowed: Callable[[Cargo], NDArray[np.bool_] | None] | None = None
    struck: tuple[int, ...] = ()
    entities: tuple[str, ...] = ()


class Block(NamedTuple):
    """Queries, and the training row that is not each one's neighbour, or -1."""

    queries: Points
    leave_out: Ints | None = None

    def take(self, span: slice) -> "Block":
        """Return some of the queries."""
        own = None if self.leave_out is None else self.leave_out[span]
        return Block(self.queries.take(span), own)


class Haul(NamedTuple):
    """A compact neighbourhood, and the cargo of each of its members."""

    neighbours: Neighbourhood
    cargo: Cargo

    def renumbered(self, first: int = 0) -> Neighbourhood:
        """Return the neighbourhood with each row's position in the cargo for its number."""
        return _with_members(self.neighbours, first + np.arange(len(self.neighbours.members)))

    def by_rank(self) -> tuple[Ints, Neighbourhood, Cargo]:
        """Return the distinct rows, the neighbourhood numbered in their order, and their cargo."""
        rows, firsts, ranks = np.unique(
            self.neighbours.members, return_index=True, return_inverse=True
        )
        cargo = {name: part[firsts] for name, part in self.cargo.items()}
        return rows, _with_members(self.neighbours, ranks), cargo


def _with_members(neighbours: Neighbourhood, members: Ints) -> Neighbourhood:
    entries = neighbours.distances, neighbours.firsts, neighbours.counts
    return Neighbourhood(
        neighbours.k, neighbours.starts, *entries, members, neighbours.next_distances
    )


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
    search: BlockSearch = shard.index.search_blocks
    if block.queries.keys.shape[1] > shard.points.keys.shape[1]:
        search = partial(search_without_entities, shard.index, shard.entities(errand.entities))
    # Dask has given this task one thread.
    request = SearchRequest(
        block.queries,
        errand.k,
        errand.radius,
        own,
        allowed,
        errand.beyond,
        mergeable=True,
        n_jobs=1,
    )
    neighbours = collect(search, request).compact(first)
    neighbours.k = errand.k or total
    rows, held = neighbours.members - first, shard.points._asdict() | shard.cargo
    return Haul(neighbours, {name: held[name][rows] for name in errand.carry})


def _merge(*hauls: Haul, loose: bool = True) -> Haul:
    rows = [haul.neighbours.members for haul in hauls]
    firsts = accumulate(map(len, rows), initial=0)
    neighbours = Neighbourhood.merge(list(map(Haul.renumbered, hauls, firsts)), loose).compact()
    cargo = _take(_stack([haul.cargo for haul in hauls]), neighbours.members)
    return Haul(_with_members(neighbours, np.concatenate(rows)[neighbours.members]), cargo)


class Shards:
    """The client's handle on shards, which it waits for: a future of each, and its first row.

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
        self._held: tuple[Ints, Shard] | None = None
        self._homes = homes(client, self.futures)
        self.stamps: list[int] = self.map(attrgetter("stamp"))  # a shard made again must match

    def __len__(self) -> int:
        return len(self.futures)

    def _at(self, number: int, function: Callable[..., Any], *inputs: Any) -> Any:
        """Work on a shard where it is: Dask would copy shards about, to even out its queues."""
        return task_at(self._homes[number], function, self.futures[number], *inputs)

    def then(self, change: Callable[[Shard], Shard]) -> "Shards":
        """Return the shards after a change to each."""
        return Shards(self.client, [self._at(at, change) for at in range(len(self))], self.sizes)

    def map(self, function: Callable[..., Any], *others: Sequence[Any]) -> list[Any]:
        """Return ``function(item of each of the others, shard)`` for every shard."""
        numbered = zip(range(len(self)), *others, strict=True)
        jobs = [self._at(at, partial(function, *items)) for at, *items in numbered]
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
            self._at(at, partial(Shard.take, rows=some - self.firsts[at]))
            for at, some in enumerate(wanted)
            if len(some) or not at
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
            self._at(at, partial(_search, errand, self.firsts[at], self.n_rows, stamp), block)
            for at, stamp in enumerate(self.stamps)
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
