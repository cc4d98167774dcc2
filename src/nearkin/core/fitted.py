"""`FittedModel`: a source of neighbours and a prediction head, which together answer queries.

An estimator holds parameters and follows scikit-learn's protocol. For each call it takes a
snapshot, which does the work. Explanations and clusters need only the snapshot, so neither depends
on the estimators, and a call that is under way is not disturbed by a later `fit` or `add_rows`.
"""

from collections.abc import Iterator, Sequence
from threading import Lock
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.memory import NEIGHBOUR_BYTES, check_memory
from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.core.checks import check_k
from nearkin.core.filters import Among, Filters, Within
from nearkin.core.head import Batch, PredictionHead
from nearkin.core.queries import read_queries, report_shortage
from nearkin.core.source import BatchFunction, NeighborSource
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood, Progress, SearchRequest
from nearkin.table import Table, TableEncoder


class Answers(NamedTuple):
    """Everything that one search says about some queries.

    Attributes
    ----------
    predictions : (queries,) or (queries, outputs)
        As from ``predict``.
    values : (queries, outputs or classes) float64
        The weighted means, or the probabilities in the order of ``classes_``.
    found : (queries,) int64
        How many rows had a say: fewer than k if few are eligible, more if they tie.
    """

    predictions: NDArray[Any]
    values: Floats
    found: Ints


class AnswersLike(Protocol):
    """A named tuple like `Answers`, whose further fields have an item per query or are None."""

    @property
    def predictions(self) -> NDArray[Any]:
        """Class codes while the tuple is of one batch; `FittedModel.finish` decodes them."""

    @property
    def values(self) -> Floats:
        """As in `Answers`."""

    @property
    def found(self) -> Ints:
        """As in `Answers`."""

    def __iter__(self) -> Iterator[Any]: ...

    def _replace(self, *, predictions: NDArray[Any]) -> Self: ...


AnswersT = TypeVar("AnswersT", bound=AnswersLike)


def answer_batch(head: PredictionHead, batch: Batch) -> Answers:
    """Return the `Answers` of a batch, with class codes for predictions."""
    values, neighbours = head.values(batch), batch.neighbours
    if head.vote is None:  # there are no codes, and `finish` takes the predictions from the values
        return Answers(np.empty((len(values), 0)), values, neighbours.row_counts())
    codes = head.decide(values, neighbours)
    return Answers(codes, head.sort_classes(values), neighbours.row_counts())


def classify_batch(head: PredictionHead, batch: Batch) -> Answers:
    """Do as `answer_batch` does, but keep no probabilities, since classes may be very many."""
    codes = head.winners(batch)
    return Answers(codes, np.empty((len(codes), 0)), batch.neighbours.row_counts())


class FittedModel(NamedTuple):
    """All that answering needs of a fitted estimator. It is immutable and picklable.

    Attributes
    ----------
    source : NeighborSource
    head : PredictionHead or None
        None for a model with no target.
    k : int
        As the user set it; `request` checks it.
    n_jobs : int or None
    excludes_entities : bool
        Whether training rows that share an identifier with a query are left out of its answer.
    filters : Filters or None
        What `filtered` narrowed the rows by.
    """

    source: NeighborSource
    head: PredictionHead | None
    k: int
    n_jobs: int | None
    excludes_entities: bool
    filters: Filters | None = None

    def filtered(self, among: Among, within: Within, target_names: Sequence[str] = ()) -> Self:
        """Return the model that searches only the rows which pass a question's filters."""
        if among is None and within is None:
            return self
        targets, head = None, self.head
        if target_names and head and among is not None:
            y = head.aggregator.y if isinstance(self.source, TrainingSet) else head.aggregator.y[:0]
            columns = [head.vote.name(y)] if head.vote else y.T
            targets = Table.of(dict(zip(target_names, columns, strict=True)))
        return self.with_filters(Filters.of(self.source, among, within, targets))

    def with_filters(self, filters: Filters | None) -> Self:
        """Do as `filtered` does, with filters that are already read."""
        return self._replace(source=filters.source, filters=filters) if filters else self

    def request(
        self,
        X: TableLike | None,
        leave_out: ColumnLike | None = None,
        k: int | None = None,
        progress: Progress = None,
    ) -> SearchRequest:
        """Read a table, and return the search for its k nearest rows; by default, the model's k."""
        queries, rows = read_queries(self.source, X, leave_out, self.excludes_entities)
        if self.filters:
            cases = self.source.table if X is None else self.source.encoder.read(X)
            queries = self.filters.with_keys(queries, cases)
        return self.request_for(queries, rows, k, progress, without_self=X is None)

    def request_for(
        self,
        queries: Points,
        leave_out: Ints | None = None,
        k: int | None = None,
        progress: Progress = None,
        without_self: bool = False,
    ) -> SearchRequest:
        """Return the search for encoded queries. With the model's own k, it suits the head."""
        head = self.head
        allowed = self.source.allowed_rows(head.aggregator) if head else None
        if self.filters and (among := self.filters.allowed) is not None:
            allowed = among if allowed is None else allowed & among
        return SearchRequest(
            queries,
            check_k(self.k if k is None else k, self.source.n_rows, without_self),
            leave_out=leave_out,
            allowed=allowed,
            next_distance=k is None and head is not None and head.needs_next_distance,
            n_jobs=self.n_jobs,
            progress=progress,
        )

    def ask(
        self,
        function: BatchFunction[AnswersT],
        X: TableLike | None,
        leave_out: ColumnLike | None = None,
        progress: Progress = None,
    ) -> AnswersT:
        """Search for the rows of ``X``, and join what ``function`` makes of each batch."""
        return self.finish(self.gather(function, self.request(X, leave_out, None, progress)))

    def gather(self, function: BatchFunction[AnswersT], request: SearchRequest) -> AnswersT:
        """Run a search, and put the results of ``function`` in the order of the queries."""
        head, n_queries = self.head, request.queries.n_rows
        assert head is not None
        if not n_queries:
            return function(head, Batch.empty(request))
        joined: list[AnswersT] = []
        if n_queries == 1:  # nothing to join, and a single query's time is mostly overhead
            self.source.map_batches(function, head, request, lambda _, part: joined.append(part))
            return joined[0]
        if function is not classify_batch:
            check_memory(
                n_queries * head.aggregator.width, 8, "answers (queries x classes or outputs)"
            )
        lock = Lock()

        def receive(positions: Ints, part: AnswersT) -> None:
            with lock:
                if not joined:
                    joined.append(type(part)(*(_allocate(field, n_queries) for field in part)))
            for whole, field in zip(joined[0], part, strict=True):
                if field is not None:
                    whole[positions] = field

        self.source.map_batches(function, head, request, receive)
        return joined[0]

    def finish(self, answers: AnswersT) -> AnswersT:
        """Decode the predictions of `gather`, and report the queries that were short of rows."""
        assert self.head is not None
        if self.filters:
            self.filters.refuse_if_empty(answers.found)
        return finish_answers(self.head, self.k, bool(self.source.rules), answers)

    def nearest(self, request: SearchRequest) -> tuple[Floats, Ints]:
        """Return (queries, k) distances and rows, padded with infinity and the number of rows."""
        shape, n_rows = (request.queries.n_rows, request.k or 0), self.source.n_rows
        check_memory(shape[0] * shape[1], NEIGHBOUR_BYTES, "neighbours (queries x k)")
        distances, rows = np.empty(shape), np.empty(shape, np.int64)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            neighbours.write_nearest(n_rows, positions, distances, rows)

        self.source.search_blocks(request, visit)
        return distances, rows

    def kneighbors(
        self, X: TableLike | None, k: int | None = None, leave_out: ColumnLike | None = None
    ) -> tuple[Floats, Ints]:
        """Return the `nearest` rows to those of ``X``, and report the queries that have too few."""
        distances, rows = self.nearest(self.request(X, leave_out, self.k if k is None else k))
        if self.filters:
            self.filters.refuse_if_empty(rows[:, 0] < self.source.n_rows)
        report_empty_slots(rows, self.source.n_rows, bool(self.source.rules))
        return distances, rows


class HasSnapshot(Protocol):
    """What the layers below the estimators may know of one."""

    training_set_: NeighborSource
    n_jobs: int | None

    @property
    def encoder_(self) -> TableEncoder:
        """What was made of each column."""

    def snapshot(self) -> FittedModel:
        """Return the model as it is fitted now."""


def finish_answers(head: PredictionHead, k: int, constrained: bool, answers: AnswersT) -> AnswersT:
    """Do as `FittedModel.finish` does, where the source is not at hand."""
    report_shortage(answers.found, k, constrained, "Their predictions are missing")
    return answers._replace(predictions=head.predictions(answers.values, answers.predictions))


def report_empty_slots(rows: Ints, n_rows: int, constrained: bool) -> None:
    """Raise the shortage notice for the (queries, k) rows of `FittedModel.nearest`."""
    if np.count_nonzero(rows[:, -1] == n_rows):
        report_shortage(
            (rows < n_rows).sum(1), rows.shape[1], constrained, "Their distances are infinite"
        )


def _allocate(field: NDArray[Any] | None, n_queries: int) -> NDArray[Any] | None:
    return None if field is None else np.empty((n_queries, *field.shape[1:]), field.dtype)
