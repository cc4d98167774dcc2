"""`NeighborSource`: what a model needs of its training rows, wherever they are kept.

`TrainingSet` and its subclasses satisfy it in memory, and `ShardedTrainingSet` on a Dask cluster.
Code that is written against it works on all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from nearkin._utils.typing import Floats, Ints, Mask, TableLike
from nearkin.core.aggregation import Aggregator
from nearkin.core.head import Batch, PredictionHead
from nearkin.distances.points import Points
from nearkin.search import Rule, SearchRequest, Visit
from nearkin.table import Table, TableEncoder

Result = TypeVar("Result")

BatchFunction = Callable[[PredictionHead, Batch], Result]
"""Computes something from a batch's neighbours. It must be picklable, as it may run on a worker."""


@dataclass
class CalibrationCache:
    """Leave-one-out results on a source's own rows, found when an explanation first needs them."""

    far_distance: float | None = None
    settings: object = None  # the k and the weighting that gave the scores
    scores: tuple[Floats, Floats] | None = None  # nonconformity scores, and those rows' targets


class NeighborSource(Protocol):
    """Training rows that can be searched. They never change: an edit makes a new source.

    Rows are numbered from 0, in the order in which they were given.
    """

    encoder: TableEncoder
    rules: tuple[Rule, ...]
    n_rows: int
    metadata: dict[str, Any]
    calibration: CalibrationCache

    # The distance

    @property
    def metric(self) -> str:
        """The name of the distance that orders the neighbours."""

    @property
    def choice(self) -> str:
        """Which index searches these rows, and why."""

    @property
    def columns(self) -> list[str]:
        """The user's columns that the distance is made of."""

    @property
    def n_coordinates(self) -> int:
        """The number of dimensions of the distance."""

    def encode(self, X: TableLike, notify: bool = True) -> Points:
        """Return rows as queries. With ``notify``, unseen categories are reported."""

    def shares(self, queries: Points, query_rows: Ints, rows: Ints) -> Floats | None:
        """Return (pairs, `columns`), the share of each pair's distance; None if it has no parts."""

    def notes(self, cases: Table) -> tuple[Mask, Mask]:
        """Return which cells are missing, and which hold unseen categories."""

    def missing_value_factors(self, missing: Mask) -> Floats:
        """Return what scales each query's distances up from the columns that it has to all."""

    # Searching

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Call ``visit(positions, neighbours)`` here, on blocks of queries in any order."""

    def map_batches(
        self,
        function: BatchFunction[Result],
        head: PredictionHead,
        request: SearchRequest,
        receive: Callable[[Ints, Result], object],
    ) -> None:
        """Search, and run ``function(head, batch)`` wherever the neighbours' targets are.

        ``receive(positions, result)`` is called here, in any order and from any thread.
        """

    def allowed_rows(self, aggregator: Aggregator) -> Mask | None:
        """Return what a request must allow so that rows of weight 0 are skipped; None if all."""

    # The rows

    @property
    def table(self) -> Table:
        """All the rows, as the user gave them. Raises `TypeError` if they are not in memory."""

    def take(self, rows: Ints) -> Table:
        """Return some rows as the user gave them."""

    def as_queries(self, with_entity_keys: bool = False) -> Points:
        """Return all the rows as queries, which may carry the keys of their entities."""

    def aggregator_for(self, aggregator: Aggregator, rows: Ints) -> tuple[Aggregator, Ints]:
        """Return an aggregator that holds some rows' targets, and their numbers in it."""

    def head_for(self, head: PredictionHead, rows: Ints) -> tuple[PredictionHead, Ints | None]:
        """Return a head that holds some rows, and the training row for each of its own numbers.

        Those are in rising order; None if the head numbers the rows as the source does.
        """

    def table_of(self, names: list[str]) -> Table:
        """Return a table of all the rows that has at least these columns."""

    def holding(self, rows: Ints) -> Self:
        """Return a source from which these rows can be taken even after a cluster has closed."""

    def own_rows(self, X: TableLike) -> Ints:
        """Return, for each row of ``X``, the row with its identifier and values, or -1."""

    def rows_by_counter(self, X: TableLike) -> Ints:
        """Return, for each row of ``X``, the row with its counter and most of its values, or -1."""

    def entity_rows(self, keys: Floats) -> Ints:
        """Return how many rows have each of (queries, entities) keys."""

    def labelled(self, name: str, labels: set[str]) -> dict[int, str]:
        """Return the rows that have one of these labels in an identifier column, and which."""

    # Fitting and saving

    def learn(self, aggregator: Aggregator) -> None:
        """Take what the search needs from the targets. `fit` calls this once, before any search."""

    def extended(self, X: TableLike) -> Self:
        """Return a source with the rows of ``X`` after these, on the same scales."""

    def without(self, rows: Ints) -> Self:
        """Return a source without some distinct rows, not all; the others' numbers close up."""

    def state(self) -> dict[str, Any]:
        """Return what the model file holds, as plain values and arrays."""
