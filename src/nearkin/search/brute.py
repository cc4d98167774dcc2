"""Brute force: measure every row. For a few queries this is quicker than building an index."""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import PreparedQueries, Terms, measure
from nearkin.search.constraints import KeyLimits, eligible
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK, offer

_ROWS = 256  # measured for every query of a block while they are in the cache


def pair_seconds(points: Points) -> float:
    """Estimate the seconds that it takes to measure one query against one row."""
    numbers, codes, places, _ = (block.shape[1] for block in points)
    return float(1e-9 * (5 + numbers / 8 + 1.5 * codes + 15 * places))


class BruteForceState(NamedTuple):
    """Brute force stores no more than the rows to measure."""

    rows: Rows


class BruteForce(Searcher[BruteForceState]):
    """Measures each query against every row."""

    state_type = BruteForceState

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        return cls(corpus, BruteForceState(rows))

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        (points, distance, rules), rows = self.corpus, self.state.rows
        rows = np.require(rows if allowed is None else rows[allowed[rows]], requirements="W")

        def by_pairs(block: Points, _: Ints, top_k: TopK) -> None:
            query_indices = np.repeat(np.arange(block.n_rows), len(rows))
            self.corpus.measure_into(top_k, block, query_indices, np.tile(rows, block.n_rows))

        if not isinstance(distance, BuiltinDistance) or distance.is_sparse:
            return SearchPlan(by_pairs, 2**16 // (len(rows) + 1) + 1, 0.0)

        def compiled(block: Points, _: Ints, top_k: TopK) -> None:
            prepared, limits = distance.prepare(block), KeyLimits.of(rules, block.keys)
            scratch = np.empty(_ROWS, np.int32), np.empty(_ROWS)
            _measure_all(distance.terms, prepared, limits, points, rows, top_k, *scratch)

        return SearchPlan(
            compiled, 2**17 // (points.numbers.shape[1] + 64) + 1, len(rows) * pair_seconds(points)
        )


@jit
def _measure_all(
    terms: Terms,
    prepared: PreparedQueries,
    limits: KeyLimits,
    points: Points,
    rows: Rows,
    top_k: TopK,
    kept: Rows,
    totals: Floats,
) -> None:
    for start in range(0, len(rows), _ROWS):
        for q in range(len(top_k.sizes)):
            if prepared.weights[q] == 0:
                continue
            some = rows[start : start + _ROWS]
            if points.keys.shape[1]:
                count = 0
                for row in some:
                    kept[count] = row
                    count += eligible(limits, q, points.keys[row])
                some = kept[:count]
            measure(terms, prepared, q, points, some, totals)
            offer(top_k, q, some, totals)
