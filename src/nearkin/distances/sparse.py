"""The built-in distances on sparse rows: the same terms, over the columns that either row holds."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, inlined, jit
from nearkin._utils.simd import first, spread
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
        total += (scale * value) ** 2 if terms.kind == COSINE else scale * (value != 0)
    return total


@inlined
def row_size(terms: Terms, rows: SparseRows, row: int) -> float:
    """Return a row's inverse length (COSINE), its non-zeros' weight (JACCARD), or else 1."""
    if terms.kind != COSINE:
        return _weight(terms, rows, row, 1.0) if terms.kind == JACCARD else 1.0
    squares = _weight(terms, rows, row, 1.0)
    boost = boost_for(squares)
    return inverse_root(squares if boost == 1.0 else _weight(terms, rows, row, boost), boost)


@inlined
def sparse_term(terms: Terms, j: int, asked: float, held: float, sizes: tuple[Any, Any]) -> float:
    """Return the term of column ``j``, given the query's and the row's `row_size`."""
    scale = terms.scales[j]
    if terms.kind < COSINE:
        return one_term(terms.kind, terms.power, held - asked, scale)
    asked = asked * scale * sizes[0] if terms.kind == COSINE else asked
    return float(first(vector_terms(terms, spread(asked), spread(held), spread(scale), sizes[1])))


@inlined
def sparse_total(terms: Terms, total: float, sizes: tuple[Any, Any], weight: float) -> float:
    """Finish combined terms, where all the columns together have this ``weight``."""
    if terms.kind >= COSINE:
        return vector_total(terms.kind, total, sizes[0], sizes[1])
    return total / weight if terms.kind == UNEQUAL else total


@jit
def measure_sparse(
    terms: Terms,
    weight: float,
    asked: SparseRows,
    queries: Ints,
    held: SparseRows,
    rows: Any,
    totals: Floats,
) -> None:
    """Write the total of each pair of a query and a row, by merging their columns."""
    past = len(terms.scales)
    for pair in range(len(rows)):
        q, row = queries[pair], rows[pair]
        sizes = row_size(terms, asked, q), row_size(terms, held, row)
        a, b, total = asked.starts[q], held.starts[row], 0.0
        while a < asked.starts[q + 1] or b < held.starts[row + 1]:
            left = asked.columns[a] if a < asked.starts[q + 1] else past
            right = held.columns[b] if b < held.starts[row + 1] else past
            j = min(left, right)
            x, y = asked.values[a] if left == j else 0.0, held.values[b] if right == j else 0.0
            total = combine(terms.kind, total, sparse_term(terms, j, x, y, sizes))
            a, b = a + (left == j), b + (right == j)
        totals[pair] = sparse_total(terms, total, sizes, weight)
