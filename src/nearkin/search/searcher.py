"""The interface of an index structure, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen_record, jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Distance, Points
from nearkin.search.constraints import KeyLimits, Rule, eligible
from nearkin.search.top_k import TopK, offer_pairs

Rows = NDArray[np.int32]
State = TypeVar("State")


class Corpus(NamedTuple):
    """The training rows, their distance, and the constraints on which may be neighbours."""

    points: Points  # arranged for the distance
    distance: Distance
    rules: tuple[Rule, ...]

    def measure_into(
        self, top_k: TopK, queries: Points, query_indices: Ints, rows: NDArray[Any]
    ) -> None:
        """Measure the (query, row) pairs that obey the rules, and offer them to ``top_k``."""
        kept = self.eligible(queries, query_indices, rows)
        query_indices, rows = query_indices[kept], rows[kept]
        offer_pairs(
            top_k,
            query_indices,
            rows,
            self.distance.totals(queries, self.points, query_indices, rows),
        )

    def eligible(self, queries: Points, query_indices: Ints, rows: NDArray[Any]) -> Mask:
        """Return a flag for each (query, row) pair: whether it obeys the rules."""
        kept = np.ones(len(rows), bool)
        if self.rules:
            _test_pairs(
                KeyLimits.of(self.rules, queries.keys), query_indices, self.points.keys, rows, kept
            )
        return kept


class BuildOptions(NamedTuple):
    """What an index may take into account when it is built."""

    algorithm: str  # as the user spelt it
    n_queries: int  # asked so far, those that are waiting included
    n_jobs: int | None


class SearchPlan(NamedTuple):
    """How an index will search for one batch of queries.

    Attributes
    ----------
    fill : callable
        ``fill(block, turns, top_k)`` offers ``top_k`` every row that could be a neighbour of a
        block of the queries. ``turns`` are their positions in ``order``. Threads call it at once.
    block_size : int
        The most queries in a block.
    seconds : float
        The rough cost of a query, to judge whether threads are worth starting; 0 for one thread.
    order : ndarray of shape (queries,), optional
        The order in which to take the queries, if not their own.
    """

    fill: Callable[[Points, Ints, TopK], None]
    block_size: int
    seconds: float
    order: Rows | None = None


class Searcher(ABC, Generic[State]):
    """An index structure: a way to find, quickly, every row that could be a query's neighbour.

    A searcher only proposes rows, with their exact totals. `TopK` and the tie rule decide, so all
    searchers give the same answers. It is never changed once built, and threads share it.

    Attributes
    ----------
    corpus : Corpus
        The rows, the distance and the constraints.
    state : NamedTuple
        All that `build` worked out: arrays, numbers, None, and named tuples of these.
    """

    state_type: ClassVar[type]

    def __init__(self, corpus: Corpus, state: State) -> None:
        self.corpus, self.state = corpus, state

    @classmethod
    @abstractmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        """Index some rows of the corpus: one from each group of duplicates."""

    @abstractmethod
    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        """Prepare to search among the ``allowed`` rows; None allows all that were indexed."""

    @classmethod
    def rebuild_after(cls, corpus: Corpus, n_rows: int) -> float:
        """Return the number of queries beyond which `build` makes a costlier, faster index."""
        return np.inf

    @classmethod
    def is_compiled(cls, corpus: Corpus) -> bool:
        """Say whether the index can search these rows without a wait for the compiler."""
        return True

    def describe(self) -> str | None:
        """Return "name: reason" for `Index.choice`, or None to use the registry's words."""
        return None

    def stored(self) -> dict[str, Any]:
        """Return the state as nested dicts of arrays and JSON values."""
        return _as_dict(self.state)

    @classmethod
    def restore(cls, corpus: Corpus, stored: dict[str, Any]) -> Self:
        """Return the searcher that `stored` described, without building it again."""
        return cls(corpus, _from_dict(cls.state_type, stored))


def _as_dict(record: Any) -> dict[str, Any]:
    items = record._asdict().items()
    return {name: _as_dict(value) if hasattr(value, "_fields") else value for name, value in items}


def _from_dict(record_type: Any, stored: dict[str, Any]) -> Any:
    """Undo `_as_dict`. The annotation of a field, such as ``Tree | None``, gives its class."""
    values = dict(stored)
    for name, annotation in record_type.__annotations__.items():
        if isinstance(values[name], dict):
            values[name] = _from_dict((get_args(annotation) or [annotation])[0], values[name])
    return frozen_record(record_type(**values))


@jit
def _test_pairs(
    limits: KeyLimits, query_indices: Ints, keys: Floats, rows: NDArray[Any], kept: Mask
) -> None:
    for i in range(len(rows)):
        kept[i] = eligible(limits, query_indices[i], keys[rows[i]])
