"""`ShardedTrainingSet`: the `NeighborSource` whose rows are on a cluster's workers."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints, Mask, TableLike
from nearkin.cluster.connection import Lazy, given, in_order, ready, send, task
from nearkin.cluster.search import ShardJob, run_head, search_shards
from nearkin.cluster.shards import Shard, Shards, aggregator_of
from nearkin.core.aggregation import Aggregator
from nearkin.core.chance import MatchChance
from nearkin.core.counters import CounterMatcher
from nearkin.core.exclusion import with_entities
from nearkin.core.filters import KeyChange
from nearkin.core.head import PredictionHead
from nearkin.core.row_matching import Fingerprints, Hashes, hash_points, labelled
from nearkin.core.source import BatchFunction, CalibrationCache, Result
from nearkin.core.training_set import TrainingSet, not_in_memory
from nearkin.distances.points import Points
from nearkin.search import Index, Rule, SearchRequest, Visit
from nearkin.table import Table, TableEncoder

_BLOCK_NEIGHBOURS = 2**17  # 4 MB of neighbourhood from each shard
_BLOCK_CELLS = 2**20
_NEIGHBOURS_IN_RADIUS = 128  # a guess, for sizing blocks


class ShardedTrainingSet:
    """Training rows in shards on a cluster. `NeighborSource` describes the methods.

    Attributes
    ----------
    local : TrainingSet
        The part that stays on the client and in the model file: the encoder, the constraints and
        the distance, all fitted on every shard. It holds only the first row, and is not searched.
    shards : Shards
    token : str
        Tells this fit's files from those of any other.
    target_summary : Aggregator or None
        Has a few made-up rows, with the classes and their totals, or the range and the mean, of
        all the targets.
    one_per : str or None
        An identifier, each value of which is at most one of a query's neighbours.
    """

    one_per: str | None = None

    def __init__(
        self,
        local: TrainingSet,
        shards: Shards,
        token: str,
        target_summary: Aggregator | None = None,
    ) -> None:
        self.local, self.shards, self.token = local, shards, token
        self.target_summary = target_summary
        self.encoder, self.rules, self.n_rows = local.encoder, local.rules, shards.n_rows
        self.metadata, self.calibration = local.metadata, CalibrationCache()

    @property
    def metric(self) -> str:
        return self.local.metric

    @property
    def choice(self) -> str:
        first = self.shards.client.compute(task(_choice, self.shards.futures[0]), sync=True)
        return f"{first}; in the first of {len(self.shards)} shards"

    @property
    def columns(self) -> list[str]:
        return self.local.columns

    @property
    def n_coordinates(self) -> int:
        return self.local.n_coordinates

    def encode(self, X: TableLike, notify: bool = True) -> Points:
        return self.local.encode(X, notify)

    def shares(self, queries: Points, query_rows: Ints, rows: Ints) -> Floats | None:
        points = self.local.embed(self.shards.take(rows).points)
        return self.local.shares_between(queries, points, query_rows, np.arange(len(rows)))

    def notes(self, cases: Table) -> tuple[Mask, Mask]:
        return self.local.notes(cases)

    def missing_value_factors(self, missing: Mask) -> Floats:
        return self.local.missing_value_factors(missing)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        for positions, result in self.results(request):
            visit(positions, result.neighbours)

    def map_batches(
        self,
        function: BatchFunction[Result],
        head: PredictionHead,
        request: SearchRequest,
        receive: Callable[[Ints, Result], object],
    ) -> None:
        for positions, result in self.results(request, head, partial(run_head, function)):
            receive(positions, result)

    def allowed_rows(self, aggregator: Aggregator) -> None:
        """Return None: each shard skips its own rows of weight 0."""

    def broadcast(self, head: PredictionHead | None, allowed: Mask | None = None) -> Lazy:
        """Send the workers a `ShardJob`, whose head holds no training rows."""
        summary = self.target_summary
        if head is not None:
            assert summary is not None
            summary = summary.using(weights=head.aggregator.weights)
            head = head.for_rows(summary, self.local.points, summary)
        excluded = np.empty(0, np.int64) if allowed is None else np.flatnonzero(~allowed)
        job = ShardJob(self.local, summary, head, excluded, self.one_per)
        return send(ready(self.shards.client), job)

    def blocks(self, n_queries: int, k: int | None, head: PredictionHead | None) -> list[slice]:
        """Cut queries into blocks whose cells, and whose neighbours, are a few megabytes."""
        width = 1 + sum(block.shape[1] for block in self.local.points)
        neighbours = (
            (k or _NEIGHBOURS_IN_RADIUS) * (width if head and head.reads_points else 4) // 4
        )
        size = min(_BLOCK_NEIGHBOURS // max(neighbours, 8), _BLOCK_CELLS // width)
        return spans(n_queries, max(16, size))

    def results(
        self,
        request: SearchRequest,
        head: PredictionHead | None = None,
        finish: Callable[..., object] | None = None,
    ) -> Iterator[tuple[Ints, Any]]:
        """Yield each block's positions and `ShardResult`, which carries what ``head`` needs.

        If given, ``finish(job, request, result)`` runs on a worker, and its value is yielded.
        """
        if not request.queries.n_rows:
            return
        job, plain = (
            self.broadcast(head, request.allowed),
            request._replace(allowed=None, progress=None),
        )

        def search(span: slice) -> Lazy:
            block = given(plain.take(span))
            result = search_shards(self.shards, job, block)
            return task(finish, job, block, result) if finish else result

        blocks = self.blocks(request.queries.n_rows, request.k, head)
        results = in_order(self.shards.client, map(search, blocks), len(self.shards))
        for span, result in zip(blocks, results, strict=True):
            yield np.arange(span.start, span.stop), result
            if request.progress is not None:
                request.progress(span.stop - span.start)

    @property
    def table(self) -> Table:
        raise not_in_memory()

    def take(self, rows: Ints) -> Table:
        return self.shards.take(rows).table

    def as_queries(self, with_entity_keys: bool = False) -> Points:
        """Return an object with the ``n_rows`` and ``take`` of `Points`, all that a search uses."""
        return cast(Points, _RemotePoints(self.shards, self.encoder if with_entity_keys else None))

    def aggregator_for(self, aggregator: Aggregator, rows: Ints) -> tuple[Aggregator, Ints]:
        return aggregator_of(aggregator, self.shards.take(rows).payload), np.arange(len(rows))

    def head_for(self, head: PredictionHead, rows: Ints) -> tuple[PredictionHead, Ints]:
        assert self.target_summary is not None
        rows = np.unique(rows)
        taken = self.shards.take(rows)
        aggregator = aggregator_of(head.aggregator, taken.payload)
        return head.for_rows(aggregator, taken.points, self.target_summary), rows

    def table_of(self, names: list[str]) -> Table:
        return Table.stack(self.shards.map(partial(_columns, names)))

    def holding(self, rows: Ints) -> Self:
        source = copy(self)
        source.shards = self.shards.holding(rows)
        return source

    def with_keys(self, change: KeyChange, rules: tuple[Rule, ...]) -> Self:
        """Return the same rows under other rules. Each shard gets a second index."""
        source, local = copy(self), self.local
        source.local = local.with_constraints(change(local.table, local.points.keys), rules)
        source.rules = rules
        source.shards = self.shards.then(partial(_constrained, change, source.local))
        return source

    def own_rows(self, X: TableLike) -> Ints:
        queries = self.encoder.read(X)
        equal = partial(_equal_rows, self.encoder, _hashes(self.encoder, queries))
        rows, tables = zip(*self.shards.map(equal, self.shards.firsts), strict=True)
        own = Fingerprints(self.encoder, Table.stack(tables), self._match_chance).find(queries)
        return np.append(np.concatenate(rows), -1)[own]

    def _match_chance(self) -> MatchChance:
        encoder = self.encoder
        chances = self.shards.map(lambda shard: Fingerprints(encoder, shard.table).chance)
        any_row, given_row = np.array(chances).T
        return MatchChance(1 - np.prod(1 - any_row), given_row.mean())

    def rows_by_counter(self, X: TableLike) -> Ints:
        encoder, queries = self.encoder, self.encoder.read(X)
        matches = self.shards.map(lambda shard: CounterMatcher(encoder, shard.table).find(queries))
        pairs = zip(self.shards.firsts, matches, strict=True)
        return np.asarray(np.max([np.where(own < 0, -1, own + first) for first, own in pairs], 0))

    def entity_rows(self, keys: Floats) -> Ints:
        if np.isnan(keys).all():
            return np.zeros(keys.shape, np.int64)
        names = self.encoder.entities_
        return np.asarray(sum(self.shards.map(lambda shard: shard.entities(names).find(keys)[1])))

    def labelled(self, name: str, labels: set[str]) -> dict[int, str]:
        matches = self.shards.map(lambda shard: labelled(shard.table, name, labels))
        pairs = zip(self.shards.firsts, matches, strict=True)
        return {first + row: label for first, some in pairs for row, label in some.items()}

    def learn(self, aggregator: Aggregator) -> None:
        self.target_summary = aggregator

    def extended(self, X: TableLike) -> Self:
        raise TypeError(
            "Rows cannot be added to a model in shards. Fit on dask.dataframe.concat([old, new])."
        )

    def without(self, rows: Ints) -> Self:
        raise TypeError("Rows cannot be removed from a model in shards. Fit on the other rows.")

    def state(self) -> dict[str, Any]:
        return self.local.state()


class _RemotePoints:
    """The training points, fetched a block at a time; given an encoder, with entities' keys."""

    def __init__(self, shards: Shards, encoder: TableEncoder | None) -> None:
        self._shards, self.n_rows, self._encoder = shards, shards.n_rows, encoder

    def take(self, rows: slice | Ints) -> Points:
        rows = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        taken = self._shards.take(rows)
        if self._encoder is None:
            return taken.points
        return with_entities(taken.points, self._encoder.entity_keys(taken.table))


def _columns(names: list[str], shard: Shard) -> Table:
    return Table.of({name: shard.table[name] for name in names})


def _constrained(change: KeyChange, local: TrainingSet, shard: Shard) -> Shard:
    """Give a shard other constraint keys, and an index under the rules of ``local``."""
    keys = change(shard.table, shard.points.keys)
    points, embedded = (one._replace(keys=keys) for one in (shard.points, shard.indexed_points))
    index = Index(embedded, local.distance, local.rules, local.algorithm)
    return replace(shard, points=points, indexed_points=embedded, index=index)


def _choice(shard: Shard) -> str:
    assert shard.index is not None
    return shard.index.choice


def _hashes(encoder: TableEncoder, table: Table) -> Hashes:
    return hash_points(encoder.points(table, notify=False))


def _equal_rows(
    encoder: TableEncoder, hashes: Hashes, first: int, shard: Shard
) -> tuple[Ints, Table]:
    """Return the rows of a shard that have the values of some query."""
    rows = np.flatnonzero(np.isin(_hashes(encoder, shard.table), hashes))
    return first + rows, shard.take(rows).table
