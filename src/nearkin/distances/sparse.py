"""The built-in distances on sparse rows: the same terms, over the columns that either row holds."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, inlined, jit
from nearkin._utils.simd import broadcast, first
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.terms import (
    COSINE,
    JACCARD,
    UNEQUAL,
    Terms,
    boost_for,
    combine,
    inverse_root,
    one_term,
    vector_terms,
    vector_total,
)


class SparseRows(NamedTuple):
    """A CSR matrix as kernels read it, with sorted columns."""

    starts: Ints
    columns: NDArray[np.int32]
    values: Floats

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Take the arrays of a canonical SciPy matrix."""
        arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, float)
        return cls(*(frozen(*array) for array in arrays))


@inlined
def _weight(terms: Terms, rows: SparseRows, row: int, boost: float) -> float:
    total = 0.0
    for at in range(rows.starts[row], rows.starts[row + 1]):
        scale, value = terms.scales[rows.columns[at]], rows.values[at] * boost
        total += (scale * value) ** 2 if terms.formula == COSINE else scale * (value != 0)
    return total


@inlined
def row_size(terms: Terms, rows: SparseRows, row: int) -> float:
    """Return a row's inverse length (COSINE), its non-zeros' weight (JACCARD), or else 1."""
    if terms.formula != COSINE:
        return _weight(terms, rows, row, 1.0) if terms.formula == JACCARD else 1.0
    squares = _weight(terms, rows, row, 1.0)
    boost = boost_for(squares)
    return inverse_root(squares if boost == 1.0 else _weight(terms, rows, row, boost), boost)


@inlined
def sparse_term(
    terms: Terms, j: int, query_values: float, row_values: float, sizes: tuple[Any, Any]
) -> float:
    """Return the term of column ``j``, given the query's and the row's `row_size`."""
    scale = terms.scales[j]
    if terms.formula < COSINE:
        return one_term(terms.formula, terms.power, row_values - query_values, scale)
    query_values = query_values * scale * sizes[0] if terms.formula == COSINE else query_values
    return float(
        first(
            vector_terms(
                terms, broadcast(query_values), broadcast(row_values), broadcast(scale), sizes[1]
            )
        )
    )


@inlined
def sparse_total(terms: Terms, total: float, sizes: tuple[Any, Any], weight: float) -> float:
    """Finish combined terms, where all the columns together have this ``weight``."""
    if terms.formula >= COSINE:
        return vector_total(terms.formula, total, sizes[0], sizes[1])
    return total / weight if terms.formula == UNEQUAL else total


@jit
def measure_sparse(
    terms: Terms,
    weight: float,
    query_values: SparseRows,
    queries: Ints,
    row_values: SparseRows,
    rows: Any,
    totals: Floats,
) -> None:
    """Write the total of each pair of a query and a row, by merging their columns."""
    past = len(terms.scales)
    for pair in range(len(rows)):
        q, row = queries[pair], rows[pair]
        sizes = row_size(terms, query_values, q), row_size(terms, row_values, row)
        a, b, total = query_values.starts[q], row_values.starts[row], 0.0
        while a < query_values.starts[q + 1] or b < row_values.starts[row + 1]:
            left = query_values.columns[a] if a < query_values.starts[q + 1] else past
            right = row_values.columns[b] if b < row_values.starts[row + 1] else past
            j = min(left, right)
            x, y = (
                query_values.values[a] if left == j else 0.0,
                row_values.values[b] if right == j else 0.0,
            )
            total = combine(terms.formula, total, sparse_term(terms, j, x, y, sizes))
            a, b = a + (left == j), b + (right == j)
        totals[pair] = sparse_total(terms, total, sizes, weight)
