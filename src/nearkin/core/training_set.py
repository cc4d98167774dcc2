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
from nearkin.core.missing_totals import FEW_ROWS, MissingTotals
from nearkin.core.recoding import Recoding, costs_as_unseen
from nearkin.core.row_edits import RowEdits
from nearkin.core.row_matching import Fingerprints, labelled
from nearkin.core.shared_numbers import with_views, without_views
from nearkin.core.source import BatchFunction, CalibrationCache, NeighborSource, Result
from nearkin.core.stored_points import points_from_state, points_state
from nearkin.core.training_rows import (
    DistanceParameters,
    Metric,
    encode_rows,
    held_once,
    one_hot_points,
    read_rows,
    scale_for,
)
from nearkin.distances import (
    Distance,
    distance_from_state,
    fit_distance,
    takes_columns,
)
from nearkin.distances.points import UNSEEN, Points
from nearkin.search import Index, Neighbourhood, Rule, SearchRequest, Visit
from nearkin.search.gpu.support import algorithm_for
from nearkin.search.request import BlockSearch
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import EntityIndex
from nearkin.table.forgetting import (
    Usage,
    add_usage,
    count_usage,
    encodes_alike,
    forget,
    forget_rows,
)

_STORED_RULE = StoredFields(kind="kind", amount="amount")
_NOT_SUMS = ("gower", "hamming", "chebyshev")  # these do not grow with the number of columns


def _has_unseen(encoder: TableEncoder, points: Points) -> bool:
    if not encoder.fields_ or points.is_sparse:
        return False
    return bool((points.codes == UNSEEN).any() or np.isinf(points.numbers).any())


class TrainingSet:
    """Training rows with their encoding, distance, constraints and index.

    `NeighborSource` describes the methods that have no docstring here.

    Attributes
    ----------
    encoder : TableEncoder
    table : Table
        The rows as the user gave them, without ignored columns.
    points : Points
        The same rows, encoded.
    indexed_points : Points
        The rows as the distance sees them: ``points``, unless a subclass overrides `embed`.
    distance : Distance
    rules : tuple of Rule
    index : Index
    expanded : bool
        Whether the distance takes one plain block of numbers, with categories one-hot.
    edits : RowEdits or None
        The rows added to and removed from `unedited`. While there are any, searching copies no
        rows, and the attributes that hold all the rows are put together only if they are read.
    """

    own_row_attributes: tuple[str, ...] = ()  # a subclass's cached properties with an item a row
    edits: RowEdits | None = None
    _unedited: Self | None = None
    _missing: MissingTotals | None = None  # where the edits change the cost of a missing value

    def __init__(
        self,
        encoder: TableEncoder,
        table: Table,
        points: Points,
        distance: Distance,
        rules: tuple[Rule, ...] = (),
        algorithm: str = "auto",
        expanded: bool = False,
    ) -> None:
        self.points = points
        self._index(encoder, table, self.embed(points), distance, rules, algorithm, expanded)

    def _index(
        self,
        encoder: TableEncoder,
        table: Table,
        indexed_points: Points,
        distance: Distance,
        rules: tuple[Rule, ...],
        algorithm: str,
        expanded: bool,
    ) -> None:
        """Set all but ``points``. The index is built when it is first searched."""
        self.encoder, self.table, self.indexed_points = encoder, table, indexed_points
        self.distance, self.rules = distance, rules
        self.algorithm, self.expanded = algorithm, expanded
        self.index = Index(indexed_points, distance, rules, algorithm)
        self.n_rows = indexed_points.n_rows
        self.metadata: dict[str, Any] = {}
        self.calibration = CalibrationCache()

    @property
    def unedited(self) -> Self:
        """The training set that `edits` apply to; itself if there are none."""
        return self._unedited or self

    @cached_property
    def points(self) -> Points:
        """The encoded rows of a loaded training set. A model file holds only the indexed ones."""
        return self.indexed_points

    # `_index` sets the next four, so they are computed only where there are edits.

    @cached_property
    def indexed_points(self) -> Points:
        assert self.edits is not None
        return self.edits.gather_points(self.unedited.indexed_points, self.edits.indexed_points)

    @cached_property
    def table(self) -> Table:
        assert self.edits is not None
        unedited = self.unedited.table
        if unedited.matrix is self.unedited.points.numbers:
            return Table(unedited.header, self.n_rows, matrix=self.points.numbers)
        table = self.edits.take_table(unedited, np.flatnonzero(self.edits.remains))
        return table if table.matrix is not None else table.copy()  # with only its own categories

    @cached_property
    def distance(self) -> Distance:
        return self.unedited.distance

    @cached_property
    def index(self) -> Index:
        return Index(self.indexed_points, self.distance, self.rules, self.algorithm)

    @cached_property
    def _edited_index(self) -> EditedIndex:
        assert self.edits is not None
        return EditedIndex(self.unedited.index, self.edits, self.distance)

    @property
    def has_fixed_codes(self) -> bool:
        """Whether the distance was fitted to just these categories, so that none can come or go."""
        return self.expanded

    def encode_training(self, table: Table) -> Points:
        """Return more training rows as `points`. Unseen, a category sets no one-hot column."""
        return self.encode(table, notify=False)

    def embed(self, points: Points) -> Points:
        """Map encoded rows to the space that is indexed. Here, that is the same space."""
        return points

    def embed_queries(self, queries: Points) -> Points:
        """Map encoded queries to the space that is indexed, and keep their ``keys``."""
        return self.embed(queries)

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

    def encode(self, X: TableLike, notify: bool = True) -> Points:
        return encode_rows(self.encoder, self.expanded, X, notify)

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

    def take(self, rows: Ints) -> Table:
        if self.edits is None:
            return self.table.take(rows)
        return self.edits.take_table(self.unedited.table, self.edits.slots(np.asarray(rows, int)))

    def take_indexed(self, rows: Ints) -> Points:
        """Return some rising rows of `indexed_points`, without putting all of those together."""
        if self.edits is None:
            return self.indexed_points.take(rows)
        return self.edits.take_points(self.unedited.indexed_points, self.edits.indexed_points, rows)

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

    def extended(self, X: TableLike) -> Self:
        self._refuse_precomputed("added to")
        table = self.encoder.read(X).copy()
        if not len(table):
            return self
        before, points = self, self.encode_training(table)
        if not self.has_fixed_codes and _has_unseen(self.encoder, points):
            before = self._recoded(self.encoder.with_levels(table))
            points = before.encode_training(table)
        indexed, keys = self.embed(points), self.encoder.entity_keys(table)
        edits = before._edits_so_far().adding(table, points, indexed, keys)
        edited = before._edited(edits, indexed, 1)
        usage = add_usage(self._usage, count_usage(edited.encoder, table))
        if before is not self and not costs_as_unseen(self.encoder, edited.encoder):
            edited = edited.compacted()
        return edited._settled(usage)

    def without(self, rows: Ints) -> Self:
        self._refuse_precomputed("removed from")
        removed, edits = self.take(rows), self._edits_so_far()
        edited = self._edited(edits.removing(rows), self.take_indexed(rows), -1)
        gone = count_usage(self.encoder, removed)
        left = {key: counts - gone[key] for key, counts in self._usage.items()}
        # What a file must forget is forgotten at once, so that saving changes no answer.
        encoder, usage = forget(self.encoder, removed, gone, left, self.has_fixed_codes)
        if encoder is not self.encoder:
            alike = encodes_alike(self.encoder, encoder)
            edited = edited._recoded(encoder) if alike else edited.compacted(encoder)
        return edited._settled(usage)

    def _refuse_precomputed(self, change: str) -> None:
        if self.unedited.distance.name == "precomputed":
            raise ValueError(
                f"Rows cannot be {change} precomputed distances. Fit on the new matrix."
            )

    def _edits_so_far(self) -> RowEdits:
        return self.edits or RowEdits.none(
            self.points, self.indexed_points, len(self.encoder.entities_)
        )

    def _with_edits(self, edits: RowEdits) -> Self:
        """Return the unedited rows with these edits, and the present encoder and distance."""
        edited = self.successor()
        edited.edits, edited._unedited, edited.n_rows = edits, self.unedited, edits.n_rows
        edited.distance, edited._missing = self.distance, self._missing
        return edited

    def _edited(self, edits: RowEdits, changed: Points, sign: int) -> Self:
        """Return these rows with the ``changed`` ones added (``sign`` 1) or removed (-1)."""
        edited, distance = self._with_edits(edits), self.distance
        if distance.reads_training_rows(changed):
            after = None
            if self.n_rows > FEW_ROWS:
                before = self._missing or MissingTotals.of(distance, self.indexed_points)
                after = before.changed(changed, sign)
            edited._missing = after or MissingTotals.of(distance, edited.indexed_points)
            edited.distance = edited._missing.distance
        return edited

    def _recoded(self, encoder: TableEncoder) -> Self:
        """Return these rows under an encoder that changes at most their categories' codes."""
        change, edits = Recoding.between(self.encoder, encoder), self._edits_so_far()
        recoded = self._with_edits(edits.recoded(change) if change.forward else edits)
        recoded.encoder = encoder
        if change.forward:
            recoded.distance = distance = change.new_distance(self.distance, encoder.scales_)
            recoded._missing = self._missing and self._missing.recoded(change, distance)
        return recoded

    def _settled(self, usage: Usage) -> Self:
        """Finish a change: fold the edits in, if there are enough of them to repay it."""
        settled = self.compacted() if self.edits is not None and self.edits.are_many else self
        settled._usage = usage
        return settled

    @cached_property
    def _usage(self) -> Usage:
        return count_usage(self.encoder, self.table)

    def successor(self) -> Self:
        """Return a copy with the settings and what was learned, but with no rows yet."""
        successor, kind = type(self).__new__(type(self)), type(self)
        for name, value in vars(self).copy().items():
            if not isinstance(getattr(kind, name, None), cached_property):
                setattr(successor, name, value)
        successor.edits, successor._unedited, successor._missing = None, None, None
        successor.calibration = CalibrationCache()
        return successor

    def compacted(self, encoder: TableEncoder | None = None) -> Self:
        """Return the same rows with no `edits`, and so with no trace of the removed ones.

        If there is another ``encoder``, they are encoded afresh.
        """
        if self.edits is None:
            return self
        table, encoder = self.table, encoder or self.encoder
        if len(self.edits.removed):
            removed = self.edits.take_table(self.unedited.table, self.edits.removed)
            encoder = forget_rows(encoder, removed, table, self.has_fixed_codes, used=False)
        fresh = self.successor()
        if encoder is self.encoder:
            fresh.points, indexed = self.points, self.indexed_points
        else:
            fresh.encoder = encoder
            fresh.points = fresh.encode_training(table)
            indexed = fresh.embed(fresh.points)
        if not self.expanded:
            table = held_once(encoder, table, fresh.points)
        elif fresh.points.numbers.dtype == self.unedited.points.numbers.dtype:
            views = without_views(self.unedited.table, self.unedited.points.numbers)[1]
            table = with_views(table, fresh.points.numbers, views)
        scales = None if self.has_fixed_codes else encoder.scales_
        distance = self.unedited.distance.extended(indexed, scales)
        fresh._index(encoder, table, indexed, distance, self.rules, self.algorithm, self.expanded)
        fresh.metadata = self.metadata
        vars(fresh).update({name: getattr(self, name) for name in self.own_row_attributes})
        return fresh

    def with_constraints(self, keys: Floats, rules: tuple[Rule, ...]) -> Self:
        """Return the same rows and distance under other constraints, which test these keys."""
        other = copy(self)
        other.table, other.points, other.distance = self.table, self.points, self.distance
        other.indexed_points, other.rules = self.indexed_points._replace(keys=keys), rules
        other.index = Index(other.indexed_points, self.distance, rules, self.algorithm)
        other.edits, other._unedited, other._missing = None, None, None
        return other

    def __copy__(self) -> Self:
        copied = type(self).__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __getstate__(self) -> dict[str, Any]:
        rows = self.compacted()
        table, views = without_views(rows.table, rows.points.numbers)
        names = "points", "indexed_points", "distance", "index", *self.own_row_attributes
        held = {name: getattr(rows, name) for name in names}
        kept = vars(rows.successor()) | {"calibration": rows.calibration}
        return kept | held | {"table": table, "views": views}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.table = with_views(self.table, self.points.numbers, vars(self).pop("views"))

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
