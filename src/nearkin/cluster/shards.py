"""Training rows that stay on the workers. Rows are numbered across the shards, in order."""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.cluster.connection import Client, Lazy, holders, task_at
from nearkin.core.aggregation import Aggregator
from nearkin.core.one_per_entity import Entities, OnePerEntityIndex
from nearkin.core.training_set import TrainingSet
from nearkin.distances import Distance
from nearkin.distances.points import Points
from nearkin.search import Index
from nearkin.table import Table
from nearkin.table.entities import EntityIndex, entity_keys

Payload = dict[str, NDArray[Any]]
"""Arrays with an item for each row: the targets, the sample weights and the groups."""

_NO_POINTS = Points.of(np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Shard:
    """Some training rows. `fit` adds their points in a second step, and their index in a third.

    ``indexed_points`` are ``points`` as the index sees them; see `TrainingSet.embed`.
    """

    table: Table
    payload: Payload
    points: Points = _NO_POINTS
    indexed_points: Points = _NO_POINTS
    index: Index | None = None

    def take(self, rows: Ints) -> "Shard":
        """Return some of the rows, without an index."""
        points = self.points.take(rows) if self.points.n_rows else self.points
        return Shard(self.table.take(rows).copy(), take_payload(self.payload, rows), points)

    @staticmethod
    def stack(parts: Sequence["Shard"]) -> "Shard":
        """Return the rows of all the parts, without an index."""
        table = Table.stack([part.table for part in parts])
        payload = stack_payloads([part.payload for part in parts])
        return Shard(table, payload, Points.stack([part.points for part in parts]))

    def entities(self, names: Sequence[str]) -> EntityIndex:
        """Return the index of the model's entity columns, which is built when first needed."""
        if "_entities" not in vars(self):
            vars(self)["_entities"] = EntityIndex.of(self.table, names)
        index: EntityIndex = vars(self)["_entities"]
        return index

    def one_per(self, name: str, targets: Floats) -> tuple[OnePerEntityIndex, Floats]:
        """Return the index that finds one row for each value of an identifier, and their keys."""
        if "_one_per" not in vars(self):
            assert self.index is not None
            keys = entity_keys(self.table[name])
            entities = Entities.of(keys, self.points, targets)
            vars(self)["_one_per"] = OnePerEntityIndex.of(self.index, entities), keys
        both: tuple[OnePerEntityIndex, Floats] = vars(self)["_one_per"]
        return both

    @cached_property
    def checksum(self) -> int:
        """A checksum of what searching and voting read; 0 until there is an index."""
        checksum = 0
        for array in _arrays([self.indexed_points, self.payload] if self.index else []):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def __sizeof__(self) -> int:
        """Dask sends a task to the worker that holds most of its input, and spills by size."""
        points, index = (self.points, self.indexed_points), self.index and self.index.state()
        parts = self.table.state(), self.payload, points, index
        return sum({id(array): array.nbytes for array in _arrays(parts)}.values())

    def __reduce__(self) -> tuple[Any, ...]:
        """An index's own pickle would hold the points a second time."""
        index = self.index and (self.index.state(), self.index.corpus.distance)
        return _unpickled, (self.table, self.payload, self.points, self.indexed_points, index)


def _unpickled(
    table: Table,
    payload: Payload,
    points: Points,
    indexed_points: Points,
    index: tuple[Any, Distance],
) -> Shard:
    built = Index.from_state(index[0], indexed_points, index[1]) if index else None
    return Shard(table, payload, points, indexed_points, built)


def _arrays(value: Any) -> list[NDArray[Any]]:
    if hasattr(value, "indptr"):
        return [value.data, value.indices, value.indptr]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items if not isinstance(item, str) for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def take_payload(payload: Payload, rows: Ints) -> Payload:
    """Return the items of some rows."""
    return {name: values[rows] for name, values in payload.items()}


def stack_payloads(parts: Sequence[Payload]) -> Payload:
    """Join payloads end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Shards:
    """The client's handle on shards, which it waits for: a future of each, and its first row.

    Parameters
    ----------
    client : distributed.Client
    shards : sequence of lazy `Shard`
        None of them may be empty.
    sizes : sequence of int
        The number of rows in each.
    """

    def __init__(self, client: Client, shards: Sequence[Lazy], sizes: Sequence[int]) -> None:
        self.client, self.sizes = client, list(sizes)
        self.futures = client.compute(list(shards))
        self.firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        self.n_rows = sum(sizes)
        self._local_rows: tuple[Ints, Shard] | None = None
        self._holders = holders(client, self.futures)
        # A shard that Dask makes again, after its worker has died, must have the same checksum.
        self.checksums: list[int] = self.map(attrgetter("checksum"))

    def __len__(self) -> int:
        return len(self.futures)

    def task_on(self, number: int, function: Callable[..., Any], *inputs: Lazy) -> Lazy:
        """Work on a shard where it is: Dask would copy shards about, to even out its queues."""
        return task_at(self._holders[number], function, self.futures[number], *inputs)

    def then(self, change: Callable[[Shard], Shard]) -> "Shards":
        """Return the shards after a change to each."""
        return Shards(
            self.client, [self.task_on(at, change) for at in range(len(self))], self.sizes
        )

    def map(self, function: Callable[..., Any], *others: Sequence[Any]) -> list[Any]:
        """Return ``function(item of each of the others, shard)`` for every shard."""
        numbered = zip(range(len(self)), *others, strict=True)
        jobs = [self.task_on(at, partial(function, *items)) for at, *items in numbered]
        return list(self.client.compute(jobs, sync=True))

    def over(self, function: Callable[[Points], Any]) -> list[Any]:
        """Apply a function to each shard's points; this is what `fit_distance` takes."""
        return self.map(lambda shard: function(shard.points))

    def take(self, rows: Ints) -> Shard:
        """Bring some rows to the client."""
        if self._local_rows and np.isin(rows, self._local_rows[0]).all():
            return self._local_rows[1].take(np.searchsorted(self._local_rows[0], rows))
        distinct, picks = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        wanted = np.split(distinct, np.searchsorted(distinct, self.firsts[1:]))
        jobs = [
            self.task_on(at, partial(Shard.take, rows=some - self.firsts[at]))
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
        shards._local_rows = distinct, self.take(distinct)
        return shards


def encoded(encode: Callable[[Table], Points], shard: Shard) -> Shard:
    """Give a shard its points."""
    return replace(shard, points=encode(shard.table))


def indexed(local: TrainingSet, shard: Shard) -> Shard:
    """Give a shard its index, built now so that its size is known and no two threads build it."""
    points = local.embed(shard.points)
    index = Index(points, local.distance, local.rules, local.algorithm)
    index.state()
    return replace(shard, indexed_points=points, index=index)


def aggregator_of(summary: Aggregator, payload: Payload) -> Aggregator:
    """Return the aggregator of a payload's rows, with the class weights of all the shards."""
    arrays = {name: payload[name] for name in summary.__dataclass_fields__ if name in payload}
    return summary.using(**{"row_weights": None} | arrays).as_part_of(summary)
