"""An inverted index for sparse rows: each column has a posting list of the rows that use it.

A sum of terms is the query's sum against an empty row, plus the row's against an empty query,
plus a correction for each column that they share. Only the corrections depend on the pair, and
the lists find those. The subtraction loses digits, so this only filters: the rows that it cannot
rule out, allowing for the rounding, are measured in the ordinary way.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils import simd
from nearkin._utils.jit import frozen, frozen_record, inlined, jit
from nearkin._utils.parallel import spans
from nearkin._utils.simd import WIDTH
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance, refuse_missing
from nearkin.distances.sparse import SparseRows, measure_sparse, row_size, sparse_term
from nearkin.distances.terms import COSINE, JACCARD, LARGEST, SQUARES, UNEQUAL, Terms
from nearkin.search.constraints import KeyLimits, eligible
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK, offer

_ROUNDING = 1e-10
_BATCH = 64  # rows tested together, without a branch


class PostingLists(NamedTuple):
    """What an inverted index stores."""

    lists: SparseRows  # the transposed matrix: for each column, its rows and their values
    alone: Floats  # (rows,) each row's total against an empty query


class InvertedIndex(Searcher[PostingLists]):
    """Reaches sparse rows through the columns that they share with a query."""

    state_type = PostingLists

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        """Index all the rows: sparse ones are never grouped as duplicates."""
        assert isinstance(corpus.distance, BuiltinDistance)
        numbers, terms = corpus.points.numbers, corpus.distance.terms
        sizes, alone = np.empty(numbers.shape[0]), np.empty(numbers.shape[0])
        _measure_rows_alone(terms, SparseRows.of(numbers), sizes, alone)
        lists = numbers.tocsc().astype(float, copy=False)
        for span in spans(lists.nnz, 2**16) if terms.formula == COSINE else ():
            lists.data[span] *= sizes[lists.indices[span]]
        return cls(corpus, PostingLists(frozen_record(SparseRows.of(lists)), frozen(alone)))

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        (points, distance, rules), n = self.corpus, self.corpus.points.n_rows
        assert isinstance(distance, BuiltinDistance)
        refuse_missing(distance.name, queries)
        live = frozen(np.empty(0, bool) if allowed is None else allowed)
        index = SparseRows.of(points.numbers), *self.state, live, points.keys
        weight = distance.terms.weights.sum()

        def fill(block: Points, _: Ints, top_k: TopK) -> None:
            sparse_block, limits = SparseRows.of(block.numbers), KeyLimits.of(rules, block.keys)
            scratch = np.empty(n), np.empty(1, np.int64), np.empty(1, np.int32), np.empty(1)
            _search(distance.terms, weight, *index, sparse_block, limits, top_k, *scratch)

        return SearchPlan(fill, 256, n * 2e-9)


@inlined
def _alone(terms: Terms, rows: SparseRows, row: int, size: float) -> float:
    """Return a row's total against an empty one, before any division."""
    total = 0.0
    for at in range(rows.starts[row], rows.starts[row + 1]):
        added = sparse_term(terms, rows.columns[at], 0.0, rows.values[at], (0.0, size))
        total = max(total, added) if terms.formula == LARGEST else total + added
    return total


@jit
def _measure_rows_alone(terms: Terms, rows: SparseRows, sizes: Floats, alone: Floats) -> None:
    for row in range(len(sizes)):
        sizes[row] = row_size(terms, rows, row)
        alone[row] = _alone(terms, rows, row, sizes[row])


@inlined
def _correct(
    terms: Terms, lists: SparseRows, j: int, value: float, size: float, sums: Floats
) -> None:
    """Add the correction for column ``j`` to each row that holds it."""
    rows = lists.columns[lists.starts[j] : lists.starts[j + 1]]
    values_of_rows = lists.values[lists.starts[j] : lists.starts[j + 1]]
    if terms.formula == SQUARES or terms.formula == COSINE:  # (a - b)^2 - a^2 - b^2
        factor = -2 * (value * size) * terms.scales[j] ** 2
        for i in range(len(rows)):
            sums[np.uint32(rows[i])] += factor * values_of_rows[i]
        return
    own = sparse_term(terms, j, value, 0.0, (1.0, 1.0))
    for i in range(len(rows)):
        separately = own + sparse_term(terms, j, 0.0, values_of_rows[i], (1.0, 1.0))
        if terms.formula == LARGEST:  # a row that shares a column gets no bound
            sums[rows[i]] = -np.inf
        else:
            sums[rows[i]] += (
                sparse_term(terms, j, value, values_of_rows[i], (1.0, 1.0)) - separately
            )


@inlined
def _ceiling(kind: int, bound: float, own: float, weight: float) -> tuple[float, float]:
    """Return (a, b): a row matters only if its sum is at most ``a + b *`` its total alone."""
    if kind == JACCARD:  # sum <= bound * (sum + both rows' weights) / 2
        ratio = min(bound, 1.0) / (2 - min(bound, 1.0)) + _ROUNDING
        return (ratio - 1) * own, ratio
    bound *= 2.0 if kind == COSINE else weight if kind == UNEQUAL else 1.0
    if kind == LARGEST:
        return bound if own <= bound else -1.0, 0.0
    return bound * (1 + _ROUNDING) - own * (1 - _ROUNDING) + 1e-300, _ROUNDING


@inlined
def _promising(sums: Floats, count: int) -> float:
    """Return a threshold that at least ``count`` of the sums, and not many more, stay within.

    The sums are cut into ``count`` parts, and it is the largest of the parts' minima.
    """
    span, worst = len(sums) // count // WIDTH * WIDTH, -np.inf
    for part in range(count if span else 0):
        best = simd.broadcast(-np.inf)
        for i in range(part * span, (part + 1) * span, WIDTH):
            best = simd.maximum(0.0 - simd.read(sums, i), best)
        worst = max(worst, -simd.reduce_max(best))
    return worst


@jit
def _search(
    terms: Terms,
    weight: float,
    training: SparseRows,
    lists: SparseRows,
    alone: Floats,
    live: Mask,
    keys: Floats,
    queries: SparseRows,
    limits: KeyLimits,
    top_k: TopK,
    sums: Floats,
    query: Ints,
    row: Rows,
    total: Floats,
) -> None:
    """Compute every row's approximate sum from the posting lists, and measure those that pass."""
    batches = -(-len(sums) // _BATCH)
    for q in range(len(top_k.sizes)):
        for i in range(len(sums)):
            sums[i] = alone[i]
        size = row_size(terms, queries, q)
        own, query[0] = _alone(terms, queries, q, size), q
        for at in range(queries.starts[q], queries.starts[q + 1]):
            _correct(
                terms,
                lists,
                queries.columns[at],
                queries.values[at],
                size if terms.formula == COSINE else 1.0,
                sums,
            )
        a, b = _ceiling(terms.formula, top_k.bounds[q], own, weight)
        promising = _promising(sums, top_k.k + top_k.next_distance)
        for step in range(2 * batches):  # the promising rows first, for a good bound on the rest
            start, early = step % batches * _BATCH, step < batches
            some, sizes, passed = sums[start : start + _BATCH], alone[start : start + _BATCH], 0
            for i in range(len(some)):
                passed += ((some[i] <= promising) == early) & (not some[i] > a + b * sizes[i])
            for i in range(start, start + len(some) if passed else start):
                if (sums[i] <= promising) != early or sums[i] > a + b * alone[i]:
                    continue
                if (not len(live) or live[i]) and eligible(limits, q, keys[i]):
                    row[0] = i
                    measure_sparse(terms, weight, queries, query, training, row, total)
                    offer(top_k, q, row, total)
                    a, b = _ceiling(terms.formula, top_k.bounds[q], own, weight)
