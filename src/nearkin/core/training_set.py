"""`TrainingSet`: the `NeighborSource` whose rows are in memory. It knows nothing of targets."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from nearkin._utils.jit import search_code_digest
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints, Mask, TableLike
from nearkin.core.aggregation import Aggregator
from nearkin.core.constraints import Constraints
from nearkin.core.counters import CounterMatcher
from nearkin.core.edited_index import EditedIndex
from nearkin.core.exclusion import search_without_entities, with_entities
from nearkin.core.head import Batch, PredictionHead
from nearkin.core.indexed_rows import IndexedRows
from nearkin.core.row_matching import Fingerprints, labelled
from nearkin.core.shared_numbers import with_views, without_views
from nearkin.core.source import BatchFunction, NeighborSource, Result
from nearkin.core.stored_points import points_from_state, points_state
from nearkin.core.training_rows import (
    DistanceParameters,
    Metric,
    one_hot_points,
    read_rows,
    scale_for,
)
from nearkin.distances import (
    distance_from_state,
    fit_distance,
    takes_columns,
)
from nearkin.distances.points import Points
from nearkin.search import Index, Neighbourhood, Rule, SearchRequest, Visit
from nearkin.search.gpu.support import algorithm_for
from nearkin.search.request import BlockSearch
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import EntityIndex

_STORED_RULE = StoredFields(kind="kind", amount="amount")
_NOT_SUMS = ("gower", "hamming", "chebyshev")  # these do not grow with the number of columns


class TrainingSet(IndexedRows):
    """Indexed rows that can be fitted, searched and saved.

    `NeighborSource` describes the methods that have no docstring here.
    """

    @classmethod
    def fit(cls, model: DistanceParameters, X: TableLike, metric: Metric | None = None) -> Self:
        """Learn the table ``X`` as an estimator's parameters say; ``metric`` overrules its own."""
        metric = model.metric if metric is None else metric
        encoder, table, points, rules = read_rows(
            X,
            scale=scale_for(metric, model.scale),
            columns=model.columns,
            constraints=Constraints.of(model),
            n_jobs=model.n_jobs,
        )
        expanded = not takes_columns(metric)
        if expanded:
            points = one_hot_points(encoder, points)
        scales = None if expanded else encoder.scales_
        distance = fit_distance(
            metric, points, scales, model.p, model.metric_params, complete=table.finite
        )
        return cls(
            encoder,
            table,
            points,
            distance,
            rules,
            algorithm_for(model.device, model.algorithm),
            expanded,
        )

    @cached_property
    def _edited_index(self) -> EditedIndex:
        assert self.edits is not None
        return EditedIndex(self.unedited.index, self.edits, self.distance)

    def embed_queries(self, queries: Points) -> Points:
        """Map encoded queries to the space that is indexed, and keep their ``keys``."""
        return self.embed(queries)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        if (queries := self.embed_queries(request.queries)) is not request.queries:
            request = request._replace(queries=queries)
        search: BlockSearch = self.unedited.index.search_blocks
        if self.edits is not None:
            search = partial(self._edited_index.search_blocks, fresh=lambda: self.index)
        self.search_with(search, request, visit)

    def search_with(self, search: BlockSearch, request: SearchRequest, visit: Visit) -> None:
        """Run a search of these rows, leaving out the entities that embedded queries name."""
        keys, n_keys = request.queries.keys, self.unedited.indexed_points.keys.shape[1]
        if keys.shape[1] > n_keys:  # keys of entities follow
            search_without_entities(search, self.entities_with(keys[:, n_keys:]), request, visit)
        else:
            search(request, visit)

    def map_batches(
        self,
        function: BatchFunction[Result],
        head: PredictionHead,
        request: SearchRequest,
        receive: Callable[[Ints, Result], object],
    ) -> None:
        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            receive(positions, function(head, Batch(request.queries, positions, neighbours)))

        self.search_blocks(request, visit)

    def allowed_rows(self, aggregator: Aggregator) -> Mask | None:
        return aggregator.allowed

    def head_for(self, head: PredictionHead, rows: Ints) -> tuple[PredictionHead, Ints | None]:
        return head, None

    def table_of(self, names: list[str]) -> Table:
        return self.table

    def holding(self, rows: Ints) -> Self:
        return self

    @property
    def n_coordinates(self) -> int:
        return len(self.sources)

    def learn(self, aggregator: Aggregator) -> None:
        """Take from the targets what the distance needs: nothing, unless it adapts to them."""

    @property
    def metric(self) -> str:
        return self.unedited.distance.name

    @property
    def choice(self) -> str:
        return self.unedited.index.choice

    def aggregator_for(self, aggregator: Aggregator, rows: Ints) -> tuple[Aggregator, Ints]:
        return aggregator, rows

    @property
    def sources(self) -> list[str]:
        """The user's column behind each coordinate of the distance."""
        column_map = self.encoder.expanded_map_ if self.expanded else self.encoder.column_map_
        return [column_map.names[at] for at in column_map.column_of.tolist()]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.sources))

    def shares(self, queries: Points, query_rows: Ints, rows: Ints) -> Floats | None:
        if self.edits is None:
            return self.shares_between(queries, self.indexed_points, query_rows, rows)
        distinct, rows = np.unique(rows, return_inverse=True)
        return self.shares_between(queries, self.take_indexed(distinct), query_rows, rows)

    def shares_between(
        self, queries: Points, indexed_points: Points, query_rows: Ints, rows: Ints
    ) -> Floats | None:
        """Return `shares` for rows that need not be this training set's own."""
        queries = self.embed_queries(queries)
        shares: Floats | None = self.distance.shares(queries, indexed_points, query_rows, rows)
        position = {name: at for at, name in enumerate(self.columns)}
        column_of = [position[name] for name in self.sources]
        if shares is None or len(position) == len(column_of):
            return shares
        gather = sparse.csr_array(
            (np.ones(len(column_of)), column_of, np.arange(len(column_of) + 1))
        )
        return np.asarray(shares @ gather)

    def notes(self, cases: Table) -> tuple[Mask, Mask]:
        if cases.is_sparse and self.unedited.points.is_sparse:  # it holds neither, and may be wide
            return np.zeros((len(cases), 0), bool), np.zeros((len(cases), 0), bool)
        return self.encoder.notes(self.encoder.points(cases, notify=False))

    def missing_value_factors(self, missing: Mask) -> Floats:
        if self.distance.name in _NOT_SUMS or not missing.any():
            return np.ones(len(missing))
        known = np.maximum((~missing).sum(1), 1)
        return np.asarray((missing.shape[1] / known) ** (1 / self.distance.power))

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return Fingerprints(self.encoder, self.table)

    def own_rows(self, X: TableLike) -> Ints:
        return self._fingerprints.find(self.encoder.read(X))

    @cached_property
    def _counters(self) -> CounterMatcher:
        return CounterMatcher(self.encoder, self.table)

    def rows_by_counter(self, X: TableLike) -> Ints:
        return self._counters.find(self.encoder.read(X))

    @cached_property
    def _entities(self) -> EntityIndex:
        return EntityIndex.of(self.table, self.encoder.entities_)

    def entities_with(self, keys: Floats) -> EntityIndex:
        """Return an index that finds at least the rows with (queries, identifiers) ``keys``."""
        if self.edits is None:
            return self._entities
        return self.edits.entities(self.unedited._entities, keys)

    def entity_rows(self, keys: Floats) -> Ints:
        if np.isnan(keys).all():
            return np.zeros(keys.shape, np.int64)
        return self.entities_with(keys).find(keys)[1]

    def as_queries(self, with_entity_keys: bool = False) -> Points:
        if with_entity_keys:
            return with_entities(self.points, self.encoder.entity_keys(self.table))
        return self.points

    def labelled(self, name: str, labels: set[str]) -> dict[int, str]:
        if self.edits is None:
            return labelled(self.table, name, labels)
        return self.edits.labelled(self.unedited.table, name, labels)

    def with_constraints(self, keys: Floats, rules: tuple[Rule, ...]) -> Self:
        """Return the same rows and distance under other constraints, which test these keys."""
        other = copy(self)
        other.table, other.points, other.distance = self.table, self.points, self.distance
        other.indexed_points, other.rules = self.indexed_points._replace(keys=keys), rules
        other.index = Index(other.indexed_points, self.distance, rules, self.algorithm)
        other.edits, other._unedited, other._missing = None, None, None
        return other

    def state(self) -> dict[str, Any]:
        """Return everything, the built index included, as plain values and arrays."""
        if self.edits is not None:
            return TrainingSet.state(self.compacted())
        table, views = without_views(self.table, self.indexed_points.numbers)
        return {
            "encoder": self.encoder.state(),
            "table": table.state() | ({"shared_columns": views} if views else {}),
            "points": points_state(self.indexed_points),
            "distance": self.distance.state(),
            "constraints": [_STORED_RULE.of(rule) for rule in self.rules],
            "algorithm": self.algorithm,
            "one_hot": self.expanded,
            "index_cache": {"code_digest": search_code_digest(), "index": self.index.state()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return what `state` described. A cached index is used only if this very code built it."""
        restored, points = cls.__new__(cls), points_from_state(state["points"])
        views = state["table"].get("shared_columns", [])
        restored._index(
            TableEncoder.from_state(state["encoder"]),
            with_views(Table.from_state(state["table"]), points.numbers, views),
            points,
            distance_from_state(state["distance"]),
            tuple(Rule(**_STORED_RULE.arguments(rule)) for rule in state["constraints"]),
            state["algorithm"],
            state["one_hot"],
        )
        cache = state["index_cache"]
        if cache and cache["code_digest"] == search_code_digest():
            restored.index = Index.from_state(
                cache["index"], restored.indexed_points, restored.distance
            )
        return restored


def in_memory(source: NeighborSource) -> TrainingSet:
    """Return a source as the `TrainingSet` that it is, or raise `not_in_memory`."""
    if not isinstance(source, TrainingSet):
        raise not_in_memory()
    return source


def not_in_memory() -> TypeError:
    """Return the error for work that a model in shards cannot do."""
    return TypeError(
        "This needs all the training rows in one place, and the model is in shards. Use a model "
        "that was fitted on a sample in memory."
    )
