"""Casebases whose rows are elsewhere, and the voter of the rows that a search has brought."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints
from nearkin.cluster.connection import given, in_order, task
from nearkin.cluster.shards import Block, Cargo, Errand, Haul, Shard, Shards
from nearkin.core.aggregation import Aggregator, VoteAggregator
from nearkin.core.counters import CounterMatcher
from nearkin.core.exclusion import with_entities
from nearkin.core.row_matching import Fingerprints, labelled
from nearkin.core.training_set import Progress, TrainingSet, Visit
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood
from nearkin.table import Table, TableEncoder

_BLOCK_PLACES = 2**17  # 4 MB of neighbourhood from each shard
_BLOCK_CELLS = 2**20
_PLACES_IN_RADIUS = 128
_AFAR = (
    "This needs all the training rows in one place, and the model is in shards. Use a model that "
    "was fitted on a sample in memory."
)


class _StandIn(TrainingSet):
    """Takes from a ``template``, an ordinary casebase of one row, all that is not about rows."""

    def __init__(self, template: TrainingSet, n_rows: int) -> None:
        self.template, self.n_rows = template, n_rows

    def __getattr__(self, name: str) -> Any:
        if name == "template":  # asked while being copied
            raise AttributeError(name)
        return getattr(self.template, name)

    def encode(self, X: Any, notify: bool = True) -> Points:
        return self.template.encode(X, notify)

    @property
    def sources(self) -> list[str]:
        return self.template.sources

    def notes(self, cases: Table) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        return self.template.notes(cases)


class Searched(_StandIn):
    """The casebase of one block of queries, whose search has been done."""

    def __init__(
        self, template: TrainingSet, n_rows: int, queries: Points, neighbours: Neighbourhood
    ):
        super().__init__(template, n_rows)
        self._queries, self._hood = queries, neighbours

    def encode(self, X: Any, notify: bool = True) -> Points:
        return self._queries

    def each(self, queries: Points, visit: Visit, **options: Any) -> None:
        if len(self._hood):
            visit(np.arange(len(self._hood)), self._hood)


class _FarPoints:
    """The training points, as far as queries need them: brought when asked for.

    Given an ``encoder``, they carry the keys of their entities.
    """

    def __init__(self, shards: Shards, encoder: TableEncoder | None = None) -> None:
        self._shards, self.n_rows, self._encoder = shards, shards.n_rows, encoder

    def take(self, rows: slice | Ints) -> Points:
        rows = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        taken = self._shards.take(rows)
        if self._encoder is None:
            return taken.points
        return with_entities(taken.points, self._encoder.entity_keys(taken.table))


class _Unvoted(Neighbourhood):
    """Rows whose targets are not here. A digest's voter would read past the end of its own."""

    def _add_up(self, *arguments: Any, **options: Any) -> Floats:
        raise TypeError(_AFAR)


class ShardedTrainingSet(_StandIn):
    """Training rows in shards on a cluster.

    Attributes
    ----------
    shards : Shards
    digest : Aggregator or None
        A voter of a few made-up rows, with the classes, totals and range of all the targets.
    carried : tuple of str
        The cargo, and the blocks of the points, that a vote needs of each neighbour.
    token : str
        Tells this fit's files from those of any other.
    """

    sharded = True

    def __init__(
        self,
        template: TrainingSet,
        shards: Shards,
        digest: Aggregator | None,
        carried: Iterable[str],
        token: str,
    ) -> None:
        super().__init__(template, shards.n_rows)
        self.shards, self.digest, self.carried, self.token = shards, digest, tuple(carried), token

    @property
    def points(self) -> Any:  # type: ignore[override]
        return _FarPoints(self.shards)

    @property
    def table(self) -> Any:  # type: ignore[override]
        raise TypeError(_AFAR)

    @property
    def index(self) -> Any:  # type: ignore[override]
        raise TypeError(_AFAR)

    @property
    def choice(self) -> str:
        first = self.shards.client.compute(task(_choice, self.shards.futures[0]), sync=True)
        return f"{first}; in the first of {len(self.shards)} shards"

    def errand(self, aggregator: Aggregator | None, **options: Any) -> Errand:
        """Return what to ask of the shards, among the rows to which a digest gives a vote."""
        allowed = partial(_allowed, aggregator) if aggregator else None
        return Errand(allowed=allowed, entities=tuple(self.encoder.entities_), **options)

    def blocks(self, n_queries: int, errand: Errand) -> list[slice]:
        """Cut queries into blocks whose cells, and whose neighbours, are a few megabytes."""
        width = 1 + sum(block.shape[1] for block in self.template.points)
        places = (errand.k or _PLACES_IN_RADIUS) * (width if "numbers" in errand.carry else 4) // 4
        return spans(
            n_queries, max(16, min(_BLOCK_PLACES // max(places, 8), _BLOCK_CELLS // width))
        )

    def results(
        self, whole: Block, errand: Errand, finish: Any, progress: Progress = None
    ) -> Iterator[tuple[slice, Any]]:
        """Yield each block's span, and the result of the lazy ``finish(block, haul)``."""

        def job(span: slice) -> Any:
            block = given(whole.take(span))
            return finish(block, self.shards.search(block, errand))

        blocks = self.blocks(whole.queries.n_rows, errand)
        results = in_order(self.shards.client, map(job, blocks), len(self.shards))
        for span, result in zip(blocks, results, strict=True):
            yield span, result
            if progress is not None:
                progress(span.stop - span.start)

    def each(self, queries: Points, visit: Visit, **options: Any) -> None:
        """The shards know which of their rows are ``allowed``, and Dask how many threads to use."""
        asked = {name: options[name] for name in ("k", "radius", "beyond") if name in options}
        whole, errand = Block(queries, options.get("leave_out")), self.errand(self.digest, **asked)
        for span, haul in self.results(whole, errand, _haul, options.get("progress")):
            visit(np.arange(span.start, span.stop), _Unvoted(*haul.neighbours.__reduce__()[1]))

    def hauls(self, whole: Block, errand: Errand) -> Iterator[tuple[slice, Haul]]:
        """Yield each block's span and its haul."""
        return self.results(whole, errand, _haul)

    def take(self, rows: Ints) -> Table:
        return self.shards.take(rows).table

    def aggregator_for(self, aggregator: Aggregator, rows: Ints) -> tuple[Aggregator, Ints]:
        return aggregator_of(aggregator, self.shards.take(rows).cargo), np.arange(len(rows))

    def holding(self, rows: Ints) -> Self:
        """Return the casebase with these rows at hand."""
        base = copy(self)
        base.shards = self.shards.holding(rows)
        return base

    def shares(self, queries: Points, query_rows: Ints, rows: Ints) -> Floats | None:
        base = copy(self.template)
        base.points = self.points.take(rows)
        return base.shares(queries, query_rows, np.arange(len(rows)))

    def labelled(self, name: str, labels: set[str]) -> dict[int, str]:
        found = self.shards.map(lambda shard: labelled(shard.table, name, labels))
        pairs = zip(self.shards.firsts, found, strict=True)
        return {first + row: label for first, some in pairs for row, label in some.items()}

    def own_rows(self, X: Any) -> Ints:
        queries = self.encoder.read(X)
        alike = partial(_alike, self.encoder, _hashed(self.encoder, queries)[0])
        rows, tables = zip(*self.shards.map(alike, self.shards.firsts), strict=True)
        own = Fingerprints(self.encoder, Table.stack(tables)).find(queries)
        return np.append(np.concatenate(rows), -1)[own]

    def recounted(self, X: Any) -> Ints:
        encoder, queries = self.encoder, self.encoder.read(X)
        found = self.shards.map(lambda shard: CounterMatcher(encoder, shard.table).find(queries))
        pairs = zip(self.shards.firsts, found, strict=True)
        return np.asarray(np.max([np.where(own < 0, -1, own + first) for first, own in pairs], 0))

    def entity_rows(self, keys: Floats) -> Ints:
        if np.isnan(keys).all():
            return np.zeros(keys.shape, np.int64)
        names = self.encoder.entities_
        return np.asarray(sum(self.shards.map(lambda shard: shard.entities(names).find(keys)[1])))

    def identified_points(self) -> Any:
        return _FarPoints(self.shards, self.encoder)

    def extended(self, X: Any) -> Self:
        raise TypeError(
            "Rows cannot be added to a model in shards. Fit on dask.dataframe.concat([old, new])."
        )

    def state(self) -> dict[str, Any]:
        return self.template.state()


def _haul(block: Any, haul: Any) -> Any:
    return haul


def _choice(shard: Shard) -> str:
    assert shard.index is not None
    return shard.index.choice


def _hashed(encoder: TableEncoder, table: Table) -> tuple[Any, Ints]:
    return Fingerprints(encoder, table)._sort(table, identifiers=())


def _alike(encoder: TableEncoder, hashes: Any, first: int, shard: Shard) -> tuple[Ints, Table]:
    """Return the rows of a shard that have the values of some query."""
    held, rows = _hashed(encoder, shard.table)
    rows = np.sort(rows[np.isin(held, hashes)])
    return first + rows, shard.take(rows).table


def aggregator_of(digest: Aggregator, cargo: Cargo) -> Aggregator:
    """Return the ordinary voter of some rows, with the class weights of all of them."""
    held = {name: cargo[name] for name in digest.__dataclass_fields__ if name in cargo}
    aggregator = digest.using(**{"row_weights": None} | held)
    if isinstance(digest, VoteAggregator):
        vars(aggregator)["class_weights"] = digest.class_weights
    return aggregator


def _allowed(digest: Aggregator, cargo: Cargo) -> NDArray[np.bool_] | None:
    return aggregator_of(digest, cargo).allowed
