"""A training set for the distances that re-rank a shortlist: tangent, distortion and dann.

The ordinary exact search finds each query's Euclidean shortlist, with all that tie for its last
row. Constraints and left-out rows act there, so an ineligible row neither is listed nor
shapes a distance. The shortlist's size never depends on k, so one search serves every smaller k.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier

from nearkin._utils.errors import Message, Setting, notify
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints, TableLike
from nearkin.core.aggregation import Aggregator
from nearkin.core.constraints import Constraints
from nearkin.core.training_rows import DistanceParameters, Rows, read_rows
from nearkin.core.training_set import TrainingSet
from nearkin.distances import fit_distance
from nearkin.distances.dann import DiscriminantDistance
from nearkin.distances.images.distances import ImageDistance
from nearkin.distances.metrics import arranged, needs_dense, refuse_missing
from nearkin.distances.points import Points
from nearkin.distances.shortlist import MetricParams, reranks
from nearkin.search import Neighbourhood, SearchRequest, Visit
from nearkin.search.gpu.support import algorithm_for
from nearkin.search.ties import TIE
from nearkin.table import Table, TableEncoder, unscaled
from nearkin.table.forgetting import forget_rows

_STORED_DANN = StoredFields(
    name="name",
    shortlist="shortlist",
    neighborhood="neighborhood",
    epsilon="epsilon",
    ridge="ridge",
)
_STORED_IMAGE_DISTANCE = StoredFields(
    name="name",
    shape="shape",
    shortlist="shortlist",
    deskew="straighten",
    blur="blur",
    step="step",
    warp="warp",
    stiffness="stiffness",
)

Measure = ImageDistance | DiscriminantDistance


def most_neighbours(model: BaseEstimator) -> float:
    """Return the largest k that an estimator's shortlist allows; infinity if it has none."""
    if not reranks(getattr(model, "metric", None)):
        return math.inf
    return MetricParams(model.metric.lower(), model.metric_params).shortlist


class RerankedTrainingSet(TrainingSet):
    """Training rows whose Euclidean shortlist is put in order by a costlier distance.

    ``index`` and ``distance`` are those of the shortlist, whose ``indexed_points`` are a cheap
    form of each row.

    Attributes
    ----------
    measure : the distance that re-ranks
    labels : (rows,) int32
        The rows' classes, if the measure needs them.
    """

    measure: Measure
    labels: NDArray[np.int32]

    @classmethod
    def of(cls, model: DistanceParameters, X: TableLike, k: int) -> Self:
        """Learn the table ``X`` as a plain estimator's parameters say."""
        name = str(model.metric).lower()
        if name == "dann" and not is_classifier(model):
            raise ValueError(
                f"The dann distance is shaped by the classes, so it needs a KNNClassifier, not a "
                f"{type(model).__name__}. AutoKNNRegressor learns a distance from values."
            )
        scale = model.scale if name == "dann" else unscaled(model.scale)
        rows = read_rows(X, scale=scale, columns=model.columns, constraints=Constraints.of(model))
        if rows.points.is_sparse:
            raise needs_dense(name)
        points = _plain(name, rows.encoder, rows.points)
        n_rows, width = points.numbers.shape
        measure: Measure = (
            DiscriminantDistance.of(model.metric_params, n_rows, width)
            if name == "dann"
            else ImageDistance.of(name, model.metric_params, width)
        )
        _check_k(measure, k)
        rows = rows._replace(points=_prepared(measure, points, model.n_jobs))
        return cls._indexed(
            rows, measure, algorithm_for(model.device, model.algorithm), model.n_jobs
        )

    @classmethod
    def _indexed(cls, rows: Rows, measure: Measure, algorithm: str, n_jobs: int | None) -> Self:
        indexed = _shortlist_points(measure, rows.points, n_jobs)
        distance = fit_distance("euclidean", indexed)
        base = cls(rows.encoder, rows.table, indexed, distance, rows.rules, algorithm, True)
        base.measure, base.points = measure, rows.points
        return base

    @property
    def metric(self) -> str:
        return self.measure.name

    @property
    def choice(self) -> str:
        size, name = self.measure.shortlist, self.metric
        return f"{super().choice}; the {name} distance re-ranks a Euclidean shortlist of {size:,}"

    def learn(self, aggregator: Aggregator) -> None:
        if isinstance(self.measure, DiscriminantDistance):
            self.labels = aggregator.y

    def encode(self, X: TableLike, notify: bool = True) -> Points:
        points = _plain(self.metric, self.encoder, self.encoder.points(X, notify, "nearkin"))
        return _prepared(self.measure, points, None)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        queries, k, radius, measure = request.queries, request.k, request.radius, self.measure
        _check_k(measure, k or 1)
        n_listed = max(measure.shortlist, getattr(measure, "neighborhood", 0))
        full: list[int] = []

        def rerank(positions: Ints, nearby: Neighbourhood) -> None:
            neighbours = self._rerank(queries.numbers[positions], nearby, radius)
            if k is None:
                found = neighbours.row_counts()
                full.extend(positions[(found >= measure.shortlist) & (found < self.n_rows)])
            neighbours = neighbours.cut(k or self.n_rows)
            if not request.next_distance:
                neighbours.next_distances[:] = np.inf
            visit(positions, neighbours)

        indexed = _shortlist_points(measure, queries, request.n_jobs)
        shortlist = request._replace(
            queries=indexed, k=min(n_listed, self.n_rows), radius=None, next_distance=False
        )
        super().search_blocks(shortlist, rerank)
        if full:
            notify(
                f"For {len(full)} of {queries.n_rows} queries, first row {min(full)}, the whole "
                f"shortlist of {measure.shortlist} rows is within the radius, and other rows may "
                "be. Raise metric_params['shortlist'] to look farther."
            )

    def _rerank(self, queries: Any, nearby: Neighbourhood, radius: float | None) -> Neighbourhood:
        """Return the shortlists in their new order. A run of identical rows is measured once."""
        measure, neighbours = self.measure, nearby.cut(min(self.measure.shortlist, nearby.k))
        pairs = queries, neighbours.starts, self.points.numbers, neighbours.rows()
        if isinstance(measure, DiscriminantDistance):
            nearest = nearby.cut(min(measure.neighborhood, nearby.k)).nearest(0)
            distances = measure.measure(*pairs, self.labels, nearest)
        else:
            distances = measure.measure(*pairs)
        query_index = neighbours.query_indices()
        order = np.argsort(distances)
        order = order[np.argsort(query_index[order], kind="stable")]
        if radius is not None:
            order = order[distances[order] <= radius * TIE]
        starts = np.searchsorted(query_index[order], np.arange(len(neighbours) + 1))
        entries = distances[order], neighbours.firsts[order], neighbours.counts[order]
        return Neighbourhood(
            neighbours.k, starts, *entries, neighbours.members, np.full(len(neighbours), np.inf)
        )

    def shares(self, queries: Points, query_rows: Ints, rows: Ints) -> Floats | None:
        return None

    def extended(self, X: TableLike) -> Self:
        return self._of_table(self.encoder, Table.stack([self.table, self.encoder.read(X)]))

    def without(self, rows: Ints) -> Self:
        table = self.table.take(np.delete(np.arange(self.n_rows), rows)).copy()
        return self._of_table(forget_rows(self.encoder, self.take(rows), table, True), table)

    def _of_table(self, encoder: TableEncoder, table: Table) -> Self:
        """Return the same distance over other rows, which are indexed afresh."""
        points = _plain(self.metric, encoder, encoder.points(table, notify=False))
        rows = Rows(encoder, table, _prepared(self.measure, points, None), self.rules)
        changed = self._indexed(rows, self.measure, self.algorithm, None)
        changed.metadata = self.metadata
        return changed

    def state(self) -> dict[str, Any]:
        """Return the state of the shortlist's training set, and what re-ranks it."""
        stored = _STORED_DANN if self.measure.name == "dann" else _STORED_IMAGE_DISTANCE
        reranking = {"distance": stored.of(self.measure), "labels": getattr(self, "labels", None)}
        return super().state() | {"reranking": reranking}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        base, saved = super().from_state(state), state["reranking"]
        if saved["distance"]["name"] == "dann":
            base.measure = DiscriminantDistance(**_STORED_DANN.arguments(saved["distance"]))
            base.labels = saved["labels"]
        else:
            base.measure = ImageDistance(**_STORED_IMAGE_DISTANCE.arguments(saved["distance"]))
        base.points = base.encode(base.table, notify=False)
        return base


def _plain(name: str, encoder: TableEncoder, points: Points) -> Points:
    """Return the rows as one block of numbers."""
    refuse_missing(name, points)
    numbers = encoder.expand(points)
    if numbers.dtype in (np.int8, np.float16):  # these distances' kernels read neither
        numbers = numbers.astype(np.float32)
    return Points.of(numbers, keys=points.keys)


def _prepared(measure: Measure, points: Points, n_jobs: int | None) -> Points:
    points = arranged(measure.name, points, False)
    return points._replace(numbers=measure.prepare(points.numbers, n_jobs)).frozen()


def _shortlist_points(measure: Measure, points: Points, n_jobs: int | None) -> Points:
    return Points.of(measure.shortlist_features(points.numbers, n_jobs), keys=points.keys)


def _check_k(measure: Measure, k: int) -> None:
    if k > measure.shortlist:
        raise ValueError(
            Message(
                Setting("n_neighbors", int(k)),
                f" is more than the {measure.shortlist} rows that the {measure.name} "
                "distance re-ranks. Ask for fewer, or raise metric_params['shortlist'].",
            )
        )
