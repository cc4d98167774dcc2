"""Brute force behind a filter of matrix products, which needs no index.

With x a row, q a query, o the origin and s the scales, a squared Euclidean distance is

    |s (x - o)|^2 + |s (q - o)|^2 - 2 (x - o) . w,    where w = s^2 (q - o),

and a cosine distance is 1 - x . w / |s x|, where w = s^2 q / |s q|. BLAS computes every x . w from
the rows as they are stored, in float32 unless they are float64. In whatever order it adds, the
result is within d * epsilon * sum |x_j w_j| of the truth (Higham, 2002, "Accuracy and Stability of
Numerical Algorithms", section 3.1), and the Cauchy-Schwarz inequality bounds that sum. Taking the
error off gives a lower bound, and only the rows that it does not rule out are measured.

Wherever overflow or underflow could spoil the bound it is NaN, which rules nothing out.
"""

from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import inlined, jit
from nearkin._utils.numba_internals import trailing_zeros
from nearkin._utils.parallel import count_threads, one_blas_thread, run_tasks, spans
from nearkin._utils.simd import WIDTH, load
from nearkin._utils.typing import Floats
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import (
    COSINE,
    SQUARES,
    PreparedQueries,
    Terms,
    inverse_length,
    measure,
    measure_plain,
)
from nearkin.search.constraints import KeyLimits, eligible
from nearkin.search.searcher import Corpus, Rows
from nearkin.search.top_k import TopK, offer

_BATCH = 64  # rows that are filtered with one value of a query's bound
_SMALL_PRODUCT = 16  # rows
_SAFE = 1e150  # lengths up to this, and down to its inverse, can be squared


def can_filter(corpus: Corpus) -> bool:
    """Say whether the distance is Euclidean or cosine, on dense numbers with none missing."""
    (numbers, codes, places, _), distance, _ = corpus
    return (
        isinstance(distance, BuiltinDistance)
        and distance.terms.formula in (SQUARES, COSINE)
        and not (distance.is_sparse or distance.terms.has_missing or codes.size or places.size)
        and 0 < numbers.shape[1] < 2**20
    )


class _QueryParts(NamedTuple):
    """A pair's lower bound is ``constant + square - gain * product * unit - error * size``.

    These are the query's parts. `_row_parts` gives ``square``, ``unit`` and ``size``.
    """

    vectors: NDArray[Any]  # (queries, d) w, divided by its largest value
    constants: Floats
    gains: Floats
    errors: Floats

    @classmethod
    def of(cls, distance: BuiltinDistance, prepared: PreparedQueries, dtype: Any) -> Self:
        origin, d, limits = distance.origin, len(distance.origin), np.finfo(dtype)
        scales, cosine = distance.terms.scales[:d], distance.terms.formula == COSINE
        scaled = prepared.numbers[:, :d] if cosine else (prepared.numbers[:, :d] - origin) * scales
        vectors = scaled * scales
        sizes = abs(vectors)
        largest = sizes.max(axis=1, initial=1e-290)
        smallest = sizes.min(axis=1, where=scaled != 0, initial=np.inf)
        trusted = ~prepared.partial & (smallest >= np.maximum(largest * 2.0**-100, 1e-290))
        rounding, underflow = _rounding(d, dtype), largest * (2 * d * float(limits.tiny)) + 1e-290
        if cosine:
            constants, gains, errors = np.full(len(largest), 1 - 4 * rounding), largest, underflow
        else:
            squares = np.einsum("ij,ij->i", scaled, scaled)
            lengths, offset = np.sqrt(squares) + 1 / _SAFE, np.linalg.norm(origin * scales)
            trusted &= np.maximum(lengths, offset) < _SAFE
            gains, errors = 2 * largest, 2 * rounding * lengths
            constants = squares * (1 - 4 * _rounding(d)) + 2 * (vectors @ origin - underflow)
            constants -= 2 * errors * offset
        vectors /= largest[:, None]
        return cls(vectors.astype(dtype), np.where(trusted, constants, np.nan), gains, errors)


def _rounding(width: int, dtype: Any = np.float64) -> float:
    """Return twice the relative error of a sum of so many products, with a few to spare."""
    return (width + 16) * float(np.finfo(dtype).eps)


def _products(vectors: NDArray[Any], block: NDArray[Any]) -> NDArray[Any]:
    """Return ``vectors @ block.T``.

    BLAS copies a large matrix before it multiplies, which for a few vectors is most of the work.
    So long rows go to it a few at a time.
    """
    count, d = vectors.shape
    if not 1 < count <= 64 or d < 64 or len(block) % _SMALL_PRODUCT:
        return np.asarray(vectors @ block.T)
    products = block.reshape(-1, _SMALL_PRODUCT, d) @ vectors.T
    return np.ascontiguousarray(products.reshape(-1, count).T)


def filter_and_measure(
    corpus: Corpus, rows: Rows, queries: Points, top_k: TopK, n_jobs: int | None
) -> None:
    """Offer ``top_k`` those of ``rows`` that could be neighbours of a block of queries.

    The threads share out the rows, so that even one query keeps them all busy. They take turns
    at each group of queries, whose candidates only one may change at a time.
    """
    points, distance, rules = corpus
    assert isinstance(distance, BuiltinDistance)
    terms, numbers, d = distance.terms, points.numbers, points.numbers.shape[1]
    prepared, limits = distance.prepare(queries), KeyLimits.of(rules, queries.keys)
    dtype, origin = np.result_type(numbers, np.float32), np.zeros(len(terms.scales))
    origin[:d] = distance.origin
    group_size = max(-(-queries.n_rows // count_threads(n_jobs)), 64)
    groups = [(group, Lock()) for group in spans(queries.n_rows, group_size)]

    def work(span: slice) -> None:
        some = rows[span]
        row_parts = np.empty((3, len(some)))
        _row_parts(terms, origin, numbers, some, 1 - 4 * _rounding(d), row_parts)
        first, last = some[0], some[-1]  # the rows rise
        block = numbers[first : last + 1] if last - first < len(some) else numbers[some]
        with np.errstate(all="ignore"):
            products = _products(parts.vectors, block.astype(dtype, copy=False))
        marks = np.empty((len(products), -(-len(some) // _BATCH)), np.bool_)
        _mark_batches(parts, row_parts, products, top_k.bounds, marks)
        given = terms, prepared, limits, points, some, parts, row_parts, products, marks, top_k
        scratch = np.empty(_BATCH, np.int32), np.empty(_BATCH)
        turn = span.start // size % len(groups)
        for group, lock in groups[turn:] + groups[:turn]:
            if marks[group].any():
                with lock:
                    _measure_passing(*given, group.start, group.stop, *scratch)

    size = min(max(2**19 // d, min(4 * queries.n_rows, 512)), 2**18 // (queries.n_rows + 8))
    size = -(-size // _BATCH) * _BATCH
    with one_blas_thread():
        with np.errstate(all="ignore"):
            parts = _QueryParts.of(distance, prepared, dtype)
        run_tasks(work, spans(len(rows), size), n_jobs)


@jit
def _row_parts(
    terms: Terms, origin: Floats, numbers: Any, rows: Rows, shrink: float, out: Floats
) -> None:
    """Write each row's ``square``, ``unit`` and ``size``; see `_QueryParts`."""
    squares, units, sizes = out[0], out[1], out[2]
    if terms.formula == COSINE:
        for i in range(len(rows)):
            squares[i] = 0.0
            units[i] = sizes[i] = inverse_length(terms, numbers[rows[i]])
        return
    measure_plain(terms, origin, numbers, rows, squares)
    for i in range(len(rows)):
        units[i], sizes[i] = 1.0, np.sqrt(squares[i])
        squares[i] = squares[i] * shrink if sizes[i] < _SAFE else np.nan


@inlined
def _passing(
    parts: _QueryParts, row_parts: Floats, products: Any, q: int, start: int, bound: float
) -> int:
    """Return a bit for each row of the batch from ``start`` that the filter does not rule out."""
    count, ruled_out = min(products.shape[1] - start, _BATCH), 0
    for lane in range(0, count, WIDTH):
        j = start + lane
        product = load(products[q], j) * parts.gains[q] * load(row_parts[1], j)
        lower = load(row_parts[0], j) - product - load(row_parts[2], j) * parts.errors[q]
        ruled_out |= (lower + (product - product) + parts.constants[q] > bound) << lane
    return ~ruled_out if count == _BATCH else ~ruled_out & ((1 << count) - 1)


@jit
def _mark_batches(
    parts: _QueryParts, row_parts: Floats, products: Any, bounds: Floats, marks: Any
) -> None:
    """Mark the batches in which a row passes. Other threads may be lowering the ``bounds``."""
    for q in range(len(marks)):
        for batch in range(marks.shape[1]):
            passing = _passing(parts, row_parts, products, q, batch * _BATCH, bounds[q])
            marks[q, batch] = passing != 0


@jit
def _measure_passing(
    terms: Terms,
    prepared: PreparedQueries,
    limits: KeyLimits,
    points: Points,
    rows: Rows,
    parts: _QueryParts,
    row_parts: Floats,
    products: Any,
    marks: Any,
    top_k: TopK,
    first_query: int,
    last_query: int,
    kept: Rows,
    totals: Floats,
) -> None:
    """Measure the eligible rows of the marked batches that still pass, and offer them."""
    for q in range(first_query, last_query):
        for batch in range(marks.shape[1] if prepared.weights[q] else 0):
            if not marks[q, batch]:
                continue
            start, count = batch * _BATCH, 0
            mask = _passing(parts, row_parts, products, q, start, top_k.bounds[q])
            while mask:
                row = kept[count] = rows[start + trailing_zeros(mask)]
                count += eligible(limits, q, points.keys[row])
                mask &= mask - 1
            measure(terms, prepared, q, points, kept[:count], totals)
            offer(top_k, q, kept[:count], totals)
