"""What the ways of searching have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import jit
from nearkin._utils.typing import Ints, Mask
from nearkin.distances import Distance, Points
from nearkin.search.constraints import Limits, Rule, eligible
from nearkin.search.top_k import Pool, offer_pairs


class Corpus(NamedTuple):
    """What is searched."""

    points: Points  # arranged for the distance
    distance: Distance
    rules: tuple[Rule, ...]

    def measure_into(self, pool: Pool, queries: Points, asked: Ints, rows: Any) -> None:
        """Measure the eligible ones among some pairs, and offer them to the pool."""
        kept = self.eligible(queries, asked, rows)
        asked, rows = asked[kept], rows[kept]
        offer_pairs(pool, asked, rows, self.distance.totals(queries, self.points, asked, rows))

    def eligible(self, queries: Points, asked: Ints, rows: Any) -> Mask:
        """Say which pairs obey the rules."""
        kept = np.ones(len(rows), bool)
        if self.rules:
            _test_pairs(Limits.of(self.rules, queries.keys), asked, self.points.keys, rows, kept)
        return kept


class Plan(NamedTuple):
    """How to search for one batch of queries."""

    fill: Callable[
        [Points, Any, Pool], None
    ]  # takes some queries, their turns in the order, a pool
    block: int  # the most queries in a block
    seconds: float  # a rough cost of a query, to judge whether threads are worth starting
    order: NDArray[np.int32] | None = None  # the order in which to take the queries


class Searcher(ABC):
    """A way to offer a pool every row that could matter. ``parts`` is what it built."""

    name: ClassVar[str]

    def __init__(self, corpus: Corpus, parts: dict[str, Any]) -> None:
        self.corpus, self.parts = corpus, parts

    @abstractmethod
    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> Plan:
        """Prepare to search among the ``allowed`` rows."""


@jit
def _test_pairs(limits: Limits, asked: Ints, keys: Any, rows: Any, kept: Mask) -> None:
    for i in range(len(rows)):
        kept[i] = eligible(limits, asked[i], keys[rows[i]])
