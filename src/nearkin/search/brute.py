"""Brute force: measure every row. For a few queries this is quicker than building an index."""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import SQUARES, PreparedQueries, Terms, measure, measure_plain
from nearkin.search.constraints import KeyLimits, eligible
from nearkin.search.products import can_filter, filter_and_measure
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK, offer

_ROWS = 256  # measured for every query of a block while they are in the cache
_FILTERED_ROWS = 2048  # with fewer, too large a share must be measured anyway
_FILTERED_SECONDS = 1e-3  # a shorter job does not repay the filter's fixed cost


def pair_seconds(points: Points) -> float:
    """Estimate the seconds that it takes to measure one query against one row."""
    numbers, codes, places, _ = (block.shape[1] for block in points)
    return float(1e-9 * (5 + numbers / 8 + 1.5 * codes + 15 * places))


def filters(corpus: Corpus, n_rows: int) -> bool:
    """Say whether brute force puts the filter of `products` before so many rows."""
    return n_rows >= _FILTERED_ROWS and can_filter(corpus)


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

        def filtered(block: Points, _: Ints, top_k: TopK) -> None:
            filter_and_measure(self.corpus, rows, block, top_k, n_jobs)

        seconds, width = len(rows) * pair_seconds(points), points.numbers.shape[1]
        if seconds * queries.n_rows > _FILTERED_SECONDS and filters(self.corpus, len(rows)):
            return SearchPlan(filtered, min(len(rows) // 16, 1024), 0.0)

        terms = distance.terms
        others = rules or terms.has_missing or points.codes.size or points.places.size

        def compiled(block: Points, _: Ints, top_k: TopK) -> None:
            prepared = distance.prepare(block)
            plain = terms.formula == SQUARES and not (others or np.count_nonzero(prepared.partial))
            limits = None if plain else KeyLimits.of(rules, block.keys)
            scratch = np.empty(_ROWS, np.int32), np.empty(_ROWS)
            _measure_all(terms, prepared, limits, points, rows, top_k, *scratch)

        return SearchPlan(compiled, 2**17 // (width + 64) + 1, seconds)


@jit
def _measure_all(
    terms: Terms,
    prepared: PreparedQueries,
    limits: KeyLimits | None,
    points: Points,
    rows: Rows,
    top_k: TopK,
    kept: Rows,
    totals: Floats,
) -> None:
    """Offer every eligible row to every query.

    ``limits`` is None for Euclidean distance on complete numbers without constraints. Numba then
    compiles no other distance, which shortens the first run of the commonest small job.
    """
    for start in range(0, len(rows), _ROWS):
        for q in range(len(top_k.sizes)):
            if prepared.weights[q] == 0:
                continue
            some = rows[start : start + _ROWS]
            if limits is None:
                measure_plain(terms, prepared.numbers[q], points.numbers, some, totals)
            else:
                if points.keys.shape[1]:
                    count = 0
                    for row in some:
                        kept[count] = row
                        count += eligible(limits, q, points.keys[row])
                    some = kept[:count]
                measure(terms, prepared, q, points, some, totals)
            offer(top_k, q, some, totals)
