"""The prediction head: the part of a model that turns neighbourhoods into answers.

A head is a small picklable object that knows nothing of estimators or of searching. The same head
runs in a search thread and on a cluster's worker.
"""

from collections.abc import Mapping
from copy import copy
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.aggregation import Aggregator, VoteAggregator
from nearkin.core.weighting import needs_bandwidth
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood, SearchRequest


class Adjustments(NamedTuple):
    """What a head adds to an explanation, beyond a weighted mean of the listed rows.

    For q queries, L listed rows and t outputs or classes.

    Attributes
    ----------
    amounts : (L, len(names), t)
        What is added to each listed row's target for its difference in each column.
    names : tuple of str
    no_good_neighbour : (q,) bool
    coverage : float
    intervals : (q, 2) or None
    class_sets : (q, t) bool or None
        In the order of the aggregator's classes.
    base_weights : (q,) or None
        The share of each answer that goes to ``base_rate``, (t,), and not to the rows.
    """

    amounts: Floats
    names: tuple[str, ...]
    no_good_neighbour: Mask
    coverage: float
    intervals: Floats | None = None
    class_sets: Mask | None = None
    base_weights: Floats | None = None
    base_rate: Floats | None = None


class Reasons(NamedTuple):
    """The way from a typical answer to each of q queries' own. The three parts add up to it.

    Attributes
    ----------
    base : (q,)
    amounts : (q, len(names))
        What each column adds.
    similar_cases : (q,)
        What the comparables add beyond that.
    names : tuple of str
    outputs : (q,) int64
        The code of the class whose probability is explained; 0 for a value.
    partners : mapping
        For some of ``names``, a column on which the amount depends as well.
    """

    base: Floats
    amounts: Floats
    similar_cases: Floats
    names: tuple[str, ...]
    outputs: Ints
    partners: Mapping[str, str] = MappingProxyType({})


class PredictionHead:
    """Answers by the aggregator's weighted mean or vote. Auto models subclass it to adjust rows.

    Parameters
    ----------
    aggregator : Aggregator
        Holds the targets of the rows that neighbourhoods refer to.
    flat : bool, default=True
        Whether a single numeric output is predicted as a 1-D array.
    """

    reads_points = False
    """Whether answers depend on the neighbours' encoded columns, which shards must then send."""

    def __init__(self, aggregator: Aggregator, flat: bool = True) -> None:
        self.aggregator, self.flat = aggregator, flat

    @property
    def vote(self) -> VoteAggregator | None:
        """The aggregator if the target is a class, otherwise None."""
        return self.aggregator if isinstance(self.aggregator, VoteAggregator) else None

    @property
    def needs_next_distance(self) -> bool:
        """Whether the search must also find the first distance after the k nearest."""
        return needs_bandwidth(self.aggregator.weights)

    def values(self, batch: "Batch") -> Floats:
        """Return (queries, outputs or classes): means, or probabilities in the vote's order."""
        neighbours = batch.neighbours
        if batch.weights is None:
            return self.aggregator.answer(neighbours)
        means = np.zeros((len(neighbours), self.aggregator.width))
        parts = batch.weights[:, None] * self.aggregator.outcomes(neighbours.rows())
        np.add.at(means, neighbours.query_indices(), parts)
        return np.where(np.diff(neighbours.starts)[:, None] > 0, means, np.nan)

    def decide(self, values: Floats, neighbours: Neighbourhood) -> Ints:
        """Return the code of the class that each query's `values` stand for, or -1."""
        return self.aggregator.decide(values, neighbours)

    def winners(self, batch: "Batch") -> Ints:
        """Return the code of each query's class, or -1, where probabilities are not wanted.

        A subclass that overrides `values` overrides this too.
        """
        assert self.vote is not None
        return self.vote.winners(batch.neighbours)

    def adjustments(self, batch: "Batch", query_index: Ints, rows: Ints) -> Adjustments | None:
        """Itemise what `values` does to some (query in the batch, neighbour) pairs, if anything."""
        return None

    def reasons(self, queries: Points, values: Floats, outputs: Ints) -> Reasons | None:
        """Split one of the `values` of each query by column, if the model has terms for that."""
        return None

    @property
    def user_rates(self) -> dict[str, str]:
        """By column, in words, the adjustments that the user has set."""
        return {}

    def for_rows(self, aggregator: Aggregator, points: Points | None, totals: Aggregator) -> Self:
        """Return this head for other training rows, such as those that shards have sent.

        Parameters
        ----------
        aggregator : Aggregator
            Holds those rows' targets.
        points : Points or None
            Their encoded columns, if `reads_points`.
        totals : Aggregator
            Has the class totals, or the range and the mean, of all the training targets.
        """
        head = copy(self)
        head.aggregator = aggregator
        return head

    def predictions(self, values: Floats, codes: Ints) -> NDArray[Any]:
        """Return what ``predict`` does: the labels of the class codes, or else the values."""
        if (vote := self.vote) is not None:
            return vote.name(codes)
        return values[:, 0] if self.flat else values

    def sort_classes(self, columns: NDArray[Any]) -> NDArray[Any]:
        """Put one column per class in the order of ``classes_``. Outputs stay as they are."""
        return columns if (vote := self.vote) is None else columns[:, vote.sorting]


class Batch(NamedTuple):
    """Some queries whose search is done.

    Attributes
    ----------
    all_queries : Points
    positions : (queries,) int64
        Which of ``all_queries`` are in the batch.
    neighbours : Neighbourhood
        Its rows are numbered as the head that comes with the batch numbers them.
    row_numbers : int64 array or None
        The training row for each of those numbers, if they differ, as on a cluster.
    weights : (entries,) float64 or None
        If the user chose the neighbours, each one's share of its query's answer. An entry is then
        one row.
    usual : Neighbourhood or None
        With ``weights``, the neighbours that the model itself would have used.
    """

    all_queries: Points
    positions: Ints
    neighbours: Neighbourhood
    row_numbers: Ints | None = None
    weights: Floats | None = None
    usual: Neighbourhood | None = None

    @classmethod
    def empty(cls, request: SearchRequest) -> Self:
        """Return a batch of no queries, whose results show their shapes and types."""
        return cls(request.queries, np.empty(0, np.int64), Neighbourhood.empty(request.k or 1))

    @property
    def queries(self) -> Points:
        """A copy of the batch's own queries."""
        return self.all_queries.take(self.positions)
